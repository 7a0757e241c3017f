//! A cap on traffic with some disks. One file has the rules of all disks, so each rule is told apart.

use std::collections::{BTreeMap, BTreeSet};

use rustix::io::Errno;

use super::super::journal::Entry;
use super::super::kind::{FileLimit, Key, Kind, Knob, Owners, Placed, Placing};
use crate::linux::survey::{Finding, Survey};
use crate::linux::{Cgroup, Dir, FileError, disks};
use crate::model::{Action, Bytes, Confinement, Disk, DiskTraffic, Disks, Resource};

const V2: &str = "io.max";
const V1: [&str; 4] = [
    "blkio.throttle.read_bps_device",
    "blkio.throttle.read_iops_device",
    "blkio.throttle.write_bps_device",
    "blkio.throttle.write_iops_device",
];
/// What v2 calls each of those, with the sign that follows it.
const RATES: [&str; 4] = ["rbps=", "riops=", "wbps=", "wiops="];
const NO_RULES: &str = "none";

/// For each disk and rate, the most that is allowed. On v1 the rate has no name.
type Rules = BTreeMap<(Disk, String), u64>;

fn parse(text: &str) -> Rules {
    let line = |line: &str| {
        let mut words = line.split_ascii_whitespace();
        let disk: Disk = words.next()?.parse().ok()?;
        let rule = |word: &str| {
            let (rate, most) = word.split_at(word.find('=').map_or(0, |at| at + 1));
            Some(((disk, rate.to_owned()), most.parse().ok()?))
        };
        Some(Vec::from_iter(words.filter_map(rule)))
    };
    text.split(['\n', ';']).filter_map(line).flatten().collect()
}

fn unparse(rules: &Rules) -> String {
    let all =
        Vec::from_iter(rules.iter().map(|((disk, rate), most)| format!("{disk} {rate}{most}")));
    if all.is_empty() { NO_RULES.into() } else { all.join("; ") }
}

pub(super) struct DiskCap;

/// Whether production can write to a filesystem on `disks` that the job can write to. Its `fsync` may
/// then have to wait for the job's writes. What cannot be told counts as shared.
fn shares_a_filesystem(job: &Cgroup, on: Disks, placing: &Placing<'_>) -> bool {
    let (host, Some(sys)) = (placing.host, &placing.source.machine().sys) else { return true };
    let filesystems = |cgroup: &Cgroup| {
        let mut all = BTreeSet::new();
        // The processes of one cgroup have one set of mounts, and each container has a cgroup.
        for dir in cgroup.each(host).next()?.0.subtree().ok()? {
            if let Some(&pid) = dir.processes().ok()?.first() {
                all.extend(host.writable_filesystems(pid)?);
            }
        }
        Some(all)
    };
    let Some(mut own) = filesystems(job) else { return true };
    // Btrfs, ZFS and overlays hide their disks, so with no other in sight the writes go through one of those.
    own.retain(|&device| disks::beneath(sys, device).into_iter().any(|disk| on.contains(disk)));
    own.is_empty()
        || placing
            .source
            .protected()
            .any(|it| filesystems(it).is_none_or(|it| !it.is_disjoint(&own)))
}

impl Kind for DiskCap {
    fn name(&self) -> &'static str {
        Resource::Disk.words().0
    }

    fn rank(&self) -> u8 {
        4
    }

    fn files(&self) -> &'static [&'static str] {
        &[V2, V1[0], V1[1], V1[2], V1[3]]
    }

    fn probe(&self, survey: &Survey<'_>) -> Finding {
        survey.other_controller("io", survey.machine.blkio_v1.as_ref(), ["blkio.throttle", V2])
    }

    fn place(&self, action: Action, cgroup: &Cgroup, placing: &mut Placing<'_>) -> Placed {
        let Action::Confine(Confinement::CapDisk { disks, bytes_per_second }) = action else {
            return Ok(Vec::new());
        };
        let sys = placing.source.machine().sys.as_deref();
        let is_there = |&disk: &Disk| sys.is_none_or(|sys| disks::name(sys, disk).is_some());
        let disks: Disks = disks.iter().filter(is_there).collect();
        // On v1 a cap holds only the cgroup's own processes, so it is split.
        let (holders, is_v2) = placing.holders(cgroup, Resource::Disk)?;
        let bytes_per_second = Bytes(bytes_per_second.0 / holders.len() as u64);
        let with_writes =
            placing.caps_shared_writes || !shares_a_filesystem(cgroup, disks, placing);
        let action = Action::Confine(Confinement::CapDisk { disks, bytes_per_second });
        let limit = FileLimit { with_writes, ..action.into() };
        let files = if is_v2 { &[V2] } else { &V1[..if with_writes { 4 } else { 2 }] };
        let keys = holders
            .iter()
            .flat_map(|dir| files.iter().map(|file| (dir.clone(), Knob { kind: &DiskCap, file })));
        Ok(keys.map(|key| (key, limit)).collect())
    }

    fn value(
        &self,
        (_, knob): &Key,
        limit: FileLimit,
        owners: Owners<'_>,
    ) -> Result<Option<String>, FileError> {
        let Action::Confine(Confinement::CapDisk { disks, bytes_per_second }) = limit.action else {
            return Ok(None);
        };
        let theirs = parse(&owners(*knob)?);
        let mut rules = theirs.clone();
        let rates = RATES.into_iter().zip(V1).take(if limit.with_writes { 4 } else { 2 });
        for (rate, _) in rates.filter(|(_, v1)| [V2, v1].contains(&knob.file)) {
            // The kernel takes no rate below 2, and keeps a number of operations in 32 bits.
            let most = match rate.contains("iops") {
                true => {
                    (bytes_per_second.0 / DiskTraffic::OPERATION).clamp(2, u64::from(u32::MAX - 1))
                }
                false => bytes_per_second.0.clamp(2, u64::MAX - 1),
            };
            for disk in disks.iter() {
                let rule = rules
                    .entry((disk, if knob.file == V2 { rate } else { "" }.into()))
                    .or_insert(most);
                *rule = most.min(*rule);
            }
        }
        Ok((rules != theirs).then(|| unparse(&rules)))
    }

    fn read(&self, dir: &Dir, file: &str) -> Result<String, FileError> {
        Ok(unparse(&parse(&dir.read(file)?)))
    }

    fn write(&self, dir: &Dir, file: &str, value: &str) -> Result<(), FileError> {
        let (before, after) = (parse(&dir.read(file)?), parse(value));
        let keys = BTreeSet::from_iter(before.keys().chain(after.keys()));
        for key @ (disk, rate) in keys.into_iter().filter(|key| before.get(key) != after.get(key)) {
            let most =
                after.get(key).map_or(if file == V2 { "max" } else { "0" }.into(), u64::to_string);
            match dir.write(file, &format!("{disk} {rate}{most}")) {
                // A disk that has gone has taken its rules along.
                Err(error) if error.is(Errno::NODEV) && dir.exists() => {}
                other => other?,
            }
        }
        Ok(())
    }

    fn beneath_ours(&self, _: &Dir, held: &Entry, current: &str) -> Option<String> {
        let (original, mut rules) = (parse(&held.original), parse(current));
        let written = held.ours.iter().flat_map(|ours| parse(ours));
        let ours =
            Vec::from_iter(written.filter(|(key, most)| {
                rules.get(key) == Some(most) && original.get(key) != Some(most)
            }));
        for (key, _) in &ours {
            rules.remove(key);
            rules.extend(original.get(key).map(|most| (key.clone(), *most)));
        }
        (!ours.is_empty()).then(|| unparse(&rules))
    }

    fn blocks_tasks(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(file: &'static str) -> Key {
        (Dir { path: std::path::Path::new("job").into(), inode: 1 }, Knob { kind: &DiskCap, file })
    }

    fn capped(file: &'static str, owners: &str, with_writes: bool) -> Option<String> {
        let cap = Confinement::CapDisk {
            disks: vec!["8:0".parse().unwrap()].into(),
            bytes_per_second: Bytes(655_360),
        };
        let limit = FileLimit { with_writes, ..Action::Confine(cap).into() };
        DiskCap.value(&key(file), limit, &|_| Ok(owners.into())).unwrap()
    }

    #[test]
    fn a_cap_keeps_every_tighter_rule_and_those_of_other_disks() {
        let owners = "8:0 rbps=max wbps=7 riops=5 wiops=max\n8:16 rbps=9";
        let reads = "8:0 rbps=655360; 8:0 riops=5; 8:0 wbps=7";
        assert_eq!(capped(V2, owners, false).unwrap(), format!("{reads}; 8:16 rbps=9"));
        assert_eq!(
            capped(V2, owners, true).unwrap(),
            format!("{reads}; 8:0 wiops=10; 8:16 rbps=9")
        );
        assert_eq!(capped(V1[1], NO_RULES, false).unwrap(), "8:0 10");
        assert_eq!(capped(V1[0], "8:0 1000", false), None);
    }

    #[test]
    fn only_the_rules_that_are_still_ours_are_undone() {
        let (dir, file) = key(V2);
        let (original, ours) = ("8:0 rbps=900".into(), vec!["8:0 rbps=50; 8:0 riops=5".into()]);
        let held =
            Entry { cgroup: dir.path.to_path_buf(), inode: 1, file, original, ours, weight: None };
        let beneath = |current| DiskCap.beneath_ours(&dir, &held, current);
        assert_eq!(
            beneath("8:0 rbps=50 riops=7; 8:16 wbps=3").unwrap(),
            "8:0 rbps=900; 8:0 riops=7; 8:16 wbps=3"
        );
        assert_eq!(beneath("8:0 rbps=60"), None);
    }
}
