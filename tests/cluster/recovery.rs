//! What comes back after `kill -9`.

use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::rig::wire::{amount, capabilities, id, only, reserved_cpus, schedule, text};
use crate::rig::{Api, Running, Scheduler, Site, UNTIL_TOLD};

fn assert_books_are_sound(master: &Api) {
    assert_eq!(master.metric("master/broken_invariants"), Some(0.0));
}

#[test]
fn a_master_returns_with_its_registry_and_relearns_the_rest_once() {
    let site = Site::new();
    let mut master = site.master(&[]);
    let agent = site.agent(&master, &[]);
    let mut scheduler =
        Scheduler::subscribe(&master, json!({"role": "web", "failover_timeout": 600}));
    let running = scheduler.run(&agent, "survivor", UNTIL_TOLD);
    let agent_id = id(text(&agent.get("/state")["id"]));
    let quota = json!({"quota_configs": [{"role": "web", "limits": {"cpus": {"value": 2.0}}}]});
    let weights = json!({"weight_infos": [{"role": "web", "weight": 3.0}]});
    let schedule = schedule(&json!({"hostname": "node.localhost", "ip": site.ip}));
    let reservation = json!({"agent_id": agent_id, "resources": [reserved_cpus("db", 1.0)]});
    master.call("UPDATE_QUOTA", quota.clone()).expect(200);
    master.call("UPDATE_WEIGHTS", weights.clone()).expect(200);
    master.call("UPDATE_MAINTENANCE_SCHEDULE", schedule.clone()).expect(200);
    master.call("RESERVE_RESOURCES", reservation).expect(202);

    // Twice, since the second master must pass on what it never was told.
    for _ in 0..2 {
        master.crash();
        master.restart();
        assert_eq!(master.read("GET_QUOTA")["status"]["configs"], quota["quota_configs"]);
        assert_eq!(master.read("GET_WEIGHTS"), weights);
        assert_eq!(master.read("GET_MAINTENANCE_SCHEDULE"), schedule);
        master.await_metric("master/slaves_active", 1.0);
        let state = master.get("/state");
        let (known, framework) = (only(&state["slaves"]), only(&state["frameworks"]));
        assert_eq!(known["id"], agent_id["value"]);
        assert_eq!(known["reserved_resources"]["db"]["cpus"], 1.0);
        assert_eq!(known["resources"]["cpus"], 2.0);
        assert_eq!(known["used_resources"]["cpus"], 0.5);
        assert_eq!(framework["id"], scheduler.id);
        assert_eq!((&framework["recovered"], &framework["active"]), (&json!(true), &json!(false)));
        assert_eq!(only(&framework["tasks"])["state"], "TASK_RUNNING");
    }

    let mut scheduler = Scheduler::subscribe(&master, scheduler.info);
    let offer = scheduler.offer();
    assert_eq!(amount(&offer["resources"], "cpus"), 0.5, "what is neither used nor reserved");
    assert!(offer["unavailability"].is_object());
    assert!(running.is_alive());
    assert_eq!(Running::find(&agent, "survivor").pid, running.pid);
    running.exit_with(0);
    scheduler.await_state("survivor", "TASK_FINISHED");
    assert_eq!(master.metric("master/tasks_finished"), Some(1.0));
    assert_eq!(master.metric("master/cpus_used"), Some(0.0));
    assert_books_are_sound(&master);
}

#[test]
fn a_task_that_ends_while_no_master_is_there_is_reported_to_the_next() {
    let site = Site::new();
    let mut master = site.master(&[]);
    let agent = site.agent(&master, &[]);
    let mut scheduler = Scheduler::subscribe(&master, json!({"failover_timeout": 600}));
    let running = scheduler.run(&agent, "unseen", UNTIL_TOLD);
    let removed = Scheduler::subscribe(&master, json!({}));
    removed.call("TEARDOWN", json!(null));
    master.crash();
    running.exit_with(5);
    agent.await_metric("slave/tasks_failed", 1.0);

    master.restart();
    let mut scheduler = Scheduler::subscribe(&master, scheduler.info);
    assert_eq!(
        scheduler.await_state("unseen", "TASK_FAILED")["message"],
        "Command exited with status 5"
    );
    scheduler.offer_of_cpus(2.0);
    assert_eq!(Scheduler::refusal(&master, removed.info), "Framework has been removed");
    assert_books_are_sound(&master);
}

fn an_agent_accounts_for_what_it_left(site: &Site, flags: &[&str]) {
    let master = site.master(&[]);
    let mut agent = site.agent(&master, flags);
    let mut careless = Scheduler::subscribe(&master, json!({}));
    let orphan = careless.run(&agent, "orphan", "sleep 600");
    let rest = careless.offer();
    careless.call("SUPPRESS", json!(null));
    careless.decline(&rest, 0);
    let mut careful = Scheduler::subscribe(&master, json!({"checkpoint": true}));
    let [lasting, brief] = ["lasting", "brief"].map(|name| careful.run(&agent, name, UNTIL_TOLD));
    let agent_id = agent.get("/state")["id"].take();

    agent.crash();
    brief.exit_with(6);
    brief.await_death();
    assert!(orphan.is_alive());
    agent.restart();
    assert_eq!(
        careful.await_state("brief", "TASK_FAILED")["message"],
        "Command exited with status 6"
    );
    assert_eq!(careless.await_state("orphan", "TASK_LOST")["reason"], "REASON_AGENT_RESTARTED");
    assert!(!orphan.is_alive() && lasting.is_alive());
    assert_eq!(only(&master.get("/slaves")["slaves"])["id"], agent_id);
    assert_eq!(only(&agent.get("/containers"))["container_id"], lasting.container);
    assert_eq!(master.metric("master/cpus_used"), Some(0.5));

    lasting.exit_with(7);
    assert_eq!(
        careful.await_state("lasting", "TASK_FAILED")["message"],
        "Command exited with status 7"
    );
    assert_books_are_sound(&master);
    agent.stop();
    master.stop();
    assert_eq!(site.processes(), [0; 0]);
    assert!(site.inner_cgroups().is_empty());
}

#[test]
fn an_agent_takes_back_checkpointed_tasks_in_cgroups_and_ends_the_others() {
    an_agent_accounts_for_what_it_left(&Site::new(), &["--isolation", "cgroups"]);
}

#[test]
fn an_agent_takes_back_checkpointed_tasks_in_process_groups_and_ends_the_others() {
    an_agent_accounts_for_what_it_left(&Site::unprivileged(), &[]);
}

#[test]
fn a_whole_cluster_returns_with_its_checkpointed_task() {
    let site = Site::new();
    let mut cluster = site.cluster(&[]);
    let mut scheduler =
        Scheduler::subscribe(&cluster, json!({"checkpoint": true, "failover_timeout": 600}));
    let running = scheduler.run(&cluster.agents[0], "survivor", "sleep 600");
    cluster.crash();
    cluster.restart();
    let mut scheduler = Scheduler::subscribe(&cluster, scheduler.info);
    assert_eq!(amount(&scheduler.offer()["resources"], "cpus"), 1.5);
    assert!(running.is_alive());
    scheduler.kill("survivor");
    scheduler.await_state("survivor", "TASK_KILLED");
    assert!(!running.is_alive());
    assert_books_are_sound(&cluster);
}

#[test]
fn the_task_of_a_silent_agent_is_unreachable_until_the_agent_speaks_again() {
    let site = Site::new();
    let master = site.master(&["--agent-timeout", "6s"]);
    let agent = site.agent(&master, &[]);
    let mut scheduler =
        Scheduler::subscribe(&master, json!({"capabilities": capabilities(&["PARTITION_AWARE"])}));
    let running = scheduler.run(&agent, "adrift", UNTIL_TOLD);
    agent.program.signal(Signal::SIGSTOP);
    assert_eq!(
        scheduler.await_state("adrift", "TASK_UNREACHABLE")["reason"],
        "REASON_AGENT_REMOVED"
    );
    assert_eq!(master.metric("master/cpus_total"), Some(0.0));
    agent.program.signal(Signal::SIGCONT);
    master.await_metric("master/cpus_used", 0.5);
    running.exit_with(0);
    scheduler.await_state("adrift", "TASK_FINISHED");
    assert_books_are_sound(&master);
}

#[test]
fn a_cluster_that_was_suspended_past_the_agent_timeout_loses_no_task() {
    let site = Site::new();
    let cluster = site.cluster(&["--agent-timeout", "6s"]);
    let mut scheduler = Scheduler::subscribe(&cluster, json!({}));
    let running = scheduler.run(&cluster.agents[0], "steady", UNTIL_TOLD);
    cluster.program.signal(Signal::SIGSTOP);
    // A stopped process shows no sign that its timeout has passed.
    sleep(Duration::from_secs(7));
    cluster.program.signal(Signal::SIGCONT);
    running.exit_with(0);
    scheduler.await_state("steady", "TASK_FINISHED");
}

#[test]
fn a_work_directory_serves_one_process_at_a_time() {
    let site = Site::new();
    let master = site.master(&[]);
    let second = site.slackwater(&["master", "--listen", "127.0.0.1:0", "--work-dir", "master"]);
    assert_eq!(second.exit_code(), Some(1));
    assert!(second.stderr().contains("another process has it"));
    assert_eq!(master.metric("master/elected"), Some(1.0));
}
