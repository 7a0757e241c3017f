//! What a crash or a full disk leaves of a recording.

use std::fs;

use crate::command::{read, run};

const PART: &str = "recording.jsonl.part-000001.zst";

/// The samples that replay finds in the rotated fixture, with this in place of its newest part.
fn samples(newest: Option<&[u8]>) -> u64 {
    let directory = tempfile::tempdir().unwrap();
    let older = format!("{}/fixtures/rotated-v1/{PART}", env!("CARGO_MANIFEST_DIR"));
    fs::copy(older, directory.path().join(PART)).unwrap();
    let path = directory.path().join("recording.jsonl");
    newest.into_iter().for_each(|bytes| fs::write(&path, bytes).unwrap());
    let replay = run(&["replay", path.to_str().unwrap(), "--output", "json"], "");
    assert!(replay.code == Some(0) && replay.stderr.contains("crash"), "{replay:?}");
    replay.events("summary")[0]["samples"].as_u64().unwrap()
}

#[test]
fn a_newest_part_that_was_never_begun_costs_none_of_the_older_ones() {
    let newest = read("fixtures/rotated-v1/recording.jsonl");
    let checkpoint: serde_json::Value = newest.lines().next().unwrap().parse().unwrap();
    let before = checkpoint["index"].as_u64().unwrap();
    assert!(before > 0);
    assert_eq!(samples(None), before);
    for (length, zeros) in [(0, 0), (5, 0), (200, 0), (0, 4096), (200, 3896)] {
        let cut = [&newest.as_bytes()[..length], &vec![0; zeros]].concat();
        assert_eq!(samples(Some(&cut)), before, "{length} bytes and {zeros} zeros");
    }
}

#[test]
fn blocks_that_were_never_written_cost_none_of_the_lines_before_them() {
    let all = read("fixtures/recording-v1.jsonl").matches("{\"sample\"").count() as u64;
    let newest = read("fixtures/rotated-v1/recording.jsonl") + &"\0".repeat(100_000);
    assert_eq!(samples(Some(newest.as_bytes())), all);
}
