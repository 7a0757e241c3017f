//! A Mesos agent's containers, by polling: `/containers` for usage, and `/state` for who is revocable.

mod docker;
mod inventory;
mod state;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use reqwest::StatusCode;
use serde::Deserialize;
use tokio::sync::watch;
use tokio::time::MissedTickBehavior;
use tracing::{info, warn};

use self::docker::Docker;
use self::inventory::Inventory;
pub(crate) use self::state::State;
use super::workloads::Listings;
use crate::http::{Client, HttpError};
use crate::model::Text;
use crate::trace::Observation;
use crate::trace::agent::Container;

/// Each poll makes the agent read every container's statistics.
const LEAST_INTERVAL: Duration = Duration::from_millis(100);

/// One agent's endpoints. An error starts with the path that was asked for.
pub(crate) struct Agent(pub(crate) Client);

fn decode<'a, T: Deserialize<'a>>(path: &str, body: &'a [u8]) -> Result<T, String> {
    serde_json::from_slice(body).map_err(|error| {
        let cause: String = error.to_string().chars().take(200).collect();
        format!("{path}: its answer is not a Mesos agent's: {}", Text(&cause))
    })
}

impl Agent {
    async fn get(&self, path: &str) -> Result<Bytes, String> {
        self.0.get(path, "application/json").await.map_err(|error| {
            let hint = match &error {
                HttpError::Status { code: StatusCode::UNAUTHORIZED, .. } => "; check --mesos-login",
                HttpError::Status { code: StatusCode::NOT_FOUND, .. } => {
                    "; is that an agent's address?"
                }
                _ => "",
            };
            format!("{path}: {error}{hint}")
        })
    }

    pub(crate) async fn state(&self) -> Result<State, String> {
        State::decode(&self.get("/state").await?)
    }

    /// Only executors' own containers.
    async fn containers(&self) -> Result<Vec<Observation>, String> {
        let body = self.get("/containers").await?;
        let entries: Vec<Container> = decode("/containers", &body)?;
        Ok(entries.iter().filter_map(Container::observation).collect())
    }
}

/// Starts to poll. Needs a tokio runtime.
pub(crate) fn poll(agent: Arc<Agent>, interval: Duration, docker_root: PathBuf) -> Listings {
    let (listings, listed) = watch::channel(None);
    tokio::spawn(async move {
        let mut ticks = tokio::time::interval(interval.max(LEAST_INTERVAL));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut inventory, mut docker, mut complaint) =
            (Inventory::default(), Docker::new(&docker_root), None);
        loop {
            ticks.tick().await;
            let result = refresh(&agent, &mut inventory, &mut docker).await;
            if result.is_err() {
                inventory.miss(Instant::now());
            }
            listings.send_replace(Some(Arc::new(inventory.listing())));
            match (&result, &complaint) {
                (Err(why), said) if said.as_ref() != Some(why) => {
                    warn!(
                        "no data from the Mesos agent, which does not count as an idle one: {why}"
                    );
                }
                (Ok(()), Some(_)) => info!("the Mesos agent gives data again"),
                _ => {}
            }
            complaint = result.err();
        }
    });
    listed
}

async fn refresh(
    agent: &Agent,
    inventory: &mut Inventory,
    docker: &mut Docker,
) -> Result<(), String> {
    let observations = agent.containers().await?;
    // Fetched second, so that it knows of every container that was listed.
    if inventory.needs_state(&observations, Instant::now()) {
        inventory.take_state(agent.state().await?, Instant::now());
        docker.look();
    }
    if observations.is_empty() {
        return Err(
            "/containers: the list is empty, as it also is for a login that may view none".into()
        );
    }
    inventory.take(observations, |container| docker.id_of(container), Instant::now());
    Ok(())
}
