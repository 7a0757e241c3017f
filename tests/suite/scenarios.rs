//! Serenity's reference scenarios, through the presets, against `fixtures/scenarios/expected.json`.

use approx::{assert_abs_diff_eq, assert_relative_eq};
use serde_json::Value;

use crate::command::{Run, S3, read, run, snapshots};

fn expected(id: &str) -> Value {
    let all: Value = serde_json::from_str(&read("fixtures/scenarios/expected.json")).unwrap();
    all["scenarios"]
        .as_array()
        .unwrap()
        .iter()
        .find(|scenario| scenario["id"] == id)
        .unwrap()
        .clone()
}

fn replay(scenario: &Value, preset: &str, more: &[&str]) -> Run {
    let trace = format!("fixtures/scenarios/{}", scenario["file"].as_str().unwrap());
    let replay = run(
        &[
            &["replay", &trace, "--output", "json", "--config", &format!("config/{preset}.toml")],
            more,
        ]
        .concat(),
        "",
    );
    assert_eq!(replay.events("summary")[0]["samples"], scenario["snapshots"], "{replay:?}");
    replay
}

/// Gives the executors that were killed.
fn check(id: &str, preset: &str) -> Vec<Value> {
    let scenario = expected(id);
    let replay = replay(&scenario, preset, &[]);
    assert_eq!(Value::from(replay.indices("contention")), scenario["contention_at"]);
    for (contention, severity) in
        replay.events("contention").iter().zip(scenario["severities"].as_array().unwrap())
    {
        assert_relative_eq!(
            contention["severity"].as_f64().unwrap(),
            severity.as_f64().unwrap(),
            max_relative = 1e-8
        );
        assert_eq!(contention["victim"]["executor_id"], scenario["victim"]);
    }
    let kills_at = scenario["kill_at"].as_array().cloned().unwrap_or_default();
    assert_eq!(Value::from(replay.indices("correction")), Value::from(kills_at));
    let kills = replay.events("correction");
    assert!(kills.iter().all(|kill| kill["action"] == "kill"));
    kills.iter().map(|kill| kill["target"]["executor_id"].clone()).collect()
}

#[test]
fn s1_a_rolling_drop_is_reported_once() {
    assert_eq!(check("S1", "serenity-rolling"), [""; 0]);
}

#[test]
fn s2_the_cpu_average_loses_exactly_one_sample() {
    let scenario = expected("S2");
    let ticks =
        replay(&scenario, "serenity-overload", &["--set", "smooth_cpu.alpha=0.2", "--ticks"])
            .events("tick");
    let averages: Vec<_> =
        ticks.iter().map(|tick| tick["executors"][0]["signals"]["smooth_cpu"].as_f64()).collect();
    assert_eq!((averages[0], averages.iter().flatten().count()), (None, 99));
    for (average, expected) in
        averages.iter().zip(scenario["ema_by_snapshot"].as_array().unwrap()).skip(1)
    {
        assert_abs_diff_eq!(average.unwrap(), expected.as_f64().unwrap(), epsilon = 1e-7);
    }
}

#[test]
fn s3_assurance_kills_twice() {
    assert_eq!(check("S3", "serenity-assurance"), ["batch-1"; 2]);
}

#[test]
fn s3_the_shipped_analyzer_reports_every_sample_and_its_branch_can_kill() {
    let scenario = expected("S3");
    let replay = replay(&scenario, "serenity", &[]);
    assert_eq!(
        Value::from(replay.indices("contention")),
        scenario["contention_at_with_shipped_quorum_analyzer"]
    );
    assert_eq!(replay.indices("correction"), [12]);
}

#[test]
fn s3_the_estimate_is_zero_from_the_first_contention_on() {
    let replay = replay(&expected("S3"), "default", &[]);
    let offered = replay.events("estimate").into_iter().filter(|estimate| estimate["cpus"] != 0.0);
    assert_eq!(
        offered.map(|estimate| estimate["index"].as_u64().unwrap()).collect::<Vec<_>>(),
        (1..13).collect::<Vec<_>>()
    );
    assert_eq!(replay.indices("contention")[0], 13, "a drop takes two values to be a change");
}

#[test]
fn s3_in_a_plain_file_the_default_policy_only_ranks_its_suspects() {
    let replay = replay(&expected("S3"), "default", &[]);
    let attributions = replay.events("attribution");
    assert!(attributions.iter().all(|event| event["finding"] == "unverified"));
    assert_eq!(attributions[0]["suspects"].as_array().unwrap().len(), 3);
    assert!(replay.events("correction").iter().all(|event| event["action"] == "demote"));
}

#[test]
fn s4_a_severity_without_a_unit_kills_one_and_not_all_three() {
    assert_eq!(check("S4", "serenity-ips"), ["batch-1"]);
    let uncapped = replay(&expected("S4"), "serenity-ips", &["--set", "guard.max_kills_at_once=9"]);
    assert_eq!(uncapped.indices("correction"), [14; 3]);
}

#[test]
fn s5_overload_kills_the_one_over_its_allocation_after_each_cooldown() {
    assert_eq!(check("S5", "serenity-overload"), ["batch-2"; 3]);
}

/// Serenity's early pipeline on the executors of S3, with the IPC of one service at `dropped` during
/// the given iterations. Gives the iterations with a kill; each is one before its snapshot's index.
fn early_pipeline(
    detector: &str,
    alpha: f64,
    iterations: usize,
    dropped: f64,
    during: std::ops::Range<usize>,
) -> Vec<u64> {
    let mut trace = snapshots(S3);
    trace.truncate(iterations + 1);
    for (index, snapshot) in trace.iter_mut().enumerate().skip(1) {
        let perf = &mut snapshot["executors"][3]["statistics"]["perf"];
        let ipc = if during.contains(&(index - 1)) { dropped } else { 1.0 };
        perf["instructions"] = (perf["cycles"].as_f64().unwrap() * ipc).into();
    }
    let config = tempfile::NamedTempFile::new().unwrap();
    let toml = format!(
        "filter = [{{ name = 'smooth', type = 'ema', input = 'ipc', alpha = {alpha} }}]\n\
         detector = [{{ name = 'drop', input = 'smooth', {detector} }}]\n\
         strategy = [{{ name = 'evict', type = 'severity_based_seniority' }}]"
    );
    std::fs::write(&config, toml).unwrap();
    let replay = run(
        &["replay", "-", "--output", "json", "--config", config.path().to_str().unwrap()],
        Value::from(trace).to_string(),
    );
    assert_eq!(replay.code, Some(0), "{replay:?}");
    replay.indices("correction").iter().map(|index| index - 1).collect()
}

#[test]
fn the_early_pipeline_kills_when_serenitys_own_tests_say() {
    assert_eq!(early_pipeline("type = 'rolling', threshold = 0.4", 1.0, 12, 0.5, 11..99), [11]);
    assert_eq!(early_pipeline("type = 'rolling', threshold = 0.3", 0.2, 16, 0.5, 11..99), [15]);
    assert_eq!(
        early_pipeline("type = 'rolling_fractional', severity_level = 1", 0.4, 15, 0.4, 11..99),
        [14]
    );
    let assurance = "type = 'assurance', cooldown = 5, fraction = 0.3, severity_level = 0.1";
    assert_eq!(early_pipeline(assurance, 0.9, 17, 0.5, 11..15), [11]);
}

#[test]
fn the_readmes_first_command_prints_what_the_readme_shows() {
    let readme = read("README.md");
    let command = readme.lines().find_map(|line| line.strip_prefix("cargo run -q -- ")).unwrap();
    let replay = run(&command.split(' ').collect::<Vec<_>>(), "");
    let shown: Vec<_> = readme.lines().filter(|line| line.starts_with("2023-")).collect();
    assert!(shown.iter().any(|line| line.contains(" kill ")));
    assert!(shown.iter().all(|line| replay.stdout.contains(line)), "{}", replay.stdout);
}
