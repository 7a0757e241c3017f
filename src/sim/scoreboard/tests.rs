use clap::ValueEnum;

use super::*;

fn run(harm_secs: f64, batch_cpu_secs: f64) -> Scores {
    let innocent_cpu_secs = batch_cpu_secs;
    Scores {
        nodes: 1,
        antagonists: 1,
        found: 1,
        harm_secs,
        batch_cpu_secs,
        innocent_cpu_secs,
        ..Scores::default()
    }
}

fn row(policy: &'static str, runs: &[Scores]) -> Row {
    Row::new(Candidate { policy, choice: Choice::Given, config: ConfigText::default() }, &[], runs)
}

fn verdicts(ours: &[Scores], baselines: &[Row]) -> Vec<Option<bool>> {
    targets::judge(&row("ours", ours), baselines).iter().map(|target| target.met).collect()
}

#[test]
fn every_sweep_starts_as_shipped_and_holds_only_sound_configs() {
    for baseline in Baseline::value_variants() {
        let sweep = baseline.sweep().unwrap();
        assert_eq!(sweep[0], baseline.as_shipped().unwrap());
        for config in sweep {
            Config::from_text(config).unwrap_or_else(|error| panic!("{error}"));
        }
    }
}

#[test]
fn the_best_setting_is_the_least_harmful_that_does_the_work() {
    let totals = [run(300.0, 100.0), run(90.0, 80.0), run(0.0, 10.0), run(90.0, 85.0)];
    assert_eq!([0.0, 80.0, 90.0, 200.0].map(|work| best(&totals, work)), [2, 3, 0, 0]);
}

#[test]
fn each_target_is_met_up_to_its_edge_and_missed_beyond() {
    let (good, rivals) =
        (run(10.0, 97.0), [row("idle", &[run(0.0, 50.0)]), row("fair", &[run(50.0, 96.1)])]);
    let good = Scores {
        antagonists: 51,
        found: 49,
        innocents_blamed: 1,
        innocent_cpu_secs_lost: 3.0,
        ..good
    };
    assert_eq!(verdicts(&[good], &rivals), [Some(true); 6]);
    let worse = [
        (Scores { innocents_blamed: 2, ..good }, &[0][..]),
        (Scores { antagonists: 52, ..good }, &[1]),
        (Scores { innocents_killed: 1, ..good }, &[2]),
        (Scores { innocent_cpu_secs_lost: 3.1, ..good }, &[3]),
        (Scores { harm_secs: 10.5, ..good }, &[4, 5]),
        (Scores { batch_cpu_secs: 50.0, ..good }, &[5]),
    ];
    for (scores, missed) in worse {
        let expected: Vec<_> = (0..6).map(|target| Some(!missed.contains(&target))).collect();
        assert_eq!(verdicts(&[scores], &rivals), expected, "{scores:?}");
    }
}

#[test]
fn runs_with_nobody_guilty_neither_lower_the_median_nor_hide_lost_work() {
    let calm = Scores { antagonists: 0, found: 0, ..run(0.0, 1e6) };
    let harmed = Scores { innocent_cpu_secs_lost: 50.0, ..run(30.0, 100.0) };
    assert_eq!(verdicts(&[calm, calm, harmed], &[])[3..], [Some(false), Some(false), None]);
    assert_eq!(verdicts(&[calm], &[])[..2], [None, None]);
}

#[test]
fn a_benchmark_reports_each_run_under_its_own_scenario_and_policy() {
    let scenario = |name, more| {
        let toml = format!(
            "scenario.duration = '30s'\n[[service]]\ncpus = 4\n[[batch]]\ncpus = 1\n{more}"
        );
        Scenario::parse(name, &toml).unwrap()
    };
    let benchmark = Benchmark {
        scenarios: vec![scenario("calm", ""), scenario("harmed", "harm = 0.3")],
        ours: Baseline::KernelOnly.as_shipped().unwrap(),
        baselines: vec![Baseline::Koordlet],
        tuning_seeds: 0..1,
        seeds: 5..7,
    };
    let board = benchmark.run(&|_, _, _| {}).unwrap();
    let [matched, safest, ours] = &board.policies[..] else { panic!("{board}") };
    assert!(safest.all.total.harm_secs < matched.all.total.harm_secs, "{board}");
    let one_by_one = [5, 6]
        .map(|seed| crate::sim::score(&benchmark.scenarios[1], &benchmark.ours, seed).unwrap());
    assert_eq!(ours.scenarios[1].summary.total, one_by_one.into_iter().sum());
    assert_eq!(ours.scenarios[0].summary.total.harm_secs, 0.0);
}
