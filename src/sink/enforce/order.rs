//! One limit or release, from being asked for until it is replaced.

use std::time::Duration;

use crate::model::{Action, Status, Time};

/// How often the processes of a limited or refused executor are looked at again.
pub(super) const VET_EVERY: Duration = Duration::from_secs(1);
/// A pause for measuring is over by then.
const FREEZE_LATE: Duration = Duration::from_millis(500);
/// A freeze has failed once it has taken this long, and a whole sample without our throttle.
const FREEZE_TIMEOUT: Duration = Duration::from_secs(1);
const FREEZE_LOOKS: u32 = 3;

/// How an order stands after a round in which it did not fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Progress {
    InForce,
    /// Another owner had overwritten it.
    Reapplied,
    /// It has been asked of the kernel, which takes its time.
    Pending,
}

pub(crate) struct Order<Place> {
    pub(crate) action: Action,
    /// What carries it. For a release, what carried the limits that it lifts.
    pub(crate) places: Vec<Place>,
    given: Time,
    /// When its target was last looked at, and whether it passed.
    vetted: Option<(Time, bool)>,
    /// What the last report said, a reapplication counting as done.
    reported: Option<Status>,
    /// A report that has yet to be collected, with its detail.
    pub(super) news: Option<(Status, String)>,
    /// The rounds in a row that it has been pending.
    pending: u32,
}

impl<Place> Order<Place> {
    pub(super) fn new(action: Action, now: Time) -> Self {
        let (places, vetted, reported, news) = (Vec::new(), None, None, None);
        Self { action, places, given: now, vetted, reported, news, pending: 0 }
    }

    pub(crate) fn is_done(&self) -> bool {
        self.reported == Some(Status::Done)
    }

    pub(super) fn is_pending(&self) -> bool {
        self.pending > 0
    }

    pub(super) fn is_late(&self, now: Time) -> bool {
        now.since(self.given) > FREEZE_LATE
    }

    pub(super) fn is_refused(&self) -> bool {
        matches!(self.vetted, Some((_, false)))
    }

    pub(super) fn vet(&mut self, now: Time, check: impl FnOnce() -> Result<(), String>) {
        let is_due = self.vetted.is_none_or(|(at, has_passed)| {
            // A demotion lasts as long as its executor, and does little harm, so one pass is enough.
            now.since(at) >= VET_EVERY && !(has_passed && self.action == Action::Demote)
        });
        if is_due && self.action != Action::Release {
            let verdict = check();
            self.vetted = Some((now, verdict.is_ok()));
            verdict.unwrap_or_else(|why| self.report(Status::Failed, || why));
        }
    }

    /// In place of a round in which it is not put in force, so that the work can stop or start.
    pub(super) fn skip(&mut self, doing: &str) {
        self.pending = 0;
        self.report(Status::Skipped, || format!("it is {doing}, and needs CPU time to do so"));
    }

    /// Takes what came of a round. `describe` says what is in force, if that is news.
    pub(crate) fn conclude(
        &mut self,
        progress: Result<Progress, String>,
        now: Time,
        describe: impl FnOnce(&[Place]) -> String,
    ) {
        let is_pending = progress == Ok(Progress::Pending);
        self.pending = if is_pending { self.pending.saturating_add(1) } else { 0 };
        let is_overdue = self.action == Action::Freeze
            && now.since(self.given) >= FREEZE_TIMEOUT
            && self.pending >= FREEZE_LOOKS;
        let status = match progress {
            Err(why) => return self.report(Status::Failed, || why),
            Ok(Progress::Pending) if is_overdue => {
                let why = || "some of its processes have not frozen yet".into();
                return self.report(Status::Failed, why);
            }
            Ok(Progress::Pending) => return,
            Ok(Progress::InForce) if self.is_done() => return,
            Ok(Progress::InForce) => Status::Done,
            Ok(Progress::Reapplied) => Status::Reapplied,
        };
        (self.reported, self.news) = (Some(Status::Done), Some((status, describe(&self.places))));
    }

    fn report(&mut self, status: Status, detail: impl FnOnce() -> String) {
        if self.reported.replace(status) != Some(status) {
            self.news = Some((status, detail()));
        }
    }
}
