//! `slackwater burn`: the demo's load.

use std::fs;
use std::hash::{DefaultHasher, Hasher};
use std::hint::black_box;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

/// Short against the controller's samples, so that its use looks steady.
const PERIOD: Duration = Duration::from_millis(20);
/// The most CPU time that it makes up for after a wait. More would look like a burst.
const LARGEST_DEBT: f64 = 0.02;

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    /// The CPUs to keep busy
    #[arg(long)]
    cpus: f64,
    /// A file whose number, while it has one, stands in for --cpus
    #[arg(long)]
    follow: Option<PathBuf>,
    /// Exit after this many seconds of CPU time
    #[arg(long, default_value_t = f64::INFINITY)]
    work: f64,
    /// Exit after this many seconds, so that it cannot outlive a demo that was killed
    #[arg(long)]
    lifetime: f64,
}

fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

pub(in crate::cli) fn burn(
    Arguments { cpus, follow, work, lifetime }: Arguments,
) -> anyhow::Result<()> {
    let (started, mut hasher) = (Instant::now(), DefaultHasher::new());
    let (mut last, mut due) = (started, cpu_seconds());
    while cpu_seconds() < work {
        anyhow::ensure!(started.elapsed().as_secs_f64() < lifetime, "its lifetime is over");
        thread::sleep(PERIOD.saturating_sub(last.elapsed()));
        let wanted =
            follow.as_ref().and_then(|path| fs::read_to_string(path).ok()?.trim().parse().ok());
        let since = std::mem::replace(&mut last, Instant::now()).elapsed();
        due =
            (due + wanted.unwrap_or(cpus) * since.as_secs_f64()).min(cpu_seconds() + LARGEST_DEBT);
        while cpu_seconds() < due {
            (0..1000).for_each(|number| hasher.write_u32(black_box(number)));
        }
    }
    black_box(hasher.finish());
    Ok(())
}
