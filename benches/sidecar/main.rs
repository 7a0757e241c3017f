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
mod storm;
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
    /// The same as `cost`, with 2,000 containers.
    Scale,
    /// A short job beside 800 idle containers, against 80.
    Churn,
    /// A day's recording, projected from a stretch.
    Recording,
    /// The time from the start of a contention to the first limit.
    Reaction,
    /// What counting costs a pipe ping-pong.
    Storm,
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
    /// Runs of `cost` and `scale`, for their spread.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..))]
    rounds: u64,
    /// Contentions of each kind, and a tenth of the turns of `storm`.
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
            Part::Cost => cost::measure(&crowd(), span, options.rounds, (0.5, 20.0)),
            Part::Sweep => sweep::measure(&crowd(), span),
            Part::Scale => cost::measure(
                &Crowd::gather(10 * CONTAINERS, kind),
                span,
                options.rounds,
                (3.0, 40.0),
            ),
            Part::Storm => storm::measure(&Crowd::asleep(CONTAINERS, kind), 10 * options.trials),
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

/// Shown as the median, with the least and the most.
struct Spread {
    least: f64,
    median: f64,
    most: f64,
    /// Half of the median's 95% interval, by the ranks around it.
    doubt: f64,
}

impl Spread {
    fn of(values: impl Iterator<Item = f64>) -> Self {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        let (last, reach) = (values.len() - 1, (values.len() as f64).sqrt().round() as usize);
        let doubt =
            (values[(last / 2 + reach).min(last)] - values[(last / 2).saturating_sub(reach)]) / 2.0;
        let median = (values[last / 2] + values[last.div_ceil(2)]) / 2.0;
        Self { least: values[0], median, most: values[last], doubt }
    }
}

impl std::fmt::Display for Spread {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Self { least, median, most, .. }, digits) = (self, f.precision().unwrap_or(1));
        write!(f, "{median:.digits$} ({least:.digits$} to {most:.digits$})")
    }
}

/// The value below which `share` of `times` lie, in milliseconds.
fn quantile_ms(times: &mut [Duration], share: f64) -> f64 {
    times.sort();
    times[((times.len() - 1) as f64 * share).round() as usize].as_secs_f64() * 1e3
}
