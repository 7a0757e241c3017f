//! What counting costs two processes that do nothing but switch, and what each step of it costs.

#[path = "../../src/linux/perf/group.rs"]
mod group;

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use self::group::{Group, Recipe};
use crate::crowd::{Crowd, FREE_CPU, counters, has_pmu};
use crate::rig::{Daemon, Pinned, Process, Signal, Workload, eventually};
use crate::{Spread, print_row};

const TURN: Duration = Duration::from_millis(160);
const SIDES: [&str; 2] = ["batch/job-193", "batch/job-197"];

/// As the product's, which [`Group`] expects beside it.
#[derive(Clone, Copy, Debug)]
enum Event {
    Cycles,
    Instructions,
    CacheMisses,
}

impl Event {
    const ALL: [Event; 3] = [Event::Cycles, Event::Instructions, Event::CacheMisses];
}

/// The nanoseconds of CPU time for each switch, while `meanwhile` is called again and again.
fn nanos_a_switch(sides: [&Process; 2], mut meanwhile: impl FnMut()) -> f64 {
    let totals = || {
        let process = |side: &Process| procfs::process::Process::new(side.pid().cast_signed());
        let stats =
            sides.map(|side| process(side).and_then(|it| it.schedstat()).expect("a side's times"));
        stats.iter().fold((0, 0), |sum, it| (sum.0 + it.sum_exec_runtime, sum.1 + it.pcount))
    };
    let (before, began) = (totals(), Instant::now());
    while began.elapsed() < TURN {
        meanwhile();
    }
    let after = totals();
    (after.0 - before.0) as f64 / (after.1 - before.1) as f64
}

fn perf_stat(crowd: &Crowd) -> Daemon {
    let events = if has_pmu() { "cycles,instructions" } else { "cpu-clock,cpu-clock" };
    let cgroups = Vec::from_iter(crowd.names().map(|name| crowd.sandbox.id(&name))).join(",");
    let mut command = Command::new("perf");
    command
        .args(["stat", "--all-cpus", "--event", events, "--for-each-cgroup", &cgroups])
        .stderr(Stdio::null());
    let perf = Daemon::spawn(command);
    let descriptors =
        || std::fs::read_dir(format!("/proc/{}/fd", perf.pid())).map_or(0, Iterator::count);
    eventually("perf's counters", Duration::from_secs(20), || descriptors() > 4 * crowd.size);
    sleep(TURN);
    perf
}

fn recipe() -> Recipe {
    let timer = Duration::from_millis(40);
    Recipe { events: Event::ALL.into(), counts_clock: !has_pmu(), timer, ring_bytes: 256 << 10 }
}

/// With every switch sampled: the nanoseconds of a switch, and those to read a sample and to start a burst.
fn unbounded(sides: [&Process; 2]) -> [f64; 3] {
    let recipe = recipe();
    assert!(recipe.descriptors() == 5 && Recipe::sample_bytes(3) == 80);
    let mut group = Group::open(FREE_CPU, None, &recipe).expect("switch sampling");
    let starts = (0..50).map(|_| {
        sleep(Duration::from_millis(2));
        let began = Instant::now();
        group.allow(NonZeroU32::MIN).expect("a burst");
        began.elapsed().as_nanos() as f64
    });
    let start = Spread::of(starts).median;
    group.allow(NonZeroU32::new(1 << 30).expect("a number")).expect("sampling");
    let (mut reading, mut samples) = (Duration::ZERO, HashMap::<u64, u64>::new());
    let switch = nanos_a_switch(sides, || {
        sleep(Duration::from_millis(1));
        let began = Instant::now();
        group.drain(|sample| *samples.entry(sample.map_or(0, |it| it.cgroup)).or_default() += 1);
        reading += began.elapsed();
    });
    [switch, reading.as_nanos() as f64 / samples.values().sum::<u64>() as f64, start]
}

/// The nanoseconds of a switch while a group is open and samples nothing, as between bursts.
fn between_bursts(sides: [&Process; 2]) -> f64 {
    let _group = Group::open(FREE_CPU, None, &recipe()).expect("switch sampling");
    nanos_a_switch(sides, || sleep(TURN))
}

/// Each arm is set against a turn alone just after it, since the machine's speed drifts.
pub(crate) fn measure(crowd: &Crowd, turns: u64) {
    let (_out_of_the_way, pipes) =
        (Pinned::to(0), tempfile::tempdir().expect("a temporary directory"));
    let [ping, pong] = Workload::ping_pong(pipes.path());
    let running = [(SIDES[0], ping), (SIDES[1], pong)]
        .map(|(name, side)| crowd.sandbox.start_on(FREE_CPU, name, side));
    let sides = [&*running[0], &*running[1]];
    let plain = || nanos_a_switch(sides, || sleep(TURN));
    let (mut ours, mut idle, mut perfs, mut steps) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for turn in 0..turns {
        let sidecar = crowd.observe(&counters());
        // It reads everybody in every sample for its first second.
        sleep(Duration::from_millis(1300));
        let measured = plain();
        sidecar.signal(Signal::SIGTERM);
        sidecar.wait_for_exit(Duration::from_secs(60));
        ours.push((measured, plain()));
        idle.push((between_bursts(sides), plain()));
        // These effects are large, and need fewer turns.
        if turn % 10 == 0 {
            let perf = perf_stat(crowd);
            let measured = plain();
            perf.signal(Signal::SIGINT);
            perf.wait(Duration::from_secs(60));
            perfs.push((measured, plain()));
            let ([switch, read, start], alone) = (unbounded(sides), plain());
            steps.push([switch - alone, read, start, alone]);
        }
    }
    let percent = |pairs: &[(f64, f64)]| {
        Spread::of(pairs.iter().map(|(with, alone)| 100.0 * (with / alone - 1.0)))
    };
    let (ours, idle, perfs) = (percent(&ours), percent(&idle), percent(&perfs));
    print_row(
        "Slowdown of a pipe ping-pong",
        &format!("{ours:.1}%, the median within ±{:.1}", ours.doubt),
        &format!("{perfs:.1}% under `perf stat --for-each-cgroup`"),
        "1%, and less than perf's",
        ours.median < perfs.median.min(1.0),
    );
    println!(
        "| The same from a group that is open, but off | {idle:.1}%, the median within ±{:.1} | | | |",
        idle.doubt
    );
    for (index, step) in
        ["Sampling a switch", "Reading a sample", "Starting a burst", "A switch alone"]
            .iter()
            .enumerate()
    {
        println!("| {step} | {:.0} ns | | | |", Spread::of(steps.iter().map(|it| it[index])));
    }
}
