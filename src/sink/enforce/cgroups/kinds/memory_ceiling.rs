//! A hard limit on memory, for a pod that has asked for so much slack. Beyond it the kernel kills within
//! the pod, as it does at any pod's limit.

use super::super::kind::{FileLimit, Key, Kind, Knob, Owners, Placed, Placing};
use super::memory::{GRAIN, MemoryCap};
use crate::linux::survey::{Finding, Survey};
use crate::linux::{Cgroup, Dir, FileError, parse};
use crate::model::{Action, Confinement};

const V2: &str = "memory.max";
const V1: &str = "memory.limit_in_bytes";

/// It takes the action of a cap on page cache, and counts all memory against that size.
pub(in super::super) struct MemoryCeiling;

impl Kind for MemoryCeiling {
    fn name(&self) -> &'static str {
        MemoryCap.name()
    }

    fn rank(&self) -> u8 {
        8
    }

    fn files(&self) -> &'static [&'static str] {
        &[V2, V1]
    }

    fn probe(&self, survey: &Survey<'_>) -> Finding {
        MemoryCap.probe(survey)
    }

    fn place(&self, action: Action, cgroup: &Cgroup, placing: &mut Placing<'_>) -> Placed {
        let own = |((dir, _), limit): (Key, _)| {
            let knob = Knob { kind: &MemoryCeiling, file: if dir.has(V1) { V1 } else { V2 } };
            ((dir, knob), limit)
        };
        Ok(MemoryCap.place(action, cgroup, placing)?.into_iter().map(own).collect())
    }

    fn value(
        &self,
        (_, knob): &Key,
        limit: FileLimit,
        owners: Owners<'_>,
    ) -> Result<Option<String>, FileError> {
        let Action::Confine(Confinement::CapMemory { cache_bytes }) = limit.action else {
            return Ok(None);
        };
        let most = cache_bytes.0.div_ceil(GRAIN).saturating_mul(GRAIN);
        Ok(parse::number(&owners(*knob)?)
            .is_none_or(|theirs| most < theirs)
            .then(|| most.to_string()))
    }

    fn write(&self, dir: &Dir, file: &str, value: &str) -> Result<(), FileError> {
        MemoryCap.write(dir, file, value)
    }
}
