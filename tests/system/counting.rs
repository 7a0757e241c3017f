//! Switch sampling on the real kernel. The clock stands in for cycles, so no PMU is needed.

use std::fs;

use procfs::{CurrentSI, KernelStats};
use serde_json::Value;

use crate::case::cases;
use crate::rig::{Pinned, Sandbox, Workload, slackwater};
use crate::sensing::{Observer, cpus, perf_descriptors};

cases![
    HostAndWide: each_executor_is_credited_its_cpu_time_and_its_descendants_within_three_percent,
    Host: a_storm_of_switches_is_sampled_in_bursts_that_still_give_counts,
    Host: the_self_test_credits_its_loop_and_leaves_no_cgroup,
    Wide: two_hundred_executors_are_all_counted_with_five_descriptors_a_cpu,
    Wide: a_cpu_that_comes_online_is_counted_and_so_is_one_that_was_away_for_a_moment,
];

const CLOCK: [&str; 2] = ["source.perf_source=clock", "source.sweep_interval=400ms"];
const SPIN: Workload = Workload::Spin { threads: 1 };

/// The nanoseconds credited in each window but the first, and those that `cpu.stat` grew by.
fn credited_and_run(windows: &[Value]) -> Vec<(Option<u64>, u64)> {
    let run = |reading: &Value| reading["cpu_time"].as_u64().unwrap();
    windows
        .windows(2)
        .map(|pair| (pair[1]["perf"]["cycles"].as_u64(), run(&pair[1]) - run(&pair[0])))
        .collect()
}

/// The seconds that a hypervisor has taken from a CPU. They pass on its clock, and are not in `cpu.stat`.
fn stolen(cpu: usize) -> f64 {
    KernelStats::current().unwrap().cpu_time[cpu].steal_ms().unwrap_or(0) as f64 / 1e3
}

fn each_executor_is_credited_its_cpu_time_and_its_descendants_within_three_percent() {
    let (_out_of_the_way, sandbox) = (Pinned::to(0), Sandbox::new());
    let duty = || Workload::DutyCycle { busy_ms: 10, sleep_ms: 40 };
    sandbox.start_on(1, "prod/never-leaves", SPIN);
    sandbox.start_on(0, "prod/pod/first", duty());
    sandbox.start_on(0, "batch/job", duty());
    let observer = Observer::start(&sandbox, &CLOCK);
    observer.await_sweeps(2);
    sandbox.start_on(0, "prod/pod/later/inner", duty());
    let stolen_before = [0, 1].map(stolen);
    observer.await_sweeps(8);
    for (name, windows) in observer.windows() {
        let pairs = credited_and_run(&windows);
        let credited: u64 = pairs.iter().map(|pair| pair.0.unwrap()).sum();
        let [credited, run] =
            [credited, pairs.iter().map(|pair| pair.1).sum()].map(|it| it as f64 / 1e9);
        let cpu = usize::from(name.ends_with("never-leaves"));
        let stolen = stolen(cpu) - stolen_before[cpu];
        println!(
            "{name}: credited {credited:.3} s of {run:.3}; {stolen:.2} s were stolen from its CPU"
        );
        assert!((0.97 * run..=1.03 * run + stolen).contains(&credited));
        // A window with gaps is scaled to `cpu.stat`, and would prove nothing.
        let scaled = windows.iter().filter(|it| it["perf"]["counted"].is_u64()).count();
        assert!(pairs.len() >= 7 && scaled <= pairs.len() / 2, "{pairs:?}");
    }
}

fn a_storm_of_switches_is_sampled_in_bursts_that_still_give_counts() {
    let (_out_of_the_way, sandbox, pipes) =
        (Pinned::to(0), Sandbox::new(), tempfile::tempdir().unwrap());
    for (name, side) in
        ["prod/ping", "batch/pong"].into_iter().zip(Workload::ping_pong(pipes.path()))
    {
        sandbox.start_on(1, name, side);
    }
    let observer = Observer::start(&sandbox, &CLOCK[..1]);
    observer.await_sweeps(4);
    for (name, windows) in observer.windows() {
        let pairs = credited_and_run(&windows);
        let is_scaled = |&(credited, run): &(Option<u64>, u64)| {
            credited.is_some_and(|it| it.abs_diff(run) < run / 20)
        };
        let counted: u64 =
            windows[1..].iter().map(|it| it["perf"]["counted"].as_u64().unwrap()).sum();
        let share = counted as f64 / pairs.iter().map(|pair| pair.1).sum::<u64>() as f64;
        println!("{name}: {share:.4} of its time was sampled");
        assert!(share < 0.1);
        assert!(pairs.len() >= 2 && pairs.iter().all(is_scaled), "{name}: {pairs:?}");
    }
}

fn the_self_test_credits_its_loop_and_leaves_no_cgroup() {
    let sandbox = Sandbox::new();
    let (own, report) = (sandbox.create("shell"), tempfile::NamedTempFile::new().unwrap());
    let mut command = crate::rig::binary();
    command.args(["doctor", "--self-test", "--output", "json"]).stdout(report.reopen().unwrap());
    let status = sandbox.spawn("shell", command).wait(crate::scene::SOON);
    let report = fs::read_to_string(report.path()).unwrap();
    let checks: Vec<Value> =
        report.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(checks[0]["name"] == "cpu_time" && checks[0]["passed"] == true, "{report}");
    let has_pmu = slackwater(["doctor"]).stdout.contains("switch sampling");
    assert!(checks[1]["passed"] == has_pmu && status.success() == has_pmu, "{report}");
    assert!(fs::read_dir(own.unified_dir()).unwrap().all(|entry| !entry.unwrap().path().is_dir()));
}

fn two_hundred_executors_are_all_counted_with_five_descriptors_a_cpu() {
    let sandbox = Sandbox::new();
    for number in 0..200 {
        let mut worker = std::process::Command::new("sh");
        // Each read times out, and so it runs for a moment.
        worker.args(["-c", "while :; do read -t 4 <>/tmp/silent; done"]);
        let _ = nix::unistd::mkfifo("/tmp/silent", nix::sys::stat::Mode::S_IRWXU);
        sandbox.spawn(&format!("{}/{number}", ["prod", "batch"][number % 2]), worker);
    }
    let config = tempfile::NamedTempFile::new().unwrap();
    let reads = |signal| {
        format!("[[filter]]\nname = 'smooth_{signal}'\ntype = 'ema'\ninput = '{signal}'\n")
    };
    fs::write(config.path(), reads("ipc") + &reads("cache_misses")).unwrap();
    let flags = ["--config", config.path().to_str().unwrap(), "--set", CLOCK[0]];
    let observer = Observer::with_flags(&sandbox, &flags);
    observer.await_sweeps(12);
    let has_counts =
        |windows: &[Value]| windows.iter().any(|it| it["perf"]["cycles"].as_u64() > Some(0));
    let counted = observer.windows().iter().filter(|(_, windows)| has_counts(windows)).count();
    let descriptors = perf_descriptors(&observer.sidecar).len();
    println!("{counted} executors have counts, from {descriptors} descriptors on {} CPUs", cpus());
    assert_eq!((counted, descriptors), (200, 5 * cpus()));
}

fn a_cpu_that_comes_online_is_counted_and_so_is_one_that_was_away_for_a_moment() {
    let set_online = |cpu: usize, is_online: bool| {
        fs::write(
            format!("/sys/devices/system/cpu/cpu{cpu}/online"),
            u8::from(is_online).to_string(),
        )
        .unwrap();
    };
    let sandbox = Sandbox::new();
    set_online(30, false);
    let observer =
        Observer::start(&sandbox, &["source.perf_source=clock", "source.sweep_interval=2s"]);
    observer.await_sweeps(1);
    set_online(31, false);
    [31, 30].into_iter().for_each(|cpu| set_online(cpu, true));
    [30, 31].into_iter().for_each(|cpu| drop(sandbox.start_on(cpu, &format!("prod/{cpu}"), SPIN)));
    observer.await_sweeps(5);
    for (name, windows) in observer.windows() {
        let (credited, run) = *credited_and_run(&windows).last().unwrap();
        assert!(
            credited.is_some_and(|it| it.abs_diff(run) < run / 10),
            "{name}: {credited:?} of {run}"
        );
    }
}
