//! A work directory with no room left.

use std::{fs, thread};

use serde_json::{Value, json};

use crate::rig::wire::{only, task, with};
use crate::rig::{Scheduler, Server, Site, Tmpfs, UNTIL_TOLD, eventually};

const DISK_KIB: u64 = 8 << 10;

fn await_log(server: &Server<'_>, words: &str) {
    eventually(&format!("`{words}` in the log"), || server.program.stderr().contains(words));
}

fn await_refusals(server: &Server<'_>) {
    await_log(server, "requests are refused until it can be written");
    let refusal = server.call("GET_STATE", Value::Null).expect(503);
    assert_eq!(refusal.body, "the work directory cannot be written");
}

#[test]
fn a_master_on_a_full_disk_refuses_requests_and_ends_no_task_however_long_that_lasts() {
    let (disk, site) = (Tmpfs::with_kib(DISK_KIB), Site::new());
    let mut master =
        site.master(&["--work-dir", disk.path().to_str().unwrap(), "--agent-timeout", "6s"]);
    let agent = site.agent(&master, &[]);
    let mut scheduler = Scheduler::subscribe(&master, json!({}));
    let running = scheduler.run(&agent, "steady", UNTIL_TOLD);
    // More than the store's spare pages can take.
    let weights = (1000..3000).map(|n| json!({"role": format!("role-{n}"), "weight": 2.0}));
    let weights = json!({"weight_infos": weights.collect::<Value>()});

    let filler = disk.fill();
    let (operator, change) = ((*master).clone(), weights.clone());
    let pending = thread::spawn(move || operator.call("UPDATE_WEIGHTS", change).status);
    await_refusals(&master);
    await_log(&agent, "no link to the master");
    await_log(&agent, "the work directory cannot be written");
    assert!(!pending.is_finished(), "a change was confirmed before it was durable");
    fs::remove_file(filler).unwrap();
    assert_eq!(pending.join().unwrap(), 200);

    agent.await_metric("slave/registered", 1.0);
    assert_eq!(only(&master.get("/tasks")["tasks"])["state"], "TASK_RUNNING");
    running.exit_with(0);
    scheduler.await_state("steady", "TASK_FINISHED");
    master.crash();
    master.restart();
    assert_eq!(master.read("GET_WEIGHTS"), weights);
}

#[test]
fn an_agent_on_a_full_disk_refuses_requests_ends_no_task_and_launches_once_there_is_room() {
    let (disk, site) = (Tmpfs::with_kib(DISK_KIB), Site::new());
    let master = site.master(&[]);
    let agent = site.agent(&master, &["--work-dir", disk.path().to_str().unwrap()]);
    let mut scheduler = Scheduler::subscribe(&master, json!({}));
    let running = scheduler.run(&agent, "steady", UNTIL_TOLD);

    let filler = disk.fill();
    // More than the store's spare pages can take.
    let labels =
        json!({"labels": {"labels": [{"key": "ballast", "value": "x".repeat(200 << 10)}]}});
    let info = with(scheduler.info.clone(), labels);
    scheduler.request("UPDATE_FRAMEWORK", json!({"framework_info": info})).send().expect(200);
    await_refusals(&agent);
    let offer = scheduler.offer();
    scheduler.launch(&offer, task(&offer, "delayed", "true"));
    assert!(running.is_alive());

    fs::remove_file(filler).unwrap();
    scheduler.await_state("delayed", "TASK_FINISHED");
    assert_eq!(agent.metric("slave/tasks_running"), Some(1.0));
    running.exit_with(0);
    scheduler.await_state("steady", "TASK_FINISHED");
}
