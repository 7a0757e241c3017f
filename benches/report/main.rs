//! The page of a synthetic week of 200 executors: its size, whether it keeps a spike of one sample,
//! the time to write it beside a plain replay, and the time to open it beside an almost empty page.
//!
//! `cargo bench --bench report [-- SECONDS]` takes the time between samples, which is 30 otherwise.

#[path = "../../tests/system/browser/chromium.rs"]
mod chromium;
mod week;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;

use anyhow::{Context, ensure};
use nix::sys::resource::{UsageWho, getrusage};

use self::chromium::Chromium;
use self::week::{SPIKE, Weather};

const MOST_BYTES: u64 = 10_000_000;
const MOST_SECS_TO_OPEN: f64 = 3.0;

/// Runs the command as a user would, and gives its seconds.
fn slackwater(arguments: &[&OsStr]) -> anyhow::Result<f64> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_slackwater"));
    let start = Instant::now();
    let output = command.args(arguments).stdout(Stdio::null()).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(start.elapsed().as_secs_f64())
}

fn report(trace: &Path, name: &str) -> anyhow::Result<(PathBuf, f64)> {
    let page = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("report-{name}.html"));
    let secs = slackwater(&["report".as_ref(), trace.as_ref(), "--out".as_ref(), page.as_ref()])?;
    Ok((page, secs))
}

/// Until every plot on the first screen has been painted.
fn secs_to_open(browser: &mut Chromium, page: &Path) -> f64 {
    let start = Instant::now();
    browser.open(page);
    browser.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))");
    start.elapsed().as_secs_f64()
}

/// The greatest value that the page's own script finds in the bucket of the spike.
fn spike(browser: &mut Chromium, period: u64) -> Option<f64> {
    let (name, at) = (SPIKE.0, (SPIKE.1 / period * period) as f64 - period as f64 / 2.0);
    let find = format!(
        "{{ const lane = data.protected.find(({{ id }}) => id[0] === '{name}');
            const {{ values }} = lane.tracks.find(({{ signal }}) => signal === 'cpu_stall');
            const index = Math.floor(({at} - values.from) / values.width);
            Math.max(...bucketsOf(values).slice(index - 1, index + 2).map((it) => it[2])) }}"
    );
    browser.evaluate(&find).as_f64()
}

fn main() -> anyhow::Result<ExitCode> {
    let period = std::env::args().skip(1).find(|argument| argument != "--bench");
    let period = period.map_or(Some(30), |it| it.parse().ok().filter(|it| (1..=3600).contains(it)));
    let period: u64 = period.context("give the seconds between samples, from 1 to 3600")?;
    println!("a synthetic week of 200 executors, with a sample every {period} s");

    let directory = tempfile::tempdir()?;
    let mut pages = Vec::new();
    for (weather, name) in [(Weather::Calm, "calm"), (Weather::Stormy, "stormy")] {
        let trace = directory.path().join(name);
        week::write(&trace, weather, period)?;
        let replay = slackwater(&["replay".as_ref(), trace.as_ref()])?;
        let (page, secs) = report(&trace, name)?;
        println!(
            "{name}: report {secs:.1} s, {:.2} times the {replay:.1} s of replay",
            secs / replay
        );
        pages.push((name, page));
    }
    let most_kib = getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss();
    println!("most memory of any of these runs: {} MiB", most_kib / 1024);

    let small = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/recording-v1.jsonl");
    let (small, mut browser) = (report(&small, "small")?.0, Chromium::start());
    // The first page also pays for the browser's own start.
    browser.open(&small);
    let least = secs_to_open(&mut browser, &small);
    let mut is_met = true;
    for (name, page) in pages {
        let (bytes, secs) = (page.metadata()?.len(), secs_to_open(&mut browser, &page));
        let is_kept = spike(&mut browser, period).is_some_and(|most| (most - SPIKE.2).abs() < 1e-3);
        let counts = browser.evaluate("document.getElementById('counts').textContent");
        println!("{name}: {}\n  {}", page.display(), counts.as_str().unwrap_or_default());
        println!(
            "  {:.2} MB, spike {}, opens in {secs:.2} s, {:.1} times the {least:.2} s of a page of 21 samples",
            bytes as f64 / 1e6,
            if is_kept { "kept" } else { "LOST" },
            secs / least
        );
        is_met &= bytes < MOST_BYTES && is_kept && secs <= MOST_SECS_TO_OPEN;
    }
    let verdict = if is_met { "met" } else { "MISSED" };
    println!("targets of 10 MB, the spike, and {MOST_SECS_TO_OPEN} s to open: {verdict}");
    Ok(if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
