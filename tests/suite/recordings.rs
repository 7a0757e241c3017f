//! A stored recording of format version 1, made by an enforcing run on real cgroups, and the lines
//! that this run printed.

use serde_json::json;

use crate::command::{Run, read, run};

const RECORDING: &str = "fixtures/recording-v1.jsonl";

fn replay(text: impl AsRef<[u8]>, more: &[&str]) -> Run {
    run(&[&["replay", "-", "--output", "json"], more].concat(), text)
}

fn corrections(output: &str) -> Vec<&str> {
    output.lines().filter(|line| line.starts_with("{\"event\":\"correction\"")).collect()
}

#[test]
fn it_replays_to_the_corrections_that_were_made_live() {
    let (replay, live) =
        (replay(read(RECORDING), &[]), read("fixtures/recording-v1.corrections.jsonl"));
    assert!(live.contains("\"throttle\"") && live.contains("paused by the operator"));
    assert_eq!(corrections(&replay.stdout), corrections(&live));
    assert!(replay.events("notice").iter().any(|it| it["message"] == "the config is reloaded"));
}

#[test]
fn the_same_samples_in_rotated_parts_replay_to_the_same_lines() {
    let parts = run(&["replay", "fixtures/rotated-v1/recording.jsonl", "--output", "json"], "");
    assert_eq!(parts.stdout, replay(read(RECORDING), &[]).stdout, "{}", parts.stderr);
}

#[test]
fn a_torn_last_line_costs_that_line_alone() {
    let text = read(RECORDING);
    let samples = |replay: &Run| replay.events("summary")[0]["samples"].as_u64().unwrap();
    let (whole, last_line) =
        (samples(&replay(&text, &[])), text.trim_end().rfind('\n').unwrap() + 1);
    for end in [last_line + 1, last_line + 12, text.len() - 2] {
        let torn = replay(&text[..end], &[]);
        assert!(torn.code == Some(0) && torn.stderr.contains("torn"), "{torn:?}");
        assert_eq!(samples(&torn), whole - 1);
    }
}

#[test]
fn damage_anywhere_else_is_an_error_with_its_line() {
    for (damage, cause) in [
        ("{\"sample\":{\"ti", "breaks off"),
        ("{\"sample\":{\"time\":1,\"departures\":[99]}}", "no executor holds slot 99"),
    ] {
        let mut lines: Vec<_> = read(RECORDING).lines().map(String::from).collect();
        lines[4] = damage.into();
        let replay = replay(lines.join("\n"), &[]);
        assert!(
            replay.code == Some(2)
                && replay.stderr.contains("line 5")
                && replay.stderr.contains(cause),
            "{replay:?}"
        );
    }
}

#[test]
fn a_newer_version_is_refused_by_name() {
    let replay = replay("{\"slackwater_recording\":2,\"index\":\"changed\"}\n", &[]);
    assert!(replay.code == Some(2) && replay.stderr.contains("format version 2"), "{replay:?}");
}

#[test]
fn under_another_config_its_commands_reloads_and_the_outcomes_of_other_corrections_are_left_out() {
    let replay = replay(read(RECORDING), &["--config", "kernel-only"]);
    assert_eq!(
        replay.events("correction").iter().map(|event| &event["action"]).collect::<Vec<_>>(),
        ["demote"]
    );
    // The demotion is the recorded one, and the recorded throttle is not made.
    assert_eq!(replay.indices("outcome"), [1]);
    assert!(replay.events("notice").iter().all(|notice| notice["kind"] != "operator"));
}

#[test]
fn an_override_applies_to_the_recorded_config() {
    let replay = replay(read(RECORDING), &["--set", "ladder.throttle=0.07"]);
    assert!(replay.events("correction").iter().any(|event| event["cpus"] == 0.07), "{replay:?}");
}

/// The warnings that name a sample and both decisions.
fn partings(replay: &Run) -> Vec<&str> {
    assert_eq!(replay.code, Some(0), "{replay:?}");
    replay.stderr.lines().filter(|line| line.contains("recorded run")).collect()
}

/// The recording, with `results` struck from every sample that has `marker`.
fn without_results(marker: &str) -> String {
    let strike = |line: &str| {
        let mut value: serde_json::Value = serde_json::from_str(line).unwrap();
        match value.get_mut("sample").filter(|_| line.contains(marker)) {
            Some(sample) => drop(sample.as_object_mut().unwrap().remove("results")),
            None => return format!("{line}\n"),
        }
        format!("{value}\n")
    };
    read(RECORDING).lines().map(strike).collect()
}

#[test]
fn a_replay_that_decides_as_the_run_did_or_has_no_results_to_go_by_warns_of_nothing() {
    for text in [read(RECORDING), read("fixtures/simulated-v1.jsonl"), without_results("")] {
        assert_eq!(partings(&replay(text, &[])), [""; 0]);
    }
}

#[test]
fn the_first_decision_that_differs_is_told_once_and_no_later_result_is_taken() {
    let other_cap = read(RECORDING).replace("\"cpus\":0.01,", "\"cpus\":0.03,");
    let cases = [
        (other_cap, &[][..], &["0.03", "0.01"][..]),
        (read(RECORDING), &["--set", "ladder.throttle=0.07"], &["0.01", "0.07"]),
        (read(RECORDING), &["--config", "kernel-only"], &["0.01"]),
        (without_results("\"throttle\""), &[], &["0.01"]),
    ];
    for (text, more, caps) in cases {
        let replay = replay(text, more);
        let [told] = partings(&replay)[..] else { panic!("{replay:?}") };
        assert!(["sample 2", "batch/job"].iter().chain(caps).all(|it| told.contains(it)), "{told}");
        assert_eq!(replay.indices("outcome"), [1]);
        assert_eq!(replay.events("summary")[0]["samples"], 20);
    }
}

#[test]
fn only_a_run_that_was_observed_under_the_former_experiment_may_differ() {
    let warnings = |preset: &str, more: &str| {
        let config =
            serde_json::json!({"name": "own", "toml": read(&format!("config/{preset}.toml"))});
        let start = format!(
            r#"{{"slackwater_recording":1,"run":"1-2","observing":true,"config":{config}{more}}}"#
        );
        let replay = replay(start + "\n{\"sample\":{\"time\":1}}\n", &[]);
        assert_eq!(replay.code, Some(0), "{replay:?}");
        replay.stderr.matches("may differ").count()
    };
    let told = [
        warnings("default", ""),
        warnings("default", r#","experiment":1"#),
        warnings("koordlet", ""),
    ];
    assert_eq!(told, [1, 0, 0]);
}

#[test]
fn a_recorded_config_that_check_refuses_is_played_by_every_command() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name: &str| directory.path().join(name).to_str().unwrap().to_owned();
    let (recording, page, space) = (path("run.jsonl"), path("page.html"), path("space.toml"));
    // A detector that nothing reads, at the start and in the reload, and a share above 1.
    let text = read(RECORDING)
        .replace(r#"inputs = [\"memory_short\"]"#, r#"inputs = [\"starved\"]"#)
        .replace("at_most = 0.08", "at_most = 8");
    std::fs::write(&recording, &text).unwrap();
    let first: serde_json::Value = serde_json::from_str(text.lines().next().unwrap()).unwrap();
    std::fs::write(path("own.toml"), first["config"]["toml"].as_str().unwrap()).unwrap();
    assert!(run(&["check", &path("own.toml")], "").stderr.contains("`at_most` is 8"));

    let tuned = "[[parameter]]\nkey = 'starved.at_most'\nrange = [0.06, 0.2]\n\
                 [[trace]]\npath = 'run.jsonl'\nharm = []";
    std::fs::write(&space, tuned).unwrap();
    for command in [
        &["replay", &recording][..],
        &["replay", &recording, "--set", "ladder.throttle=0.07"],
        &["diff", &recording, "default"],
        &["diff", &recording, "--set", "starved.at_most=0.1"],
        &["top", &recording],
        &["tune", &space, "--trials", "2"],
        &["report", &recording, "--out", &page],
    ] {
        let played = run(command, "");
        assert_eq!(played.code, Some(0), "{command:?}: {played:?}");
    }
    let page = std::fs::read_to_string(page).unwrap();
    assert!(page.contains(r#"{"detector":"starved","signal":"cpu_stall","target":8.0}"#));
}

#[test]
fn an_override_that_breaks_a_sound_recorded_config_is_refused() {
    let replay = replay(read(RECORDING), &["--set", "starved.at_most=8"]);
    assert!(replay.code == Some(2) && replay.stderr.contains("a share"), "{replay:?}");
}

#[test]
fn a_recorded_figure_may_have_the_name_of_a_newer_signal() {
    let with = |name: &str, detector: &str| {
        let toml = format!(
            "figure = [{{ name = '{name}', executor = 'web', file = 'x' }}]\n[[detector]]\nname = 'd'\n{detector}"
        );
        let web =
            json!({"id": {"framework_id": null, "executor_id": "web"}, "class": "production"});
        let sample = json!({
            "time": 1,
            "arrivals": [{"slot": 0, "executor": web}],
            "readings": [{"slot": 0, "time": 1}],
            "figures": [{"slot": 0, "name": name, "value": 9}],
        });
        let head = json!({"slackwater_recording": 1, "config": {"name": "x", "toml": toml}});
        let mut later = sample.clone();
        (later["time"], later["arrivals"]) = (json!(2), json!([]));
        let [sample, later] = [sample, later].map(|it| json!({"sample": it}));
        replay(format!("{head}\n{sample}\n{later}\n"), &[])
    };
    for name in ["io_stall", "refaults", "memory_bandwidth", "parent_memory_available"] {
        let replay = with(
            name,
            &format!("type = 'missed_target'\ninput = '{name}'\nat_most = 5\nsmoothing = '0s'"),
        );
        assert_eq!(replay.indices("contention"), [1], "{name}: {}", replay.stderr);
    }
    assert!(with("refaults", "type = 'evicted_cache'").stderr.contains("which a stage hides"));
    let older = with("parent_memory_available", "type = 'low_memory'");
    assert!(
        !older.stderr.contains("hides") && older.stdout.contains("summary"),
        "{}",
        older.stderr
    );
}
