//! A stored recording of format version 1, made by an enforcing run on real cgroups, and the lines
//! that this run printed.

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
    assert!(replay.stdout.contains("the config is reloaded"));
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
    assert!(!replay.stdout.contains("\"operator\""));
}

#[test]
fn an_override_applies_to_the_recorded_config() {
    let replay = replay(read(RECORDING), &["--set", "ladder.throttle=0.07"]);
    assert!(replay.events("correction").iter().any(|event| event["cpus"] == 0.07), "{replay:?}");
}
