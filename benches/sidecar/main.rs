//! What the live sidecar costs beside real containers, and how soon it reacts. It needs root.
//!
//! Run it with `cargo bench --bench sidecar`, and add `-- --help` for its options.

mod churn;
mod cost;
mod crowd;
mod deadline;
mod reaction;
mod recording;
#[allow(dead_code, unused_imports, reason = "the system suite uses the rest")]
#[path = "../../tests/system/rig/mod.rs"]
mod rig;
mod service;
mod sweep;

use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use clap::{Parser, ValueEnum};

use crowd::{Crowd, Kind};

const CONTAINERS: usize = 200;

static HAS_MISSED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// CPU and memory with 200 containers.
    Cost,
    /// One sweep that reads everybody, against a bare loop.
    Sweep,
    /// 2,000 containers against 200.
    Scale,
    /// A short job beside 800 idle containers, against 80.
    Churn,
    /// A day's recording, projected from a stretch.
    Recording,
    /// The time from the start of a contention to the first limit.
    Reaction,
    /// How late samples are on a saturated node.
    Deadline,
}

#[derive(Parser)]
struct Options {
    /// What to measure. All by default.
    parts: Vec<Part>,
    /// The length of each measured stretch. The sidecar's slowest routine comes once a minute.
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..))]
    seconds: u64,
    /// Contentions of each kind.
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..))]
    trials: u64,
    /// Has the active containers work in bursts of 1 ms, so that they keep each other waiting and a
    /// contention is reported again and again.
    #[arg(long)]
    contended: bool,
    /// Keeps the containers out of the v2 hierarchy, as on a host without pressure files.
    #[arg(long)]
    v1_only: bool,
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    rig::become_workload_if_asked();
    service::become_one_if_asked();
    // Only `cargo bench` passes this flag; `cargo test --all-targets` must not start the load.
    if !std::env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    let options = Options::parse();
    rig::clean_up_on_signals();
    let span = Duration::from_secs(options.seconds);
    let parts = if options.parts.is_empty() { Part::value_variants() } else { &options.parts };
    let kind = Kind { is_contended: options.contended, is_v1_only: options.v1_only };
    println!("| Figure | Measured | Baseline | Target | |\n|---|---|---|---|---|");
    for part in parts {
        let crowd = || Crowd::gather(CONTAINERS, kind);
        match part {
            Part::Cost => cost::measure(&crowd(), span),
            Part::Sweep => sweep::measure(&crowd(), span),
            Part::Scale => cost::measure_scale(crowd(), span, kind),
            Part::Churn => churn::measure(span, kind),
            Part::Recording => recording::measure(&crowd(), span),
            Part::Reaction => reaction::measure(&crowd(), options.trials),
            Part::Deadline => deadline::measure(&crowd(), span),
        }
    }
    ExitCode::from(u8::from(HAS_MISSED.load(Ordering::Relaxed)))
}

fn print_row(figure: &str, measured: &str, baseline: &str, target: &str, is_met: bool) {
    HAS_MISSED.fetch_or(!is_met, Ordering::Relaxed);
    let verdict = if is_met { "met" } else { "MISSED" };
    println!("| {figure} | {measured} | {baseline} | {target} | {verdict} |");
}

/// The value below which `share` of `times` lie, in milliseconds.
fn quantile_ms(times: &mut [Duration], share: f64) -> f64 {
    times.sort();
    times[((times.len() - 1) as f64 * share).round() as usize].as_secs_f64() * 1e3
}
