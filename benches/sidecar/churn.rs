//! What a job that comes and goes costs, beside few and beside many idle containers.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::crowd::{Crowd, Kind, cpu_share, dismiss};
use crate::print_row;

const SIZES: [usize; 2] = [80, 800];
/// A job lives this long, and the next comes as much later. Samples then see each arrive and depart.
const LIFE: Duration = Duration::from_millis(125);
/// Stretches with and without jobs take turns, so that a drift of the machine's speed reaches both.
const TURNS: u32 = 3;

pub(crate) fn measure(span: Duration, kind: Kind) {
    for (is_mixed, layout) in [(false, "demoted together"), (true, "demoted one by one")] {
        let [few, many] = SIZES.map(|size| {
            let crowd = Crowd::asleep(size, kind);
            if !is_mixed {
                crowd.sandbox.remove("batch/db");
                crowd.sandbox.spawn("prod/db", sleeper());
            }
            job_ms(&crowd, span / (2 * TURNS))
        });
        print_row(
            &format!("One short job, 800 idle containers, {layout}"),
            &format!("{:.2} times: {many:.2} ms", many / few),
            &format!("{few:.2} ms beside 80"),
            "1.5 times",
            many <= 1.5 * few,
        );
    }
}

fn sleeper() -> Command {
    let mut sleeper = Command::new("sleep");
    sleeper.arg("1d");
    sleeper
}

/// The sidecar's CPU time for each job, beyond what it uses without any.
fn job_ms(crowd: &Crowd, turn: Duration) -> f64 {
    let (sidecar, mut extra_secs, mut jobs) = (crowd.watch(&[]), 0.0, 0);
    for _ in 0..TURNS {
        let calm = cpu_share(&sidecar, turn);
        let busy = std::thread::scope(|scope| {
            let (share, began) = (scope.spawn(|| cpu_share(&sidecar, turn)), Instant::now());
            while began.elapsed() + 2 * LIFE < turn {
                run_job(crowd, &format!("batch/job-short-{jobs}"));
                jobs += 1;
            }
            share.join().expect("the sidecar's CPU time")
        });
        extra_secs += (busy - calm) * turn.as_secs_f64();
    }
    dismiss(&sidecar);
    1e3 * extra_secs / f64::from(jobs)
}

fn run_job(crowd: &Crowd, name: &str) {
    crowd.sandbox.spawn(name, sleeper());
    sleep(LIFE);
    crowd.sandbox.remove(name);
    sleep(LIFE);
}
