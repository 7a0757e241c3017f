//! Chance, and what goes wrong.

use super::*;

const STORM: &str = "
    scenario = { duration = '3m', nodes = 3 }
    faults = { lost_messages = 0.01, crash_every = '80s', delay = ['1ms', '200ms'], dropped_samples = 0.1 }
    service = [{ cpus = 12, usage = 3 }]
    batch = [{ cpus = 1, count = 2, work = '20s' }, { cpus = 1, start = 0, onset = '90s', harm = 0.4 }]
";

#[test]
fn a_seed_gives_one_run_watched_or_not_and_another_seed_another() {
    let (storm, ours) = (scenario(STORM), preset("default", &[]));
    let first = events(&storm, &ours, 7);
    assert_eq!(first, events(&storm, &ours, 7));
    assert_eq!(first.1, score(&storm, &ours, 7).unwrap());
    assert_ne!(first.1, score(&storm, &ours, 8).unwrap());
}

#[test]
fn crashes_and_lost_messages_cost_no_service_and_no_finite_task() {
    let runs = (0..4).map(|seed| score(&scenario(STORM), &no_controller(), seed).unwrap());
    let total: Scores = runs.sum();
    assert!(total.crashes > 20 && total.lost_messages > 5, "{total:?}");
    assert_eq!((total.finished, total.never_started, total.service_restarts), (24, 0, 0));
}

#[test]
fn a_node_shows_only_what_it_has() {
    let rig =
        |more| scenario(&format!("scenario.duration = '200s'\n{more}\n[[service]]\ncpus = 1"));
    assert!(signal(&rig("node.pmu = false"), "ipc", 1).is_empty());
    assert!(signal(&rig(""), "ipc", 1).len() >= 197);
    // Of the half that are taken, an eighth fail and an eighth of the rest lack the window.
    let sparse = signal(&rig("faults.dropped_samples = 0.5"), "ipc", 1).len();
    assert!((55..100).contains(&sparse), "{sparse}");
    // Hardware counters are read only on sweeps.
    let mut windows = signal(&rig("node.sample_period = '250ms'"), "ipc", 1);
    windows.dedup();
    assert!((197..=200).contains(&windows.len()), "{}", windows.len());
}

#[test]
fn a_figure_shows_harm_where_there_is_no_pmu() {
    let rig = scenario(
        "scenario.duration = '1m'\nnode.pmu = false\n[[service]]\ncpus = 4\nnoise = 0.02\n\
         [[batch]]\ncpus = 1\nstart = 0\nonset = '30s'\nharm = 0.4",
    );
    let config = policy(
        "[[figure]]\nname = 'slowdown'\nexecutor = 'any'\nfile = 'unread'\nmetric = 'unread'\n\
         [[detector]]\nname = 'slow'\ntype = 'missed_target'\ninput = 'slowdown'\nat_most = 1.3",
    );
    let (events, _) = events(&rig, &config, 1);
    let first = events.iter().find(|(_, event)| matches!(event, Event::Contention(_)));
    assert!(first.is_some_and(|(time, _)| (30.0..40.0).contains(&time.as_secs())), "{first:?}");
}

#[test]
fn a_leak_stalls_the_service_until_the_kernel_or_the_policy_kills_it() {
    let rig = scenario(
        "scenario.duration = '150s'\n[[service]]\ncpus = 4\n[[batch]]\ncpus = 1\n\
         [[batch]]\ncpus = 1\nramp = '140s'\npeak_memory = '64GiB'",
    );
    let unmanaged = score(&rig, &no_controller(), 1).unwrap();
    assert!(unmanaged.out_of_memory_kills > 0 && unmanaged.stalled_secs > 3.0, "{unmanaged:?}");
    let ours = score(&rig, &preset("default", &[]), 1).unwrap();
    assert_eq!((ours.found, ours.innocents_killed), (1, 0));
    assert!(ours.stalled_secs < unmanaged.stalled_secs, "{ours:?}");
}
