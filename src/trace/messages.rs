//! The Mesos messages that snapshots and an agent's replies share, cut to what is read.
//!
//! Unknown members are ignored. An alias is protobuf's camelCase name once the keys are in lower case.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, Deserializer, IgnoredAny, Visitor};

use super::census::{Census, MAX_EXECUTORS, Sighting};
use super::epoch::{self, END_OF_TIME};
use super::table::is_blank;
use crate::model::{Bytes, Class, Cpus, ExecutorId, Nanos, PerfWindow, Reading};

#[derive(Debug, Deserialize)]
#[serde(expecting = "an `executor_info` object")]
pub(super) struct ExecutorInfo<'a> {
    #[serde(borrow, alias = "executorid")]
    pub(super) executor_id: Option<Id<'a>>,
    #[serde(borrow, alias = "frameworkid")]
    pub(super) framework_id: Option<Id<'a>>,
}

#[derive(Debug, Deserialize)]
#[serde(expecting = "an id such as {\"value\": \"web\"}")]
pub(super) struct Id<'a> {
    #[serde(borrow)]
    pub(super) value: Cow<'a, str>,
}

#[derive(Debug, Deserialize)]
#[serde(expecting = "a resource")]
pub(super) struct Resource<'a> {
    #[serde(borrow, default)]
    name: Cow<'a, str>,
    scalar: Option<Scalar>,
    revocable: Option<Marker>,
}

/// An object whose presence is all that it says. `"revocable": false` must not pass for one.
#[derive(Debug, Deserialize)]
#[serde(transparent)]
struct Marker(
    #[expect(dead_code, reason = "only its shape is checked")]
    std::collections::BTreeMap<String, IgnoredAny>,
);

#[derive(Debug, Deserialize)]
#[serde(expecting = "a scalar such as {\"value\": 1}")]
struct Scalar {
    value: Option<Amount>,
}

/// The sum of the `cpus` entries, if there are any.
pub(super) fn cpus(resources: &[Resource<'_>]) -> Option<Cpus> {
    let entries =
        resources.iter().filter(|resource| resource.name.trim().eq_ignore_ascii_case("cpus"));
    entries
        .filter_map(|resource| resource.scalar.as_ref()?.value?.get())
        .reduce(|sum, cpus| sum + cpus)
        .map(Cpus)
}

/// The class of whoever holds `resources`.
pub(super) fn class(resources: &[Resource<'_>]) -> Class {
    match resources {
        [] => Class::Unmarked,
        _ if resources.iter().any(|resource| resource.revocable.is_some()) => Class::Revocable,
        _ => Class::Production,
    }
}

#[derive(Debug, Deserialize)]
#[serde(expecting = "a `statistics` object")]
pub(super) struct Statistics {
    timestamp: MaybeAmount,
    #[serde(alias = "cpususertimesecs")]
    cpus_user_time_secs: MaybeAmount,
    #[serde(alias = "cpussystemtimesecs")]
    cpus_system_time_secs: MaybeAmount,
    #[serde(alias = "cpuslimit")]
    cpus_limit: MaybeAmount,
    #[serde(alias = "cpussoftlimit")]
    cpus_soft_limit: MaybeAmount,
    #[serde(alias = "cpusthrottledtimesecs")]
    cpus_throttled_time_secs: MaybeAmount,
    #[serde(alias = "memrssbytes")]
    mem_rss_bytes: MaybeAmount,
    perf: Option<Perf>,
}

#[derive(Debug, Deserialize)]
#[serde(expecting = "a `perf` object")]
struct Perf {
    timestamp: MaybeAmount,
    duration: MaybeAmount,
    cycles: MaybeAmount,
    instructions: MaybeAmount,
    #[serde(alias = "cachemisses")]
    cache_misses: MaybeAmount,
    #[serde(alias = "llcoccupancy")]
    llc_occupancy: MaybeAmount,
}

/// The executors of one message, up to any that is refused.
#[derive(Debug)]
pub(super) struct Listing {
    /// Its line is not set yet.
    pub(super) census: Census,
    /// The number of the first entry that names no executor, and the member that it lacks.
    pub(super) nameless: Option<(usize, &'static str)>,
    pub(super) refusal: Option<String>,
}

impl Listing {
    pub(super) fn of(
        entries: impl ExactSizeIterator<Item = Result<Sighting, &'static str>>,
    ) -> Self {
        let mut listing = Self { census: Census::on_line(0), nameless: None, refusal: None };
        listing.census.sightings.reserve(entries.len().min(MAX_EXECUTORS));
        for (number, entry) in (1..).zip(entries) {
            match entry {
                Ok(sighting) => listing.refusal = listing.census.add(sighting).err(),
                Err(lacks) => _ = listing.nameless.get_or_insert((number, lacks)),
            }
            if listing.refusal.is_some() {
                break;
            }
        }
        listing
    }
}

/// An executor with these statistics, and no class yet.
#[inline(always)]
pub(super) fn sighting(id: ExecutorId, statistics: Option<&Statistics>) -> Sighting {
    let reading = statistics.map(read).unwrap_or_default();
    let flaw = match reading.time {
        _ if statistics.is_none() => Some("is skipped: it has no `statistics`"),
        None => Some("is skipped: it has no usable `statistics.timestamp`"),
        Some(_) if reading.cpu_time.is_none() && reading.perf.is_none() => Some(
            "has no CPU use: it lacks a usable `cpus_user_time_secs` or `cpus_system_time_secs`",
        ),
        Some(_) => None,
    };
    Sighting { flaw, ..Sighting::new(id, reading) }
}

#[inline(always)]
fn read(statistics: &Statistics) -> Reading {
    let get = |amount: MaybeAmount| amount.0.get();
    let count = |amount| get(amount).map(|count| count as u64);
    let moment = |amount| {
        let number = get(amount)?;
        if number < END_OF_TIME { Some(number) } else { epoch::seconds(number) }
    };
    let Some(time) = moment(statistics.timestamp) else { return Reading::default() };
    let cpu_time = get(statistics.cpus_user_time_secs).zip(get(statistics.cpus_system_time_secs));
    let perf = statistics.perf.as_ref();
    Reading {
        time: Some(time.into()),
        // From Mesos 1.10 `cpus_limit` is the hard cap, and the grant is `cpus_soft_limit`.
        limit: get(statistics.cpus_soft_limit).or(get(statistics.cpus_limit)).map(Cpus),
        cpu_time: cpu_time.map(|(user, system)| Nanos::from_secs(user + system)),
        throttled_time: get(statistics.cpus_throttled_time_secs).map(Nanos::from_secs),
        memory: count(statistics.mem_rss_bytes).map(Bytes),
        cache_occupancy: perf.and_then(|perf| count(perf.llc_occupancy)).map(Bytes),
        perf: perf.and_then(|perf| {
            Some(PerfWindow {
                time: moment(perf.timestamp)?.into(),
                duration: get(perf.duration).map(Nanos::from_secs),
                cycles: count(perf.cycles),
                instructions: count(perf.instructions),
                cache_misses: count(perf.cache_misses),
            })
        }),
        ..Reading::default()
    }
}

/// A number, which protobuf's JSON may put in quotes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Amount(f64);

impl Amount {
    /// Nothing that is read can be negative or infinite, so such a number is no value.
    pub(super) fn get(self) -> Option<f64> {
        Some(self.0).filter(|amount| amount.is_finite() && *amount >= 0.0)
    }
}

/// An `Option<Amount>` in half the room, since statistics are moved about as they are parsed.
#[derive(Clone, Copy, Debug)]
struct MaybeAmount(Amount);

impl<'de> Deserialize<'de> for MaybeAmount {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Option::deserialize(deserializer)?.unwrap_or(Amount(f64::NAN))))
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Amount(0.0))
    }
}

impl Visitor<'_> for Amount {
    type Value = Amount;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number")
    }

    fn visit_f64<E>(self, value: f64) -> Result<Amount, E> {
        Ok(Amount(value))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Amount, E> {
        Ok(Amount(value as f64))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Amount, E> {
        Ok(Amount(value as f64))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Amount, E> {
        match text.trim().parse() {
            Ok(number) => Ok(Amount(number)),
            Err(_) if is_blank(text.trim()) => Ok(Amount(f64::NAN)),
            Err(_) => Err(E::invalid_value(de::Unexpected::Str(text), &self)),
        }
    }
}
