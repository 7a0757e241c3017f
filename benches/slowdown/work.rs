//! The service and the streamer, made by executing this program again.

use std::collections::VecDeque;
use std::fs;
use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

const HIDDEN_ARGUMENT: &str = "--be-work";

/// The service's metrics: its steps a second over the last 100 ms, and its totals.
pub(crate) const THROUGHPUT: &str = "steps_per_second";
pub(crate) const STEPS: &str = "steps_total";
pub(crate) const SECONDS: &str = "seconds_total";

const WINDOW: Duration = Duration::from_millis(100);
/// Far more often than the figure is read, so that each read covers the time since the one before.
const UPDATES_IN_WINDOW: u32 = 10;
const STEPS_AT_ONCE: u64 = 1000;
const CACHE_LINE: usize = 64;
/// Larger copies may bypass the cache.
const COPY_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
pub(crate) enum Work {
    /// Follows pointers through so much memory in a random order, and keeps its metrics in `file`.
    Chase {
        kib: u32,
        file: PathBuf,
    },
    Stream {
        mib: u32,
    },
}

impl Work {
    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(std::env::current_exe().expect("this program's path"));
        command.arg(HIDDEN_ARGUMENT).arg(serde_json::to_string(self).expect("the work as JSON"));
        command
    }
}

/// It returns only if this process is neither.
pub(crate) fn become_work_if_asked() {
    let mut arguments = std::env::args().skip(1);
    if arguments.next().as_deref() == Some(HIDDEN_ARGUMENT) {
        match serde_json::from_str(&arguments.next().expect("some work")).expect("valid work") {
            Work::Chase { kib, file } => chase((kib as usize) << 10, &file),
            Work::Stream { mib } => stream((mib as usize) << 20),
        }
    }
}

#[repr(align(64))]
struct Line {
    next: usize,
}

fn chase(bytes: usize, file: &Path) -> ! {
    // Sattolo's shuffle makes one cycle through all the lines.
    let mut lines = Vec::from_iter((0..bytes / CACHE_LINE).map(|next| Line { next }));
    let mut rng = fastrand::Rng::with_seed(1);
    for last in (1..lines.len()).rev() {
        lines.swap(last, rng.usize(..last));
    }
    let (lines, draft, start) = (&lines[..], file.with_extension("draft"), Instant::now());
    let (mut at, mut steps, mut recent) = (0, 0, VecDeque::from([(0, Duration::ZERO)]));
    loop {
        let due = start.elapsed() + WINDOW / UPDATES_IN_WINDOW;
        while start.elapsed() < due {
            let goal = steps + STEPS_AT_ONCE;
            while steps < goal {
                (at, steps) = (lines[at].next, steps + 1);
            }
            black_box(at);
        }
        let (now, (earlier_steps, earlier)) = (start.elapsed(), recent[0]);
        recent.push_back((steps, now));
        if recent.len() > UPDATES_IN_WINDOW as usize {
            recent.pop_front();
        }
        let rate = (steps - earlier_steps) as f64 / (now - earlier).as_secs_f64();
        let seconds = now.as_secs_f64();
        // By rename, so that a reader never sees half of it.
        fs::write(&draft, format!("{THROUGHPUT} {rate}\n{STEPS} {steps}\n{SECONDS} {seconds}\n"))
            .and_then(|()| fs::rename(&draft, file))
            .expect("to publish the metrics");
    }
}

fn stream(bytes: usize) -> ! {
    let (from, mut to) = (vec![1_u8; bytes / 2], vec![0_u8; bytes / 2]);
    loop {
        for (from, to) in from.chunks(COPY_BYTES).zip(to.chunks_mut(COPY_BYTES)) {
            to.copy_from_slice(black_box(from));
            black_box(to);
        }
    }
}
