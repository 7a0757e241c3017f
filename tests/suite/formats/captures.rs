//! Captures of a Mesos agent.

use serde_json::{Value, json};

use super::{BATCH, assert_refused, classes, fixture, is_quiet, lines, signal, ticks};

const STATE: [&str; 2] = ["--state", "fixtures/formats/state.json"];

fn replies() -> Vec<Value> {
    fixture("containers.jsonl").lines().map(|line| line.parse().unwrap()).collect()
}

fn with_each_entry(change: impl Fn(&mut Value)) -> Vec<Value> {
    let mut replies = replies();
    replies.iter_mut().flat_map(|reply| reply.as_array_mut().unwrap()).for_each(change);
    replies
}

#[test]
fn a_state_gives_the_classes_the_allocations_and_the_nodes_size() {
    let replay = ticks(fixture("containers.jsonl").replace("\"cpus_limit\":2,", ""), &STATE);
    assert_eq!(classes(&replay), ["production", "revocable"]);
    assert_eq!(signal(&replay, "batch/job", "cpu_allocation")[0], Some(2.0));
    assert_eq!(replay.events("tick")[0]["node"]["node_cpus"], 8.0);
    assert_eq!((replay.indices("correction"), is_quiet(&replay)), (vec![12], true));
}

#[test]
fn every_way_to_capture_gives_the_same_result() {
    let (state, reference) = (fixture("state.json"), ticks(lines(&replies()), &STATE).stdout);
    let compact_state: Value = state.parse().unwrap();
    let statistics =
        with_each_entry(|entry| drop(entry.as_object_mut().unwrap().remove("container_id")));
    let v1 = with_each_entry(|entry| {
        *entry = json!({
            "frameworkId": {"value": entry["framework_id"]}, "executorId": {"value": entry["executor_id"]},
            "containerId": {"value": entry["container_id"]}, "resourceStatistics": entry["statistics"],
        });
    });
    let v1 =
        v1.iter().map(|entries| format!("{:#}", json!({"getContainers": {"containers": entries}})));
    let each = |write: &dyn Fn(&Value) -> String| replies().iter().map(write).collect::<String>();
    for (way, text) in [
        ("the state first", format!("{state}{}", lines(&replies()))),
        ("a state before each", each(&|reply| format!("{compact_state}{reply}"))),
        ("pretty-printed files joined", each(&|reply| format!("\u{feff}{state}\u{feff}{reply:#}"))),
        (
            "one list of all",
            Value::from([vec![compact_state.clone()], replies()].concat()).to_string(),
        ),
        ("/monitor/statistics", format!("{state}{}", lines(&statistics))),
        ("v1", format!("{compact_state}\n{}", v1.collect::<String>())),
        (
            "numbers in quotes",
            state.clone() + &lines(&replies()).replace(":2000000000", ":\"2000000000\""),
        ),
    ] {
        let replay = ticks(text, &[]);
        assert!(replay.stdout == reference, "{way}: {}", replay.stderr);
    }
}

#[test]
fn a_late_state_is_warned_of_and_the_advice_works() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = fixture("containers.jsonl") + &fixture("state.json");
    std::fs::write(&file, &text).unwrap();
    assert!(ticks(&text, &[]).stderr.contains("line 15: the first state comes after"));
    let mended = ticks(&text, &["--state", file.path().to_str().unwrap()]);
    assert_eq!((mended.indices("correction"), is_quiet(&mended)), (vec![12], true));
}

#[test]
fn a_second_endpoint_captured_just_after_the_first_is_skipped_with_a_warning() {
    let later = with_each_entry(|entry| {
        let stamp = &mut entry["statistics"]["timestamp"];
        *stamp = json!(stamp.as_f64().unwrap() + 0.006);
    });
    let both: Vec<_> = replies().into_iter().zip(later).flat_map(<[Value; 2]>::from).collect();
    let replay = ticks(lines(&both), &STATE);
    assert_eq!(replay.stdout, ticks(lines(&replies()), &STATE).stdout);
    assert!(replay.stderr.contains("line 2: replies that follow"), "{}", replay.stderr);
}

#[test]
fn time_that_goes_back_is_warned_of() {
    let replay = ticks(lines(&replies()).repeat(2), &STATE);
    assert!(replay.stderr.contains("line 15: time goes back"), "{}", replay.stderr);
}

#[test]
fn a_comment_ends_at_any_kind_of_line_end() {
    let reference = ticks(lines(&replies()), &STATE).stdout;
    for end in ["\n", "\r\n", "\r"] {
        let text = lines(&replies()).replace('\n', &format!("{end}# a note{end}"));
        assert_eq!(ticks(text, &STATE).stdout, reference, "{end:?}");
    }
}

#[test]
fn the_state_overrules_a_glob_and_leaves_strangers_unmarked() {
    let text = fixture("containers.jsonl").replace("c-job", "c-new");
    let replay = ticks(&text, &[&STATE[..], &["--revocable", "prod/*"]].concat());
    assert_eq!(classes(&replay), ["production", "unmarked"]);
    assert!(
        replay.stderr.contains("stays production")
            && replay.stderr.contains("not in the agent's state")
    );
    assert_eq!(classes(&ticks(&text, &[STATE, BATCH].concat())), ["production", "revocable"]);
}

#[test]
fn an_empty_reply_is_a_sample_of_an_idle_agent() {
    let replay = ticks(format!("[]\n{}\n[][][]", replies()[0]), &BATCH);
    assert_eq!((replay.indices("arrival"), replay.indices("departure")), (vec![1, 1], vec![4, 4]));
    assert_eq!(replay.events("tick")[0]["time"], 1.7e9);
}

#[test]
fn what_cannot_be_joined_or_divided_is_refused() {
    let first = replies().remove(0);
    for (text, cause) in [
        (lines(first.as_array().unwrap()), "outside its list"),
        (
            format!("{first}\n{{\"slaves\":[],\"frameworks\":[]}}"),
            "line 2, column 1: this is a master's state",
        ),
        (format!("{first}\nTue Nov 14\n{first}"), "found `Tue Nov 14`"),
        (format!("{first}\n[{},", first[0]), "the list is not closed"),
        (format!("[{{\"executor_id\":\"{}\"}}]", "x".repeat(5000)), "longer than 4096 bytes"),
    ] {
        assert_refused(&ticks(text, &[]), cause);
    }
    let no_state = ticks("", &["--state", "fixtures/formats/containers.jsonl"]);
    assert_refused(&no_state, "containers.jsonl: it holds no reply of an agent to /state");
}
