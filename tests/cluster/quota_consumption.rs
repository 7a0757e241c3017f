//! What a role consumes, through launches, reservations and a master's failover.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::rig::wire::{amount, only, task, with};
use crate::rig::{Api, Scheduler, Site};

fn consumed(master: &Api, role: &str) -> Option<f64> {
    master.metric(&format!("allocator/mesos/quota/roles/{role}/resources/cpus/consumed"))
}

fn run_on_all_of(offer: &Value, scheduler: &mut Scheduler) {
    assert_eq!(amount(&offer["resources"], "cpus"), 2.0);
    let whole = with(task(offer, "whole", "sleep 600"), json!({"resources": offer["resources"]}));
    scheduler.launch(offer, whole);
    scheduler.await_state("whole", "TASK_RUNNING");
}

#[test]
fn a_running_task_is_consumed_and_an_offer_is_not() {
    let site = Site::new();
    let master = site.master(&[]);
    let mut scheduler = Scheduler::subscribe(&master, json!({}));
    assert_eq!(consumed(&master, "*"), None, "before any agent");
    let _agent = site.agent(&master, &[]);
    let offer = scheduler.offer();
    assert_eq!(consumed(&master, "*"), None, "with an offer outstanding");
    run_on_all_of(&offer, &mut scheduler);
    assert_eq!(consumed(&master, "*"), Some(2.0));
    scheduler.kill("whole");
    scheduler.await_state("whole", "TASK_KILLED");
    assert_eq!(consumed(&master, "*"), None, "absent, and not 0");
}

#[test]
fn a_reservation_is_consumed_once_whether_used_or_not() {
    let site = Site::new();
    let cluster = site.cluster(&["--resources", "cpus(role1):2;mem(role1):1024"]);
    let mut scheduler = Scheduler::subscribe(&cluster, json!({"role": "role1"}));
    let offer = scheduler.offer();
    assert_eq!(consumed(&cluster, "role1"), Some(2.0), "with nothing launched");
    run_on_all_of(&offer, &mut scheduler);
    assert_eq!(consumed(&cluster, "role1"), Some(2.0), "with a task on it");
    scheduler.kill("whole");
    scheduler.await_state("whole", "TASK_KILLED");
    assert_eq!(consumed(&cluster, "role1"), Some(2.0), "after the task");
}

#[test]
fn a_new_master_learns_consumption_from_the_agent_and_counts_it_once() {
    let site = Site::new();
    let mut master = site.master(&[]);
    let agent = site.agent(&master, &[]);
    let mut scheduler = Scheduler::subscribe(&master, json!({}));
    let offer = scheduler.offer();
    run_on_all_of(&offer, &mut scheduler);
    assert_eq!(consumed(&master, "*"), Some(2.0));

    // Held back, so that the operator is subscribed before the agent returns.
    agent.program.signal(Signal::SIGSTOP);
    master.stop();
    scheduler.events.expect_end();
    master.restart();
    let mut operator = master.watch();
    assert_eq!(consumed(&master, "*"), None, "before the agent returns");
    agent.program.signal(Signal::SIGCONT);
    assert_eq!(operator.next("AGENT_ADDED")["agent"]["agent_info"]["id"], offer["agent_id"]);
    assert_eq!(consumed(&master, "*"), Some(2.0), "before the framework returns");
    assert_eq!(only(&master.get("/frameworks")["frameworks"])["connected"], false);

    let returned = Scheduler::subscribe(&master, scheduler.info.clone());
    assert_eq!(returned.id, scheduler.id);
    assert_eq!(consumed(&master, "*"), Some(2.0), "after the framework returns");
}
