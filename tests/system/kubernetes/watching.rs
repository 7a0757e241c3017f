//! Finding pods, limiting them, and leaving no limit behind.

use std::collections::BTreeSet;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::node::{BURSTABLE, GUARANTEED, LABEL, Node, await_server, revocable};
use super::server::Server;
use crate::mesos::harm::{SOON, events, logged, outcome, presence, subject};
use crate::rig::{Cgroup, Quota, Sidecar, Signal, Workload, holds_within};
use crate::scene::{assert_replays_equal, let_samples_pass, tell};

const HASH: &str = "0123456789abcdef0123456789abcdef";

pub(super) fn pods_are_found_and_classed_and_nothing_is_changed(server: &Server) {
    let node = Node::new(server, "observed");
    let systemd = "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-podU_D.slice";
    let kind = "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-podU_D.slice";
    let split = "system.slice/containerd.service/kubepods-burstable-podU_D.slice";
    node.run(server, "web", GUARANTEED, |_| ());
    node.run(server, "unlabelled", systemd, |_| ());
    let job = node.run(server, "job", kind, revocable);
    node.run(server, "split", split, revocable);
    node.run(server, "dns", BURSTABLE, |pod| {
        revocable(pod);
        pod["metadata"]["namespace"] = "kube-system".into();
    });
    node.run(server, "etcd", &BURSTABLE.replace("UID", HASH), |pod| {
        revocable(pod);
        pod["metadata"]["annotations"] =
            json!({"kubernetes.io/config.hash": HASH, "kubernetes.io/config.mirror": HASH});
    });
    let (settings, recording) = (node.sandbox.settings(), node.harm.path("recording"));
    let sidecar = node.start(&["--record", &recording, "--set", "evict.min_severity=1"]);
    for name in ["web", "unlabelled", "dns", "etcd"] {
        presence(&sidecar, "arrival", name, "production");
    }
    logged(&sidecar, "etcd (observed) has the label slackwater/revocable, but is never a target");
    let targets = BTreeSet::from(["job", "split/aaaaaaaaaaaa", "split/bbbbbbbbbbbb"]);
    ["latency", "errors"].into_iter().for_each(|figure| node.harm.set(figure, true));
    sidecar.eventually("every kill", SOON, || {
        sidecar.corrections("kill").iter().map(subject).collect::<BTreeSet<_>>() == targets
    });
    assert_eq!(node.sandbox.settings(), settings);

    server.ask(&format!("PATCH {}", job.path), &json!({"metadata": {"labels": {LABEL: null}}}));
    presence(&sidecar, "arrival", "job", "production");
    node.sandbox.start(&format!("kubepods/pod{}/main", "f".repeat(32)), Workload::Sleep);
    presence(&sidecar, "arrival", "podffff", "unmarked");
    assert_replays_equal(&sidecar, &recording);
    assert!(events(&sidecar, "correction").iter().all(|it| targets.contains(subject(it))));
    let requests = server.requests_from(node.name);
    let verbs: BTreeSet<_> = requests.iter().map(|it| it["verb"].as_str().unwrap()).collect();
    assert_eq!(verbs, ["list", "watch"].into());
}

pub(super) fn the_pod_is_alive_but_not_ready_until_it_finds_a_workload(server: &Server) {
    let node = Node::new(server, "probed");
    let container =
        server.get("/api/v1/namespaces/slackwater/pods/probed")["spec"]["containers"][0].take();
    let listen = format!("--listen=0.0.0.0:{}", container["ports"][0]["containerPort"]);
    assert_eq!(container["args"], json!(["run", "--kubernetes", listen]));
    node.bind(server, "lost", |_| ());
    let sidecar = node.start(&["--listen=127.0.0.1:0"]);
    logged(&sidecar, "the API server lists 2 pods");
    logged(&sidecar, "listening on");
    let log = sidecar.stderr();
    let (_, rest) = log.split_once("listening on").unwrap().1.split_once("127.0.0.1:").unwrap();
    let port = rest.split(|it: char| !it.is_ascii_digit()).next().unwrap();
    let passes = |probe: &str| {
        let path = container[probe]["httpGet"]["path"].as_str().unwrap();
        let (mut stream, mut reply) =
            (TcpStream::connect(format!("127.0.0.1:{port}")).unwrap(), String::new());
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        stream.read_to_string(&mut reply).unwrap();
        reply.split(' ').nth(1) == Some("200")
    };
    let_samples_pass(&sidecar, 3);
    assert!(passes("livenessProbe") && !passes("readinessProbe"));
    node.run(server, "web", GUARANTEED, |_| ());
    await_server(&sidecar, "readiness", || passes("readinessProbe"));
}

/// What a kubelet writes to the tiers and to a pod when it starts, and each minute after.
fn write_as_the_kubelet(node: &Node, pod: &Cgroup) {
    for (tier, weight) in
        [("kubepods", 2000), ("kubepods/burstable", 500), ("kubepods/besteffort", 2)]
    {
        node.sandbox.create(tier).set_weight(weight);
    }
    pod.set_weight(300);
    pod.set_quota(Quota::of_cpus(1.5));
}

/// Starts a sidecar that holds `job` as tightly as it can, and stops it with SIGSTOP.
fn hang_while_limited(node: &Node, job: &Cgroup) -> Sidecar {
    node.harm.set("latency", true);
    let attempt = || {
        let sidecar = node.start(&["--enforce", "--set", "ladder.patience=500ms"]);
        // This is what the ladder's freeze comes to for a pod.
        sidecar.wait_for(|it| it["event"] == "outcome" && it["cpus"] == 0.01, SOON);
        sidecar.signal(Signal::SIGSTOP);
        let process = procfs::process::Process::new(sidecar.pid().cast_signed()).unwrap();
        sidecar.eventually("it to stop", SOON, || process.stat().unwrap().state == 'T');
        assert!(!job.is_frozen() && sidecar.corrections("freeze").is_empty());
        // On a busy machine the throttle may be over by now.
        is_nearly_stopped(node).then_some(sidecar)
    };
    (0..10).find_map(|_| attempt()).expect("a sidecar that hangs during a throttle")
}

fn is_nearly_stopped(node: &Node) -> bool {
    node.sandbox.settings().values().any(|it| it.quota.cpus().is_some_and(|cpus| cpus <= 0.01))
}

pub(super) fn the_kubelets_writes_succeed_under_each_limit(server: &Server) {
    let node = Node::new(server, "limited");
    node.run(server, "web", GUARANTEED, |_| ());
    let job = node.run(server, "job", BURSTABLE, revocable);
    write_as_the_kubelet(&node, &job.cgroup);
    let settings = node.sandbox.settings();
    let sidecar = node.start(&["--enforce", "--set", "enforce.demote_with=idle"]);
    outcome(&sidecar, "demote done", "job", "");
    assert!(job.cgroup.is_demoted() && node.sandbox.settings().values().all(|it| !it.idle));
    assert_eq!(node.sandbox.cgroup("kubepods/burstable").weight(), 500);
    write_as_the_kubelet(&node, &job.cgroup);
    outcome(&sidecar, "demote reapplied", "job", "");

    let count = |action: &str| sidecar.corrections(action).len();
    node.harm.set("latency", true);
    for round in 1..=3 {
        // The quickest way to a release.
        for command in ["pause", "resume"].into_iter().filter(|_| round > 1) {
            tell(&sidecar, &[command]);
        }
        sidecar.eventually("a throttle", SOON, || count("throttle") == round);
    }
    let_samples_pass(&sidecar, 2);
    if job.cgroup.is_v1() {
        assert_eq!([job.cgroup.quota(), job.container.quota()], [1.5, 0.05].map(Quota::of_cpus));
    } else {
        assert_eq!(job.cgroup.quota(), Quota::of_cpus(0.1));
    }
    write_as_the_kubelet(&node, &job.cgroup);
    let restarted = format!("{}/restarted", job.place);
    node.sandbox.create(&restarted).set_quota(Quota::of_cpus(1.5));
    node.sandbox.remove(&restarted);

    // The repeats are written at the exit, since they come within a minute of the first.
    await_server(&sidecar, "an Event", || !node.events(server, "Throttling").is_empty());
    assert!(sidecar.stop().success(), "{}", sidecar.transcript());
    assert_eq!(node.sandbox.settings(), settings);
    for (reason, action) in
        [("Demoting", "demote"), ("Throttling", "throttle"), ("Releasing", "release")]
    {
        let [event] = &node.events(server, reason)[..] else {
            panic!("not one Event for {reason}")
        };
        assert_eq!(
            (&event["count"], &event["involvedObject"]["uid"]),
            (&json!(count(action)), &json!(job.uid))
        );
        let why = sidecar.corrections(action).pop().unwrap()["reason"].take();
        assert!(event["message"].as_str().unwrap().ends_with(why.as_str().unwrap()), "{event}");
    }
}

pub(super) fn the_janitor_undoes_what_a_lost_sidecar_left(server: &Server) {
    let node = Node::new(server, "lost");
    node.run(server, "web", GUARANTEED, |_| ());
    let job = node.run(server, "job", BURSTABLE, revocable);
    write_as_the_kubelet(&node, &job.cgroup);
    let settings = node.sandbox.settings();
    let sidecar = hang_while_limited(&node, &job.cgroup);
    write_as_the_kubelet(&node, &job.cgroup);

    let pod = server.get("/api/v1/namespaces/slackwater/pods/lost");
    let words = pod["spec"]["initContainers"][0]["command"].as_array().unwrap();
    let [shell, flag, script, state_dir] =
        &words.iter().filter_map(Value::as_str).collect::<Vec<_>>()[..]
    else {
        panic!("{words:?}")
    };
    let volumes = pod["spec"]["volumes"].as_array().unwrap();
    assert!(volumes.iter().any(|volume| volume["hostPath"]["path"] == *state_dir));
    let binaries = Path::new(env!("CARGO_BIN_EXE_slackwater")).parent().unwrap();
    let mut command = Command::new(shell);
    command.args([flag, script, &*node.harm.path("state")]).stdout(Stdio::null());
    command.env("PATH", format!("{}:/usr/bin:/bin", binaries.display()));
    let janitor = node.sandbox.spawn("janitor", command);
    let is_asleep = || {
        let names = node
            .sandbox
            .cgroup("janitor")
            .pids()
            .into_iter()
            .map(|pid| format!("/proc/{pid}/comm"));
        names.filter_map(|path| fs::read_to_string(path).ok()).any(|name| name == "sleep\n")
    };
    assert!(holds_within(SOON, is_asleep) && is_nearly_stopped(&node));

    // As the kubelet deletes a pod whose container does not stop by itself.
    sidecar.signal(Signal::SIGKILL);
    janitor.signal(Signal::SIGTERM);
    assert!(janitor.wait(SOON).success());
    node.sandbox.remove("janitor");
    assert_eq!(node.sandbox.settings(), settings);
}
