//! Each executor's traffic on each disk.

use std::collections::{BTreeMap, BTreeSet};

use crate::linux::disks::{self, Transfers};
use crate::linux::{Cgroup, Host, Machine};
use crate::model::{Bytes, Disk, DiskTraffic, Resource, Time};

/// What one sweep knows of the node's devices.
#[derive(Debug, Default)]
pub(super) struct Devices {
    /// The disks beneath each device that has been met.
    beneath: BTreeMap<Disk, BTreeSet<Disk>>,
    totals: BTreeMap<Disk, Transfers>,
    /// What each whole disk has transferred since the sweep before.
    grown: BTreeMap<Disk, Transfers>,
}

impl Devices {
    pub(super) fn begin_sweep(&mut self, host: &Host, machine: &Machine) {
        let before = std::mem::replace(&mut self.totals, host.disk_transfers());
        // A number is given to the next device that comes.
        self.beneath.clear();
        let grown = self
            .totals
            .iter()
            .filter_map(|(&device, now)| Some((device, now.since(*before.get(&device)?))));
        let mut grown: BTreeMap<_, _> = grown.filter(|(_, it)| it.bytes > 0).collect();
        grown.retain(|&device, _| self.beneath(machine, device).contains(&device));
        self.grown = grown;
    }

    fn beneath(&mut self, machine: &Machine, device: Disk) -> &BTreeSet<Disk> {
        self.beneath.entry(device).or_insert_with(|| match &machine.sys {
            Some(sys) => disks::beneath(sys, device),
            None => [device].into(),
        })
    }

    /// The kernel counts a transfer on each device that it passes, or on the topmost alone.
    fn on_whole_disks(
        &mut self,
        machine: &Machine,
        counts: BTreeMap<Disk, Transfers>,
    ) -> BTreeMap<Disk, Transfers> {
        let mut whole = BTreeMap::<Disk, Transfers>::new();
        for (device, Transfers { bytes, operations }) in counts {
            let beneath = self.beneath(machine, device);
            for disk in beneath {
                let (known, parts) = (whole.entry(*disk).or_default(), beneath.len() as u64);
                known.bytes = known.bytes.max(bytes / parts);
                known.operations = known.operations.max(operations / parts);
            }
        }
        whole
    }

    /// Shares out `bytes` that are not known by disk, as the disks' own counts are.
    fn share_out(&self, bytes: u64) -> BTreeMap<Disk, Transfers> {
        let all: f64 = self.grown.values().map(|it| it.bytes as f64).sum();
        let share = (bytes as f64 / all).min(1.0);
        let part = |it: &Transfers| Transfers {
            bytes: (share * it.bytes as f64).ceil() as u64,
            operations: 0,
        };
        self.grown.iter().map(|(&disk, grown)| (disk, part(grown))).collect()
    }
}

#[derive(Debug, Default)]
pub(super) struct TrafficReader {
    read_at: Option<Time>,
    by_device: BTreeMap<Disk, Transfers>,
    by_process: BTreeMap<i32, u64>,
}

impl TrafficReader {
    /// The first reading gives none.
    pub(super) fn read(
        &mut self,
        (host, machine): (&Host, &Machine),
        devices: &mut Devices,
        cgroup: &Cgroup,
        now: Time,
    ) -> Vec<DiskTraffic> {
        let (counts, is_lazy) = match machine.dir(host, cgroup, Resource::Disk) {
            Some((dir, true)) if dir.has("io.stat") => {
                (disks::parse_io_stat(&dir.read("io.stat").unwrap_or_default()), false)
            }
            Some((dir, false)) => {
                let files = ["io_service_bytes", "io_serviced"];
                let [bytes, operations] = files.map(|it| {
                    dir.read(&format!("blkio.throttle.{it}_recursive")).unwrap_or_default()
                });
                (disks::parse_blkio(&bytes, &operations), true)
            }
            _ => (BTreeMap::new(), true),
        };
        let before = std::mem::replace(&mut self.by_device, counts);
        let since = |(&device, now): (&Disk, &Transfers)| {
            (device, now.since(before.get(&device).copied().unwrap_or_default()))
        };
        let mut grown = devices.on_whole_disks(machine, self.by_device.iter().map(since).collect());
        // Cgroup v1 counts nothing on a disk until that has had a cap. Processes always count, though not by disk.
        if is_lazy {
            let pids = cgroup.processes(host).unwrap_or_default().into_iter();
            let totals = pids.filter_map(|pid| Some((pid, host.process_transfers(pid)?))).collect();
            let before = std::mem::replace(&mut self.by_process, totals);
            let since = |(pid, now): (&i32, &u64)| {
                now.saturating_sub(before.get(pid).copied().unwrap_or(0))
            };
            let bytes = self.by_process.iter().map(since).fold(0, u64::saturating_add);
            if grown.values().all(|it| it.bytes == 0) {
                grown = devices.share_out(bytes);
            }
        }
        let Some(secs) =
            self.read_at.replace(now).map(|then| now.secs_since(then)).filter(|it| *it > 0.0)
        else {
            return Vec::new();
        };
        let rate = |count: u64| (count as f64 / secs).ceil() as u64;
        let traffic = |(disk, it): (Disk, Transfers)| DiskTraffic {
            disk,
            bytes_per_second: Bytes(rate(it.bytes)),
            operations_per_second: rate(it.operations),
        };
        grown.into_iter().filter(|(_, it)| it.bytes > 0).map(traffic).collect()
    }
}
