//! Follows each attempt to its end, and decides what comes after it.

use std::time::Duration;

use super::progress::{Interruption, Run};
use super::table::{Attempt, Slot};
use super::{Event, JobScheduler, Kind, Timer};
use crate::cluster::framework::offers::decline;
use crate::cluster::framework::outcome::{self, TaskOutcome};
use crate::mesos::{Reason, TaskId, TaskState, TaskStatus};
use crate::model::{Backoff, Time};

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
        let Some(attempt) = self.table.attempts.get(id) else {
            return self.on_former_attempt(now, status);
        };
        let is_worth_a_wait = match status.state {
            TaskState::Unreachable => attempt.kill_reason.is_none(),
            // A master that has lost its records says this of a task that may still run.
            TaskState::Unknown => attempt.kill_reason.is_none() && attempt.unconfirmed.is_none(),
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
            self.on_end(now, &attempt, TaskOutcome::of(status), outcome::reason(status));
        }
    }

    fn on_alive(&mut self, now: Time, status: &TaskStatus) {
        let id = &status.task_id;
        let Some(attempt) = self.table.attempts.get_mut(id) else { return };
        attempt.unconfirmed = None;
        let has_returned = std::mem::take(&mut attempt.is_unreachable);
        let has_started = status.state == TaskState::Running && attempt.running_since.is_none();
        if has_started {
            attempt.running_since = Some(now);
        }
        let (slot, run) = (attempt.slot, attempt.run.clone());
        if has_returned {
            self.timers.cancel(&Timer::GiveUp(id.clone()));
            self.emit(now, Event::Returned(run.clone()));
            // An agent's update may be older than the master's word that the agent is gone.
            if status.uuid.is_some() {
                self.session.reconciler.ask(now, id);
            }
        }
        if has_started {
            self.emit(now, Event::Running(run));
        }
        if status.state == TaskState::Running
            && self.table[slot].current.as_ref() == Some(id)
            && let Some(old) = self.table[slot].leaving.take()
        {
            self.kill(now, &old, "its replacement is running");
        }
    }

    fn on_unreachable(&mut self, now: Time, id: &TaskId) {
        let Some(attempt) = self.table.attempts.get_mut(id) else { return };
        self.timers.ensure(Timer::GiveUp(id.clone()), now + self.lost_after);
        if !std::mem::replace(&mut attempt.is_unreachable, true) {
            let run = attempt.run.clone();
            self.emit(now, Event::Unreachable(run));
        }
    }

    pub(super) fn give_up(&mut self, now: Time, id: &TaskId) {
        let Some(attempt) = self.retire(id) else { return };
        let reason =
            format!("it was out of reach for {}", humantime::format_duration(self.lost_after));
        self.on_end(now, &attempt, TaskOutcome::Lost, reason);
        let task = &mut self.table[attempt.slot];
        if task.current.is_none() && task.leaving.is_none() && attempt.kill_reason.is_none() {
            task.missing = Some(Box::new(attempt));
        }
    }

    fn take_back(&mut self, now: Time, id: &TaskId) {
        if !self.is_stopping
            && let Some(slot) = self.table.slot_of(id)
            && let Some(missing) = self.table[slot].missing.take_if(|missing| missing.id == *id)
        {
            self.dequeue(slot);
            self.session.reconciler.track(now, id.clone(), missing.agent.clone());
            self.table[slot].current = Some(id.clone());
            self.table.attempts.insert(id.clone(), *missing);
        }
    }

    /// An update that is a repeat, is late, or is of an attempt that was given up.
    fn on_former_attempt(&mut self, now: Time, status: &TaskStatus) {
        let id = &status.task_id;
        if status.state.holds_resources() {
            // If this is lost, the next implicit reconciliation brings us here again.
            return self.session.kill(id, status.agent_id.as_ref());
        }
        let Some(slot) = self.table.slot_of(id).filter(|_| status.state.is_terminal()) else {
            return;
        };
        let missing = self.table[slot].missing.take_if(|missing| missing.id == *id);
        if status.state == TaskState::Finished && self.table.job(slot).kind != Kind::Service {
            let agent = status.agent_id.as_ref().map_or("a lost agent", |agent| agent.as_str());
            let host = missing.as_ref().map_or(agent, |missing| &missing.run.host);
            self.finish(now, slot, self.table.run(id, slot, host));
        }
    }

    fn retire(&mut self, id: &TaskId) -> Option<Attempt> {
        self.session.reconciler.forget(id);
        self.timers.cancel(&Timer::GiveUp(id.clone()));
        self.timers.cancel(&Timer::KillAgain(id.clone()));
        self.table.attempts.remove(id)
    }

    fn on_end(&mut self, now: Time, attempt: &Attempt, outcome: TaskOutcome, reason: String) {
        let (id, slot) = (&attempt.id, attempt.slot);
        let (run, kind) = (attempt.run.clone(), self.table.job(slot).kind);
        let task = &mut self.table[slot];
        let was_current = task.current.take_if(|current| current == id).is_some();
        task.leaving.take_if(|leaving| leaving == id);
        if outcome == TaskOutcome::Finished && kind != Kind::Service && !task.has_ended {
            return self.finish(now, slot, run);
        }
        if let Some(kill_reason) = attempt.kill_reason {
            if was_current {
                self.enqueue(now, slot);
            }
            return self.emit(now, Event::Killed { run, reason: kill_reason.into() });
        }
        if attempt.running_since.is_some_and(|since| now.since(since) >= LONGEST_BACKOFF) {
            task.retries_in_a_row = 0;
        }
        task.failures = task.failures.saturating_add((outcome == TaskOutcome::Failed).into());
        if let Kind::Batch { retries } = kind
            && (outcome == TaskOutcome::Invalid || task.failures > retries)
        {
            self.close(now, slot);
            self.totals.failed += 1;
            return self.emit(now, Event::Failed { run, reason });
        }
        let retry_in = was_current.then(|| self.back_off(now, slot).as_secs_f64());
        let interruption = Interruption { run, reason, retry_in };
        let event = match (outcome, &attempt.unconfirmed) {
            (TaskOutcome::Lost, Some(offer)) => {
                // A master that never got the launch still counts the offer as ours.
                self.session.call(decline(vec![offer.clone()], Duration::ZERO));
                Event::Dropped(interruption)
            }
            (TaskOutcome::Lost, None) => Event::Lost(interruption),
            (TaskOutcome::Preempted, _) => Event::Preempted(interruption),
            (TaskOutcome::Finished | TaskOutcome::Failed | TaskOutcome::Invalid, _) => {
                Event::Exited(interruption)
            }
        };
        let was_taken = matches!(event, Event::Lost(_) | Event::Preempted(_));
        self.totals.preempted += usize::from(outcome == TaskOutcome::Preempted);
        self.totals.production_lost += usize::from(was_taken && kind == Kind::Service);
        self.emit(now, event);
    }

    fn back_off(&mut self, now: Time, slot: Slot) -> Duration {
        let first = self.table.job(slot).backoff;
        let backoff = Backoff { first, longest: first.max(LONGEST_BACKOFF) };
        let task = &mut self.table[slot];
        let wait = backoff.wait(task.retries_in_a_row, &mut self.session.random);
        task.retries_in_a_row = task.retries_in_a_row.saturating_add(1);
        self.timers.set(Timer::BackedOff(slot), now + wait);
        wait
    }

    /// The first attempt to succeed is the one that counts.
    fn finish(&mut self, now: Time, slot: Slot, run: Run) {
        if !self.table[slot].has_ended {
            self.close(now, slot);
            self.totals.finished += 1;
            self.emit(now, Event::Finished(run));
        }
    }

    fn close(&mut self, now: Time, slot: Slot) {
        self.dequeue(slot);
        let task = &mut self.table[slot];
        (task.has_ended, task.missing) = (true, None);
        if let Some(other) = task.current.take() {
            self.kill(now, &other, "an earlier attempt finished");
        }
    }

    pub(super) fn kill(&mut self, now: Time, id: &TaskId, why: &'static str) {
        if let Some(attempt) = self.table.attempts.get_mut(id) {
            attempt.kill_reason.get_or_insert(why);
            self.send_kill(now, id);
        }
    }

    /// Mesos does not retry a kill.
    pub(super) fn send_kill(&mut self, now: Time, id: &TaskId) {
        if let Some(attempt) = self.table.attempts.get(id) {
            self.session.kill(id, Some(&attempt.agent));
            self.timers.set(Timer::KillAgain(id.clone()), now + KILL_AGAIN_AFTER);
        }
    }

    pub(super) fn repeat_kills(&mut self, now: Time) {
        let being_killed =
            self.table.attempts.iter().filter(|(_, attempt)| attempt.kill_reason.is_some());
        for id in being_killed.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.send_kill(now, &id);
        }
    }
}
