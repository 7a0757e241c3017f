//! Cache ways and memory bandwidth, through resctrl. Capped jobs share one control group, and each
//! demoted job has a monitoring group. To remove a group puts its threads back where they were.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::io::Errno;

use super::super::journal::Entry;
use super::super::kind::{FileLimit, Key, Kind, Knob, Owners, Placed, Placing, refusal};
use crate::linux::resctrl::{GROUP, Resctrl};
use crate::linux::survey::{self, Finding, Survey};
use crate::linux::{Cgroup, Dir, FileError, Host, default_if_gone};
use crate::model::{Action, Bytes, Confinement, Resource};

const SCHEMATA: &str = "slackwater/schemata";
/// Stands for all our monitoring groups.
const MONITORS: &str = "mon_groups/slackwater-*";
const ABSENT: &str = "absent";
const PRESENT: &str = "present";
/// Others hold the lock for a few writes.
const LOCK_TRIES: u32 = 50;
const LOCK_WAIT: Duration = Duration::from_millis(1);
/// New threads inherit their group, so those that are born during a round need another.
const MOST_ROUNDS: u32 = 10;

/// For each resource, the value in each of its domains. Masks are hexadecimal, and bandwidths decimal.
type Schemata = BTreeMap<String, BTreeMap<u32, u64>>;

fn parse(text: &str) -> Schemata {
    let line = |line: &str| {
        let (name, domains) = line.trim().split_once(':')?;
        let radix = if name.starts_with("L3") { 16 } else { (name == "MB").then_some(10)? };
        let domain = |it: &str| {
            let (id, value) = it.split_once('=')?;
            Some((id.trim().parse().ok()?, u64::from_str_radix(value.trim(), radix).ok()?))
        };
        Some((name.to_owned(), domains.split(';').map(domain).collect::<Option<_>>()?))
    };
    text.split(['\n', '|']).filter_map(line).collect()
}

fn unparse(schemata: &Schemata) -> String {
    let line = |(name, domains): (&String, &BTreeMap<u32, u64>)| {
        let domain = |(id, value): (&u32, &u64)| {
            if name == "MB" { format!("{id}={value}") } else { format!("{id}={value:x}") }
        };
        format!("{name}:{}", Vec::from_iter(domains.iter().map(domain)).join(";"))
    };
    Vec::from_iter(schemata.iter().map(line)).join(" | ")
}

/// The lowest ways of `all`, without a gap. Devices share the highest.
fn ways(root: &Dir, resource: &str, all: u64, share: f64) -> u64 {
    let least =
        root.number(&format!("info/{resource}/min_cbm_bits")).unwrap_or(1).clamp(1, 64) as u32;
    let first = all.trailing_zeros() % 64;
    let run = (all >> first).trailing_ones();
    let count = ((share * f64::from(run)).round() as u32).max(least).min(run);
    all & (u64::MAX.checked_shr(64 - count).unwrap_or(0) << first)
}

/// Intel takes a percentage, or MiB/s where it is mounted so. AMD takes eighths of a GB/s for each cache.
fn bandwidth(root: &Dir, all: u64, share: f64, measured: Option<Bytes>) -> u64 {
    let info = |file: &str| root.number(&format!("info/MB/{file}")).unwrap_or(0);
    let (least, step) = (info("min_bandwidth"), info("bandwidth_gran").max(1));
    let absolute = |unit: u64| measured.map_or(all, |bytes| bytes.0.div_ceil(unit).max(1));
    match least {
        0 => absolute(125_000_000),
        _ if all > 100 => absolute(1 << 20),
        _ => ((100.0 * share).ceil() as u64).max(least).div_ceil(step).saturating_mul(step),
    }
    .min(all)
}

fn lock(root: &Dir) -> Result<File, FileError> {
    let file =
        File::open(&root.path).map_err(|cause| FileError::new("open", &*root.path, cause))?;
    let is_free = |_| file.try_lock().inspect_err(|_| std::thread::sleep(LOCK_WAIT)).is_ok();
    (0..LOCK_TRIES)
        .any(is_free)
        .then_some(file)
        .ok_or_else(|| FileError::new("lock", &*root.path, Errno::BUSY))
}

/// The kernel says why in a file of its own.
fn explained(root: &Dir, error: FileError) -> FileError {
    match root.read("info/last_cmd_status") {
        Ok(status) if status != "ok" => refusal(root, GROUP, format!("{error}: {status}")),
        _ => error,
    }
}

fn make(path: &Path) -> Result<(), FileError> {
    if path.exists() {
        Ok(())
    } else {
        fs::create_dir(path).map_err(|cause| FileError::new("make", path, cause))
    }
}

fn remove(path: &Path) -> Result<(), FileError> {
    default_if_gone(fs::remove_dir(path).map_err(|cause| FileError::new("remove", path, cause)))
}

fn monitors(root: &Dir) -> Vec<PathBuf> {
    let parents = Resctrl { root: root.clone() }.parents();
    let all = parents
        .iter()
        .flat_map(|it| fs::read_dir(it.join("mon_groups")).into_iter().flatten().flatten());
    all.map(|it| it.path()).filter(|it| is_our_monitor(it)).collect()
}

fn tasks(group: &Path) -> BTreeSet<i32> {
    Dir::at(group.into())
        .and_then(|dir| dir.threads(false))
        .unwrap_or_default()
        .into_iter()
        .collect()
}

/// The threads of a control group, but for those in somebody else's monitoring group. They would lose it.
fn unwatched_tasks(group: &Path) -> BTreeSet<i32> {
    let all =
        fs::read_dir(group.join("mon_groups")).into_iter().flatten().flatten().map(|it| it.path());
    all.filter(|it| !is_our_monitor(it)).fold(tasks(group), |left, it| &left - &tasks(&it))
}

fn is_our_monitor(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&format!("{GROUP}-")))
}

/// Returns whether there was any.
fn join(group: &Path, threads: BTreeSet<i32>) -> Result<bool, FileError> {
    for thread in &threads {
        match Dir::at(group.into())?.write("tasks", &thread.to_string()) {
            Err(error) if error.is(Errno::SRCH) => {}
            other => other?,
        }
    }
    Ok(!threads.is_empty())
}

pub(in super::super) struct Cache;

impl Cache {
    pub(in super::super) fn monitors_key(resctrl: &Resctrl) -> Option<Key> {
        resctrl
            .root
            .has("mon_groups")
            .then(|| (resctrl.root.clone(), Knob { kind: &Cache, file: MONITORS }))
    }

    /// Has our control group hold the threads of the `capped` and no others. One that somebody else has
    /// put in a group stays there.
    pub(in super::super) fn enrol(
        resctrl: &Resctrl,
        host: &Host,
        capped: &[&Cgroup],
    ) -> Result<(), FileError> {
        let ([default, ours], _lock) = (resctrl.parents(), lock(&resctrl.root)?);
        for _ in 0..MOST_ROUNDS {
            let (unplaced, held) = (unwatched_tasks(&default), tasks(&ours));
            let wanted = BTreeSet::from_iter(capped.iter().flat_map(|cgroup| cgroup.threads(host)));
            let moved = join(&default, &held - &wanted)
                .and_then(|left| Ok(join(&ours, &wanted & &unplaced)? || left));
            if !moved.map_err(|error| explained(&resctrl.root, error))? {
                break;
            }
        }
        Ok(())
    }

    /// Gives each of `jobs` a monitoring group, for as long as the hardware has ids.
    pub(in super::super) fn monitor(
        resctrl: &Resctrl,
        host: &Host,
        jobs: &[&Cgroup],
    ) -> Result<(), FileError> {
        let _lock = lock(&resctrl.root)?;
        let (parents, mut stale) =
            (resctrl.parents().map(|it| (unwatched_tasks(&it), it)), monitors(&resctrl.root));
        let mut groups = Vec::new();
        for cgroup in jobs {
            let threads = BTreeSet::from_iter(cgroup.threads(host));
            // A thread can only be in a monitoring group of its own control group.
            let Some((held, parent)) =
                parents.iter().rfind(|(held, _)| !held.is_disjoint(&threads))
            else {
                continue;
            };
            let group = parent.join("mon_groups").join(Resctrl::monitor_of(cgroup));
            stale.retain(|path| *path != group);
            groups.push((group, &threads & held));
        }
        stale.iter().try_for_each(|path| remove(path))?;
        for (group, threads) in groups {
            match make(&group) {
                Err(error) if error.is(Errno::NOSPC) || error.is(Errno::BUSY) => continue,
                made => made?,
            }
            join(&group, &threads - &tasks(&group))?;
        }
        Ok(())
    }
}

impl Kind for Cache {
    fn name(&self) -> &'static str {
        Resource::Cache.words().0
    }

    fn rank(&self) -> u8 {
        6
    }

    fn files(&self) -> &'static [&'static str] {
        &[SCHEMATA, MONITORS]
    }

    fn probe(&self, survey: &Survey<'_>) -> Finding {
        let root = &survey.resctrl()?.root;
        let resources =
            Vec::from_iter(parse(&root.read("schemata").unwrap_or_default()).into_keys());
        if resources.is_empty() {
            return Err(("resctrl allocates neither L3 nor MB".into(), "use hardware that does"));
        }
        survey::writable(
            &root.path,
            format!("resctrl's {}, with the ladder's cap_cache", resources.join(" and ")),
        )
    }

    fn place(&self, action: Action, _: &Cgroup, placing: &mut Placing<'_>) -> Placed {
        let resctrl = placing.source.machine().resctrl.as_ref().ok_or("resctrl is not mounted")?;
        Ok(vec![((resctrl.root.clone(), Knob { kind: &Cache, file: SCHEMATA }), action.into())])
    }

    fn value(
        &self,
        (root, _): &Key,
        limit: FileLimit,
        _: Owners<'_>,
    ) -> Result<Option<String>, FileError> {
        let Action::Confine(Confinement::CapCache { share, bytes_per_second }) = limit.action
        else {
            return Ok(Some(PRESENT.into()));
        };
        // The default group has no way that another has made exclusive.
        let mut schemata = parse(&root.read("schemata")?);
        for (resource, domains) in &mut schemata {
            for all in domains.values_mut() {
                *all = if resource == "MB" {
                    bandwidth(root, *all, share, bytes_per_second)
                } else {
                    ways(root, resource, *all, share)
                };
            }
        }
        (!schemata.is_empty())
            .then(|| Some(unparse(&schemata)))
            .ok_or_else(|| refusal(root, GROUP, "it allocates neither L3 nor MB"))
    }

    fn read(&self, root: &Dir, file: &str) -> Result<String, FileError> {
        Ok(match file {
            MONITORS if !monitors(root).is_empty() => PRESENT.into(),
            SCHEMATA if root.has(GROUP) => unparse(&parse(&root.read(SCHEMATA)?)),
            _ => ABSENT.into(),
        })
    }

    fn write(&self, root: &Dir, file: &str, value: &str) -> Result<(), FileError> {
        let (group, _lock) = (root.path.join(GROUP), lock(root)?);
        match (file, value) {
            (MONITORS, ABSENT) => monitors(root).iter().try_for_each(|path| remove(path)),
            (MONITORS, _) => Ok(()),
            (_, ABSENT) => remove(&group),
            // A group that was refused its limits is of no use, and nothing would undo it.
            _ => make(&group)
                .and_then(|()| root.write(SCHEMATA, &value.replace(" | ", "\n")))
                .map_err(|error| {
                    let error = explained(root, error);
                    drop(remove(&group));
                    error
                }),
        }
    }

    /// A group of our name is ours, whatever it holds.
    fn beneath_ours(&self, _: &Dir, held: &Entry, current: &str) -> Option<String> {
        (current != ABSENT).then(|| held.original.clone())
    }

    fn is_background(&self, file: &str) -> bool {
        file == MONITORS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits(info: &[(&str, u64)], schemata: &str, share: f64, measured: Option<u64>) -> String {
        let directory = tempfile::tempdir().unwrap();
        for (file, value) in info {
            let path = directory.path().join("info").join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{value}\n")).unwrap();
        }
        fs::write(directory.path().join("schemata"), schemata).unwrap();
        let key =
            (Dir::at(directory.path().into()).unwrap(), Knob { kind: &Cache, file: SCHEMATA });
        let action =
            Action::Confine(Confinement::CapCache { share, bytes_per_second: measured.map(Bytes) });
        Cache.value(&key, action.into(), &|_| Ok(ABSENT.into())).unwrap().unwrap()
    }

    const INTEL: &[(&str, u64)] =
        &[("L3/min_cbm_bits", 2), ("MB/min_bandwidth", 10), ("MB/bandwidth_gran", 10)];

    #[test]
    fn intel_takes_a_percentage_in_its_steps_or_mebibytes_where_it_is_mounted_so() {
        let percent = "    MB:0=100;1=100\n    L3:0=7ff;1=7f0\n";
        assert_eq!(limits(INTEL, percent, 0.45, Some(1)), "L3:0=1f;1=70 | MB:0=50;1=50");
        assert_eq!(limits(INTEL, percent, 0.01, None), "L3:0=3;1=30 | MB:0=10;1=10");
        assert_eq!(limits(INTEL, "MB:0=4294967295\n", 0.5, Some(300 << 20)), "MB:0=300");
    }

    #[test]
    fn amd_takes_eighths_of_a_gigabyte_and_no_cap_without_a_measured_bandwidth() {
        let (amd, schemata) =
            (&[("L3/min_cbm_bits", 0), ("MB/min_bandwidth", 0)], "MB:0=2048\nL3:0=ffff\n");
        assert_eq!(limits(amd, schemata, 0.5, Some(6_250_000_000)), "L3:0=ff | MB:0=50");
        assert_eq!(limits(amd, schemata, 0.0, None), "L3:0=1 | MB:0=2048");
    }

    #[test]
    fn code_and_data_are_limited_alike_and_other_resources_not_at_all() {
        assert_eq!(
            limits(&[], "L3CODE:0=ff\nL3DATA:0=ff\nL2:0=f\n", 0.5, None),
            "L3CODE:0=f | L3DATA:0=f"
        );
    }
}
