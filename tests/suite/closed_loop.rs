//! Driving the controller through a pipe, one line and one answer at a time.

use std::io::{BufRead, BufReader, Write};

use serde_json::Value;

use crate::command::{binary, executor, snapshot};

const JOBS: [&str; 3] = ["first", "second", "third"];

/// Runs the default policy beside three jobs. `ipc` gives the service's IPC from the sample's index
/// and from the CPUs that each job is let use. Gives the events, and those CPUs at the end, probes apart.
fn drive(period: f64, ipc: impl Fn(u32, [f64; 3]) -> f64) -> (Vec<Value>, [f64; 3]) {
    let mut child = binary(&["replay", "-", "--ticks", "--output", "json"]).spawn().unwrap();
    let (mut stdin, mut answers) =
        (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    let (mut cpus, mut used, mut events) = ([1.0; 3], [0.0; 3], Vec::new());
    let mut limits = cpus;
    for index in 0..120 {
        let now = f64::from(index) * period;
        let mut executors = vec![executor("web", false, now, now, ipc(index, cpus))];
        for (job, name) in JOBS.into_iter().enumerate() {
            used[job] += cpus[job] * period;
            executors.push(executor(name, true, now, used[job], 1.0));
        }
        writeln!(stdin, "{}", snapshot(executors)).unwrap();
        let answer =
            answers.by_ref().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        for event in answer.take_while(|event| event["event"] != "tick") {
            let target = JOBS.iter().position(|name| event["target"]["executor_id"] == *name);
            if let Some(job) = target.filter(|_| event["event"] == "correction") {
                cpus[job] = match event["action"].as_str().unwrap() {
                    "throttle" => event["cpus"].as_f64().unwrap(),
                    "demote" | "release" => 1.0,
                    "freeze" if period <= 0.5 && event["probe"] == true => 0.0,
                    other => panic!("nothing here calls for a {other}"),
                };
                if event["probe"] != true {
                    limits[job] = cpus[job];
                }
            }
            events.push(event);
        }
    }
    drop(stdin);
    assert!(
        answers.last().unwrap().unwrap().contains("summary") && child.wait().unwrap().success()
    );
    (events, limits)
}

fn findings(events: &[Value]) -> Vec<&str> {
    events.iter().filter_map(|event| event["finding"].as_str()).collect()
}

#[test]
fn the_neighbour_that_harms_is_found_and_held_alone_at_any_sample_period() {
    for period in [0.5, 1.0, 60.0] {
        let (events, cpus) =
            drive(period, |index, cpus| if index >= 20 { 1.0 - 0.3 * cpus[1] } else { 1.0 });
        assert_eq!(findings(&events), ["probing", "guilty"]);
        // A sixth of a CPU costs the budget of 5%.
        assert!(cpus[0] == 1.0 && (0.1..0.2).contains(&cpus[1]) && cpus[2] == 1.0, "{cpus:?}");
        let slowdown = events.iter().rfind(|event| event["event"] == "slowdown").unwrap();
        let [low, high] = ["low", "high"].map(|end| slowdown[end].as_f64().unwrap());
        assert!((low..=high).contains(&(0.3 * cpus[1])) && high < 0.1, "{slowdown}");
        let guilty = events.iter().find(|event| event["finding"] == "guilty").unwrap();
        assert_eq!(guilty["suspects"][0]["executor"]["executor_id"], "second");
        assert_eq!(guilty["evidence"]["victim"]["executor_id"], "web");
    }
}

#[test]
fn a_services_own_phase_change_blames_nobody() {
    let (events, cpus) = drive(1.0, |index, _| if index >= 20 { 0.5 } else { 1.0 });
    assert_eq!((findings(&events), cpus), (vec!["probing", "nobody"], [1.0; 3]));
    assert!(events.iter().all(|event| event["action"] != "throttle" || event["probe"] == true));
    assert!(events.iter().any(|event| event["kind"] == "rebaselined"));
}
