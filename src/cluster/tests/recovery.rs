//! Crashes and partitions.

use serde_json::json;

use super::operating::{quota, reservation, schedule};
use super::script::*;
use crate::cluster::agent::Input;
use crate::cluster::agent::container::Ending;
use crate::mesos::{Reason, TaskState::*};

#[test]
fn a_new_master_has_the_old_one_s_settings_and_counts_each_task_once() {
    let (mut world, client) = small_world(json!({"role": "web"}));
    let agent = world.run(&client, "t", "cpus:1", json!({}))[0].agent_id.clone();
    world.operate("UPDATE_QUOTA", quota("web", 1.0, 2.0)).unwrap();
    world
        .operate("UPDATE_WEIGHTS", json!({"weight_infos": [{"role": "web", "weight": 3}]}))
        .unwrap();
    world.operate("UPDATE_MAINTENANCE_SCHEDULE", schedule("elsewhere")).unwrap();
    world.operate("RESERVE_RESOURCES", reservation(&world, "web", 0.5)).unwrap();
    let reads = ["GET_QUOTA", "GET_WEIGHTS", "GET_MAINTENANCE_SCHEDULE"];
    let before = reads.map(|name| world.read(name));
    world.hosts[0].is_cut_off = true;
    world.restart_master(true);
    assert_eq!(reads.map(|name| world.read(name)), before);
    assert_eq!(world.read("GET_AGENTS")["recovered_agents"][0]["id"], json!(agent));

    let client = world.subscribe(client.info).unwrap();
    world.call(&client, "RECONCILE", json!({"tasks": [{"task_id": {"value": "t"}, "agent_id": agent}, {"task_id": {"value": "t"}}]})).unwrap();
    assert_eq!(world.updates(&client), [], "its agent may still come back");
    world.hosts[0].is_cut_off = false;
    assert_eq!(offered(&world.offer(&client)), "cpus:0.5;cpus(web, dynamic):0.5;mem:1024");
    assert_eq!(world.metric("allocator/mesos/quota/roles/web/resources/cpus/consumed"), Some(1.5));
    assert!(!world.is_doomed("t"));
}

#[test]
fn a_partition_ends_a_task_unless_its_framework_is_aware_of_partitions() {
    for (info, away, back) in
        [(json!({}), Lost, &[][..]), (can(&["PARTITION_AWARE"]), Unreachable, &[Running])]
    {
        for master_crashes in [false, true] {
            let (mut world, mut client) = small_world(info.clone());
            world.run(&client, "t", "cpus:1", json!({}));
            world.hosts[0].is_cut_off = true;
            world.wait(70.0);
            assert_eq!(world.updates(&client), []);
            world.wait(10.0);
            assert_eq!(causes(&world.updates(&client)), [(away, Some(Reason::AgentRemoved))]);
            if master_crashes {
                world.restart_master(true);
                client = world.subscribe(client.info).unwrap();
            }
            world.hosts[0].is_cut_off = false;
            world.wait(5.0);
            assert_eq!(states(&world.updates(&client)), back);
            assert_eq!(world.is_doomed("t"), back.is_empty());
        }
    }
}

#[test]
fn an_end_that_fell_into_a_partition_is_still_told_and_counted_once() {
    let (mut world, client) = small_world(can(&["PARTITION_AWARE"]));
    world.run(&client, "t", "cpus:1", json!({}));
    world.close(client.stream);
    world.end("t", Ending::Exited(0));
    world.settle();
    world.hosts[0].is_cut_off = true;
    world.wait(80.0);
    let client = world.subscribe(client.info).unwrap();
    world.hosts[0].is_cut_off = false;
    world.wait(5.0);
    assert_eq!(states(&world.updates(&client)), [Finished]);
    assert_eq!(world.metric("master/tasks_finished"), Some(1.0));
    assert_eq!(world.read("GET_TASKS")["completed_tasks"].as_array().unwrap().len(), 1);
}

#[test]
fn a_lost_launch_is_reported_and_a_lost_kill_is_sent_again() {
    let (mut world, client) = small_world(can(&["PARTITION_AWARE"]));
    world.run(&client, "old", "cpus:1", json!({}));
    world.start(&client, "new", "cpus:1", json!({}));
    world.call(&client, "KILL", json!({"task_id": {"value": "old"}})).unwrap();
    world.hosts[0].down.clear();
    world.wait(16.0);
    assert_eq!(causes(&world.updates(&client)), [(Dropped, Some(Reason::AgentDisconnected))]);
    assert!(world.is_doomed("old") && world.find("new").is_none());
}

#[test]
fn a_restarted_agent_keeps_only_a_checkpointing_framework_s_commands() {
    for (checkpoint, end) in
        [(true, (Finished, None)), (false, (Lost, Some(Reason::AgentRestarted)))]
    {
        let (mut world, client) = small_world(json!({"checkpoint": checkpoint}));
        world.run(&client, "runs", "cpus:1", json!({}));
        world.run(&client, "ends unseen", "cpus:1", json!({}));
        world.end("ends unseen", Ending::Exited(4));
        world.restart_agent(0);
        let updates = world.updates(&client);
        assert!(!updates.is_empty());
        assert!(
            updates.iter().all(|it| it.task_id.as_str() == "ends unseen" && it.state == Failed)
        );
        assert_eq!(world.is_doomed("runs"), !checkpoint);
        assert_eq!(world.metric("master/slaves_connected"), Some(1.0));
        world.end("runs", Ending::Exited(0));
        assert_eq!(causes(&world.updates(&client)), [end]);
    }
}

#[test]
fn an_agent_whose_tasks_no_longer_fit_is_kept_out_and_they_run_on() {
    let (mut world, client) = small_world(json!({"checkpoint": true}));
    world.run(&client, "t", "cpus:2", json!({}));
    for (resources, connected) in [("cpus:1;mem:1024", 0.0), ("cpus:4;mem:1024", 1.0)] {
        world.hosts[0].resources = resources.parse().unwrap();
        world.restart_agent(0);
        world.wait(5.0);
        assert_eq!(world.metric("master/slaves_connected"), Some(connected));
        assert_eq!(world.hosts[0].agent.outcome(), None);
    }
    assert_eq!((world.metric("master/cpus_total"), world.is_doomed("t")), (Some(4.0), false));
}

#[test]
fn an_agent_that_shuts_down_ends_its_tasks_and_waits_to_be_heard() {
    let (mut world, client) = small_world(json!({"checkpoint": true}));
    world.run(&client, "t", "cpus:1", json!({}));
    world.offer(&client);
    let now = world.now;
    world.hosts[0].feed(now, Input::ShutDown);
    assert_eq!((world.rescinds(&client), world.is_doomed("t")), (1, true));
    world.end("t", Ending::Signalled(15));
    world.settle();
    assert_eq!(world.hosts[0].agent.outcome(), None);
    assert_eq!(causes(&world.updates(&client)), [(Lost, Some(Reason::AgentRemoved))]);
    assert_eq!(world.hosts[0].agent.outcome(), Some(Ok(())));
}

#[test]
fn a_master_that_could_not_listen_blames_nobody_for_the_silence() {
    let (mut world, client) = small_world(json!({"failover_timeout": 60}));
    world.run(&client, "t", "cpus:1", json!({}));
    world.close(client.stream);
    world.now = world.now + std::time::Duration::from_secs(600);
    world.master.excuse_silence(world.now);
    world.wait(59.0);
    assert!(!world.is_doomed("t"));
    world.wait(2.0);
    assert!(world.is_doomed("t"));
}

#[test]
fn a_task_that_was_told_finished_is_never_running_again() {
    let (mut world, client) = small_world(can(&["PARTITION_AWARE"]));
    world.start(&client, "t", "cpus:1", json!({}));
    world.settle();
    world.end("t", Ending::Exited(0));
    world.settle();
    world.hosts[0].is_cut_off = true;
    world.wait(80.0);
    assert_eq!(states(&world.unacknowledged(&client)), [Starting, Finished]);
    world.hosts[0].is_cut_off = false;
    world.wait(5.0);
    assert_eq!(states(&world.updates(&client)), [Finished]);
    assert_eq!(world.hosts[0].store.len(), 1);
}
