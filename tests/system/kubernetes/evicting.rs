//! The Eviction API: when it refuses, when it takes its time, and when it is not there.

use serde_json::{Value, json};

use super::node::{BURSTABLE, GUARANTEED, Node, Pod, await_server, revocable};
use super::server::Server;
use crate::mesos::harm::{SOON, events, logged, outcome, presence};
use crate::outside::support::{address_of, metric};
use crate::rig::Quota;
use crate::scene::{assert_replays_equal, let_samples_pass};

fn is_throttled(pod: &Pod) -> bool {
    pod.cgroup.quota() != Quota::UNLIMITED || pod.container.quota() != Quota::UNLIMITED
}

pub(super) fn a_disruption_budget_holds_and_one_pod_goes_at_a_time(server: &Server) {
    let node = Node::new(server, "budgeted");
    let web = node.run(server, "web", GUARANTEED, |_| ());
    let job = node.run(server, "job", BURSTABLE, revocable);
    let budgets = "/apis/policy/v1/namespaces/budgeted/poddisruptionbudgets";
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "job"}}});
    server
        .ask(&format!("POST {budgets}"), &json!({"metadata": {"name": "keep-one"}, "spec": spec}));
    let allow = |count: u32| {
        let status = json!({
            "observedGeneration": 1, "disruptionsAllowed": count,
            "currentHealthy": 1 + count, "desiredHealthy": 1, "expectedPods": 1 + count,
        });
        server.ask(&format!("PATCH {budgets}/keep-one/status"), &json!({"status": status}));
    };
    allow(0);
    let recording = node.harm.path("recording");
    let sidecar = node.start(&["--enforce", "--record", &recording]);
    node.harm.set("latency", true);
    outcome(&sidecar, "throttle done", "job", "");

    node.harm.set("errors", true);
    let first = outcome(&sidecar, "kill failed", "job", "not asked again for 2s");
    let detail = first["detail"].as_str().unwrap();
    assert!(detail.contains("429") && detail.contains("keep-one"), "{detail}");
    let second = outcome(&sidecar, "kill failed", "job", "not asked again for 4s");
    assert!(second["time"].as_f64().unwrap() >= first["time"].as_f64().unwrap() + 2.0);
    assert!(job.process.is_alive() && is_throttled(&job) && !job.is_terminating(server));

    allow(1);
    outcome(&sidecar, "kill done", "job", "accepted");
    assert!(job.is_terminating(server));
    // It is younger, and so would be the first choice.
    let next = node.run(server, "next", BURSTABLE, revocable);
    presence(&sidecar, "arrival", "next", "revocable");
    let_samples_pass(&sidecar, 10);
    assert!(job.process.is_alive() && !next.is_terminating(server));
    assert!(!is_throttled(&job), "stopping takes CPU time");

    // One that somebody else deletes is waited for as well.
    node.harm.set("errors", false);
    sidecar.eventually("the harm to end", SOON, || {
        let index = |event: &Value| event["index"].as_u64().unwrap();
        let harm =
            events(&sidecar, "contention").into_iter().rfind(|it| it["detector"] == "failing");
        events(&sidecar, "estimate").last().map(index) > harm.map(|harm| index(&harm) + 1)
    });
    let last = node.run(server, "last", BURSTABLE, revocable);
    server.ask(&format!("DELETE {}?gracePeriodSeconds=300", next.path), &Value::Null);
    node.finish(server, &job);
    // A later change from the same watch shows that the deletion has been heard of.
    node.run(server, "witness", GUARANTEED, |_| ());
    presence(&sidecar, "arrival", "witness", "production");
    node.harm.set("errors", true);
    logged(&sidecar, "the eviction of last (budgeted) waits: next (budgeted) is terminating");
    assert!(!last.is_terminating(server));
    node.finish(server, &next);
    outcome(&sidecar, "kill done", "last", "accepted");

    assert_replays_equal(&sidecar, &recording);
    assert!(web.process.is_alive() && last.process.is_alive() && !is_throttled(&last));
    let evictions = node.requests(server, "eviction");
    let of = |it: &Value| it["requestObject"]["deleteOptions"]["preconditions"]["uid"].clone();
    let accepted = evictions.iter().filter(|it| it["responseStatus"]["code"] != 429);
    assert_eq!(accepted.map(of).collect::<Vec<_>>(), [job.uid, last.uid]);
    assert_eq!(
        (node.events(server, "Evicting").len(), node.events(server, "EvictionFailed").len()),
        (2, 1)
    );
}

pub(super) fn protection_outlasts_the_api_server(server: &Server) {
    let node = Node::new(server, "cut-off");
    node.run(server, "web", GUARANTEED, |_| ());
    let job = node.run(server, "job", BURSTABLE, revocable);
    let sidecar = node.start(&["--enforce"]);
    outcome(&sidecar, "demote done", "job", "");
    sidecar
        .eventually("the list to be kept", SOON, || sidecar.state_dir().join("pods.json").exists());

    server.bring_down();
    logged(&sidecar, "protection goes on with the last list");
    node.harm.set("latency", true);
    outcome(&sidecar, "throttle done", "job", "");
    sidecar.kill_with_watchers();
    sidecar.wait_for_exit(SOON);

    let sidecar = node.start(&["--enforce", "--listen=127.0.0.1:0"]);
    let health = || {
        ["slackwater_api_server_up", "slackwater_pod_list_age_seconds"]
            .map(|it| metric(address_of(&sidecar), it))
    };
    logged(&sidecar, "left by an earlier run: restored");
    outcome(&sidecar, "throttle done", "job", "");
    node.harm.set("errors", true);
    outcome(&sidecar, "kill failed", "job", "out of reach");
    node.harm.set("errors", false);
    assert!(job.process.is_alive() && is_throttled(&job));

    assert!(matches!(health(), [Some(0.0), Some(age)] if age > 0.0));

    server.bring_up();
    node.run(server, "late", GUARANTEED, |_| ());
    presence(&sidecar, "arrival", "late", "production");
    await_server(&sidecar, "a current list", || health() == [Some(1.0), Some(0.0)]);
    node.harm.set("errors", true);
    await_server(&sidecar, "the eviction", || job.is_terminating(server));
    assert!(sidecar.stop().success(), "{}", sidecar.transcript());
    // Held back while the server was away.
    assert_eq!(node.events(server, "Throttling").len(), 1);
    assert!(
        !sidecar.stderr().contains("ERROR"),
        "the client logs each retry: {}",
        sidecar.stderr()
    );
}
