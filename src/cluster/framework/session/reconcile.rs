//! Asks the master about tasks until each is answered, and then about those we do not know of.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rand::Rng;

use crate::cluster::timers::Timers;
use crate::mesos::scheduler::{Call, Reconcile, TaskQuery};
use crate::mesos::{AgentId, TaskId};
use crate::model::{Backoff, Time};

const PERIOD: Duration = Duration::from_secs(300);
/// A master keeps silent about a task while its agent may still register again.
const RETRY: Backoff = Backoff { first: Duration::from_secs(2), longest: Duration::from_secs(30) };
/// How long a launch may go without any update before we ask whether it arrived.
const LAUNCH_SILENCE: Duration = Duration::from_secs(10);
const MOST_IN_A_CALL: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Round,
    Silence(TaskId),
    Retry,
}

#[derive(Debug, Default)]
pub(crate) struct Reconciler {
    tracked: BTreeMap<TaskId, AgentId>,
    unanswered: BTreeSet<TaskId>,
    retries: u32,
    owes_implicit: bool,
    timers: Timers<Timer>,
}

impl Reconciler {
    /// Reconciles the task from now on, and soon if nothing is heard of it.
    pub(crate) fn track(&mut self, now: Time, task: TaskId, agent: AgentId) {
        self.timers.set(Timer::Silence(task.clone()), now + LAUNCH_SILENCE);
        self.tracked.insert(task, agent);
    }

    pub(crate) fn forget(&mut self, task: &TaskId) {
        self.answered(task);
        self.tracked.remove(task);
    }

    pub(super) fn answered(&mut self, task: &TaskId) {
        self.timers.cancel(&Timer::Silence(task.clone()));
        self.unanswered.remove(task);
    }

    /// Has the master say again what state a tracked task is in.
    pub(crate) fn ask(&mut self, now: Time, task: &TaskId) {
        if self.tracked.contains_key(task) && self.unanswered.insert(task.clone()) {
            self.ask_now(now);
        }
    }

    pub(super) fn begin_round(&mut self, now: Time) {
        self.unanswered = self.tracked.keys().cloned().collect();
        self.owes_implicit = true;
        self.timers.set(Timer::Round, now + PERIOD);
        self.ask_now(now);
    }

    fn ask_now(&mut self, now: Time) {
        self.retries = 0;
        self.timers.set(Timer::Retry, now);
    }

    pub(super) fn due_calls(&mut self, now: Time, random: &mut impl Rng) -> Vec<Call> {
        let mut is_asking = false;
        while let Some(timer) = self.timers.pop_due(now) {
            match timer {
                Timer::Round => self.begin_round(now),
                Timer::Silence(task) => self.ask(now, &task),
                Timer::Retry => is_asking = true,
            }
        }
        let call = |tasks: &[TaskQuery]| Call::Reconcile(Reconcile { tasks: tasks.into() });
        if self.unanswered.is_empty() {
            self.timers.cancel(&Timer::Retry);
            return Vec::from_iter(std::mem::take(&mut self.owes_implicit).then(|| call(&[])));
        }
        if !is_asking {
            return Vec::new();
        }
        self.timers.set(Timer::Retry, now + RETRY.wait(self.retries, random));
        self.retries = self.retries.saturating_add(1);
        let query = |task: &TaskId| TaskQuery {
            task_id: task.clone(),
            agent_id: self.tracked.get(task).cloned(),
        };
        let queries: Vec<_> = self.unanswered.iter().map(query).collect();
        queries.chunks(MOST_IN_A_CALL).map(call).collect()
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.timers.next()
    }
}
