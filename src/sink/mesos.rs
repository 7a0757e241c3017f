//! Kills through a Mesos agent's `KILL_CONTAINER`.

use std::sync::Arc;

use reqwest::StatusCode;
use serde_json::json;

use super::evict::{Answer, Evictor, Reply};
use crate::http::HttpError;
use crate::model::Executor;
use crate::source::mesos::Agent;

const SIGKILL: u8 = 9;

pub(crate) struct ContainerKiller(pub(crate) Arc<Agent>);

impl Evictor for ContainerKiller {
    fn evict(&self, executor: &Executor, reply: Reply) {
        let (agent, executor) = (Arc::clone(&self.0), executor.clone());
        tokio::spawn(async move {
            let answer = kill(&agent, &executor, &reply).await;
            reply.send(answer);
        });
    }
}

async fn kill(agent: &Agent, executor: &Executor, reply: &Reply) -> Answer {
    // The agent would kill any container that it is asked to.
    match agent.state().await {
        Ok(state) if state.grants.is_revocable(executor) => {}
        Ok(_) => {
            return Answer::refused("called off: the agent's state no longer has it as revocable");
        }
        Err(why) => return Answer::refused(format!("it cannot be checked to be revocable: {why}")),
    }
    if let Some(withdrawal) = reply.withdrawal() {
        return withdrawal;
    }
    let call = json!({
        "type": "KILL_CONTAINER",
        "kill_container": {"container_id": {"value": executor.container_id}, "signal": SIGKILL},
    });
    match agent.0.post("/api/v1", "application/json", call.to_string()).await {
        Ok(_) => Answer::Killed("the agent has sent its container SIGKILL".into()),
        // The Docker containerizer's answer.
        Err(HttpError::Status { code: StatusCode::INTERNAL_SERVER_ERROR, said })
            if said.contains("Unsupported") =>
        {
            Answer::Unsupported("the agent cannot kill a container of this kind".into())
        }
        Err(error) => Answer::Failed(format!("KILL_CONTAINER: {error}")),
    }
}
