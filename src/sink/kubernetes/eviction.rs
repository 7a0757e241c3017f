//! Evicts through the Eviction API, which honours disruption budgets and grace periods.

use k8s_openapi::api::core::v1::Pod;
use kube::api::PostParams;
use kube::{Api, Client};
use serde::de::IgnoredAny;
use serde_json::json;

use crate::model::Executor;
use crate::sink::evict::{Answer, Evictor, Reply};
use crate::source::kubernetes::{Failure, LABEL, LONGEST_GRACE_SECS, call, is_revocable};

/// The grace period of a kill for memory. At 0 the pod's object would go before its processes have.
const URGENT_GRACE_SECS: i64 = 1;

pub(crate) struct PodEvictor(pub(crate) Client);

impl Evictor for PodEvictor {
    fn evict(&self, executor: &Executor, reply: Reply) {
        let (client, pod) = (self.0.clone(), executor.clone());
        tokio::spawn(async move {
            let refused =
                |it: Failure| Answer::Refused { why: it.to_string(), retry_after: it.retry_after };
            let answer = evict(client, &pod, &reply).await.unwrap_or_else(refused);
            reply.send(answer);
        });
    }
}

async fn evict(client: Client, pod: &Executor, reply: &Reply) -> Result<Answer, Failure> {
    let (namespace, name) = (pod.id.framework_id().unwrap_or_default(), pod.id.executor_id());
    let (pods, uid) = (Api::<Pod>::namespaced(client, namespace), pod.container_id.as_deref());
    let deleted = || Answer::Stopping("it has been deleted already".into());
    // The watch may lag, and a label may have gone since.
    let current = call(pods.get_opt(name)).await?;
    let Some(current) = current.filter(|current| current.metadata.uid.as_deref() == uid) else {
        return Ok(deleted());
    };
    if !is_revocable(&current) {
        return Ok(Answer::refused("called off: it is no longer revocable"));
    }
    if let Some(withdrawal) = reply.withdrawal() {
        return Ok(withdrawal);
    }
    // `Api::evict` spells this key `delete_options`, which the server ignores, precondition and all.
    let mut eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        // The chart's admission policy checks the pod of an Eviction that has the label.
        "metadata": {"namespace": namespace, "name": name, "labels": {LABEL: "true"}},
        "deleteOptions": {"preconditions": {"uid": uid}},
    });
    let own_grace = current.spec.and_then(|spec| spec.termination_grace_period_seconds);
    let longest = if reply.is_urgent { URGENT_GRACE_SECS } else { LONGEST_GRACE_SECS };
    if own_grace.map_or(reply.is_urgent, |secs| secs > longest) {
        eviction["deleteOptions"]["gracePeriodSeconds"] = longest.into();
    }
    let parameters = PostParams::default();
    match call(pods.create_subresource::<_, IgnoredAny>("eviction", name, &parameters, &eviction))
        .await
    {
        Ok(_) => Ok(Answer::Stopping("the API server has accepted its eviction".into())),
        Err(Failure { status: Some(404), .. }) => Ok(deleted()),
        Err(failure @ Failure { status: None | Some(502 | 504), .. }) => {
            Ok(Answer::Failed(failure.to_string()))
        }
        Err(failure) => Err(failure),
    }
}
