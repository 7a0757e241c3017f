//! `slackwater simulate`

use serde_json::Value;

use crate::command::{Run, read, run};

const SMALL: &str = "fixtures/scenario-small.toml";

fn done(arguments: &[&str]) -> Run {
    let run = run(arguments, "");
    assert_eq!((run.code, run.stderr.as_str()), (Some(0), ""), "{arguments:?}");
    run
}

#[test]
fn a_labelled_trace_replays_to_the_same_events() {
    let directory = tempfile::tempdir().unwrap();
    let trace = directory.path().join("trace.jsonl");
    let trace = trace.to_str().unwrap();
    let (mut corrections, mut restarts) = (0, 0);
    for (config, seed) in
        [("default", "1"), ("default", "2"), ("serenity", "3"), ("koordlet", "4"), ("default", "5")]
    {
        let simulated = done(&[
            "simulate", SMALL, "--config", config, "--seed", seed, "--record", trace, "--output",
            "json",
        ]);
        let replayed = done(&["replay", trace, "--output", "json"]);
        for event in ["contention", "correction", "estimate", "summary"] {
            assert_eq!(simulated.events(event), replayed.events(event), "{config} {seed}");
        }
        corrections += simulated.events("correction").len();
        restarts += read(trace).matches("slackwater_truth").count() - 1;
    }
    assert!(corrections > 20 && restarts > 0, "{corrections} corrections, {restarts} restarts");
}

/// The seconds that a labelled trace shows in harm, all of them beside one antagonist.
fn labelled_harm(trace: &str) -> f64 {
    let (mut harm, mut last) = (0.0, 0.0);
    for line in read(trace).lines().filter(|line| line.starts_with("{\"sample\"")) {
        let sample = &serde_json::from_str::<Value>(line).unwrap()["sample"];
        let (time, truth) = (sample["time"].as_f64().unwrap(), &sample["truth"]);
        if truth["services"][0]["ipc_lost"].as_f64() > Some(0.1) {
            assert_eq!(truth["guilty"].as_array().unwrap().len(), 1);
            harm += time - last;
        }
        last = time;
    }
    harm
}

#[test]
fn the_labels_add_up_to_the_scores() {
    let directory = tempfile::tempdir().unwrap();
    let trace = directory.path().join("trace.jsonl");
    let trace = trace.to_str().unwrap();
    let run = done(&[
        "simulate",
        SMALL,
        "--config",
        "kernel-only",
        "--record",
        trace,
        "--output",
        "json",
    ]);
    let (scores, harm) = (&run.events("scores")[0], labelled_harm(trace));
    assert_eq!(scores["simulated"], true);
    assert!(
        harm > 30.0 && (scores["harm_secs"].as_f64().unwrap() - harm).abs() <= 2.0,
        "{harm}: {scores}"
    );
}

#[test]
fn a_trace_of_the_first_version_still_replays() {
    let trace = "fixtures/simulated-v1.jsonl";
    assert_eq!(done(&["replay", trace, "--output", "json"]).events("correction").len(), 2);
    assert!(labelled_harm(trace) > 0.0);
}

#[test]
fn text_says_of_every_score_that_it_is_simulated() {
    let run = done(&["simulate", SMALL]);
    let (timeline, scores) = run.stdout.split_once("\n\n").unwrap();
    assert!(timeline.starts_with("Simulated: ") && timeline.contains("contention"), "{timeline}");
    assert!(scores.contains("time in harm"), "{scores}");
    assert!(scores.lines().all(|line| line.starts_with("simulated ")), "{scores}");
}

#[test]
fn the_scoreboard_can_be_narrowed_and_tells_a_miss() {
    let arguments = [
        "simulate",
        "--scoreboard",
        SMALL,
        "--config",
        "kernel-only",
        "--seeds",
        "2",
        "--baselines",
        "none,cpi2",
        "--tuning-seeds",
        "0",
    ];
    let text = done(&arguments).stdout;
    assert!(text.starts_with("Every figure is simulated: seeds 1000 to 1001"), "{text}");
    assert!(text.contains("MISSED"), "{text}");
    let board = &done(&[&arguments[..], &["--output", "json"]].concat()).events("scoreboard")[0];
    let recall = &board["targets"][1];
    assert!(
        recall["target"].to_string().contains("antagonists") && recall["met"] == false,
        "{recall}"
    );
    let policies = board["policies"].as_array().unwrap();
    assert_eq!(Vec::from_iter(policies.iter().map(|it| &it["policy"])), ["none", "cpi2", "ours"]);
    assert_eq!(policies[2]["all"]["runs"], 2);
}

#[test]
fn bad_input_is_refused_with_its_cause_and_harms_no_file() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("bad.toml");
    let (file, text) = (file.to_str().unwrap(), "[[service]]\ncpus = 1\nusge = 2\n");
    std::fs::write(file, text).unwrap();
    let cases: [(&[&str], &str); 9] = [
        (&[file], "bad.toml:3:1"),
        (&["decoi"], "`decoy`"),
        (&["decoy", "no-pmu"], "give one scenario"),
        (&[SMALL, "--node", "1"], "there is no --node 1"),
        (&[SMALL, "--seeds", "3"], "need --scoreboard"),
        (&[SMALL, "--set", "nobody.key=1"], "no stage or section is named `nobody`"),
        (&[SMALL, "--sample-period", "2m"], "from \"100ms\" to \"60s\""),
        (&[SMALL, "--record", file], "something other than a simulated trace"),
        (&["--scoreboard", "--seed", "2"], "seed 2 tunes the baselines"),
    ];
    for (arguments, cause) in cases {
        let run = run(&[&["simulate"], arguments].concat(), "");
        assert!(
            run.code == Some(2) && run.stdout.is_empty() && run.stderr.contains(cause),
            "{run:?}"
        );
    }
    assert_eq!(read(file), text);
}
