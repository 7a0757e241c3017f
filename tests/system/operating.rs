//! Reloads, the control socket, recordings and figures from endpoints.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::thread;

use crate::case::cases;
use crate::rig::{Quota, Signal, slackwater};
use crate::scene::{LADDER, SOON, Scene, assert_replays_equal, let_samples_pass, outcome, tell};

cases![
    HostAndGuest: reloads_and_pauses_take_effect_and_replay_equal_across_rotation,
    Host: a_recording_stays_under_its_cap_and_says_when_its_start_is_gone,
    HostAndGuest: status_shows_executors_limits_and_decisions_to_the_owner_only,
    Host: a_prometheus_figure_is_acted_on_and_a_silent_endpoint_delays_nothing,
    Host: doctor_and_run_agree_on_what_is_missing,
];

fn parts(scene: &Scene) -> Vec<fs::DirEntry> {
    let entries = fs::read_dir(scene.file("")).unwrap().map(Result::unwrap);
    entries.filter(|entry| entry.file_name().to_str().unwrap().starts_with("recording")).collect()
}

fn reloads_and_pauses_take_effect_and_replay_equal_across_rotation() {
    let (scene, job) = Scene::with_job();
    let recording = scene.path("recording");
    let sidecar = scene.throttled(&["--record", &recording, "--set", "record.max_size=128KiB"]);

    scene.write_config("[[strategy]]\ntype = 'ladderr'");
    sidecar.signal(Signal::SIGHUP);
    sidecar.eventually("the refusal", SOON, || sidecar.stderr().contains("did you mean `ladder`"));
    let_samples_pass(&sidecar, 2);
    assert_eq!(job.quota(), Quota::of_cpus(0.1), "the old config stays in force");

    for _ in 0..2 {
        assert_eq!(tell(&sidecar, &["pause"])["paused"], true);
        assert!(job.quota() == Quota::UNLIMITED && !scene.sandbox.cgroup("batch").is_demoted());
    }
    scene.write_config(&LADDER.replace("throttle = 0.1", "throttle = 0.2"));
    sidecar.signal(Signal::SIGHUP);
    sidecar.eventually("the reload", SOON, || sidecar.stderr().contains("reloaded"));
    let_samples_pass(&sidecar, 3);
    assert_eq!(job.quota(), Quota::UNLIMITED, "a reload does not end a pause");
    assert_eq!(tell(&sidecar, &["resume"])["paused"], false);
    sidecar.eventually("the new throttle", SOON, || job.quota() == Quota::of_cpus(0.2));

    sidecar.eventually("two rotations", SOON, || scene.file("recording.part-000002.zst").exists());
    assert_replays_equal(&sidecar, &recording);
    let other = slackwater(["replay", &recording, "--config", "kernel-only"]).stdout;
    assert!(other.matches("demote  ").count() == 1 && !other.contains("paused"), "{other}");
}

fn a_recording_stays_under_its_cap_and_says_when_its_start_is_gone() {
    let (scene, _) = Scene::with_job();
    let recording = scene.path("recording");
    let sidecar = scene.throttled(&[
        "--record",
        &recording,
        "--set",
        "record.max_size=64KiB",
        "--set",
        "source.interval=10ms",
    ]);
    let first = scene.file("recording.part-000001.zst");
    sidecar.eventually("a rotation", SOON, || first.exists());
    sidecar.eventually("the first part to go", SOON, || {
        let size: u64 =
            parts(&scene).iter().filter_map(|part| Some(part.metadata().ok()?.len())).sum();
        assert!(size <= 64 << 10, "{size} bytes");
        !first.exists()
    });
    assert!(sidecar.stop().success());
    let replay = slackwater(["replay", &recording]);
    assert!(
        replay.status.success()
            && replay.stderr.contains("rotated away")
            && replay.stdout.contains("throttle"),
        "{replay:?}"
    );
}

fn status_shows_executors_limits_and_decisions_to_the_owner_only() {
    let (scene, _) = Scene::with_job();
    let sidecar = scene.throttled(&[]);
    let socket = scene.file("state/control.sock");
    assert_eq!(fs::metadata(&socket).unwrap().permissions().mode() & 0o777, 0o600);
    let _silent_client = UnixStream::connect(&socket).unwrap();
    let mut rubbish = UnixStream::connect(&socket).unwrap();
    rubbish.write_all(b"\xff{]\n").unwrap();
    assert!(BufReader::new(rubbish).lines().next().unwrap().unwrap().contains("bad request"));

    let status = tell(&sidecar, &["status"]);
    let job = status["executors"]
        .as_array()
        .unwrap()
        .iter()
        .find(|executor| executor["class"] == "revocable")
        .unwrap();
    assert!(job["state"]["cpus"] == 0.1 && job["signals"]["cpu_usage"].is_f64(), "{job}");
    let text = slackwater(["status", "--state-dir", &scene.path("state")]).stdout;
    for wanted in
        ["enforcing", "demoted, throttled to 0.1 CPUs", "cpu.idle is 1, and was 0", "latency of"]
    {
        assert!(text.contains(wanted), "{wanted} in {text}");
    }
    let no_such_valve =
        slackwater(["pause", "--valve", "tap", "--state-dir", &scene.path("state")]);
    assert_eq!(no_such_valve.status.code(), Some(2));
}

fn a_prometheus_figure_is_acted_on_and_a_silent_endpoint_delays_nothing() {
    let (scene, _) = Scene::with_job();
    let [silent, slow_service] = [0; 2].map(|_| TcpListener::bind("127.0.0.1:0").unwrap());
    let figure = |name: &str, listener: &TcpListener| {
        format!(
            "[[figure]]\nname = '{name}'\nexecutor = '{}'\nurl = 'http://{}/metrics'\nmetric = 'wait'\nstatistic = 'mean'\n\
             interval = '100ms'\ntimeout = '1h'\n\
             [[detector]]\nname = '{name}_high'\ntype = 'missed_target'\ninput = '{name}'\nat_most = 0.1\n",
            scene.sandbox.id("prod/web"),
            listener.local_addr().unwrap(),
        )
    };
    scene.write_config(&format!(
        "{}{}{LADDER}",
        figure("silent", &silent),
        figure("wait", &slow_service)
    ));
    thread::spawn(move || {
        for (count, stream) in slow_service.incoming().take(400).enumerate() {
            let mut stream = stream.unwrap();
            BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .for_each(drop);
            let _ = write!(
                stream,
                "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nwait_sum {count}\nwait_count {}\n",
                4 * count
            );
        }
    });
    let sidecar = scene.launch(&[]).start();
    outcome(&sidecar, "throttle", "done");
    let evidence = &sidecar.corrections("throttle")[0]["evidence"];
    assert!(
        evidence["signal"] == "wait" && (evidence["value"].as_f64().unwrap() - 0.25).abs() < 1e-9,
        "{evidence}"
    );
    assert!(sidecar.stop().success());
}

fn doctor_and_run_agree_on_what_is_missing() {
    let doctor = slackwater(["doctor", "--output", "json"]).stdout;
    let lines: Vec<serde_json::Value> =
        doctor.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let has =
        |name: &str| lines.iter().find(|line| line["name"] == name).unwrap()["available"] == true;
    assert!(["cpu_usage", "demote", "throttle", "freeze", "kill"].into_iter().all(has), "{doctor}");
    assert!(lines.iter().all(|line| line["available"] == line["remedy"].is_null()), "{doctor}");

    let (scene, _) = Scene::with_job();
    let sidecar = crate::scene::watch(
        &scene.sandbox,
        &["--config", "serenity", "--record", &scene.path("recording"), "--duration", "2500ms"],
    )
    .start();
    assert!(sidecar.wait_for_exit(SOON).success());
    let warnings = sidecar
        .stderr()
        .matches("blinds these stages: ipc_valve, busy_ipc, smooth_ipc, ipc_drop.")
        .count();
    let has_counts =
        fs::read_to_string(scene.file("recording")).unwrap().contains("\"instructions\"");
    assert_eq!(
        (warnings, has_counts),
        (usize::from(!has("ipc")), has("ipc")),
        "{}",
        sidecar.stderr()
    );
}
