//! An offer must not outlive its sidecar. A Lease vouches for it, and whoever finds the sidecar gone
//! takes both away.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::sleep;
use tracing::{info, warn};

use crate::model::Text;
use crate::source::kubernetes::{Failure, SLACK, call};

/// Tells our Leases from others in the namespace.
pub(super) const LABEL: (&str, &str) = ("app.kubernetes.io/name", "slackwater");
/// Long, since each renewal is a write to etcd, and the janitor sees to a sidecar that is killed.
const DURATION: Duration = Duration::from_secs(300);
const RENEW_EVERY: Duration = Duration::from_secs(100);
const RETRY_AFTER: Duration = Duration::from_secs(15);

/// The offer on one node.
#[derive(Clone)]
pub(crate) struct OfferLease {
    pub(super) client: Client,
    pub(super) node: String,
    /// Where the Lease is. A sidecar outside a fleet has no right to one.
    namespace: Option<String>,
}

/// What is not there has been removed.
pub(super) fn unless_gone<T>(result: Result<T, Failure>) -> Result<(), Failure> {
    result.map(drop).or_else(|it| if it.status == Some(404) { Ok(()) } else { Err(it) })
}

pub(super) fn has_run_out(lease: &Lease, now: SystemTime) -> bool {
    let end = || {
        let spec = lease.spec.as_ref()?;
        let duration = Duration::from_secs(spec.lease_duration_seconds?.try_into().ok()?);
        SystemTime::from(spec.renew_time.as_ref()?.0).checked_add(duration)
    };
    end().is_none_or(|end| end < now)
}

impl OfferLease {
    pub(crate) fn new(client: &Client, node: &str, namespace: Option<&str>) -> Self {
        Self { client: client.clone(), node: node.into(), namespace: namespace.map(Into::into) }
    }

    fn leases(&self) -> Option<Api<Lease>> {
        Some(Api::namespaced(self.client.clone(), self.namespace.as_deref()?))
    }

    pub(super) async fn renew(&self) -> Result<(), Failure> {
        let Some(leases) = self.leases() else { return Ok(()) };
        let lease = Patch::Apply(json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": self.node, "labels": {LABEL.0: LABEL.1}},
            "spec": {
                "holderIdentity": self.node,
                "leaseDurationSeconds": DURATION.as_secs(),
                "renewTime": humantime::format_rfc3339_micros(SystemTime::now()).to_string(),
            },
        }));
        let parameters = PatchParams::apply("slackwater").force();
        call(leases.patch(&self.node, &parameters, &lease)).await.map(drop)
    }

    /// Renews the Lease for as long as the loop notifies `samples`.
    pub(crate) async fn keep(self, samples: Arc<Notify>) {
        let mut is_failing = false;
        loop {
            samples.notified().await;
            let renewed = self.renew().await;
            match (&renewed, std::mem::replace(&mut is_failing, renewed.is_err())) {
                (Err(failure), false) => warn!("the offer's Lease cannot be renewed: {failure}"),
                (Ok(()), true) => info!("the offer's Lease is renewed again"),
                _ => {}
            }
            sleep(if is_failing { RETRY_AFTER } else { RENEW_EVERY }).await;
        }
    }

    /// Takes the resources off the node, and then deletes `lease` unless it has been renewed since.
    ///
    /// A capacity of what pods hold would be on offer once they end, and a kubelet that restarts
    /// turns them out of a smaller one. It overlooks a resource that is absent.
    pub(super) async fn remove(&self, lease: Option<&Lease>) -> Result<(), Failure> {
        let absent = Value::from_iter(SLACK.map(|resource| (resource, Value::Null)));
        let patch = Patch::Merge(json!({"status": {"capacity": absent, "allocatable": absent}}));
        let nodes = Api::<Node>::all(self.client.clone());
        unless_gone(call(nodes.patch_status(&self.node, &PatchParams::default(), &patch)).await)?;
        let Some((leases, lease)) = self.leases().zip(lease) else { return Ok(()) };
        let unchanged = Preconditions { resource_version: lease.resource_version(), uid: None };
        let parameters = DeleteParams::default().preconditions(unchanged);
        match call(leases.delete(&self.node, &parameters)).await {
            Err(Failure { status: Some(409), .. }) => Ok(()),
            deleted => unless_gone(deleted),
        }
    }

    /// One try, which is called off if the Lease may by now be that of a sidecar that is running.
    async fn try_withdraw(&self, is_orphaned: impl Fn() -> bool) -> Result<(), Failure> {
        let lease = match self.leases() {
            Some(leases) => call(leases.get_opt(&self.node)).await?,
            None => None,
        };
        if is_orphaned() { self.remove(lease.as_ref()).await } else { Ok(()) }
    }

    fn say_stuck(&self, failure: &Failure, outlook: &str) {
        warn!("any offer stays on node {} {outlook}: {failure}", Text(&self.node));
    }

    /// For a process that is about to end.
    pub(crate) async fn withdraw(&self) {
        if let Err(failure) = self.try_withdraw(|| true).await {
            self.say_stuck(&failure, "for now");
        }
    }

    /// Tries until it is done, or `is_orphaned` no longer holds.
    pub(crate) async fn withdraw_while(&self, is_orphaned: impl Fn() -> bool) {
        let mut has_warned = false;
        while is_orphaned()
            && let Err(failure) = self.try_withdraw(&is_orphaned).await
        {
            if !std::mem::replace(&mut has_warned, true) {
                self.say_stuck(&failure, "until another try succeeds");
            }
            sleep(RETRY_AFTER).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_runs_out_at_its_end_and_one_without_an_end_vouches_for_nothing() {
        let has_run_out_at = |spec, secs| {
            let lease = serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
            has_run_out(&lease, SystemTime::UNIX_EPOCH + Duration::from_secs(secs))
        };
        let renewed = "1970-01-01T00:01:00.000000Z";
        let spec = |duration: i32| json!({"renewTime": renewed, "leaseDurationSeconds": duration});
        assert_eq!([0, 360, 361].map(|now| has_run_out_at(spec(300), now)), [false, false, true]);
        assert!(has_run_out_at(spec(-1), 0) && has_run_out_at(json!({"renewTime": renewed}), 0));
    }
}
