//! What is shipped for operators.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::command::{Run, S3, run};

const STAGE: &str = "[[strategy]]\nname = 'demote'\ntype = 'demote'\n";
const SINK: &str = "[[sink]]\nname = 'db'\ntype = 'influx'\n";
const URL: &str = "url = 'http://influx.invalid'\n";

fn with_config(command: &[&str], toml: &str, more: &[&str]) -> Run {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, format!("{STAGE}{toml}")).unwrap();
    run(&[command, &[file.path().to_str().unwrap()], more].concat(), "")
}

#[track_caller]
fn refusal(toml: &str, more: &[&str]) -> String {
    let checked = with_config(&["check"], toml, more);
    assert_eq!(checked.code, Some(2), "{toml}\n{checked:?}");
    checked.stdout + &checked.stderr
}

#[test]
fn a_secret_in_a_config_is_refused_and_never_shown() {
    let figure = "[[figure]]\nname = 'p99'\nexecutor = 'web'\nmetric = 'wait'\n";
    for (toml, more, cause) in [
        (format!("{SINK}url = 'http://me:8675309@h'"), &[][..], "must not hold a user"),
        (format!("{figure}url = 'https://me:8675309@h'"), &[], "must not hold a user"),
        (format!("{SINK}{URL}"), &["--set", "db.url=http://me:8675309@h"], "must not hold a user"),
        (format!("{SINK}url = 'http://h/?p=8675309'"), &[], "no query"),
        (format!("{SINK}password = 8675309\n{URL}"), &[], "cannot hold a `password`"),
        (format!("{SINK}{URL}"), &["--set", "db.token=8675309"], "cannot hold a `token`"),
    ] {
        let said = refusal(&toml, more);
        assert!(said.contains(cause) && !said.contains("8675309"), "{said}");
    }
}

#[test]
fn a_bad_sink_is_refused_with_its_cause() {
    for (toml, cause) in [
        (SINK.to_owned(), "lacks the key `url`"),
        (format!("{SINK}url = 'localhost:8086'"), "must be http://HOST"),
        (format!("{SINK}{URL}").repeat(2), "another sink is named `db`"),
        (SINK.replace("influx", "kafka") + URL, "must be one of \"influx\""),
        (format!("{SINK}{URL}user = 'me'"), "exactly one of `password_file` and"),
        (format!("{SINK}{URL}ca_file = 'ca.pem'"), "needs an https `url`"),
        (format!("{SINK}{URL}interval = 0"), "at least 100ms"),
        (format!("{SINK}{URL}databse = 'x'"), "did you mean `database`"),
    ] {
        let said = refusal(&toml, &[]);
        assert!(said.contains(cause), "{said}");
    }
}

#[test]
fn a_replay_needs_neither_a_sinks_server_nor_its_secret() {
    let toml = format!("{SINK}{URL}user = 'me'\npassword_file = '/nowhere'");
    let replayed = with_config(&["replay", S3, "--config"], &toml, &["--output", "json"]);
    assert_eq!((replayed.code, replayed.events("correction").len()), (Some(0), 3), "{replayed:?}");
}

fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.canonicalize().unwrap_or_else(|_| panic!("no {}", path.display()))],
    }
}

/// What a source file's `include_str!` and `include_bytes!` name. A path that a macro completes
/// stands for all of its directory.
fn embedded(source: &Path, root: &Path) -> Vec<PathBuf> {
    let text = String::from_utf8_lossy(&fs::read(source).unwrap()).into_owned();
    let uses =
        ["include_str!(", "include_bytes!("].into_iter().flat_map(|it| text.split(it).skip(1));
    let named =
        uses.map(|rest| match rest.split('"').skip(1).step_by(2).take(2).collect::<Vec<_>>()[..] {
            ["CARGO_MANIFEST_DIR", path] => root.join(path.trim_start_matches('/')),
            [path, ..] => source.with_file_name(path),
            [] => panic!("{} embeds a file that this test cannot name", source.display()),
        });
    named.flat_map(|path| files(&path)).collect()
}

#[test]
fn the_archive_holds_every_file_that_the_code_embeds() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).canonicalize().unwrap();
    let target = tempfile::tempdir().unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["package", "--list", "--allow-dirty", "--offline", "--locked", "--target-dir"]);
    let output = cargo.arg(target.path()).current_dir(&root).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let listed = String::from_utf8(output.stdout).unwrap();
    let archive: BTreeSet<_> = listed.lines().map(|line| root.join(line)).collect();

    let sources = files(&root.join("src"));
    let needed: Vec<_> = sources.iter().flat_map(|source| embedded(source, &root)).collect();
    assert!(needed.contains(&root.join("config/default.toml")));
    let missing: Vec<_> =
        sources.iter().chain(&needed).filter(|it| !archive.contains(*it)).collect();
    assert!(missing.is_empty(), "add to `include` in Cargo.toml: {missing:?}");
}
