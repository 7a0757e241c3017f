//! Which signals a host has, and what to do about those that it lacks. It only reads.

use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::Access;
use rustix::io::Errno;
use serde::Serialize;

use super::perf::{self, Event};
use super::resctrl::Resctrl;
use super::selection::is_system_group;
use super::{Controller, Dir, Host, Machine, parse, systemd};
use crate::pipeline::Need;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Signal,
    Action,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Capability {
    pub(crate) kind: Kind,
    pub(crate) name: &'static str,
    pub(crate) available: bool,
    /// Where it comes from, or why it is missing.
    pub(crate) detail: String,
    pub(crate) remedy: Option<&'static str>,
    #[serde(skip)]
    pub(crate) need: Option<Need>,
}

/// How it is provided; or why not, and the remedy.
pub(crate) type Finding = Result<String, (String, &'static str)>;

pub(crate) fn found(how: Option<&str>, why_not: &str, remedy: &'static str) -> Finding {
    how.map(str::to_owned).ok_or((why_not.into(), remedy))
}

impl Capability {
    fn new(kind: Kind, name: &'static str, need: Option<Need>, finding: Finding) -> Self {
        let (available, detail, remedy) = match finding {
            Ok(how) => (true, how, None),
            Err((why_not, remedy)) => (false, why_not, Some(remedy)),
        };
        Self { kind, name, available, detail, remedy, need }
    }

    pub(crate) fn of_action(name: &'static str, finding: Finding) -> Self {
        Self::new(Kind::Action, name, None, finding)
    }
}

pub(crate) fn signals(host: &Host) -> Vec<Capability> {
    signals_of(&Survey::new(host, Resctrl::USUAL_ROOT.as_ref()))
}

pub(crate) fn signals_of(survey: &Survey<'_>) -> Vec<Capability> {
    let host = survey.host;
    let signal = |name, need, finding| Capability::new(Kind::Signal, name, need, finding);
    let node = host.node();
    let from_proc = |is_there: bool, file| {
        found(is_there.then_some(file), "the file cannot be read", "mount /proc")
    };
    let throttling = survey.cpu_controller("cpu.stat", "cpu.stat");
    let allocation = survey.cpu_controller("shares or quota", "weight or quota");
    let load = from_proc(node.load.is_some(), "/proc/loadavg");
    let available = from_proc(node.memory_available.is_some(), "/proc/meminfo");
    vec![
        signal("cpu_usage", Some(Need::CpuTime), survey.cpu_time()),
        signal("cpu_throttled", Some(Need::Throttling), throttling),
        signal("cpu_pressure", Some(Need::CpuPressure), survey.pressure("cpu.pressure")),
        signal("run_queue_wait", Some(Need::RunQueue), survey.run_queue()),
        signal("cpu_stall", Some(Need::CpuWait), survey.cpu_stall()),
        signal("memory", Some(Need::Memory), survey.memory()),
        signal("parent_memory_available", None, survey.memory()),
        signal("memory_stall", Some(Need::MemoryPressure), survey.pressure("memory.pressure")),
        signal("refaults", Some(Need::Refaults), survey.refaults()),
        signal("io_stall", Some(Need::IoPressure), survey.pressure("io.pressure")),
        signal("ipc", Some(Need::Cycles), survey.counter(Event::Cycles)),
        signal("ips", Some(Need::Instructions), survey.counter(Event::Instructions)),
        signal("cache_misses", Some(Need::CacheMisses), survey.counter(Event::CacheMisses)),
        signal("cache_occupancy", Some(Need::CacheOccupancy), survey.monitoring("llc_occupancy")),
        signal(
            "memory_bandwidth",
            Some(Need::MemoryBandwidth),
            survey.monitoring("mbm_total_bytes"),
        ),
        signal("cpu_allocation", None, allocation.clone()),
        signal("cpu_limit", None, allocation),
        signal("age", None, from_proc(host.proc_text("uptime").is_some(), "/proc/PID/stat")),
        signal("node_cpus", None, from_proc(node.cpus.is_some(), "/proc/stat")),
        signal("node_cpu_usage", None, from_proc(node.busy_time.is_some(), "/proc/stat")),
        signal("load_1m", None, load.clone()),
        signal("load_5m", None, load.clone()),
        signal("load_15m", None, load),
        signal("node_memory", None, from_proc(node.memory_total.is_some(), "/proc/meminfo")),
        signal("memory_available", None, available),
    ]
}

pub(crate) struct Survey<'a> {
    pub(crate) host: &'a Host,
    pub(crate) machine: Machine,
}

impl<'a> Survey<'a> {
    pub(crate) fn new(host: &'a Host, resctrl: &Path) -> Self {
        Self { host, machine: Machine::discover(host, resctrl) }
    }

    /// For a controller that is in none of the host's hierarchies on v1, where it is at `v1`.
    pub(crate) fn other_controller(
        &self,
        name: &str,
        v1: Option<&PathBuf>,
        files: [&str; 2],
    ) -> Finding {
        let remedy = "mount the controller, or delegate it to this container; CPU time is limited in its place";
        match v1 {
            Some(mount) => writable(mount, format!("{} on cgroup v1", files[0])),
            None if self.is_on_v2(name) => {
                let how = format!("{} on cgroup v2", files[1]);
                self.enabled(name, self.writable(self.host.v2(), Ok(how)))
            }
            None => Err((format!("no hierarchy has the {name} controller"), remedy)),
        }
    }

    /// On v2 a cgroup has a controller's files only if its parent has turned it on. systemd does that
    /// for a slice only when one of its units asks.
    pub(crate) fn enabled(&self, controller: &str, finding: Finding) -> Finding {
        let how = finding?;
        let Some(root) = self.root(self.host.v2()).filter(|_| self.is_on_v2(controller)) else {
            return Ok(how);
        };
        let is_off = |dir: &Dir| {
            let enabled = dir.read("cgroup.subtree_control").unwrap_or_default();
            !enabled.split(' ').any(|name| name == controller)
        };
        let (mut slices, mut lacking) = (vec![root.clone()], Vec::new());
        while let Some(dir) = slices.pop() {
            let children = dir.children().unwrap_or_default();
            lacking.extend((dir != root && !children.is_empty() && is_off(&dir)).then_some(dir));
            slices.extend(children.into_iter().filter(|it| name_of(it).ends_with(".slice")));
        }
        let is_in_reach =
            systemd::Unit::owning(&Dir { path: root.path.join("init.scope").into(), ..root });
        let (why, remedy) = if is_in_reach.is_some() {
            lacking = systemd::refusing(lacking, controller);
            ("is disabled", "take it out of the slice's DisableControllers=")
        } else {
            lacking.retain(|dir| !is_system_group(name_of(dir)));
            (
                "is off",
                "run as root with /run/systemd writable, so that systemd can be asked for it",
            )
        };
        let mut names = Vec::from_iter(lacking.iter().map(name_of));
        names.sort_unstable();
        match (&names[..], is_in_reach) {
            ([], Some(_)) => Ok(format!("{how}, with systemd for its units")),
            ([], None) => {
                Ok(format!("{how}, where the parent's cgroup.subtree_control has {controller}"))
            }
            _ => {
                Err((format!("the {controller} controller {why} in {}", names.join(", ")), remedy))
            }
        }
    }

    pub(crate) fn resctrl(&self) -> Result<&Resctrl, (String, &'static str)> {
        let remedy = "mount -t resctrl resctrl /sys/fs/resctrl, on hardware that has it";
        self.machine.resctrl.as_ref().ok_or(("resctrl is not mounted".into(), remedy))
    }

    fn monitoring(&self, event: &str) -> Finding {
        let how = format!("resctrl's {event}, for demoted work, with --enforce");
        let how = self.resctrl()?.counts(event).then_some(&*how);
        found(how, &format!("resctrl does not count {event}"), "use hardware that does")
    }

    fn refaults(&self) -> Finding {
        self.memory_controller("memory.stat", "memory.stat")
    }

    pub(crate) fn root(&self, hierarchy: Option<usize>) -> Option<Dir> {
        Dir::at(self.host.hierarchies[hierarchy?].mount.clone()).ok()
    }

    /// Whether cgroups have `file`. The root lacks many files, so a child is asked; with no child
    /// the kernel's version decides.
    pub(crate) fn has(&self, hierarchy: Option<usize>, file: &str, since: (u8, u8)) -> bool {
        let Some(root) = self.root(hierarchy) else { return false };
        let is_recent = || {
            procfs::KernelVersion::current()
                .is_ok_and(|kernel| (kernel.major, kernel.minor) >= since)
        };
        let children = root.children().unwrap_or_default();
        root.has(file)
            || children.iter().any(|child| child.has(file))
            || (children.is_empty() && is_recent())
    }

    fn is_on_v2(&self, controller: &str) -> bool {
        let controllers =
            self.root(self.host.v2()).and_then(|root| root.read("cgroup.controllers").ok());
        controllers.is_some_and(|list| list.split(' ').any(|name| name == controller))
    }

    fn controller(
        &self,
        controller: Controller,
        v1_file: &str,
        v2_file: &str,
        remedy: &'static str,
    ) -> Finding {
        match self.host.v1(controller) {
            Some(_) => Ok(format!("{v1_file} on cgroup v1")),
            None if self.is_on_v2(controller.name()) => Ok(format!("{v2_file} on cgroup v2")),
            None => Err((format!("no hierarchy has the {} controller", controller.name()), remedy)),
        }
    }

    pub(crate) fn cpu_controller(&self, v1_file: &str, v2_file: &str) -> Finding {
        let remedy = "mount the cpu controller, or delegate it to this container";
        self.controller(Controller::Cpu, v1_file, v2_file, remedy)
    }

    fn cpu_time(&self) -> Finding {
        let v1 = self.host.v1(Controller::CpuAccounting).map(|_| "cpuacct.usage on cgroup v1");
        let how = self.host.v2().map(|_| "cpu.stat on cgroup v2").or(v1);
        found(how, "no hierarchy counts CPU time", "mount cgroup2 or the cpuacct controller")
    }

    fn memory(&self) -> Finding {
        self.memory_controller("memory.usage_in_bytes", "memory.current")
    }

    pub(crate) fn memory_controller(&self, v1_file: &str, v2_file: &str) -> Finding {
        let remedy = "boot without cgroup_disable=memory, and mount the controller";
        self.controller(Controller::Memory, v1_file, v2_file, remedy)
    }

    fn stall(&self, file: &str) -> Option<crate::model::Stall> {
        parse::pressure(&self.root(self.host.v2())?.read(file).ok()?)
    }

    fn pressure(&self, file: &str) -> Finding {
        let remedy = "mount cgroup2, and boot Linux 4.20 or later with psi=1";
        found(self.stall(file).map(|_| file), "cgroups have no pressure files", remedy)
    }

    fn run_queue(&self) -> Finding {
        let how = self.host.schedstat("self").map(|_| "/proc/PID/schedstat");
        let remedy = "use a kernel with CONFIG_SCHED_INFO, and boot it with delayacct";
        found(how, "the kernel keeps no scheduler statistics", remedy)
    }

    fn cpu_stall(&self) -> Finding {
        match (self.run_queue(), self.stall("cpu.pressure").and_then(|stall| stall.full)) {
            (Ok(threads), Some(_)) => Ok(format!("{threads}, and cpu.pressure to tell for whom")),
            (Err(_), Some(_)) => {
                Ok("cpu.pressure alone, which reads low on many CPUs, and which polling erases"
                    .into())
            }
            (threads, None) => threads,
        }
    }

    fn counter(&self, event: Event) -> Finding {
        let Some(root) = self.root(self.host.holding(Controller::PerfEvent)) else {
            return Err(("no hierarchy has the perf_event controller".into(), "mount cgroup2"));
        };
        let explain = |error: io::Error| match Errno::from_io_error(&error) {
            Some(Errno::ACCESS | Errno::PERM) => (
                "no permission to open hardware counters".into(),
                "run as root or with CAP_PERFMON, or set kernel.perf_event_paranoid to 0",
            ),
            Some(Errno::NOENT | Errno::NODEV | Errno::OPNOTSUPP) => (
                "no hardware PMU counts this event".into(),
                "use bare metal, or a machine type that exposes the PMU",
            ),
            _ => (
                format!("hardware counters cannot be opened: {error}"),
                "use a kernel with CONFIG_CGROUP_PERF, and allow perf_event_open",
            ),
        };
        perf::try_event(event, &root.path).map_err(explain)?;
        let method = perf::method(event);
        Ok(match self.host.proc_text("sys/kernel/nmi_watchdog").as_deref() {
            Some("1\n") => format!("{method}; kernel.nmi_watchdog holds one hardware counter"),
            _ => method,
        })
    }

    pub(crate) fn writable(&self, hierarchy: Option<usize>, finding: Finding) -> Finding {
        let how = finding?;
        match self.root(hierarchy) {
            Some(root) => writable(&root.path, how),
            None => Ok(how),
        }
    }
}

fn name_of(dir: &Dir) -> &str {
    dir.path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

pub(crate) fn writable(mount: &Path, how: String) -> Finding {
    let remedy = "run as root, with the cgroup mounts writable";
    let is_read_only = rustix::fs::access(mount, Access::WRITE_OK).is_err();
    if is_read_only {
        Err((format!("{} is not writable", mount.display()), remedy))
    } else {
        Ok(how)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linux::fixture::Fixture;
    use crate::pipeline::BUILT_IN;

    #[test]
    fn every_built_in_signal_is_listed_and_what_is_missing_has_a_remedy() {
        let found = signals(&Fixture::new(false).host());
        for name in BUILT_IN.iter().map(|signal| signal.name) {
            assert!(found.iter().any(|capability| capability.name == name), "{name}");
        }
        let pressure = found.iter().find(|capability| capability.name == "cpu_pressure").unwrap();
        assert!(!pressure.available && pressure.remedy.is_some());
    }

    #[test]
    fn no_limit_is_claimed_for_a_slice_whose_controller_nobody_can_turn_on() {
        let fixture = Fixture::new(true);
        fixture.populate("batch.slice/job.service", 11);
        fixture.set("", "cgroup.controllers", "cpuset cpu memory");
        let host = fixture.host();
        let enabled = |controllers| {
            fixture.set("batch.slice", "cgroup.subtree_control", controllers);
            Survey::new(&host, "/none".as_ref()).enabled("cpu", Ok("cpu.max".into()))
        };
        assert!(enabled("cpuset memory").unwrap_err().0.ends_with("batch.slice"));
        assert!(enabled("cpu memory").is_ok());
    }
}
