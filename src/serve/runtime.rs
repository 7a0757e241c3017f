//! The threads that do network I/O.

use std::sync::Arc;

use anyhow::Context;
use tokio::runtime::{Builder, Handle};

/// Differs from call to call.
pub(crate) fn seed() -> u64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    high ^ low
}

/// A tokio runtime of our own, so that callers need none, and may be inside another.
pub(crate) struct Runtime {
    pub(crate) handle: Handle,
    owned: Option<tokio::runtime::Runtime>,
}

impl Runtime {
    pub(crate) fn start() -> anyhow::Result<Arc<Self>> {
        let runtime =
            Builder::new_multi_thread().worker_threads(2).thread_name("http").enable_all().build();
        let runtime = runtime.context("cannot start the runtime")?;
        Ok(Arc::new(Self { handle: runtime.handle().clone(), owned: Some(runtime) }))
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.owned.take().into_iter().for_each(tokio::runtime::Runtime::shutdown_background);
    }
}
