//! `check`, and mistakes on the command line.

use crate::command::{S3, run};

fn file_with(bytes: impl AsRef<[u8]>) -> tempfile::TempPath {
    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    std::fs::write(&path, bytes).unwrap();
    path
}

#[test]
fn every_command_refuses_a_bad_config_with_status_2_and_each_place() {
    let config = file_with("[guard]\nmax_kils = 1\nwindow = 3\n");
    let path = config.to_str().unwrap();
    for arguments in [
        &["check", path][..],
        &["replay", S3, "--config", path],
        &["run", "--revocable", "x", "--config", path],
    ] {
        let refusal = run(arguments, "");
        assert_eq!((refusal.code, &*refusal.stdout), (Some(2), ""));
        for wanted in [&format!("{path}:2:1"), &format!("{path}:3:10"), "did you mean `max_kills`?"]
        {
            assert!(refusal.stderr.contains(wanted), "{wanted} in {}", refusal.stderr);
        }
    }
    let errors = &run(&["check", path, "--output", "json"], "").events("check")[0]["errors"];
    assert_eq!([&errors[0]["line"], &errors[1]["column"]], [2, 10]);
}

#[test]
fn a_printed_preset_passes_as_windows_would_save_it() {
    let text = format!("\u{feff}{}", run(&["preset", "default"], "").stdout.replace('\n', "\r\n"));
    let config = file_with(text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    let printed = run(&["check", config.to_str().unwrap(), "--print"], "");
    assert!(printed.stdout.contains("kill_on_relapse = 4"), "{printed:?}");
    assert_eq!(printed.stdout, run(&["check", "default", "--print"], "").stdout);
}

#[test]
fn bad_usage_is_status_2_and_says_what_to_do() {
    for (arguments, advice) in [
        (&["run"][..], "give --production and --revocable"),
        (&["run", "--revocable", "../x"], "cannot be part of a cgroup's path"),
        (&["run", "--revocable", "/sys/fs/cgroup/x"], "without the mount point"),
        (&["check", "serenty"], "did you mean `serenity`?"),
        (&["check", "nowhere/x.toml"], "nowhere/x.toml: cannot read it"),
        (&["replay", S3, "--set", "ladder.hold=soon"], "must be a duration"),
    ] {
        let refusal = run(arguments, "");
        assert!(refusal.code == Some(2) && refusal.stderr.contains(advice), "{refusal:?}");
    }
}

#[test]
fn without_a_sidecar_status_fails_and_restore_has_nothing_to_do() {
    let directory = tempfile::tempdir().unwrap();
    let missing = directory.path().join("state");
    let code = |command| run(&[command, "--state-dir", missing.to_str().unwrap()], "").code;
    assert_eq!([code("status"), code("restore")], [Some(1), Some(0)]);
}
