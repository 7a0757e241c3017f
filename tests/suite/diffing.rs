//! `diff`.

use serde_json::{Value, json};

use crate::command::{Run, S3, binary, read, run};

const RECORDING: &str = "fixtures/recording-v1.jsonl";

fn diff(arguments: &[&str]) -> Run {
    let result = run(&[&["diff", "--output", "json"], arguments].concat(), "");
    assert_eq!(result.code, Some(0), "{result:?}");
    result
}

/// Each as `[index, side, action or event, indicative]`.
fn differences(result: &Run) -> Value {
    let short = |line: &Value| {
        let decision = &line["decision"];
        let what = decision.get("action").unwrap_or(&decision["event"]);
        json!([line["index"], line["only"], what, line["indicative"]])
    };
    result.events("difference").iter().map(short).collect()
}

#[test]
fn it_shows_where_decisions_part_and_from_where_that_is_only_indicative() {
    let result =
        diff(&[S3, "serenity-assurance", "serenity-assurance", "--set", "ipc_drop.fraction=0.9"]);
    let changes = &result.events("diff")[0]["changes"];
    assert_eq!(*changes, json!([{"key": "ipc_drop.fraction", "old": 0.3, "new": 0.9}]));
    let wanted = json!([
        [12, "old", "contention", false],
        [12, "old", "kill", false],
        [17, "old", "contention", true],
        [17, "old", "kill", true],
    ]);
    assert_eq!(differences(&result), wanted);
    assert_eq!(result.indices("indicative"), [12]);
    let summary = &result.events("summary")[0];
    assert_eq!(
        [&summary["old"]["kills"], &summary["new"]["kills"], &summary["samples"]],
        [1, 0, 18],
        "the second order repeats the first"
    );
}

#[test]
fn stages_with_other_names_decide_alike_on_a_trace_from_a_pipe() {
    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, read("config/serenity-assurance.toml").replace("ipc_drop", "fall"))
        .unwrap();
    let new = config.path().to_str().unwrap();
    let result = run(&["diff", "-", "serenity-assurance", new, "--output", "json"], read(S3));
    let summary = &result.events("summary")[0];
    assert_eq!([&summary["samples"], &summary["differences"]], [18, 0]);
    let renamed = json!({"key": "fall.type", "old": null, "new": "assurance"});
    assert!(
        result.events("diff")[0]["changes"].as_array().unwrap().contains(&renamed),
        "{result:?}"
    );
    assert!(result.indices("indicative").is_empty() && result.stderr.is_empty(), "{result:?}");
}

#[test]
fn a_recordings_own_config_is_the_old_one_and_its_pause_holds_for_both() {
    let header: Value = serde_json::from_str(read(RECORDING).lines().next().unwrap()).unwrap();
    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, header["config"]["toml"].as_str().unwrap()).unwrap();
    let result = diff(&[RECORDING, config.path().to_str().unwrap(), "--set", "guard.max_kills=1"]);
    assert_eq!(result.events("diff")[0]["old"], "policy.toml, as recorded");
    // The pause at sample 12 releases the job under both. Only the old one is reloaded after it.
    let first = &result.events("summary")[0]["first_difference"];
    assert!(first.as_u64().is_none_or(|index| index > 12), "{result:?}");
    assert!(result.indices("indicative").iter().all(|index| *index > 12), "{result:?}");
}

#[test]
fn an_enforced_recording_is_exact_only_while_the_recorded_corrections_are_made() {
    // Both demote, as the recording does. Neither makes its throttle, whose effects the rest shows.
    let result = diff(&[RECORDING, "kernel-only", "kernel-only"]);
    assert_eq!((differences(&result), result.indices("indicative")), (json!([]), vec![2]));
}

#[test]
fn it_needs_something_to_compare() {
    for (arguments, advice) in [
        (&["diff", S3][..], "give one config or two"),
        (&["diff", S3, "--set", "guard.max_kils=1"], "did you mean `max_kills`?"),
        (&["diff", "nowhere.json", "serenity"], "nowhere.json: cannot read it"),
    ] {
        let refusal = run(arguments, "");
        assert_eq!((refusal.code, &*refusal.stdout), (Some(2), ""));
        assert!(refusal.stderr.contains(advice), "{refusal:?}");
    }
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let arguments = ["diff", S3, "serenity-assurance", "kernel-only"];
    let output = binary(&arguments).stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]));
}
