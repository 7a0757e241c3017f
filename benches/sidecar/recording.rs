//! The size of a day's recording, projected from a stretch.

use std::fs;
use std::path::Path;
use std::time::Duration;

use crate::crowd::{Crowd, READ_EVERYBODY, cpu_share, dismiss};
use crate::print_row;

/// A sidecar that finds a recording in its place compresses it, as it does any part that is full.
fn compressed_size(crowd: &Crowd, path: &Path) -> u64 {
    let arguments = ["--duration", "1ms", "--record", path.to_str().expect("a UTF-8 path")];
    let sidecar = crowd.launch(&arguments).start();
    assert!(sidecar.wait_for_exit(Duration::from_secs(60)).success(), "{}", sidecar.stderr());
    fs::metadata(path.with_extension("part-000001.zst")).expect("a compressed part").len()
}

/// Gives the megabytes a day, and the share of a core. The start, with its arrivals, is left out.
fn record(crowd: &Crowd, more: &[&str], span: Duration) -> (f64, f64) {
    let directory = tempfile::tempdir().expect("a temporary directory");
    let [live, start, whole] = ["live", "start", "whole"].map(|name| directory.path().join(name));
    let sidecar =
        crowd.watch(&[&["--record", live.to_str().expect("a UTF-8 path")], more].concat());
    fs::copy(&live, &start).expect("a recording");
    let share = cpu_share(&sidecar, span);
    fs::copy(&live, &whole).expect("a recording");
    dismiss(&sidecar);
    assert!(!sidecar.stderr().contains("has a gap"), "{}", sidecar.stderr());
    let bytes = compressed_size(crowd, &whole) - compressed_size(crowd, &start);
    (bytes as f64 / 1e6 * 86_400.0 / span.as_secs_f64(), share)
}

pub(crate) fn measure(crowd: &Crowd, span: Duration) {
    let (ours, share) = record(crowd, &[], span);
    let (baseline, _) = record(crowd, &READ_EVERYBODY, span / 4);
    print_row(
        &format!("A day's recording, compressed, projected from {span:?}"),
        &format!("{ours:.0} MB, at {:.2}% of a core", 100.0 * share),
        &format!("{baseline:.0} MB with `calm_below = 0`"),
        "100 MB",
        ours <= 100.0,
    );
}
