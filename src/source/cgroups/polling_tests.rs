//! Who is read when, over fixture trees and in virtual time.

use std::collections::BTreeMap;

use super::*;
use crate::config::{self, Config};
use crate::linux::Inotify;
use crate::linux::fixture::Fixture;
use crate::linux::selection::is_within;
use crate::model::{Action, Event, Nanos};
use crate::pipeline::Pipeline;

const INTERVAL: Duration = Duration::from_millis(40);
const SWEEP: usize = 25;
const WEB: &str = "prod/web";
const SLEEPER: &str = "prod/idle-1";
const JOB: &str = "batch/job";

#[derive(Clone, Copy, Default)]
struct Load {
    /// The microseconds that it runs and waits in each interval, and has in all.
    rate: (u64, u64),
    total: (u64, u64),
}

/// The default config over one active and three idle services, and two idle jobs.
struct Node {
    fixture: Fixture,
    is_v2: bool,
    source: CgroupSource,
    pipeline: Pipeline,
    loads: BTreeMap<&'static str, Load>,
    /// Whether the parents' CPU times follow their children's.
    has_honest_parents: bool,
    is_resting: bool,
    samples: Vec<Sample>,
    events: Vec<Event>,
}

impl Node {
    fn settled(is_v2: bool) -> Self {
        Self::crowded(is_v2, 0)
    }

    /// With so many more idle executors of each class.
    fn crowded(is_v2: bool, more: i32) -> Self {
        Self::under(&[], is_v2, more)
    }

    fn under(overrides: &[&str], is_v2: bool, more: i32) -> Self {
        let overrides: Vec<_> = overrides.iter().map(ToString::to_string).collect();
        let fixture = Fixture::new(is_v2);
        for number in 0..more {
            fixture.populate(&format!("prod/asleep-{number}"), 1000 + number);
            fixture.populate(&format!("batch/asleep-{number}"), 2000 + number);
        }
        let ids = [WEB, SLEEPER, "prod/idle-2", "prod/idle-3", JOB, "batch/other"];
        (10..).zip(ids).for_each(|(pid, id)| fixture.populate(id, pid));
        let config = Config::from_text(config::choose(None, &overrides).unwrap()).unwrap();
        let mut settings = config.settings.source.clone();
        settings.production = vec!["prod/*".parse().unwrap()];
        settings.revocable = vec!["batch/*".parse().unwrap()];
        let pipeline = config.into_pipeline();
        let mut source = CgroupSource::new(fixture.host(), settings, Vec::new(), pipeline.needs());
        source.clock.stopped_at = Some(Time::from_secs(1000.0));
        let loads = ids.into_iter().map(|id| (id, Load::default())).collect();
        let (samples, events, has_honest_parents) = (Vec::new(), Vec::new(), true);
        let mut node = Self {
            fixture,
            is_v2,
            source,
            pipeline,
            loads,
            has_honest_parents,
            is_resting: false,
            samples,
            events,
        };
        ids.into_iter().for_each(|id| node.write(id));
        node.load(WEB, 0.25, 0.01);
        node.run(5 * SWEEP + 3);
        node
    }

    fn load(&mut self, id: &'static str, usage: f64, stall: f64) {
        let micros = |share: f64| (share * INTERVAL.as_micros() as f64) as u64;
        self.loads.entry(id).or_default().rate = (micros(usage), micros(stall));
    }

    fn set_usage(&self, id: &str, micros: u64) {
        match self.is_v2 {
            true => {
                let text = format!("usage_usec {micros}\nnr_throttled 0\nthrottled_usec 0");
                self.fixture.set(id, "cpu.stat", &text);
            }
            false => self.fixture.set(id, "cpuacct.usage", &(micros * 1000).to_string()),
        }
    }

    fn write(&self, id: &str) {
        let (run, wait) = self.loads[id].total;
        self.set_usage(id, run);
        if self.is_v2 {
            self.fixture.set(id, "cpu.pressure", &format!("some total={wait}\nfull total={wait}"));
        } else {
            let pid = self.fixture.get(id, "cgroup.procs");
            self.fixture.set(id, "tasks", &pid);
            let text = format!("{} {} 1", run * 1000, wait * 1000);
            self.fixture.set_proc(&format!("{pid}/schedstat"), &text);
        }
        let (parent, _) = id.split_once('/').unwrap();
        let children = self.loads.iter().filter(|(id, _)| is_within(id, parent));
        if self.has_honest_parents {
            self.set_usage(parent, children.map(|(_, load)| load.total.0).sum());
        }
    }

    fn tick(&mut self) {
        for (id, Load { rate, total }) in self.loads.clone() {
            if rate != (0, 0) {
                self.loads.insert(id, Load { rate, total: (total.0 + rate.0, total.1 + rate.1) });
                self.write(id);
            }
        }
        self.source.clock.stopped_at = Some(self.source.now() + INTERVAL);
        if std::mem::take(&mut self.is_resting) {
            return;
        }
        let (mut sample, mut earlier) = (self.source.sample(), Sample::default());
        let has_lead_in = self.source.lead_in(&mut sample, &mut earlier);
        for mut sample in has_lead_in.then_some(earlier).into_iter().chain([sample]) {
            sample.applied = true;
            let tick = self.pipeline.step(&sample).unwrap();
            self.source.note_tick(&tick);
            self.events.extend_from_slice(tick.events());
            self.samples.push(sample);
        }
        self.is_resting = self.source.may_rest();
    }

    /// Keeps the samples and events of these ticks alone.
    fn run(&mut self, ticks: usize) {
        (self.samples, self.events) = Default::default();
        (0..ticks).for_each(|_| self.tick());
    }

    fn readings(&self, id: &str) -> usize {
        let slot = self.source.members.named(id).unwrap().slot;
        self.samples.iter().flat_map(|it| &it.readings).filter(|it| it.slot == slot).count()
    }

    /// Has a job come and go within four ticks, and leave CPU time in its parent that nobody has read.
    fn run_short_job(&mut self, mut tick: impl FnMut(&mut Self)) {
        self.fixture.populate("batch/short", 30);
        (0..2).for_each(|_| tick(self));
        self.fixture.remove("batch/short");
        self.loads.entry("batch/short").or_default().total.0 += 5000;
        self.write(JOB);
        (0..2).for_each(|_| tick(self));
    }

    fn has_contention(&self) -> bool {
        self.events.iter().any(|event| matches!(event, Event::Contention(_)))
    }

    fn ticks_until(&mut self, is_wanted: impl Fn(&Event) -> bool) -> usize {
        self.run(0);
        let has_come = |_: &usize| {
            self.tick();
            self.events.iter().any(&is_wanted)
        };
        (1..=20 * SWEEP).find(has_come).expect("the event")
    }
}

fn throttles_job(event: &Event) -> bool {
    matches!(event, Event::Correction(it) if matches!(it.action, Action::Throttle { .. }) && it.target.executor_id() == JOB)
}

#[test]
fn the_calm_are_in_every_sweep_and_the_idle_in_one_of_ten() {
    for is_v2 in [true, false] {
        let mut node = Node::settled(is_v2);
        node.run(20 * SWEEP);
        assert_eq!([WEB, SLEEPER, JOB].map(|id| node.readings(id)), [20, 2, 2]);
        assert_eq!(node.samples.len(), 20 * SWEEP.div_ceil(2));
    }
}

#[test]
fn the_idle_are_not_read_while_the_active_account_for_their_parent() {
    let mut node = Node::settled(true);
    node.fixture.create("prod/no-executor");
    node.run(2);
    node.load("prod/no-executor", 0.5, 0.0);
    node.run(4);
    // A read would show this, and make it active.
    node.set_usage(SLEEPER, 1_000_000);
    node.run(10);
    assert_eq!(node.readings(SLEEPER), 0);
}

/// Listing a directory and reading an entry of it both allocate, so this counts them too.
#[test]
fn a_short_job_takes_as_many_allocations_beside_many_idle_executors_as_beside_few() {
    let [few, many] = [20, 200].map(|more| {
        let (mut node, mut count) = (Node::crowded(true, more), 0);
        node.run_short_job(Node::tick);
        node.run_short_job(|node| count += allocation_counter::measure(|| node.tick()).count_total);
        let moves = |it: &&Event| matches!(it, Event::Arrival(_) | Event::Departure(_));
        assert_eq!(node.events.iter().filter(moves).count(), 2 * more as usize + 6 + 4);
        count
    });
    assert!(many < few + few / 10, "{many} against {few}");
}

#[test]
fn a_short_job_has_only_a_few_of_the_idle_beside_it_read() {
    let mut node = Node::crowded(true, 200);
    // A read would show this, and make each active.
    (0..200).for_each(|number| node.set_usage(&format!("batch/asleep-{number}"), 300));
    node.run_short_job(Node::tick);
    let is_read = |it: &&member::Member| it.latest.cpu_time == Some(Nanos(300_000));
    assert!((1..=32).contains(&node.source.members.iter().filter(is_read).count()));
}

#[test]
fn an_idle_job_that_wakes_and_harms_is_not_hidden_by_short_jobs() {
    let mut node = Node::crowded(true, 200);
    node.run_short_job(Node::tick);
    node.load(WEB, 0.5, 0.5);
    node.load(JOB, 0.5, 0.5);
    node.run_short_job(Node::tick);
    assert!(node.events.iter().any(throttles_job));
}

#[test]
fn harm_is_answered_within_four_intervals_whoever_was_idle() {
    for (is_v2, victim, phase) in [
        (true, WEB, 0),
        (true, WEB, 1),
        (true, SLEEPER, 0),
        (true, SLEEPER, 21),
        (false, SLEEPER, 1),
    ] {
        let mut node = Node::settled(is_v2);
        node.run(phase);
        node.load(victim, 0.5, 0.5);
        node.load(JOB, 0.5, 0.5);
        let ticks = node.ticks_until(throttles_job);
        assert!((3..=4).contains(&ticks), "{ticks} for {victim} at {phase}, v2: {is_v2}");
    }
}

#[test]
fn a_job_that_speeds_up_is_a_suspect_at_once() {
    let mut node = Node::settled(true);
    node.load(JOB, 0.01, 0.0);
    node.run(2 * SWEEP);
    node.load(WEB, 0.5, 0.5);
    node.load(JOB, 0.5, 0.5);
    assert!(node.ticks_until(throttles_job) <= 4);
}

#[test]
fn one_long_wait_is_not_lasting_harm_however_long_ago_the_last_reading_was() {
    for (victim, phase) in [WEB, SLEEPER].into_iter().flat_map(|id| (0..6).map(move |n| (id, n))) {
        let mut node = Node::settled(true);
        node.run(phase * 3);
        node.load(victim, 0.05, 0.95);
        node.run(1);
        node.load(victim, 0.25, 0.0);
        node.run(SWEEP);
        assert!(!node.has_contention(), "{victim} at {phase}");
        assert!(node.readings(victim) >= 2, "it was seen");
    }
}

#[test]
fn a_pause_of_the_machine_that_the_kernel_counts_as_a_wait_is_no_harm() {
    const PAUSE: Duration = Duration::from_secs(30);
    for (victim, phase) in [WEB, SLEEPER].into_iter().flat_map(|id| (0..6).map(move |n| (id, n))) {
        let mut node = Node::settled(true);
        node.run(phase * 3);
        node.loads.get_mut(victim).unwrap().total.1 += PAUSE.as_micros() as u64;
        node.write(victim);
        node.source.clock.stopped_at = Some(node.source.now() + PAUSE);
        node.run(SWEEP);
        assert!(!node.has_contention(), "{victim} at {phase}");
    }
}

#[test]
fn a_process_that_joins_the_parent_of_revocable_work_inside_production_is_news() {
    let fixture = Fixture::new(true);
    fixture.populate("prod/web/app", 10);
    fixture.populate("prod/web/batch/job", 11);
    let mut source = CgroupSource::over(&fixture, &["prod/*"], &["prod/web/batch/*"]);
    source.sample();
    source.sample();
    let before = source.revision();
    fixture.set("prod/web/batch", "cgroup.procs", "12");
    source.sample();
    assert_ne!(source.revision(), before);
}

#[test]
fn victim_and_suspect_are_in_every_sample_until_well_after_the_release() {
    let mut node = Node::under(&["ladder.blame=busy"], true, 0);
    node.load(SLEEPER, 0.5, 0.5);
    node.load(JOB, 0.5, 0.5);
    node.ticks_until(throttles_job);
    node.run(1);
    node.load(SLEEPER, 0.0, 0.0);
    node.load(JOB, 0.0, 0.0);
    let ticks = node.ticks_until(
        |event| matches!(event, Event::Correction(it) if it.action == Action::Release),
    );
    assert!(ticks > 10 * SWEEP);
    assert_eq!([SLEEPER, JOB].map(|id| node.readings(id)), [ticks; 2]);
    assert!(node.readings(WEB) < ticks / 20, "a bystander is not");
    node.run(14 * SWEEP);
    node.run(10 * SWEEP);
    assert_eq!([SLEEPER, JOB].map(|id| node.readings(id)), [1, 1]);
}

#[test]
fn an_audit_reads_the_busy_in_every_sample_and_calm_returns_soon_after() {
    let mut node = Node::settled(true);
    node.load(WEB, 0.5, 0.0);
    node.load(JOB, 0.5, 0.0);
    node.ticks_until(|event| matches!(event, Event::Correction(it) if it.probe));
    node.run(3);
    assert_eq!([WEB, JOB, SLEEPER].map(|id| node.readings(id)), [3, 3, 0]);
    node.run(40 * SWEEP);
    assert!(node.readings(WEB) < 20 * SWEEP, "{}", node.readings(WEB));
}

#[test]
fn one_that_gets_no_cpu_at_all_is_found_by_the_next_sweep_or_in_its_turn_among_many() {
    for (more, sweeps) in [(0, 1), (100, 4)] {
        let mut node = Node::crowded(true, more);
        node.load(SLEEPER, 0.0, 1.0);
        let ticks = node.ticks_until(|event| matches!(event, Event::Contention(_)));
        assert!(ticks <= sweeps * SWEEP + 3, "{ticks} beside {more}");
    }
}

#[test]
fn a_parent_that_cannot_be_read_or_is_stuck_hides_nobody() {
    for is_stuck in [false, true] {
        let mut node = Node::settled(true);
        node.has_honest_parents = false;
        if !is_stuck {
            node.fixture.set("prod", "cpu.stat", "");
        }
        node.load(SLEEPER, 0.1, 0.0);
        node.run(8);
        assert!(node.readings(SLEEPER) >= 2, "stuck: {is_stuck}");
    }
}

#[test]
fn an_idle_executor_that_cannot_be_read_has_no_value_and_is_not_idle() {
    let mut node = Node::settled(true);
    node.fixture.set(SLEEPER, "cpu.stat", "");
    node.run(10 * SWEEP);
    node.run(5);
    let readings: Vec<_> = node.samples.iter().flat_map(|it| &it.readings).collect();
    assert_eq!(readings.iter().filter(|it| it.cpu_time.is_none()).count(), 5);
}

#[test]
fn an_idle_executor_departs_with_its_processes() {
    for (is_v2, most_sweeps) in [(true, 1), (false, 10)] {
        let mut node = Node::settled(is_v2);
        // A write through another name is not told to a watcher of the directory, as an exit is not.
        let other_name = node.fixture.proc().join("procs");
        std::fs::hard_link(node.fixture.path(SLEEPER).join("cgroup.procs"), &other_name).unwrap();
        std::fs::write(other_name, "").unwrap();
        if is_v2 {
            node.fixture.set(SLEEPER, "cgroup.events", "populated 0");
        }
        let ticks = node.ticks_until(|event| matches!(event, Event::Departure(_)));
        assert!(ticks <= most_sweeps * SWEEP, "{ticks}");
    }
}

#[test]
fn a_new_quota_is_known_before_its_first_stall_with_or_without_inotify() {
    for is_watched in [true, false] {
        let mut node = Node::settled(true);
        if !is_watched {
            node.source.changes.inotify = Inotify::unavailable();
            node.source.dirty.altered.insert(WEB.into());
            node.run(2);
        }
        node.fixture.set("prod", "cpu.max", "20000 100000");
        node.load(WEB, 0.2, 0.8);
        node.run(2);
        let last = node.samples.last().unwrap().readings.last().unwrap();
        assert_eq!(last.quota_period, Some(Nanos(100_000_000)), "heard: {is_watched}");
    }
}

#[test]
fn a_lead_in_takes_the_arrivals_and_departures_along() {
    let mut node = Node::settled(true);
    node.fixture.remove("batch/other");
    node.loads.remove("batch/other");
    node.fixture.populate("batch/new", 30);
    node.load(WEB, 0.5, 0.5);
    node.run(2);
    let counts = |sample: &Sample| (sample.departures.len(), sample.arrivals.len());
    assert_eq!(node.samples.iter().map(counts).collect::<Vec<_>>(), [(1, 1), (0, 0)]);
}

#[test]
fn one_with_values_from_elsewhere_is_in_every_sample() {
    let mut node = Node::settled(true);
    let slot = node.source.members.named(SLEEPER).unwrap().slot;
    node.source.clock.stopped_at = Some(node.source.now() + INTERVAL);
    let mut sample = node.source.sample();
    (0..2).for_each(|_| node.source.include(slot, &mut sample));
    assert_eq!(sample.readings.iter().map(|it| it.slot).collect::<Vec<_>>(), [slot]);
    node.is_resting = node.source.may_rest();
    node.run(5 * SWEEP);
    assert_eq!(node.readings(SLEEPER), 5 * SWEEP);
}

#[test]
fn a_cgroup_that_is_removed_leaves_no_subscription() {
    let mut node = Node::settled(true);
    let before = node.source.changes.subscriptions();
    node.fixture.populate("batch/new/inner", 30);
    node.run(2);
    assert_eq!(node.source.changes.subscriptions(), before + 3);
    node.fixture.remove("batch/new");
    node.run(2);
    assert_eq!(node.source.changes.subscriptions(), before);
}
