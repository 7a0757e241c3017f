//! What the enforcer acts through: cgroups, or the embedded agent's process groups.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::restraint::Restraint;
use super::settings::EnforceSettings;
use crate::linux::FileError;
use crate::model::{Slot, Time};

pub(crate) type RestraintOf<I> = Restraint<<I as Isolation>::Target, <I as Isolation>::Place>;

/// The jobs, while all that stay are as demoted as they were.
pub(crate) struct Turnover<'a, I: Isolation + ?Sized> {
    /// The new ones are among them already.
    pub(crate) restraints: &'a BTreeMap<Slot, RestraintOf<I>>,
    /// Some orders are new or due for a look, so there will be a round in any case.
    pub(crate) has_changed: bool,
    pub(crate) departures: &'a [RestraintOf<I>],
}

pub(crate) trait Isolation {
    /// Where an executor's processes are. It still means those after the executor has departed.
    type Target: Clone;
    /// One of the things that carry a limit, such as a file.
    type Place;

    /// `None` for any executor that must not be touched.
    fn target(&self, slot: Slot) -> Option<&Self::Target>;

    fn name(target: &Self::Target) -> &str;

    /// The last look at a target before anything is done to it.
    fn vet(&self, target: &Self::Target) -> Result<(), String>;

    fn processes(&self, target: &Self::Target) -> Result<BTreeSet<i32>, FileError>;

    /// Sends SIGTERM.
    fn terminate(&mut self, target: &Self::Target) -> Result<(), FileError>;

    /// Sends SIGKILL, and gives the processes whose end shows that it has worked.
    fn kill(&mut self, target: &Self::Target) -> Result<BTreeSet<i32>, FileError>;

    /// Has a killed executor depart, even if new processes have taken its place.
    fn retire(&mut self, _target: &Self::Target) {}

    fn is_frozen(&self, target: &Self::Target) -> bool;

    /// Comes with every sample. Those whose limits may have been touched, or `None` for a whole round.
    fn disturbed(&mut self, _turnover: Option<Turnover<'_, Self>>) -> Option<Vec<Slot>> {
        None
    }

    /// Puts these restraints in force, and has each of their active orders conclude. A whole round
    /// lifts every other limit. Any other has all that are more than demoted, or were in the last.
    /// Returns whether nothing is left to try again.
    fn impose(
        &mut self,
        restraints: &mut [(Slot, &mut RestraintOf<Self>)],
        is_whole: bool,
        settings: &EnforceSettings,
        now: Time,
    ) -> bool;

    /// What is in force, for `status`.
    fn limits(&self) -> Vec<Value>;

    /// Writes the undo journal again if somebody has removed it.
    fn mend_journal(&mut self);

    /// Undoes everything, at the end of a run. Gives the number of limits that stay in the journal.
    fn lift_all(&mut self) -> Result<usize, FileError>;
}
