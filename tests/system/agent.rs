//! The embedded agent on pure cgroup v2 and with hardware counters, through `cluster` and `submit`.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::libc;
use procfs::process::{FDTarget, Process};
use serde_json::Value;
use tempfile::TempDir;

use crate::case::cases;
use crate::rig::{Cgroup, Quota, Sandbox, Sidecar, Signal, Workload, holds_within};
use crate::scene::{SOON, outcome};

cases![
    Guest: tasks_are_weighted_throttled_and_preempted_in_a_delegated_cgroup,
    Guest: two_agents_share_a_cgroup_that_an_ordinary_user_owns,
    Guest: a_restart_in_the_same_or_another_cgroup_adopts_and_cleans_up,
    Guest: cgroups_that_went_with_their_unit_are_made_again,
    Guest: an_agent_with_company_moves_nobody_and_its_tasks_inherit_no_favour,
    GuestPmu: a_task_in_a_cgroup_is_counted_and_inherits_no_counter,
    GuestPmu: a_process_group_is_counted_and_inherits_no_counter,
];

const NOBODY: u32 = 65_534;
const LEAF: &str = "slackwater-leaf";
const INSTRUCTIONS: u64 = 100_000_000;

/// Harm is a figure in a file: `latency` brings a throttle, and `errors` a kill.
const POLICY: &str = r#"
source = { interval = "100ms", sweep_interval = "200ms" }
estimator = { type = "slack" }
figure = [
    { name = "latency", executor = "web*", file = "FILES/latency", interval = "100ms", max_age = "1h" },
    { name = "errors", executor = "web*", file = "FILES/errors", interval = "100ms", max_age = "1h" },
]
detector = [
    { name = "slow", type = "missed_target", input = "latency", at_most = 1, sustain = 0, smoothing = 0 },
    { name = "failing", type = "missed_target", input = "errors", at_most = 1, sustain = 0, smoothing = 0 },
]

[[strategy]]
name = "ladder"
type = "ladder"
inputs = ["slow"]
throttle = 0.1
min_usage = 0.001
patience = "100s"
max_freeze = "200s"

[[strategy]]
name = "evict"
type = "kill_all"
inputs = ["failing"]
"#;

const SLEEP: &str = "sleep 600";
const SPIN: &str = "sh -c 'while :; do :; done'";

/// The cgroups and files of one case.
struct Site {
    sandbox: Sandbox,
    files: TempDir,
}

impl Site {
    fn new() -> Self {
        let site = Self { sandbox: Sandbox::new(), files: tempfile::tempdir().unwrap() };
        // Tasks write their process ids here.
        fs::set_permissions(&site.files, Permissions::from_mode(0o1777)).unwrap();
        let policy = POLICY.replace("FILES", site.files.path().to_str().unwrap());
        fs::write(site.file("policy.toml"), policy).unwrap();
        ["latency", "errors"].into_iter().for_each(|figure| site.set_harm(figure, false));
        site
    }

    fn file(&self, name: &str) -> PathBuf {
        self.files.path().join(name)
    }

    fn set_harm(&self, figure: &str, is_harmed: bool) {
        fs::write(self.file(figure), if is_harmed { "9" } else { "0" }).unwrap();
    }

    /// Starts `slackwater cluster` in `cgroup`, with what `prepare` adds.
    fn cluster_with(&self, cgroup: &Cgroup, prepare: impl FnOnce(&mut Command)) -> Sidecar {
        Sidecar::start(|command| {
            command.args(["cluster", "--output", "json", "--listen", "127.0.0.1:0"]);
            command.args(["--resources", "cpus:8;mem:512", "--allocation-interval", "100ms"]);
            command.arg("--work-dir").arg(self.file("work"));
            cgroup.enrol(command);
            prepare(command);
        })
    }

    fn cluster(&self, cgroup: &Cgroup) -> Sidecar {
        self.cluster_with(cgroup, |command| self.use_policy(command))
    }

    fn use_policy(&self, command: &mut Command) {
        command.arg("--config").arg(self.file("policy.toml"));
    }

    /// Submits one `service` or `batch` job, and waits until its task is `program`.
    fn submit(&self, cluster: &Sidecar, kind: &str, name: &str, cpus: f64, program: &str) -> Task {
        let (jobs, pid_file) = (self.file(&format!("{name}.toml")), self.file(name));
        let command = Value::from(format!("echo $$ >{}; exec {program}", pid_file.display()));
        let job = format!("name = '{name}'\ncommand = {command}\ncpus = {cpus}\nmem = '32MiB'");
        fs::write(&jobs, format!("[[{kind}]]\n{job}\n")).unwrap();
        let listening = cluster.wait_for(|event| event["event"] == "listening", SOON);
        let framework = Sidecar::start(|command| {
            command.arg("submit").arg(jobs).args(["--output", "json", "--master"]);
            command.arg(listening["master"].as_str().unwrap());
        });
        let pid = || fs::read_to_string(&pid_file).ok()?.strip_suffix('\n')?.parse().ok();
        let has_started = holds_within(SOON, || pid().is_some());
        assert!(has_started, "{}\n{}", framework.transcript(), cluster.transcript());
        Task { process: Process::new(pid().unwrap()).unwrap(), framework }
    }

    /// The cgroup that a process is in, which must be in the sandbox.
    fn cgroup_of(&self, process: &Process) -> Cgroup {
        let path = PathBuf::from(process.cgroups().unwrap().0.remove(0).pathname);
        let name = path.strip_prefix(Path::new("/").join(self.sandbox.id(""))).unwrap();
        self.sandbox.cgroup(name.to_str().unwrap())
    }
}

struct Task {
    process: Process,
    framework: Sidecar,
}

impl Task {
    fn is_alive(&self) -> bool {
        self.process.stat().is_ok_and(|stat| stat.state != 'Z')
    }
}

fn read(directory: &Path, file: &str) -> String {
    fs::read_to_string(directory.join(file)).unwrap().trim_end().into()
}

fn children(cgroup: &Cgroup) -> Vec<PathBuf> {
    let entries = fs::read_dir(cgroup.unified_dir()).unwrap().map(|entry| entry.unwrap().path());
    entries.filter(|path| path.is_dir()).collect()
}

#[track_caller]
fn assert_as_new(cgroup: &Cgroup) {
    assert_eq!(children(cgroup), [] as [PathBuf; 0]);
    assert_eq!(read(cgroup.unified_dir(), "cgroup.subtree_control"), "");
    assert_eq!(read(cgroup.unified_dir(), "cgroup.type"), "domain");
}

#[track_caller]
fn assert_stops(cluster: &Sidecar) {
    assert!(cluster.stop().success(), "{}", cluster.transcript());
    assert!(!cluster.stderr().contains("not left as it was"), "{}", cluster.transcript());
}

fn crash(cluster: &Sidecar) {
    cluster.signal(Signal::SIGKILL);
    cluster.wait_for_exit(SOON);
}

/// Waits until the pipeline knows of a job's task.
#[track_caller]
fn arrival(cluster: &Sidecar, job: &str) {
    let is_it = |event: &Value| {
        let id = event["executor"]["executor_id"].as_str();
        event["event"] == "arrival" && id.is_some_and(|id| id.starts_with(job))
    };
    cluster.wait_for(is_it, SOON);
}

/// A service, and a batch task that is throttled for its sake.
fn throttled(site: &Site, cluster: &Sidecar) -> (Task, Task) {
    let web = site.submit(cluster, "service", "web", 1.5, SLEEP);
    let job = site.submit(cluster, "batch", "job", 3.0, SPIN);
    site.set_harm("latency", true);
    outcome(cluster, "throttle", "done");
    assert_eq!(site.cgroup_of(&job.process).quota(), Quota::of_cpus(0.1));
    (web, job)
}

fn tasks_are_weighted_throttled_and_preempted_in_a_delegated_cgroup() {
    let site = Site::new();
    let unit = site.sandbox.create("unit");
    let settings = unit.settings();
    let cluster = site.cluster(&unit);
    let (web, job) = throttled(&site, &cluster);
    let in_leaf = site.sandbox.cgroup(&format!("unit/{LEAF}")).pids();
    let name = |pid: &u32| std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap();
    let others: Vec<_> = in_leaf.iter().filter(|&&pid| pid != cluster.pid()).map(name).collect();
    assert!(in_leaf.contains(&cluster.pid()) && others == ["sw-watcher\n"], "{others:?}");
    for (task, class, weights) in [(&web, "production", [150, 800]), (&job, "revocable", [3, 8])] {
        let cgroup = site.cgroup_of(&task.process);
        let branch = cgroup.unified_dir().parent().unwrap();
        assert!(branch.starts_with(unit.unified_dir()) && branch.ends_with(class), "{branch:?}");
        assert_eq!([cgroup.weight(), read(branch, "cpu.weight").parse().unwrap()], weights);
        assert_eq!(read(cgroup.unified_dir(), "cgroup.controllers"), "cpu memory");
        assert_eq!(task.process.status().unwrap().euid, NOBODY);
    }
    let (held, free) = (site.cgroup_of(&job.process), site.cgroup_of(&web.process));
    cluster
        .eventually("the quota to bite", SOON, || held.statistic("cpu.stat", "nr_throttled") > 0);

    site.set_harm("errors", true);
    job.framework.wait_for(|event| event["event"] == "preempted", SOON);
    assert!(!job.is_alive() && !held.exists());
    assert!(web.is_alive() && free.quota() == Quota::UNLIMITED);

    assert_stops(&cluster);
    assert!(!web.is_alive());
    assert_as_new(&unit);
    assert_eq!((unit.settings(), unit.pids()), (settings, Vec::new()));
}

fn two_agents_share_a_cgroup_that_an_ordinary_user_owns() {
    let site = Site::new();
    let unit = site.sandbox.create("unit");
    // What systemd hands over.
    for file in ["", "cgroup.procs", "cgroup.threads", "cgroup.subtree_control"] {
        chown(unit.unified_dir().join(file), Some(NOBODY), Some(NOBODY)).unwrap();
    }
    let cluster = site.cluster_with(&unit, |command| {
        site.use_policy(command.args(["--agents", "2"]).uid(NOBODY).gid(NOBODY));
    });
    // Neither has room for both.
    let tasks = ["web", "shop"].map(|name| site.submit(&cluster, "service", name, 5.0, SLEEP));
    let cgroups = tasks.each_ref().map(|task| site.cgroup_of(&task.process));
    assert_eq!(cgroups.each_ref().map(Cgroup::weight), [500, 500]);
    assert_ne!(cgroups[0].unified_dir().parent(), cgroups[1].unified_dir().parent());
    assert_eq!(children(&unit).len(), 3, "a leaf and two bases");

    assert_stops(&cluster);
    assert!(!tasks.iter().any(Task::is_alive));
    assert_as_new(&unit);
}

fn a_restart_in_the_same_or_another_cgroup_adopts_and_cleans_up() {
    // A cgroup that passes controllers on takes no process, so its leaf is the way back in.
    for place in [&format!("unit/{LEAF}"), "other"] {
        let site = Site::new();
        let units = ["unit", "other"].map(|name| site.sandbox.create(name));
        let first = site.cluster(&units[0]);
        let (web, job) = throttled(&site, &first);
        crash(&first);
        site.set_harm("latency", false);
        let held = site.cgroup_of(&job.process);
        assert_eq!(held.quota(), Quota::UNLIMITED, "the watcher has lifted the throttle");

        let second = site.cluster(&site.sandbox.cgroup(place));
        ["web", "job"].into_iter().for_each(|name| arrival(&second, name));
        assert!(web.is_alive() && job.is_alive());
        assert_eq!((held.quota(), held.weight()), (Quota::UNLIMITED, 3));

        assert_stops(&second);
        assert!(!web.is_alive() && !job.is_alive());
        units.iter().for_each(assert_as_new);
    }
}

/// systemd removes a unit's cgroups once they are empty, which may be before or after the restart.
fn cgroups_that_went_with_their_unit_are_made_again() {
    let site = Site::new();
    let units = ["first", "second", "third"].map(|name| site.sandbox.create(name));
    let assert_within = |task: &Task, unit: &Cgroup| {
        let cgroup = site.cgroup_of(&task.process);
        assert!(cgroup.unified_dir().starts_with(unit.unified_dir()), "{cgroup:?}");
        assert_eq!(cgroup.weight(), 200);
    };
    let first = site.cluster(&units[0]);
    site.submit(&first, "service", "early", 2.0, SLEEP);
    crash(&first);
    site.sandbox.remove("first");

    let second = site.cluster(&units[1]);
    assert_within(&site.submit(&second, "service", "middle", 2.0, SLEEP), &units[1]);
    crash(&second);

    let third = site.cluster(&units[2]);
    arrival(&third, "middle");
    site.sandbox.remove("second");
    third.wait_for(|event| event["event"] == "departure", SOON);
    let late = site.submit(&third, "service", "late", 2.0, SLEEP);
    assert_within(&late, &units[2]);
    arrival(&third, "late");

    assert_stops(&third);
    assert_as_new(&units[2]);
}

/// Real-time, at nice -5 and safe from the out-of-memory killer.
fn favour(command: &mut Command) {
    #[allow(unsafe_code)]
    // SAFETY: the closure only makes system calls, with pointers to constants and to its stack.
    unsafe {
        command.pre_exec(|| {
            let score = libc::open(c"/proc/self/oom_score_adj".as_ptr(), libc::O_WRONLY);
            libc::write(score, c"-900".as_ptr().cast(), 4);
            libc::close(score);
            libc::setpriority(libc::PRIO_PROCESS, 0, -5);
            libc::sched_setscheduler(0, libc::SCHED_RR, &libc::sched_param { sched_priority: 1 });
            Ok(())
        });
    }
}

fn an_agent_with_company_moves_nobody_and_its_tasks_inherit_no_favour() {
    let site = Site::new();
    let neighbour = site.sandbox.start("session", Workload::Sleep);
    let session = site.sandbox.cgroup("session");
    let cluster = site.cluster_with(&session, |command| {
        site.use_policy(command);
        favour(command);
    });
    let web = site.submit(&cluster, "service", "web", 1.0, SLEEP);
    for pid in [neighbour.pid(), cluster.pid(), web.process.pid.cast_unsigned()] {
        assert!(session.pids().contains(&pid));
    }
    assert_as_new(&session);

    let standing = |process: &Process| {
        let stat = process.stat().unwrap();
        (stat.policy.unwrap().cast_signed(), stat.nice, process.oom_score_adj().unwrap())
    };
    let agent = Process::new(cluster.pid().cast_signed()).unwrap();
    assert_eq!(standing(&agent), (libc::SCHED_RR, -5, -900));
    assert_eq!(standing(&web.process), (libc::SCHED_OTHER, 0, 0));

    assert_stops(&cluster);
    let log = cluster.stderr();
    assert!(log.contains("with other processes") && log.contains("Delegate=yes"), "{log}");
    assert_eq!(session.pids(), [neighbour.pid()]);
}

fn a_task_in_a_cgroup_is_counted_and_inherits_no_counter() {
    count_a_known_loop("cgroups");
}

fn a_process_group_is_counted_and_inherits_no_counter() {
    count_a_known_loop("process-groups");
}

fn counters(pid: i32) -> usize {
    let is_counter = |target: &FDTarget| matches!(target, FDTarget::AnonInode(kind) if kind.contains("perf_event"));
    let descriptors = Process::new(pid).unwrap().fd().unwrap().flatten();
    descriptors.filter(|descriptor| is_counter(&descriptor.target)).count()
}

/// The instruction counts that have been recorded of the first task, one for each window.
fn windows(recording: &Path) -> Vec<u64> {
    let count = |line: &str| {
        // The last line may be still on its way.
        let line: Value = serde_json::from_str(line).ok()?;
        let readings = line["sample"]["readings"].as_array()?;
        readings.iter().find(|reading| reading["slot"] == 0)?["perf"]["instructions"].as_u64()
    };
    fs::read_to_string(recording).unwrap().lines().filter_map(count).collect()
}

fn count_a_known_loop(isolation: &str) {
    let site = Site::new();
    let (unit, recording, go) = (site.sandbox.create("unit"), site.file("record"), site.file("go"));
    let cluster = site.cluster_with(&unit, |command| {
        command.args(["--isolation", isolation, "--config", "serenity-ips"]);
        command.args(["--set", "source.interval=100ms", "--set", "source.sweep_interval=0s"]);
        command.arg("--record").arg(&recording);
    });
    nix::unistd::mkfifo(&go, nix::sys::stat::Mode::S_IRWXU).unwrap();
    fs::set_permissions(&go, Permissions::from_mode(0o666)).unwrap();
    let workload = Workload::KnownLoop { instructions: INSTRUCTIONS }.command();
    let words = std::iter::once(workload.get_program()).chain(workload.get_args());
    let program: String = words.map(|word| format!("'{}' ", word.display())).collect();
    let task =
        site.submit(&cluster, "service", "loop", 1.0, &format!("{program}<>{}", go.display()));

    // The workload prints a line when it is ready, and one after each loop.
    let stdout = task.process.cwd().unwrap().join("stdout");
    let await_counts_after = |lines: u64| {
        cluster.eventually("the workload", SOON, || stdout.metadata().unwrap().len() == lines);
        let before = windows(&recording).len();
        cluster.eventually("an idle window", SOON, || {
            std::thread::sleep(std::time::Duration::from_millis(100));
            let windows = windows(&recording);
            let has_looped = lines == 1 || windows.iter().sum::<u64>() > INSTRUCTIONS / 2;
            has_looped && windows.len() > before && windows.last() == Some(&0)
        });
    };
    await_counts_after(1);
    fs::write(&go, "\n").unwrap();
    await_counts_after(2);

    // This one starts while the agent holds the counters of the first.
    assert!(counters(cluster.pid().cast_signed()) > 0);
    let late = site.submit(&cluster, "service", "late", 1.0, SLEEP);
    assert_eq!([late.process.pid, late.process.stat().unwrap().ppid].map(counters), [0, 0]);

    assert_stops(&cluster);
    assert_as_new(&unit);
    assert!(
        cluster.stderr().contains(&format!("runs tasks in {isolation}")),
        "{}",
        cluster.stderr()
    );
    let counted: u64 = windows(&recording).iter().sum();
    println!("{isolation}: counted {counted} of {INSTRUCTIONS}");
    assert!((0.98..=1.02).contains(&(counted as f64 / INSTRUCTIONS as f64)), "{counted}");
}
