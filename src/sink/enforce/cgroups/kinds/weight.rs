//! A demotion: the cgroup gets only the CPU time that its siblings leave.

use procfs::KernelVersion;

use super::super::super::settings::DemoteWith;
use super::super::kind::{
    FileLimit, Key, Kind, Knob, Owners, Placed, Placing, cpu_dir, require_cpu_file,
};
use crate::linux::survey::{Finding, Survey};
use crate::linux::{Cgroup, Controller, Dir, FileError};
use crate::model::Action;

const IDLE: &str = "cpu.idle";
const IDLE_SINCE: (u8, u8) = (5, 15);
const WEIGHT: &str = "cpu.weight";
const SHARES: &str = "cpu.shares";

pub(super) struct Weight;

/// The weight file of a cgroup, and its default value.
fn weight_of(dir: &Dir) -> (Knob, &'static str) {
    let (file, default) = if dir.has(SHARES) { (SHARES, "1024") } else { (WEIGHT, "100") };
    (Knob { kind: &Weight, file }, default)
}

impl Kind for Weight {
    fn name(&self) -> &'static str {
        Action::Demote.verb()
    }

    fn rank(&self) -> u8 {
        2
    }

    fn files(&self) -> &'static [&'static str] {
        &[IDLE, WEIGHT, SHARES]
    }

    fn probe(&self, survey: &Survey<'_>) -> Finding {
        let hierarchy = survey.host.holding(Controller::Cpu);
        let (v1, v2) =
            if survey.has(hierarchy, IDLE, IDLE_SINCE) { (IDLE, IDLE) } else { (SHARES, WEIGHT) };
        survey.enabled("cpu", survey.writable(hierarchy, survey.cpu_controller(v1, v2)))
    }

    fn place(&self, action: Action, cgroup: &Cgroup, placing: &mut Placing<'_>) -> Placed {
        let Placing { host, demoted, .. } = placing;
        let dir = demoted.top(&cgroup.id, cpu_dir(host, cgroup)?.0).map_err(|it| it.to_string())?;
        // Where systemd has yet to turn the controller on, only the kernel's version can tell.
        let is_recent =
            || KernelVersion::current().is_ok_and(|it| (it.major, it.minor) >= IDLE_SINCE);
        let has_idle = dir.has(IDLE) || (!dir.has(weight_of(&dir).0.file) && is_recent());
        let knob = match demoted.demote_with == DemoteWith::Idle && has_idle {
            true => Knob { kind: &Weight, file: IDLE },
            false => weight_of(&dir).0,
        };
        require_cpu_file(&dir, knob.file)?;
        Ok(vec![((dir, knob), action.into())])
    }

    fn value(
        &self,
        (dir, knob): &Key,
        _: FileLimit,
        owners: Owners<'_>,
    ) -> Result<Option<String>, FileError> {
        // An idle group has less than any weight, and refuses one.
        let is_idle = knob.file != IDLE && dir.number(IDLE) == Some(1);
        let lowest = if knob.file == SHARES { "2" } else { "1" };
        Ok((!is_idle && owners(*knob)? != lowest).then(|| lowest.into()))
    }

    fn resets(&self, dir: &Dir, file: &str) -> Option<(Knob, &'static str)> {
        (file == IDLE).then(|| weight_of(dir))
    }
}
