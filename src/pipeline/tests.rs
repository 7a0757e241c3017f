//! What holds whatever the stages are: the guard, cooldowns, merging and bad samples.

use std::time::Duration;

use super::estimator::Slack;
use super::strategy::{Demote, KillAll, Seniority};
use super::testing::{Node, build, severity_x};
use super::*;
use crate::model::{
    Action, ActionResult, Arrival, Class, Command, ContentionKind, Cpus, Event, Executor,
    ExecutorId, Limit, NoticeKind, Reading, Sample, Slot, Status,
};

/// A strategy that does whatever it is told to everybody, production and the node included.
fn reckless(act: impl Fn(&mut Plan, Subject) + Send + 'static) -> impl Blueprint<dyn Strategy> {
    let strategy = move |frame: &Frame<'_>, _: &[Contention], plan: &mut Plan| {
        frame.executors().iter().chain([&Subject::NODE]).for_each(|&subject| act(plan, subject));
    };
    move |_: &mut Wiring<'_>| strategy
}

fn freeze(plan: &mut Plan, subject: Subject) {
    plan.freeze(subject, None, format_args!("why not"));
}

fn killing(
    guard: Guard,
    cooldown: u64,
    strategy: impl Blueprint<dyn Strategy>,
) -> impl FnOnce(&mut Builder) -> &mut Builder {
    let trigger = Trigger::new().cooldown(Duration::from_secs(cooldown));
    move |stages| {
        stages
            .detector("harm", severity_x(ContentionKind::Drop))
            .strategy("evict", trigger, strategy)
            .guard(guard)
    }
}

#[test]
fn no_strategy_can_reach_work_that_is_not_revocable_or_a_group_that_holds_some() {
    let everything = |plan: &mut Plan, subject| {
        plan.demote(subject, None, format_args!("why not"));
        freeze(plan, subject);
        plan.kill(subject, None, format_args!("why not"));
    };
    let mut node = Node::new(|stages| stages.strategy("all", Trigger::new(), reckless(everything)));
    node.production("pod/web");
    node.arrive("unmarked", Class::Unmarked);
    node.revocable("pod");
    node.revocable("pod/web");
    node.revocable("po");
    let step = node.step();
    assert_eq!(step.actions(), [("po", Action::Kill)]);
    assert!(step.has_notice(NoticeKind::Refused));
    assert!(!node.step().has_notice(NoticeKind::Refused), "said once");
}

#[test]
fn a_group_is_released_as_soon_as_production_appears_inside_it() {
    let mut node = Node::new(|stages| stages.strategy("all", Trigger::new(), reckless(freeze)));
    node.revocable("group");
    assert_eq!(node.step().actions(), [("group", Action::Freeze)]);
    node.production("group/web");
    assert_eq!(node.step().actions(), [("group", Action::Release)]);
}

#[test]
fn the_strictest_request_wins() {
    let mut node = Node::new(|stages| {
        for (name, cpus) in [("loose", 2.0), ("tight", 0.5), ("nonsense", f64::NAN)] {
            let throttle = reckless(move |plan, job| {
                plan.throttle(job, Cpus(cpus), None, format_args!("cap"))
            });
            stages.strategy(name, Trigger::new(), throttle);
        }
        let release = reckless(|plan, job| plan.release(job, format_args!("free")));
        stages.strategy("lenient", Trigger::new(), release)
    });
    let job = node.revocable("job");
    assert_eq!(node.step().actions(), [("job", Action::Throttle { cpus: Cpus(0.5) })]);
    assert_eq!(node.step().state(job).limit, Limit::Throttled(Cpus(0.5)));
}

#[test]
fn kills_of_one_executor_merge_and_frameworks_keep_theirs_apart() {
    let mut node = Node::new(|stages| {
        killing(Guard::new(), 0, KillAll::new())(stages);
        stages.strategy("too", Trigger::new(), KillAll::new())
    });
    let web = node.production("web");
    for (framework, name) in [("F1", "E1"), ("F1", "E2"), ("F2", "E1")] {
        node.revocable(name);
        node.sample.arrivals.last_mut().unwrap().executor.id =
            ExecutorId::new(Some(framework), name);
    }
    assert_eq!(node.set(web, 1.0).step().killed(), ["E1", "E2", "E1"]);
}

#[test]
fn a_quiet_sample_does_not_cancel_the_cooldown_and_nor_does_a_reload() {
    let stages = || killing(Guard::new(), 10, Seniority::new());
    let mut node = Node::new(stages());
    let web = node.production("web");
    node.revocable("job");
    let kills_at = |&index: &u32| {
        if index == 15 {
            node.pipeline.reload(build(stages()));
        }
        !node.set(web, (index % 2 == 0).then_some(0.1)).step().killed().is_empty()
    };
    assert_eq!((0..30).filter(kills_at).collect::<Vec<_>>(), [0, 12, 24]);
}

#[test]
fn the_budget_bounds_kills_in_its_window_and_says_so() {
    let guard = Guard::new().max_kills(Count(2)).window(Duration::from_secs(3));
    let mut node = Node::new(killing(guard, 0, KillAll::new()));
    let web = node.production("web");
    for name in ["a", "b", "c"] {
        node.revocable(name);
    }
    let steps = [0; 4].map(|_| node.set(web, 1.0).step());
    assert_eq!(steps.each_ref().map(|step| step.killed().concat()), ["ab", "", "", "c"]);
    let refusals = steps.map(|step| step.has_notice(NoticeKind::Refused));
    assert_eq!(refusals, [true, false, false, false]);
}

#[test]
fn an_executor_that_cannot_be_killed_does_not_shield_the_others() {
    let mut node = Node::new(killing(Guard::new(), 0, Seniority::new()));
    let web = node.production("web");
    let [stuck, _] = ["stuck", "other"].map(|name| node.revocable(name));
    assert_eq!(node.set(web, 0.1).step().killed(), ["stuck"]);
    node.sample.results.push(ActionResult::new(stuck, Action::Kill, Status::Failed, "denied"));
    assert_eq!(node.set(web, 0.1).step().killed(), ["other"]);
}

#[test]
fn a_pending_kill_lapses_with_a_notice() {
    let mut node = Node::new(killing(Guard::new(), 0, KillAll::new()));
    let (web, job) = (node.production("web"), node.revocable("job"));
    assert!(node.set(web, 1.0).step().state(job).killed);
    let later = node.every(61.0).step();
    assert!(later.has_notice(NoticeKind::KillLapsed) && !later.state(job).killed);
}

#[test]
fn a_kill_that_is_ordered_again_is_still_one_kill() {
    let mut node = Node::new(killing(Guard::new(), 0, KillAll::new()));
    let (web, _) = (node.production("web"), node.revocable("job"));
    let events = (0..70).flat_map(|_| node.set(web, 1.0).step().events);
    let repeats: Vec<_> = events
        .filter_map(|event| if let Event::Correction(it) = event { Some(it.repeat) } else { None })
        .collect();
    assert_eq!(repeats, [&[false][..], &[true; 13]].concat());
}

#[test]
fn nothing_is_offered_while_a_limit_fails() {
    let mut node = Node::new(|stages| {
        let lending = Slack::new().input(SignalName::from("cpu_usage")).hold(Duration::ZERO);
        stages.strategy("demote", Trigger::new(), Demote::new()).estimator(lending)
    });
    let (web, job) = (node.production("web"), node.revocable("job"));
    node.reading(web).allocation = Some(Cpus(4.0));
    node.reading(job).allocation = Some(Cpus(1.0));
    node.uses(web, 1.0).uses(job, 0.5).step();
    let offers = [Status::Done, Status::Failed, Status::Done].map(|status| {
        node.sample.results.push(ActionResult::new(job, Action::Demote, status, ""));
        let step = node.step();
        (step.estimate, step.has_notice(NoticeKind::Unprotected))
    });
    assert_eq!(offers, [(Some(2.0), false), (Some(0.0), true), (Some(2.0), false)]);
}

#[test]
fn nothing_is_killed_during_a_pause() {
    let mut node = Node::new(killing(Guard::new(), 0, KillAll::new()));
    let web = node.production("web");
    node.revocable("job");
    node.sample.commands.extend([Command::Pause, Command::Pause]);
    assert_eq!(node.set(web, 1.0).step().actions(), []);
    node.sample.commands.push(Command::Resume);
    assert_eq!(node.set(web, 1.0).step().killed(), ["job"]);
}

#[test]
fn a_sample_that_contradicts_the_roster_is_refused_whole() {
    let arrival = |slot| {
        Arrival::new(Slot(slot), Executor::new(ExecutorId::new(None, "job"), Class::Revocable))
    };
    let reading = |slot| Reading::failed(Slot(slot));
    let mut pipeline = build(|stages| stages);
    pipeline.step(&Sample { arrivals: vec![arrival(0)], ..Sample::default() }).unwrap();
    let mut refusal = |departures: &[u16], arrivals: &[u16], readings: &[u16]| {
        let sample = Sample {
            departures: departures.iter().copied().map(Slot).collect(),
            arrivals: arrivals.iter().copied().map(arrival).collect(),
            readings: readings.iter().copied().map(reading).collect(),
            ..Sample::default()
        };
        pipeline.step(&sample).map(|tick| tick.index())
    };
    assert_eq!(refusal(&[5], &[], &[]), Err(SampleError::Vacant(Slot(5))));
    assert_eq!(refusal(&[], &[0], &[]), Err(SampleError::Taken(Slot(0))));
    assert_eq!(refusal(&[0], &[], &[0]), Err(SampleError::Vacant(Slot(0))));
    assert_eq!(refusal(&[], &[], &[0, 0]), Err(SampleError::ReadTwice(Slot(0))));
    assert_eq!(refusal(&[], &[1], &[1, 1]), Err(SampleError::ReadTwice(Slot(1))));
    assert_eq!(refusal(&[0], &[0, 1], &[0, 1]), Ok(1));
}

#[test]
fn every_wiring_fault_is_listed() {
    let error = Pipeline::builder()
        .filter("smooth", filter::Ema::new("ipcc"))
        .detector("smooth", detector::TooHighCpu::new().input("load_5m"))
        .strategy("evict", Trigger::new().inputs(vec!["nobody".to_owned()]), KillAll::new())
        .build()
        .err()
        .unwrap();
    let expected = "smooth.input: no signal is named `ipcc`; did you mean `ipc`?\n\
        smooth.name: `smooth` is the name of another stage\n\
        smooth.input: `load_5m` is a signal of the node, and `input` needs one of each executor\n\
        evict.inputs: no detector is named `nobody`";
    assert_eq!(error.to_string(), expected);
}

#[test]
fn a_release_lifts_every_limit_so_those_that_stay_are_ordered_again() {
    use crate::model::{Confinement, Cpus};
    let script = crate::sink::testing::Script::default();
    let mut node = testing::Node::new(|stages| {
        let script = script.clone();
        stages.strategy("script", Trigger::new(), move |_: &mut Wiring<'_>| script)
    });
    node.production("web");
    node.revocable("job");
    let steer = Action::Confine(Confinement::Steer { off: "0".parse().unwrap() });
    let throttle = Action::Throttle { cpus: Cpus(0.5) };
    let told =
        [&[steer, throttle][..], &[steer], &[steer, throttle], &[throttle], &[]].map(|actions| {
            script.ask(actions);
            let step = node.step();
            assert!(step.actions().iter().all(|(target, _)| *target == "job"));
            Vec::from_iter(step.actions().iter().map(|(_, action)| action.verb())).join(" ")
        });
    assert_eq!(
        told,
        ["throttle steer", "release steer", "throttle", "release throttle", "release"]
    );
}

#[test]
fn the_budget_outlasts_a_restart_and_the_time_between_counts() {
    let stages = || {
        killing(Guard::new().max_kills(Count(1)).window(Duration::from_secs(20)), 0, KillAll::new())
    };
    let mut node = Node::new(stages());
    let (web, first) = (node.production("web"), node.revocable("first"));
    assert_eq!(node.set(web, 1.0).step().killed(), ["first"]);
    node.depart(first);
    node.revocable("second");
    node.step();
    node.restart(stages(), 10.0);
    let spared = (0..30).take_while(|_| node.set(web, 1.0).step().killed().is_empty()).count();
    assert_eq!(spared, 8);
}

#[test]
fn only_a_kill_that_is_known_to_have_done_nothing_is_refunded() {
    for is_refunded in [false, true] {
        let mut node = Node::new(killing(Guard::new().max_kills(Count(1)), 0, Seniority::new()));
        let web = node.production("web");
        let [held, _] = ["held", "other"].map(|name| node.revocable(name));
        assert_eq!(node.set(web, 0.1).step().killed(), ["held"]);
        let failure = ActionResult::new(held, Action::Kill, Status::Failed, "429");
        node.sample.results.push(ActionResult { is_refunded, ..failure });
        assert_eq!(node.set(web, 0.1).step().killed() == ["other"], is_refunded);
    }
}
