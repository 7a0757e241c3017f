//! Counts each node's calls in the API server's audit log.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::chart::Chart;
use super::node::{BURSTABLE, GUARANTEED, Node, revocable};
use super::server::Server;
use crate::rig::Sandbox;

/// What a node calls as it starts is counted apart.
const START: Duration = Duration::from_secs(20);
/// One whole watch and three renewals of the Lease.
const WINDOW: Duration = Duration::from_secs(300);
const JOBS: usize = 10;

fn calls(server: &Server, node: &Node) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    for request in server.requests_from(node.name) {
        // A watch is logged as it starts, and again as it ends.
        if (request["verb"] == "watch") == (request["stage"] == "ResponseStarted") {
            let about = &request["objectRef"];
            let words = [&request["verb"], &about["resource"], &about["subresource"]];
            let kind = Vec::from_iter(words.into_iter().filter_map(Value::as_str)).join(" ");
            *counts.entry(kind).or_default() += 1;
        }
    }
    counts
}

/// The contended node is harmed for 20 s of each minute. Its jobs are throttled then, and one is
/// evicted and replaced.
pub(super) fn count() {
    let _controllers = Sandbox::new();
    let server = &Server::start();
    let chart = Chart::install(server);
    let nodes = ["observing", "calm", "contended"].map(|name| chart.node(name));
    server.ask(
        "PATCH /api/v1/nodes/observing",
        &json!({"metadata": {"labels": {"slackwater/mode": "observe"}}}),
    );
    let job = |node: &Node, number: usize| {
        node.run(server, &format!("job-{number}"), BURSTABLE, |pod| {
            revocable(pod);
            pod["spec"]["containers"][0]["resources"] =
                json!({"limits": {"slackwater/millicpus": 500}});
        })
    };
    let mut jobs = Vec::new();
    for (node, service) in nodes.iter().zip(["api", "api", "web"]) {
        node.run(server, service, GUARANTEED, |pod| {
            pod["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": "1"}});
        });
        jobs = Vec::from_iter((0..JOBS).map(|number| job(node, number)));
    }
    let sidecars = nodes.each_ref().map(|node| {
        chart.run("containers", node, |command| {
            command.args(["--output=json", "--cgroup-root", &node.sandbox.id("")]);
            command.args(["--set=source.interval=200ms", "--set=source.sweep_interval=1s"]);
        })
    });
    sleep(START);
    assert!(chart.has_lease("contended"), "{}", sidecars[2].stderr());
    let (at_start, began) = (nodes.each_ref().map(|node| calls(server, node)), Instant::now());
    let mut evictions = 0;
    while began.elapsed() < WINDOW {
        let elapsed = began.elapsed().as_secs();
        chart.harm.set("latency", elapsed % 60 < 20);
        chart.harm.set("errors", elapsed % 60 >= 10 && evictions <= elapsed / 60);
        if let Some(index) = jobs.iter().rposition(|job| job.is_terminating(server)) {
            chart.harm.set("errors", false);
            sleep(Duration::from_secs(1));
            nodes[2].finish(server, &jobs.remove(index));
            jobs.push(job(&nodes[2], JOBS + evictions as usize));
            evictions += 1;
        }
        sleep(Duration::from_secs(1));
    }
    assert!(evictions >= WINDOW.as_secs() / 60, "{}", sidecars[2].stderr());
    let mut totals = Vec::new();
    for (node, at_start) in nodes.iter().zip(at_start) {
        let mut hourly = calls(server, node);
        for (kind, count) in &mut hourly {
            *count = (*count - at_start.get(kind).unwrap_or(&0)) * 3600 / WINDOW.as_secs();
        }
        hourly.retain(|_, count| *count > 0);
        let total: u64 = hourly.values().sum();
        eprintln!("\n{}: {total} calls an hour {hourly:?}, after {at_start:?}", node.name);
        totals.push(total);
    }
    // Three watches; then the Lease and the offer; then the budget of Events, and the evictions.
    assert!(totals[0] == 36 && totals[1] <= 200 && totals[2] <= 1500, "{totals:?}");
    assert!(sidecars.iter().all(|it| !it.stderr().contains("out of reach")), "a watch fell silent");
}
