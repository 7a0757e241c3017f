//! Writes the recording of a synthetic week of 200 executors.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use serde_json::json;

const WEEK_SECS: u64 = 7 * 86_400;
const START: u64 = 1_700_000_000;
const EXECUTORS: usize = 200;
const PRODUCTION: usize = 160;

/// The executor with the week's one deep stall, when that is, and how deep.
pub(crate) const SPIKE: (&str, u64, f64) = ("prod/service-7", 4 * 86_400, 0.97);

const STORM_CONFIG: &str = r#"
[[detector]]
name = "starved"
type = "missed_target"
input = "cpu_stall"
at_most = 0.1

[[detector]]
name = "slow"
type = "missed_target"
input = "ipc"
at_least = 0.7

[[strategy]]
name = "demote"
type = "demote"

[[strategy]]
name = "evict"
type = "kill_all"

[estimator]

[guard]
max_kills = 100000
"#;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Weather {
    /// Noise and a daily cycle, under the default policy.
    Calm,
    /// Every service suffers in one sample of ten, every job is killed for it, and a job lives for
    /// eight samples.
    Stormy,
}

#[derive(Clone, Copy, Default)]
struct Counters {
    cpu: u64,
    stall: u64,
}

fn arrival(slot: usize, sample: u64) -> serde_json::Value {
    let (name, class) = match slot {
        ..PRODUCTION => (format!("prod/service-{slot}"), "production"),
        _ => (format!("batch/job-{sample}-{slot}"), "revocable"),
    };
    json!({"slot": slot, "executor": {"id": {"executor_id": name}, "class": class}})
}

/// Compresses it, as the older parts of a real recording are.
pub(crate) fn write(path: &Path, weather: Weather, period: u64) -> io::Result<()> {
    let mut out = BufWriter::new(zstd::Encoder::new(File::create(path)?, 1)?.auto_finish());
    let is_stormy = weather == Weather::Stormy;
    let config = is_stormy.then(|| json!({"name": "storm", "toml": STORM_CONFIG}));
    writeln!(out, "{}", json!({"slackwater_recording": 1, "observing": true, "config": config}))?;
    let (mut dice, mut counters) = (fastrand::Rng::with_seed(7), [Counters::default(); EXECUTORS]);
    let nanos = |rate: f64| (rate * period as f64 * 1e9) as u64;
    for sample in 0..WEEK_SECS / period {
        let (second, time) = (sample * period, START + sample * period);
        let is_due = |slot: &usize| is_stormy && (*slot as u64 + sample).is_multiple_of(8);
        let (left, new): (Vec<_>, Vec<_>) = match sample {
            0 => (Vec::new(), (0..EXECUTORS).collect()),
            _ => (PRODUCTION..EXECUTORS).filter(is_due).map(|slot| (slot, slot)).unzip(),
        };
        let arrivals: Vec<_> = new.iter().map(|&slot| arrival(slot, sample)).collect();
        let (left, arrivals) = (json!(left), json!(arrivals));
        write!(out, r#"{{"sample":{{"time":{time},"departures":{left},"arrivals":{arrivals},"#)?;
        write!(out, r#""node":{{"cpus":256}},"readings":["#)?;
        let load = 0.7 + 0.3 * (second as f64 / 86_400.0 * std::f64::consts::TAU).sin();
        for (slot, counters) in counters.iter_mut().enumerate() {
            let is_harmed = is_stormy && dice.u8(..10) == 0;
            let stall = match (slot, sample == SPIKE.1 / period) {
                (7, true) => SPIKE.2,
                _ => dice.f64() * 0.02 + if is_harmed { 0.3 } else { 0.0 },
            };
            counters.cpu += nanos(load * (0.8 + 0.4 * dice.f64()));
            counters.stall += nanos(stall);
            let Counters { cpu, stall } = *counters;
            let instructions = dice.u32(950_000..1_050_000) / if is_harmed { 2 } else { 1 };
            let comma = if slot == 0 { "" } else { "," };
            write!(
                out,
                r#"{comma}{{"slot":{slot},"time":{time},"allocation":1,"cpu_time":{cpu},"cpu_pressure":{{"some":{stall},"full":{stall}}},"memory_pressure":{{"some":0}},"perf":{{"time":{time},"cycles":1000000,"instructions":{instructions}}}}}"#
            )?;
        }
        writeln!(out, "]}}}}")?;
    }
    out.flush()
}
