//! A cache-bound service beside a memory streamer and two harmless jobs: what it truly loses, what
//! the sidecar says that it loses, and what each policy makes of it. It needs root and two CPUs.
//!
//! Run it with `cargo bench --bench slowdown`, and add `-- --help` for its options.
//! The report goes to standard output as Markdown, and progress to standard error.

mod arm;
mod loss;
mod node;
mod options;
mod report;
#[allow(dead_code, unused_imports, reason = "the system suite uses the rest")]
#[path = "../../tests/system/rig/mod.rs"]
mod rig;
mod trial;
mod work;

use clap::Parser;

use node::Node;
use options::Options;

fn main() {
    rig::become_workload_if_asked();
    work::become_work_if_asked();
    // Only `cargo bench` passes this flag; `cargo test --all-targets` must not start the load.
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    let options = Options::parse();
    rig::clean_up_on_signals();

    let node = Node::start(&options);
    let (mut cycles, mut outcomes) = (Vec::new(), Vec::new());
    let mut arms = options.arms();
    for round in 0..options.rounds {
        cycles.extend(trial::alternate(&node, &options));
        let mut before = node.measure(options.reference_seconds);
        for &arm in &arms {
            let outcome = trial::run(&node, &options, arm, round, before);
            eprintln!("round {}, {arm}: {:.1}% lost", round + 1, 100.0 * (1.0 - outcome.speed()));
            before = outcome.alone[1];
            outcomes.push(outcome);
        }
        // So that no arm always runs at the same point in a round.
        let shift = arms.len().div_ceil(options.rounds as usize);
        arms.rotate_left(shift);
    }
    report::print(&options, &cycles, &outcomes);
}
