//! Against our own agent, in another process and with a config that corrects nothing.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use super::harm::{Harm, SOON, events, outcome, presence, subject};
use crate::rig::{Cgroup, Launch, Quota, Sandbox, Sidecar, holds_within};
use crate::scene::assert_replays_equal;

/// Without an estimator there would be no revocable offer.
const ESTIMATOR_ONLY: &str = r#"
source = { interval = "100ms", sweep_interval = "100ms" }
estimator = { type = "slack", node_usage = "load_1m" }
"#;
const CREDENTIALS: &str = r#"
principal = [{ name = "ops", secret = "a-long-test-secret", may = ["read", "schedule", "operate"] }]
"#;
const JOBS: &str = r#"
service = [{ name = "web", command = "exec sleep 600", cpus = 1, mem = "32MiB" }]
batch = [{ name = "job", command = "while :; do :; done", cpus = 0.5, mem = "32MiB" }]
"#;

struct Site {
    cluster: Sidecar,
    framework: Sidecar,
    agent: String,
    sandbox: Sandbox,
    harm: Harm,
}

impl Site {
    fn new() -> Self {
        let (sandbox, harm) = (Sandbox::new(), Harm::new());
        // Tasks run as nobody, beneath this directory.
        fs::set_permissions(harm.path(""), Permissions::from_mode(0o755)).unwrap();
        for (file, text) in [
            ("agent.toml", ESTIMATOR_ONLY),
            ("credentials.toml", CREDENTIALS),
            ("login", "ops:a-long-test-secret"),
            ("jobs.toml", JOBS),
        ] {
            fs::write(harm.path(file), text).unwrap();
            fs::set_permissions(harm.path(file), Permissions::from_mode(0o600)).unwrap();
        }
        let cluster = Sidecar::start(|command| {
            command.args([
                "cluster",
                "--output=json",
                "--listen=127.0.0.1:0",
                "--isolation=cgroups",
            ]);
            command.args(["--resources=cpus:1000;mem:512", "--allocation-interval=100ms"]);
            command.args(["--work-dir", &harm.path("work"), "--config", &harm.path("agent.toml")]);
            command.args(["--credentials", &harm.path("credentials.toml")]);
            sandbox.create("unit").enrol(command);
        });
        let listening = cluster.wait_for(|event| event["event"] == "listening", SOON);
        let framework = Sidecar::start(|command| {
            command.args(["submit", &harm.path("jobs.toml"), "--login", &harm.path("login")]);
            command.args(["--output=json", "--master", listening["master"].as_str().unwrap()]);
        });
        // A task that is still starting would come and go as its cgroups appear.
        presence(&cluster, "arrival", "web", "production");
        presence(&cluster, "arrival", "job", "revocable");
        let agent = format!("http://{}", listening["agents"][0].as_str().unwrap());
        Self { cluster, framework, agent, sandbox, harm }
    }

    /// Gives the sidecar and the batch task's arrival.
    fn watch(&self, root: &str) -> (Sidecar, Value) {
        let files =
            ["login", "docker", "policy.toml", "recording"].map(|file| self.harm.path(file));
        let flags = ["--mesos-login", "--docker-root", "--config", "--record"];
        let mut arguments: Vec<_> =
            flags.iter().zip(files).map(|(flag, file)| format!("{flag}={file}")).collect();
        arguments.extend([format!("--mesos={}", self.agent), "--enforce".into()]);
        arguments.push(format!("--cgroup-root={}", self.sandbox.id(root)));
        let sidecar = Launch::new(arguments).start();
        presence(&sidecar, "arrival", "web", "production");
        let job = presence(&sidecar, "arrival", "job", "revocable");
        (sidecar, job)
    }

    /// The batch task's, of which there must be one.
    fn revocable_cgroup(&self) -> Cgroup {
        let only_child = |name: &str, prefix: &str| {
            let entries = fs::read_dir(self.sandbox.cgroup(name).cpu_dir()).unwrap().flatten();
            let dirs = entries.filter(|entry| entry.path().is_dir());
            let mut names = dirs.map(|dir| dir.file_name().into_string().unwrap());
            format!("{name}/{}", names.find(|it| it.starts_with(prefix) && it.len() > 32).unwrap())
        };
        self.sandbox.cgroup(&only_child(&(only_child("unit", "slackwater-") + "/revocable"), ""))
    }

    /// Has the batch task killed, and checks that the agent did it at the sidecar's word alone.
    fn assert_kill(&self, sidecar: &Sidecar, job: &Value) {
        let cgroup = self.revocable_cgroup();
        self.harm.set("errors", true);
        presence(sidecar, "departure", subject(job), "revocable");
        self.harm.set("errors", false);
        sidecar.eventually("its cgroup to go", SOON, || !cgroup.exists());
        assert_replays_equal(sidecar, &self.harm.path("recording"));
        assert_eq!(subject(&sidecar.corrections("kill")[0]), subject(job));
        let is_ours =
            |it: &Value| it["action"] == "kill" && it["detail"] == "its processes are gone";
        assert!(!events(sidecar, "outcome").iter().any(is_ours), "{}", sidecar.transcript());
        assert!(events(sidecar, "departure").iter().all(|it| subject(it).starts_with("job")));
        assert_eq!(events(&self.cluster, "correction"), [] as [Value; 0]);
    }
}

/// The agent has cgroups outside the sandbox, in the v1 memory hierarchy, which only it removes.
impl Drop for Site {
    fn drop(&mut self) {
        self.framework.signal(crate::rig::Signal::SIGKILL);
        self.cluster.signal(crate::rig::Signal::SIGTERM);
        holds_within(SOON, || !self.cluster.is_alive());
        if std::thread::panicking() {
            eprintln!("{}\n{}", self.cluster.transcript(), self.framework.transcript());
        }
    }
}

pub(super) fn our_agents_task_is_throttled_in_its_cgroup_and_killed_by_the_agent() {
    let site = Site::new();
    let (sidecar, job) = site.watch("");
    site.harm.set("latency", true);
    outcome(&sidecar, "throttle done", "job", "");
    let cgroup = site.revocable_cgroup();
    assert_eq!(cgroup.quota(), Quota::of_cpus(0.1));
    assert!(cgroup.is_demoted() && !cgroup.is_idle());
    site.assert_kill(&sidecar, &job);
}

pub(super) fn without_its_cgroup_a_task_is_measured_and_killed_and_limits_fail() {
    let site = Site::new();
    let (sidecar, job) = site.watch("elsewhere");
    site.harm.set("latency", true);
    // The ladder throttles only one that it has seen to be busy.
    outcome(&sidecar, "throttle failed", "job", "no cgroup of it is in reach");
    assert_eq!(site.revocable_cgroup().quota(), Quota::UNLIMITED);
    site.assert_kill(&sidecar, &job);
    let is_false = |it: &Value| it["status"] == "done" && it["action"] != "kill";
    assert!(!events(&sidecar, "outcome").iter().any(is_false), "{}", sidecar.transcript());
}
