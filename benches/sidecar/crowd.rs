//! A node's containers: three quarters are production, and a tenth of each class is active.

use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use crate::CONTAINERS;
use crate::rig::{Launch, Sandbox, Sidecar, Workload, watchers_of};

/// The active containers share this CPU, which leaves the other for a contention.
const CROWDED_CPU: usize = 0;
pub(crate) const FREE_CPU: usize = 1;
/// Long enough for the sidecar to find out who is idle.
const SETTLING: Duration = Duration::from_millis(4500);

/// The default config, but with every executor in every sample.
pub(crate) const READ_EVERYBODY: [&str; 2] = ["--set", "source.calm_below=0"];

pub(crate) fn has_pmu() -> bool {
    perf_event::Builder::new().kind(perf_event::events::Hardware::INSTRUCTIONS).build().is_ok()
}

/// Turns the counters on, with the clock in their place where there is no PMU.
pub(crate) fn counters() -> [&'static str; 2] {
    ["--set", if has_pmu() { "source.perf_source=hardware" } else { "source.perf_source=clock" }]
}

#[derive(Clone, Copy)]
pub(crate) struct Kind {
    pub(crate) is_contended: bool,
    pub(crate) is_v1_only: bool,
}

pub(crate) struct Crowd {
    pub(crate) sandbox: Sandbox,
    pub(crate) size: usize,
    kind: Kind,
}

impl Crowd {
    pub(crate) fn gather(size: usize, kind: Kind) -> Self {
        Self::with_active(size, kind, |number| number % 10 == 0)
    }

    /// One of which nobody is active.
    pub(crate) fn asleep(size: usize, kind: Kind) -> Self {
        Self::with_active(size, kind, |_| false)
    }

    fn with_active(size: usize, kind: Kind, is_active: fn(usize) -> bool) -> Self {
        let sandbox = if kind.is_v1_only { Sandbox::v1_only() } else { Sandbox::new() };
        let crowd = Self { sandbox, size, kind };
        let sandbox = &crowd.sandbox;
        for (number, name) in crowd.names().enumerate() {
            // The more are active, the less each does, or they would not fit on their CPU.
            if is_active(number) && !kind.is_contended {
                let mean_gap_ms = 10 * (size / CONTAINERS).div_ceil(3) as u64;
                sandbox.start_on(CROWDED_CPU, &name, Workload::Service { threads: 1, mean_gap_ms });
            } else if is_active(number) {
                let sleep_ms = ((30 + number / 10 % 20) * size / CONTAINERS) as u64;
                sandbox.start_on(CROWDED_CPU, &name, Workload::DutyCycle { busy_ms: 1, sleep_ms });
            } else {
                let mut sleeper = Command::new("sleep");
                sleeper.arg("1d");
                sandbox.spawn(&name, sleeper);
            }
        }
        crowd
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = String> {
        (0..self.size).map(|number| match number {
            // Production among the jobs has each demoted on its own, and demotion shield nobody.
            1 => "batch/db".into(),
            _ if number < self.size * 3 / 4 => format!("prod/service-{number}"),
            _ => format!("batch/job-{number}"),
        })
    }

    /// Two files of each container.
    pub(crate) fn counter_files(&self) -> impl Iterator<Item = PathBuf> {
        self.names().flat_map(|name| {
            let cgroup = self.sandbox.cgroup(&name);
            match self.kind.is_v1_only {
                true => ["cpu.stat", "cpu.shares"].map(|file| cgroup.cpu_dir().join(file)),
                false => ["cpu.stat", "cpu.pressure"].map(|file| cgroup.unified_dir().join(file)),
            }
        })
    }

    pub(crate) fn launch(&self, more: &[&str]) -> Launch {
        self.launch_observer(&[&["--enforce"], more].concat())
    }

    fn launch_observer(&self, more: &[&str]) -> Launch {
        let [services, db, jobs] =
            ["prod/*", "batch/db", "batch/job-*"].map(|it| self.sandbox.id(it));
        let globs = ["--production", &services, "--production", &db, "--revocable", &jobs];
        Launch::new([&globs[..], more].concat())
    }

    /// Starts an enforcing sidecar, and waits until it has seen everybody and settled.
    pub(crate) fn watch(&self, more: &[&str]) -> Sidecar {
        let sidecar = self.observe(&[&["--enforce"], more].concat());
        sleep(SETTLING);
        sidecar
    }

    /// Starts a sidecar, and waits until it has seen everybody.
    pub(crate) fn observe(&self, more: &[&str]) -> Sidecar {
        let (sidecar, mut arrivals) = (self.launch_observer(more).start(), 0);
        let is_last = |event: &serde_json::Value| {
            arrivals += usize::from(event["event"] == "arrival");
            arrivals == self.size
        };
        sidecar.wait_for(is_last, Duration::from_secs(60));
        sidecar
    }
}

/// The share of a core that all the threads of the sidecar and its watcher use over the next `span`.
pub(crate) fn cpu_share(sidecar: &Sidecar, span: Duration) -> f64 {
    let process = procfs::process::Process::new(sidecar.pid().cast_signed()).expect("the sidecar");
    let processes = Vec::from_iter(watchers_of(process.pid).into_iter().chain([process]));
    let nanos = || -> u64 {
        let threads = processes.iter().flat_map(|it| it.tasks().expect("its threads")).flatten();
        threads.map(|thread| thread.schedstat().expect("a thread's times").sum_exec_runtime).sum()
    };
    let before = nanos();
    sleep(span);
    (nanos() - before) as f64 / 1e9 / span.as_secs_f64()
}

/// Stops it, so that it leaves no limit for the next one to meet.
pub(crate) fn dismiss(sidecar: &Sidecar) {
    assert!(sidecar.stop().success(), "{}", sidecar.stderr());
}
