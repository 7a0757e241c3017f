//! Follows each attempt to its end, and decides what comes after it.

use std::time::Duration;

use super::ledger::{Attempt, Slot};
use super::progress::{Run, Setback};
use super::{Event, JobScheduler, Kind, Timer};
use crate::cluster::framework::backoff::Backoff;
use crate::cluster::framework::fate::{self, Fate};
use crate::cluster::framework::offers::decline;
use crate::mesos::{Reason, TaskId, TaskState, TaskStatus};
use crate::model::Time;

/// Unless a job's first wait is longer still. An attempt that runs for this long starts the
/// back-off afresh.
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
const KILL_AGAIN_AFTER: Duration = Duration::from_secs(5);

impl JobScheduler {
    pub(super) fn on_update(&mut self, now: Time, status: &TaskStatus) {
        let id = &status.task_id;
        if status.state.holds_resources() {
            self.take_back(now, id);
        }
        let Some(attempt) = self.ledger.attempts.get(id) else {
            return self.on_former_attempt(now, status);
        };
        let is_worth_a_wait = match status.state {
            TaskState::Unreachable => attempt.doom.is_none(),
            // A master that has lost its records says this of a task that may still run.
            TaskState::Unknown => attempt.doom.is_none() && attempt.unconfirmed.is_none(),
            _ => false,
        };
        if status.state.holds_resources() {
            self.on_alive(now, status);
        } else if is_worth_a_wait {
            self.on_unreachable(now, id);
        } else if let Some(mut attempt) = self.retire(id) {
            let never_arrived = status.state == TaskState::Dropped
                || matches!(status.reason, Some(Reason::Reconciliation | Reason::InvalidOffers));
            attempt.unconfirmed.take_if(|_| !never_arrived);
            self.on_end(now, id, &attempt, Fate::of(status), fate::reason(status));
        }
    }

    fn on_alive(&mut self, now: Time, status: &TaskStatus) {
        let id = &status.task_id;
        let Some(attempt) = self.ledger.attempts.get_mut(id) else { return };
        attempt.unconfirmed = None;
        let has_returned = std::mem::take(&mut attempt.is_unreachable);
        let has_started = status.state == TaskState::Running && attempt.running_since.is_none();
        if has_started {
            attempt.running_since = Some(now);
        }
        let Attempt { slot, host, .. } = attempt.clone();
        if has_returned {
            self.timers.cancel(&Timer::GiveUp(id.clone()));
            self.tell(now, Event::Returned(self.ledger.run(id, slot, &host)));
            // An agent's update may be older than the master's word that the agent is gone.
            if status.uuid.is_some() {
                self.session.ask_about(now, id);
            }
        }
        if has_started {
            self.tell(now, Event::Running(self.ledger.run(id, slot, &host)));
        }
        if status.state == TaskState::Running
            && self.ledger[slot].current.as_ref() == Some(id)
            && let Some(old) = self.ledger[slot].leaving.take()
        {
            self.kill(now, &old, "its replacement is running");
        }
    }

    fn on_unreachable(&mut self, now: Time, id: &TaskId) {
        let Some(attempt) = self.ledger.attempts.get_mut(id) else { return };
        self.timers.ensure(Timer::GiveUp(id.clone()), now + self.lost_after);
        if !std::mem::replace(&mut attempt.is_unreachable, true) {
            let Attempt { slot, host, .. } = attempt.clone();
            self.tell(now, Event::Unreachable(self.ledger.run(id, slot, &host)));
        }
    }

    pub(super) fn give_up(&mut self, now: Time, id: &TaskId) {
        let Some(attempt) = self.retire(id) else { return };
        let span = humantime::format_duration(self.lost_after);
        self.on_end(now, id, &attempt, Fate::Lost, format!("it was out of reach for {span}"));
        let task = &mut self.ledger[attempt.slot];
        if task.current.is_none() && task.leaving.is_none() && attempt.doom.is_none() {
            task.missing = Some(Box::new((id.clone(), attempt)));
        }
    }

    fn take_back(&mut self, now: Time, id: &TaskId) {
        if !self.is_stopping
            && let Some(slot) = self.ledger.slot_of(id)
            && let Some(missing) = self.ledger[slot].missing.take_if(|missing| missing.0 == *id)
        {
            let (id, attempt) = *missing;
            self.dequeue(slot);
            self.session.track(now, id.clone(), attempt.agent.clone());
            self.ledger[slot].current = Some(id.clone());
            self.ledger.attempts.insert(id, attempt);
        }
    }

    /// An update that is a repeat, is late, or is of an attempt that was given up.
    fn on_former_attempt(&mut self, now: Time, status: &TaskStatus) {
        let id = &status.task_id;
        if status.state.holds_resources() {
            // If this is lost, the next implicit reconciliation brings us here again.
            return self.session.kill(id, status.agent_id.as_ref());
        }
        let Some(slot) = self.ledger.slot_of(id).filter(|_| status.state.is_terminal()) else {
            return;
        };
        let missing = self.ledger[slot].missing.take_if(|missing| missing.0 == *id);
        if status.state == TaskState::Finished && self.ledger.job(slot).kind != Kind::Service {
            let agent = status.agent_id.as_ref().map_or("a lost agent", |agent| agent.as_str());
            let host = missing.as_ref().map_or(agent, |missing| &missing.1.host);
            self.finish(now, slot, self.ledger.run(id, slot, host));
        }
    }

    fn retire(&mut self, id: &TaskId) -> Option<Attempt> {
        self.session.forget(id);
        self.timers.cancel(&Timer::GiveUp(id.clone()));
        self.timers.cancel(&Timer::KillAgain(id.clone()));
        self.ledger.attempts.remove(id)
    }

    fn on_end(&mut self, now: Time, id: &TaskId, attempt: &Attempt, fate: Fate, reason: String) {
        let slot = attempt.slot;
        let (run, kind) = (self.ledger.run(id, slot, &attempt.host), self.ledger.job(slot).kind);
        let task = &mut self.ledger[slot];
        let was_current = task.current.take_if(|current| current == id).is_some();
        task.leaving.take_if(|leaving| leaving == id);
        if fate == Fate::Finished && kind != Kind::Service && !task.has_ended {
            return self.finish(now, slot, run);
        }
        if let Some(doom) = attempt.doom {
            if was_current {
                self.enqueue(now, slot);
            }
            return self.tell(now, Event::Killed { run, reason: doom.into() });
        }
        if attempt.running_since.is_some_and(|since| now.since(since) >= LONGEST_BACKOFF) {
            task.setbacks = 0;
        }
        task.failures = task.failures.saturating_add((fate == Fate::Failed).into());
        if let Kind::Batch { retries } = kind
            && (fate == Fate::Invalid || task.failures > retries)
        {
            self.close(now, slot);
            self.totals.failed += 1;
            return self.tell(now, Event::Failed { run, reason });
        }
        let retry_in = was_current.then(|| self.back_off(now, slot).as_secs_f64());
        let setback = Setback { run, reason, retry_in };
        let event = match (fate, &attempt.unconfirmed) {
            (Fate::Lost, Some(offer)) => {
                // A master that never got the launch still counts the offer as ours.
                self.session.call(decline(vec![offer.clone()], Duration::ZERO));
                Event::Dropped(setback)
            }
            (Fate::Lost, None) => Event::Lost(setback),
            (Fate::Preempted, _) => Event::Preempted(setback),
            (Fate::Finished | Fate::Failed | Fate::Invalid, _) => Event::Exited(setback),
        };
        let was_taken = matches!(event, Event::Lost(_) | Event::Preempted(_));
        self.totals.preempted += usize::from(fate == Fate::Preempted);
        self.totals.production_lost += usize::from(was_taken && kind == Kind::Service);
        self.tell(now, event);
    }

    fn back_off(&mut self, now: Time, slot: Slot) -> Duration {
        let first = self.ledger.job(slot).backoff;
        let backoff = Backoff { first, longest: first.max(LONGEST_BACKOFF) };
        let task = &mut self.ledger[slot];
        let wait = backoff.wait(task.setbacks, self.session.random());
        task.setbacks = task.setbacks.saturating_add(1);
        self.timers.set(Timer::BackedOff(slot), now + wait);
        wait
    }

    /// The first attempt to succeed is the one that counts.
    fn finish(&mut self, now: Time, slot: Slot, run: Run) {
        if !self.ledger[slot].has_ended {
            self.close(now, slot);
            self.totals.finished += 1;
            self.tell(now, Event::Finished(run));
        }
    }

    fn close(&mut self, now: Time, slot: Slot) {
        self.dequeue(slot);
        let task = &mut self.ledger[slot];
        (task.has_ended, task.missing) = (true, None);
        if let Some(other) = task.current.take() {
            self.kill(now, &other, "an earlier attempt finished");
        }
    }

    pub(super) fn kill(&mut self, now: Time, id: &TaskId, why: &'static str) {
        if let Some(attempt) = self.ledger.attempts.get_mut(id) {
            attempt.doom.get_or_insert(why);
            self.send_kill(now, id);
        }
    }

    /// Mesos does not retry a kill.
    pub(super) fn send_kill(&mut self, now: Time, id: &TaskId) {
        if let Some(attempt) = self.ledger.attempts.get(id) {
            self.session.kill(id, Some(&attempt.agent));
            self.timers.set(Timer::KillAgain(id.clone()), now + KILL_AGAIN_AFTER);
        }
    }

    pub(super) fn repeat_kills(&mut self, now: Time) {
        let doomed = self.ledger.attempts.iter().filter(|(_, attempt)| attempt.doom.is_some());
        for id in doomed.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.send_kill(now, &id);
        }
    }
}
