//! One allocation round over large clusters, beside a bare loop and a naive allocator.
//!
//! A round uses up its cluster, and loading the next takes far longer than the round. So each case
//! runs a fixed number of times, and only the round is timed.

// What is measured is private to the library, so its source is compiled in.
#![allow(unused, unreachable_pub, clippy::duplicate_mod, clippy::wrong_self_convention)]

#[path = "../../src/model/mod.rs"]
mod model;

#[macro_use]
#[path = "../../src/mesos/mod.rs"]
mod mesos;

#[path = "../../src/cluster/mod.rs"]
mod cluster;

mod reference;
mod workload;

use std::fmt;
use std::time::{Duration, Instant};

use self::workload::{Offers, Workload};

const RUNS: usize = 11;
/// The naive allocator's cost grows with agents times frameworks, so it gets a smaller cluster.
const NAIVE_DIVISOR: usize = 10;
const NAIVE_RUNS: usize = 3;

struct Case {
    name: &'static str,
    /// Makes the cluster, with its numbers divided by the argument.
    workload: fn(usize) -> Workload,
    /// At full size.
    agents_offered: usize,
    /// Rounds that run before the timed one.
    earlier_rounds: usize,
    target: Option<Duration>,
}

const CASES: [Case; 5] = [
    Case {
        name: "10,000 agents, 1,000 frameworks in one role",
        workload: |by| Workload::new(10_000 / by, 1000 / by, 1),
        agents_offered: 10_000,
        earlier_rounds: 0,
        target: Some(Duration::from_millis(50)),
    },
    Case {
        name: "10,000 agents, 1,000 frameworks in 1,000 roles",
        workload: |by| Workload::new(10_000 / by, 1000 / by, 1000 / by),
        agents_offered: 10_000,
        earlier_rounds: 0,
        target: Some(Duration::from_millis(50)),
    },
    Case {
        name: "3,000 agents, 3,000 frameworks in 3,000 roles under quota",
        workload: |by| Workload::new(3000 / by, 3000 / by, 3000 / by).with_quota(),
        agents_offered: 3000,
        earlier_rounds: 0,
        target: Some(Duration::from_millis(150)),
    },
    Case {
        name: "1,000 agents refused by all of 200 frameworks, first round",
        workload: all_refused,
        agents_offered: 0,
        earlier_rounds: 0,
        target: None,
    },
    Case {
        name: "1,000 agents refused by all of 200 frameworks, next round",
        workload: all_refused,
        agents_offered: 0,
        earlier_rounds: 1,
        target: None,
    },
];

fn all_refused(by: usize) -> Workload {
    Workload::new(1000 / by, 200 / by, 1).with_all_refused()
}

/// Sorted.
struct Timings(Vec<Duration>);

impl Timings {
    fn median(&self) -> Duration {
        self.0[self.0.len() / 2]
    }
}

impl fmt::Display for Timings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.1?} ({:.1?} to {:.1?})", self.median(), self.0[0], self.0[self.0.len() - 1])
    }
}

impl Case {
    fn measure<R: FnMut() -> Offers>(
        &self,
        runs: usize,
        load: impl Fn() -> R,
    ) -> (Timings, Offers) {
        let (mut times, mut last) = (Vec::new(), None);
        for _ in 0..runs {
            let mut round = load();
            (0..self.earlier_rounds).for_each(|_| drop(round()));
            let start = Instant::now();
            let offers = round();
            times.push(start.elapsed());
            last = Some(offers);
        }
        times.sort();
        (Timings(times), last.expect("at least one run"))
    }

    fn report(&self) {
        let full = (self.workload)(1);
        let (ours, offers) = self.measure(RUNS, || full.allocator());
        let is_all_offered =
            offers.cpus_by_agent() == vec![Workload::FREE_CPUS; self.agents_offered];
        assert!(is_all_offered, "every free CPU of {} agents is offered", self.agents_offered);
        let (bare, _) = self.measure(RUNS, || full.bare_loop());
        println!("{}\n  {ours} for {} offers", self.name, offers.count());
        if let Some(target) = self.target {
            let verdict = if ours.median() <= target { "met" } else { "MISSED" };
            println!("  target {target:?}: {verdict}");
        }
        let ratio = ours.median().div_duration_f64(bare.median());
        println!("  {ratio:.2} times the bare loop's {bare}");

        let small = (self.workload)(NAIVE_DIVISOR);
        let (ours, offers) = self.measure(RUNS, || small.allocator());
        let (naive, expected) = self.measure(NAIVE_RUNS, || small.naive_allocator());
        assert!(offers == expected, "the naive allocator makes the same offers");
        let ratio = naive.median().div_duration_f64(ours.median());
        println!(
            "  at 1/{NAIVE_DIVISOR} size {ours}; the naive allocator takes {ratio:.0} times that, {naive}"
        );
    }
}

fn main() {
    println!("The median round, with the fastest and the slowest.");
    CASES.iter().for_each(Case::report);
}
