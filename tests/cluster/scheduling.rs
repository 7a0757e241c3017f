//! One real pass through each call of a scheduler.

use serde_json::{Value, json};

use crate::rig::wire::{
    amount, call, capabilities, id, list, only, reserved_cpus, scalar, schedule, task, with,
};
use crate::rig::{Running, Scheduler, Site, UNTIL_TOLD};

#[test]
fn a_command_runs_in_its_sandbox_and_each_update_waits_for_the_last_to_be_acknowledged() {
    let site = Site::new();
    let cluster = site.cluster(&[]);
    let mut scheduler = Scheduler::subscribe(&cluster, json!({}));
    let offer = scheduler.offer();
    assert_eq!(offer["url"]["address"]["ip"], site.ip.to_string());
    let mut greet = task(&offer, "greet", &Running::command(&format!("echo $WORD; {UNTIL_TOLD}")));
    greet["command"]["environment"] = json!({"variables": [{"name": "WORD", "value": "ahoy"}]});
    scheduler.launch(&offer, greet);
    let starting = scheduler.status("greet");
    assert_eq!(starting["state"], "TASK_STARTING");
    assert_eq!(
        (&starting["agent_id"], &starting["executor_id"]),
        (&offer["agent_id"], &id("greet"))
    );
    let running = Running::find(&cluster.agents[0], "greet");
    assert_eq!(running.line("stdout"), "ahoy");
    running.exit_with(0);

    cluster.await_metric("master/tasks_finished", 1.0);
    assert_eq!(cluster.metric("master/cpus_used"), Some(0.0));
    assert_eq!(only(&cluster.read("GET_TASKS")["tasks"])["state"], "TASK_FINISHED");
    // Subscribing again brings the oldest update that is not acknowledged.
    let mut scheduler = Scheduler::subscribe(&cluster, scheduler.info.clone());
    assert_eq!(scheduler.status("greet")["uuid"], starting["uuid"]);
    scheduler.acknowledge(&starting);
    scheduler.await_state("greet", "TASK_RUNNING");
    scheduler.await_state("greet", "TASK_FINISHED");
    assert_eq!(only(&cluster.read("GET_TASKS")["completed_tasks"])["name"], "greet");
}

#[test]
fn an_update_that_is_not_acknowledged_comes_again() {
    let site = Site::new();
    let cluster = site.cluster(&[]);
    let mut scheduler = Scheduler::subscribe(&cluster, json!({}));
    scheduler.submit("patient", "sleep 600");
    let first = scheduler.status("patient");
    assert!(first["uuid"].is_string());
    assert_eq!(scheduler.status("patient")["uuid"], first["uuid"]);
}

#[test]
fn a_kill_asks_first_and_then_ends_a_task_that_will_not_go() {
    let site = Site::new();
    let cluster = site.cluster(&[]);
    let info = json!({"capabilities": capabilities(&["TASK_KILLING_STATE"])});
    let mut scheduler = Scheduler::subscribe(&cluster, info);
    let stubborn = "trap 'echo TERM >heard' TERM; echo >ready; while :; do sleep 0.1; done";
    let running = scheduler.run(&cluster.agents[0], "stubborn", stubborn);
    running.line("ready");
    let kill = |seconds: u64| {
        let policy = json!({"grace_period": {"nanoseconds": seconds * 1_000_000_000}});
        json!({"task_id": id("stubborn"), "kill_policy": policy})
    };
    scheduler.call("KILL", kill(600));
    scheduler.await_state("stubborn", "TASK_KILLING");
    assert_eq!(running.line("heard"), "TERM");
    assert!(running.is_alive());
    scheduler.call("KILL", kill(0));
    assert_eq!(scheduler.await_state("stubborn", "TASK_KILLED")["source"], "SOURCE_EXECUTOR");
    assert!(!running.is_alive());
}

#[test]
fn a_task_too_large_for_its_offer_and_one_on_a_used_offer_are_refused() {
    let site = Site::new();
    let cluster = site.cluster(&[]);
    let info = json!({"capabilities": capabilities(&["PARTITION_AWARE"])});
    let mut scheduler = Scheduler::subscribe(&cluster, info);
    let offer = scheduler.offer();
    let large = json!({"resources": [scalar("cpus", 3.0)]});
    scheduler.launch(&offer, with(task(&offer, "large", "true"), large));
    assert_eq!(scheduler.await_state("large", "TASK_ERROR")["reason"], "REASON_TASK_INVALID");
    scheduler.launch(&offer, task(&offer, "late", "true"));
    assert_eq!(scheduler.await_state("late", "TASK_DROPPED")["reason"], "REASON_INVALID_OFFERS");
}

#[test]
fn what_one_framework_declines_or_suppresses_goes_to_another_until_it_revives() {
    let site = Site::new();
    let cluster = site.cluster(&[]);
    let mut first = Scheduler::subscribe(&cluster, json!({}));
    let offer = first.offer();
    first.decline(&offer, 3600);
    let mut second = Scheduler::subscribe(&cluster, json!({}));
    for _ in 0..3 {
        let offer = second.offer();
        second.decline(&offer, 0);
    }
    let offer = second.offer();
    second.call("SUPPRESS", Value::Null);
    second.decline(&offer, 0);
    first.call("REQUEST", json!({"requests": []}));
    first.call("REVIVE", Value::Null);
    // More turns than fairness alone would give it. The other would keep any offer that it got.
    for _ in 0..8 {
        let offer = first.offer_of_cpus(2.0);
        first.decline(&offer, 0);
    }
}

#[test]
fn an_unanswered_offer_is_rescinded_after_the_offer_timeout() {
    let site = Site::new();
    let cluster = site.cluster(&["--offer-timeout", "100ms"]);
    let mut scheduler = Scheduler::subscribe(&cluster, json!({}));
    let offer = scheduler.offer();
    assert_eq!(scheduler.events.next("RESCIND")["offer_id"], offer["id"]);
}

#[test]
fn a_second_subscription_takes_over_the_framework_and_its_tasks() {
    let site = Site::new();
    let cluster = site.cluster(&[]);
    let mut old = Scheduler::subscribe(&cluster, json!({}));
    let running = old.run(&cluster.agents[0], "heir", UNTIL_TOLD);
    let mut new = Scheduler::subscribe(&cluster, old.info.clone());
    assert_eq!(old.events.next("ERROR")["message"], "Framework failed over");
    old.events.expect_end();
    drop(old);

    new.call("RECONCILE", json!({"tasks": []}));
    let answer = new.events.next_where("UPDATE", |it| it["status"]["source"] == "SOURCE_MASTER");
    assert_eq!(answer["status"]["state"], "TASK_RUNNING");
    assert_eq!(answer["status"]["reason"], "REASON_RECONCILIATION");
    assert_eq!(answer["status"].get("uuid"), None);
    running.exit_with(0);
    new.await_state("heir", "TASK_FINISHED");
}

#[test]
fn tasks_outlive_a_disconnection_only_within_the_failover_timeout() {
    let site = Site::new();
    let cluster = site.cluster(&[]);
    let [(kept, info), (lost, _)] = [("kept", 600), ("lost", 0)].map(|(name, timeout)| {
        let mut scheduler = Scheduler::subscribe(&cluster, json!({"failover_timeout": timeout}));
        (scheduler.run(&cluster.agents[0], name, "sleep 600"), scheduler.info)
    });
    lost.await_death();
    assert!(kept.is_alive());
    let mut returned = Scheduler::subscribe(&cluster, info);
    let agent = returned.offer()["agent_id"].take();
    returned.call("SHUTDOWN", json!({"executor_id": id("kept"), "agent_id": agent}));
    returned.await_state("kept", "TASK_KILLED");
}

#[test]
fn an_update_moves_a_framework_to_another_role_but_not_to_another_user() {
    let site = Site::new();
    let cluster = site.cluster(&["--roles", "old,new"]);
    let info = json!({"roles": ["old"], "capabilities": capabilities(&["MULTI_ROLE"])});
    let mut scheduler = Scheduler::subscribe(&cluster, info);
    let offer = scheduler.offer();
    assert_eq!(offer["allocation_info"]["role"], "old");
    let update = |change| {
        let info = with(scheduler.info.clone(), change);
        scheduler.request("UPDATE_FRAMEWORK", json!({"framework_info": info})).status()
    };
    assert_eq!(update(json!({"user": "daemon"})), 400);
    assert_eq!(update(json!({"roles": ["unlisted"]})), 400);
    assert_eq!(update(json!({"roles": ["new"]})), 200);
    assert_eq!(scheduler.events.next("RESCIND")["offer_id"], offer["id"]);
    assert_eq!(scheduler.offer()["allocation_info"]["role"], "new");
}

#[test]
fn a_teardown_kills_the_tasks_and_bars_the_id() {
    let site = Site::new();
    let cluster = site.cluster(&[]);
    let mut scheduler = Scheduler::subscribe(&cluster, json!({"failover_timeout": 600}));
    let running = scheduler.run(&cluster.agents[0], "doomed", "sleep 600");
    scheduler.call("TEARDOWN", Value::Null);
    scheduler.events.expect_end();
    running.await_death();
    assert_eq!(only(&cluster.read("GET_TASKS")["completed_tasks"])["state"], "TASK_KILLED");
    assert_eq!(Scheduler::refusal(&cluster, scheduler.info), "Framework has been removed");
}

#[test]
fn a_framework_reserves_runs_on_the_reservation_and_unreserves() {
    let site = Site::new();
    let cluster = site.cluster(&[]);
    let info = json!({"role": "db", "capabilities": capabilities(&["RESERVATION_REFINEMENT"])});
    let mut scheduler = Scheduler::subscribe(&cluster, info);
    let reserved = json!({"resources": [reserved_cpus("db", 1.5)]});
    let holds_it = |offer: &Value| list(&offer["resources"]).contains(&reserved["resources"][0]);
    let offer = scheduler.offer();
    scheduler.accept(&offer, with(call("RESERVE", reserved.clone()), json!({"id": id("claim")})));
    let status = scheduler.events.next("UPDATE_OPERATION_STATUS")["status"].take();
    assert_eq!(status["state"], "OPERATION_FINISHED");
    let claim = json!({"operation_id": id("claim"), "agent_id": offer["agent_id"]});
    let receipt = with(claim.clone(), json!({"uuid": status["uuid"]["value"]}));
    scheduler.call("ACKNOWLEDGE_OPERATION_STATUS", receipt);
    scheduler.call("RECONCILE_OPERATIONS", json!({"operations": [claim]}));
    let answer = scheduler.events.next("UPDATE_OPERATION_STATUS");
    assert_eq!(answer["status"]["state"], "OPERATION_UNKNOWN");

    let offer = scheduler.offer_where(holds_it);
    scheduler.launch(&offer, with(task(&offer, "db", "true"), reserved.clone()));
    scheduler.await_state("db", "TASK_FINISHED");
    assert_eq!(cluster.agents[0].get("/state")["reserved_resources"]["db"]["cpus"], 1.5);
    let offer = scheduler.offer_where(holds_it);
    scheduler.accept(&offer, call("UNRESERVE", reserved.clone()));
    assert!(!holds_it(&scheduler.offer_of_cpus(2.0)));
    assert_eq!(only(&cluster.get("/slaves")["slaves"])["reserved_resources"], json!({}));
}

#[test]
fn maintenance_asks_with_inverse_offers_then_takes_the_machine_and_gives_it_back() {
    let site = Site::new();
    let cluster = site.cluster(&[]);
    let mut scheduler = Scheduler::subscribe(&cluster, json!({}));
    let running = scheduler.run(&cluster.agents[0], "tenant", "sleep 600");
    let before = scheduler.offer();
    let machine = json!({"hostname": before["hostname"], "ip": site.ip});
    let (machines, schedule) = (json!({"machines": [machine]}), schedule(&machine));
    let window = &schedule["schedule"]["windows"][0]["unavailability"];
    cluster.call("START_MAINTENANCE", machines.clone()).expect(400);
    cluster.call("UPDATE_MAINTENANCE_SCHEDULE", schedule.clone()).expect(200);
    assert_eq!(cluster.read("GET_MAINTENANCE_SCHEDULE"), schedule);
    assert_eq!(scheduler.events.next("RESCIND")["offer_id"], before["id"]);
    assert_eq!(&scheduler.offer()["unavailability"], window);

    for (answer, seconds) in [("DECLINE", 0), ("ACCEPT", 3600)] {
        let event = scheduler.events.next("INVERSE_OFFERS");
        let inverse = only(&event["inverse_offers"]);
        assert_eq!(
            (&inverse["agent_id"], &inverse["unavailability"]),
            (&before["agent_id"], window)
        );
        let reply =
            json!({"inverse_offer_ids": [inverse["id"]], "filters": {"refuse_seconds": seconds}});
        scheduler.call(&format!("{answer}_INVERSE_OFFERS"), reply);
    }
    let status = cluster.read("GET_MAINTENANCE_STATUS")["status"].take();
    assert_eq!(only(&only(&status["draining_machines"])["statuses"])["status"], "ACCEPT");
    assert!(running.is_alive());

    cluster.call("STOP_MAINTENANCE", machines.clone()).expect(400);
    cluster.call("START_MAINTENANCE", machines.clone()).expect(200);
    assert_eq!(scheduler.await_state("tenant", "TASK_LOST")["reason"], "REASON_AGENT_REMOVED");
    assert_eq!(scheduler.events.next("FAILURE"), json!({"agent_id": before["agent_id"]}));
    running.await_death();
    assert_eq!(only(&cluster.read("GET_MAINTENANCE_STATUS")["status"]["down_machines"]), &machine);
    cluster.call("STOP_MAINTENANCE", machines).expect(200);
    let after = scheduler.offer_where(|offer| amount(&offer["resources"], "cpus") == 2.0);
    assert_eq!(after.get("unavailability"), None);
}
