//! The built-in signals. Each is computed only if some stage reads it.

use super::column::Scope;
use super::filter::{
    Counter, age, cpu_stall, io_stall, memory_stall, node_usage, parent_memory, perf_rate, rate,
    refaults,
};
use super::{Column, Filter, Frame, Need, Subject, Unit, filter_fn};
use crate::model::{NodeReading, PerfWindow, Reading};

pub(crate) struct BuiltIn {
    pub(crate) name: &'static str,
    pub(crate) unit: Unit,
    #[cfg_attr(not(test), expect(dead_code, reason = "the reference is written by a test"))]
    pub(crate) doc: &'static str,
    pub(crate) scope: Scope,
    pub(crate) needs: &'static [Need],
    pub(super) build: fn() -> Box<dyn Filter>,
}

const fn of_executor(
    name: &'static str,
    unit: Unit,
    doc: &'static str,
    needs: &'static [Need],
    build: fn() -> Box<dyn Filter>,
) -> BuiltIn {
    BuiltIn { name, unit, doc, scope: Scope::Executor, needs, build }
}

const fn of_node(
    name: &'static str,
    unit: Unit,
    doc: &'static str,
    build: fn() -> Box<dyn Filter>,
) -> BuiltIn {
    BuiltIn { name, unit, doc, scope: Scope::Node, needs: &[], build }
}

pub(crate) const BUILT_IN: &[BuiltIn] = &[
    of_executor(
        "cpu_usage",
        Unit::Cpus,
        "CPUs in use: the rate of user and system time.",
        &[Need::CpuTime],
        || rate(Counter::CpuTime),
    ),
    of_executor("cpu_allocation", Unit::Cpus, "CPUs granted.", &[], || {
        gauge(|reading| Some(reading.allocation?.0))
    }),
    of_executor(
        "cpu_limit",
        Unit::Cpus,
        "Mesos's `cpus_soft_limit` or `cpus_limit` statistic, else the allocation.",
        &[],
        || gauge(|reading| Some(reading.limit.or(reading.allocation)?.0)),
    ),
    of_executor(
        "cpu_throttled",
        Unit::SecondsPerSecond,
        "Seconds held back by a quota, each second, summed over CPUs.",
        &[Need::Throttling],
        || rate(Counter::ThrottledTime),
    ),
    of_executor(
        "cpu_stall",
        Unit::Share,
        "Share of its demand for CPU that something else kept from it. Its own threads and quotas do not count, and a demand below half a CPU counts as that much. Where there is only CPU pressure, as in most traces and for revocable work, it is the share of the time stalled.",
        &[Need::CpuWait],
        cpu_stall,
    ),
    of_executor(
        "cpu_pressure",
        Unit::Share,
        "Share of the time in which any task waited for a CPU, whatever the cause.",
        &[Need::CpuPressure],
        || rate(Counter::CpuPressure),
    ),
    of_executor(
        "run_queue_wait",
        Unit::SecondsPerSecond,
        "Seconds queueing for a CPU, each second, summed over threads.",
        &[Need::RunQueue],
        || rate(Counter::RunQueueWait),
    ),
    of_executor(
        "memory",
        Unit::Bytes,
        "Bytes that its death would free. Page cache, reclaimable slab, huge pages from the pool and files on the host's tmpfs mounts outlive it, and are left out.",
        &[Need::Memory],
        || gauge(|reading| Some(reading.memory?.0 as f64)),
    ),
    of_executor(
        "memory_stall",
        Unit::Share,
        "Share of the time spent waiting for memory. Time at a memory limit that it shares with no revocable work does not count.",
        &[Need::MemoryPressure],
        memory_stall,
    ),
    of_executor(
        "refaults",
        Unit::BytesPerSecond,
        "Bytes of evicted page cache that it reads again each second. Time at a memory limit that it shares with no revocable work does not count.",
        &[Need::Refaults],
        refaults,
    ),
    of_executor(
        "io_stall",
        Unit::Share,
        "Share of the time in which any task waited for a disk, whatever the cause.",
        &[Need::IoPressure],
        io_stall,
    ),
    of_executor(
        "parent_memory_available",
        Unit::Share,
        "Share that is available of the tightest memory limit above it that protected and revocable work share.",
        &[Need::Memory],
        parent_memory,
    ),
    of_executor(
        "ipc",
        Unit::PerCycle,
        "Instructions per cycle.",
        &[Need::Cycles, Need::Instructions],
        || perf_rate(|window| Some(window.instructions? as f64 / window.cycles? as f64)),
    ),
    of_executor("ips", Unit::PerSecond, "Instructions per second.", &[Need::Instructions], || {
        perf_rate(|window| per_second(window, window.instructions?))
    }),
    of_executor(
        "cache_misses",
        Unit::PerSecond,
        "Last-level cache misses per second.",
        &[Need::CacheMisses],
        || perf_rate(|window| per_second(window, window.cache_misses?)),
    ),
    of_executor(
        "cache_occupancy",
        Unit::Bytes,
        "Bytes of last-level cache occupied.",
        &[Need::CacheOccupancy],
        || gauge(|reading| Some(reading.cache_occupancy?.0 as f64)),
    ),
    of_executor(
        "memory_bandwidth",
        Unit::BytesPerSecond,
        "Bytes moved to and from memory each second.",
        &[Need::MemoryBandwidth],
        || gauge(|reading| Some(reading.footprint.as_ref()?.memory_bandwidth?.0 as f64)),
    ),
    of_executor("age", Unit::Seconds, "Seconds since it started.", &[], age),
    of_node("node_cpus", Unit::Cpus, "Logical CPUs.", || {
        node_gauge(|node| Some(node.cpus?.0).filter(|cpus| *cpus > 0.0))
    }),
    of_node(
        "node_cpu_usage",
        Unit::Cpus,
        "CPUs in use, by executors or anything else.",
        node_usage,
    ),
    of_node("load_1m", Unit::Cpus, "The 1-minute load average.", || {
        node_gauge(|node| Some(node.load?[0]))
    }),
    of_node("load_5m", Unit::Cpus, "The 5-minute load average.", || {
        node_gauge(|node| Some(node.load?[1]))
    }),
    of_node("load_15m", Unit::Cpus, "The 15-minute load average.", || {
        node_gauge(|node| Some(node.load?[2]))
    }),
    of_node("node_memory", Unit::Bytes, "Bytes of memory.", || {
        node_gauge(|node| Some(node.memory_total?.0 as f64))
    }),
    of_node(
        "memory_available",
        Unit::Share,
        "Share of memory that can be had: `MemAvailable` and ZFS's cache above its floor, of all but the pool of huge pages.",
        || node_gauge(NodeReading::available_share),
    ),
];

fn per_second(window: &PerfWindow, count: u64) -> Option<f64> {
    Some(count as f64 / window.duration?.as_secs())
}

fn gauge(read: impl Fn(&Reading) -> Option<f64> + Send + 'static) -> Box<dyn Filter> {
    filter_fn(move |frame, out| {
        for (subject, reading) in frame.readings() {
            out.set(subject, read(reading));
        }
    })
}

fn node_gauge(read: fn(&NodeReading) -> Option<f64>) -> Box<dyn Filter> {
    filter_fn(move |frame, out| {
        if let Some(node) = &frame.sample.node {
            out.set(Subject::NODE, read(node));
        }
    })
}

/// The signal that a sample's figures of one name feed.
pub(super) fn figure_signal(name: String) -> impl Filter {
    move |frame: &Frame<'_>, out: &mut Column| {
        out.fill(&frame.roster.updated, |_| None);
        for figure in frame.sample.figures.iter().filter(|figure| *figure.name == name) {
            if let Some(subject) = frame.roster.holder(figure.slot) {
                out.set(subject, Some(figure.value));
            }
        }
    }
}
