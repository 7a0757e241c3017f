//! Drives a scheduler's state machine over HTTP.

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use tracing::warn;

use super::api::SCHEDULER_PATH;
use super::credentials::read_login;
use super::subscription::{Endpoint, Subscription};
use crate::cluster::framework::{Connection, Incoming, Scheduler, Transmit};
use crate::http::{Login, Runtime};
use crate::linux::SteadyClock;
use crate::model::{Text, Time};

/// How much news is taken in before the caller has a turn.
const LARGEST_BATCH: usize = 256;

/// It works only inside [`Client::poll`], so its caller keeps the scheduler and the thread.
pub(crate) struct Client {
    login: Option<Login>,
    clock: SteadyClock,
    open: Option<(Connection, Subscription)>,
    /// A scheduler says nothing until it has subscribed or given up, which can take long.
    has_had_answer: bool,
    news: mpsc::Receiver<(Connection, Incoming)>,
    sender: mpsc::Sender<(Connection, Incoming)>,
    runtime: Arc<Runtime>,
}

impl Client {
    /// `login` is a file with the `NAME:SECRET` to give the master.
    pub(crate) fn new(login: Option<&Path>) -> anyhow::Result<Self> {
        let (sender, news) = mpsc::channel();
        Ok(Self {
            login: read_login(login)?,
            clock: SteadyClock::start(),
            open: None,
            has_had_answer: false,
            news,
            sender,
            runtime: Runtime::start(2)?,
        })
    }

    pub(crate) fn now(&self) -> Time {
        self.clock.now()
    }

    /// Waits at most `timeout` for something to happen, and has the scheduler deal with it.
    pub(crate) fn poll(&mut self, scheduler: &mut impl Scheduler, timeout: Duration) {
        self.transmit(scheduler);
        let wait =
            scheduler.next_deadline().map_or(timeout, |due| due.since(self.now()).min(timeout));
        let first = self.news.recv_timeout(wait);
        for (connection, news) in first.into_iter().chain(self.news.try_iter()).take(LARGEST_BATCH)
        {
            match (std::mem::replace(&mut self.has_had_answer, true), &news) {
                (false, Incoming::Broken(why)) => {
                    warn!("no master answers yet, and trying again: {}", Text(why))
                }
                (false, Incoming::Refused { status: 401, .. }) if self.login.is_none() => {
                    warn!("the master wants credentials; give --login")
                }
                _ => {}
            }
            scheduler.handle(self.now(), connection, news);
        }
        scheduler.handle_timeout(self.now());
        self.transmit(scheduler);
    }

    fn transmit(&mut self, scheduler: &mut impl Scheduler) {
        while let Some(transmit) = scheduler.poll_transmit() {
            match transmit {
                Transmit::Subscribe { connection, master, request } => {
                    let sender = self.sender.clone();
                    let deliver = move |news| drop(sender.send((connection, news)));
                    let login = self.login.clone();
                    let endpoint = Endpoint { address: master, path: SCHEDULER_PATH, login };
                    let opened = Subscription::open(&self.runtime, endpoint, &request, deliver);
                    self.open = Some((connection, opened));
                }
                Transmit::Call { connection, request } => {
                    let open = self.open.iter().filter(|(open, _)| *open == connection);
                    open.for_each(|(_, subscription)| subscription.post(&request));
                }
                Transmit::Close { connection } => {
                    drop(self.open.take_if(|(open, _)| *open == connection))
                }
            }
        }
    }
}
