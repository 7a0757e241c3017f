//! A cap on page cache: the cgroup may hold so much beyond what it cannot give back.

use std::thread;
use std::time::Duration;

use super::super::kind::{FileLimit, Key, Kind, Knob, Owners, Placed, Placing, refusal};
use crate::linux::survey::{Finding, Survey};
use crate::linux::{Cgroup, Controller, Dir, FileError, parse};
use crate::model::{Action, Confinement, Resource};
use crate::source::cgroups::beyond_reclaim;

const V2: &str = "memory.high";
/// It acts only when the whole node reclaims. A hard limit could have the job killed.
/// Recent kernels take any value, and keep none.
const V1: &str = "memory.soft_limit_in_bytes";
/// The kernel rounds to pages, of any size.
pub(super) const GRAIN: u64 = 1 << 20;
const POLL: Duration = Duration::from_micros(200);

pub(super) struct MemoryCap;

impl Kind for MemoryCap {
    fn name(&self) -> &'static str {
        Resource::Memory.words().0
    }

    fn rank(&self) -> u8 {
        5
    }

    fn files(&self) -> &'static [&'static str] {
        &[V2, V1]
    }

    fn probe(&self, survey: &Survey<'_>) -> Finding {
        survey.writable(
            survey.host.holding(Controller::Memory),
            survey.memory_controller(&format!("{V1}, if the kernel still heeds that,"), V2),
        )
    }

    fn place(&self, action: Action, cgroup: &Cgroup, placing: &mut Placing<'_>) -> Placed {
        let missing = "it has no process in the hierarchy of the memory controller";
        let (dir, is_v2) = cgroup.holding(placing.host, Controller::Memory).ok_or(missing)?;
        let knob = Knob { kind: &MemoryCap, file: if is_v2 { V2 } else { V1 } };
        Ok(vec![((dir.clone(), knob), action.into())])
    }

    /// It follows the job's own memory, since a job that is held below that all but stops.
    fn value(
        &self,
        (dir, knob): &Key,
        limit: FileLimit,
        owners: Owners<'_>,
    ) -> Result<Option<String>, FileError> {
        let Action::Confine(Confinement::CapMemory { cache_bytes }) = limit.action else {
            return Ok(None);
        };
        let floor = beyond_reclaim(dir, knob.file == V2);
        let floor =
            floor.ok_or_else(|| refusal(dir, knob.file, "its use of memory cannot be read"))?;
        // One that has grown into its room for page cache may go on, and gets room to double until the next look.
        let is_growing =
            dir.number(knob.file).is_some_and(|it| it.saturating_sub(floor) < cache_bytes.0 / 2);
        let room = cache_bytes.0.saturating_add(if is_growing { floor } else { 0 });
        let wanted = floor.saturating_add(room).div_ceil(GRAIN).saturating_mul(GRAIN);
        // Room that page cache does not take costs production nothing.
        let cached = dir.number("memory.current").map(|all| all.saturating_sub(floor));
        let margin = cache_bytes.0 / 4;
        let may_be_more = cached.is_some_and(|it| it <= cache_bytes.0.saturating_add(margin));
        let is_near = |present: &u64| {
            present.abs_diff(wanted) <= margin || (*present > wanted && may_be_more)
        };
        let theirs = parse::number(&owners(*knob)?);
        let is_lower = |most: &u64| theirs.is_none_or(|theirs| *most < theirs);
        let most = dir.number(knob.file).filter(is_lower).filter(is_near).unwrap_or(wanted);
        Ok(is_lower(&most).then(|| most.to_string()))
    }

    /// The kernel stores the value, and then reclaims in the writer's own call, which can take seconds.
    /// Only the storing is waited for, so no later write can come before it.
    fn write(&self, dir: &Dir, file: &str, value: &str) -> Result<(), FileError> {
        let (own_dir, own_file, own_value) = (dir.clone(), file.to_owned(), value.to_owned());
        let writer = thread::Builder::new()
            .name("reclaim".into())
            .spawn(move || own_dir.write(&own_file, &own_value));
        let writer = writer
            .map_err(|cause| FileError::new("start a thread for", dir.path.join(file), cause))?;
        while !writer.is_finished() {
            if dir.read(file).is_ok_and(|stored| stored == value) {
                return Ok(());
            }
            thread::sleep(POLL);
        }
        writer
            .join()
            .unwrap_or_else(|_| Err(refusal(dir, file, "the writing thread has failed")))?;
        let is_stored = dir.read(file)? == value;
        is_stored.then_some(()).ok_or_else(|| refusal(dir, file, "this kernel ignores it"))
    }
}
