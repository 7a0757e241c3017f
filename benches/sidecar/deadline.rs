//! How late samples are while busy processes crowd every core.

use std::process::Stdio;
use std::thread::{available_parallelism, sleep};
use std::time::{Duration, Instant};

use crate::crowd::{Crowd, FREE_CPU, dismiss};
use crate::rig::{Daemon, Workload, pin_command};
use crate::{print_row, quantile_ms};

/// That of the default config.
const INTERVAL: Duration = Duration::from_millis(40);
const SPINNERS_PER_CORE: usize = 4;

/// By how much each sample came more than an interval after the one before.
fn lateness(recording: &str) -> Vec<Duration> {
    let time =
        |line| serde_json::from_str::<serde_json::Value>(line).ok()?["sample"]["time"].as_f64();
    let mut times: Vec<f64> = recording.lines().filter_map(time).collect();
    times.dedup();
    let gaps = times.windows(2).map(|pair| Duration::from_secs_f64(pair[1] - pair[0]));
    gaps.map(|gap| gap.saturating_sub(INTERVAL)).collect()
}

pub(crate) fn measure(crowd: &Crowd, span: Duration) {
    let directory = tempfile::tempdir().expect("a temporary directory");
    let path = directory.path().join("recording");
    // A victim keeps it at the full rate, at which every gap should be one interval.
    crowd.sandbox.start_on(FREE_CPU, "prod/service-7", Workload::Spin { threads: 1 });
    let sidecar = crowd.watch(&["--record", path.to_str().expect("a UTF-8 path")]);
    // They are in the sidecar's own cgroup, so no weight favours it, and it cannot limit them.
    let spin = |cpu| {
        let mut command = Workload::Spin { threads: SPINNERS_PER_CORE }.command();
        pin_command(command.stdout(Stdio::null()), cpu);
        Daemon::spawn(command)
    };
    let _spinners: Vec<_> =
        (0..available_parallelism().expect("the CPUs").get()).map(spin).collect();
    sidecar.wait_for(|event| event["event"] == "contention", Duration::from_secs(10));
    sleep(Duration::from_secs(1));
    let recorded = || std::fs::read_to_string(&path).expect("a recording");
    let (skipped, began, mut bare) = (recorded().len(), Instant::now(), Vec::new());
    while began.elapsed() < span {
        let slept = Instant::now();
        sleep(INTERVAL);
        bare.push(slept.elapsed().saturating_sub(INTERVAL));
    }
    let mut ours = lateness(&recorded()[skipped..]);
    dismiss(&sidecar);
    let describe = |times: &mut [Duration]| {
        let [median, p99, most] = [0.5, 0.99, 1.0].map(|share| quantile_ms(times, share));
        format!("median {median:.1} ms, p99 {p99:.1} ms, at most {most:.1} ms in {}", times.len())
    };
    let is_met = ours.iter().all(|late| *late < INTERVAL);
    print_row(
        &format!("Lateness of samples, {SPINNERS_PER_CORE} spinners on each core"),
        &describe(&mut ours),
        &format!("a thread that only sleeps: {}", describe(&mut bare)),
        "under one interval, 40 ms",
        is_met,
    );
}
