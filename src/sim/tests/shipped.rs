//! The scoreboard's scenarios are what its targets assume.

use std::collections::BTreeSet;

use super::*;
use crate::sim::tasks::Tasks;

#[test]
fn an_antagonist_is_one_of_six_and_costs_a_fifth_of_the_ipc_and_nobody_else_harms() {
    let mut with_antagonist = 0;
    for (seed, mut scenario) in (0..).zip(Scenario::scored().unwrap()) {
        // Long enough for the latest onset and the slowest ramp.
        scenario.run.duration.0 = 720.0;
        let scores = score(&scenario, &no_controller(), seed).unwrap();
        let name = &scenario.name;
        assert_eq!(scores.never_started, 0, "{name}");
        if scores.antagonists == 0 {
            assert_eq!(scores.harm_secs, 0.0, "{name}");
            continue;
        }
        with_antagonist += 1;
        let batch = scenario.workloads.iter().filter(|it| it.batch().is_some());
        assert_eq!(batch.map(|it| it.behaviour.count.0).sum::<f64>(), 6.0, "{name}");
        assert_eq!(scenario.node.sample_period.0, 1.0, "{name}");
        assert!(
            scores.harm_secs > 60.0 && scores.depth_of_harm() >= Some(0.2),
            "{name}: {scores:?}"
        );
    }
    assert_eq!(with_antagonist, 8);
}

#[test]
fn neither_name_nor_age_gives_the_antagonist_away() {
    for (name, ranks) in [("turning-bad", 0..6), ("decoy", 3..6)] {
        let scenario = Scenario::choose(name.as_ref()).unwrap();
        let (mut names, mut ages) = (BTreeSet::new(), BTreeSet::new());
        for seed in 0..60 {
            let mut jobs = Tasks::new(&scenario, seed).jobs;
            jobs.retain(|job| job.workload.batch().is_some());
            jobs.sort_by(|a, b| a.start.total_cmp(&b.start));
            let guilty = jobs.iter().position(|it| it.workload.batch().unwrap().harm.is_some());
            ages.extend(guilty);
            names.insert(jobs[guilty.unwrap()].name.clone());
        }
        assert_eq!((names.len(), ages), (6, ranks.collect()), "{name}");
    }
}

#[test]
fn the_default_policy_finds_the_guilty_and_only_them_in_every_scenario() {
    let ours = crate::config::preset("default").unwrap();
    for scenario in Scenario::scored().unwrap() {
        let scores = score(&scenario, &ours, 0).unwrap();
        let blamed = (scores.found, scores.innocents_blamed);
        assert_eq!(blamed, (scores.antagonists, 0), "{}", scenario.name);
        assert!(scores.harm_secs < 100.0, "{}: {scores:?}", scenario.name);
    }
}
