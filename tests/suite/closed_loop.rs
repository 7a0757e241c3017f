//! Driving the controller through a pipe, one line and one answer at a time.

use std::io::{BufRead, BufReader, Write};

use serde_json::Value;

use crate::command::{binary, executor, snapshot};

/// Runs the default policy beside one job. `ipc` gives the service's IPC from the second and from
/// the CPUs that the job is let use. Gives the actions, and the verdicts on them.
fn drive(ipc: impl Fn(u32, f64) -> f64) -> (Vec<String>, Vec<Value>) {
    let mut child = binary(&["replay", "-", "--ticks", "--output", "json"]).spawn().unwrap();
    let (mut stdin, mut answers) =
        (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    let (mut job_cpus, mut job_time, mut actions, mut verdicts) =
        (Some(1.0), 0.0, Vec::new(), Vec::new());
    for second in 0..280 {
        job_time += job_cpus.unwrap_or(0.0);
        let now = f64::from(second);
        let web = executor("web", false, now, now, ipc(second, job_cpus.unwrap_or(0.0)));
        let job = job_cpus.map(|_| executor("job", true, now, job_time, 1.0));
        writeln!(stdin, "{}", snapshot([web].into_iter().chain(job).collect())).unwrap();
        let events =
            answers.by_ref().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        for event in events.take_while(|event| event["event"] != "tick") {
            verdicts.extend((event["event"] == "verdict").then(|| event["helped"].clone()));
            let Some(action) = event["action"].as_str().filter(|_| event["event"] == "correction")
            else {
                continue;
            };
            job_cpus = match action {
                "throttle" => event["cpus"].as_f64(),
                "freeze" => Some(0.0),
                "kill" => None,
                _ => Some(1.0),
            };
            actions.push(action.to_owned());
        }
    }
    drop(stdin);
    assert!(
        answers.last().unwrap().unwrap().contains("summary") && child.wait().unwrap().success()
    );
    (actions, verdicts)
}

#[test]
fn a_neighbour_that_harms_whenever_it_runs_is_throttled_and_in_the_end_killed() {
    let (actions, verdicts) =
        drive(|second, job| if second >= 20 && job > 0.1 { 0.5 } else { 1.0 });
    assert_eq!(actions[..2], ["demote", "throttle"]);
    assert_eq!(actions.last().unwrap(), "kill");
    assert!(!verdicts.is_empty() && verdicts.iter().all(|helped| *helped == true), "{verdicts:?}");
}

#[test]
fn a_services_own_phase_change_kills_nobody() {
    let (actions, verdicts) = drive(|second, _| if second >= 20 { 0.5 } else { 1.0 });
    assert_eq!(actions, ["demote", "throttle", "freeze", "release"]);
    assert_eq!(verdicts, [false, false]);
}
