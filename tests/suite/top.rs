//! `top` without a terminal. The system suite runs it on one.

use crate::command::{S3, binary, run};

#[test]
fn in_a_pipe_it_prints_the_end_of_a_trace_as_plain_text_and_says_so() {
    let top = run(&["top", S3, "--config", "serenity-assurance"], "");
    assert_eq!(top.code, Some(0), "{top:?}");
    assert!(top.stdout.starts_with("Trace: observing, preset serenity-assurance"), "{top:?}");
    assert!(top.stdout.contains("would kill     batch-1") && !top.stdout.contains('\x1b'));
    assert!(top.stderr.contains("no terminal"), "{top:?}");
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = binary(&["top", S3]).stdout(writer).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && !stderr.contains("error"), "{stderr}");
}

#[test]
fn a_missing_sidecar_a_missing_trace_and_flags_that_need_a_trace_are_errors() {
    let directory = tempfile::tempdir().unwrap();
    let live = ["top", "--state-dir", directory.path().to_str().unwrap()];
    let alone = run(&live, "");
    assert!(alone.code == Some(1) && alone.stderr.contains("no sidecar answers"), "{alone:?}");
    for flags in [["--config", "default"], ["--set", "a.b=1"], ["--revocable", "batch*"]] {
        let refused = run(&[&live[..], &flags].concat(), "");
        assert!(refused.code == Some(2) && refused.stderr.contains(flags[0]), "{refused:?}");
    }
    let missing = run(&["top", "no-such.jsonl"], "");
    assert!(missing.code == Some(2) && missing.stderr.contains("no-such.jsonl"), "{missing:?}");
}
