//! The endpoints by which a sidecar watches a Mesos agent, and kills on it.

use serde_json::{Value, json};

use crate::rig::wire::{amount, id, list, only, scalar, task, with};
use crate::rig::{Scheduler, Site, eventually, is_alive, until};

#[test]
fn the_usage_endpoints_and_the_state_agree_on_a_running_container() {
    let site = Site::new();
    let cluster = site.cluster(&[]);
    let (agent, mut scheduler) = (&cluster.agents[0], Scheduler::subscribe(&cluster, json!({})));
    assert_eq!(agent.get("/containers"), json!([]));
    let running = scheduler.run(agent, "busy", "while :; do :; done");

    let entry = until("CPU time in the statistics", || {
        let entry = agent.get("/monitor/statistics")[0].take();
        (entry["statistics"]["cpus_user_time_secs"].as_f64()? > 0.0).then_some(entry)
    });
    assert_eq!(
        (&entry["framework_id"], &entry["executor_id"]),
        (&json!(scheduler.id), &json!("busy"))
    );
    assert_eq!(entry["statistics"]["cpus_soft_limit"], 0.5);
    assert_eq!(entry["statistics"]["mem_soft_limit_bytes"], 128 << 20);

    let containers = agent.get(&format!("/containers?container_id={}", running.container));
    let container = only(&containers);
    assert_eq!(container["status"]["container_id"], id(&running.container));
    assert!(site.processes().iter().any(|pid| container["status"]["executor_pid"] == *pid));
    assert!(container["statistics"]["timestamp"].is_number());
    assert_eq!(agent.get("/containers?container_id=another"), json!([]));

    let state = agent.get("/slave(1)/state");
    let executor = only(&only(&state["frameworks"])["executors"]);
    assert_eq!(
        (&state["resources"]["cpus"], &executor["resources"]["cpus"]),
        (&json!(2.0), &json!(0.5))
    );
    assert_eq!(only(&executor["tasks"])["state"], "TASK_RUNNING");
    for (name, value) in [("registered", 1.0), ("executors_running", 1.0), ("cpus_used", 0.5)] {
        assert_eq!(agent.metric(&format!("slave/{name}")), Some(value), "{name}");
    }
    assert!(agent.metric("system/cpus_total") >= Some(1.0));
}

#[test]
fn each_read_describes_the_agent_and_its_task() {
    let site = Site::new();
    let cluster = site.cluster(&[]);
    let (agent, mut scheduler) = (&cluster.agents[0], Scheduler::subscribe(&cluster, json!({})));
    let running = scheduler.run(agent, "idle", "sleep 600");

    assert_eq!(agent.request("GET", "/health").status(), 200);
    assert_eq!(agent.read("GET_HEALTH")["healthy"], true);
    assert_eq!(agent.read("GET_VERSION")["version_info"], agent.get("/version"));
    let hostname = json!({"name": "hostname", "value": "agent-1.localhost"});
    assert!(list(&agent.read("GET_FLAGS")["flags"]).contains(&hostname));
    let tasks = json!({"name": "slave/tasks_running", "value": 1.0});
    assert!(list(&agent.read("GET_METRICS")["metrics"]).contains(&tasks));
    assert_eq!(
        agent.read("GET_AGENT")["agent_info"],
        only(&cluster.read("GET_AGENTS")["agents"])["agent_info"]
    );
    assert_eq!(
        only(&agent.read("GET_CONTAINERS")["containers"])["container_id"],
        id(&running.container)
    );

    let state = agent.read("GET_STATE");
    for part in ["GET_FRAMEWORKS", "GET_TASKS", "GET_EXECUTORS"] {
        assert_eq!(agent.read(part), state[part.to_lowercase()], "{part}");
    }
    assert_eq!(
        only(&state["get_frameworks"]["frameworks"])["framework_info"]["id"],
        id(&scheduler.id)
    );
    assert_eq!(
        only(&state["get_executors"]["executors"])["executor_info"]["executor_id"],
        id("idle")
    );
    assert_eq!(amount(&only(&state["get_tasks"]["launched_tasks"])["resources"], "cpus"), 0.5);
}

#[test]
fn the_estimate_is_offered_only_to_those_who_ask_and_its_use_shows_as_revocable() {
    let site = Site::new();
    let config = site.write("lend.toml", "[source]\ninterval = '100ms'\n[estimator]\n");
    let cluster = site.cluster(&["--config", &config]);
    let has_revocable =
        |offer: &Value| list(&offer["resources"]).iter().any(|it| it["revocable"].is_object());
    eventually("an estimate", || cluster.metric("master/cpus_revocable_total") > Some(0.0));
    let mut plain = Scheduler::subscribe(&cluster, json!({}));
    assert!(!has_revocable(&plain.offer()));

    let info = json!({"capabilities": [{"type": "REVOCABLE_RESOURCES"}]});
    let mut thrifty = Scheduler::subscribe(&cluster, info);
    let cpus = with(scalar("cpus", 0.25), json!({"revocable": {}}));
    eventually("a launch that no new estimate overtakes", || {
        let offer = thrifty.offer_where(has_revocable);
        thrifty
            .launch(&offer, with(task(&offer, "spare", "sleep 600"), json!({"resources": [cpus]})));
        thrifty.status("spare")["state"] == "TASK_STARTING"
    });
    let state = cluster.agents[0].get("/state");
    let executor = only(&only(&state["frameworks"])["executors"]);
    assert_eq!(executor["resources"]["cpus_revocable"], 0.25);
    assert_eq!(cluster.agents[0].metric("slave/cpus_revocable_used"), Some(0.25));
}

#[test]
fn kill_container_ends_all_its_processes_and_looks_like_a_crash() {
    let site = Site::new();
    let cluster = site.cluster(&[]);
    let (agent, mut scheduler) = (&cluster.agents[0], Scheduler::subscribe(&cluster, json!({})));
    let running = scheduler.run(agent, "victim", "sleep 600 & echo $! >child; wait");
    let child = running.line("child").parse().unwrap();
    let target = json!({"container_id": id(&running.container)});
    agent.call("KILL_CONTAINER", with(target.clone(), json!({"signal": 999}))).expect(400);
    agent.call("KILL_CONTAINER", json!({"container_id": id("another")})).expect(404);
    assert!(running.is_alive());

    agent.call("KILL_CONTAINER", target.clone()).expect(200);
    let status = scheduler.await_state("victim", "TASK_FAILED");
    assert_eq!(status["reason"], "REASON_EXECUTOR_TERMINATED");
    assert_eq!(status["source"], "SOURCE_AGENT");
    assert!(!running.is_alive() && !is_alive(child));
    agent.call("KILL_CONTAINER", target).expect(404);
}
