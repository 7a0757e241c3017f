//! Traces that list cgroups beside their parents.

use std::fmt::Write;

use super::{BATCH, signal, ticks};
use crate::command::{Run, run};

/// Four seconds of cgroups that use so many CPUs each, from perf and as a table.
fn traces(cgroups: &[(&str, f64)]) -> [String; 2] {
    let (mut perf, mut table) = (String::new(), "time,cgroup,cpu_seconds_total\n".to_owned());
    for second in 1..=4 {
        for (name, cpus) in cgroups {
            let (millis, nanos) = (cpus * 1e3, cpus * 1e9);
            writeln!(
                perf,
                "{second}.000000000,{millis:.2},msec,task-clock,{name},{nanos:.0},100.00,,"
            )
            .unwrap();
            writeln!(table, "{second},{name},{}", cpus * f64::from(second)).unwrap();
        }
    }
    [perf, table]
}

fn arrivals(replay: &Run) -> Vec<String> {
    let show =
        |it: &serde_json::Value| format!("{} {}", it["executor"]["executor_id"], it["class"]);
    replay.events("arrival").iter().map(|it| show(it).replace('"', "")).collect()
}

#[test]
fn parents_beside_their_children_change_nothing() {
    let replay = |trace| {
        run(&[&["replay", "-", "--cpus", "10", "--output", "json"], &BATCH[..]].concat(), trace)
    };
    let leaves = [("prod/eu/db", 1.0), ("prod/web", 2.0), ("batch/job", 0.5)];
    let parents = [("batch", 0.5), ("prod", 3.01), ("prod/eu", 1.0)];
    for (nested, flat) in traces(&[parents, leaves].concat()).into_iter().zip(traces(&leaves)) {
        let nested = replay(nested);
        assert_eq!(nested.stdout, replay(flat).stdout);
        let offer = nested.events("estimate").last().unwrap()["cpus"].as_f64().unwrap();
        approx::assert_abs_diff_eq!(offer, 0.7 * 10.0 - 3.5, epsilon = 1e-6);
    }
}

#[test]
fn what_the_listed_children_leave_is_the_parents_own() {
    for trace in traces(&[("prod", 3.0), ("prod/web", 2.0), ("batch", 1.5), ("batch/job", 1.0)]) {
        let replay = ticks(trace, &BATCH);
        let usage = ["prod", "prod/web", "batch", "batch/job"]
            .map(|it| signal(&replay, it, "cpu_usage")[3]);
        assert_eq!(usage, [1.0, 2.0, 0.5, 1.0].map(Some));
    }
}

#[test]
fn a_revocable_cgroup_includes_those_below_it() {
    for trace in traces(&[("batch/job/step", 1.0), ("batch/job", 1.5), ("batch/jobs", 0.5)]) {
        let replay = ticks(trace, &BATCH);
        assert_eq!(arrivals(&replay), ["batch/job revocable", "batch/jobs revocable"]);
        assert_eq!(signal(&replay, "batch/job", "cpu_usage")[3], Some(1.5));
    }
}

#[test]
fn stated_production_is_never_part_of_a_revocable_parent() {
    let text = "time,cgroup,class,cpu_ms_delta\n1,a,revocable,500\n1,a/db,prod,500\n";
    assert_eq!(arrivals(&ticks(text, &[])), ["a/db production"]);
}
