//! Steering: the cgroup keeps off some CPUs. Its memory nodes are never touched.

use std::path::Path;

use super::super::journal::Entry;
use super::super::kind::{FileLimit, Key, Kind, Knob, Owners, Placed, Placing, refusal};
use crate::linux::survey::{Finding, Survey};
use crate::linux::{Cgroup, Dir, FileError, affinity, topology};
use crate::model::{Action, Confinement, CpuSet, Resource};

const CPUS: &str = "cpuset.cpus";
const EFFECTIVE_V2: &str = "cpuset.cpus.effective";
const EFFECTIVE_V1: &str = "cpuset.effective_cpus";
/// Stands for an empty file, with which a v2 cgroup has its parent's CPUs.
const INHERITED: &str = "inherited";

pub(super) struct Cpuset;

fn is_v2(dir: &Dir) -> bool {
    !dir.has(EFFECTIVE_V1)
}

/// The CPUs that a cgroup really has: those that are online, and that nobody has made exclusive.
fn effective(path: &Path) -> Option<CpuSet> {
    path.ancestors().filter_map(|path| Dir::at(path.into()).ok()).find_map(|dir| {
        dir.read(if is_v2(&dir) { EFFECTIVE_V2 } else { EFFECTIVE_V1 }).ok()?.parse().ok()
    })
}

fn above(dir: &Dir) -> Option<CpuSet> {
    effective(dir.path.parent()?)
}

fn is_exclusive(dir: &Dir) -> bool {
    dir.number("cpuset.cpu_exclusive") == Some(1)
        || dir.read("cpuset.cpus.partition").is_ok_and(|kind| kind != "member")
        || dir.read("cpuset.cpus.exclusive").is_ok_and(|cpus| !cpus.is_empty())
}

/// To name one of these would be refused on v1, and would break the sibling's partition on v2.
fn exclusive_beside(dir: &Dir, wanted: CpuSet) -> CpuSet {
    // On v2 the parent has lost such CPUs, and on v1 they cannot be among those that the cgroup has.
    let free = if is_v2(dir) { above(dir) } else { effective(&dir.path) };
    if (wanted - free.unwrap_or_default()).is_empty() {
        return CpuSet::default();
    }
    let parent = dir.path.parent().and_then(|path| Dir::at(path.into()).ok());
    let siblings = parent.and_then(|parent| parent.children().ok()).unwrap_or_default();
    let claims = siblings.iter().filter(|it| *it != dir && is_exclusive(it)).flat_map(|it| {
        let claimed = it.read("cpuset.cpus.exclusive").ok().filter(|cpus| !cpus.is_empty());
        claimed.or_else(|| it.read(CPUS).ok())?.parse::<CpuSet>().ok()
    });
    claims.collect()
}

/// The threads in or below a cgroup that have fewer CPUs than their cpuset, and those CPUs.
fn own_affinities(top: &Dir) -> Vec<(i32, CpuSet)> {
    let dirs = top.subtree().ok().filter(|_| top.is_real()).unwrap_or_default();
    let of_dir = |dir: Dir| {
        let (all, threads) = (effective(&dir.path), dir.threads(is_v2(top)).unwrap_or_default());
        let affinities = threads.into_iter().filter_map(|id| Some((id, affinity::of(id)?)));
        affinities.filter(move |(_, own)| all.is_some_and(|all| !(all - *own).is_empty()))
    };
    dirs.into_iter().flat_map(of_dir).collect()
}

/// Before Linux 6.2 a change of the cpuset overwrites its threads' own affinities for good.
fn keeps_affinities() -> bool {
    procfs::KernelVersion::current().is_ok_and(|kernel| (kernel.major, kernel.minor) >= (6, 2))
}

impl Kind for Cpuset {
    fn name(&self) -> &'static str {
        Resource::Cores.words().0
    }

    fn rank(&self) -> u8 {
        3
    }

    fn files(&self) -> &'static [&'static str] {
        &[CPUS]
    }

    fn probe(&self, survey: &Survey<'_>) -> Finding {
        let how =
            survey.other_controller("cpuset", survey.machine.cpuset_v1.as_ref(), [CPUS, CPUS])?;
        let sys = survey.machine.sys.as_deref();
        let hardware = sys
            .and_then(|sys| Some(topology::read(sys, topology::online(sys)?)))
            .unwrap_or_default();
        let (cpus, cores, caches) =
            (hardware.cpus().len(), hardware.cores.len(), hardware.caches.len());
        match cores {
            0 => Err((
                "the CPUs' topology cannot be read".into(),
                "mount /sys, on a host of at most 1,024 CPUs",
            )),
            _ => Ok(format!("{how}; CPUs: {cpus}, cores: {cores}, L3 caches: {caches}")),
        }
    }

    fn place(&self, action: Action, cgroup: &Cgroup, placing: &mut Placing<'_>) -> Placed {
        let (holders, is_v2) = placing.holders(cgroup, Resource::Cores)?;
        for dir in &holders {
            let path = dir.path.display();
            if is_exclusive(dir) {
                return Err(format!("refused: the CPUs of {path} are exclusively its own"));
            }
            // On v1 a child's CPUs must be among its parent's, and a new child copies those.
            if !is_v2 && dir.children().is_ok_and(|children| !children.is_empty()) {
                return Err(format!("refused: {path} has both processes and cpusets in it"));
            }
        }
        Ok(holders
            .into_iter()
            .map(|dir| ((dir, Knob { kind: &Cpuset, file: CPUS }), action.into()))
            .collect())
    }

    fn value(
        &self,
        (dir, knob): &Key,
        limit: FileLimit,
        owners: Owners<'_>,
    ) -> Result<Option<String>, FileError> {
        let Action::Confine(Confinement::Steer { off }) = limit.action else { return Ok(None) };
        let above =
            above(dir).ok_or_else(|| refusal(dir, CPUS, "its parent's CPUs cannot be read"))?;
        let theirs =
            owners(*knob)?.parse().ok().map(|own: CpuSet| own & above).filter(|it| !it.is_empty());
        let theirs = theirs.unwrap_or(above);
        if !theirs.overlaps(off) {
            return Ok(None);
        }
        // What follows reads every sibling and every thread, which a steady round must not.
        let present = knob.read(dir)?;
        if present == (theirs - off).to_string() {
            return Ok(Some(present));
        }
        let left = theirs - off - exclusive_beside(dir, theirs - off);
        if left.is_empty() {
            return Err(refusal(dir, CPUS, "no CPU would be left to it"));
        }
        let is_lost = |(_, own): &(i32, CpuSet)| !(keeps_affinities() && own.overlaps(left));
        match own_affinities(dir).into_iter().find(is_lost) {
            Some((id, own)) => Err(refusal(
                dir,
                CPUS,
                format!("its thread {id} would lose its own choice of CPUs {own}"),
            )),
            None => Ok(Some(left.to_string())),
        }
    }

    fn read(&self, dir: &Dir, file: &str) -> Result<String, FileError> {
        Ok(Some(dir.read(file)?)
            .filter(|cpus| !cpus.is_empty())
            .unwrap_or_else(|| INHERITED.into()))
    }

    fn write(&self, dir: &Dir, file: &str, value: &str) -> Result<(), FileError> {
        let before = dir.read(file)?;
        let chosen = if keeps_affinities() { Vec::new() } else { own_affinities(dir) };
        let write =
            |cpus: CpuSet| dir.write(file, &(cpus - exclusive_beside(dir, cpus)).to_string());
        match value.parse::<CpuSet>() {
            Ok(cpus) if is_v2(dir) => write(cpus)?,
            // On v1 the parent may have lost a CPU meanwhile.
            Ok(cpus) => write(cpus & above(dir).unwrap_or(cpus))?,
            // The kernel lets no cpuset that has tasks become empty. To name every CPU does the same.
            Err(_) => dir
                .write(file, "")
                .or_else(|error| topology::possible("/sys".as_ref()).map_or(Err(error), write))?,
        }
        // These threads have chosen while they were steered.
        chosen.into_iter().for_each(|(id, own)| affinity::set(id, own));
        // On v1 there was no child when the steering began, so one with our CPUs has copied them.
        let born = dir.subtree().ok().filter(|_| !is_v2(dir)).into_iter().flatten().skip(1);
        let mut copies = born.filter(|child| child.read(file).is_ok_and(|cpus| cpus == before));
        copies.try_for_each(|child| child.write(file, &dir.read(file)?))
    }

    /// Cgroup v1 takes a CPU that goes offline out of every cpuset.
    fn beneath_ours(&self, dir: &Dir, held: &Entry, current: &str) -> Option<String> {
        let online = above(dir).filter(|_| !is_v2(dir));
        let is_ours = |ours: &String| {
            let left =
                ours.parse().ok().zip(online).map(|(ours, online): (CpuSet, _)| ours & online);
            ours == current || left.is_some_and(|left| left == current.parse().unwrap_or_default())
        };
        held.ours.iter().any(is_ours).then(|| held.original.clone())
    }
}
