//! Traces of Mesos's `ResourceUsage` message in JSON. Unknown members are ignored.

use serde::Deserialize;

use super::census::{Census, CensusReader, Sighting};
use super::framer::Layout;
use super::messages::{self, ExecutorInfo, Id, Resource, Statistics};
use super::{Framer, Problem, Warnings};
use crate::model::ExecutorId;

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
    #[serde(borrow)]
    allocated: Option<Vec<Resource<'a>>>,
    statistics: Option<Statistics>,
}

/// `None` if the framer's object is something else.
fn parse(framer: &Framer) -> Result<Option<Snapshot<'_>>, Problem> {
    let snapshot = framer.parse::<Snapshot<'_>>()?;
    // Every member is optional, so any object at all would otherwise pass for an idle node. But
    // protobuf leaves out what is empty, so a bare `{}` is one.
    let has_known_member = snapshot.total.is_some() || snapshot.executors.is_some();
    Ok((has_known_member || !framer.value().contains(&b':')).then_some(snapshot))
}

pub(super) fn is_snapshot(framer: &Framer) -> Result<bool, Problem> {
    Ok(framer.layout() == Layout::Wrapped || parse(framer)?.is_some())
}

pub(super) struct Snapshots(pub(super) Framer);

impl CensusReader for Snapshots {
    fn next(&mut self, warnings: &mut Warnings) -> Result<Option<Census>, Problem> {
        if !self.0.advance()? {
            return Ok(None);
        }
        let start = self.0.start();
        let snapshot = parse(&self.0)?.ok_or_else(|| {
            Problem::at(start, "this is not a snapshot: it has neither `executors` nor `total`")
        })?;
        let mut census = Census::on_line(start.line);
        census.cpus = snapshot.total.as_deref().and_then(messages::cpus);
        census.may_close_loop = self.0.layout() == Layout::Sequence;
        for (number, usage) in (1_usize..).zip(snapshot.executors.iter().flatten()) {
            match usage.sighting() {
                Ok(sighting) => census.add(sighting).map_err(|cause| Problem::at(start, cause))?,
                Err(lacks) => warnings.once(
                    "nameless",
                    start.line,
                    format_args!(
                        "executor number {number} is skipped, and so is any like it: it has no `{lacks}`"
                    ),
                ),
            }
        }
        Ok(Some(census))
    }
}

impl Usage<'_> {
    /// The error is the member that it lacks.
    fn sighting(&self) -> Result<Sighting, &'static str> {
        let info = self.executor_info.as_ref().ok_or("executor_info")?;
        let name = info.executor_id.as_ref().ok_or("executor_info.executor_id")?;
        let id = ExecutorId::new(info.framework_id.as_ref().map(|id| &*id.value), &name.value);
        let allocated = self.allocated.as_deref().unwrap_or_default();
        let mut sighting = messages::sighting(id, self.statistics.as_ref());
        sighting.container_id = self.container_id.as_ref().map(|id| (*id.value).into());
        sighting.class = Some(messages::class(allocated));
        sighting.reading.allocation = messages::cpus(allocated);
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
