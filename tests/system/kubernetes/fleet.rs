//! Rollout with kubectl alone, and offers that end with their sidecars.

use std::fs;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::time::{Duration, Instant};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use serde_json::{Value, json};

use super::chart::{Chart, MAPS};
use super::node::{BURSTABLE, GUARANTEED, Node, Pod, await_server, revocable};
use crate::mesos::harm::{SOON, logged};
use crate::outside::support::{address_of, metric};
use crate::rig::{Quota, Sidecar, Signal, slackwater};

/// A node on which the policy demotes `job` as soon as it enforces.
fn busy_node(chart: &Chart<'_>, name: &'static str, service: &str) -> (Node, Pod) {
    let node = chart.node(name);
    let asking = |pod: &mut Value| {
        pod["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": "100m"}});
    };
    node.run(chart.server, service, GUARANTEED, asking);
    let job = node.run(chart.server, "job", BURSTABLE, |pod| {
        asking(pod);
        revocable(pod);
    });
    (node, job)
}

fn await_enforcing(chart: &Chart<'_>, sidecar: &Sidecar, node: &Node, job: &Pod) {
    await_server(sidecar, "a demotion, an offer and a Lease", || {
        job.cgroup.is_demoted() && chart.is_offering(node.name) && chart.has_lease(node.name)
    });
}

fn is_clean(chart: &Chart<'_>, node: &Node, job: &Pod) -> bool {
    !(job.cgroup.is_demoted() || chart.has_resource(node.name) || chart.has_lease(node.name))
}

/// What a command prints, to either stream.
fn tell(node: &Node, command: &str) -> String {
    let finished = slackwater([command, "--output=json", "--state-dir", &node.harm.path("state")]);
    finished.stdout + &finished.stderr
}

fn await_status(sidecar: &Sidecar, node: &Node, key: &str, value: impl Into<Value>) {
    let value = value.into();
    await_server(sidecar, &format!("{key} to be {value}"), || {
        serde_json::from_str::<Value>(&tell(node, "status"))
            .is_ok_and(|status| status[key] == value)
    });
}

fn await_events(chart: &Chart<'_>, sidecar: &Sidecar, reason: &str) -> Vec<Value> {
    let list = || chart.server.get(&format!("/api/v1/events?fieldSelector=reason={reason}"));
    await_server(sidecar, reason, || list()["items"] != json!([]));
    list()["items"].as_array().unwrap().clone()
}

pub(super) fn a_label_changes_the_mode_in_place(chart: &Chart<'_>) {
    let (node, job) = busy_node(chart, "labelled", "api");
    let label = |mode: Value| {
        let labels = json!({"metadata": {"labels": {"slackwater/mode": mode}}});
        chart.server.ask("PATCH /api/v1/nodes/labelled", &labels);
    };
    let settings = node.sandbox.settings();
    let sidecar = chart.sidecar(&node, |_| ());
    await_enforcing(chart, &sidecar, &node, &job);
    label("observe".into());
    await_server(&sidecar, "no limit and no offer", || is_clean(chart, &node, &job));
    assert_eq!(node.sandbox.settings(), settings);
    label(Value::Null);
    await_enforcing(chart, &sidecar, &node, &job);

    label("enforcing".into());
    let event = await_events(chart, &sidecar, "ModeRefused,involvedObject.name=labelled").remove(0);
    assert!(event["message"].as_str().unwrap().contains("`enforcing`, not observe"), "{event}");
    await_server(&sidecar, "no limit and no offer", || is_clean(chart, &node, &job));
    label("enforce".into());
    await_enforcing(chart, &sidecar, &node, &job);
    assert!(sidecar.stop().success() && is_clean(chart, &node, &job), "{}", sidecar.transcript());
}

pub(super) fn the_janitor_undoes_the_limits_and_the_offer_of_a_killed_sidecar(chart: &Chart<'_>) {
    let (node, job) = busy_node(chart, "killed", "api");
    let sidecar = chart.sidecar(&node, |_| ());
    await_enforcing(chart, &sidecar, &node, &job);
    let janitor = chart.run("initContainers", &node, |_| ());
    sidecar.kill_with_watchers();
    await_server(&janitor, "no limit and no offer", || is_clean(chart, &node, &job));

    // As the kubelet deletes a pod whose sidecar hangs.
    let sidecar = chart.sidecar(&node, |_| ());
    await_enforcing(chart, &sidecar, &node, &job);
    janitor.signal(Signal::SIGTERM);
    await_status(&sidecar, &node, "paused", false);
    assert!(janitor.is_alive() && job.cgroup.is_demoted() && chart.has_lease(node.name));
    sidecar.kill_with_watchers();
    assert!(janitor.wait_for_exit(SOON).success(), "{}", janitor.transcript());
    assert!(is_clean(chart, &node, &job), "{}", janitor.transcript());
}

pub(super) fn an_offer_lapses_with_its_lease(chart: &Chart<'_>) {
    let (node, job) = busy_node(chart, "renewing", "api");
    let sidecar = chart.sidecar(&node, |_| ());
    await_enforcing(chart, &sidecar, &node, &job);
    let long_ago = "2020-01-01T00:00:00.000000Z";
    chart.abandon("abandoned", Some(long_ago));
    chart.lease("deleted-node", long_ago);
    let cron = chart.server.get("/apis/batch/v1/namespaces/fleet/cronjobs/slackwater-lapse");
    let printed = chart.run_job(&cron["spec"]["jobTemplate"]["spec"]);
    let lapsed = ["abandoned", "deleted-node"];
    assert_eq!(printed, lapsed.map(|node| format!("withdrew the offer on node {node}")));
    let status = chart.server.get("/api/v1/nodes/abandoned")["status"].take();
    assert_eq!([&status["capacity"], &status["allocatable"]], [&json!({"cpu": "4"}); 2]);
    assert!(!lapsed.iter().any(|node| chart.has_lease(node)) && chart.has_lease(node.name));
    assert!(sidecar.stop().success(), "{}", sidecar.transcript());
}

/// A sidecar in a cgroup namespace of its own, for which `first`, a directory of /proc, is process 1.
fn contained(chart: &Chart<'_>, node: &Node, first: String) -> Sidecar {
    let contain = move || {
        let none = None::<&str>;
        unshare(CloneFlags::CLONE_NEWCGROUP | CloneFlags::CLONE_NEWNS)?;
        mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none)?;
        Ok(mount(Some(&*first), "/proc/1", none, MsFlags::MS_BIND, none)?)
    };
    chart.sidecar(node, |command| {
        node.sandbox.create("container").enrol(command);
        #[allow(unsafe_code)]
        // SAFETY: the closure makes system calls, whose short paths need no allocation.
        unsafe {
            command.pre_exec(contain);
        }
    })
}

pub(super) fn it_enforces_from_a_private_cgroup_namespace(chart: &Chart<'_>) {
    let (node, job) = busy_node(chart, "private", "api");
    // Without the host's PID namespace there is no way out, and still no crash loop.
    let sidecar = contained(chart, &node, "/proc/self".into());
    logged(&sidecar, "the node only observes: the host's cgroups are mounted in a private");
    await_status(&sidecar, &node, "enforcing", false);
    assert!(sidecar.stop().success(), "{}", sidecar.transcript());

    let sidecar = contained(chart, &node, format!("/proc/{}", std::process::id()));
    logged(&sidecar, "left the container's cgroup namespace");
    await_enforcing(chart, &sidecar, &node, &job);
    assert!(sidecar.stop().success() && is_clean(chart, &node, &job), "{}", sidecar.transcript());
}

pub(super) fn a_restart_without_the_api_server_keeps_the_mode_and_says_so(chart: &Chart<'_>) {
    let (node, job) = busy_node(chart, "isolated", "api");
    let health = |sidecar: &Sidecar| {
        ["slackwater_api_server_up", "slackwater_pod_list_age_seconds"]
            .map(|it| metric(address_of(sidecar), it))
    };
    let sidecar = chart.sidecar(&node, |_| ());
    await_enforcing(chart, &sidecar, &node, &job);
    await_server(&sidecar, "a current list", || health(&sidecar) == [Some(1.0), Some(0.0)]);
    assert!(sidecar.stop().success(), "{}", sidecar.transcript());

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let path = node.harm.path("kubeconfig");
    let mut config: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    config["clusters"][0]["cluster"]["server"] =
        format!("https://{}", silent.local_addr().unwrap()).into();
    fs::write(&path, config.to_string()).unwrap();
    let sidecar = chart.sidecar(&node, |_| ());
    sidecar.eventually("a demotion", SOON, || job.cgroup.is_demoted());
    // The list is as old as the two waits for the server.
    await_server(&sidecar, "its age", || matches!(health(&sidecar), [Some(0.0), Some(7.0..)]));
}

pub(super) fn a_node_that_hears_late_observes_until_it_does(chart: &Chart<'_>) {
    let (node, job) = busy_node(chart, "late", "api");
    chart.server.ask("DELETE /api/v1/nodes/late", &Value::Null);
    let sidecar = chart.sidecar(&node, |_| ());
    logged(&sidecar, "observing only");
    chart.server.ask("POST /api/v1/nodes", &json!({"metadata": {"name": "late"}}));
    await_enforcing(chart, &sidecar, &node, &job);
    assert!(sidecar.stop().success(), "{}", sidecar.transcript());
}

pub(super) fn one_object_pauses_the_fleet(chart: &Chart<'_>) {
    let [(node, job), (other, _)] =
        ["pausing", "paused-by-hand"].map(|it| busy_node(chart, it, "web"));
    let [sidecar, others] = [&node, &other].map(|node| chart.sidecar(node, |_| ()));
    let is_throttled =
        || [&job.cgroup, &job.container].iter().any(|it| it.quota() != Quota::UNLIMITED);
    chart.harm.set("latency", true);
    sidecar.eventually("a throttle", SOON, is_throttled);
    await_status(&others, &other, "paused", false);

    let began = Instant::now();
    chart.server.ask(&format!("POST {MAPS}"), &json!({"metadata": {"name": "slackwater-pause"}}));
    sidecar.eventually("its end", Duration::from_secs(5), || !is_throttled());
    eprint!("\n    the pause took {:.0?}", began.elapsed());
    await_status(&others, &other, "paused", true);
    await_server(&others, "the offer to end", || !chart.is_offering(other.name));
    assert!(tell(&node, "resume").contains("delete the ConfigMap slackwater-pause in fleet"));
    tell(&other, "pause");

    sidecar.kill_with_watchers();
    let sidecar = chart.sidecar(&node, |_| ());
    logged(&sidecar, "still paused");
    await_status(&sidecar, &node, "paused", true);
    assert_eq!(sidecar.corrections("throttle"), [] as [Value; 0]);
    chart.server.ask(&format!("DELETE {MAPS}/slackwater-pause"), &Value::Null);
    sidecar.eventually("a throttle", SOON, is_throttled);
    await_server(&others, "the news", || {
        let saved = fs::read_to_string(other.harm.path("state/fleet.json")).unwrap();
        saved.contains("\"is_fleet_paused\": false")
    });
    assert!(tell(&other, "status").contains("\"paused\":true"), "its own pause goes on");
    chart.harm.set("latency", false);
    assert!(sidecar.stop().success() && others.stop().success());
}

pub(super) fn a_changed_policy_is_loaded_and_a_bad_one_never(chart: &Chart<'_>) {
    let [(node, job), (other, its_job), (newcomer, new_job)] =
        ["reloading", "reloading-too", "newcomer"].map(|name| busy_node(chart, name, "api"));
    let [sidecar, others] = [&node, &other].map(|node| chart.sidecar(node, |_| ()));
    await_enforcing(chart, &sidecar, &node, &job);
    await_enforcing(chart, &others, &other, &its_job);
    let good = fs::read_to_string(chart.harm.path("policy.toml")).unwrap();
    chart.set_policy(&format!(
        "{good}\n[[filter]]\nname = 'added'\ntype = 'valve'\ninput = 'cpu_usage'\n"
    ));
    await_status(&sidecar, &node, "valves", json!({"added": true}));
    await_events(chart, &sidecar, "PolicyLoaded");

    chart.set_policy("[guard]\nmax_kils = 1\npassword = 'hunter2'");
    [&sidecar, &others].into_iter().for_each(|it| logged(it, "the old policy stays in force"));
    await_events(chart, &sidecar, "PolicyRefused");
    let refused = || metric(address_of(&others), "slackwater_config_refused");
    await_server(&others, "the metric", || refused() == Some(1.0));
    sidecar.kill_with_watchers();
    let sidecar = chart.sidecar(&node, |_| ());
    logged(&sidecar, "enforcing (slackwater-policy)");
    await_status(&sidecar, &node, "valves", json!({"added": true}));
    await_enforcing(chart, &sidecar, &node, &job);
    let [event] = &await_events(chart, &sidecar, "PolicyRefused")[..] else {
        panic!("not one Event")
    };
    let message = event["message"].as_str().unwrap();
    assert!(message.contains("max_kils") && !message.contains("hunter2"), "{message}");
    assert_eq!(event["involvedObject"]["name"], "slackwater-policy");

    let newcomers = chart.sidecar(&newcomer, |command| {
        command.arg("--set=evict.min_severity=1");
    });
    logged(&newcomers, "observing only");
    chart.set_policy(&good);
    await_enforcing(chart, &newcomers, &newcomer, &new_job);
    await_server(&others, "the metric", || refused() == Some(0.0));
    assert!([sidecar, others, newcomers].iter().all(|it| it.stop().success()));
}
