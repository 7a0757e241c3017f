//! The forms that a trace may have, and what becomes of a broken one.

mod captures;
mod cgroups;
mod crashes;
mod perf;
mod tables;

use std::io::{BufRead, BufReader, Write};

use serde_json::{Value, json};

use crate::command::{Run, S3, binary, executor, read, run, snapshot, snapshots};

fn replay(input: impl AsRef<[u8]>) -> Run {
    run(&["replay", "-", "--config", "serenity-assurance", "--output", "json"], input)
}

fn lines(snapshots: &[Value]) -> String {
    snapshots.iter().map(|snapshot| format!("{snapshot}\n")).collect()
}

/// The traces in `fixtures/formats` tell one story: at sample 12 the job takes more CPU, and the
/// service's IPC halves.
fn fixture(name: &str) -> String {
    read(&format!("fixtures/formats/{name}"))
}

/// Replays under a config that shows each signal in the ticks, and kills on a drop in IPC.
fn ticks(input: impl AsRef<[u8]>, arguments: &[&str]) -> Run {
    let config = ["--config", "fixtures/formats/signals.toml", "--output", "json", "--ticks"];
    run(&[&["replay", "-"], &config[..], arguments].concat(), input)
}

const BATCH: [&str; 2] = ["--revocable", "batch/*"];

/// One executor's signal in each sample.
fn signal(replay: &Run, executor: &str, name: &str) -> Vec<Option<f64>> {
    assert_eq!(replay.code, Some(0), "{}", replay.stderr);
    let value = |tick: &Value| {
        let mut executors = tick["executors"].as_array()?.iter();
        executors.find(|one| one["executor"]["executor_id"] == executor)?["signals"][name].as_f64()
    };
    replay.events("tick").iter().map(value).collect()
}

fn classes(replay: &Run) -> Vec<Value> {
    replay.events("arrival").iter().map(|arrival| arrival["class"].clone()).collect()
}

/// Whether nothing was said about the trace itself.
fn is_quiet(replay: &Run) -> bool {
    !replay.stderr.contains("standard input")
}

#[track_caller]
fn assert_refused(replay: &Run, cause: &str) {
    assert!(replay.code == Some(2) && replay.stderr.contains(cause), "{cause}: {}", replay.stderr);
}

const TRACES: [&str; 4] = ["containers.jsonl", "perf.csv", "perf.jsonl", "counters.csv"];

#[test]
fn every_format_gives_the_same_signals_and_the_same_kill() {
    let around_the_drop = |before, after| [vec![Some(before); 11], vec![Some(after); 2]].concat();
    for name in TRACES {
        let replay = ticks(fixture(name), &BATCH);
        assert_eq!(signal(&replay, "prod/web", "ipc")[1..], around_the_drop(1.0, 0.5), "{name}");
        assert_eq!(signal(&replay, "prod/web", "ips")[1..], around_the_drop(2e9, 1e9), "{name}");
        let usage = signal(&replay, "batch/job", "cpu_usage");
        assert_eq!(usage, [vec![None], around_the_drop(0.25, 1.5)].concat(), "{name}");
        assert_eq!(replay.indices("correction"), [12], "{name}");
        assert_eq!(replay.events("correction")[0]["target"]["executor_id"], "batch/job");
        assert!(is_quiet(&replay), "{name}: {}", replay.stderr);
    }
}

#[test]
fn every_format_may_be_saved_in_every_way() {
    for name in TRACES {
        let text = fixture(name);
        let windows = format!("\u{feff}\r\n{}", text.replace('\n', "\r\n\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(&utf16).unwrap();
        let shouted =
            text.to_uppercase().replace("PROD/WEB", "prod/web").replace("BATCH/JOB", "batch/job");
        let reference = ticks(&text, &BATCH).stdout;
        for (way, bytes) in [
            ("a mark, CRLF and blank lines", windows.into()),
            ("UTF-16", utf16),
            ("UTF-16 in gzip", gzip.finish().unwrap()),
            ("zstd", zstd::encode_all(text.as_bytes(), 1).unwrap()),
            ("carriage returns", text.replace('\n', "\r").into()),
            ("no last line end", text.trim_end().into()),
            ("capitals", shouted.replace("\"FW\"", "\"fw\"").into()),
        ] {
            let replay = ticks(bytes, &BATCH);
            assert!(replay.stdout == reference, "{name} with {way}: {}", replay.stderr);
        }
    }
}

#[test]
fn a_trace_in_which_nobody_can_be_corrected_says_so() {
    for name in TRACES {
        let unnamed = ticks(fixture(name), &[]);
        assert_eq!(classes(&unnamed), ["production"; 2]);
        assert!(unnamed.stderr.contains("give --revocable"), "{}", unnamed.stderr);
        let stderr = ticks(fixture(name), &["--revocable", "job"]).stderr;
        assert!(
            stderr.contains("`job` matches no executor; their ids look like `prod/web`"),
            "{stderr}"
        );
    }
}

#[test]
fn what_cannot_be_seen_in_a_config_is_refused_by_name() {
    let check = |bytes: Vec<u8>| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        run(&["check", file.path().to_str().unwrap()], "")
    };
    let text = fixture("signals.toml");
    let unmarked = check(text.encode_utf16().flat_map(u16::to_le_bytes).collect());
    assert_refused(&unmarked, "UTF-16 without a byte-order mark");
    assert_refused(
        &check(text.replace("filter =", "filter\u{a0}=").into()),
        "no-break space on line 2",
    );
    assert_eq!(check(text.replace("A tick", "A\u{a0}tick").into()).code, Some(0));
}

#[test]
fn an_option_for_another_format_is_not_dropped_in_silence() {
    let stderr = ticks(
        fixture("perf.csv"),
        &["--column", "time=t", "--state", "fixtures/formats/state.json"],
    )
    .stderr;
    assert!(
        stderr.contains("--column is ignored") && stderr.contains("--state is ignored"),
        "{stderr}"
    );
}

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 600, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_damaged_trace_gives_sound_samples_or_an_error_with_its_name(
        name in proptest::sample::select(&TRACES[..]),
        edits in proptest::collection::vec((0..900_usize, 0..12_usize, "[-,;.\"/#\\[\\]{}\r\n0-9eé ]{0,4}"), 1..4),
    ) {
        use slackwater::source::{Replay, Source};

        let mut bytes = fixture(name).into_bytes();
        for (start, length, text) in edits {
            bytes.splice(start..start + length, text.bytes());
        }
        let mut trace = Replay::from_reader("damaged", std::io::Cursor::new(bytes)).unwrap();
        let mut pipeline = slackwater::pipeline::Pipeline::builder().build().unwrap();
        let mut sample = Default::default();
        loop {
            match trace.read(&mut sample) {
                Ok(flow) if flow.is_break() => break,
                Ok(_) => proptest::prop_assert!(pipeline.step(&sample).is_ok()),
                Err(error) => break proptest::prop_assert!(error.to_string().starts_with("damaged: ")),
            }
        }
    }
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
        ("[{\"name\":\"a\"}]", "not a snapshot"),
        ("{\"executors\":[]}\n{\"name\":\"a\"}", "line 2, column 1: this is not a snapshot"),
        ("time,cpu\n", "names no executor"),
        ("{\"total\":[{\"scalar\":{\"value\":NaN}}]}", "expected value at `NaN"),
        (&format!("{{\"executors\":[{}", "{},".repeat(1 << 21)), "holds more than 1048576 others"),
        ("time,group,cycles\n1,a,b,c,500,50\n", "names no executor"),
        ("nonsense\n", "`nonsense` starts no trace"),
        ("\"cpus\"}]},\n{\"executors\":[]}", "comes before the JSON on line 2"),
        ("<html>503</html>", "error page"),
        ("PK\u{3}\u{4}", "zip archive"),
        ("{\0\"\0", "UTF-16 without a byte-order mark"),
        (&"x".repeat(2 << 20), "longer than 1 MiB"),
        ("{\"executors\":7}", "invalid type"),
        (&deep, "line 1, column 100013"),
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
fn a_member_that_is_not_read_costs_no_stack_however_deep_it_is() {
    let deep = format!("{{\"note\":{}{},", "[".repeat(100_000), "]".repeat(100_000));
    let all = lines(&snapshots(S3));
    let nested: String = all.lines().map(|line| line.replacen('{', &deep, 1) + "\n").collect();
    assert_eq!(replay(nested).stdout, replay(all).stdout);
}

#[test]
fn an_empty_file_is_an_error() {
    for text in ["", "\u{feff}\r\n \n", "# started on Tue Nov 14 22:13:20 2023\n\n"] {
        assert_refused(&replay(text), "standard input: it is empty");
    }
    assert_refused(&replay("time,pod,cycles\n"), "a header, and no rows");
}

#[test]
fn a_timestamp_in_json_may_be_in_any_unit_that_its_size_shows() {
    let trace = |per_second: f64| {
        let at = |second: f64| executor("web", false, (1.7e9 + second) * per_second, second, 1.0);
        ticks(lines(&[0.0, 2.0].map(|second| snapshot(vec![at(second)]))), &[])
    };
    for per_second in [1e3, 1e6, 1e9] {
        let replay = trace(per_second);
        assert_eq!(signal(&replay, "web", "cpu_usage"), [None, Some(1.0)]);
        assert!(replay.stdout == trace(1.0).stdout && is_quiet(&replay), "{replay:?}");
    }
}

#[test]
fn a_word_for_no_value_in_json_is_no_value() {
    let mut all =
        [1.0, 2.0, 3.0].map(|time| snapshot(vec![executor("web", false, time, time, 1.0)]));
    all[2]["executors"][0]["statistics"]["cpus_user_time_secs"] = json!("n/a");
    assert_eq!(signal(&ticks(lines(&all), &[]), "web", "cpu_usage"), [None, Some(1.0), None]);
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
