//! What the chart's admission policies refuse, and what they let through.

use serde_json::{Value, json};

use super::chart::{Chart, LEASES};
use super::node::{LABEL, SLACK, revocable};
use super::server::ADMIN;
use crate::mesos::harm::SOON;
use crate::rig::holds_within;

/// Waits for a dry run to be refused with `refusal`, or to pass if that is empty. The policies, and
/// the pods that they look at, reach admission a moment after they are stored.
#[track_caller]
fn expect(chart: &Chart<'_>, token: &str, line: &str, body: &Value, refusal: &str) {
    let mut answer = Default::default();
    let is_as_wanted = holds_within(SOON, || {
        answer = chart.server.try_as(token, &format!("{line}?dryRun=All"), body);
        match refusal {
            "" => (200..300).contains(&answer.0),
            _ => answer.0 == 403 && answer.1["message"].as_str().unwrap().contains(refusal),
        }
    });
    assert!(is_as_wanted, "{line} {body}: {answer:?}");
}

pub(super) fn a_pod_that_asks_for_slack_must_be_revocable(chart: &Chart<'_>) {
    let node = chart.node("admitting");
    let container = |resource: &str, amount: u32| json!([{"name": "c", "image": "none", "resources": {"limits": {resource: amount}}}]);
    let plain = json!([{"name": "main", "image": "none"}]);
    let asking = json!({"containers": container(SLACK, 500)});
    let critical =
        json!({"containers": container(SLACK, 500), "priorityClassName": "system-node-critical"});
    let (unlabelled, exempt) = ("needs the label", "never revocable");
    for (namespace, label, spec, refusal) in [
        (node.name, None, &asking, unlabelled),
        (node.name, Some("yes"), &asking, unlabelled),
        (
            node.name,
            None,
            &json!({"containers": container("slackwater/mebibytes", 64)}),
            unlabelled,
        ),
        (
            node.name,
            None,
            &json!({"containers": plain, "initContainers": container(SLACK, 1)}),
            unlabelled,
        ),
        ("kube-system", Some("true"), &asking, exempt),
        (node.name, Some("true"), &critical, exempt),
        (node.name, Some("true"), &asking, ""),
        (node.name, None, &json!({"containers": plain}), ""),
        (node.name, None, &json!({"containers": container(SLACK, 0)}), ""),
        (node.name, None, &json!({"containers": container("cpu", 1)}), ""),
    ] {
        let labels = label.map(|value| json!({LABEL: value}));
        let pod = json!({"metadata": {"name": "p", "labels": labels}, "spec": spec});
        expect(chart, ADMIN, &format!("POST /api/v1/namespaces/{namespace}/pods"), &pod, refusal);
    }
    let (holder, _) = node.bind(chart.server, "holder", |pod| {
        revocable(pod);
        pod["spec"]["containers"] = container(SLACK, 500);
    });
    let (plain, _) = node.bind(chart.server, "plain", revocable);
    let unlabel = json!({"metadata": {"labels": {LABEL: null}}});
    expect(chart, ADMIN, &format!("PATCH {holder}"), &unlabel, unlabelled);
    expect(chart, ADMIN, &format!("PATCH {plain}"), &unlabel, "");
}

pub(super) fn the_account_is_confined_to_its_node_and_to_revocable_pods(chart: &Chart<'_>) {
    let (server, node) = (chart.server, chart.node("fenced"));
    chart.abandon("next-door", Some("2999-01-01T00:00:00.000000Z"));
    let (web, _) = node.bind(server, "web", |_| ());
    let (job, _) = node.bind(server, "job", revocable);
    let (elsewhere, _) = node.bind(server, "elsewhere", |pod| {
        revocable(pod);
        pod["spec"]["nodeName"] = "next-door".into();
    });
    let evict = |token: &str, pod: &str, labels: Value, refusal| {
        let metadata = json!({"name": pod.rsplit('/').next(), "labels": labels});
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata});
        expect(chart, token, &format!("POST {pod}/eviction"), &eviction, refusal);
    };
    evict(&node.token, &web, json!({LABEL: "true"}), "only revocable pods");
    evict(&node.token, &web, json!({}), "must label its evictions");
    evict(&node.token, &elsewhere, json!({LABEL: "true"}), "only from the node");
    evict(&node.token, &job, json!({LABEL: "true"}), "");
    evict(ADMIN, &web, json!({}), "");

    let capacity = |name: &str| json!({"status": {"capacity": {name: "1"}}});
    let lease = |name: &str| json!({"metadata": {"name": name}});
    let event = |host: &str| {
        let source = json!({"component": "slackwater", "host": host});
        json!({"metadata": {"name": "e"}, "involvedObject": {"namespace": "fenced"}, "source": source})
    };
    let (own, events) =
        ("PATCH /api/v1/nodes/fenced/status", "POST /api/v1/namespaces/fenced/events");
    let (offer_only, denied) = ("nothing of a node but its offer", "is forbidden: User");
    let not_ready = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    for (line, body, refusal) in [
        ("PATCH /api/v1/nodes/next-door/status", capacity(SLACK), "only the node"),
        (own, capacity("cpu"), offer_only),
        (own, json!({"metadata": {"labels": {"slackwater/mode": "enforce"}}}), offer_only),
        (own, not_ready, offer_only),
        (own, capacity(SLACK), ""),
        (&format!("POST {LEASES}"), lease("another"), "only the Lease"),
        (&format!("PATCH {LEASES}/next-door"), json!({}), "only the Lease"),
        (&format!("DELETE {LEASES}/next-door"), Value::Null, "only the Lease"),
        (&format!("POST {LEASES}"), lease("fenced"), ""),
        (events, event("next-door"), "only its own Events"),
        (events, event("fenced"), ""),
        (&format!("DELETE {job}"), Value::Null, denied),
        (&format!("PATCH {web}"), json!({}), denied),
        ("PATCH /api/v1/namespaces/fleet/configmaps/slackwater-policy", json!({}), denied),
        ("GET /api/v1/namespaces/fleet/secrets", Value::Null, denied),
    ] {
        expect(chart, &node.token, line, &body, refusal);
    }
}
