//! Evictions over fixture trees and in virtual time, with an orchestrator that the test plays.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::watch;

use super::*;
use crate::linux::fixture::Fixture;
use crate::model::{Command, Cpus, Event, Reading};
use crate::pipeline::{Pipeline, Settings};
use crate::sink::enforce::cgroups::{Journal, LimitFiles};
use crate::sink::enforce::{DemoteWith, Enforce};
use crate::sink::testing::Script;
use crate::source::cgroups::CgroupSource;
use crate::source::workloads::{Layout, Listing, Workload};

const THROTTLE: Action = Action::Throttle { cpus: Cpus(0.1) };

#[derive(Clone, Default)]
struct Requests(Rc<RefCell<Vec<Reply>>>);

impl Evictor for Requests {
    fn evict(&self, _: &Executor, reply: Reply) {
        self.0.borrow_mut().push(reply);
    }
}

struct Rig {
    workloads: Workloads,
    listings: watch::Sender<Option<Arc<Listing>>>,
    pipeline: Pipeline,
    enforcer: Enforcer<CgroupLimits>,
    evictions: Evictions,
    script: Script,
    requests: Requests,
    second: f64,
    outcomes: Vec<(Action, Status, String)>,
    /// Outlives the enforcer, which undoes its limits when it is dropped.
    fixture: Fixture,
}

fn job() -> Workload {
    Workload::example("job", 1, Class::Revocable)
}

fn cgroup(digit: u8) -> String {
    format!("kubepods/burstable/pod{}", Workload::uid(digit))
}

impl Rig {
    fn new(workloads: impl IntoIterator<Item = Workload>) -> Self {
        let fixture = Fixture::new(true);
        std::fs::create_dir(fixture.state_dir()).unwrap();
        let listing = Listing::of(workloads);
        for (digit, workload) in (1..).zip(listing.workloads.values()) {
            if workload.reading.is_none() {
                fixture.populate(&cgroup(digit), 10 + i32::from(digit));
            }
        }
        let (listings, receiver) = watch::channel(Some(Arc::new(listing)));
        let (script, requests) = (Script::default(), Requests::default());
        script.aim_at("job");
        let files = LimitFiles::open(Journal::new(&fixture.state_dir(), String::new())).unwrap();
        let limits =
            CgroupLimits::new(CgroupSource::over(&fixture, &[], &[]), files, DemoteWith::Idle);
        Self {
            workloads: Workloads::new(receiver, Layout::Pods, String::new()),
            pipeline: script.pipeline(),
            enforcer: Enforcer::new(Settings::defaults().unwrap(), limits),
            evictions: Evictions::new(Box::new(requests.clone())),
            fixture,
            listings,
            script,
            requests,
            second: 0.0,
            outcomes: Vec::new(),
        }
    }

    fn step_with(&mut self, command: Option<Command>) {
        let mut sample = Sample::default();
        self.workloads.read(&mut self.enforcer.isolation.source, &mut sample);
        self.second += 1.0;
        sample.time = Time::from_secs(self.second);
        sample.commands.extend(command);
        self.evictions.collect(&sample, &mut self.enforcer);
        self.enforcer.report(&mut sample);
        let tick = self.pipeline.step(&sample).unwrap();
        self.evictions.enforce(&tick, &mut self.workloads, &mut self.enforcer);
        for event in tick.events() {
            if let Event::Outcome(outcome) = event {
                self.outcomes.push((outcome.action, outcome.status, outcome.detail.clone()));
            }
        }
    }

    /// Runs for so many seconds while the strategy asks for `actions`.
    fn run(&mut self, seconds: u32, actions: &[Action]) {
        self.script.ask(actions);
        (0..seconds).for_each(|_| self.step_with(None));
    }

    /// Returns whether there was a request to answer.
    fn answer(&self, answer: Answer) -> bool {
        self.requests.0.borrow_mut().pop().map(|reply| reply.send(answer)).is_some()
    }

    fn limits(&self) -> [String; 2] {
        ["cpu.max", "cgroup.freeze"].map(|file| self.fixture.get(&cgroup(1), file))
    }

    #[track_caller]
    fn assert_last_kill(&self, status: Status, words: &str) {
        let last = self.outcomes.iter().rfind(|outcome| outcome.0 == Action::Kill);
        assert!(last.is_some_and(|it| it.1 == status && it.2.contains(words)), "{last:?}");
    }
}

#[test]
fn refusals_keep_the_throttle_and_each_wait_is_longer() {
    let mut rig = Rig::new([job()]);
    rig.run(1, &[THROTTLE]);
    let mut asked_at = Vec::new();
    for _ in 0..170 {
        rig.run(1, &[THROTTLE, Action::Kill]);
        asked_at.extend(rig.answer(Answer::refused("429")).then_some(rig.second));
        assert_eq!(rig.limits()[0], "10000 100000");
    }
    let gaps: Vec<_> = asked_at.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert_eq!(gaps.len(), 6);
    for (gap, back_off) in gaps.iter().zip([2.0, 4.0, 8.0, 16.0, 32.0, 64.0]) {
        // The answer takes a sample, and the guard repeats a kill every 5 s.
        assert!((back_off..=back_off + 6.0).contains(gap), "{gaps:?}");
    }
    assert!(rig.outcomes.iter().any(|outcome| outcome.2.contains("not asked for")));
}

#[test]
fn the_servers_own_wait_counts_and_harm_that_has_ended_brings_no_retry() {
    let mut rig = Rig::new([job()]);
    rig.run(1, &[Action::Kill]);
    assert!(rig.answer(Answer::Refused { why: "429".into(), retry_after: Duration::from_secs(9) }));
    rig.run(1, &[Action::Kill]);
    rig.assert_last_kill(Status::Failed, "not asked again for 9s");
    rig.run(30, &[]);
    assert!(rig.requests.0.borrow().is_empty());
    rig.assert_last_kill(Status::Failed, "not asked for");
}

#[test]
fn an_evicted_pod_gets_the_cpu_to_stop_and_is_asked_for_once() {
    let mut rig = Rig::new([job()]);
    rig.run(1, &[THROTTLE]);
    rig.run(1, &[Action::Freeze]);
    assert_eq!(rig.limits(), ["10000 100000", "1"]);
    rig.fixture.set(&cgroup(1), "cgroup.events", "populated 1\nfrozen 1");
    rig.run(2, &[Action::Freeze, Action::Kill]);
    assert_eq!(rig.limits(), ["10000 100000", "0"]);
    assert!(rig.answer(Answer::Stopping("evicted".into())));
    // Long enough for the guard's kill to lapse.
    for _ in 0..80 {
        rig.run(1, &[Action::Freeze, Action::Kill]);
        assert_eq!(rig.limits(), ["max 100000", "0"]);
    }
    assert!(rig.requests.0.borrow().is_empty());
    rig.assert_last_kill(Status::Done, "evicted");
}

#[test]
fn nobody_is_evicted_while_another_pod_terminates_unless_that_is_stuck() {
    let other = Workload::example("other", 2, Class::Revocable);
    let mut rig = Rig::new([job(), Workload { leaves_by: Some(Time::from_secs(10.0)), ..other }]);
    rig.run(39, &[Action::Kill]);
    assert!(rig.requests.0.borrow().is_empty());
    rig.run(6, &[Action::Kill]);
    assert_eq!(rig.requests.0.borrow().len(), 1);
}

#[test]
fn a_second_pod_waits_for_the_one_that_we_evicted_even_before_the_listing_shows_it() {
    let next = || Workload::example("next", 2, Class::Revocable);
    let mut rig = Rig::new([job(), next()]);
    rig.run(1, &[Action::Kill]);
    assert!(rig.answer(Answer::Stopping("evicted".into())));
    rig.script.aim_at("next");
    rig.run(20, &[Action::Kill]);
    let leaving = Workload { leaves_by: Some(Time::from_secs(60.0)), ..job() };
    rig.listings.send_replace(Some(Arc::new(Listing::of([leaving, next()]))));
    rig.run(30, &[Action::Kill]);
    assert!(rig.requests.0.borrow().is_empty());
    rig.listings.send_replace(Some(Arc::new(Listing::of([next()]))));
    rig.run(7, &[Action::Kill]);
    assert_eq!(rig.requests.0.borrow().len(), 1);
}

#[test]
fn a_pause_withdraws_a_request_and_one_that_had_gone_out_is_still_reported() {
    let mut rig = Rig::new([job()]);
    rig.run(1, &[Action::Kill]);
    assert_eq!(rig.requests.0.borrow()[0].withdrawal(), None);
    rig.step_with(Some(Command::Pause));
    assert_eq!(rig.requests.0.borrow()[0].withdrawal(), Some(Answer::refused(CALLED_OFF)));
    rig.answer(Answer::Stopping("evicted".into()));
    rig.run(1, &[]);
    rig.assert_last_kill(Status::Done, "evicted");
}

#[test]
fn a_terminating_pod_is_neither_frozen_nor_evicted_again() {
    let mut rig = Rig::new([Workload { leaves_by: Some(Time::from_secs(30.0)), ..job() }]);
    rig.run(2, &[Action::Freeze]);
    assert!(matches!(&rig.outcomes[..], [(Action::Freeze, Status::Skipped, _)]));
    assert_eq!(rig.limits()[1], "0");
    rig.run(2, &[Action::Kill]);
    rig.assert_last_kill(Status::Done, "terminating already");
    assert!(rig.requests.0.borrow().is_empty());
}

#[test]
fn a_pod_that_outstays_its_grace_period_is_limited_again_and_gets_no_second_one() {
    let mut rig = Rig::new([Workload { leaves_by: Some(Time::from_secs(10.0)), ..job() }]);
    rig.run(39, &[THROTTLE]);
    assert_eq!(rig.limits()[0], "max 100000");
    rig.run(1, &[THROTTLE]);
    assert_eq!(rig.limits()[0], "10000 100000");
    rig.run(1, &[THROTTLE, Action::Kill]);
    assert!(rig.requests.0.borrow()[0].is_urgent);
}

#[test]
fn a_pause_calls_off_a_kill_that_waits() {
    let mut rig = Rig::new([job()]);
    rig.run(1, &[THROTTLE, Action::Kill]);
    rig.answer(Answer::refused("429"));
    rig.run(1, &[THROTTLE, Action::Kill]);
    rig.step_with(Some(Command::Pause));
    rig.run(20, &[THROTTLE, Action::Kill]);
    rig.assert_last_kill(Status::Failed, "called off");
    assert!(rig.requests.0.borrow().is_empty());
    assert_eq!(rig.limits()[0], "max 100000");
}

#[test]
fn a_killed_container_gets_the_cpu_to_exit_and_fails_if_it_stays() {
    let mut rig = Rig::new([job()]);
    rig.run(1, &[THROTTLE]);
    rig.run(1, &[THROTTLE, Action::Kill]);
    rig.answer(Answer::Killed("signalled".into()));
    rig.run(1, &[THROTTLE]);
    assert_eq!(rig.limits()[0], "max 100000");
    rig.run(25, &[THROTTLE]);
    rig.assert_last_kill(Status::Failed, "outlived");
    assert_eq!(rig.limits()[0], "10000 100000");
}

#[test]
fn what_cannot_reach_a_cgroup_is_never_reported_as_done() {
    let reading = Some(Reading::new(Slot(0), Time::from_secs(1.0)));
    let mut rig = Rig::new([Workload { reading, ..job() }]);
    for actions in [&[Action::Demote, THROTTLE][..], &[Action::Freeze], &[], &[Action::Kill]] {
        rig.run(1, actions);
    }
    assert!(rig.answer(Answer::Unsupported("it is Docker's".into())));
    rig.run(2, &[]);
    let failed = |action| (action, Status::Failed);
    let outcomes: Vec<_> = rig.outcomes.iter().map(|it| (it.0, it.1)).collect();
    assert_eq!(outcomes, [Action::Demote, THROTTLE, Action::Freeze, Action::Kill].map(failed));
    assert_eq!(rig.enforcer.status().counts.failures, 4);
}

#[test]
fn a_pod_that_is_refused_for_ever_leaves_the_kill_budget_whole() {
    let mut rig = Rig::new([job()]);
    let mut charged_seconds = 0;
    for _ in 0..300 {
        rig.run(1, &[Action::Kill]);
        rig.answer(Answer::refused("429"));
        let charged = rig.pipeline.carryover().kills.len();
        assert!(charged <= 1);
        charged_seconds += charged;
    }
    // The guard repeats a kill every 5 s, and hears in the next sample that it has to wait.
    assert!(charged_seconds < 90, "{charged_seconds}");
}

#[test]
fn a_request_whose_fate_is_unknown_stays_charged() {
    let mut rig = Rig::new([job()]);
    rig.run(1, &[Action::Kill]);
    assert!(rig.answer(Answer::Failed("no answer".into())));
    rig.run(3, &[]);
    rig.assert_last_kill(Status::Failed, "no answer");
    assert_eq!(rig.pipeline.carryover().kills.len(), 1);
}

#[test]
fn a_kill_for_memory_waits_for_no_grace_period_and_is_finished_by_us_if_the_kubelet_is_slow() {
    let leaving = |it: Workload| Workload { leaves_by: Some(Time::from_secs(200.0)), ..it };
    let mut rig =
        Rig::new([leaving(job()), leaving(Workload::example("other", 2, Class::Revocable))]);
    rig.run(2, &[Action::Kill]);
    rig.assert_last_kill(Status::Done, "terminating already");
    rig.script.blame_memory();
    rig.run(5, &[Action::Kill]);
    assert!(rig.requests.0.borrow()[0].is_urgent && rig.answer(Answer::Stopping("evicted".into())));
    rig.run(4, &[]);
    rig.assert_last_kill(Status::Done, "evicted");
    rig.run(3, &[]);
    // No signal is sent for a fixture's cgroup.
    rig.assert_last_kill(Status::Failed, "not on a cgroup filesystem");
}

#[test]
fn a_pod_is_let_go_while_a_container_starts_but_not_for_ever() {
    let pod = |is_starting| {
        let mut pod = job();
        (pod.executor.terms.never_freezes, pod.pod.is_starting) = (true, is_starting);
        pod
    };
    let mut rig = Rig::new([pod(false)]);
    rig.run(2, &[Action::Freeze]);
    assert_eq!(rig.limits(), ["1000 100000", "0"]);
    rig.listings.send_replace(Some(Arc::new(Listing::of([pod(true)]))));
    let free = Vec::from_iter((0..100).map(|_| {
        rig.run(1, &[Action::Freeze]);
        rig.limits()[0] == "max 100000"
    }));
    assert!(
        free[..30].iter().all(|it| *it) && free[50..].iter().filter(|it| **it).count() <= 11,
        "{free:?}"
    );
    assert!(rig.outcomes.iter().any(|it| it.1 == Status::Skipped && it.2.contains("starting")));
}

#[test]
fn a_ceiling_lies_beneath_the_policys_limits_and_is_lifted_by_a_pause_and_at_the_end() {
    let mut pod = job();
    pod.executor.terms.never_freezes = true;
    pod.pod.ceiling =
        Ceiling { cpus: Some(Cpus(0.5)), memory: Some(crate::model::Bytes(64 << 20)) };
    let mut rig = Rig::new([pod.clone()]);
    rig.fixture.set(&cgroup(1), "memory.max", "max");
    let held = |rig: &Rig| ["cpu.max", "memory.max"].map(|file| rig.fixture.get(&cgroup(1), file));
    let loose = Action::Throttle { cpus: Cpus(2.0) };
    for (actions, quota) in
        [(&[][..], "50000"), (&[THROTTLE], "10000"), (&[loose], "50000"), (&[], "50000")]
    {
        rig.run(2, actions);
        assert_eq!(held(&rig), [format!("{quota} 100000"), "67108864".into()], "{actions:?}");
    }
    rig.step_with(Some(Command::Pause));
    assert_eq!(held(&rig), ["max 100000", "max"]);
    rig.listings.send_replace(Some(Arc::new(Listing::of([Workload {
        leaves_by: Some(Time::from_secs(99.0)),
        ..pod
    }]))));
    rig.step_with(Some(Command::Resume));
    assert_eq!(held(&rig), ["max 100000", "67108864"]);
    rig.enforcer.lift_all().unwrap();
    assert_eq!(held(&rig), ["max 100000", "max"]);
}

#[test]
fn a_pod_that_loses_its_label_is_let_go_at_once() {
    let mut rig = Rig::new([job()]);
    rig.run(1, &[THROTTLE]);
    rig.run(1, &[THROTTLE, Action::Kill]);
    let relabelled = Listing::of([Workload::example("job", 1, Class::Production)]);
    rig.listings.send_replace(Some(Arc::new(relabelled)));
    rig.run(1, &[THROTTLE, Action::Kill]);
    assert_eq!(rig.limits()[0], "max 100000");
    assert!(rig.requests.0.borrow()[0].withdrawal().is_some());
}
