//! Against a stand-in, with captured replies and made-up ones.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};

use super::harm::{Harm, SOON, events, logged, outcome, presence, subject};
use super::issue_certificates;
use super::stand_in::{LOGIN, SILENCE, StandIn};
use crate::rig::{Launch, Sandbox, Sidecar, Signal, Workload, slackwater};
use crate::scene::{assert_replays_equal, let_samples_pass};

const WEB: &str = "11111111-aaaa-4bbb-8ccc-dddddddddddd";
const JOB: &str = "22222222-aaaa-4bbb-8ccc-dddddddddddd";

struct Site {
    agent: StandIn,
    sandbox: Sandbox,
    harm: Harm,
}

impl Site {
    fn new() -> Self {
        let harm = Harm::new();
        let site =
            Self { agent: StandIn::start(harm.path("").as_ref()), sandbox: Sandbox::new(), harm };
        site.set_login(LOGIN);
        site
    }

    fn set_login(&self, login: &str) {
        fs::write(self.harm.path("login"), login).unwrap();
        fs::set_permissions(self.harm.path("login"), Permissions::from_mode(0o600)).unwrap();
    }

    fn start(&self, more: &[&str]) -> Sidecar {
        let files = [
            ("--mesos-login", "login"),
            ("--mesos-ca", "ca.pem"),
            ("--docker-root", "docker"),
            ("--config", "policy.toml"),
            ("--record", "recording"),
        ];
        let mut arguments =
            Vec::from(files.map(|(flag, file)| format!("{flag}={}", self.harm.path(file))));
        arguments.push(format!("--mesos={}", self.agent.url));
        arguments.push(format!("--cgroup-root={}", self.sandbox.id("")));
        Launch::new(arguments.iter().map(String::as_str).chain(more.iter().copied())).start()
    }

    fn set_state(&self, job: Value) {
        let executors = [
            json!({"id": "web", "container": WEB, "resources": {"cpus": 2}}),
            json!({"id": "job", "container": JOB, "resources": job}),
        ];
        self.agent.reply(
            "/state",
            200,
            json!({"frameworks": [{"id": "fw", "executors": executors}]}),
        );
    }

    /// The usage at `second`. The perf window of `web` began at `window`, and has almost no IPC.
    fn set_usage(&self, second: u64, window: u64) {
        let perf = json!({"timestamp": window, "duration": 10, "cycles": 1e9, "instructions": 1});
        let entry = |name, container, perf: Option<Value>| {
            let statistics = json!({
                "timestamp": second, "cpus_soft_limit": 1, "perf": perf,
                "cpus_user_time_secs": second, "cpus_system_time_secs": 0,
            });
            json!({"framework_id": "fw", "executor_id": name, "container_id": container, "statistics": statistics})
        };
        self.agent.reply(
            "/containers",
            200,
            json!([entry("web", WEB, Some(perf)), entry("job", JOB, None)]),
        );
    }
}

fn capture(name: &str) -> String {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/data/mesos").join(name);
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

fn slack(sidecar: &Sidecar) -> Option<f64> {
    events(sidecar, "estimate").last()?["cpus"].as_f64()
}

pub(super) fn captures_of_real_agents_are_joined_over_tls_with_a_login() {
    let site = Site::new();
    site.agent.reply("/state", 200, capture("dcos-1.0.1-state.json"));
    site.agent.reply("/containers", 200, capture("dcos-1.0.1-containers.json"));
    let sidecar = site.start(&["--enforce"]);
    for name in ["broker-2", "metrics-collector", "kafka"] {
        presence(&sidecar, "arrival", name, "production");
    }
    // That state does not know these, and the last two have no usable statistics.
    for (file, total) in
        [("dcos-1.0.0-containers.json", 11), ("dcos-containers-no-statistics.json", 13)]
    {
        site.agent.reply("/containers", 200, capture(file));
        sidecar.eventually(file, SOON, || events(&sidecar, "arrival").len() == total);
    }
    sidecar.eventually("departures", SOON, || events(&sidecar, "departure").len() == 11);
    assert!(events(&sidecar, "arrival")[3..].iter().all(|event| event["class"] == "unmarked"));
    assert_replays_equal(&sidecar, &site.harm.path("recording"));
    assert_eq!((events(&sidecar, "correction"), site.agent.posts()), (vec![], vec![]));

    let ticks = slackwater(["replay", &site.harm.path("recording"), "--ticks", "--output", "json"]);
    assert!(ticks.stdout.contains("\"cpu_allocation\":1.5"), "{}", ticks.stdout);
    let recording = fs::read(site.harm.path("recording")).unwrap();
    let recording = zstd::decode_all(&*recording).unwrap_or(recording);
    assert!(!(sidecar.transcript() + &String::from_utf8_lossy(&recording)).contains("sesame"));
}

pub(super) fn a_wrong_login_or_an_unknown_authority_gives_no_data() {
    let site = Site::new();
    site.set_state(json!({"cpus_revocable": 1}));
    site.set_usage(1, 1);
    let assert_refused = |words| {
        let sidecar = site.start(&[]);
        logged(&sidecar, words);
        let_samples_pass(&sidecar, 4);
        assert!(sidecar.stop().success());
        assert_eq!((events(&sidecar, "arrival"), slack(&sidecar)), (vec![], None));
        fs::remove_file(site.harm.path("recording")).unwrap();
    };
    site.set_login("ops:wrong");
    assert_refused("401 Unauthorized; check --mesos-login");
    site.set_login(LOGIN);
    issue_certificates(site.harm.path("").as_ref());
    assert_refused("invalid peer certificate");
}

pub(super) fn missing_data_is_never_an_idle_agent_and_a_perf_window_counts_once() {
    let site = Site::new();
    site.set_state(json!({"cpus_revocable": 1}));
    // The contentions from the perf windows would hold the slack at zero.
    let sidecar = site.start(&["--set", "low_ipc.max_age=100ms"]);
    let mut second = 0;
    let mut serve_until = |what: &str, window, condition: &dyn Fn() -> bool| {
        sidecar.eventually(what, SOON, || {
            second += 1;
            site.set_usage(second, window);
            condition()
        });
    };
    let has_slack = || slack(&sidecar) > Some(0.0);
    serve_until("slack", 1, &has_slack);
    for (status, body, words) in [
        (401, "", "answers 401"),
        (503, "Agent has not finished recovery", "answers 503"),
        (200, "[]", "the list is empty"),
        (200, "<html>", "not a Mesos agent's"),
        (SILENCE, "", "no answer in 5s"),
    ] {
        site.agent.reply("/containers", status, body);
        logged(&sidecar, words);
        sidecar.eventually("the offer to end", SOON, || slack(&sidecar) == Some(0.0));
        serve_until("slack again", 1, &has_slack);
    }
    assert_eq!((events(&sidecar, "arrival").len(), events(&sidecar, "departure").len()), (2, 0));

    let windows = || events(&sidecar, "contention").len();
    let before = windows();
    assert!(before <= 1, "{}", sidecar.transcript());
    serve_until("the next window", 61, &|| windows() > before);
    let estimates = events(&sidecar, "estimate").len();
    serve_until("more polls", 61, &|| events(&sidecar, "estimate").len() > estimates + 5);
    assert_eq!(windows(), before + 1);
    assert_replays_equal(&sidecar, &site.harm.path("recording"));
}

pub(super) fn a_docker_container_is_killed_in_its_cgroup_but_only_while_it_is_revocable() {
    let site = Site::new();
    let docker_id = "d".repeat(64);
    let record = Path::new(&site.harm.path("docker/containers")).join(&docker_id);
    fs::create_dir_all(&record).unwrap();
    fs::write(record.join("config.v2.json"), json!({"Name": format!("/mesos-{JOB}")}).to_string())
        .unwrap();
    let web = site.sandbox.start(&format!("mesos/{WEB}"), Workload::Sleep);
    let job =
        site.sandbox.start(&format!("system.slice/docker-{docker_id}.scope"), Workload::Sleep);
    site.set_state(json!({"cpus_revocable": 1}));
    site.set_usage(1, 1);
    site.agent.reply("/api/v1", 500, "Unsupported");
    let sidecar = site.start(&["--enforce"]);
    outcome(&sidecar, "demote done", "job", &docker_id);

    // A state that has lost it leaves it revocable in the listing, so only the last check can tell.
    site.agent.reply("/state", 200, json!({"frameworks": []}));
    site.harm.set("errors", true);
    outcome(&sidecar, "kill failed", "job", "no longer has it as revocable");
    assert!(job.is_alive() && site.agent.posts().is_empty());

    site.set_state(json!({"cpus_revocable": 1}));
    outcome(&sidecar, "kill done", "job", "its processes are gone");
    job.wait(SOON);
    assert_eq!(job.exit_signal(), Some(Signal::SIGKILL));
    let call = json!({"type": "KILL_CONTAINER", "kill_container": {"container_id": {"value": JOB}, "signal": 9}});
    let mut posts = site.agent.posts();
    posts.dedup();
    assert_eq!(posts, [call]);
    assert_replays_equal(&sidecar, &site.harm.path("recording"));
    assert!(web.is_alive() && events(&sidecar, "correction").iter().all(|it| subject(it) == "job"));
}
