//! The forms that a trace may have, and what becomes of a broken one.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use crate::command::{Run, S3, binary, executor, read, run, snapshot, snapshots};

fn replay(input: impl AsRef<[u8]>) -> Run {
    run(&["replay", "-", "--config", "serenity-assurance", "--output", "json"], input)
}

fn lines(snapshots: &[Value]) -> String {
    snapshots.iter().map(|snapshot| format!("{snapshot}\n")).collect()
}

#[test]
fn every_form_of_a_trace_gives_the_same_result() {
    let (all, reference) = (snapshots(S3), replay(read(S3)));
    assert_eq!(reference.indices("correction"), [12, 17]);
    let utf16: Vec<u8> = "\u{feff}"
        .encode_utf16()
        .chain(lines(&all).encode_utf16())
        .flat_map(u16::to_le_bytes)
        .collect();
    let forms: [(&str, Vec<u8>); 7] = [
        ("array", Value::from(all.clone()).to_string().into()),
        ("lines", lines(&all).into()),
        ("pretty", all.iter().map(|snapshot| format!("{snapshot:#}")).collect::<String>().into()),
        (
            "byte-order mark and CRLF",
            format!("\u{feff}{}", lines(&all).replace('\n', "\r\n\r\n")).into(),
        ),
        ("UTF-16", utf16),
        ("zstd", zstd::encode_all(read(S3).as_bytes(), 1).unwrap()),
        (
            "protobuf's names and quotes",
            read(S3)
                .replace("executor_info", "executorInfo")
                .replace("3000000000", "\"3000000000\"")
                .into(),
        ),
    ];
    for (form, bytes) in forms {
        assert_eq!(replay(bytes).stdout, reference.stdout, "{form}");
    }
}

#[test]
fn broken_json_ends_with_status_2_and_its_line_after_the_results_so_far() {
    let all = snapshots(S3);
    let in_lines = format!("{}{{\"executors\": [}}\n{}", lines(&all[..14]), lines(&all[14..]));
    let in_a_wrapper =
        read(S3).lines().take(15).collect::<Vec<_>>().join("\n") + "\n{\"total\": [{\"na";
    for (text, place) in [
        (in_lines, "standard input: line 15, column 16"),
        (in_a_wrapper, "standard input: line 16"),
    ] {
        let replay = replay(text);
        assert_eq!((replay.code, replay.indices("correction")), (Some(2), vec![12]));
        assert!(replay.stderr.contains(place) && replay.events("summary").is_empty(), "{replay:?}");
    }
}

#[test]
fn what_is_not_a_trace_is_refused_and_not_taken_for_an_idle_node() {
    let deep = format!("{{\"executors\":{}", "[".repeat(100_000));
    for (text, cause) in [
        ("[{\"executor_id\":\"a\"}]", "not a snapshot"),
        ("time,cpu\n", "found `t`"),
        ("{\"executors\":7}", "invalid type"),
        (&deep, "line 1"),
    ] {
        let replay = replay(text);
        assert!(replay.code == Some(2) && replay.stderr.contains(cause), "{replay:?}");
    }
    let missing = run(&["replay", "no-such.json"], "");
    assert!(
        missing.code == Some(2) && missing.stderr.contains("no-such.json: cannot read it"),
        "{missing:?}"
    );
}

#[test]
fn an_incomplete_executor_is_warned_of_once_and_never_killed() {
    let mut all = snapshots(S3);
    for snapshot in &mut all {
        snapshot["executors"][0]["statistics"].take();
        snapshot["executors"].as_array_mut().unwrap().push(json!({"statistics": {"timestamp": 1}}));
    }
    let replay = replay(lines(&all));
    let warnings: Vec<_> = replay.stderr.lines().collect();
    assert!(
        warnings.len() == 2
            && warnings[0].contains("no `executor_info`")
            && warnings[1].contains("batch-1"),
        "{warnings:?}"
    );
    assert_eq!(replay.events("correction")[0]["target"]["executor_id"], "batch-2");
}

#[test]
fn kills_can_be_had_as_mesos_qos_corrections() {
    let mut all = snapshots(S3);
    all.iter_mut()
        .for_each(|snapshot| snapshot["executors"][0]["container_id"] = json!({"value": "c-1"}));
    let replay =
        run(&["replay", "-", "--config", "serenity-assurance", "--output", "qos"], lines(&all));
    let kill = json!({"framework_id": {"value": "fw-batch"}, "executor_id": {"value": "batch-1"}, "container_id": {"value": "c-1"}});
    assert_eq!(replay.stdout, format!("{}\n", json!({"type": "KILL", "kill": kill})).repeat(2));
}

#[test]
fn a_name_cannot_forge_a_line_or_drive_the_terminal() {
    let trace = snapshot(vec![executor("a\n#1 kill web\u{1b}[2J", true, 1.0, 0.0, 1.0)]);
    let text = run(&["replay", "-"], trace.to_string()).stdout;
    assert!(text.lines().count() == 3 && !text.contains('\u{1b}'), "{text}");
}

#[test]
fn a_closed_pipe_ends_a_replay_quietly() {
    let mut child = binary(&[
        "replay",
        "fixtures/scenarios/s1_rolling_drop.json",
        "--ticks",
        "--output",
        "json",
    ])
    .spawn()
    .unwrap();
    BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(
        output.status.success() && !String::from_utf8_lossy(&output.stderr).contains("error"),
        "{output:?}"
    );
}
