//! One demotion, throttle, freeze or release, from being asked for until it is replaced.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Knob;
use super::ledger::{Key, Standing, Undone, Wanted};
use super::placement::Placed;
use crate::model::{Action, ActionResult, Slot, Status, Time};

/// How often the processes of a throttled, frozen or refused cgroup are looked at again.
pub(super) const VET_EVERY: Duration = Duration::from_secs(1);
/// A freeze has failed once it has taken this long, and a whole sample without our other limits.
const FREEZE_TIMEOUT: Duration = Duration::from_secs(1);
const FREEZE_LOOKS: u32 = 3;

pub(super) struct Order {
    pub(super) action: Action,
    given: Time,
    vetted: Option<(Time, Result<(), String>)>,
    /// The files that carry it, or why there are none.
    files: Result<Vec<Key>, String>,
    /// What the last report said, a reapplication counting as done.
    reported: Option<Status>,
    /// The times in a row that a freeze was written and found incomplete.
    incomplete: u32,
}

impl Order {
    pub(super) fn new(action: Action, now: Time) -> Self {
        Self {
            action,
            given: now,
            vetted: None,
            files: Ok(Vec::new()),
            reported: None,
            incomplete: 0,
        }
    }

    /// The order to lift others, if there are any.
    pub(super) fn release(lifted: Vec<Order>, now: Time) -> Option<Self> {
        let release = (!lifted.is_empty()).then(|| Self::new(Action::Release, now))?;
        Some(Self {
            files: Ok(lifted
                .into_iter()
                .flat_map(|order| order.files.unwrap_or_default())
                .collect()),
            ..release
        })
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &Key> {
        self.files.iter().flatten()
    }

    pub(super) fn is_done(&self) -> bool {
        self.reported == Some(Status::Done)
    }

    /// Whether it is a freeze that some processes have yet to notice.
    pub(super) fn is_under_way(&self) -> bool {
        self.incomplete > 0
    }

    /// In place of a round in which it is not put in force, so that the work can stop.
    pub(super) fn skip(&mut self, slot: Slot) -> Option<ActionResult> {
        self.incomplete = 0;
        let why = "it is terminating, and needs CPU time to do so";
        let is_news = self.reported.replace(Status::Skipped) != Some(Status::Skipped);
        is_news.then(|| ActionResult::new(slot, self.action, Status::Skipped, why))
    }

    pub(super) fn is_vetted(&self) -> bool {
        matches!(self.vetted, Some((_, Ok(()))))
    }

    pub(super) fn vet(&mut self, now: Time, check: impl FnOnce() -> Result<(), String>) {
        // A demotion lasts as long as its executor, and does little harm, so one pass is enough.
        let is_settled = self.action == Action::Demote && self.is_vetted();
        if !is_settled && self.vetted.as_ref().is_none_or(|(at, _)| now.since(*at) >= VET_EVERY) {
            let verdict = check();
            if let Err(why) = &verdict {
                self.files = Err(why.clone());
            }
            self.vetted = Some((now, verdict));
        }
    }

    pub(super) fn place(&mut self, wanted: &mut Wanted, placed: Placed) {
        self.files = placed.map(|files| {
            wanted.extend(files.iter().cloned());
            files.into_iter().map(|(key, _)| key).collect()
        });
    }

    /// What to report after a round: the first result, any change of it, and any drift.
    pub(super) fn follow_up(
        &mut self,
        slot: Slot,
        standings: &BTreeMap<Key, Standing>,
        now: Time,
        is_frozen: impl FnOnce() -> bool,
    ) -> Option<ActionResult> {
        let files =
            || self.files.iter().flatten().filter_map(|key| Some((key, standings.get(key)?)));
        let failure =
            files().find_map(
                |(_, standing)| if let Standing::Failed(why) = standing { Some(why) } else { None },
            );
        let mut failure = self.files.as_ref().err().or(failure).map(String::as_str);
        let is_incomplete =
            failure.is_none() && self.action == Action::Freeze && !self.is_done() && !is_frozen();
        self.incomplete = if is_incomplete { self.incomplete.saturating_add(1) } else { 0 };
        if is_incomplete {
            let is_overdue =
                now.since(self.given) >= FREEZE_TIMEOUT && self.incomplete >= FREEZE_LOOKS;
            failure = Some(is_overdue.then_some("some of its processes have not frozen yet")?);
        }
        let standing = if failure.is_some() { Status::Failed } else { Status::Done };
        let has_drifted = files().any(|(_, standing)| matches!(standing, Standing::Reapplied(..)));
        if self.reported == Some(standing) && (failure.is_some() || !has_drifted) {
            return None;
        }
        let (status, detail) = match failure {
            Some(why) => (Status::Failed, why.to_owned()),
            None => {
                (if has_drifted { Status::Reapplied } else { Status::Done }, self.describe(files()))
            }
        };
        self.reported = Some(standing);
        Some(ActionResult::new(slot, self.action, status, detail))
    }

    fn describe<'a>(&self, files: impl Iterator<Item = (&'a Key, &'a Standing)>) -> String {
        let describe = |((dir, knob), standing): (&Key, &Standing)| {
            let path = dir.path.join(knob.file());
            Some(match standing {
                Standing::Ours(value) => format!("{} is {value}", path.display()),
                Standing::Reapplied(theirs, value) => format!(
                    "{} was overwritten with {theirs}, and is {value} again",
                    path.display()
                ),
                // The usual state of things is not worth a mention.
                Standing::OwnersSuffices(value) if value == "0" || *knob == Knob::CfsPeriod => {
                    return None;
                }
                Standing::OwnersSuffices(value) => {
                    format!("{} stays at its owner's {value}", path.display())
                }
                Standing::Undone(Undone::Gone) => format!("{} is gone", dir.path.display()),
                Standing::Undone(_) => format!("{} is its owner's again", path.display()),
                Standing::Failed(_) => return None,
            })
        };
        let parts: Vec<_> = files.filter_map(describe).collect();
        if parts.is_empty() { "no file had to change".into() } else { parts.join("; ") }
    }
}
