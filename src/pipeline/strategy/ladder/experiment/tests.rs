//! The experiment in a closed loop with a model of harm.

use std::time::Duration;

use super::super::world::World;
use super::super::{Blame, BudgetsByGlob, Ladder};
use crate::model::{
    Action, ActionResult, Attribution, Command, Event, Finding, Limit, Slowdown, Status,
};
use crate::pipeline::detector::{Cusum, MissedTarget};
use crate::pipeline::testing::build;
use crate::pipeline::{Builder, Fraction, Guard, Number, Share, Trigger};

const SIX: [(&str, f64); 6] =
    [("a", 1.0), ("b", 1.0), ("c", 1.0), ("d", 1.0), ("e", 1.0), ("f", 1.0)];
const NOBODY: [&str; 0] = [];

fn ladder() -> Ladder {
    Ladder::new().blame(Blame::Experiment).steps(crate::pipeline::Count(1))
}

fn with(stages: &mut Builder, ladder: Ladder) -> &mut Builder {
    stages.detector("drop", Cusum::new("x")).strategy("ladder", Trigger::new(), ladder)
}

/// `x` is a throughput.
fn on_speed(stages: &mut Builder) -> &mut Builder {
    with(stages, ladder())
}

/// `x` is a latency, with a target of 20.
fn on_latency(stages: &mut Builder) -> &mut Builder {
    let target = MissedTarget::new("x").at_most(Number(20.0)).sustain(Duration::from_millis(200));
    stages.detector("slow", target).strategy("ladder", Trigger::new(), ladder())
}

/// A factor within 5% of 1.
fn noise(now: f64) -> f64 {
    0.95 + 0.1 * fastrand::Rng::with_seed(now.to_bits().swap_bytes()).f64()
}

/// A world whose victim has been at `level` for 100 values.
fn settled(stages: fn(&mut Builder) -> &mut Builder, period: f64, level: f64) -> World {
    let mut world = World::of(stages, period, &SIX);
    world.run(100.0 * period, |now, _| level * noise(now));
    world
}

fn harmed_by(job: &'static str, loss: f64) -> impl Fn(f64, &dyn Fn(&str) -> f64) -> f64 {
    move |now, used| noise(now) * (1.0 - loss * used(job))
}

impl World {
    fn events(&self) -> impl DoubleEndedIterator<Item = &Event> {
        self.steps.iter().flat_map(|step| &step.events)
    }

    fn attributions(&self) -> impl Iterator<Item = &Attribution> {
        self.events().filter_map(|it| if let Event::Attribution(it) = it { Some(it) } else { None })
    }

    fn slowdowns(&self) -> impl DoubleEndedIterator<Item = &Slowdown> {
        self.events().filter_map(|it| if let Event::Slowdown(it) = it { Some(it) } else { None })
    }

    fn guilty(&self) -> Vec<&str> {
        let suspects = self.attributions().filter(|it| it.finding == Finding::Guilty);
        let mut names: Vec<_> =
            suspects.flat_map(|it| &it.suspects).map(|it| it.executor.executor_id()).collect();
        names.sort_unstable();
        names
    }

    /// The share of a CPU that a job's limits have left it, over the last so many steps.
    fn work(&self, job: &str, steps: usize) -> f64 {
        let share = |step: &crate::pipeline::testing::Step| match step.state(self.jobs[job].0).limit
        {
            Limit::Free => 1.0,
            Limit::Throttled(cpus) => cpus.0.min(1.0),
            Limit::Frozen => 0.0,
        };
        self.steps.iter().rev().take(steps).map(share).sum::<f64>() / steps as f64
    }

    /// In steps.
    fn longest_freeze(&self, job: &str) -> usize {
        let freezes = self.steps.split(|it| it.state(self.jobs[job].0).limit != Limit::Frozen);
        freezes.map(<[_]>::len).max().unwrap()
    }

    fn assert_reports(&self, truth: f64) {
        let loss = self.slowdowns().next_back().unwrap().loss;
        assert!(
            (loss.low..=loss.high).contains(&truth) && (loss.value - truth).abs() < 0.03,
            "{loss}"
        );
    }
}

#[test]
fn the_antagonist_alone_gets_what_the_budget_allows_at_any_sample_period() {
    for period in [0.1, 1.0, 60.0] {
        let mut world = settled(on_speed, period, 1.0);
        world.run(600.0 * period, harmed_by("c", 0.3));
        assert_eq!(world.guilty(), ["c"], "at {period} s");
        let slowdown = 0.3 * world.work("c", 300);
        assert!((0.03..0.06).contains(&slowdown), "{slowdown} at {period} s");
        assert!(world.work("a", 300) > 0.97);
        world.assert_reports(0.05);
    }
}

#[test]
fn harm_that_was_there_from_the_start_is_found_with_no_alarm() {
    let mut world = World::of(on_speed, 0.1, &SIX);
    world.run(30.0, harmed_by("e", 0.25));
    assert_eq!(world.guilty(), ["e"]);
    assert!(!world.events().any(|it| matches!(it, Event::Contention(_))));
}

#[test]
fn a_latency_is_held_to_the_same_share_of_speed() {
    let on_cost: fn(&mut Builder) -> &mut Builder = |stages| {
        let rise = Cusum::new("x").worse(crate::pipeline::detector::Worse::Higher);
        stages.detector("rise", rise).strategy("ladder", Trigger::new(), ladder())
    };
    let mut world = settled(on_cost, 0.1, 10.0);
    world.run(100.0, |now, used| 10.0 * noise(now) * (1.0 + used("b")));
    let slowdown = 1.0 - 1.0 / (1.0 + world.work("b", 300));
    assert!((0.03..0.06).contains(&slowdown), "{slowdown}");
}

#[test]
fn a_victim_that_falls_like_clockwork_convicts_nobody_and_hides_nobody() {
    let wave = |now: f64| if now % 9.0 < 4.0 { 0.5 } else { 1.0 };
    let mut world = settled(on_speed, 0.1, 1.0);
    world.run(900.0, |now, _| wave(now) * noise(now));
    assert_eq!(world.guilty(), NOBODY);
    assert!(world.work("a", 6000) > 0.98, "{}", world.work("a", 6000));
    world.run(120.0, |now, used| wave(now) * harmed_by("d", 0.3)(now, used));
    assert_eq!(world.guilty(), ["d"]);
}

#[test]
fn two_antagonists_that_hide_each_other_are_both_found() {
    let mut world = settled(on_speed, 0.1, 1.0);
    world.run(60.0, |now, used| noise(now) * (1.0 - 0.4 * (used("a") + used("f")).min(1.0)));
    assert_eq!(world.guilty(), ["a", "f"]);
    assert!(0.4 * (world.work("a", 200) + world.work("f", 200)) < 0.065);
}

#[test]
fn one_of_64_is_found_while_others_come_and_go() {
    let jobs: Vec<_> = (0..64).map(|job| (&*job.to_string().leak(), 0.1)).collect();
    let mut world = World::of(on_speed, 0.1, &jobs);
    world.run(10.0, |now, _| noise(now));
    for &(leaver, _) in &jobs[..20] {
        world.node.depart(world.jobs.remove(leaver).unwrap().0);
        world.run(0.1, harmed_by("41", 3.0));
        world.jobs.insert(leaver, (world.node.revocable(leaver), 0.1, f64::INFINITY));
        world.run(1.9, harmed_by("41", 3.0));
    }
    assert_eq!(world.guilty(), ["41"]);
}

#[test]
fn many_that_only_harm_together_are_limited_together() {
    let mut world = settled(on_speed, 0.1, 1.0);
    world.run(200.0, |now, used| {
        noise(now) * (1.0 - SIX.iter().map(|it| 0.03 * used(it.0)).sum::<f64>())
    });
    let slowdown: f64 = SIX.iter().map(|it| 0.03 * world.work(it.0, 500)).sum();
    assert!((0.03..0.06).contains(&slowdown), "{slowdown}");
}

#[test]
fn the_limit_follows_the_harm_as_it_grows_and_fades_and_ends_with_it() {
    let mut world = settled(on_speed, 0.1, 1.0);
    for loss in [0.15, 0.6, 0.2] {
        world.run(200.0, harmed_by("c", loss));
        let slowdown = loss * world.work("c", 500);
        assert!((0.03..0.065).contains(&slowdown), "{slowdown} of {loss}");
    }
    world.run(200.0, |now, _| noise(now));
    assert!(world.work("c", 500) > 0.97);
    world.assert_reports(0.0);
}

#[test]
fn each_victim_has_its_own_budget_and_the_stricter_decides() {
    let mut world = World::of(
        |stages| {
            let budgets = BudgetsByGlob(vec![("w*".parse().unwrap(), Share(0.2))]);
            with(stages, ladder().budget_for(budgets))
        },
        0.1,
        &SIX,
    );
    world.run(100.0, harmed_by("c", 0.4));
    assert!((0.35..0.6).contains(&world.work("c", 300)), "{}", world.work("c", 300));

    let db = world.node.production("db");
    for _ in 0..1500 {
        let (_, wants, cap) = world.jobs["c"];
        world.node.set(db, noise(world.now + 0.01) * (1.0 - 0.4 * wants.min(cap)));
        world.run(0.1, harmed_by("c", 0.4));
    }
    assert!((0.08..0.15).contains(&world.work("c", 300)), "{}", world.work("c", 300));
    let budget_of =
        |name| world.slowdowns().rfind(|it| it.victim.executor_id() == name).unwrap().budget;
    assert_eq!(["web", "db"].map(budget_of), [0.2, 0.05]);
}

#[test]
fn a_victim_that_meets_its_own_target_gets_no_limit_and_one_that_misses_it_does() {
    let mut world = settled(on_latency, 0.1, 10.0);
    world.run(300.0, |now, used| noise(now) * (10.0 + 5.0 * used("b")));
    assert!(world.guilty().is_empty() && world.work("b", 3000) > 0.97);
    assert!(world.slowdowns().next_back().unwrap().meets_target);
    world.assert_reports(1.0 / 3.0);

    world.run(30.0, |now, used| noise(now) * (10.0 + 30.0 * used("b")));
    assert!(world.guilty() == ["b"] && world.work("b", 100) < 0.3);
    world.run(300.0, |now, used| noise(now) * (10.0 + 5.0 * used("b")));
    assert!(world.work("b", 500) > 0.97, "{}", world.work("b", 500));
}

#[test]
fn only_a_job_that_has_starved_for_ten_minutes_is_killed() {
    let never: fn(&mut Builder) -> &mut Builder = |it| with(it, ladder().kill_below(Fraction(0.0)));
    for (stages, power, is_killed) in [
        (on_speed as fn(&mut Builder) -> &mut Builder, 3.0, true),
        (never, 3.0, false),
        (on_speed, 0.4, false),
    ] {
        let mut world = settled(stages, 0.2, 1.0);
        world.run(900.0, |now, used| noise(now) / (1.0 + power * used("c")));
        let kills = world.times(Action::Kill);
        assert_eq!(
            (kills.len(), world.jobs.contains_key("c")),
            (usize::from(is_killed), !is_killed)
        );
        assert!(kills.iter().all(|time| *time >= 620.0), "{kills:?}");
    }
}

#[test]
fn a_starved_job_whose_harm_has_ended_is_not_killed() {
    for ends in [300.0, 420.0, 560.0, 590.0] {
        let mut world = settled(on_speed, 0.2, 1.0);
        world.run(ends, |now, used| noise(now) / (1.0 + 20.0 * used("c")));
        assert_eq!((world.guilty(), world.work("c", 100) < 0.05), (vec!["c"], true));
        world.run(600.0, |now, _| noise(now));
        assert!(world.times(Action::Kill).is_empty() && world.work("c", 500) > 0.97, "{ends}");
    }
}

#[test]
fn a_hold_that_stays_as_the_limit_is_given_its_real_reason() {
    // The coin decides whether the last pair leaves the job held.
    for calm in 0..6 {
        let mut world = settled(on_latency, 0.1, 10.0);
        world.run(10.0 * f64::from(calm), |now, _| 10.0 * noise(now));
        while world.guilty().is_empty() && world.now < 100.0 {
            world.run(0.1, |now, used| noise(now) * (10.0 + 500.0 * used("c")));
        }
        assert!(
            world.reasons().any(|it| it.contains("the least that a throttle can do")),
            "{calm}"
        );
    }
}

#[test]
fn the_limit_of_a_job_that_now_wants_little_ends() {
    for (power, wants) in [(20.0, 0.15), (20.0, 0.008), (0.5, 0.01)] {
        let mut world = settled(on_speed, 0.2, 1.0);
        world.run(60.0, |now, used| noise(now) / (1.0 + power * used("c")));
        assert_eq!(world.guilty(), ["c"]);
        world.jobs.get_mut("c").unwrap().1 = wants;
        world.run(700.0, |now, _| noise(now));
        assert!(world.slowdowns().rev().take(4).all(|it| it.loss.value < 0.1), "{wants}");
        assert!(world.times(Action::Kill).is_empty() && world.work("c", 2000) > 0.97, "{wants}");
        world.assert_reports(0.0);
    }
}

#[test]
fn a_missed_target_that_no_freeze_mends_is_worth_none() {
    let mut world = World::of(on_latency, 0.1, &SIX[..1]);
    world.run(300.0, |now, used| noise(now) * (24.0 + 10.0 * used("a")));
    assert_eq!(world.guilty(), ["a"]);
    assert!((0.07..0.16).contains(&world.work("a", 1000)), "{}", world.work("a", 1000));
}

#[test]
fn brief_misses_that_are_the_victims_own_soon_cost_nothing_and_hide_no_lasting_one() {
    let own = |now: f64| noise(now) * if now % 40.0 < 1.05 { 40.0 } else { 10.0 };
    let mut world = settled(on_latency, 0.1, 10.0);
    world.run(2000.0, |now, _| own(now));
    let work = SIX.iter().map(|it| world.work(it.0, 10_000)).sum::<f64>() / 6.0;
    assert!(world.guilty().is_empty() && work > 0.975, "{work}");
    world.run(5.0, |now, used| own(now) * (1.0 + 3.0 * used("a")));
    assert!(SIX.iter().any(|it| world.work(it.0, 30) < 0.7));
}

#[test]
fn a_pause_freezes_for_half_a_second_at_most() {
    for (period, freezes) in [(0.1, true), (1.0, false)] {
        let mut world = settled(on_speed, period, 1.0);
        world.run(
            300.0,
            |now, used| if now % 20.0 < 5.0 { 0.6 } else { 1.0 } * harmed_by("c", 0.3)(now, used),
        );
        let longest = world.longest_freeze("a");
        assert!(
            (longest > 0) == freezes && longest as f64 * period < 0.51,
            "{longest} at {period} s"
        );
    }
}

#[test]
fn a_missed_target_that_no_throttle_mends_is_worth_a_freeze() {
    let mut world = settled(on_latency, 0.1, 10.0);
    let locked =
        |now, used: &dyn Fn(&str) -> f64| noise(now) * if used("d") > 0.0 { 50.0 } else { 10.0 };
    world.run(100.0, locked);
    assert!(world.guilty() == ["d"] && world.work("a", 600) > 0.9);
    let missed =
        world.steps.iter().rev().take(600).filter(|it| it.value(world.web, "x") > Some(20.0));
    assert!(missed.count() < 60);
    // A pair's pause may follow on `max_freeze`.
    assert!((100..=105).contains(&world.longest_freeze("d")));
}

#[test]
fn a_missed_target_that_is_the_victims_own_is_soon_let_be() {
    let mut world = settled(on_latency, 0.1, 10.0);
    world.run(200.0, |now, _| 50.0 * noise(now));
    assert!(world.guilty().is_empty());
    assert!(world.work("a", 1800) > 0.97);
}

#[test]
fn where_nothing_is_applied_it_ranks_the_suspects_and_measures_nothing() {
    let mut world =
        World::of(on_speed, 1.0, &[("small", 0.3), ("grows", 0.3), ("idle", 0.0), ("large", 1.0)]);
    world.node.sample.applied = false;
    world.run(100.0, |now, _| noise(now));
    world.jobs.get_mut("grows").unwrap().1 = 1.0;
    world.run(200.0, |now, _| 0.5 * noise(now));
    let [attribution] = Vec::from_iter(world.attributions())[..] else {
        panic!("not one attribution")
    };
    let names: Vec<_> = attribution.suspects.iter().map(|it| it.executor.executor_id()).collect();
    assert_eq!(
        (attribution.finding, names),
        (Finding::Unverified, vec!["grows", "large", "small"])
    );
    assert!(world.log.is_empty() && world.slowdowns().next().is_none());
}

#[test]
fn measuring_alone_makes_audits_and_nothing_else() {
    let mut world = World::of(|it| on_speed(it).guard(Guard::new().only_measure(true)), 0.1, &SIX);
    world.run(600.0, harmed_by("c", 0.3));
    assert!(world.events().all(|it| !matches!(it, Event::Correction(it) if !it.probe)));
    assert!(world.work("c", 6000) > 0.98);
    world.assert_reports(0.3);
}

#[test]
fn a_pause_that_the_host_cannot_make_shows_nothing() {
    let mut world = World::of(on_speed, 0.1, &SIX);
    for _ in 0..2000 {
        let ordered = world.log.len();
        world.jobs.values_mut().for_each(|job| job.2 = f64::INFINITY);
        world.run(0.1, harmed_by("c", 0.3));
        let failed = |(_, job, action): &(f64, String, Action)| {
            ActionResult::new(world.jobs[&**job].0, *action, Status::Failed, "no controller")
        };
        let results: Vec<_> =
            world.log[ordered..].iter().filter(|it| it.2 != Action::Release).map(failed).collect();
        world.node.sample.results.extend(results);
    }
    assert!(
        !world.log.is_empty() && world.guilty().is_empty() && world.slowdowns().next().is_none()
    );
}

#[test]
fn whatever_cuts_a_search_or_a_limit_short_lets_everybody_go() {
    let interruptions: [fn(&mut World); 4] = [
        // The signal stops.
        |_| {},
        |world| world.node.sample.commands.push(Command::Pause),
        |world| world.node.depart(world.web),
        |world| world.node.pipeline.reload(build(on_speed)),
    ];
    for (interrupt, secs) in interruptions.into_iter().flat_map(|it| [(it, 8.0), (it, 60.0)]) {
        let mut world = settled(on_speed, 1.0, 1.0);
        world.run(secs, harmed_by("a", 0.4));
        assert!(world.work("a", 3) < 1.0);
        interrupt(&mut world);
        let last = (0..120).map(|_| world.node.step()).last().unwrap();
        assert!(
            world.jobs.values().all(|job| last.state(job.0).limit == Limit::Free),
            "after {secs} s"
        );
    }
}

#[test]
fn a_conviction_outlasts_a_restart_with_no_new_search_and_ends_with_the_harm() {
    let mut world = settled(on_speed, 0.1, 1.0);
    world.run(60.0, harmed_by("c", 0.3));
    // The second restart comes before the first has seen anybody run.
    for seconds in [0.1, 1.0] {
        world.restart(on_speed, 5.0);
        world.run(seconds, harmed_by("c", 0.3));
    }
    assert!(world.work("c", 7) < 0.25, "{:?}", world.log);
    world.run(60.0, harmed_by("c", 0.3));
    assert_eq!(world.attributions().count(), 0);
    let slowdown = 0.3 * world.work("c", 600);
    assert!((0.02..0.06).contains(&slowdown) && world.work("a", 600) > 0.95, "{slowdown}");
    world.run(300.0, harmed_by("c", 0.0));
    assert!(world.work("c", 300) > 0.95);
}

#[test]
fn a_conviction_does_not_pass_to_a_new_job_of_the_same_name_nor_outlast_a_long_stop() {
    for (downtime, is_new) in [(30.0, true), (601.0, false)] {
        let mut world = settled(on_speed, 0.1, 1.0);
        world.run(60.0, harmed_by("c", 0.3));
        world.restart(on_speed, downtime);
        for arrival in world.node.sample.arrivals.iter_mut().filter(|_| is_new) {
            arrival.age = crate::model::Nanos::from_secs(10.0);
        }
        world.run(3.0, harmed_by("c", 0.0));
        assert_eq!(world.actions("c"), [], "after {downtime} s");
    }
}

#[test]
fn a_victims_own_budget_counts_unless_the_policy_names_it() {
    let named: fn(&mut Builder) -> &mut Builder = |stages| {
        with(stages, ladder().budget_for(BudgetsByGlob(vec![("web".parse().unwrap(), Share(0.1))])))
    };
    for (stages, budget) in [(on_speed as fn(&mut Builder) -> &mut Builder, 0.2), (named, 0.1)] {
        let mut world = World::of(stages, 0.1, &SIX);
        world.node.sample.arrivals[0].executor.terms.budget = Some(0.2);
        world.run(120.0, harmed_by("c", 0.5));
        let slowdown = 0.5 * world.work("c", 300);
        assert!((0.6 * budget..1.2 * budget).contains(&slowdown), "{slowdown} against {budget}");
    }
}

#[test]
fn a_job_that_must_not_be_frozen_is_measured_and_convicted_by_throttles() {
    let mut world = World::of(on_speed, 0.1, &SIX);
    world.node.sample.arrivals.iter_mut().for_each(|it| it.executor.terms.never_freezes = true);
    world.run(60.0, harmed_by("e", 0.25));
    assert_eq!((world.guilty(), world.times(Action::Freeze)), (vec!["e"], vec![]));
}
