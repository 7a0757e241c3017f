//! `submit` and `queue` against the real cluster.

use std::collections::BTreeMap;
use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use slackwater::cluster::framework::elastic::{ShellQueue, Size};
use slackwater::model::{Bytes, Cpus};
use slackwater::serve::{GuestOptions, run_guest};

use crate::rig::wire::{schedule, text};
use crate::rig::{Program, Relay, Running, Site, eventually, until};

/// Revocable work goes when production does more than wait, which it can on the busiest host.
const TOUCHY: &str = "
[source]
interval = '200ms'
sweep_interval = '200ms'

[[detector]]
name = 'awake'
type = 'missed_target'
input = 'cpu_usage'
at_most = 0.05
sustain = '600ms'

[[strategy]]
name = 'preempt'
type = 'kill_all'

[estimator]

[guard]
max_kills = 100
";

/// Files by which a case tells its tasks what to do.
struct Switches<'a>(&'a Site);

impl Switches<'_> {
    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    fn set(&self, name: &str, is_on: bool) {
        if is_on { fs::write(self.path(name), "") } else { fs::remove_file(self.path(name)) }
            .unwrap();
    }

    /// Sleeps, and spins while `peak` is on.
    fn service(&self) -> String {
        format!("while :; do [ -e {} ] || sleep 0.3; done", self.path("peak"))
    }

    /// Succeeds once `go` is on.
    fn batch(&self) -> String {
        format!("until [ -e {} ]; do sleep 0.3; done", self.path("go"))
    }
}

fn job(kind: &str, name: &str, command: &str, more: &str) -> String {
    format!(
        "[[{kind}]]\nname = '{name}'\ncommand = '''{command}'''\nmem = 16\nbackoff = '100ms'\n{more}\n"
    )
}

fn start(site: &Site, command: &str, file: &str, master: impl ToString, more: &[&str]) -> Program {
    fs::write(site.path().join(command), file).unwrap();
    site.slackwater(
        &[&[command, command, "--output", "json", "--master", &master.to_string()], more].concat(),
    )
}

#[track_caller]
fn await_count(program: &Program, event: &str, count: usize) -> Vec<Value> {
    until(&format!("{count} `{event}` events"), || {
        Some(program.events(event)).filter(|all| all.len() >= count)
    })
}

fn tally(events: &[Value], key: &str) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    events.iter().for_each(|event| *counts.entry(event[key].to_string()).or_default() += 1);
    counts
}

#[test]
fn each_batch_task_finishes_once_and_production_lives_through_every_kind_of_trouble() {
    const TASKS: usize = 8;
    let site = Site::new();
    let (switches, config) = (Switches(&site), site.write("touchy.toml", TOUCHY));
    let mut master = site.master(&["--agent-timeout", "6s"]);
    let agent =
        |name| site.agent(&master, &["--config", &config, "--work-dir", name, "--hostname", name]);
    let (home, relay) = (agent("home"), Relay::to(master.address));
    let jobs = "[framework]\nlost_after = '3s'\n".to_owned()
        + &job("service", "web", &Running::command(&switches.service()), "cpus = 1")
        + &job("batch", "crunch", &switches.batch(), &format!("cpus = 0.3\ntasks = {TASKS}"));
    let submit = start(&site, "submit", &jobs, relay.address, &[]);
    let web = Running::find(&home, text(&submit.event("running")["task_id"]));
    // One agent's slack holds five of the tasks, so both are needed.
    let mut away = agent("away");
    let all_run =
        |master: &crate::rig::Api| master.await_metric("master/tasks_running", 1.0 + TASKS as f64);
    all_run(&master);

    switches.set("peak", true);
    let preempted = submit.event("preempted");
    assert!(text(&preempted["reason"]).contains("cpu_usage of web.0.1"), "{preempted}");
    switches.set("peak", false);
    home.await_metric("slave/cpus_revocable_used", 0.0);
    all_run(&master);

    master.crash();
    master.restart();
    await_count(&submit, "subscribed", 2);
    all_run(&master);

    let subscriptions = submit.events("subscribed").len();
    relay.cut();
    await_count(&submit, "subscribed", subscriptions + 1);

    away.crash();
    assert_eq!(submit.event("lost")["host"], "away");
    // Its attempts finish too, unseen, and it brings word of that when it comes back.
    switches.set("go", true);
    await_count(&submit, "finished", TASKS);
    away.restart();
    master.await_metric("master/slaves_connected", 2.0);
    eventually("every stale attempt to be settled", || {
        master.read("GET_TASKS")["tasks"].as_array().unwrap().len() == 1
    });

    assert!(web.is_alive());
    submit.signal(Signal::SIGINT);
    assert_eq!(submit.exit_code(), Some(0));
    web.await_death();
    let finished = tally(&submit.events("finished"), "instance");
    assert_eq!(finished, (0..TASKS).map(|instance| (instance.to_string(), 1)).collect());
    assert_eq!(tally(&submit.events("launched"), "job")["\"web\""], 1);
    let summary = submit.event("summary");
    assert_eq!(
        [&summary["finished"], &summary["failed"], &summary["production_lost"]],
        [TASKS, 0, 0]
    );
    assert_eq!(summary["preempted"], submit.events("preempted").len());
    assert_eq!(master.metric("master/broken_invariants"), Some(0.0));
}

#[test]
fn a_service_is_restarted_and_moves_off_a_draining_host_before_it_is_killed() {
    let site = Site::new();
    let cluster = site.cluster(&["--agents", "2"]);
    let jobs = job("service", "web", "[ $SLACKWATER_ATTEMPT -gt 1 ] && exec sleep 600", "cpus = 1");
    let submit = start(&site, "submit", &jobs, cluster.address, &[]);
    assert_eq!(submit.event("exited")["task_id"], "web.0.1");
    let second = until("the second attempt", || {
        submit.events("running").into_iter().find(|it| it["task_id"] == "web.0.2")
    });

    cluster
        .call("UPDATE_MAINTENANCE_SCHEDULE", schedule(&json!({"hostname": second["host"]})))
        .expect(200);
    assert_eq!(submit.event("killed")["task_id"], "web.0.2");
    let stdout = submit.stdout();
    let before_the_kill = stdout
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .take_while(|it| it["event"] != "killed");
    let third = before_the_kill.filter(|it| it["event"] == "running").last().unwrap();
    assert!(third["task_id"] == "web.0.3" && third["host"] != second["host"], "{stdout}");
}

#[test]
fn a_batch_task_that_keeps_failing_uses_up_its_retries_and_fails_the_command() {
    let site = Site::new();
    let cluster = site.cluster(&[]);
    let ordinary = "cpus = 1\nrevocable = false\nretries = 1";
    let jobs = job("batch", "good", "true", ordinary) + &job("batch", "bad", "exit 7", ordinary);
    let submit = start(&site, "submit", &jobs, cluster.address, &[]);
    assert_eq!(submit.exit_code(), Some(1));
    assert!(submit.stderr().contains("1 of 2 batch tasks failed"), "{}", submit.stderr());
    assert_eq!(
        [&submit.event("finished")["task_id"], &submit.event("failed")["task_id"]],
        ["good.0.1", "bad.0.2"]
    );
    assert_eq!(cluster.read("GET_FRAMEWORKS")["frameworks"], json!([]));
}

#[test]
fn a_queue_s_node_holds_only_what_its_commands_use_and_hands_it_back() {
    let site = Site::unprivileged();
    let (switches, cluster) = (Switches(&site), site.cluster(&[]));
    let command = format!("{}; echo done >> {}\n", switches.batch(), switches.path("log"));
    let queue = start(
        &site,
        "queue",
        &command.repeat(5),
        cluster.address,
        &["--cpus", "0.5", "--mem", "64MiB"],
    );
    // Three fit beside the node manager's own 0.05.
    await_count(&queue, "container_running", 3);
    assert_eq!(cluster.metric("master/cpus_used"), Some(1.55));
    switches.set("go", true);
    assert_eq!(queue.exit_code(), Some(0));
    assert_eq!(fs::read_to_string(switches.path("log")).unwrap(), "done\n".repeat(5));
    assert_eq!(queue.event("summary")["finished"], 5);
    cluster.agents[0].await_metric("slave/executors_terminated", 1.0);
    cluster.await_metric("master/cpus_used", 0.0);
}

#[test]
fn a_preempted_queue_runs_its_commands_again() {
    let site = Site::unprivileged();
    let switches = Switches(&site);
    fs::write(site.path().join("touchy.toml"), TOUCHY).unwrap();
    let cluster = site.cluster(&["--config", "touchy.toml"]);
    let _web = start(
        &site,
        "submit",
        &job("service", "web", &switches.service(), "cpus = 2"),
        cluster.address,
        &[],
    );
    let queue = start(
        &site,
        "queue",
        &(switches.batch() + "\n").repeat(2),
        cluster.address,
        &["--cpus", "0.2", "--revocable"],
    );
    await_count(&queue, "container_running", 2);
    switches.set("peak", true);
    await_count(&queue, "container_preempted", 2);
    switches.set("peak", false);
    switches.set("go", true);
    assert_eq!(queue.exit_code(), Some(0));
    assert_eq!(queue.events("container_finished").len(), 2);
}

#[test]
fn a_guest_runs_from_rust_and_comes_back_with_its_results() {
    let site = Site::unprivileged();
    let (cluster, mut guest) = (site.cluster(&[]), ShellQueue::new());
    let commands = ["true", "exit 3"]
        .map(|command| guest.push(command, Size::new(Cpus(0.5), Bytes(32 << 20))));
    let options = GuestOptions::new(cluster.address.to_string(), site.path().join("slackwater"));
    let guest = run_guest(&options, guest).unwrap();
    let [good, bad] = commands.map(|number| guest.result(number).unwrap());
    assert!(good.is_ok() && bad.as_ref().is_err_and(|reason| reason.contains('3')), "{bad:?}");
}
