//! The stated limits, and that one client cannot hold up the others.

use serde_json::{Value, json};

use crate::rig::wire::with;
use crate::rig::{Api, BINARY, Connection, SCHEDULER, Scheduler, Site, eventually};

const LARGEST_BODY: usize = 4 << 20;

#[test]
fn bodies_nesting_and_heads_beyond_their_limits_are_refused() {
    let site = Site::new();
    let cluster = site.cluster(&[]);
    let health = json!({"type": "GET_HEALTH"});
    let padded = |size: usize| health.to_string() + &" ".repeat(size - health.to_string().len());
    let nested = |depth| {
        format!(r#"{{"type":"GET_HEALTH","x":{}{}}}"#, "[".repeat(depth), "]".repeat(depth))
    };
    for api in [&*cluster, &cluster.agents[0]] {
        let post = || api.post("/api/v1", &health);
        assert_eq!(post().body(padded(LARGEST_BODY)).status(), 200);
        assert_eq!(post().body(padded(LARGEST_BODY + 1)).chunked(1 << 16).status(), 413);
        assert_eq!([100, 100_000].map(|depth| post().body(nested(depth)).status()), [200, 400]);
        let with_head = |size| post().header("X-Padding", "x".repeat(size)).status();
        assert_eq!([32 << 10, 256 << 10].map(with_head), [200, 431]);
    }
    for (api, path) in [(&*cluster, SCHEDULER), (&cluster.agents[0], "/api/v1/executor")] {
        // The body is never sent, so the refusal cannot have waited for it.
        assert_eq!(
            api.post(path, &health).header("Content-Length", LARGEST_BODY + 1).status(),
            413
        );
    }
}

#[test]
fn connections_beyond_half_the_descriptors_are_turned_away_and_the_rest_are_served() {
    let site = Site::new();
    let mut command = site.command("prlimit");
    command.args(["--nofile=128", BINARY, "master", "--output", "json", "--work-dir", "master"]);
    let program = site.start(command.args(["--listen", &format!("{}:0", site.ip)]));
    let master = Api::at(program.event("listening")["master"].as_str().unwrap().parse().unwrap());
    let state = master.request("GET", "/state");
    let mut held: Vec<_> = (0..64).map(|_| state.open()).collect();
    assert!(held.iter().all(|(response, _)| response.status == 200));
    assert_eq!(Connection::to(master.address).response().expect(503).body, "too many connections");
    held[0].1.exchange(&state).expect(200);
    held.pop();
    eventually("room for another connection", || state.status() == 200);
}

#[test]
fn a_connection_that_makes_no_request_is_closed_and_an_idle_clients_is_not() {
    let site = Site::new();
    let master = site.master(&[]);
    let state = master.request("GET", "/state");
    let (_, mut idle) = state.open();
    assert_eq!(Connection::to(master.address).chunk(), None);
    idle.exchange(&state).expect(200);
}

#[test]
fn a_subscriber_that_stops_reading_is_dropped_and_delays_nobody() {
    const SUBSCRIBERS: &str = "master/operator_event_stream_subscribers";
    let site = Site::new();
    let master = site.master(&[]);
    let scheduler = Scheduler::subscribe(&master, json!({}));
    let (mut stalled, mut attentive) = (master.watch(), master.watch());
    // Far more than the sockets hold. Each is heard before the next is made.
    for round in 0..20 {
        let label = json!({"key": round.to_string(), "value": "x".repeat(200 << 10)});
        let info = with(scheduler.info.clone(), json!({"labels": {"labels": [label]}}));
        scheduler.request("UPDATE_FRAMEWORK", json!({"framework_info": info})).send().expect(200);
        let heard = attentive.next("FRAMEWORK_UPDATED");
        assert_eq!(
            heard["framework"]["framework_info"]["labels"]["labels"][0]["key"],
            label["key"]
        );
    }
    master.await_metric(SUBSCRIBERS, 1.0);
    stalled.expect_end();
    scheduler.call("TEARDOWN", Value::Null);
    assert_eq!(attentive.next("FRAMEWORK_REMOVED")["framework_info"]["name"], "scripted");
}
