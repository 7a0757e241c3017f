//! The threads that do network I/O.

use std::sync::Arc;

use anyhow::Context;
use tokio::runtime::{Builder, Handle};

/// A tokio runtime of our own, so that callers need none, and may be inside another.
pub(crate) struct Runtime {
    pub(crate) handle: Handle,
    owned: Option<tokio::runtime::Runtime>,
}

impl Runtime {
    pub(crate) fn start(threads: usize) -> anyhow::Result<Arc<Self>> {
        let mut builder = Builder::new_multi_thread();
        let runtime = builder.worker_threads(threads).thread_name("http").enable_all().build();
        let runtime = runtime.context("cannot start the runtime")?;
        Ok(Arc::new(Self { handle: runtime.handle().clone(), owned: Some(runtime) }))
    }
}

impl Drop for Runtime {
    /// It waits for no task, since one that reads a file may be stuck on a dead mount.
    fn drop(&mut self) {
        self.owned.take().into_iter().for_each(tokio::runtime::Runtime::shutdown_background);
    }
}
