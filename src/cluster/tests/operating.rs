//! The operator API.

use serde_json::{Value, json};

use super::script::*;
use super::world::World;
use crate::cluster::Rejection;
use crate::cluster::access::Access;
use crate::cluster::agent::container::Ending;
use crate::cluster::master::Input;
use crate::mesos::{Reason, TaskState::*};

pub(super) fn quota(role: &str, guarantee: f64, limit: f64) -> Value {
    json!({"quota_configs": [{"role": role, "guarantees": {"cpus": {"value": guarantee}}, "limits": {"cpus": {"value": limit}}}]})
}

pub(super) fn schedule(host: &str) -> Value {
    json!({"schedule": {"windows": [{"machine_ids": [{"hostname": host}], "unavailability": {"start": {"nanoseconds": 7}}}]}})
}

pub(super) fn reservation(world: &World, role: &str, cpus: f64) -> Value {
    let reservations = json!([{"type": "DYNAMIC", "role": role}]);
    json!({
        "agent_id": {"value": world.read("GET_AGENTS")["agents"][0]["agent_info"]["id"]["value"].as_str().unwrap_or("none")},
        "resources": [{"name": "cpus", "type": "SCALAR", "scalar": {"value": cpus}, "reservations": reservations}],
    })
}

#[test]
fn a_quota_that_cannot_hold_is_refused_unless_it_is_forced() {
    let (mut world, client) = small_world(json!({"role": "web"}));
    world.run(&client, "t", "cpus:1", json!({}));
    for (mut call, cause, can_be_forced) in [
        (quota("a/b", 1.0, 1.0), "top-level", false),
        (quota("a", 2.0, 1.0), "exceed its limits", false),
        (quota("web", 0.0, 0.5), "consumes cpus:1", true),
        (quota("a", 3.0, 3.0), "the cluster has cpus:2", true),
    ] {
        let refusal = world.operate("UPDATE_QUOTA", call.clone()).unwrap_err();
        assert!(matches!(refusal, Rejection::Invalid(why) if why.contains(cause)), "{cause}");
        call["force"] = true.into();
        assert_eq!(world.operate("UPDATE_QUOTA", call).is_ok(), can_be_forced, "{cause}");
    }
    world.operate("UPDATE_QUOTA", json!({"quota_configs": [{"role": "a"}]})).unwrap();
    assert_eq!(
        world.read("GET_QUOTA")["status"]["configs"],
        quota("web", 0.0, 0.5)["quota_configs"]
    );
}

#[test]
fn a_quota_rescinds_only_the_offers_that_are_in_its_way() {
    let (mut world, client) = small_world(json!({"role": "web"}));
    world.offer(&client);
    world.operate("UPDATE_QUOTA", quota("web", 0.0, 2.0)).unwrap();
    assert_eq!(world.rescinds(&client), 0);
    world.operate("UPDATE_QUOTA", quota("web", 0.0, 1.5)).unwrap();
    assert_eq!(world.rescinds(&client), 1);
    assert_eq!(offered(&world.offer(&client)), "cpus:1.5;mem:1024");
    world.operate("UPDATE_QUOTA", quota("db", 0.5, 2.0)).unwrap();
    assert_eq!(world.rescinds(&client), 0);
    world.operate("UPDATE_QUOTA", quota("db", 1.0, 2.0)).unwrap();
    assert_eq!(world.rescinds(&client), 1);
    assert_eq!(offered(&world.offer(&client)), "cpus:1;mem:1024");
}

#[test]
fn a_weight_rescinds_offers_only_if_its_role_has_frameworks() {
    let (mut world, client) = small_world(json!({"role": "eng/web"}));
    world.offer(&client);
    for (role, weight, is_taken, rescinds) in
        [("eng", 0.0, false, 0), ("db", 2.0, true, 0), ("eng", 2.0, true, 1)]
    {
        let call = json!({"weight_infos": [{"role": role, "weight": weight}]});
        assert_eq!(world.operate("UPDATE_WEIGHTS", call).is_ok(), is_taken, "{role} {weight}");
        assert_eq!(world.rescinds(&client), rescinds, "{role} {weight}");
    }
}

#[test]
fn an_operator_reserves_what_is_offered_but_not_what_is_used() {
    let (mut world, client) = small_world(json!({}));
    world.run(&client, "t", "cpus:1", json!({}));
    world.offer(&client);
    let too_much = world.operate("RESERVE_RESOURCES", reservation(&world, "db", 1.5));
    assert!(matches!(too_much, Err(Rejection::Conflict(_))));
    assert_eq!(world.rescinds(&client), 0);
    world.operate("RESERVE_RESOURCES", reservation(&world, "db", 1.0)).unwrap();
    assert_eq!((world.rescinds(&client), offered(&world.offer(&client))), (1, "mem:1024".into()));
    let state = world.hosts[0].agent.state(|_| String::new());
    assert_eq!(state["reserved_resources"]["db"]["cpus"], 1.0);
    world.operate("UNRESERVE_RESOURCES", reservation(&world, "db", 1.0)).unwrap();
    assert_eq!(offered(&world.offer(&client)), "cpus:1");
}

#[test]
fn maintenance_asks_first_then_takes_the_agent_down_and_lets_it_back() {
    let (mut world, client) = small_world(can(&["PARTITION_AWARE"]));
    let machines = json!({"machines": [{"hostname": "HOST0"}]});
    world.run(&client, "t", "cpus:1", json!({}));
    world.offer(&client);
    assert!(world.operate("START_MAINTENANCE", machines.clone()).is_err());
    world.operate("UPDATE_MAINTENANCE_SCHEDULE", schedule("host0")).unwrap();
    assert_eq!(world.rescinds(&client), 1);
    assert_eq!(world.offer(&client).unavailability.unwrap().start.nanoseconds, 7);
    let asked: Vec<Value> = world.take(&client, "inverse_offers", "/inverse_offers/0/id");
    let answer = |world: &World| {
        world.read("GET_MAINTENANCE_STATUS")["status"]["draining_machines"][0]["statuses"][0]["status"].take()
    };
    assert_eq!((asked.len(), answer(&world)), (1, "UNKNOWN".into()));
    world.call(&client, "DECLINE_INVERSE_OFFERS", json!({"inverse_offer_ids": asked})).unwrap();
    assert_eq!((answer(&world), world.is_doomed("t")), ("DECLINE".into(), false));

    world.operate("START_MAINTENANCE", machines.clone()).unwrap();
    assert_eq!(causes(&world.updates(&client)), [(Lost, Some(Reason::AgentRemoved))]);
    assert!(world.is_doomed("t"));
    world.end("t", Ending::Signalled(15));
    assert!(world.operate("UPDATE_MAINTENANCE_SCHEDULE", json!({"schedule": {}})).is_err());
    world.wait(30.0);
    assert_eq!(world.metric("master/slaves_connected"), Some(0.0));
    world.operate("STOP_MAINTENANCE", machines).unwrap();
    world.wait(3.0);
    let offer = world.offer(&client);
    assert_eq!((offered(&offer), offer.unavailability), ("cpus:2;mem:1024".into(), None));
    assert_eq!(world.updates(&client), []);
}

#[test]
fn a_watcher_sees_each_change_once() {
    let mut world = World::new(1, |_| {});
    let stream = world.new_stream();
    world.handle(Input::Watch { stream, access: Access::Open }).unwrap();
    world.add_host("cpus:1");
    world.settle();
    let client = world.subscribe(json!({})).unwrap();
    world.run(&client, "t", "cpus:1", json!({}));
    world.operate("TEARDOWN", json!({"framework_id": client.id})).unwrap();
    world.hosts[0].is_cut_off = true;
    world.wait(80.0);
    let seen = world.watched.iter().filter(|event| event["type"] != "HEARTBEAT");
    let seen: Vec<_> = seen
        .map(|event| {
            event["task_updated"]["status"]["state"].as_str().or(event["type"].as_str()).unwrap()
        })
        .collect();
    let expected = "SUBSCRIBED AGENT_ADDED FRAMEWORK_ADDED TASK_ADDED TASK_STARTING TASK_RUNNING TASK_KILLED FRAMEWORK_REMOVED AGENT_REMOVED";
    assert_eq!(seen.join(" "), expected);
}
