//! One sidecar's soak. In each round harm brings limits, faults strike while they are in force, and
//! the end of the harm must lift them.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use super::tenants::{LODGER, Tenants};
use crate::rig::{Sandbox, Sidecar, Signal, Tmpfs, holds_within, slackwater};
use crate::scene::{KILL_ALL, SOON, Scene, arrival, let_samples_pass, tell};

/// Every rung comes within a second, and nothing is remembered for longer.
const QUICK_LADDER: &str = r#"
[guard]
max_kills = 1000

[record]
max_size = "512KiB"

[[strategy]]
name = "demote"
type = "demote"

[[strategy]]
name = "ladder"
type = "ladder"
min_usage = 0
patience = "300ms"
max_freeze = "1s"
hold = "100ms"
max_hold = "200ms"
steps = 0
step_every = "100ms"
relapse_within = "200ms"
forget_after = "500ms"
"#;
const BAD_CONFIGS: [&str; 3] =
    ["[[strategy]]\ntype = 'ladderr'", "[[strategy\n\0", "[guard]\nmax_kills = -1"];
const POLL: Duration = Duration::from_millis(80);

#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    Churn,
    Reload,
    BadReload,
    /// SIGSTOP, with churn that the sidecar cannot follow.
    Stop,
    /// Under both the journal and the recording, until the round is over.
    FullDisk,
    /// A config that kills every job.
    Eviction,
    CrashAndRestart,
    CrashAndRestore,
}

/// How often each fault, event and outcome came.
pub(super) type Tally = BTreeMap<String, u64>;

/// What the sidecar holds while only `prod/web` is there.
#[derive(Debug)]
pub(super) struct Footprint {
    pub(super) descriptors: usize,
    pub(super) anonymous_kib: u64,
}

pub(super) struct Soak {
    // Dropped in this order: the sidecar goes before what it works on.
    sidecar: Sidecar,
    tenants: Tenants,
    scene: Scene,
    disk: Tmpfs,
    filler: Option<PathBuf>,
    /// Those of the last good config.
    strategies: String,
    reloads: u32,
    random: Rng,
    tally: Tally,
}

fn launch(scene: &Scene, disk: &Tmpfs) -> Sidecar {
    let recording = disk.path().join("recording").display().to_string();
    let lodger = scene.sandbox.id(LODGER);
    let mut arguments = vec!["--production", &lodger, "--record", &recording];
    // It polls as the default policy does, but less often, so that it can run beside anything.
    let default: toml::Table = include_str!("../../../config/default.toml").parse().unwrap();
    let source = default["source"].as_table().unwrap().iter();
    let mut polling: Vec<_> = source.map(|(key, value)| format!("source.{key}={value}")).collect();
    polling.extend(["source.interval=150ms".into(), "latency.interval=100ms".into()]);
    arguments.extend(polling.iter().flat_map(|setting| ["--set", setting]));
    // Left to itself, glibc keeps the compressor's 650 KiB from the recording's second rotation on.
    let launch = scene.launch(&arguments).env("MALLOC_MMAP_THRESHOLD_", "131072");
    let sidecar = launch.state_dir(disk.path()).start();
    arrival(&sidecar, &scene.sandbox.id("prod/web"));
    sidecar
}

impl Soak {
    pub(super) fn start(seed: u64) -> Self {
        let (scene, disk) = (Scene::new(Sandbox::new(), QUICK_LADDER), Tmpfs::with_kib(1024));
        let mut random = Rng::with_seed(seed);
        let tenants = Tenants::new(&scene.sandbox, random.fork());
        let (sidecar, strategies) = (launch(&scene, &disk), QUICK_LADDER.into());
        let tally = Tally::new();
        Self { sidecar, tenants, scene, disk, filler: None, strategies, reloads: 0, random, tally }
    }

    /// Each of `faults` once, in a random order and two to a round.
    pub(super) fn lap(&mut self, faults: &[Fault]) {
        let mut faults = faults.to_vec();
        self.random.shuffle(&mut faults);
        for pair in faults.chunks(2) {
            self.churn();
            for &fault in pair {
                self.bring_limits();
                self.strike(fault);
                self.count(format!("{fault:?}"));
            }
            self.scene.set_harm(false);
            self.until("every limit to be lifted", || !self.tenants.is_any_limited());
            self.filler.take().into_iter().for_each(|filler| fs::remove_file(filler).unwrap());
            self.tenants.assert_production_is_untouched();
            self.take_stock();
        }
    }

    pub(super) fn rest(&mut self) -> Footprint {
        self.tenants.remove_all(&self.scene.sandbox);
        self.until("every tenant to depart", || {
            let_samples_pass(&self.sidecar, 1);
            let status = tell(&self.sidecar, &["status"]);
            let count = |key: &str| status[key].as_array().unwrap().len();
            (count("executors"), count("limits")) == (1, 0)
        });
        self.tenants.assert_all_is_restored(&self.scene.sandbox);
        // A sample opens a file for a moment, so the least of a few looks counts.
        let look = |_| {
            sleep(Duration::from_millis(7));
            self.sidecar.descriptors()
        };
        let descriptors = (0..20).map(look).min().unwrap();
        Footprint { descriptors, anonymous_kib: self.sidecar.anonymous_kib() }
    }

    /// Stops the sidecar while limits are in force.
    pub(super) fn finish(mut self) -> Tally {
        self.bring_limits();
        assert!(self.sidecar.stop().success(), "{}", self.sidecar.transcript());
        self.take_stock();
        self.tenants.assert_all_is_restored(&self.scene.sandbox);
        assert!(!self.disk.path().join("journal.json").exists());
        self.tenants.assert_production_is_untouched();
        self.tenants.assert_a_write_would_be_seen(&self.scene.sandbox);
        self.tally
    }

    /// A throttle, and half of the time a freeze. A full disk allows neither.
    fn bring_limits(&mut self) {
        self.scene.set_harm(true);
        let wants_freeze = self.random.bool();
        let (tenants, sandbox) = (&mut self.tenants, &self.scene.sandbox);
        self.sidecar.eventually("a limit", SOON, || {
            sleep(POLL);
            if !tenants.has_live_job() {
                tenants.add_job(sandbox);
            }
            self.filler.is_some()
                || if wants_freeze { tenants.is_any_frozen() } else { tenants.is_any_limited() }
        });
    }

    fn strike(&mut self, fault: Fault) {
        match fault {
            Fault::Churn => (0..3).for_each(|_| self.churn()),
            Fault::Reload => self.reload(""),
            Fault::BadReload => {
                let bad = self.random.choice(BAD_CONFIGS).unwrap();
                self.hang_up(bad, "the old config stays in force");
                self.scene.write_config(&self.strategies);
            }
            Fault::Stop => {
                self.sidecar.signal(Signal::SIGSTOP);
                self.churn();
                let longest = if self.random.u8(..8) == 0 { 4000 } else { 500 };
                sleep(Duration::from_millis(self.random.u64(..longest)));
                self.sidecar.signal(Signal::SIGCONT);
            }
            Fault::FullDisk => {
                self.filler = Some(self.disk.fill());
                self.tenants.add_job(&self.scene.sandbox);
                // A rotation of the recording may make room again first.
                let is_noticed = holds_within(Duration::from_secs(2), || {
                    sleep(POLL);
                    let is_refusal = |line: &String| line.contains("No space left");
                    self.sidecar.lines().iter().any(is_refusal)
                });
                self.count(if is_noticed { "full disk noticed" } else { "full disk missed" });
            }
            Fault::Eviction => {
                self.reload(&format!("{KILL_ALL}cooldown = '100ms'"));
                self.until("every job to be killed", || !self.tenants.has_live_job());
                self.reload("");
            }
            Fault::CrashAndRestart => {
                self.crash();
                self.sidecar = launch(&self.scene, &self.disk);
            }
            Fault::CrashAndRestore => {
                self.crash();
                let state = self.disk.path().to_str().unwrap();
                let restore = slackwater(["restore", "--state-dir", state]);
                assert!(restore.status.success(), "{restore:?}");
                self.tenants.assert_all_is_restored(&self.scene.sandbox);
                self.sidecar = launch(&self.scene, &self.disk);
            }
        }
    }

    fn churn(&mut self) {
        (0..self.random.u8(1..4)).for_each(|_| self.tenants.churn(&self.scene.sandbox));
    }

    fn crash(&mut self) {
        sleep(Duration::from_millis(self.random.u64(..100)));
        match self.random.bool() {
            true => self.sidecar.kill_with_watchers(),
            false => self.sidecar.signal(Signal::SIGKILL),
        }
        self.sidecar.wait_for_exit(SOON);
        assert_eq!(self.sidecar.exit_signal(), Some(Signal::SIGKILL), "it had ended by itself");
        self.take_stock();
    }

    /// The throttle differs from the last config's, so that there is something to reload.
    fn reload(&mut self, more: &str) {
        self.reloads += 1;
        let throttle = f64::from(10 + self.reloads % 20) / 100.0;
        self.strategies = format!("{QUICK_LADDER}throttle = {throttle}\n{more}");
        self.hang_up(&self.strategies, "reloaded");
    }

    fn hang_up(&self, strategies: &str, answer: &str) {
        let answers = || self.sidecar.stderr().matches(answer).count();
        let before = answers();
        self.scene.write_config(strategies);
        self.sidecar.signal(Signal::SIGHUP);
        self.until(answer, || answers() > before);
    }

    #[track_caller]
    fn until(&self, what: &str, condition: impl Fn() -> bool) {
        self.sidecar.eventually(what, SOON, || {
            sleep(POLL);
            condition()
        });
    }

    /// Checks and counts what the sidecar has printed, which a long run cannot keep.
    fn take_stock(&mut self) {
        let log = self.sidecar.stderr();
        let is_alarming =
            ["panicked", "cannot be undone", "not restored"].map(|it| log.contains(it));
        assert_eq!(is_alarming, [false; 3], "{}", self.sidecar.transcript());
        for event in self.sidecar.take_events() {
            let text = |key: &str| event[key].as_str().unwrap_or_default();
            if let Some(target) = event["target"]["executor_id"].as_str() {
                assert!(target.contains("/batch/") && !target.ends_with(LODGER), "{event}");
            }
            match text("event") {
                "outcome" => self.count(format!("{} {}", text("action"), text("status"))),
                "arrival" => self.count("arrival"),
                _ => {}
            }
        }
    }

    fn count(&mut self, what: impl Into<String>) {
        *self.tally.entry(what.into()).or_default() += 1;
    }
}
