//! Mesos's `ResourceUsage` message in JSON, cut to what is read. Unknown members are ignored.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, Deserializer, IgnoredAny, Visitor};

#[derive(Debug, Deserialize)]
#[serde(expecting = "a snapshot")]
pub(crate) struct Snapshot<'a> {
    #[serde(borrow)]
    pub(super) total: Option<Vec<Resource<'a>>>,
    #[serde(borrow)]
    pub(super) executors: Option<Vec<Usage<'a>>>,
}

impl Snapshot<'_> {
    /// Every member is optional, so any object at all would otherwise pass for an idle node.
    pub(crate) fn has_known_member(&self) -> bool {
        self.total.is_some() || self.executors.is_some()
    }
}

#[derive(Debug, Deserialize)]
#[serde(expecting = "an executor")]
pub(super) struct Usage<'a> {
    #[serde(borrow, alias = "executorInfo")]
    pub(super) executor_info: Option<ExecutorInfo<'a>>,
    #[serde(borrow, alias = "containerId")]
    pub(super) container_id: Option<Id<'a>>,
    #[serde(borrow)]
    pub(super) allocated: Option<Vec<Resource<'a>>>,
    pub(super) statistics: Option<Statistics>,
}

#[derive(Debug, Deserialize)]
#[serde(expecting = "an `executor_info` object")]
pub(super) struct ExecutorInfo<'a> {
    #[serde(borrow, alias = "executorId")]
    pub(super) executor_id: Option<Id<'a>>,
    #[serde(borrow, alias = "frameworkId")]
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
    pub(super) revocable: Option<Marker>,
}

/// An object whose presence is all that it says. `"revocable": false` must not pass for one.
#[derive(Debug, Deserialize)]
#[serde(transparent)]
pub(super) struct Marker(
    #[expect(dead_code, reason = "only its shape is checked")]
    std::collections::BTreeMap<String, IgnoredAny>,
);

#[derive(Debug, Deserialize)]
#[serde(expecting = "a scalar such as {\"value\": 1}")]
struct Scalar {
    value: Option<Amount>,
}

/// The sum of the `cpus` entries, if there are any.
pub(super) fn cpus(resources: &[Resource<'_>]) -> Option<f64> {
    let entries = resources.iter().filter(|resource| resource.name == "cpus");
    entries
        .filter_map(|resource| resource.scalar.as_ref()?.value?.get())
        .reduce(|sum, cpus| sum + cpus)
}

#[derive(Debug, Deserialize)]
#[serde(expecting = "a `statistics` object")]
pub(super) struct Statistics {
    pub(super) timestamp: Option<Amount>,
    #[serde(alias = "cpusUserTimeSecs")]
    pub(super) cpus_user_time_secs: Option<Amount>,
    #[serde(alias = "cpusSystemTimeSecs")]
    pub(super) cpus_system_time_secs: Option<Amount>,
    #[serde(alias = "cpusLimit")]
    pub(super) cpus_limit: Option<Amount>,
    #[serde(alias = "cpusSoftLimit")]
    pub(super) cpus_soft_limit: Option<Amount>,
    #[serde(alias = "cpusThrottledTimeSecs")]
    pub(super) cpus_throttled_time_secs: Option<Amount>,
    #[serde(alias = "memRssBytes")]
    pub(super) mem_rss_bytes: Option<Amount>,
    pub(super) perf: Option<Perf>,
}

#[derive(Debug, Deserialize)]
#[serde(expecting = "a `perf` object")]
pub(super) struct Perf {
    pub(super) timestamp: Option<Amount>,
    pub(super) duration: Option<Amount>,
    pub(super) cycles: Option<Amount>,
    pub(super) instructions: Option<Amount>,
    #[serde(alias = "cacheMisses")]
    pub(super) cache_misses: Option<Amount>,
    #[serde(alias = "llcOccupancy")]
    pub(super) llc_occupancy: Option<Amount>,
}

/// A number, which protobuf's JSON may put in quotes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Amount(f64);

impl Amount {
    /// Nothing in a snapshot can be negative or infinite, so such a number is no value.
    pub(super) fn get(self) -> Option<f64> {
        Some(self.0).filter(|amount| amount.is_finite() && *amount >= 0.0)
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
        text.parse().map(Amount).map_err(|_| E::invalid_value(de::Unexpected::Str(text), &self))
    }
}
