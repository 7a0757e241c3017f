//! Attribution in a closed loop.

use std::time::Duration;

use super::super::world::World;
use super::super::{Blame, Ladder};
use crate::model::{
    Action, ActionResult, Attribution, Command, Event, Finding, Limit, NoticeKind, Status,
};
use crate::pipeline::detector::{Cusum, MissedTarget};
use crate::pipeline::testing::build;
use crate::pipeline::{Builder, Number, Trigger};

const SIX: [(&str, f64); 6] =
    [("a", 1.0), ("b", 1.0), ("c", 1.0), ("d", 1.0), ("e", 1.0), ("f", 1.0)];

fn ladder(stages: &mut Builder) -> &mut Builder {
    let ladder = Ladder::new().blame(Blame::Experiment).max_hold(Duration::from_secs(1800));
    stages.strategy("ladder", Trigger::new(), ladder)
}

fn on_ipc(stages: &mut Builder) -> &mut Builder {
    ladder(stages.detector("drop", Cusum::new("x")))
}

fn on_latency(stages: &mut Builder) -> &mut Builder {
    ladder(stages.detector("slow", MissedTarget::new("x").at_most(Number(20.0))))
}

/// About 1, with a standard deviation of 0.03 and no rhythm.
fn noise(now: f64) -> f64 {
    0.95 + 0.1 * fastrand::Rng::with_seed(now.to_bits()).f64()
}

/// A service whose IPC has been steady for 100 values.
fn steady(period: f64, jobs: &[(&'static str, f64)]) -> World {
    let mut world = World::of(on_ipc, period, jobs);
    world.run(100.0 * period, |now, _| noise(now));
    world
}

impl World {
    fn attributions(&self) -> impl Iterator<Item = &Attribution> {
        self.steps.iter().flat_map(|step| &step.events).filter_map(|event| match event {
            Event::Attribution(attribution) => Some(attribution),
            _ => None,
        })
    }

    fn findings(&self) -> Vec<Finding> {
        self.attributions().map(|attribution| attribution.finding).collect()
    }

    fn guilty(&self) -> Vec<&str> {
        let guilty = self.attributions().filter(|it| it.finding == Finding::Guilty);
        guilty.map(|it| it.suspects[0].executor.executor_id()).collect()
    }

    fn restrained(&self) -> Vec<&str> {
        let is_held = |slot| self.steps.last().unwrap().state(slot).limit != Limit::Free;
        self.jobs.iter().filter(|(_, job)| is_held(job.0)).map(|(name, _)| *name).collect()
    }

    fn values_held(&self, job: &str) -> usize {
        let slot = self.jobs[job].0;
        self.steps.iter().filter(|step| step.state(slot).limit != Limit::Free).count()
    }

    fn has_rebaselined(&self) -> bool {
        self.steps.iter().any(|step| step.has_notice(NoticeKind::Rebaselined))
    }
}

#[test]
fn the_antagonist_alone_stays_held_at_any_sample_period() {
    for (period, (guilty, _)) in
        [0.1, 1.0, 60.0].into_iter().flat_map(|it| SIX.map(|job| (it, job)))
    {
        let mut world = steady(period, &SIX);
        world.run(40.0 * period.max(1.0), |now, used| noise(now) * (1.0 - 0.25 * used(guilty)));
        assert_eq!(world.findings(), [Finding::Probing, Finding::Guilty], "at {period} s");
        assert_eq!((world.guilty(), world.restrained()), (vec![guilty], vec![guilty]));
    }
}

#[test]
fn nobody_is_blamed_before_the_harm_has_come_and_gone_twice_with_it_alone() {
    let mut world = steady(1.0, &SIX[..1]);
    world.run(60.0, |now, used| noise(now) * (1.0 - 0.4 * used("a")));
    assert_eq!(world.verbs("a"), ["throttle", "release", "throttle", "release", "throttle"]);
    assert_eq!(world.guilty(), ["a"]);
}

#[test]
fn a_phase_of_the_victims_own_costs_one_short_probe_and_becomes_the_baseline() {
    let mut world = steady(1.0, &SIX);
    world.run(200.0, |now, _| 0.5 * noise(now));
    assert_eq!(world.findings(), [Finding::Probing, Finding::Nobody]);
    assert_eq!((world.verbs("a"), world.values_held("a")), (vec!["throttle", "release"], 3));
    assert!(world.has_rebaselined());
}

#[test]
fn a_phase_that_ends_during_the_probe_convicts_nobody() {
    let mut world = steady(1.0, &SIX);
    world.run(60.0, |now, _| noise(now) * if now < 103.0 { 0.5 } else { 1.0 });
    assert_eq!(world.findings(), [Finding::Probing, Finding::Inconclusive]);
    assert_eq!(world.restrained(), [""; 0]);
}

#[test]
fn an_antagonist_that_arrives_with_a_phase_is_found_beneath_it() {
    let mut world = steady(1.0, &SIX);
    world.run(90.0, |now, used| 0.5 * noise(now) * (1.0 - 0.22 * used("d")));
    assert_eq!((world.guilty(), world.restrained()), (vec!["d"], vec!["d"]));
}

#[test]
fn both_of_two_antagonists_are_found() {
    let mut world = steady(1.0, &SIX);
    world.run(90.0, |now, used| noise(now) * (1.0 - 0.2 * used("b")) * (1.0 - 0.4 * used("f")));
    assert_eq!(world.restrained(), ["b", "f"]);
}

#[test]
fn one_that_comes_and_goes_is_caught_over_several_bouts() {
    let mut world = steady(1.0, &SIX);
    let is_bad = |now: f64| f64::from(u8::from(now % 25.0 < 12.0));
    world.run(200.0, |now, used| noise(now) * (1.0 - 0.3 * is_bad(now) * used("e")));
    assert_eq!((world.guilty(), world.restrained()), (vec!["e"], vec!["e"]));
    assert!(world.findings().contains(&Finding::Inconclusive), "one bout was not enough");
}

#[test]
fn a_victim_that_falls_like_clockwork_convicts_nobody() {
    for (high, low) in (2..16).flat_map(|high| [1, 2, 4, 7].map(|low| (high, low))) {
        let mut world = steady(1.0, &SIX[..2]);
        let is_high = |now: f64| now % f64::from(high + low) < f64::from(high);
        world.run(300.0, |now, _| noise(now) * if is_high(now) { 1.0 } else { 0.5 });
        assert_eq!(world.guilty(), [""; 0], "{high} s high and {low} s low");
    }
}

#[test]
fn frequent_phases_cost_no_more_than_the_budget() {
    let mut world = steady(1.0, &SIX);
    world.run(6000.0, |now, _| noise(now) * if now % 40.0 < 20.0 { 1.0 } else { 0.6 });
    assert!((30..=90).contains(&world.values_held("a")), "{}", world.values_held("a"));
    assert!(world.findings().contains(&Finding::Unverified) && world.guilty().is_empty());
}

#[test]
fn the_guilty_is_tried_again_after_a_hold_that_doubles_and_the_third_conviction_kills() {
    let mut world = steady(1.0, &SIX);
    world.run(2000.0, |now, used| noise(now) * (1.0 - 0.4 * used("c")));
    assert_eq!(world.guilty(), ["c"; 3]);
    let kills = world.times(Action::Kill);
    assert!(matches!(kills[..], [at] if (1900.0..2000.0).contains(&at)), "{kills:?}");
    assert_eq!(world.verbs("c").last(), Some(&"kill"));
    assert!(world.values_held("a") < 15, "later inquiries hold only the one with a record");
}

#[test]
fn one_that_has_mended_its_ways_goes_free() {
    let mut world = steady(1.0, &SIX);
    world.run(60.0, |now, used| noise(now) * (1.0 - 0.4 * used("c")));
    world.run(700.0, |now, _| noise(now));
    assert_eq!((world.guilty(), world.restrained()), (vec!["c"], vec![]));
}

#[test]
fn where_nothing_is_applied_it_ranks_the_suspects_and_neither_probes_nor_acquits() {
    let mut world = steady(1.0, &[("small", 0.3), ("grows", 0.3), ("idle", 0.0), ("large", 1.0)]);
    world.node.sample.applied = false;
    world.jobs.get_mut("grows").unwrap().1 = 1.0;
    world.run(200.0, |now, _| 0.5 * noise(now));
    assert_eq!(world.findings(), [Finding::Unverified]);
    let suspects = &world.attributions().next().unwrap().suspects;
    let names: Vec<_> = suspects.iter().map(|it| it.executor.executor_id()).collect();
    assert_eq!(names, ["grows", "large", "small"]);
    assert!(suspects[0].reason.contains("times as much"), "{}", suspects[0].reason);
    assert!(world.log.is_empty() && !world.has_rebaselined());
}

#[test]
fn where_nothing_is_applied_a_missed_bound_shows_the_first_probe_and_no_more() {
    let mut world = World::of(on_latency, 1.0, &SIX);
    world.node.sample.applied = false;
    world.run(10.0, |_, _| 10.0);
    world.run(200.0, |_, _| 50.0);
    assert!(SIX.iter().all(|(job, _)| world.verbs(job) == ["throttle"]), "{:?}", world.log);
}

#[test]
fn a_newcomer_is_the_first_suspect() {
    let mut world = steady(1.0, &SIX);
    let slot = world.node.revocable("new");
    world.jobs.insert("new", (slot, 1.0, f64::INFINITY));
    world.run(40.0, |now, used| noise(now) * (1.0 - 0.3 * used("new")));
    let first = &world.attributions().next().unwrap().suspects[0];
    assert!(first.executor.executor_id() == "new" && first.reason.contains("arrived"));
    assert_eq!(world.guilty(), ["new"]);
}

#[test]
fn an_applications_figure_finds_the_antagonist_too() {
    for period in [0.1, 1.0, 60.0] {
        let mut world = World::of(on_latency, period, &SIX);
        world.run(10.0 * period, |now, _| 10.0 * noise(now));
        world.run(40.0 * period.max(0.8), |now, used| noise(now) * (10.0 + 40.0 * used("b")));
        assert_eq!((world.guilty(), world.restrained()), (vec!["b"], vec!["b"]), "at {period} s");
    }
}

#[test]
fn a_missed_bound_that_no_throttle_cures_is_worth_a_freeze_and_is_then_let_be() {
    let mut world = World::of(on_latency, 1.0, &SIX);
    world.run(10.0, |_, _| 10.0);
    world.run(300.0, |_, _| 50.0);
    assert_eq!(world.verbs("a"), ["throttle", "freeze", "release"]);
    assert!(world.has_rebaselined() && world.values_held("a") <= 6);
}

#[test]
fn a_probe_that_cannot_be_put_in_force_shows_nothing() {
    let mut world = steady(1.0, &SIX);
    world.run(2.0, |now, _| 0.5 * noise(now));
    let (slot, action) = (world.jobs["a"].0, world.actions("a")[0]);
    world.node.sample.results.push(ActionResult::new(
        slot,
        action,
        Status::Failed,
        "no controller",
    ));
    world.run(200.0, |now, _| 0.5 * noise(now));
    assert_eq!(world.findings(), [Finding::Probing, Finding::Unverified]);
    assert!(world.restrained().is_empty() && !world.has_rebaselined());
}

#[test]
fn whatever_cuts_an_inquiry_short_lets_everybody_go_unblamed() {
    let interruptions: [fn(&mut World); 4] = [
        |_| {},
        |world| world.node.sample.commands.push(Command::Pause),
        |world| world.node.depart(world.web),
        |world| world.node.pipeline.reload(build(on_ipc)),
    ];
    for (interrupt, values) in interruptions.into_iter().flat_map(|it| [(it, 2.0), (it, 6.0)]) {
        let mut world = steady(1.0, &SIX);
        world.run(values, |now, used| noise(now) * (1.0 - 0.4 * used("a")));
        assert!(!world.restrained().is_empty());
        interrupt(&mut world);
        let last = (0..30).map(|_| world.node.step()).last().unwrap();
        assert!(world.jobs.values().all(|job| last.state(job.0).limit == Limit::Free));
    }
}

#[test]
fn a_gap_in_the_signal_is_not_taken_for_its_period() {
    let mut world = steady(1.0, &SIX);
    world.run(1.0, |_, _| 0.5);
    world.run(600.0, |_, _| f64::NAN);
    world.run(1.0, |_, _| 0.5);
    assert_eq!(world.restrained().len(), 6);
    world.run(30.0, |_, _| f64::NAN);
    assert_eq!(world.restrained(), [""; 0]);
}

#[test]
fn a_leap_in_time_during_a_probe_does_not_spend_the_budget() {
    let mut world = steady(1.0, &SIX);
    world.run(3.0, |now, _| 0.5 * noise(now));
    world.node.every(3600.0);
    world.run(1.0, |now, _| 0.5 * noise(now));
    world.node.every(1.0);
    world.run(60.0, |now, _| noise(now));
    world.run(90.0, |now, used| noise(now) * (1.0 - 0.3 * used("c")));
    assert_eq!(world.guilty(), ["c"], "{:?}", world.findings());
}

#[test]
fn one_whose_harm_takes_seconds_to_return_is_found() {
    for ((guilty, _), warm_up) in SIX.into_iter().flat_map(|job| [(job, 3.0), (job, 6.0)]) {
        let (mut world, running_for) = (steady(1.0, &SIX), std::cell::Cell::new(0.0));
        world.run(300.0, |now, used| {
            running_for.set(if used(guilty) > 0.5 { running_for.get() + 1.0 } else { 0.0 });
            noise(now) * if running_for.get() > warm_up { 0.7 } else { 1.0 }
        });
        assert_eq!(world.guilty(), [guilty], "after {warm_up} s");
    }
}

#[test]
fn a_convict_that_has_mended_its_ways_is_not_convicted_again_for_the_victims_own_dips() {
    for seed in 0..8 {
        let (mut world, mut rng) = (steady(1.0, &SIX), fastrand::Rng::with_seed(seed));
        world.run(150.0, |now, used| noise(now) * (1.0 - 0.3 * used("b")));
        while world.now < 2500.0 {
            world.run(rng.u8(3..30).into(), |now, _| noise(now));
            world.run(rng.u8(2..=4).into(), |now, _| 0.7 * noise(now));
        }
        assert_eq!(world.guilty(), ["b"], "seed {seed}");
    }
}

#[test]
fn one_harmless_phase_does_not_excuse_an_antagonist_of_the_same_depth() {
    let mut world = steady(1.0, &SIX);
    world.run(40.0, |now, _| 0.7 * noise(now));
    world.run(60.0, |now, _| noise(now));
    world.run(3.0, |now, used| noise(now) * (1.0 - 0.3 * used("a")));
    assert_eq!(world.findings(), [Finding::Probing, Finding::Nobody, Finding::Probing]);
}

#[test]
fn a_long_patience_still_leaves_room_to_acquit() {
    fn patient(stages: &mut Builder) -> &mut Builder {
        let (patience, max_freeze) = (Duration::from_secs(30), Duration::from_secs(60));
        let ladder =
            Ladder::new().blame(Blame::Experiment).patience(patience).max_freeze(max_freeze);
        stages.detector("drop", Cusum::new("x")).strategy("ladder", Trigger::new(), ladder)
    }
    let mut world = World::of(patient, 1.0, &SIX);
    world.run(200.0, |now, _| noise(now) * if now < 100.0 { 1.0 } else { 0.5 });
    assert_eq!(world.findings(), [Finding::Probing, Finding::Nobody]);
}

#[test]
fn a_second_victims_missed_bound_does_not_wait_for_the_inquiry_to_end() {
    let mut world = World::of(on_latency, 1.0, &SIX);
    let db = world.node.production("db");
    for second in 0..30 {
        let is_harmed = second >= 12 && world.jobs["f"].2 > 0.5;
        world.node.set(db, if is_harmed { 50.0 } else { 10.0 });
        world.run(1.0, |now, used| 10.0 + if now < 10.0 { 0.0 } else { 40.0 * used("a") });
        if !world.guilty().is_empty() {
            break;
        }
    }
    assert!(world.restrained().contains(&"f"), "{:?}", world.log);
}
