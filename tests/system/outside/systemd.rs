//! The unit, and what the sidecar tells systemd. The tests play systemd's part themselves.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};

use super::support::*;
use crate::rig::{Quota, Sandbox, Sidecar, Signal, Workload, holds_within};
use crate::scene::{LADDER, Scene, outcome};

const UNIT: &str = "deploy/systemd/slackwater.service";
const WATCHDOG: Duration = Duration::from_millis(400);
const FED: &str = "WATCHDOG=1";

fn setting(file: &str, key: &str) -> String {
    let text = read_shipped(file);
    let value = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
    value.unwrap().trim_matches('"').into()
}

/// The other end of `NOTIFY_SOCKET`.
struct Manager(UnixDatagram);

impl Manager {
    fn new(scene: &Scene) -> Self {
        let socket = UnixDatagram::bind(scene.file("notify")).unwrap();
        socket.set_nonblocking(true).unwrap();
        Self(socket)
    }

    fn adopt(&self, command: &mut Command) {
        command.env("NOTIFY_SOCKET", self.0.local_addr().unwrap().as_pathname().unwrap());
        command.env("WATCHDOG_USEC", WATCHDOG.as_micros().to_string()).env_remove("WATCHDOG_PID");
    }

    /// Takes messages until one has this line, and says whether one had.
    fn has_heard(&self, line: &str) -> bool {
        let mut message = [0; 512];
        while let Ok(length) = self.0.recv(&mut message) {
            if str::from_utf8(&message[..length]).unwrap().lines().any(|it| it == line) {
                return true;
            }
        }
        false
    }

    #[track_caller]
    fn expect(&self, sidecar: &Sidecar, line: &str) {
        sidecar.eventually(line, PATIENCE, || self.has_heard(line));
    }

    fn watchdog_runs_out(&self) -> bool {
        !holds_within(WATCHDOG, || self.has_heard(FED))
    }
}

pub(super) fn systemd_finds_no_fault_in_the_unit() {
    let directory = tempfile::tempdir().unwrap();
    let verify = |unit: String| {
        let path = directory.path().join("slackwater.service");
        fs::write(&path, unit.replace("/usr/bin/slackwater", &binary())).unwrap();
        printed(tool("systemd-analyze").args(["verify", "--man=no"]).arg(path))
    };
    // A bad line is only a warning, so silence is what counts.
    assert!(verify(read_shipped(UNIT).replace("WatchdogSec", "Watchdog")).contains("Watchdog"));
    let complaints = verify(read_shipped(UNIT));
    assert!(!complaints.contains("slackwater"), "{complaints}");
}

/// Gives `command` one of the unit's command lines, with the scene's paths and the unit's capabilities.
fn as_the_unit(command: &mut Command, key: &str, scene: &Scene, options: &str) {
    let line = setting(UNIT, key)
        .replace("/run/slackwater", &scene.path("state"))
        .replace("/etc/slackwater/config.toml", &scene.path("config.toml"));
    let words = line.strip_prefix("/usr/bin/slackwater").unwrap().split_whitespace();
    command.args(words.map(|word| word.replace("${SLACKWATER_OPTIONS}", options)));
    let kept: CapabilitySet = (setting(UNIT, "CapabilityBoundingSet").split(' '))
        .map(|name| CapabilitySet::from_name(name.strip_prefix("CAP_").unwrap()).unwrap())
        .collect();
    let dropped: Vec<_> = (!kept).iter_names().map(|(_, capability)| capability).collect();
    let confine = move || {
        dropped.iter().try_for_each(|&one| match remove_capability_from_bounding_set(one) {
            // The kernel is older than this capability.
            Err(rustix::io::Errno::INVAL) => Ok(()),
            result => Ok(result?),
        })
    };
    #[allow(unsafe_code)]
    // SAFETY: the closure only makes system calls, and does not allocate.
    unsafe {
        command.pre_exec(confine);
    }
}

pub(super) fn the_units_commands_leave_no_limit_after_a_stopped_sidecar() {
    let scene = Scene::new(Sandbox::new(), LADDER);
    let (sandbox, manager) = (&scene.sandbox, Manager::new(&scene));
    let job = r"batch.slice/batch-low.slice/db\x2ddump@1.service";
    let container = format!("containers.slice/docker-{}.scope", "4f".repeat(32));
    for name in [job, &container] {
        sandbox.start(name, Workload::DutyCycle { busy_ms: 2, sleep_ms: 8 });
    }
    for name in ["system.slice/_cpu.service", "user.slice/user@7.service/batch.slice/mine.service"]
    {
        sandbox.start(name, Workload::Sleep);
    }
    let untouched = sandbox.settings();

    let shipped = setting("deploy/systemd/slackwater.default", "SLACKWATER_OPTIONS");
    let options = format!(
        "{} --production {} --revocable {} --output json --enforce",
        shipped.replace("slice:", &sandbox.id("slice:")).replace(":9747", ":0"),
        sandbox.id("prod/*"),
        sandbox.id("docker:*"),
    );
    scene.set_harm(true);
    let sidecar = Sidecar::start(|command| {
        as_the_unit(command, "ExecStart", &scene, &options);
        manager.adopt(command);
    });
    manager.expect(&sidecar, "READY=1");
    outcome(&sidecar, "throttle", "done");
    for name in [job, &container] {
        until(&sidecar, name, || sandbox.cgroup(name).quota() == Quota::of_cpus(0.1));
    }
    let count =
        |class| metric(address_of(&sidecar), &format!("slackwater_executors{{class=\"{class}\"}}"));
    until(&sidecar, "two of each class", || {
        ["production", "revocable"].map(count) == [Some(2.0); 2]
    });
    (0..3).for_each(|_| manager.expect(&sidecar, FED));

    sidecar.signal(Signal::SIGSTOP);
    until(&sidecar, "the watchdog to run out", || manager.watchdog_runs_out());
    // The manager's signal goes to the whole unit.
    sidecar.kill_watchers();
    sidecar.signal(setting(UNIT, "WatchdogSignal").parse().unwrap());
    sidecar.wait_for_exit(PATIENCE);
    assert_ne!(sandbox.settings(), untouched);
    let restore = Sidecar::start(|command| as_the_unit(command, "ExecStopPost", &scene, ""));
    assert!(restore.wait_for_exit(PATIENCE).success(), "{}", restore.transcript());
    assert_eq!(sandbox.settings(), untouched);
}

pub(super) fn a_hung_loop_fails_its_health_check_and_starves_the_watchdog() {
    let scene = Scene::new(Sandbox::new(), LADDER);
    let manager = Manager::new(&scene);
    let sidecar = start_with(&scene.launch(&LISTEN), |command| manager.adopt(command));
    let address = address_of(&sidecar);
    manager.expect(&sidecar, "STATUS=enforcing: 1 production, 0 revocable");

    // The loop reads its config itself, so a pipe in that place hangs it and no other thread.
    let config = scene.file("config.toml");
    let text = fs::read_to_string(&config).unwrap();
    fs::remove_file(&config).unwrap();
    mkfifo(&config, Mode::S_IRWXU).unwrap();
    sidecar.signal(Signal::SIGHUP);
    until(&sidecar, "the health check to fail", || get(address, "/healthz").0 == 503);
    assert_eq!(metric(address, "slackwater_healthy"), Some(0.0));
    until(&sidecar, "the watchdog to run out", || manager.watchdog_runs_out());

    fs::write(&config, text).unwrap();
    until(&sidecar, "health", || get(address, "/healthz").0 == 200);
    manager.expect(&sidecar, FED);
    // A manager that is far behind would lose the last message.
    while manager.has_heard(FED) {}
    sidecar.signal(Signal::SIGTERM);
    manager.expect(&sidecar, "STOPPING=1");
    assert!(sidecar.wait_for_exit(PATIENCE).success());
}

pub(super) fn a_slow_loop_is_given_a_longer_watchdog_and_can_still_be_scraped() {
    let scene = Scene::new(Sandbox::new(), LADDER);
    let manager = Manager::new(&scene);
    let launch = scene.launch(&[LISTEN[0], LISTEN[1], "--set", "source.interval=1h"]);
    let sidecar = start_with(&launch, |command| manager.adopt(command));
    manager.expect(&sidecar, "WATCHDOG_USEC=10800000000");
    manager.expect(&sidecar, "READY=1");
    let samples = || metric(address_of(&sidecar), "slackwater_sample_duration_seconds_count");
    until(&sidecar, "the one sample", || samples() == Some(1.0));
}
