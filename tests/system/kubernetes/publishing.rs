//! The slack on the node, and the limits of the account that puts it there.

use serde_json::{Value, json};

use super::node::{BURSTABLE, GUARANTEED, Node, SLACK, await_server, revocable};
use super::server::Server;
use crate::mesos::harm::{SOON, presence};
use crate::rig::{eventually, holds_within};

/// The server writes 1000 as `1k`.
fn millicpus(node: &Value) -> Option<u64> {
    node["status"]["capacity"][SLACK].as_str()?.replace('k', "000").parse().ok()
}

fn claiming(amount: u64) -> impl FnOnce(&mut Value) {
    move |pod| {
        revocable(pod);
        pod["spec"]["containers"][0]["resources"] = json!({"limits": {SLACK: amount}});
    }
}

fn capacity(amount: u64) -> Value {
    json!({"status": {"capacity": {SLACK: amount.to_string()}}})
}

pub(super) fn slack_is_published_and_never_below_what_pods_hold(server: &Server) {
    let node = Node::new(server, "offering");
    node.run(server, "web", GUARANTEED, |_| ());
    let job = node.run(server, "job", BURSTABLE, claiming(1000));
    let sidecar = node.start(&["--enforce", "--publish-every", "200ms"]);
    let published = || millicpus(&server.get("/api/v1/nodes/offering"));
    let is_offering = || published().is_some_and(|amount| (500_000..=801_000).contains(&amount));
    await_server(&sidecar, "an offer", is_offering);

    node.harm.set("latency", true);
    await_server(&sidecar, "only what is held", || published() == Some(1000));
    // What a kubelet does when it registers the node anew.
    server.ask("PATCH /api/v1/nodes/offering/status", &capacity(0));
    await_server(&sidecar, "the capacity to be mended", || published() == Some(1000));
    node.bind(server, "late", claiming(250));
    await_server(&sidecar, "room for a pod that was just bound", || published() == Some(1250));
    let writes = node.requests(server, "status");
    assert!(writes.iter().all(|it| millicpus(&it["requestObject"]) >= Some(1000)), "{writes:?}");

    node.finish(server, &job);
    presence(&sidecar, "departure", "job", "revocable");
    await_server(&sidecar, "the capacity to follow", || published() == Some(250));
    node.harm.set("latency", false);
    await_server(&sidecar, "an offer again", is_offering);
    assert!(sidecar.stop().success(), "{}", sidecar.transcript());
    assert_eq!(published(), None, "what a pod holds would be on offer once it ends");
}

pub(super) fn the_account_may_do_no_more_than_it_needs(server: &Server) {
    let node = Node::new(server, "confined");
    let (pod, _) = node.bind(server, "web", |_| ());
    server.ask("POST /api/v1/nodes", &json!({"metadata": {"name": "neighbour"}}));
    let status = |line: &str, body: &Value| server.try_as(&node.token, line, body).0;
    // Roles and admission policies take a moment to come into force.
    eventually("its own node", SOON, || {
        status("PATCH /api/v1/nodes/confined/status", &capacity(1)) == 200
    });
    assert!(
        holds_within(SOON, || status("PATCH /api/v1/nodes/neighbour/status", &capacity(1)) == 403)
    );
    for (line, body) in [
        (&*format!("DELETE {pod}"), Value::Null),
        (&format!("PATCH {pod}"), json!({})),
        ("POST /api/v1/namespaces/confined/pods", json!({})),
        ("PATCH /api/v1/nodes/confined", json!({})),
        ("GET /api/v1/secrets", Value::Null),
    ] {
        assert_eq!(status(line, &body), 403, "{line}");
    }
}
