//! What the host says of itself.

use std::thread;

use serde_json::{Value, json};

use crate::cluster::metrics::Metrics;
use crate::linux::Host;
use crate::mesos::{Entry, Key, Milli, Resources, Value as Amount};
use crate::model::NodeReading;

/// Where Mesos's agents give out ports.
const PORTS: std::ops::RangeInclusive<u64> = 31_000..=32_000;
const MEMORY_KEPT_BACK_MIB: u64 = 1024;

/// Differs from call to call.
pub(crate) fn seed() -> u64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    high ^ low
}

fn node() -> NodeReading {
    Host { proc: "/proc".into(), hierarchies: Vec::new() }.node()
}

pub(super) fn with_system_metrics(mut metrics: Metrics) -> Value {
    let node = node();
    let loads = node.load.into_iter().flatten().zip(["load_1min", "load_5min", "load_15min"]);
    let sizes = [
        (node.cpus.map(|cpus| cpus.0), "cpus_total"),
        (node.memory_total.map(|bytes| bytes.0 as f64), "mem_total_bytes"),
        (node.memory_available.map(|bytes| bytes.0 as f64), "mem_free_bytes"),
    ];
    let sizes = sizes.into_iter().filter_map(|(value, name)| Some((value?, name)));
    metrics.extend(loads.chain(sizes).map(|(value, name)| (format!("system/{name}"), value)));
    json!(metrics)
}

pub(super) fn hostname() -> String {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    Some(name.trim()).filter(|name| !name.is_empty()).unwrap_or("localhost").into()
}

/// The `index`th of `count` equal parts of the host's CPUs, memory and ports.
pub(super) fn share_of_host(index: u64, count: u64) -> Resources {
    let cpus = thread::available_parallelism().map_or(1, usize::from) as u64;
    let mebibytes = node().memory_total.map_or(0, |bytes| bytes.0 >> 20);
    let mebibytes = mebibytes - MEMORY_KEPT_BACK_MIB.min(mebibytes / 2);
    let ports = (PORTS.end() - PORTS.start() + 1) / count;
    let first = PORTS.start() + index * ports;
    let parts = [
        ("cpus", Amount::Scalar(Milli(cpus * 1000 / count))),
        ("mem", Amount::Scalar(Milli(mebibytes / count * 1000))),
        ("ports", Amount::Ranges([first..=first + ports - 1].into_iter().collect())),
    ];
    parts.into_iter().map(|(name, value)| Entry { key: Key::plain(name), value }).collect()
}
