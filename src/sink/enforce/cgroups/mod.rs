//! Limits and kills through cgroups.

mod background;
mod ceilings;
#[cfg(test)]
mod confinement_tests;
mod files;
mod journal;
mod kill;
mod kind;
mod kinds;
mod limits;
mod properties;
mod reprieves;
mod subtrees;
#[cfg(test)]
mod tests;
mod turnover;
#[cfg(test)]
mod turnover_tests;
mod vacancies;
mod vet;

pub(crate) use self::files::{LimitFiles, Undo, Undone, describe_undo, log_undone};
pub(crate) use self::journal::Journal;
#[cfg(any(test, fuzzing))]
pub(crate) use self::journal::Stored as StoredJournal;
pub(crate) use self::limits::CgroupLimits;
pub(crate) use self::properties::unreadable_properties;
use crate::linux::Host;
use crate::linux::resctrl::Resctrl;
use crate::linux::survey::{self, Capability, Survey};
use crate::model::Action;

/// Every signal and action, and whether the host has it.
pub(crate) fn capabilities(host: &Host) -> Vec<Capability> {
    capabilities_of(&Survey::new(host, Resctrl::USUAL_ROOT.as_ref()))
}

pub(crate) fn capabilities_of(survey: &Survey<'_>) -> Vec<Capability> {
    let limits = kinds::KINDS.map(|kind| (kind.name(), kind.probe(survey)));
    let actions = limits.into_iter().chain([(Action::Kill.verb(), kill::probe(survey))]);
    let actions = actions.map(|(name, finding)| Capability::of_action(name, finding));
    survey::signals_of(survey).into_iter().chain(actions).collect()
}
