//! The results as Markdown.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::arm::Arm;
use crate::loss::Loss;
use crate::node::Rates;
use crate::options::Options;
use crate::trial::{Cycle, Outcome};

pub(crate) fn print(options: &Options, cycles: &[Cycle], outcomes: &[Outcome]) {
    println!("# A cache-bound service beside a memory streamer\n");
    println!(
        "Real processes. The service chases pointers through {} KiB on one core. On the other, a \
         streamer copies through {} MiB beside two harmless jobs. Brackets hold 95% intervals.",
        options.working_set_kib, options.stream_mib
    );
    let truth = print_truth(options, cycles);
    let runs_of = |arm| Vec::from_iter(outcomes.iter().filter(|run| run.arm == arm));
    let arms = Vec::from_iter(options.arms().into_iter().map(|arm| (arm, runs_of(arm))));
    if let Some((_, runs)) = arms.iter().find(|(arm, _)| *arm == Arm::Measure) {
        print_agreement(truth, runs);
    }
    if !arms.is_empty() {
        print_arms(options, cycles, &arms);
    }
}

/// Gives what all batch work costs, which is what the sidecar measures.
fn print_truth(options: &Options, cycles: &[Cycle]) -> Loss {
    let loss = |pair: fn(&Cycle) -> [Rates; 2]| {
        let pairs = cycles.iter().map(pair);
        Loss::of_speeds(
            pairs.map(|[with, without]| with.steps_per_second / without.steps_per_second),
        )
    };
    let all = loss(|cycle| [cycle.all, cycle.alone]);
    let alone = || cycles.iter().map(|cycle| cycle.alone.steps_per_second / 1e6);
    println!("\n## The true slowdown\n");
    println!(
        "{} alternating runs of {:?} each way, with no sidecar. Alone, the service made {:.1} to \
         {:.1} million steps a second.\n",
        cycles.len(),
        options.truth_seconds,
        alone().fold(f64::INFINITY, f64::min),
        alone().fold(0.0, f64::max)
    );
    println!("| With and without | Slowdown |\n|---|--:|");
    println!("| The streamer | {} |", loss(|cycle| [cycle.all, cycle.harmless]));
    println!("| The harmless jobs | {} |", loss(|cycle| [cycle.harmless, cycle.alone]));
    println!("| All three | {all} |");
    all
}

fn print_agreement(truth: Loss, runs: &[&Outcome]) {
    println!("\n## What the sidecar measured\n");
    println!(
        "The `slowdown` events of the `measure` arm, against the {truth} of all three jobs.\n"
    );
    println!(
        "| Round | Events | Interval holds the true value | Overlaps its interval | The last event \
         | True slowdown in this run |\n|---|--:|--:|--:|--:|--:|"
    );
    for (round, run) in (1..).zip(runs) {
        let said = Vec::from_iter(run.events.iter().filter_map(Loss::of_event));
        let holding = said.iter().filter(|loss| loss.holds(truth.value)).count();
        let overlapping = said.iter().filter(|loss| loss.overlaps(truth)).count();
        let (events, own) = (said.len(), Loss::of_speeds([run.speed()].into_iter()));
        let last = last_said(run);
        println!("| {round} | {events} | {holding} | {overlapping} | {last} | {own} |");
    }
}

fn print_arms(options: &Options, cycles: &[Cycle], arms: &[(Arm, Vec<&Outcome>)]) {
    println!("\n## Under each policy\n");
    println!(
        "{} runs an arm, each compared with the service alone just before and after it. The default \
         policy settles for {:?} and is measured for {:?}; the other presets get a third of both. \
         Batch work is CPU time, against that with no sidecar. Names come with their number of runs.",
        options.rounds, options.settle_seconds, options.seconds
    );
    println!(
        "`cpi2` is the preset as it is, which needs a PMU and 100 minutes to learn. `cpi2-scaled` is \
         not: it reads the service's figure in place of IPC, its times are 120 times shorter, and it \
         learns from 20 samples before the streamer starts.\n"
    );
    println!(
        "| Arm | True slowdown | Last reported in each run | Streamer's work | Harmless work \
         | Found guilty | Limited | Killed |\n|---|--:|---|--:|--:|---|---|---|"
    );
    for (arm, runs) in arms {
        let loss = Loss::of_speeds(runs.iter().map(|run| run.speed()));
        let said = Vec::from_iter(runs.iter().map(|run| last_said(run))).join("; ");
        let work = |cpus: fn(Rates) -> f64| {
            let kept = runs.iter().map(|run| cpus(run.rates)).sum::<f64>() / runs.len() as f64;
            let free = cycles.iter().map(|it| cpus(it.all)).sum::<f64>() / cycles.len() as f64;
            format!("{:.0}%", 100.0 * kept / free)
        };
        let (streamer, harmless) = (work(|it| it.streamer_cpus), work(|it| it.harmless_cpus));
        let guilty = named(runs, guilty_in);
        let limited = named(runs, |event| target_of(event, &["throttle", "freeze"]));
        let killed = named(runs, |event| target_of(event, &["kill"]));
        println!(
            "| {arm} | {loss} | {said} | {streamer} | {harmless} | {guilty} | {limited} | {killed} |"
        );
    }
}

fn last_said(run: &Outcome) -> String {
    run.events.iter().rev().find_map(Loss::of_event).map_or("–".into(), |loss| loss.to_string())
}

fn guilty_in(event: &Value) -> Vec<&Value> {
    let suspects = event["suspects"].as_array().filter(|_| event["finding"] == "guilty");
    suspects.into_iter().flatten().map(|suspect| &suspect["executor"]).collect()
}

/// A probe accuses nobody.
fn target_of<'a>(event: &'a Value, actions: &[&str]) -> Vec<&'a Value> {
    let is_meant = actions.iter().any(|action| event["action"] == *action);
    let is_limit = event["event"] == "correction" && is_meant && event["probe"] != true;
    Vec::from_iter(is_limit.then(|| &event["target"]))
}

/// The jobs that `executors_in` finds, each with the number of runs in which it does.
fn named(runs: &[&Outcome], executors_in: fn(&Value) -> Vec<&Value>) -> String {
    let mut counts = BTreeMap::<&str, usize>::new();
    for run in runs {
        let ids =
            run.events.iter().flat_map(executors_in).filter_map(|it| it["executor_id"].as_str());
        for name in BTreeSet::from_iter(ids.filter_map(|id| id.rsplit('/').next())) {
            *counts.entry(name).or_default() += 1;
        }
    }
    let names = Vec::from_iter(counts.iter().map(|(name, count)| format!("{name} ({count})")));
    if names.is_empty() { "nobody".into() } else { names.join(", ") }
}
