//! `check`, and mistakes on the command line.

use crate::command::{Run, S3, read, run};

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

/// A preset that kills `batch-1` at samples 12 and 17 of `s3.json`, which lies beside it, and `tests`.
/// Those start on line 2.
struct Tested(tempfile::TempDir);

impl Tested {
    fn new(tests: &str) -> Self {
        let tested = Self(tempfile::tempdir().unwrap());
        std::fs::write(tested.0.path().join("s3.json"), read(S3)).unwrap();
        let preset = read("config/serenity-assurance.toml");
        std::fs::write(tested.config(), format!("{tests}\n{preset}")).unwrap();
        tested
    }

    fn config(&self) -> String {
        self.0.path().join("policy.toml").to_str().unwrap().into()
    }

    fn check(&self, flags: &[&str]) -> Run {
        run(&[&["check", &self.config()], flags].concat(), "")
    }
}

const KILLS_THE_YOUNGEST: &str = r##"
[[test]]
name = "kills the youngest"
trace = "s3.json"
expect = { action = "kill", target = "batch-1", victim = "prod-*", from = "12s", to = "#12" }
forbid = [{ to = 2023-11-14T22:13:31Z }, { target = "batch-[23]" }]
"##;

#[test]
fn a_configs_tests_pass_until_a_change_breaks_them_and_then_say_what_appeared() {
    let tested = Tested::new(KILLS_THE_YOUNGEST);
    let passing = tested.check(&["--output", "json"]);
    assert_eq!(passing.code, Some(0), "{passing:?}");
    let test = &passing.events("test")[0];
    assert!(test["name"] == "kills the youngest" && test["passed"] == true, "{test}");

    let blind = tested.check(&["--set", "ipc_drop.fraction=0.9"]);
    assert_eq!((blind.code, &*blind.stderr), (Some(1), "error: 1 of 1 tests failed\n"));
    for wanted in
        ["expected a kill of batch-1 for harm to prod-* from 12s up to #12", "policy.toml:5:10"]
    {
        assert!(blind.stdout.contains(wanted), "{wanted} in {}", blind.stdout);
    }

    let harsh = tested.check(&["--set", "ipc_drop.severity_level=2", "--output", "json"]);
    let failures = &harsh.events("test")[0]["failures"];
    assert_eq!([&failures[0]["line"], &failures[0]["column"]], [6, 42], "{failures}");
    assert!(failures[0]["notes"][0].as_str().unwrap().contains("#12 kill batch-2"), "{failures}");
    assert_eq!((harsh.code, &harsh.events("check")[0]["failed"]), (Some(1), &1.into()));
}

#[test]
fn a_test_that_could_not_fail_is_an_error_at_its_line() {
    for (keys, line, cause) in [
        ("", 2, "it has no expectation"),
        ("expect = []", 2, "it has no expectation"),
        ("forbid = { target = 'bach-1' }", 5, "did you mean `batch-1`?"),
        ("forbid = { target = 'prod-a' }", 5, "has no revocable executor `prod-a`"),
        ("forbid = { victim = 'db' }", 5, "has no production executor `db`"),
        ("forbid = { from = '1h' }", 5, "no sample lies between"),
        ("[[test.forbid]]\nacton = 'kill'", 6, "did you mean `action`?"),
        ("forbid = { action = 'evict' }", 5, "must be one of \"demote\""),
        ("forbid = { action = 'release', victim = '*' }", 5, "it has no victim"),
        ("forbid = 'kill'", 5, "must be a table"),
    ] {
        let refusal =
            Tested::new(&format!("\n[[test]]\nname = 't'\ntrace = 's3.json'\n{keys}")).check(&[]);
        assert_eq!((refusal.code, &*refusal.stdout), (Some(2), ""), "{keys}");
        for wanted in [cause, &format!("policy.toml:{line}:")] {
            assert!(refusal.stderr.contains(wanted), "{wanted} in {}", refusal.stderr);
        }
    }
}

#[test]
fn only_check_needs_a_tests_trace() {
    let tested = Tested::new(&KILLS_THE_YOUNGEST.replace("s3.json", "gone.json"));
    let refusal = tested.check(&[]);
    assert!(
        refusal.code == Some(2) && refusal.stderr.contains("gone.json: cannot read it"),
        "{refusal:?}"
    );
    assert_eq!(tested.check(&["--no-tests"]).code, Some(0));
    let replay = run(&["replay", S3, "--config", &tested.config(), "--output", "json"], "");
    assert_eq!(replay.indices("correction"), [12, 17]);
}

#[test]
fn a_printed_config_keeps_its_tests() {
    let tested = Tested::new(KILLS_THE_YOUNGEST);
    std::fs::write(tested.config(), tested.check(&["--print"]).stdout).unwrap();
    let whole =
        format!("passed  kills the youngest\n{} is valid, and passes its test\n", tested.config());
    assert_eq!(tested.check(&[]).stdout, whole);
    assert_eq!(tested.check(&["--set", "ipc_drop.severity_level=2"]).code, Some(1));
}

#[test]
fn a_test_can_say_what_its_trace_does_not() {
    let trace = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/formats/perf.csv");
    let test = format!("[[test]]\nname = 't'\ntrace = '{trace}'\nexpect = {{ action = 'kill' }}\n");
    let refusal = Tested::new(&test).check(&[]);
    assert!(refusal.code == Some(2) && refusal.stderr.contains("add `revocable`"), "{refusal:?}");
    let result = Tested::new(&format!("{test}revocable = 'batch/*'\n")).check(&[]);
    assert_eq!(result.code, Some(0), "{result:?}");
}

#[test]
fn adding_a_test_does_not_part_a_config_from_its_recording() {
    let recording = read("fixtures/recording-v1.jsonl");
    let header: serde_json::Value =
        serde_json::from_str(recording.lines().next().unwrap()).unwrap();
    let config =
        file_with(format!("{}{KILLS_THE_YOUNGEST}", header["config"]["toml"].as_str().unwrap()));
    let arguments = ["replay", "-", "--config", config.to_str().unwrap(), "--output", "json"];
    // Outcomes are left out from the point where the config decides otherwise.
    assert_eq!(run(&arguments, &recording).indices("outcome"), [1, 3]);
}

#[test]
fn a_setting_that_changes_no_correction_does_not_part_a_config_from_its_recording() {
    let outcomes = |set: &str| {
        let arguments = ["replay", "fixtures/recording-v1.jsonl", "--output", "json", "--set", set];
        run(&arguments, "").indices("outcome")
    };
    let recorded = run(&["replay", "fixtures/recording-v1.jsonl", "--output", "json"], "");
    assert_eq!(outcomes("guard.max_kills=2"), recorded.indices("outcome"));
    assert!(recorded.indices("outcome").len() > 2);
}
