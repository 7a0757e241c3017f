//! Traces of Mesos's `ResourceUsage` message in JSON. Unknown members are ignored.

use serde::{Deserialize, Deserializer};

use super::census::{Census, CensusReader, Sighting};
use super::framer::{FromJson, Json, Layout, Piece};
use super::messages::{self, ExecutorInfo, Id, Listing, Resource, Statistics};
use super::{Framer, Problem, Warnings};
use crate::model::{Class, Cpus, ExecutorId};

#[derive(Debug, Deserialize)]
#[serde(expecting = "a snapshot")]
struct Snapshot<'a> {
    #[serde(borrow)]
    total: Option<Vec<Resource<'a>>>,
    #[serde(borrow)]
    executors: Option<Vec<Usage<'a>>>,
}

#[derive(Debug, Deserialize)]
#[serde(expecting = "an executor")]
struct Usage<'a> {
    #[serde(borrow, alias = "executorinfo")]
    executor_info: Option<ExecutorInfo<'a>>,
    #[serde(borrow, alias = "containerid")]
    container_id: Option<Id<'a>>,
    allocated: Option<Allocated>,
    statistics: Option<Statistics>,
}

/// What an executor's resources come to.
#[derive(Clone, Copy, Debug)]
struct Allocated {
    class: Class,
    cpus: Option<Cpus>,
}

impl Allocated {
    fn of(resources: &[Resource<'_>]) -> Self {
        Self { class: messages::class(resources), cpus: messages::cpus(resources) }
    }
}

impl<'de> Deserialize<'de> for Allocated {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::of(&Vec::deserialize(deserializer)?))
    }
}

/// `None` if the object is no snapshot.
impl FromJson for Option<Listing> {
    fn from_json<'a, J: Json<'a>>(json: &mut J) -> Result<Self, J::Error> {
        let Snapshot { total, executors } = json.read()?;
        // Every member is optional, so any object at all would otherwise pass for an idle node. But
        // protobuf leaves out what is empty, so a bare `{}` is one.
        if total.is_none() && executors.is_none() && json.text().contains(&b':') {
            return Ok(None);
        }
        let mut listing = Listing::of(executors.unwrap_or_default().iter().map(Usage::sighting));
        listing.census.cpus = total.as_deref().and_then(messages::cpus);
        Ok(Some(listing))
    }
}

pub(super) fn is_snapshot(mut framer: &Framer) -> Result<bool, Problem> {
    Ok(framer.layout() == Layout::Wrapped || Option::<Listing>::from_json(&mut framer)?.is_some())
}

pub(super) struct Snapshots(pub(super) Framer);

impl CensusReader for Snapshots {
    fn next(&mut self, warnings: &mut Warnings) -> Result<Option<Census>, Problem> {
        let listing: Option<Listing> = loop {
            match self.0.next_as()? {
                Piece::Object(listing) => break listing,
                Piece::ListEnd { .. } => {}
                Piece::End => return Ok(None),
            }
        };
        let start = self.0.start();
        let Listing { census, nameless, refusal } = listing.ok_or_else(|| {
            Problem::at(start, "this is not a snapshot: it has neither `executors` nor `total`")
        })?;
        if let Some((number, lacks)) = nameless {
            let cause = format_args!(
                "executor number {number} is skipped, and so is any like it: it has no `{lacks}`"
            );
            warnings.once("nameless", start.line, cause);
        }
        if let Some(cause) = refusal {
            return Err(Problem::at(start, cause));
        }
        let may_close_loop = self.0.layout() == Layout::Sequence;
        Ok(Some(Census { line: start.line, may_close_loop, ..census }))
    }
}

impl Usage<'_> {
    /// The error is the member that it lacks.
    #[inline(always)]
    fn sighting(&self) -> Result<Sighting, &'static str> {
        let info = self.executor_info.as_ref().ok_or("executor_info")?;
        let name = info.executor_id.as_ref().ok_or("executor_info.executor_id")?;
        let id = ExecutorId::new(info.framework_id.as_ref().map(|id| &*id.value), &name.value);
        let allocated = self.allocated.unwrap_or_else(|| Allocated::of(&[]));
        let mut sighting = messages::sighting(id, self.statistics.as_ref());
        sighting.container_id = self.container_id.as_ref().map(|id| (*id.value).into());
        sighting.class = Some(allocated.class);
        sighting.reading.allocation = allocated.cpus;
        Ok(sighting)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn revocable_false_is_refused_and_not_taken_for_true() {
        let text = r#"{"executors":[{"allocated":[{"name":"cpus","revocable":false}]}]}"#;
        assert!(serde_json::from_str::<Snapshot<'_>>(text).is_err());
    }
}
