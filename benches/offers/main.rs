//! A scheduling round over 10,000 held offers, beside one that rescans them all.

// What is measured is private to the library, so its source is compiled in.
#![allow(unused, unreachable_pub, clippy::duplicate_mod, clippy::wrong_self_convention)]

#[path = "../../src/model/mod.rs"]
mod model;

#[macro_use]
#[path = "../../src/mesos/mod.rs"]
mod mesos;

#[path = "../../src/cluster/mod.rs"]
mod cluster;

mod workload;

use std::hint::black_box;
use std::time::{Duration, Instant};

use self::workload::Workload;

const OFFERS: usize = 10_000;
const GROUPS: u64 = 20;
const ROUNDS: usize = 51;

type Search = fn(&mut Workload) -> usize;
const SEARCHES: [Search; 2] = [Workload::match_with_bans, Workload::match_by_rescan];

/// Renewing is timed too, since bans make it dearer. Gives the time and the offers examined.
fn round(workload: &mut Workload, renewed: usize, search: Search) -> (Duration, usize) {
    let start = Instant::now();
    workload.renew(renewed);
    let examined = black_box(search(workload));
    (start.elapsed(), examined)
}

fn main() {
    println!("{OFFERS} offers, {GROUPS} waiting groups, the median of {ROUNDS} rounds");
    for renewed in [1, 100, 1000, OFFERS] {
        let mut arms = SEARCHES.map(|search| (Workload::new(OFFERS, GROUPS), search, Vec::new()));
        // The arms take turns, so that both meet the same noise.
        for _ in 0..ROUNDS {
            for (workload, search, rounds) in &mut arms {
                rounds.push(round(workload, renewed, *search));
            }
        }
        let [(bans, few), (rescan, all)] = arms.map(|(_, _, mut rounds)| {
            rounds.sort();
            rounds[ROUNDS / 2]
        });
        let ratio = bans.as_secs_f64() / rescan.as_secs_f64();
        println!(
            "{renewed} new offers a round: {bans:.1?} for {few} checks, {ratio:.4} times the rescan's {rescan:.1?} for {all}"
        );
    }
}
