//! The application's own figure: its median latency over the last half second.

use std::fs;
use std::path::Path;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::Duration;

use crate::statistics::{Spread, quantile};
use crate::trial::Outcome;

const INTERVAL: Duration = Duration::from_millis(500);

/// How far above Redis's figure when alone the target is set.
pub(crate) const MARGIN: f64 = 0.15;

/// The target in seconds, from the runs of Redis alone so far.
pub(crate) fn target(alone: &[Outcome]) -> Option<f64> {
    let usual_ms = Spread::of(alone.iter().map(|outcome| outcome.p50_ms))?.median;
    Some(usual_ms / 1e3 * (1.0 + MARGIN))
}

/// The stages that have a sidecar hold `executor` to the target.
pub(crate) fn stages(executor: &str, file: &Path, at_most: f64) -> String {
    let file = file.display();
    format!(
        r#"
[[figure]]
name = "redis_latency"
executor = "{executor}"
file = "{file}"
interval = "250ms"

[[detector]]
name = "slow_redis"
type = "missed_target"
input = "redis_latency"
at_most = {at_most:.6}
"#
    )
}

/// Keeps `file` up to date, in seconds, until the latencies end.
pub(crate) fn publish(latencies: &Receiver<Duration>, file: &Path) {
    let draft = file.with_extension("draft");
    loop {
        std::thread::sleep(INTERVAL);
        let mut recent = Vec::new();
        loop {
            match latencies.try_recv() {
                Ok(latency) => recent.push(latency.as_secs_f64()),
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => return,
            }
        }
        if let Some(median) = quantile(&mut recent, 0.5) {
            // By rename, so that a reader never sees half a number.
            fs::write(&draft, format!("{median:.6}\n")).expect("to write the figure");
            fs::rename(&draft, file).expect("to publish the figure");
        }
    }
}
