//! The outlets' own thread. The loop's timers run on its runtime's worker, which a flood of
//! requests must not be able to keep busy.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

/// It starts when it is first needed.
pub(super) struct Thread {
    runtime: Option<Runtime>,
    /// Each finite task holds a copy until it ends. Nothing is ever sent.
    token: Option<mpsc::Sender<()>>,
    all_ended: mpsc::Receiver<()>,
}

impl Default for Thread {
    fn default() -> Self {
        let (token, all_ended) = mpsc::channel();
        Self { runtime: None, token: Some(token), all_ended }
    }
}

impl Thread {
    pub(super) fn runtime(&mut self) -> io::Result<&Runtime> {
        Ok(match &mut self.runtime {
            Some(runtime) => runtime,
            absent => {
                let mut builder = Builder::new_multi_thread();
                absent
                    .insert(builder.worker_threads(1).thread_name("outlets").enable_all().build()?)
            }
        })
    }

    /// Starts a task that will end by itself.
    pub(super) fn spawn_finite(
        &mut self,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> io::Result<()> {
        let token = self.token.clone();
        self.runtime()?.spawn(async move {
            task.await;
            drop(token);
        });
        Ok(())
    }

    /// Whether they all ended in time.
    pub(super) fn wait_for_finite(&mut self, timeout: Duration) -> bool {
        self.token = None;
        self.all_ended.recv_timeout(timeout) == Err(RecvTimeoutError::Disconnected)
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
