//! What is used of an agent's `/state`.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::decode;
use crate::trace::agent::{Content, Grants, Reply};

pub(crate) struct State {
    pub(crate) grants: Grants,
    /// Containers that are over. Absence proves nothing, since ACLs hide things silently.
    pub(super) ended: BTreeSet<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct History {
    frameworks: Vec<Framework>,
    completed_frameworks: Vec<Framework>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Framework {
    completed_executors: Vec<Ended>,
}

#[derive(Deserialize)]
struct Ended {
    container: Option<String>,
}

impl State {
    pub(super) fn decode(body: &[u8]) -> Result<Self, String> {
        let grants = match decode::<Reply>("/state", body)?.content() {
            Content::State(grants) => grants,
            Content::MasterState => {
                return Err("/state: this is a master; an agent's port is 5051 by default".into());
            }
            Content::Usage(_) | Content::Unknown => {
                return Err("/state: it has no `frameworks`".into());
            }
        };
        let History { frameworks, completed_frameworks } = decode("/state", body)?;
        let frameworks = frameworks.into_iter().chain(completed_frameworks);
        let executors = frameworks.flat_map(|it| it.completed_executors);
        Ok(Self { grants, ended: executors.filter_map(|executor| executor.container).collect() })
    }
}
