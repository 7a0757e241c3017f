//! Docker's ids for the containers that Mesos started with it, which name their cgroups.
//!
//! They come from Docker's own records. Its socket would tell too, but only to a caller that could
//! also do anything else with it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;

use crate::source::workloads::is_container_id;

pub(super) struct Docker {
    containers: PathBuf,
    /// By Docker's id, the Mesos container that each is, if any.
    known: BTreeMap<Arc<str>, Option<String>>,
}

#[derive(Deserialize)]
struct Record {
    #[serde(rename = "Name")]
    name: String,
}

/// From `/mesos-C`, or the older `/mesos-AGENT.C`.
fn mesos_container(name: &str) -> Option<&str> {
    name.strip_prefix("/mesos-")?.rsplit('.').next().filter(|id| is_container_id(id))
}

impl Docker {
    pub(super) fn new(root: &Path) -> Self {
        Self { containers: root.join("containers"), known: BTreeMap::new() }
    }

    /// Reads the records that are new. A host without Docker has none.
    pub(super) fn look(&mut self) {
        let mut before = std::mem::take(&mut self.known);
        for entry in fs::read_dir(&self.containers).into_iter().flatten().flatten() {
            let Some(id) = entry.file_name().to_str().map(Arc::<str>::from) else { continue };
            let read = || {
                let record = fs::read(entry.path().join("config.v2.json")).ok()?;
                let Record { name } = serde_json::from_slice(&record).ok()?;
                Some(mesos_container(&name).map(str::to_owned))
            };
            let container = before.remove(&id).or_else(read);
            self.known.extend(container.map(|container| (id, container)));
        }
    }

    pub(super) fn id_of(&self, container: &str) -> Option<Arc<str>> {
        let mut known = self.known.iter();
        known.find(|(_, it)| it.as_deref() == Some(container)).map(|(id, _)| Arc::clone(id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_name_are_known_and_an_executors_own_container_is_not_the_tasks() {
        let id = "5b8f6f1c-7a52-4f0e-9c53-0d5b1a2c3d4e";
        for (name, expected) in [
            (format!("/mesos-{id}"), Some(id)),
            (format!("/mesos-agent-S0.{id}"), Some(id)),
            (format!("/mesos-{id}.executor"), None),
            (format!("/web.{id}"), None),
        ] {
            assert_eq!(mesos_container(&name), expected, "{name}");
        }
    }
}
