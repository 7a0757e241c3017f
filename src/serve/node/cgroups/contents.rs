//! What the processes in a container's cgroup have used.

use crate::linux::{Cgroup, Controller, Host, parse, ticks};
use crate::model::{Bytes, Nanos};
use crate::serve::node::statistics::Statistics;

pub(super) fn has_run_out_of_memory(host: &Host, cgroup: &Cgroup) -> bool {
    let events = cgroup.holding(host, Controller::Memory).and_then(|(dir, is_v2)| {
        dir.read(if is_v2 { "memory.events" } else { "memory.oom_control" }).ok()
    });
    events.and_then(|events| parse::field(&events, "oom_kill")) > Some(0)
}

pub(super) fn statistics(host: &Host, cgroup: &Cgroup) -> Statistics {
    let mut statistics = Statistics::default();
    let read = |controller, v1_file, v2_file| {
        let (dir, is_v2) = cgroup.holding(host, controller)?;
        Some((dir.read(if is_v2 { v2_file } else { v1_file }).ok()?, is_v2))
    };
    if let Some((text, is_v2)) = read(Controller::CpuAccounting, "cpuacct.stat", "cpu.stat") {
        let time = |v1_key, v2_key| match is_v2 {
            true => parse::field(&text, v2_key).map(Nanos::from_micros),
            false => parse::field(&text, v1_key).map(ticks),
        };
        statistics.cpus_user_time_secs = time("user", "user_usec").map(Nanos::as_secs);
        statistics.cpus_system_time_secs = time("system", "system_usec").map(Nanos::as_secs);
    }
    if let Some((text, _)) = read(Controller::Cpu, "cpu.stat", "cpu.stat") {
        statistics.cpus_nr_periods = parse::field(&text, "nr_periods");
        statistics.cpus_nr_throttled = parse::field(&text, "nr_throttled");
        let v2_time = parse::field(&text, "throttled_usec").map(Nanos::from_micros);
        let time = v2_time.or(parse::field(&text, "throttled_time").map(Nanos));
        statistics.cpus_throttled_time_secs = time.map(Nanos::as_secs);
    }
    let total = read(Controller::Memory, "memory.usage_in_bytes", "memory.current");
    statistics.mem_total_bytes = total.and_then(|(text, _)| parse::number(&text)).map(Bytes);
    if let Some((text, is_v2)) = read(Controller::Memory, "memory.stat", "memory.stat") {
        let keys = if is_v2 { ["anon", "file"] } else { ["total_rss", "total_cache"] };
        [statistics.mem_rss_bytes, statistics.mem_cache_bytes] =
            keys.map(|key| parse::field(&text, key).map(Bytes));
    }
    if let Some((dir, is_v2)) = cgroup.each(host).next() {
        statistics.processes = dir.processes().ok().map(|processes| processes.len());
        statistics.threads = dir.threads(is_v2).ok().map(|threads| threads.len());
    }
    statistics
}
