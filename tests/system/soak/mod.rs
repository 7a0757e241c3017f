//! The enforcing sidecar over a long time, with everything going wrong around it.
//!
//! `SLACKWATER_SOAK=30m` sets the length, and `SLACKWATER_SOAK_SEED` the seed.

mod clocks;
mod rounds;
mod tenants;
mod tripwire;

use std::thread;
use std::time::{Duration, Instant};

use self::clocks::{a_stopped_sidecar_goes_on_where_it_was, steps_of_the_clock_cause_no_action};
use self::rounds::{Fault, Footprint, Soak, Tally};
use crate::case::cases;

cases![
    Host: faults_leave_no_limit_descriptor_or_memory_behind,
    Host: steps_of_the_clock_cause_no_action,
    Host: a_stopped_sidecar_goes_on_where_it_was,
];

const SURVIVABLE: [Fault; 6] =
    [Fault::Churn, Fault::Reload, Fault::BadReload, Fault::Stop, Fault::FullDisk, Fault::Eviction];
const FATAL: [Fault; 2] = [Fault::CrashAndRestart, Fault::CrashAndRestore];
/// The first grows the buffers to their working size.
const LEAST_LAPS: usize = 2;
/// What the allocator's own fragments come to. It is the same at any length.
const MEMORY_SLACK_KIB: u64 = 512;

fn setting(name: &str, default: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| default.into())
}

/// Runs laps, in each of which every fault comes once. Gives the footprint after each.
fn soak(faults: &[Fault], seed: u64, length: Duration) -> (Vec<Footprint>, Tally) {
    let (mut soak, began, mut footprints) = (Soak::start(seed), Instant::now(), Vec::new());
    while footprints.len() < LEAST_LAPS || began.elapsed() < length {
        soak.lap(faults);
        footprints.push(soak.rest());
    }
    (footprints, soak.finish())
}

/// Two sidecars run side by side, since one that keeps being killed could hide any leak.
fn faults_leave_no_limit_descriptor_or_memory_behind() {
    let length = humantime::parse_duration(&setting("SLACKWATER_SOAK", "15s"))
        .expect("SLACKWATER_SOAK to be a length of time, such as 30m");
    let seed: u64 = setting("SLACKWATER_SOAK_SEED", "1").parse().expect("a number as the seed");
    let ((footprints, survivor), (_, mortal)) = thread::scope(|scope| {
        let mortal = scope.spawn(|| soak(&[&SURVIVABLE[..], &FATAL].concat(), !seed, length));
        (soak(&SURVIVABLE, seed, length), mortal.join().expect("the other sidecar's soak"))
    });
    println!("seed {seed}\nnever killed: {survivor:?}\nkilled: {mortal:?}");
    let shown = footprints.iter().enumerate().rev().step_by(footprints.len().div_ceil(10)).rev();
    shown.for_each(|(lap, footprint)| println!("after lap {}: {footprint:?}", lap + 1));

    for tally in [survivor, mortal] {
        for wanted in ["demote done", "throttle done", "freeze done", "release done", "kill done"] {
            assert!(tally.contains_key(wanted), "no {wanted} in {tally:?}");
        }
        assert!(tally.contains_key("full disk noticed"), "{tally:?}");
    }
    let (early, late) = footprints.split_at(footprints.len().div_ceil(3));
    let most_descriptors = |laps: &[Footprint]| laps.iter().map(|lap| lap.descriptors).max();
    assert!(most_descriptors(late) <= most_descriptors(early), "{footprints:?}");
    // A leak never shrinks, whereas the recording's compressor takes memory and gives it back.
    let before = early.iter().map(|lap| lap.anonymous_kib).max().unwrap();
    let last = &late[late.len().saturating_sub(3)..];
    let after = last.iter().map(|lap| lap.anonymous_kib).min().unwrap();
    assert!(after <= before + MEMORY_SLACK_KIB, "from {before} KiB to {after} KiB");
}
