//! The same cluster, started from Rust.

use std::net::{TcpListener, TcpStream};

use serde_json::json;
use slackwater::serve::{AgentOptions, Cluster, MasterOptions};

use crate::rig::wire::{amount, task, text};
use crate::rig::{Api, Guarded, Running, Scheduler, Site, cgroups_of, eventually};

fn options(site: &Site) -> (MasterOptions, AgentOptions) {
    let (mut master, mut agent) = (MasterOptions::new(site.path()), AgentOptions::new(site.path()));
    master.listen = (site.ip, 0).into();
    agent.resources = Some("cpus:1;mem:256".parse().unwrap());
    (master, agent)
}

#[test]
fn a_cluster_in_this_process_runs_tasks_and_leaves_nothing_when_shut_down() {
    let site = Site::new();
    let (master, agent) = options(&site);
    let cluster = Cluster::start(&master, &agent, 2).unwrap();
    let master = Api::at(cluster.master().address());
    let agents: Vec<_> = cluster.agents().iter().map(|agent| Api::at(agent.address())).collect();
    let cluster = Guarded::new(cluster);

    let mut scheduler = Scheduler::subscribe(&master, json!({}));
    let mut offers = [scheduler.offer(), scheduler.offer()];
    offers.sort_by_key(|offer| text(&offer["hostname"]).to_owned());
    let tasks: Vec<_> = (offers.iter().zip(&agents))
        .map(|(offer, agent)| {
            let name = text(&offer["hostname"]);
            assert_eq!(amount(&offer["resources"], "cpus"), 1.0);
            scheduler.launch(offer, task(offer, name, &Running::command("sleep 600")));
            scheduler.await_state(name, "TASK_RUNNING");
            Running::find(agent, name)
        })
        .collect();
    let cgroups: Vec<_> = tasks.iter().flat_map(|task| cgroups_of(task.pid)).collect();

    cluster.into_inner().shut_down().unwrap();
    assert!(!tasks.iter().any(Running::is_alive));
    let own = cgroups_of(std::process::id());
    assert!(cgroups.iter().all(|cgroup| own.contains(cgroup) || !cgroup.exists()));
    scheduler.events.expect_end();
    // A fork by another case may hold the socket for a moment.
    eventually("the port to close", || TcpStream::connect(master.address).is_err());
}

#[test]
fn the_library_too_refuses_an_address_beyond_loopback_without_credentials() {
    let site = Site::new();
    let (mut master, agent) = options(&site);
    // With the port taken, it could not listen even if it tried.
    let taken = TcpListener::bind(master.listen).unwrap();
    master.listen = ([0, 0, 0, 0], taken.local_addr().unwrap().port()).into();
    let error = Cluster::start(&master, &agent, 1).err().expect("a refusal");
    assert!(error.to_string().contains("not a loopback address"), "{error}");
}
