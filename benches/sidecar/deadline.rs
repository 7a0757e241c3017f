//! How late samples are while busy processes crowd every core.

use std::path::Path;
use std::process::Stdio;
use std::thread::{available_parallelism, sleep};
use std::time::{Duration, Instant, SystemTime};

use slackwater::model::Sample;
use slackwater::source::{Replay, Source};

use crate::crowd::{Crowd, FREE_CPU, dismiss};
use crate::rig::{Daemon, Workload, pin_command};
use crate::{print_row, quantile_ms};

/// That of the default config.
const INTERVAL: Duration = Duration::from_millis(40);
const VICTIM: &str = "prod/service-7";
const SPINNERS_PER_CORE: usize = 4;

/// By how much each sample since `began` came more than an interval after the one before.
fn lateness(recording: &Path, began: SystemTime) -> Vec<Duration> {
    let began = began.duration_since(SystemTime::UNIX_EPOCH).expect("a time after 1970");
    let (mut replay, mut sample) =
        (Replay::open(recording).expect("a recording"), Sample::default());
    let (mut victim, mut times) = (None, Vec::new());
    while replay.read(&mut sample).expect("a sample").is_continue() {
        let arrival =
            sample.arrivals.iter().find(|it| it.executor.id.executor_id().ends_with(VICTIM));
        victim = arrival.map(|arrival| arrival.slot).or(victim);
        // A lead-in, which lacks the victim, is dated back and would split a late step in two.
        let is_taken = sample.readings.iter().any(|reading| Some(reading.slot) == victim);
        if is_taken && sample.time.as_secs() >= began.as_secs_f64() {
            times.push(sample.time.as_secs());
        }
    }
    let gaps = times.windows(2).map(|pair| Duration::from_secs_f64(pair[1] - pair[0]));
    gaps.map(|gap| gap.saturating_sub(INTERVAL)).collect()
}

pub(crate) fn measure(crowd: &Crowd, span: Duration) {
    let directory = tempfile::tempdir().expect("a temporary directory");
    let path = directory.path().join("recording");
    // A victim keeps it at the full rate, at which every gap should be one interval.
    crowd.sandbox.start_on(FREE_CPU, VICTIM, Workload::Spin { threads: 1 });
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
    let (since, began, mut bare) = (SystemTime::now(), Instant::now(), Vec::new());
    while began.elapsed() < span {
        let slept = Instant::now();
        sleep(INTERVAL);
        bare.push(slept.elapsed().saturating_sub(INTERVAL));
    }
    dismiss(&sidecar);
    let mut ours = lateness(&path, since);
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
