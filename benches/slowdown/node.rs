//! The service on one core, the batch jobs on the other, and what each gets done.

use std::fs;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::options::Options;
use crate::rig::{Process, Sandbox, Signal, Workload, eventually, pin_command};
use crate::work::{SECONDS, STEPS, Work};

pub(crate) const SERVICE: &str = "prod/service";
const STREAMER: &str = "batch/streamer";
/// Each computes for 15% of the time, in its registers.
const HARMLESS: [(&str, Workload); 2] = [
    ("batch/harmless-1", Workload::DutyCycle { busy_ms: 3, sleep_ms: 17 }),
    ("batch/harmless-2", Workload::DutyCycle { busy_ms: 6, sleep_ms: 34 }),
];

/// For the cache to fill or empty after a change of neighbours.
const WASHOUT: Duration = Duration::from_millis(300);

pub(crate) struct Node {
    pub(crate) sandbox: Sandbox,
    /// In memory, so that the service never waits for a disk.
    pub(crate) scratch: TempDir,
    batch_core: usize,
    stream_mib: u32,
}

/// Means over one stretch of time.
#[derive(Clone, Copy)]
pub(crate) struct Rates {
    pub(crate) steps_per_second: f64,
    pub(crate) streamer_cpus: f64,
    pub(crate) harmless_cpus: f64,
}

impl Node {
    pub(crate) fn start(options: &Options) -> Self {
        let allowed = sched_getaffinity(Pid::from_raw(0)).expect("this thread's CPUs");
        let mut cpus = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true));
        let (batch_core, service_core) = cpus.next().zip(cpus.next()).expect("two CPUs");
        let scratch = tempfile::tempdir_in("/dev/shm").expect("a directory in /dev/shm");
        let node =
            Self { sandbox: Sandbox::new(), scratch, batch_core, stream_mib: options.stream_mib };
        let service = Work::Chase { kib: options.working_set_kib, file: node.figure_file() };
        node.spawn(SERVICE, &service, service_core);
        eventually("the service's figure", Duration::from_secs(60), || node.figure_file().exists());
        node
    }

    pub(crate) fn figure_file(&self) -> PathBuf {
        self.scratch.path().join("metrics")
    }

    /// They run until the result is dropped.
    pub(crate) fn start_batch(&self) -> Batch<'_> {
        let streamer =
            self.spawn(STREAMER, &Work::Stream { mib: self.stream_mib }, self.batch_core);
        let harmless = HARMLESS.map(|(name, workload)| {
            (*self.sandbox.start_on(self.batch_core, name, workload)).clone()
        });
        Batch { sandbox: &self.sandbox, streamer, harmless }
    }

    pub(crate) fn measure(&self, length: Duration) -> Rates {
        sleep(WASHOUT);
        let (began, before) = (Instant::now(), self.totals());
        sleep(length);
        let (after, elapsed) = (self.totals(), began.elapsed().as_secs_f64());
        let [steps, seconds, streamer, harmless] = std::array::from_fn(|at| after[at] - before[at]);
        assert!(seconds > 0.0, "the service has stopped");
        Rates {
            steps_per_second: steps / seconds,
            streamer_cpus: streamer / elapsed,
            harmless_cpus: harmless / elapsed,
        }
    }

    /// The service's steps and seconds, and the CPU seconds of the streamer and of the harmless jobs.
    fn totals(&self) -> [f64; 4] {
        let metrics = fs::read_to_string(self.figure_file()).expect("the service's metrics");
        let metric = |name| {
            let value = metrics.lines().find_map(|line| line.strip_prefix(name));
            value.and_then(|value| value.trim().parse().ok()).expect("a metric")
        };
        let used = |name| {
            let cgroup = Some(self.sandbox.cgroup(name)).filter(|cgroup| cgroup.exists());
            cgroup.map_or(0.0, |cgroup| cgroup.cpu_time().as_secs_f64())
        };
        let harmless = HARMLESS.iter().map(|(name, _)| used(name)).sum();
        [metric(STEPS), metric(SECONDS), used(STREAMER), harmless]
    }

    fn spawn(&self, name: &str, work: &Work, core: usize) -> Process {
        let mut command = work.command();
        pin_command(&mut command, core);
        self.sandbox.spawn(name, command)
    }
}

pub(crate) struct Batch<'a> {
    sandbox: &'a Sandbox,
    streamer: Process,
    harmless: [Process; 2],
}

/// Which batch jobs run.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Neighbours {
    None,
    Harmless,
    All,
}

impl Batch<'_> {
    pub(crate) fn let_run(&self, neighbours: Neighbours) {
        let signal = |runs| if runs { Signal::SIGCONT } else { Signal::SIGSTOP };
        self.streamer.signal(signal(neighbours == Neighbours::All));
        self.harmless.iter().for_each(|job| job.signal(signal(neighbours != Neighbours::None)));
    }
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        self.sandbox.remove("batch");
    }
}
