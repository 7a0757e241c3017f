//! One demotion, throttle, freeze or release, from being asked for until it is replaced.

use std::collections::BTreeMap;
use std::time::Duration;

use super::ledger::{Key, Standing, Wanted};
use super::placement::Placed;
use crate::model::{Action, ActionResult, Slot, Status, Time};

/// How often the processes of a throttled, frozen or refused cgroup are looked at again.
pub(super) const VET_EVERY: Duration = Duration::from_secs(1);
const FREEZE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Order {
    pub(super) action: Action,
    given: Time,
    vetted: Option<(Time, Result<(), String>)>,
    /// The files that carry it, or why there are none.
    files: Result<Vec<Key>, String>,
    /// Whether the last report said that it was in force.
    reported: Option<bool>,
}

impl Order {
    pub(super) fn new(action: Action, now: Time) -> Self {
        Self { action, given: now, vetted: None, files: Ok(Vec::new()), reported: None }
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

    pub(super) fn is_done(&self) -> bool {
        self.reported == Some(true)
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
        if failure.is_none() && self.action == Action::Freeze && !self.is_done() && !is_frozen() {
            failure = Some(
                (now.since(self.given) >= FREEZE_TIMEOUT)
                    .then_some("some of its processes do not freeze")?,
            );
        }
        let has_drifted = files().any(|(_, standing)| matches!(standing, Standing::Reapplied(..)));
        if self.reported == Some(failure.is_none()) && (failure.is_some() || !has_drifted) {
            return None;
        }
        let (status, detail) = match failure {
            Some(why) => (Status::Failed, why.to_owned()),
            None => {
                (if has_drifted { Status::Reapplied } else { Status::Done }, self.describe(files()))
            }
        };
        self.reported = Some(status != Status::Failed);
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
                // A burst of 0 is the usual state of things, and not worth a mention.
                Standing::OwnersSuffices(value) if value == "0" => return None,
                Standing::OwnersSuffices(value) => {
                    format!("{} stays at its owner's {value}", path.display())
                }
                Standing::Undone(_) => format!("{} is its owner's again", path.display()),
                Standing::Failed(_) => return None,
            })
        };
        let parts: Vec<_> = files.filter_map(describe).collect();
        if parts.is_empty() { "no file had to change".into() } else { parts.join("; ") }
    }
}
