//! What pods and their node mean to the policy.

use std::fs;
use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::node::{BURSTABLE, GUARANTEED, Node, Pod, SLACK, await_server, mark_running, revocable};
use super::server::Server;
use crate::mesos::harm::{SOON, events, outcome, presence, subject};
use crate::rig::{Quota, Sandbox, Signal, Workload};
use crate::scene::{assert_replays_equal, let_samples_pass, tell};

const BEST_EFFORT: &str = "kubepods/besteffort/podUID";
const MEBIBYTES: &str = "slackwater/mebibytes";

fn asking(resources: Value) -> impl FnOnce(&mut Value) {
    move |pod| pod["spec"]["containers"][0]["resources"] = resources
}

fn job_asking(resources: Value) -> impl FnOnce(&mut Value) {
    move |pod| {
        revocable(pod);
        asking(resources)(pod);
    }
}

fn is_throttled(pod: &Pod) -> bool {
    pod.cgroup.quota() != Quota::UNLIMITED || pod.container.quota() != Quota::UNLIMITED
}

pub(super) fn only_production_is_a_victim_and_a_best_effort_job_is_not_demoted(server: &Server) {
    let node = Node::new(server, "classed");
    let own = node.run(server, "web-sidecar", BURSTABLE, |_| ());
    node.run(server, "web-idle", BEST_EFFORT, asking(json!({})));
    node.run(server, "job", BEST_EFFORT, job_asking(json!({})));
    // The policy's figures describe every pod whose name begins with `web`.
    node.harm.set("latency", true);
    let sidecar = node.launch(&["--enforce"]).env("POD_UID", &own.uid).start();
    presence(&sidecar, "arrival", "job", "revocable");
    let_samples_pass(&sidecar, 5);
    assert_eq!((events(&sidecar, "arrival").len(), events(&sidecar, "correction")), (1, vec![]));
    node.run(server, "web", GUARANTEED, |_| ());
    outcome(&sidecar, "throttle done", "job", "");
    assert!(sidecar.stop().success(), "{}", sidecar.transcript());
    assert!(events(&sidecar, "contention").iter().all(|it| it["victim"]["executor_id"] == "web"));
    assert_eq!((sidecar.corrections("demote"), node.events(server, "Demoting")), (vec![], vec![]));
}

pub(super) fn starting_exec_probes_and_stopping_get_through_a_throttle(server: &Server) {
    // Under the throttle either answer would take 10 s, even with the pod to itself.
    const TIMEOUT: Duration = Duration::from_secs(5);
    let node = Node::new(server, "called");
    node.run(server, "web", GUARANTEED, |_| ());
    node.harm.set("latency", true);
    let sidecar = node.start(&["--enforce", "--set", "ladder.throttle=0.02"]);
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let work = Workload::AnswerWhileBusy { threads: 1, port, busy_ms: 200 };
    let job = node.begin(server, ("job", BEST_EFFORT), work, |pod| {
        job_asking(json!({}))(pod);
        let probe = json!({"httpGet": {"port": port}, "timeoutSeconds": TIMEOUT.as_secs()});
        pod["spec"]["containers"][0]["livenessProbe"] = probe;
    });
    presence(&sidecar, "arrival", "web", "production");
    let_samples_pass(&sidecar, 5);
    assert!(events(&sidecar, "correction").is_empty() && !is_throttled(&job));
    mark_running(server, &job.path);
    let await_throttle = || sidecar.eventually("the throttle", SOON, || is_throttled(&job));

    await_throttle();
    let began = Instant::now();
    let mut probe = TcpStream::connect(("127.0.0.1", port)).unwrap();
    probe.set_read_timeout(Some(TIMEOUT)).unwrap();
    sidecar.eventually("the probe to be seen", TIMEOUT, || !is_throttled(&job));
    let probed = began.elapsed();
    assert!(probe.read_exact(&mut [0; 2]).is_ok(), "{}", sidecar.transcript());
    drop(probe);

    await_throttle();
    let (began, container) = (Instant::now(), format!("{}/{}", job.place, "b".repeat(64)));
    let exec = node.sandbox.start(&container, Workload::DutyCycle { busy_ms: 1000, sleep_ms: 0 });
    sidecar.eventually("the exec to be seen", TIMEOUT, || !is_throttled(&job));
    eprint!(
        "\n    the throttle gave way to a probe in {probed:.2?}, and to an exec in {:.2?}",
        began.elapsed()
    );
    let process = procfs::process::Process::new(exec.pid().cast_signed()).unwrap();
    sidecar.eventually("the exec to get 200 ms", TIMEOUT, || {
        process.schedstat().unwrap().sum_exec_runtime > 200_000_000
    });
    exec.signal(Signal::SIGKILL);

    await_throttle();
    let state = |state: Value| {
        let container = json!({"name": "main", "image": "none", "imageID": "", "ready": false, "restartCount": 0, "state": state});
        server.ask(
            &format!("PATCH {}/status", job.path),
            &json!({"status": {"containerStatuses": [container]}}),
        );
    };
    state(json!({"waiting": {"reason": "ContainerCreating"}}));
    outcome(&sidecar, "throttle skipped", "job", "starting");
    assert!(!is_throttled(&job));
    state(json!({"running": {}}));

    await_throttle();
    server.ask(&format!("DELETE {}", job.path), &Value::Null);
    outcome(&sidecar, "throttle skipped", "job", "terminating");
    assert!(!is_throttled(&job));
}

pub(super) fn a_shortage_at_the_limit_of_all_pods_is_met_without_a_grace_period(server: &Server) {
    let node = Node { sandbox: Sandbox::with_memory(), ..Node::new(server, "short") };
    let policy = "source = { interval = '50ms', sweep_interval = '100ms' }
        detector = [{ name = 'short', type = 'low_memory', min_available = 0.5 }]
        strategy = [{ name = 'free', type = 'largest_memory' }]";
    // Only the limit can be short, however full this machine is.
    fs::write(node.harm.path("policy.toml"), policy.replace("0.5", "0.5, enough = '64MiB'"))
        .unwrap();
    let job = node.begin(server, ("job", BEST_EFFORT), Workload::HoldMemory { mib: 80 }, |pod| {
        revocable(pod);
        pod["spec"]["terminationGracePeriodSeconds"] = 3600.into();
    });
    mark_running(server, &job.path);
    server.ask(&format!("DELETE {}", job.path), &Value::Null);
    fs::write(node.sandbox.cgroup("kubepods").file("memory.limit_in_bytes", "memory.max"), "128M")
        .unwrap();
    let recording = node.harm.path("recording");
    let sidecar = node.launch(&["--enforce", "--record", &recording]).seeing_memory().start();
    outcome(&sidecar, "kill done", "job", "accepted");
    assert!(sidecar.corrections("kill")[0]["reason"].as_str().unwrap().contains("/kubepods"));
    assert_eq!(server.get(&job.path)["metadata"]["deletionGracePeriodSeconds"], 1);
    // No kubelet is there to do it.
    sidecar.eventually("its processes to be killed", SOON, || !job.process.is_alive());
    assert_replays_equal(&sidecar, &recording);
}

pub(super) fn a_refusal_costs_no_kill_and_a_restart_gives_none_back(server: &Server) {
    let node = Node::new(server, "rationed");
    node.run(server, "web", GUARANTEED, |_| ());
    let free = node.run(server, "free", BURSTABLE, revocable);
    let arguments = ["--enforce", "--set", "guard.max_kills=1", "--set", "guard.window=1h"];
    let sidecar = node.start(&arguments);
    presence(&sidecar, "arrival", "free", "revocable");
    // It is younger, and so the first choice. Nothing has worked out what its budget allows.
    let held = node.run(server, "held", BURSTABLE, revocable);
    let budget = json!({"metadata": {"name": "keep"}, "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "held"}}}});
    server.ask("POST /apis/policy/v1/namespaces/rationed/poddisruptionbudgets", &budget);
    outcome(&sidecar, "demote done", "held", "");
    node.harm.set("errors", true);
    let refused = outcome(&sidecar, "kill failed", "held", "429");
    let evicted = outcome(&sidecar, "kill done", "free", "accepted");
    assert!(refused["index"].as_u64() < evicted["index"].as_u64() && !held.is_terminating(server));
    sidecar.kill_with_watchers();
    sidecar.wait_for_exit(SOON);

    node.finish(server, &free);
    let recording = node.harm.path("recording");
    let sidecar = node.start(&[&arguments[..], &["--record", &recording]].concat());
    sidecar.wait_for(|it| it["event"] == "notice" && it["kind"] == "refused", SOON);
    assert_replays_equal(&sidecar, &recording);
    assert!(sidecar.corrections("kill").is_empty());
}

pub(super) fn slack_comes_from_what_is_allocatable_and_a_pod_is_held_to_its_part(server: &Server) {
    let node = Node { sandbox: Sandbox::with_all_controllers(), ..Node::new(server, "allotted") };
    let size = json!({"cpu": "101", "memory": "400Mi"});
    server.ask(
        "PATCH /api/v1/nodes/allotted/status",
        &json!({"status": {"capacity": size, "allocatable": size}}),
    );
    let web = node.run(
        server,
        "web",
        GUARANTEED,
        asking(json!({"limits": {"cpu": "1", "memory": "1Gi"}})),
    );
    let first_cpu =
        rustix::thread::sched_getaffinity(None).map(|set| (0..1024).find(|&cpu| set.is_set(cpu)));
    fs::write(
        web.container.file("cpuset.cpus", "cpuset.cpus"),
        first_cpu.unwrap().unwrap().to_string(),
    )
    .unwrap();
    let job = node.run(
        server,
        "job",
        BEST_EFFORT,
        job_asking(json!({"limits": {SLACK: 500, MEBIBYTES: 100}})),
    );
    let (settings, recording) = (node.sandbox.settings(), node.harm.path("recording"));
    let memory_limit =
        || fs::read_to_string(job.cgroup.file("memory.limit_in_bytes", "memory.max")).unwrap();
    let unlimited = memory_limit();
    let arguments = ["--enforce", "--publish-every", "200ms", "--record", &recording];
    let sidecar = node.launch(&arguments).seeing_memory().start();
    let published = |resource: &str| {
        let node = server.get("/api/v1/nodes/allotted");
        node["status"]["capacity"][resource].as_str()?.replace('k', "000").parse::<u64>().ok()
    };
    // The policy has the node at 1000 CPUs, of which 80% may be used. A tenth of the memory is kept back.
    await_server(&sidecar, "both offers", || {
        published(SLACK).is_some_and(|it| (20_000..=80_000).contains(&it))
            && published(MEBIBYTES).is_some_and(|it| (164..=360).contains(&it))
    });
    let samples = fs::read_to_string(&recording).unwrap();
    assert!(samples.contains(r#""allocatable":{"cpus":101.0,"exclusive":[["#), "{samples}");

    let is_held = || job.cgroup.quota() == Quota::of_cpus(0.5) && memory_limit() == "104857600\n";
    sidecar.eventually("its ceiling", SOON, is_held);
    let greedy =
        node.sandbox.start(&format!("{}/greedy", job.place), Workload::HoldMemory { mib: 150 });
    greedy.wait(SOON);
    assert!(greedy.exit_signal() == Some(Signal::SIGKILL) && web.process.is_alive());
    tell(&sidecar, &["pause"]);
    assert_eq!((job.cgroup.quota(), memory_limit()), (Quota::UNLIMITED, unlimited.clone()));
    await_server(&sidecar, "only what is held", || {
        (published(SLACK), published(MEBIBYTES)) == (Some(500), Some(100))
    });
    tell(&sidecar, &["resume"]);
    sidecar.eventually("its ceiling again", SOON, is_held);
    node.sandbox.remove(&format!("{}/greedy", job.place));
    assert_replays_equal(&sidecar, &recording);
    assert_eq!((node.sandbox.settings(), memory_limit()), (settings, unlimited));
    assert!(events(&sidecar, "outcome").iter().all(|it| subject(it) != "web"));
}
