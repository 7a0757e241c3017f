use super::*;
use crate::config::tests::assert_errors;
use crate::pipeline::Settings;

const SERVICE: &str = "[[service]]\ncpus = 4\n";

fn errors(toml: &str) -> ConfigError {
    Scenario::parse("test.toml", toml).unwrap_err()
}

#[test]
fn every_file_of_scenarios_is_built_in_and_sound() {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios")).unwrap();
    let paths: Vec<_> = files.map(|entry| entry.unwrap().path()).collect();
    assert_eq!(paths.len(), built_in::SCORED.len() + built_in::OTHERS.len());
    for path in paths {
        let by_name = Scenario::choose(Path::new(path.file_stem().unwrap())).unwrap();
        assert_eq!(by_name.workloads, Scenario::choose(&path).unwrap().workloads);
    }
}

#[test]
fn all_errors_come_at_once_with_their_lines() {
    let toml = "[node]\ncpu = 4\nsample_period = '5ms'\n[[service]]\ncpus = 1\nusage = [3, 2]\n\
                harm = 0.3\n[[batch]]\nharm = 0.3\n[fault]\n";
    let expected = [
        (2, "unknown key `cpu` in [node]"),
        (3, "`sample_period` must be a duration from \"100ms\" to \"60s\""),
        (6, "`usage` must be a number of CPUs from 0.01 to 1024, or a range"),
        (7, "unknown key `harm` in [[service]]"),
        (8, "this [[batch]] lacks the key `cpus`"),
        (10, "unknown section `fault`"),
    ];
    assert_errors(errors(toml), &expected);
}

#[test]
fn what_cannot_run_is_refused() {
    let cases = [
        ("count = 5", 2, "the services are granted 20 CPUs, and a node has 16 CPUs"),
        ("memory = '65GiB'", 3, "the tasks are granted 65 GiB, and a node has 64 GiB"),
        ("pause = '5s'", 3, "`pause` needs `lasts`"),
        ("[[batch]]\ncpus = 1\nharm = [0, 0.2]", 5, "`harm` must be above 0"),
        (
            "[[batch]]\ncpus = 1\ncount = 10\n[scenario]\nnodes = 10000",
            5,
            "a scenario holds at most",
        ),
        ("phase_length = '0s'", 3, "`phase_length` must be a duration from a second"),
        ("noise = nan", 3, "`noise` must be a number from 0 to 0.9"),
        ("[[node]]", 3, "`node` must be one table"),
    ];
    for (more, line, start) in cases {
        assert_errors(errors(&format!("{SERVICE}{more}")), &[(line, start)]);
    }
    assert_errors(errors("[[batch]]\ncpus = 1"), &[(0, "it has no service")]);
    assert!(Scenario::parse("full", &format!("{SERVICE}count = 4\nmemory = '16GiB'")).is_ok());
}

#[test]
fn the_docs_have_every_key() {
    let docs = include_str!("../../../docs/simulator.md");
    let tables = [
        RunKeys::keys(),
        NodeKeys::keys(),
        Faults::keys(),
        Behaviour::keys(),
        Service::keys(),
        Batch::keys(),
    ];
    for key in tables.iter().flatten() {
        assert!(docs.contains(&format!("| `{}` |", key.name)), "{}", key.name);
    }
}
