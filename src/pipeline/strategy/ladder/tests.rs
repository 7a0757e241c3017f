//! The ladder in a closed loop with a model of harm.

use std::time::Duration;

use super::world::World;
use super::*;
use crate::model::{Action, ActionResult, Command, NoticeKind, Status};
use crate::pipeline::detector::MissedTarget;
use crate::pipeline::testing::build;
use crate::pipeline::{Builder, Number, Trigger};

const FLOOR: Action = Action::Throttle { cpus: Cpus(0.01) };

fn stages(stages: &mut Builder) -> &mut Builder {
    let detector = MissedTarget::new("x").at_most(Number(0.05)).sustain(Duration::from_millis(100));
    stages.detector("stall", detector.smoothing(Duration::ZERO)).strategy(
        "ladder",
        Trigger::new(),
        Ladder::new(),
    )
}

impl World {
    fn new(period: f64, jobs: &[(&'static str, f64)]) -> Self {
        let mut world = Self::of(stages, period, jobs);
        world.run(2.0 * period, |_, _| 0.0);
        world
    }
}

fn throttle(cpus: f64) -> Action {
    Action::Throttle { cpus: Cpus(cpus) }
}

#[test]
fn passing_harm_costs_the_busy_a_throttle_and_they_come_back_in_steps() {
    let mut world = World::new(0.1, &[("busy", 2.0), ("idle", 0.01)]);
    world.run(1.0, |_, used| 0.3 * used("busy"));
    world.run(30.0, |_, _| 0.0);
    assert_eq!(world.actions("busy"), [FLOOR, throttle(0.5), throttle(1.0), Action::Release]);
    assert_eq!(world.actions("idle"), []);
    assert_eq!(world.times(FLOOR), [0.3]);
    assert_eq!(world.verdicts(), [("throttle", Some(true))]);
}

#[test]
fn the_hold_doubles_with_each_relapse_and_the_fourth_is_fatal() {
    let mut world = World::new(0.1, &[("job", 1.0)]);
    world.run(200.0, |_, used| 0.5 * used("job"));
    let (held, eased) = (world.times(FLOOR), world.times(throttle(0.25)));
    let holds: Vec<_> =
        held.iter().zip(&eased).map(|(held, eased)| (eased - held).round()).collect();
    assert_eq!(holds, [5.0, 10.0, 20.0, 40.0]);
    assert_eq!(world.actions("job").last(), Some(&Action::Kill));
    assert!(!world.verbs("job").contains(&"freeze"));
}

#[test]
fn only_the_one_whose_release_brings_the_harm_back_is_killed() {
    for period in [0.04, 1.0, 60.0] {
        let mut world = World::new(period, &[("guilty", 1.0), ("heavier", 4.0), ("lighter", 0.5)]);
        world.run(300.0f64.max(60.0 * period), |_, used| 0.5 * used("guilty"));
        assert_eq!(world.actions("guilty").last(), Some(&Action::Kill), "at {period} s");
        for innocent in ["heavier", "lighter"] {
            assert_eq!(
                world.actions(innocent).last(),
                Some(&Action::Release),
                "{innocent} at {period} s"
            );
        }
    }
}

#[test]
fn harm_that_only_a_freeze_cures_ends_in_a_kill_and_no_freeze_outlasts_its_bound() {
    let mut world = World::new(0.1, &[("job", 1.0)]);
    world.run(120.0, |_, used| if used("job") > 0.0 { 0.5 } else { 0.0 });
    let verbs = world.verbs("job");
    assert_eq!(verbs[..4], ["throttle", "freeze", "throttle", "freeze"]);
    assert_eq!(verbs.last(), Some(&"kill"));
    for pair in world.log.windows(2).filter(|pair| pair[0].2 == Action::Freeze) {
        assert!(pair[1].0 - pair[0].0 <= 10.0 + 1e-6, "{pair:?}");
    }
    assert_eq!(world.verdicts()[..2], [("throttle", Some(false)), ("freeze", Some(true))]);
}

#[test]
fn harm_that_a_freeze_does_not_cure_kills_nobody_and_is_let_be_until_it_doubles() {
    let mut world = World::new(0.1, &[("job", 1.0)]);
    world.run(300.0, |_, _| 0.2);
    assert_eq!(world.verbs("job"), ["throttle", "freeze", "release"]);
    assert!(world.steps.iter().any(|step| step.has_notice(NoticeKind::Rebaselined)));
    world.run(1.0, |_, used| 0.2 + 0.3 * used("job"));
    assert_eq!(world.verbs("job")[3..], ["throttle"]);
}

#[test]
fn a_flapping_signal_does_not_make_the_actions_flap() {
    for half_period in [0.1, 0.3, 1.0, 2.0] {
        let mut world = World::new(0.1, &[("job", 1.0)]);
        world.run(300.0, |now, _| {
            if ((now / half_period + 1e-6) as u32).is_multiple_of(2) { 0.3 } else { 0.0 }
        });
        let verbs = world.verbs("job");
        assert!(verbs.len() <= 3 && !verbs.contains(&"kill"), "{verbs:?} at {half_period} s");
    }
}

#[test]
fn where_nothing_is_applied_only_the_throttle_is_known() {
    let mut world = World::new(1.0, &[("job", 1.0)]);
    world.node.sample.applied = false;
    world.run(300.0, |_, _| 0.3);
    assert_eq!(world.verbs("job"), ["throttle"]);
    world.run(600.0, |now, _| if now % 15.0 < 3.0 { 0.3 } else { 0.0 });
    assert!(world.verbs("job").iter().all(|verb| ["throttle", "release"].contains(verb)));
    assert!(world.reasons().all(|reason| !reason.contains("came back")));
    assert_eq!(world.verdicts(), []);
}

#[test]
fn a_freeze_that_failed_clears_nobody_kills_nobody_and_gets_no_verdict() {
    let mut world = World::new(1.0, &[("job", 1.0)]);
    world.run(3.0, |_, _| 0.3);
    let failure =
        ActionResult::new(world.jobs["job"].0, Action::Freeze, Status::Failed, "no freezer");
    world.node.sample.results.push(failure);
    world.run(11.0, |_, _| 0.3);
    assert_eq!(world.verbs("job"), ["throttle", "freeze", "throttle"]);
    assert_eq!(world.verdicts(), [("throttle", Some(false))]);
    assert!(world.steps.iter().any(|step| step.has_notice(NoticeKind::Unprotected)));
}

#[test]
fn while_one_limit_fails_nobody_is_convicted() {
    let mut world = World::new(0.1, &[("job", 1.0), ("unheld", 1.0)]);
    for _ in 0..6000 {
        let failure = ActionResult::new(world.jobs["unheld"].0, FLOOR, Status::Failed, "full");
        world.node.sample.results.push(failure);
        world.run(0.1, |_, used| 0.5 * used("job"));
    }
    let verbs = world.verbs("job");
    assert!(verbs.len() > 8 && !verbs.contains(&"kill"), "{verbs:?}");
}

#[test]
fn a_job_that_was_never_held_has_no_relapse() {
    let mut world = World::new(1.0, &[("job", 1.0)]);
    for _ in 0..100 {
        let failure = ActionResult::new(world.jobs["job"].0, FLOOR, Status::Failed, "full");
        world.node.sample.results.push(failure);
        world.run(1.0, |now, _| if now % 20.0 < 2.0 { 0.3 } else { 0.0 });
    }
    assert!(world.times(FLOOR).len() > 2 && world.reasons().all(|it| !it.contains("came back")));
}

#[test]
fn after_a_stall_everybody_is_free_and_the_ladder_starts_from_the_bottom() {
    let mut world = World::new(1.0, &[("job", 1.0)]);
    world.run(3.0, |_, _| 0.3);
    world.node.sample.commands.push(Command::Lapse);
    world.run(2.0, |_, _| 0.3);
    assert_eq!(world.verbs("job"), ["throttle", "freeze", "release", "throttle"]);
}

#[test]
fn a_pause_releases_at_once_and_resuming_starts_from_the_bottom() {
    let mut world = World::new(1.0, &[("job", 1.0)]);
    world.run(3.0, |_, _| 0.3);
    world.node.sample.commands.push(Command::Pause);
    world.run(60.0, |_, _| 0.3);
    world.node.sample.commands.push(Command::Resume);
    world.run(1.0, |_, _| 0.3);
    assert_eq!(world.verbs("job"), ["throttle", "freeze", "release", "throttle"]);
}

#[test]
fn a_reload_keeps_the_throttle_and_releases_it_in_steps() {
    let mut world = World::new(1.0, &[("job", 1.0)]);
    world.run(2.0, |_, used| 0.3 * used("job"));
    world.node.pipeline.reload(build(stages));
    world.run(4.0, |_, _| 0.0);
    assert_eq!(world.actions("job"), [FLOOR]);
    world.run(10.0, |_, _| 0.0);
    assert_eq!(world.actions("job")[1..], [throttle(0.25), throttle(0.5), Action::Release]);
}

#[test]
fn a_heavier_bystander_outlives_one_whom_only_a_freeze_stops() {
    let mut world = World::new(0.1, &[("guilty", 1.0), ("heavier", 4.0), ("lighter", 0.5)]);
    world.run(600.0, |_, used| if used("guilty") > 0.0 { 0.5 } else { 0.0 });
    assert_eq!(world.actions("guilty").last(), Some(&Action::Kill));
    assert!(
        ["heavier", "lighter"]
            .iter()
            .all(|job| world.actions(job).last() == Some(&Action::Release))
    );
}

#[test]
fn a_bystander_does_not_die_for_a_neighbours_short_bursts() {
    for gap in [3.0, 7.0, 10.0, 13.0, 25.0] {
        let mut world = World::new(0.1, &[("bursty", 1.0), ("bystander", 4.0)]);
        world.run(1500.0, |now, used| if now % gap < 1.0 { 0.5 * used("bursty") } else { 0.0 });
        assert!(!world.verbs("bystander").contains(&"kill"), "with bursts {gap} s apart");
    }
}

#[test]
fn a_stream_of_newcomers_does_not_keep_the_innocent_frozen() {
    let names = ["a", "b", "c", "d", "e"];
    let mut world = World::new(0.1, &names.map(|name| (name, 0.0)));
    for name in names {
        world.jobs.get_mut(name).unwrap().1 = 1.0;
        world.run(3.0, |_, _| 0.3);
    }
    assert_eq!(world.verbs("a"), ["throttle", "freeze", "release"]);
}

#[test]
fn a_signal_that_goes_missing_convicts_nobody() {
    let mut world = World::new(0.1, &[("job", 1.0)]);
    world.run(600.0, |_, used| if used("job") > 0.1 { 0.5 } else { f64::NAN });
    let verbs = world.verbs("job");
    assert!(verbs.len() > 10 && !verbs.contains(&"kill"), "{verbs:?}");
}

#[test]
fn relapses_and_the_limit_outlast_a_restart() {
    let mut world = World::new(0.1, &[("job", 1.0)]);
    world.run(50.0, |_, used| 0.5 * used("job"));
    assert_eq!(world.times(FLOOR).len(), 4);
    world.restart(stages, 2.0);
    world.run(60.0, |_, used| 0.5 * used("job"));
    assert_eq!(world.actions("job"), [FLOOR, throttle(0.25), FLOOR, Action::Kill]);
}
