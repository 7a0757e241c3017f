//! What holds a task's processes, and that none of them outlives its task or its agent.

use std::fs;

use procfs::process::Process;
use serde_json::json;

use crate::rig::{Scheduler, Server, Site, UNTIL_TOLD, cgroups_of, eventually, is_alive};

const NOBODY: u32 = 65_534;
/// Leaves an orphan in a session of its own.
const STRAY: &str = "(setsid sh -c 'echo $$ >stray; exec sleep 600' &)";

fn process(pid: u32) -> Process {
    Process::new(pid.cast_signed()).unwrap()
}

#[test]
fn as_root_a_task_runs_in_cgroups_beneath_the_agents_own_which_go_with_it() {
    let site = Site::new();
    let cluster = site.cluster(&["--isolation", "cgroups"]);
    let mut scheduler = Scheduler::subscribe(&cluster, json!({}));
    let running = scheduler.run(&cluster.agents[0], "held", &format!("{STRAY}; {UNTIL_TOLD}"));
    let stray = running.line("stray").parse().unwrap();
    assert_eq!(process(running.pid).uid().unwrap(), NOBODY);
    let cgroups = cgroups_of(running.pid);
    assert_eq!(cgroups, cgroups_of(stray));
    assert_eq!(cgroups.len(), site.cgroups().len());
    for (cgroup, own) in cgroups.iter().zip(site.cgroups()) {
        assert!(cgroup.starts_with(own) && cgroup.ends_with(&running.container), "{cgroup:?}");
    }

    running.exit_with(0);
    scheduler.await_state("held", "TASK_FINISHED");
    assert!(!is_alive(stray));
    assert!(!cgroups.iter().any(|cgroup| cgroup.exists()));
    cluster.stop();
    assert!(site.inner_cgroups().is_empty());
}

#[test]
fn as_nobody_a_task_runs_in_a_process_group_that_is_measured_and_goes_with_it() {
    let site = Site::unprivileged();
    let cluster = site.cluster(&[]);
    let (agent, mut scheduler) = (&cluster.agents[0], Scheduler::subscribe(&cluster, json!({})));
    let running = scheduler.run(agent, "loose", &format!("{STRAY}; {UNTIL_TOLD}"));
    let stray = running.line("stray").parse().unwrap();
    assert_eq!(process(running.pid).uid().unwrap(), NOBODY);
    assert_eq!(cgroups_of(running.pid), site.cgroups());
    let leader = agent.get("/containers")[0]["status"]["executor_pid"].take();
    assert_eq!(leader, process(running.pid).stat().unwrap().pgrp);
    eventually("its memory to be measured", || {
        agent.get("/monitor/statistics")[0]["statistics"]["mem_rss_bytes"].as_u64() > Some(0)
    });

    running.exit_with(4);
    assert_eq!(
        scheduler.await_state("loose", "TASK_FAILED")["message"],
        "Command exited with status 4"
    );
    assert!(!is_alive(stray));
}

fn sigterm_leaves_nothing(site: &Site, cluster: &Server<'_>) {
    let mut scheduler =
        Scheduler::subscribe(cluster, json!({"checkpoint": true, "failover_timeout": 600}));
    let deaf = format!("trap '' TERM; {STRAY}; sleep 600");
    scheduler.run(&cluster.agents[0], "deaf", &deaf).line("stray");
    let polite = "trap 'echo bye >farewell; exit' TERM; echo >ready; sleep 600 & wait";
    let polite = scheduler.run(&cluster.agents[0], "polite", polite);
    polite.line("ready");
    cluster.stop();
    assert_eq!(site.processes(), [0; 0]);
    assert!(site.inner_cgroups().is_empty());
    assert_eq!(fs::read_to_string(polite.sandbox.join("farewell")).unwrap(), "bye\n");
    let ending = scheduler.events.next_where("UPDATE", |it| it["status"]["state"] == "TASK_LOST");
    assert_eq!(ending["status"]["reason"], "REASON_AGENT_REMOVED");
}

#[test]
fn no_task_in_a_cgroup_outlives_sigterm() {
    let site = Site::new();
    sigterm_leaves_nothing(&site, &site.cluster(&["--isolation", "cgroups"]));
}

#[test]
fn no_task_in_a_process_group_outlives_sigterm() {
    let site = Site::unprivileged();
    sigterm_leaves_nothing(&site, &site.cluster(&[]));
}
