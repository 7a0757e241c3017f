//! Where systemd owns a cgroup, each limit is also a runtime property of its unit. systemd then turns
//! the controller on, and writes our value whenever it would have written its own.
//!
//! The file is still written first, so nothing waits for systemd. A thread tells it afterwards.

mod drop_in;
mod record;
mod setting;

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use tracing::warn;

use self::record::{Id, Record};
use self::setting::Setting;
use super::journal::Entry;
use super::kind::Key;
use crate::linux::systemd::{self, Unit};
use crate::linux::{Dir, FileError};
use crate::model::Text;

/// systemd rewrites a unit's files on each call, so those are not read until it has answered. This
/// is the longest that a change of limit is put off for that. A release never is.
const PATIENCE: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_secs(2);
/// For the last undoing, of which systemd has to hear before we exit.
const LAST_WAIT: Duration = Duration::from_secs(6);

fn id_of((dir, knob): &Key) -> Option<Id> {
    let (setting, _) = Setting::of(knob.file)?;
    Some((Unit::owning(dir)?, setting))
}

/// What a file that is missing will hold, if systemd can be asked for it.
pub(super) fn unset_value(dir: &Dir, file: &str) -> Option<&'static str> {
    let (_, value) = Setting::of(file)?;
    (dir.exists() && systemd::can_have(dir, file)).then_some(value)
}

/// The properties that may be ours, and cannot be undone since their record cannot be read.
pub(crate) fn unreadable_properties() -> usize {
    Record::all().filter(Result::is_err).count()
}

/// Whoever writes a limit on memory has to reclaim what is above it, and that must not be PID 1.
fn is_reclaiming(entry: &Entry) -> bool {
    let limit = entry.ours.last().and_then(|limit| limit.parse::<u64>().ok());
    entry.file.file.starts_with("memory.") && entry.dir().number("memory.current") > limit
}

#[derive(Debug)]
struct Task {
    /// The limit to set. `None` undoes it.
    wanted: Option<Entry>,
    asked_at: Instant,
    tried_at: Option<Instant>,
    failure: Option<String>,
}

#[derive(Debug, Default)]
struct Queue {
    /// Only the latest wish counts. It stays here until it is carried out.
    tasks: Mutex<BTreeMap<Id, Task>>,
    changed: Condvar,
}

impl Queue {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<Id, Task>> {
        self.tasks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Carries out the task whose turn it is, or waits a while for one.
    fn serve(&self, state_dir: &str) {
        let mut tasks = self.lock();
        let is_due = |task: &Task| task.tried_at.is_none_or(|at| at.elapsed() >= RETRY_AFTER);
        let due = tasks.iter_mut().filter(|(_, task)| is_due(task));
        let Some((id, task)) = due.min_by_key(|(_, task)| (task.tried_at, task.asked_at)) else {
            return drop(self.changed.wait_timeout(tasks, RETRY_AFTER));
        };
        let (id, wanted, asked_at) = (id.clone(), task.wanted.clone(), task.asked_at);
        drop(tasks);
        let is_early = wanted.as_ref().is_some_and(is_reclaiming);
        let outcome = match &wanted {
            Some(_) if is_early => Err(anyhow!("its memory is still being reclaimed")),
            Some(entry) => Record::set(&id, entry, state_dir),
            None => Record::undo(&id),
        };
        let mut tasks = self.lock();
        match (tasks.get_mut(&id).filter(|task| task.asked_at == asked_at), outcome) {
            (None, _) => {}
            (Some(_), Ok(())) => drop(tasks.remove(&id)),
            (Some(task), Err(error)) => {
                let verb = if wanted.is_some() { "set" } else { "undo" };
                let why =
                    format!("cannot {verb} {} of {}: {error}", id.1.properties()[0].1, id.0.0);
                if task.failure.is_none() && !is_early {
                    warn!("{}; that is tried again", Text(&why));
                }
                (task.tried_at, task.failure) = (Some(Instant::now()), Some(why));
            }
        }
        self.changed.notify_all();
    }
}

#[derive(Debug)]
pub(super) struct Properties {
    state_dir: String,
    queue: Arc<Queue>,
}

impl Properties {
    pub(super) fn new(state_dir: String) -> Self {
        Self { state_dir, queue: Arc::default() }
    }

    fn ask(&self, id: Id, wanted: Option<Entry>) {
        let mut task = Task { wanted, asked_at: Instant::now(), tried_at: None, failure: None };
        // Most hosts never need the thread. It ends once it is the queue's last holder.
        if Arc::strong_count(&self.queue) == 1 {
            let (queue, state_dir) = (Arc::clone(&self.queue), self.state_dir.clone());
            let serve = move || {
                while Arc::strong_count(&queue) > 1 {
                    queue.serve(&state_dir);
                }
            };
            let thread = thread::Builder::new().name("properties".into()).spawn(serve);
            task.failure = thread.err().map(|error| format!("cannot start a thread: {error}"));
        }
        self.queue.lock().insert(id, task);
        self.queue.changed.notify_all();
    }

    /// Has systemd take on the value that `entry` ends with. Returns whether it is systemd's file.
    pub(super) fn set(&self, entry: &Entry) -> bool {
        id_of(&(entry.dir(), entry.file)).map(|id| self.ask(id, Some(entry.clone()))).is_some()
    }

    pub(super) fn undo(&self, key: &Key) {
        let is_set = |id: &Id| self.queue.lock().contains_key(id) || Record::exists(id);
        id_of(key).filter(is_set).into_iter().for_each(|id| self.ask(id, None));
    }

    /// Whether systemd is about to rewrite the file.
    pub(super) fn is_busy(&self, key: &Key) -> bool {
        let is_awaited = |task: &Task| task.failure.is_none() && task.asked_at.elapsed() < PATIENCE;
        id_of(key).is_some_and(|(unit, _)| {
            let all = (unit.clone(), Setting::Weight)..=(unit, Setting::Io);
            self.queue.lock().range(all).any(|(_, task)| is_awaited(task))
        })
    }

    /// `None` once systemd has done as it was asked. Until then, why the last try failed, if it did.
    pub(super) fn outstanding(&self, key: &Key) -> Option<Option<String>> {
        Some(self.queue.lock().get(&id_of(key)?)?.failure.clone())
    }

    /// Whether a property of ours is in force, and nobody is seeing to it.
    pub(super) fn is_set(&self, key: &Key) -> bool {
        id_of(key).is_some_and(|id| !self.queue.lock().contains_key(&id) && Record::exists(&id))
    }

    /// Whether the owner has set the property since we did, be it to the same value. If so, it is theirs
    /// from now on.
    pub(super) fn cede(&self, key: &Key) -> Result<bool, FileError> {
        let idle = id_of(key).filter(|id| !self.queue.lock().contains_key(id));
        let record = idle.map(|id| Record::load(&id)).transpose()?.flatten();
        record.filter(Record::is_superseded).map_or(Ok(false), |mut it| it.cede().map(|()| true))
    }

    /// Undoes every property that this state directory's sidecars have set, and waits for that. Gives
    /// the limits that systemd still has.
    pub(super) fn undo_all(&self) -> Vec<(Entry, FileError)> {
        let mut ids = Vec::from_iter(self.queue.lock().keys().cloned());
        ids.extend(Record::all_of(&self.state_dir).map(|record| record.id));
        if ids.is_empty() {
            return Vec::new();
        }
        ids.into_iter().for_each(|id| self.ask(id, None));
        // For as long as systemd makes headway, since there may be a thousand.
        let untried =
            |tasks: &BTreeMap<Id, Task>| tasks.values().filter(|it| it.failure.is_none()).count();
        let mut tasks = self.queue.lock();
        while let before @ 1.. = untried(&tasks) {
            let (all, began) = (tasks.len(), Instant::now());
            let waited = self.queue.changed.wait_timeout_while(tasks, LAST_WAIT, |tasks| {
                tasks.len() == all && untried(tasks) == before
            });
            let wait;
            (tasks, wait) = waited.unwrap_or_else(PoisonError::into_inner);
            // A systemd that is stuck fails each call too, but only after a long time.
            if wait.timed_out() || (tasks.len() == all && began.elapsed() > LAST_WAIT / 2) {
                break;
            }
        }
        Record::tidy();
        let left = tasks.iter().filter_map(|(id, task)| {
            let entry = Record::load(id).ok()??.entry;
            let why = task.failure.as_deref().unwrap_or("systemd has not answered");
            let cause = std::io::Error::other(why.to_owned());
            let error = FileError::new("release", entry.cgroup.join(entry.file.file), cause);
            Some((entry, error))
        });
        left.collect()
    }
}
