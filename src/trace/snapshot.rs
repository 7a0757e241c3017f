//! Traces of Mesos's `ResourceUsage` message in JSON. Unknown members are ignored.

use serde::Deserialize;

use super::error::{Result, Warnings};
use super::json::JsonReader;
use super::messages::{self, Id, Resource, Statistics};
use super::scrape::{Observation, Scrape, ScrapeReader};
use crate::model::ExecutorId;

#[derive(Debug, Deserialize)]
#[serde(expecting = "a snapshot")]
struct Snapshot {
    total: Option<Vec<Resource>>,
    executors: Option<Vec<Usage>>,
}

#[derive(Debug, Deserialize)]
#[serde(expecting = "an executor")]
struct Usage {
    #[serde(alias = "executorinfo")]
    executor_info: Option<ExecutorInfo>,
    #[serde(alias = "containerid")]
    container_id: Option<Id>,
    allocated: Option<Vec<Resource>>,
    statistics: Option<Statistics>,
}

#[derive(Debug, Deserialize)]
#[serde(expecting = "an `executor_info` object")]
struct ExecutorInfo {
    #[serde(alias = "executorid")]
    executor_id: Option<Id>,
    #[serde(alias = "frameworkid")]
    framework_id: Option<Id>,
}

impl Usage {
    /// The error is the member that it lacks.
    fn observation(&self) -> Result<Observation, &'static str> {
        let info = self.executor_info.as_ref().ok_or("executor_info")?;
        let name = info.executor_id.as_ref().ok_or("executor_info.executor_id")?;
        let id = ExecutorId::new(info.framework_id.as_ref().map(|id| &*id.value), &name.value);
        let allocated = self.allocated.as_deref().unwrap_or_default();
        let mut observation = messages::observation(id, self.statistics.as_ref());
        observation.container_id = self.container_id.as_ref().map(|id| (*id.value).into());
        observation.class = Some(messages::class(allocated));
        observation.reading.allocation = messages::cpus(allocated);
        Ok(observation)
    }
}

pub(super) struct Snapshots(pub(super) JsonReader);

/// Goes into the list of Serenity's `{"resource_usage": […]}`, if that is the current object.
fn enter_wrapper(json: &mut JsonReader) -> Result<bool> {
    let keys = ["executors", "resource_usage", "resourceusage"];
    Ok(!json.is_in_list()
        && json.find_key(&keys)?.is_some_and(|key| key != "executors")
        && json.enter_list()?)
}

impl ScrapeReader for Snapshots {
    fn next(&mut self, warnings: &mut Warnings) -> Result<Option<Scrape>> {
        let json = &mut self.0;
        let Snapshot { total, executors } = loop {
            if !json.next_object()? {
                return Ok(None);
            } else if !enter_wrapper(json)? {
                break json.parse()?;
            }
        };
        // Every member is optional, so any object at all would otherwise pass for an idle node. But
        // protobuf leaves out what is empty, so a bare `{}` is one.
        if total.is_none() && executors.is_none() && json.text().contains(&b':') {
            return Err(
                json.error("this is not a snapshot: it has neither `executors` nor `total`")
            );
        }
        let (mut scrape, executors) = (Scrape::at(json.line()), executors.unwrap_or_default());
        scrape.cpus = total.as_deref().and_then(messages::cpus);
        scrape.may_close_loop = !json.is_in_list();
        scrape.observations.reserve(executors.len());
        for (number, usage) in (1..).zip(&executors) {
            match usage.observation() {
                Ok(observation) => scrape.add(observation, scrape.line)?,
                Err(lacks) => {
                    let cause = format_args!(
                        "executor number {number} is skipped, and so is any like it: it has no `{lacks}`"
                    );
                    warnings.once("nameless", scrape.line, cause);
                }
            }
        }
        Ok(Some(scrape))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn revocable_false_is_refused_and_not_taken_for_true() {
        let text = r#"{"executors":[{"allocated":[{"name":"cpus","revocable":false}]}]}"#;
        assert!(serde_json::from_str::<Snapshot>(text).is_err());
    }
}
