//! The Mesos messages that snapshots and an agent's replies share, cut to what is read.
//!
//! Unknown members are ignored. An alias is protobuf's camelCase name once the keys are in lower case.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::number::{Amount, END_OF_TIME, epoch_seconds};
use super::scrape::Observation;
use crate::model::{Bytes, Class, Cpus, ExecutorId, Nanos, PerfWindow, Reading};

#[derive(Debug, Deserialize)]
#[serde(expecting = "an id such as {\"value\": \"web\"}")]
pub(super) struct Id {
    pub(super) value: String,
}

#[derive(Debug, Deserialize)]
#[serde(expecting = "a resource")]
pub(super) struct Resource {
    #[serde(default)]
    name: String,
    scalar: Option<Scalar>,
    /// An object whose presence is all that it says. `"revocable": false` must not pass for one.
    revocable: Option<BTreeMap<String, IgnoredAny>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, expecting = "a scalar such as {\"value\": 1}")]
struct Scalar {
    value: Amount,
}

/// The sum of the `cpus` entries, if there are any.
pub(super) fn cpus(resources: &[Resource]) -> Option<Cpus> {
    let entries = resources.iter().filter(|it| it.name.trim().eq_ignore_ascii_case("cpus"));
    entries.filter_map(|it| it.scalar.as_ref()?.value.0).reduce(|sum, cpus| sum + cpus).map(Cpus)
}

/// The class of whoever holds `resources`.
pub(super) fn class(resources: &[Resource]) -> Class {
    match resources {
        [] => Class::Unmarked,
        _ if resources.iter().any(|resource| resource.revocable.is_some()) => Class::Revocable,
        _ => Class::Production,
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, expecting = "a `statistics` object")]
pub(super) struct Statistics {
    timestamp: Amount,
    #[serde(alias = "cpususertimesecs")]
    cpus_user_time_secs: Amount,
    #[serde(alias = "cpussystemtimesecs")]
    cpus_system_time_secs: Amount,
    #[serde(alias = "cpuslimit")]
    cpus_limit: Amount,
    #[serde(alias = "cpussoftlimit")]
    cpus_soft_limit: Amount,
    #[serde(alias = "cpusthrottledtimesecs")]
    cpus_throttled_time_secs: Amount,
    #[serde(alias = "memrssbytes")]
    mem_rss_bytes: Amount,
    perf: Option<Perf>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, expecting = "a `perf` object")]
struct Perf {
    timestamp: Amount,
    duration: Amount,
    cycles: Amount,
    instructions: Amount,
    #[serde(alias = "cachemisses")]
    cache_misses: Amount,
    #[serde(alias = "llcoccupancy")]
    llc_occupancy: Amount,
}

/// An executor with these statistics, and no class yet.
pub(super) fn observation(id: ExecutorId, statistics: Option<&Statistics>) -> Observation {
    let reading = statistics.and_then(read).unwrap_or_default();
    let warning = match reading.time {
        _ if statistics.is_none() => Some("is skipped: it has no `statistics`"),
        None => Some("is skipped: it has no usable `statistics.timestamp`"),
        Some(_) if reading.cpu_time.is_none() && reading.perf.is_none() => Some(
            "has no CPU use: it lacks a usable `cpus_user_time_secs` or `cpus_system_time_secs`",
        ),
        Some(_) => None,
    };
    Observation { warning, ..Observation::new(id, reading) }
}

fn read(statistics: &Statistics) -> Option<Reading> {
    let count = |amount: Amount| amount.0.map(|count| count as u64);
    let seconds = |time: Amount| epoch_seconds(time.0?).or(time.0.filter(|it| *it < END_OF_TIME));
    let cpu_time = statistics.cpus_user_time_secs.0.zip(statistics.cpus_system_time_secs.0);
    let perf = statistics.perf.as_ref();
    Some(Reading {
        time: Some(seconds(statistics.timestamp)?.into()),
        // From Mesos 1.10 `cpus_limit` is the hard cap, and the grant is `cpus_soft_limit`.
        limit: statistics.cpus_soft_limit.0.or(statistics.cpus_limit.0).map(Cpus),
        cpu_time: cpu_time.map(|(user, system)| Nanos::from_secs(user + system)),
        throttled_time: statistics.cpus_throttled_time_secs.0.map(Nanos::from_secs),
        memory: count(statistics.mem_rss_bytes).map(Bytes),
        cache_occupancy: perf.and_then(|perf| count(perf.llc_occupancy)).map(Bytes),
        perf: perf.and_then(|perf| {
            Some(PerfWindow {
                time: seconds(perf.timestamp)?.into(),
                duration: perf.duration.0.map(Nanos::from_secs),
                cycles: count(perf.cycles),
                instructions: count(perf.instructions),
                cache_misses: count(perf.cache_misses),
                counted: None,
            })
        }),
        ..Reading::default()
    })
}
