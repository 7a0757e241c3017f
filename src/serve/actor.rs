//! A thread that owns a state machine, and stores its changes before anybody hears of them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, anyhow};
use tokio::sync::oneshot;
use tracing::{error, info};

use super::store::Store;
use crate::cluster::Rejection;
use crate::cluster::stored::Change;
use crate::linux::SteadyClock;
use crate::model::Time;

/// Jobs that share one write to the disk.
const LARGEST_BATCH: usize = 256;
const STORE_RETRY: Duration = Duration::from_millis(500);
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);
/// To be this late for a deadline is to have been held up, by a full disk or by SIGSTOP.
const STALL: Duration = Duration::from_secs(3);

/// A state machine with the means to carry out what it asks.
pub(super) trait Driver: Send + 'static {
    fn next_deadline(&self) -> Option<Time>;

    fn handle_timeout(&mut self, now: Time);

    /// The thread has been held up, and could hear nobody. It comes before the overdue timeouts.
    fn resume(&mut self, _: Time) {}

    /// Whether so many outputs wait that the batch should end here.
    fn is_full(&self) -> bool {
        false
    }

    /// Drains the machine's outputs. Returns those to be stored, and holds the rest.
    fn collect(&mut self) -> Vec<Change>;

    /// Carries out what is held.
    fn deliver(&mut self, now: Time);

    /// `Some` when the thread is to end.
    fn outcome(&self) -> Option<Result<(), String>>;

    /// Begins to stop.
    fn stop(&mut self, now: Time);
}

type Reply = Box<dyn FnOnce() + Send>;
type Job<D> = Box<dyn FnOnce(&mut D, Time) -> Option<Reply> + Send>;

#[derive(Default)]
struct Flags {
    cannot_store: AtomicBool,
    is_stopping: AtomicBool,
}

/// The queue needs no limit of its own, since a connection has one request in it at a time.
pub(super) struct Mailbox<D> {
    jobs: mpsc::Sender<Job<D>>,
    flags: Arc<Flags>,
}

pub(super) struct Inbox<D> {
    jobs: mpsc::Receiver<Job<D>>,
    mailbox: Mailbox<D>,
}

impl<D> Clone for Mailbox<D> {
    fn clone(&self) -> Self {
        Self { jobs: self.jobs.clone(), flags: self.flags.clone() }
    }
}

pub(super) fn mailbox<D>() -> (Mailbox<D>, Inbox<D>) {
    let (sender, jobs) = mpsc::channel();
    let mailbox = Mailbox { jobs: sender, flags: Arc::default() };
    (mailbox.clone(), Inbox { jobs, mailbox })
}

impl<D: Driver> Mailbox<D> {
    /// A job for a thread that has ended is dropped.
    pub(super) fn tell(&self, job: impl FnOnce(&mut D, Time) + Send + 'static) {
        let _ = self.jobs.send(Box::new(|driver, now| {
            job(driver, now);
            None
        }));
    }

    /// The answer comes once what the job changed is durable.
    pub(super) async fn ask<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut D, Time) -> T + Send + 'static,
    ) -> Result<T, Rejection> {
        if self.flags.cannot_store.load(Ordering::Relaxed) {
            return Err(Rejection::Unavailable("the work directory cannot be written".into()));
        }
        let (sender, answer) = oneshot::channel();
        let _ = self.jobs.send(Box::new(|driver, now| {
            let result = job(driver, now);
            Some(Box::new(|| drop(sender.send(result))))
        }));
        answer.await.map_err(|_| Rejection::Unavailable("the server is shutting down".into()))
    }
}

/// Dropping it stops the thread, and waits for it.
pub(super) struct Actor<D: Driver> {
    mailbox: Mailbox<D>,
    thread: Option<JoinHandle<anyhow::Result<()>>>,
}

impl<D: Driver> Actor<D> {
    pub(super) fn spawn(
        name: &str,
        driver: D,
        store: Store,
        clock: SteadyClock,
        inbox: Inbox<D>,
    ) -> anyhow::Result<Self> {
        let mailbox = inbox.mailbox.clone();
        let builder = thread::Builder::new().name(name.into());
        let thread = builder.spawn(move || inbox.serve(driver, store, clock));
        let thread = thread.with_context(|| format!("cannot start the {name}'s thread"))?;
        Ok(Self { mailbox, thread: Some(thread) })
    }

    pub(super) fn has_ended(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    pub(super) fn begin_to_stop(&self) {
        self.mailbox.flags.is_stopping.store(true, Ordering::Relaxed);
        self.mailbox.tell(D::stop);
    }

    pub(super) fn stop(&mut self) -> anyhow::Result<()> {
        self.begin_to_stop();
        self.thread.take().map_or(Ok(()), |thread| {
            thread.join().unwrap_or_else(|_| Err(anyhow!("a thread panicked")))
        })
    }
}

impl<D: Driver> Drop for Actor<D> {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}

impl<D: Driver> Inbox<D> {
    fn serve(self, mut driver: D, mut store: Store, clock: SteadyClock) -> anyhow::Result<()> {
        let (mut replies, mut due) = (Vec::new(), None);
        loop {
            let now = clock.now();
            if due.is_some_and(|due| now.since(due) > STALL) {
                driver.resume(now);
            }
            driver.handle_timeout(now);
            let changes = driver.collect();
            if !changes.is_empty() {
                self.store_or_wait(&mut store, &changes)?;
            }
            driver.deliver(clock.now());
            replies.drain(..).for_each(|reply: Reply| reply());
            if let Some(outcome) = driver.outcome() {
                return outcome.map_err(|failure| anyhow!(failure));
            }
            due = driver.next_deadline();
            let sleep = due.map_or(LONGEST_SLEEP, |due| due.since(clock.now()).min(LONGEST_SLEEP));
            let first = self.jobs.recv_timeout(sleep);
            for job in first.into_iter().chain(self.jobs.try_iter()).take(LARGEST_BATCH) {
                replies.extend(job(&mut driver, clock.now()));
                if driver.is_full() {
                    break;
                }
            }
        }
    }

    /// A full disk must not end the tasks, so everything waits until it can be written again.
    fn store_or_wait(&self, store: &mut Store, changes: &[Change]) -> anyhow::Result<()> {
        let Flags { cannot_store, is_stopping } = &*self.mailbox.flags;
        while let Err(error) = store.commit(changes) {
            if is_stopping.load(Ordering::Relaxed) {
                return Err(error);
            } else if !cannot_store.swap(true, Ordering::Relaxed) {
                error!("{error:#}; requests are refused until it can be written, and tasks run on");
            }
            thread::sleep(STORE_RETRY);
        }
        if cannot_store.swap(false, Ordering::Relaxed) {
            info!("the work directory can be written again");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::master::FORMAT;

    /// Each job makes one output, and three fill it. It tells how many each batch had.
    struct Counter {
        outputs: usize,
        batches: mpsc::Sender<usize>,
        is_stopped: bool,
    }

    impl Driver for Counter {
        fn next_deadline(&self) -> Option<Time> {
            None
        }

        fn handle_timeout(&mut self, _: Time) {}

        fn is_full(&self) -> bool {
            self.outputs == 3
        }

        fn collect(&mut self) -> Vec<Change> {
            Vec::new()
        }

        fn deliver(&mut self, _: Time) {
            self.batches.send(std::mem::take(&mut self.outputs)).unwrap();
        }

        fn outcome(&self) -> Option<Result<(), String>> {
            self.is_stopped.then_some(Ok(()))
        }

        fn stop(&mut self, _: Time) {
            self.is_stopped = true;
        }
    }

    #[test]
    fn a_batch_ends_when_the_driver_is_full_and_no_job_is_lost() {
        let directory = tempfile::tempdir().unwrap();
        let (store, ()) = Store::open(directory.path().join("store"), FORMAT, |_| Ok(())).unwrap();
        let ((mailbox, inbox), (batches, sizes)) = (mailbox::<Counter>(), mpsc::channel());
        (0..7).for_each(|_| mailbox.tell(|counter, _| counter.outputs += 1));
        mailbox.tell(Counter::stop);
        let counter = Counter { outputs: 0, batches, is_stopped: false };
        inbox.serve(counter, store, SteadyClock::start()).unwrap();
        assert_eq!(Vec::from_iter(sizes), [0, 3, 3, 1]);
    }
}
