//! Completions, man pages and the docs.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use crate::command::{binary, run};

/// As `--help` lists them.
fn commands() -> Vec<String> {
    let help = run(&["--help"], "").stdout;
    let lines = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = lines.map_while(|line| line.split_whitespace().next());
    names.filter(|name| *name != "help").map(String::from).collect()
}

#[test]
fn every_visible_command_has_a_page_and_no_hidden_one_has() {
    let directory = tempfile::tempdir().unwrap();
    let man1 = directory.path().join("man/man1");
    assert_eq!(run(&["man", "--out", man1.to_str().unwrap()], "").code, Some(0));
    let pages = fs::read_dir(&man1).unwrap().map(|entry| entry.unwrap().file_name());
    let pages: BTreeSet<_> = pages.map(|name| name.into_string().unwrap()).collect();
    let wanted = commands().into_iter().map(|name| format!("slackwater-{name}.1"));
    assert_eq!(pages, wanted.chain(["slackwater.1".into()]).collect());
    let page = fs::read_to_string(man1.join("slackwater-report.1")).unwrap();
    assert!(page.contains(".TH slackwater-report 1") && page.contains(r"\-\-revocable"), "{page}");

    let refused = run(&["man", "--out", man1.join("slackwater.1").to_str().unwrap()], "");
    assert!(refused.code == Some(2) && refused.stderr.contains("cannot create"), "{refused:?}");
}

#[test]
fn every_shell_gets_the_visible_commands() {
    let commands = commands();
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        let script = run(&["completions", shell], "").stdout;
        assert!(commands.iter().all(|name| script.contains(name)), "{shell}");
        assert!(script.contains("scoreboard") && !script.contains("node-manager"), "{shell}");
    }
}

#[test]
fn bash_completes_a_flag() {
    let ask = r#"source <("$0" completions bash); COMP_WORDS=(slackwater report --rev); COMP_CWORD=2
        _slackwater slackwater --rev report; echo "${COMPREPLY[@]}""#;
    let output = Command::new("bash").args(["-c", ask, env!("CARGO_BIN_EXE_slackwater")]).output();
    assert_eq!(String::from_utf8(output.unwrap().stdout).unwrap(), "--revocable\n");
}

#[test]
fn a_closed_pipe_ends_completions_quietly() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = binary(&["completions", "zsh"]).stdout(writer).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

/// The anchor that a Markdown renderer gives to a heading.
fn anchor(heading: &str) -> String {
    let kept = heading.trim().chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}

#[test]
fn every_link_in_the_docs_leads_to_a_file_and_a_heading_that_exist() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let docs = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.filter(|path| path.extension().is_some_and(|ending| ending == "md"));
    let (mut followed, mut broken) = (0, Vec::new());
    for page in pages.chain([root.join("README.md")]) {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.starts_with("http")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = |text: String| {
                let mut headings = text.lines().filter(|line| line.starts_with('#'));
                headings.any(|line| anchor(line.trim_start_matches('#')) == heading)
            };
            let is_found = match heading {
                "" => target.exists(),
                _ => fs::read_to_string(&target).is_ok_and(has_heading),
            };
            followed += 1;
            broken.extend((!is_found).then(|| format!("{}: {link}", page.display())));
        }
    }
    assert!(followed > 0 && broken.is_empty(), "{broken:#?}");
}
