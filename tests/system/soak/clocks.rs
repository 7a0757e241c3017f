//! The live loop when time jumps. The machine's own clock is never changed.

use std::fs::{self, File};
use std::io::Write;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use crate::rig::{Quota, Sandbox, Sidecar, Signal, Workload};
use crate::scene::{LADDER, SOON, Scene, assert_no_limit, let_samples_pass, outcome};

const HOUR: i64 = 3600;
const YEAR: i64 = 366 * 24 * HOUR;

fn scene() -> Scene {
    // On a busy machine the figure may well miss a short hold.
    let scene = Scene::new(Sandbox::new(), &LADDER.replace(r#"hold = "100ms""#, r#"hold = "3s""#));
    scene.sandbox.start("batch/job", Workload::DutyCycle { busy_ms: 1, sleep_ms: 20 });
    scene
}

fn set_clock(scene: &Scene, seconds_ahead: i64) {
    fs::write(scene.file("step.next"), seconds_ahead.to_string()).unwrap();
    fs::rename(scene.file("step.next"), scene.file("step")).unwrap();
}

/// A sidecar whose wall clock [`set_clock`] moves.
fn with_stepped_clock(scene: &Scene) -> Sidecar {
    let library = scene.path("stepped_clock.so");
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-fPIC", "-o", &library, "-x", "c", "-"]).stdin(Stdio::piped());
    let mut compiler = compile.spawn().expect("a C compiler");
    compiler.stdin.take().unwrap().write_all(include_bytes!("stepped_clock.c")).unwrap();
    assert!(compiler.wait().unwrap().success());
    set_clock(scene, 0);
    scene.launch(&[]).env("LD_PRELOAD", library).env("CLOCK_STEP_FILE", scene.file("step")).start()
}

/// The year on the log line that a SIGHUP brings, which is stamped by the wall clock.
fn logged_year(sidecar: &Sidecar) -> u32 {
    let answers = || sidecar.stderr().matches("unchanged").count();
    let before = answers();
    sidecar.signal(Signal::SIGHUP);
    sidecar.eventually("a line in the log", SOON, || answers() > before);
    sidecar.stderr().lines().rfind(|line| line.contains("unchanged")).unwrap()[..4].parse().unwrap()
}

pub(super) fn steps_of_the_clock_cause_no_action() {
    let scene = scene();
    // Harm that was reported too long ago to count, until the clock goes back to that time.
    scene.set_harm(true);
    let figure = File::options().write(true).open(scene.file("latency")).unwrap();
    figure.set_modified(SystemTime::now() - Duration::from_secs(7200)).unwrap();
    let sidecar = with_stepped_clock(&scene);
    outcome(&sidecar, "demote", "done");
    sidecar.eventually("a stale figure", SOON, || sidecar.stderr().contains("not been written"));
    let years_after_steps = || {
        [YEAR, -2 * HOUR, -YEAR, 0].map(|step| {
            set_clock(&scene, step);
            let_samples_pass(&sidecar, 5);
            logged_year(&sidecar)
        })
    };
    let [ahead, _, behind, now] = years_after_steps();
    assert!(behind < now && now < ahead, "the steps do reach the sidecar");
    assert_no_limit(&sidecar);

    // Nor does a step hurry the ladder up or down.
    scene.set_harm(true);
    outcome(&sidecar, "throttle", "done");
    years_after_steps();
    let counts = ["throttle", "freeze", "release", "kill"].map(|it| sidecar.corrections(it).len());
    assert_eq!(counts, [1, 0, 0, 0], "{}", sidecar.transcript());
    assert_eq!(scene.sandbox.cgroup("batch/job").quota(), Quota::of_cpus(0.1));
    let times: Vec<_> = sidecar.events().iter().filter_map(|it| it["time"].as_f64()).collect();
    assert!(times.is_sorted() && times[times.len() - 1] - times[0] < HOUR as f64, "{times:?}");
}

pub(super) fn a_stopped_sidecar_goes_on_where_it_was() {
    let scene = scene();
    let sidecar = scene.launch(&["--set", "ladder.patience=3s"]).start();
    let_samples_pass(&sidecar, 30);
    scene.set_harm(true);
    outcome(&sidecar, "throttle", "done");
    sidecar.signal(Signal::SIGSTOP);
    let stop = Duration::from_secs(4);
    sleep(stop);
    sidecar.signal(Signal::SIGCONT);
    outcome(&sidecar, "freeze", "done");
    let time = |action| sidecar.corrections(action).first().and_then(|it| it["time"].as_f64());
    let watched = time("freeze").unwrap() - time("throttle").unwrap() - stop.as_secs_f64();
    assert!(sidecar.corrections("release").is_empty(), "{}", sidecar.transcript());
    assert!(watched > 2.0, "the throttle got {watched} s to work\n{}", sidecar.transcript());
}
