//! A sweep that reads every executor, with all that the sidecar then makes of it.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::crowd::{Crowd, READ_EVERYBODY, cpu_share, dismiss};
use crate::print_row;
use crate::rig::{Sidecar, Signal};

/// Both sides rest this long, so both meet caches that are as cold.
const PERIOD: Duration = Duration::from_millis(100);
const EVERY_SAMPLE: [&str; 4] =
    ["--set", "source.interval=100ms", "--set", "source.sweep_interval=0s"];
/// The two take turns, so that a drift of the machine's speed reaches both.
const TURNS: u32 = 4;

pub(crate) fn measure(crowd: &Crowd, span: Duration) {
    let sidecar = crowd.watch(&[&READ_EVERYBODY[..], &EVERY_SAMPLE].concat());
    let (files, turn) = (files_of(&sidecar), span / (2 * TURNS));
    let (mut ours, mut bare) = (0.0, 0.0);
    for _ in 0..TURNS {
        ours += cpu_share(&sidecar, turn) * PERIOD.as_secs_f64() / f64::from(TURNS);
        sidecar.signal(Signal::SIGSTOP);
        bare += bare_loop(&files, PERIOD, turn).as_secs_f64() / f64::from(TURNS);
        sidecar.signal(Signal::SIGCONT);
        sleep(PERIOD);
    }
    dismiss(&sidecar);
    print_row(
        "One full sweep, 200 containers",
        &format!("{:.2} times: {:.2} ms", ours / bare, ours * 1e3),
        &format!("{:.2} ms to read the same {} files", bare * 1e3, files.len()),
        "1.5 times",
        ours <= 1.5 * bare,
    );
}

/// The kernel files that it keeps open, and the node's. Any others that it reads count against it.
fn files_of(sidecar: &Sidecar) -> Vec<File> {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", sidecar.pid())).expect("its descriptors");
    let open = descriptors.flatten().filter_map(|entry| fs::read_link(entry.path()).ok());
    let is_counter = |path: &PathBuf| {
        path.ends_with("schedstat")
            || path.with_file_name("cgroup.procs").exists() && path.is_file()
    };
    let of_node = ["/proc/stat", "/proc/loadavg", "/proc/meminfo"].map(PathBuf::from);
    let paths = open.filter(is_counter).chain(of_node);
    paths.map(|path| File::open(path).expect("a file that the sidecar reads")).collect()
}

/// The CPU time of one pass, which parses nothing.
pub(crate) fn bare_loop(files: &[File], period: Duration, span: Duration) -> Duration {
    let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).expect("a CPU time");
    let (passes, before, mut buffer) = (span.div_duration_f64(period).ceil(), used(), [0; 8192]);
    for _ in 0..passes as u64 {
        for file in files {
            file.read_at(&mut buffer, 0).expect("a kernel file");
        }
        sleep(period);
    }
    (used() - before).div_f64(passes)
}
