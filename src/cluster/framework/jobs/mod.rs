//! The scheduler of services and batch jobs.

mod drain;
mod placement;
mod progress;
mod spec;
mod table;
#[cfg(test)]
mod tests;
mod timer;
mod updates;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

pub(crate) use self::progress::{Counts, Event};
pub(crate) use self::spec::{Job, Kind, Settings};
use self::table::{Drain, TaskTable};
use self::timer::Timer;
use super::demand::REFUSAL;
use super::offers::OfferPool;
use super::session::{Output, Session};
use super::{Connection, Incoming, Scheduler, Stamped, Subscription, Transmit};
use crate::cluster::timers::{Timers, earliest};
use crate::mesos::{AgentId, TaskId, scheduler};
use crate::model::Time;

/// Well over the three seconds that an agent gives a task to exit.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(crate) struct JobScheduler {
    session: Session,
    pool: OfferPool,
    table: TaskTable,
    drains: BTreeMap<AgentId, Drain>,
    timers: Timers<Timer>,
    lost_after: Duration,
    is_stopping: bool,
    /// Only its running totals are kept up.
    totals: Counts,
    events: VecDeque<Stamped<Event>>,
}

impl JobScheduler {
    /// Starts to subscribe to `master`, a `host:port`. It waits for its first job.
    pub(crate) fn new(now: Time, master: &str, settings: Settings, seed: u64) -> Self {
        Self {
            session: Session::new(now, master, settings.profile, seed),
            pool: OfferPool::new(settings.offer_hold, REFUSAL),

            table: TaskTable::default(),
            drains: BTreeMap::new(),
            timers: Timers::default(),
            lost_after: settings.lost_after,
            is_stopping: false,
            totals: Counts::default(),
            events: VecDeque::new(),
        }
    }

    pub(crate) fn add(&mut self, now: Time, job: Job) -> Result<(), String> {
        if self.is_stopping || self.session.is_ending() {
            return Err("cannot add a job: the scheduler is ending".into());
        }
        for slot in self.table.add(job)? {
            self.enqueue(now, slot);
        }
        self.advance(now);
        Ok(())
    }

    pub(crate) fn poll_event(&mut self) -> Option<Stamped<Event>> {
        self.events.pop_front()
    }

    pub(crate) fn counts(&self) -> Counts {
        let is_running = |(id, attempt): &(&TaskId, &table::Attempt)| {
            let task = &self.table[attempt.slot];
            attempt.running_since.is_some()
                && task.leaving.as_ref().or(task.current.as_ref()) == Some(*id)
        };
        let running = self.table.attempts.iter().filter(is_running).count();
        let queued = if self.is_stopping { 0 } else { self.open_tasks() - running };
        Counts { queued, running, offers: self.pool.metrics(), ..self.totals }
    }

    fn open_tasks(&self) -> usize {
        self.table.task_count - self.totals.finished - self.totals.failed
    }

    fn emit(&mut self, time: Time, event: Event) {
        self.events.push_back(Stamped { event, time });
    }

    fn drain_session(&mut self, now: Time) {
        while let Some(output) = self.session.poll_output() {
            match output {
                Output::Subscription(change) => self.on_subscription(now, change),
                Output::Event(event) => self.on_event(now, *event),
            }
        }
    }

    fn on_subscription(&mut self, now: Time, change: Subscription) {
        if let Subscription::Subscribed { .. } = change {
            self.repeat_kills(now);
        } else {
            self.pool.disconnect();
            // A task may come back unseen, so only the next master's word counts against it.
            self.timers.retain(|timer| !matches!(timer, Timer::GiveUp(_)));
        }
        self.emit(now, Event::Subscription(change));
    }

    fn on_event(&mut self, now: Time, event: scheduler::Event) {
        use scheduler::Event::*;
        match event {
            Offers(list) => {
                for offer in list.offers {
                    let mode = self.mode_of(now, &offer);
                    self.pool.add(now, offer, mode);
                }
            }
            Rescind { offer_id } => {
                self.pool.cancel(&offer_id);
                self.session.demand.revive_soon();
            }
            InverseOffers(list) => {
                for inverse in list.inverse_offers {
                    self.on_inverse_offer(now, inverse);
                }
            }
            RescindInverseOffer { inverse_offer_id } => self.on_inverse_rescind(&inverse_offer_id),
            Update { status } => {
                self.on_update(now, &status);
                self.session.acknowledge(&status);
            }
            Failure(scheduler::Failure { agent_id: Some(agent), executor_id: None, .. }) => {
                if let Some(offer) = self.pool.of_agent(&agent).map(|held| held.id.clone()) {
                    self.pool.cancel(&offer);
                }
                for (id, _) in self.table.on_agent(&agent) {
                    self.session.reconciler.ask(now, &id);
                }
            }
            _ => {}
        }
    }

    /// Does whatever the last change has made possible.
    fn advance(&mut self, now: Time) {
        let is_done = self.table.task_count > 0 && self.open_tasks() == 0;
        if is_done || self.is_stopping && self.table.attempts.is_empty() {
            self.session.leave(now, self.result());
        }
        if !self.session.is_subscribed() {
            return;
        }
        self.session.reconcile(now);
        self.place(now);
        let has_work = self.table.jobs.iter().any(|entry| !entry.ready.is_empty());
        // First, so that what is declined below does not come straight back to an idle scheduler.
        self.session.set_demand(now, has_work);
        if !has_work {
            self.pool.decline_all();
        }
        self.pool.handle_timeout(now);
        while let Some(call) = self.pool.poll_output() {
            self.session.call(call);
        }
    }

    fn result(&self) -> Result<(), String> {
        let batch = self.table.jobs.iter().filter(|entry| entry.job.kind != Kind::Service);
        let total: usize = batch.map(|entry| entry.tasks.len()).sum();
        let Counts { finished, failed, .. } = self.totals;
        match total - finished - failed {
            0 if failed == 0 => Ok(()),
            0 => Err(format!("{failed} of {total} batch tasks failed")),
            open => Err(format!("stopped with {open} of {total} batch tasks still to run")),
        }
    }

    fn stop_waiting(&mut self, now: Time) {
        let result = match self.table.attempts.len() {
            0 => self.result(),
            left => {
                Err(format!("stopped, but {left} tasks were not seen to end and may still run"))
            }
        };
        self.session.leave(now, result);
    }
}

impl Scheduler for JobScheduler {
    fn handle(&mut self, now: Time, connection: Connection, incoming: Incoming) {
        self.session.handle(now, connection, incoming);
        self.drain_session(now);
        self.advance(now);
    }

    fn handle_timeout(&mut self, now: Time) {
        self.session.handle_timeout(now);
        self.drain_session(now);
        while !self.session.is_ending()
            && let Some(timer) = self.timers.pop_due(now)
        {
            match timer {
                Timer::BackedOff(slot) => self.enqueue(now, slot),
                Timer::AnyHost(job) => self.take_any_host(job),
                Timer::Explain(job) => self.explain(now, job),
                Timer::GiveUp(id) => self.give_up(now, &id),
                Timer::KillAgain(id) => self.send_kill(now, &id),
                Timer::DrainLapses(agent) => self.end_drain(&agent),
                Timer::Stop => self.stop_waiting(now),
            }
        }
        self.advance(now);
    }

    fn poll_transmit(&mut self) -> Option<Transmit> {
        self.session.poll_transmit()
    }

    fn next_deadline(&self) -> Option<Time> {
        earliest([
            self.session.next_deadline(),
            self.timers.next().filter(|_| !self.session.is_ending()),
            self.pool.next_deadline().filter(|_| self.session.is_subscribed()),
        ])
    }

    fn stop(&mut self, now: Time) {
        if std::mem::replace(&mut self.is_stopping, true) {
            return self.stop_waiting(now);
        }
        self.timers = Timers::default();
        self.timers.set(Timer::Stop, now + STOP_TIMEOUT);
        self.table.jobs.iter_mut().for_each(|entry| entry.ready.clear());
        for id in self.table.attempts.keys().cloned().collect::<Vec<_>>() {
            self.kill(now, &id, "the scheduler is stopping");
        }
        self.advance(now);
    }

    fn outcome(&self) -> Option<Result<(), String>> {
        self.session.outcome()
    }
}
