//! The kinds of limit, one to a file.

mod cache;
mod cpuset;
mod disk;
mod freeze;
mod memory;
mod memory_ceiling;
mod oom_score;
mod quota;
mod weight;

pub(super) use self::cache::Cache;
use self::cpuset::Cpuset;
use self::disk::DiskCap;
pub(super) use self::freeze::{Freeze, thaw_v1};
use self::memory::MemoryCap;
pub(super) use self::memory_ceiling::MemoryCeiling;
pub(super) use self::oom_score::OomScore;
pub(super) use self::quota::Quota;
use self::weight::Weight;
use super::kind::{Kind, Knob};
use crate::model::{Action, Resource};

pub(super) const KINDS: [&dyn Kind; 8] =
    [&Weight, &Quota, &Freeze, &Cpuset, &DiskCap, &MemoryCap, &Cache, &OomScore];

pub(super) fn kind_of(action: Action) -> Option<&'static dyn Kind> {
    match action {
        Action::Demote => Some(&Weight),
        Action::Throttle { .. } => Some(&Quota),
        Action::Freeze => Some(&Freeze),
        Action::Confine(confinement) => Some(match confinement.resource() {
            Resource::Cores => &Cpuset,
            Resource::Disk => &DiskCap,
            Resource::Memory => &MemoryCap,
            Resource::Cache => &Cache,
        }),
        Action::Release | Action::Kill => None,
    }
}

pub(super) fn knob_named(name: &str) -> Option<Knob> {
    let knobs = |kind: &'static dyn Kind| kind.files().iter().map(move |&file| Knob { kind, file });
    KINDS
        .into_iter()
        .chain([&MemoryCeiling as &dyn Kind])
        .flat_map(knobs)
        .find(|knob| knob.file == name)
}
