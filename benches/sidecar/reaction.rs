//! How soon a limit is in the kernel's files, once production and a job want the same CPU.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::crowd::{Crowd, FREE_CPU, READ_EVERYBODY, dismiss};
use crate::rig::{Cgroup, Process, Signal, Workload};
use crate::{print_row, quantile_ms};

const MOST_TRIES: usize = 3;
const NEVER: Duration = Duration::from_secs(5);

/// Each trial has a sidecar of its own, which no earlier contention has put on alert. It is void if
/// something else on the machine has caused one first.
fn trial(crowd: &Crowd, more: &[&str], pair: [&Process; 2], job: &Cgroup) -> Option<Duration> {
    let [busy, waker] = pair;
    pair.iter().for_each(|process| process.signal(Signal::SIGSTOP));
    let sidecar = crowd.watch(more);
    busy.signal(Signal::SIGCONT);
    // So that the trials meet every phase of the samples and the sweeps.
    sleep(Duration::from_micros(fastrand::u64(500_000..1_500_000)));
    let is_limited = || job.quota().runtime_us.is_some();
    let (is_valid, began) = (!is_limited(), Instant::now());
    let job_time = job.cpu_time();
    waker.signal(Signal::SIGCONT);
    while !is_limited() && began.elapsed() < NEVER {
        sleep(Duration::from_millis(2));
    }
    let taken = began.elapsed();
    if taken >= NEVER {
        let share = (job.cpu_time() - job_time).div_duration_f64(taken);
        eprintln!("no limit came, and the job used {share:.3} CPUs\n{}", sidecar.transcript());
    }
    dismiss(&sidecar);
    assert!(pair.iter().all(|process| process.is_alive()), "{}", sidecar.transcript());
    if !is_valid {
        eprintln!("a trial is void: the job was limited before it began");
    }
    is_valid.then_some(taken)
}

pub(crate) fn measure(crowd: &Crowd, trials: u64) {
    // Both are among the crowd's idle containers until now.
    let (victim_name, job_name) = ("prod/service-7", "batch/job-197");
    let spin = |name| crowd.sandbox.start_on(FREE_CPU, name, Workload::Spin { threads: 1 });
    let (victim, job) = (spin(victim_name), spin(job_name));
    let job_cgroup = crowd.sandbox.cgroup(job_name);
    for (what, pair) in [
        ("Reaction, an idle job wakes beside active production", [&*victim, &*job]),
        ("Reaction, idle production wakes beside a busy job", [&*job, &*victim]),
    ] {
        let run = |more: &[&str], trials| -> Vec<_> {
            let valid = || (0..MOST_TRIES).find_map(|_| trial(crowd, more, pair, &job_cgroup));
            (0..trials).map(|_| valid().expect("a machine that is otherwise quiet")).collect()
        };
        let describe = |times: &mut [Duration]| {
            let [median, most] = [0.5, 1.0].map(|share| quantile_ms(times, share));
            format!("median {median:.0} ms, at most {most:.0} ms in {}", times.len())
        };
        let (mut ours, mut baseline) = (run(&[], trials), run(&READ_EVERYBODY, trials.div_ceil(3)));
        let baseline = format!("{} with `calm_below = 0`", describe(&mut baseline));
        let is_met = quantile_ms(&mut ours, 1.0) <= 200.0;
        print_row(what, &describe(&mut ours), &baseline, "200 ms", is_met);
    }
}
