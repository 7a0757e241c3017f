//! The live source over fixture trees.

use std::time::Duration;

use super::*;
use crate::linux::fixture::Fixture;
use crate::model::{Bytes, Cpus, Nanos};

pub(crate) fn arrivals(sample: &Sample) -> Vec<(&str, Class)> {
    let executors = sample.arrivals.iter().map(|arrival| &arrival.executor);
    executors.map(|executor| (executor.id.executor_id(), executor.class)).collect()
}

#[test]
fn executors_come_and_go_with_their_processes_on_both_versions() {
    for is_v2 in [false, true] {
        let fixture = Fixture::new(is_v2);
        fixture.populate("prod/web/worker", 10);
        fixture.create("batch/job");
        let mut source = CgroupSource::over(&fixture, &["prod/**"], &["batch/*"]);
        assert_eq!(arrivals(&source.sample()), [("prod/web", Class::Production)]);
        fixture.populate("batch/job", 11);
        assert_eq!(arrivals(&source.sample()), [("batch/job", Class::Revocable)]);
        std::fs::write(fixture.path("batch/job/cgroup.procs"), "").unwrap();
        fixture.set("batch/job", "cgroup.events", "populated 0");
        assert_eq!(source.sample().departures, [Slot(1)]);
    }
}

#[test]
fn a_new_job_is_seen_between_sweeps() {
    let fixture = Fixture::new(true);
    fixture.create("batch");
    let mut source = CgroupSource::over(&fixture, &[], &["batch/*"]);
    source.settings.sweep_interval = Duration::from_secs(3600);
    source.sample();
    fixture.populate("batch/job", 11);
    let sample = source.sample();
    assert_eq!((arrivals(&sample).len(), sample.node), (1, None));
}

#[test]
fn a_recreated_cgroup_is_a_new_executor() {
    let fixture = Fixture::new(true);
    fixture.populate("batch/job", 11);
    let mut source = CgroupSource::over(&fixture, &[], &["batch/*"]);
    source.sample();
    fixture.remove("batch/job");
    fixture.populate("batch/job", 12);
    let sample = source.sample();
    assert_eq!((sample.departures.len(), sample.arrivals.len()), (1, 1));
}

#[test]
fn what_must_never_be_a_target_is_not_revocable() {
    let fixture = Fixture::new(true);
    let ids = "both holder/job sidecar/inner init system.slice/a.service user.slice plain";
    (10..).zip(ids.split(' ')).for_each(|(pid, id)| fixture.populate(id, pid));
    fixture.create("holder/web");
    fixture.place("self", "sidecar/inner");
    fixture.place("1", "init");
    let mut source = CgroupSource::over(&fixture, &["both", "*/web"], &["*", "system.slice/*"]);
    let expected = [
        ("both", Class::Production),
        ("plain", Class::Revocable),
        ("system.slice/a.service", Class::Revocable),
    ];
    assert_eq!(arrivals(&source.sample()), expected);
    fixture.create("plain/web");
    assert_eq!(source.sample().departures, [Slot(1)], "production is about to start inside it");
}

#[test]
fn the_allocation_is_the_owners_setting_and_never_ours() {
    let fixture = Fixture::new(true);
    fixture.populate("job", 11);
    let mut source = CgroupSource::over(&fixture, &[], &["job"]);
    let after = |source: &mut CgroupSource, file, value| {
        fixture.set("job", file, value);
        source.sample().readings[0].allocation.unwrap().0
    };
    assert_eq!(after(&mut source, "cpu.max", "max 100000"), 1.0);
    assert_eq!(after(&mut source, "cpu.max", "400000 100000"), 4.0);
    assert_eq!(after(&mut source, "cpu.max", "max 100000"), 1.0);
    assert_eq!(after(&mut source, "cpu.weight", "250"), 2.5);
    source.set_restrained(|_| true);
    assert_eq!(after(&mut source, "cpu.max", "1000 100000"), 2.5);
    source.allocations.push(AllocationRule {
        executor: "j*".parse().unwrap(),
        cpus: crate::pipeline::Positive(7.0),
    });
    assert_eq!(after(&mut source, "cpu.max", "1000 100000"), 7.0);
}

#[test]
fn a_quota_is_the_allocation_whatever_the_weight() {
    for (is_v2, quota, weight) in [
        (true, ("cpu.max", "600000 100000"), ("cpu.weight", "235")),
        (true, ("cpu.max", "600000 100000"), ("cpu.weight", "900")),
        (false, ("cpu.cfs_quota_us", "600000"), ("cpu.shares", "512")),
    ] {
        let fixture = Fixture::new(is_v2);
        fixture.populate("job", 11);
        [quota, weight].into_iter().for_each(|(file, value)| fixture.set("job", file, value));
        let sample = CgroupSource::over(&fixture, &[], &["job"]).sample();
        assert_eq!(sample.readings[0].allocation, Some(Cpus(6.0)), "{weight:?}");
    }
}

#[test]
fn following_the_changes_finds_what_walking_the_whole_tree_does() {
    let globs: [&[&str]; 2] = [&["**/web", "a/b"], &["*", "*/*/job", "b/**"]];
    let fixture = Fixture::new(true);
    let mut source = CgroupSource::over(&fixture, globs[0], globs[1]);
    let mut random = fastrand::Rng::with_seed(1);
    for pid in 10..200 {
        let mut name = || ["a", "a-1", "b", "web", "job"][random.usize(..5)];
        let id = [name(), name(), name()][..random.usize(1..=3)].join("/");
        match fixture.path(&id).exists() {
            true => fixture.remove(&id),
            false => fixture.populate(&id, pid),
        }
        let mut fresh = CgroupSource::over(&fixture, globs[0], globs[1]);
        let [followed, walked] = [&mut source, &mut fresh].map(|source| {
            source.sample();
            let members: BTreeSet<_> = source.ids().collect();
            (&source.scan.candidates, &source.scan.shielded, members)
        });
        assert_eq!(followed, walked, "after {id}");
    }
}

#[test]
fn throttling_by_an_ancestor_or_a_descendant_counts() {
    let fixture = Fixture::new(true);
    fixture.populate("prod/web/worker", 10);
    fixture.set("prod", "cpu.max", "50000 100000");
    fixture.set("prod/web/worker", "cpu.max", "50000 250000");
    let mut source = CgroupSource::over(&fixture, &["prod/*"], &[]);
    source.sample();
    fixture.set("prod", "cpu.stat", "nr_throttled 1\nthrottled_usec 30");
    fixture.set("prod/web/worker", "cpu.stat", "nr_throttled 2\nthrottled_usec 12");
    let reading = source.sample().readings.remove(0);
    assert_eq!((reading.throttled_time, reading.throttled_periods), (Some(Nanos(42_000)), Some(3)));
    assert_eq!(reading.quota_period, Some(Nanos(250_000_000)));
}

#[test]
fn page_cache_is_not_freed_by_a_kill_whether_clean_or_dirty() {
    let fixture = Fixture::new(true);
    fixture.populate("job", 11);
    fixture.set("job", "memory.current", "1000");
    let stat = "active_file 300\ninactive_file 600\nfile_dirty 40\nfile_writeback 10";
    fixture.set("job", "memory.stat", stat);
    let sample = CgroupSource::over(&fixture, &[], &["job"]).sample();
    assert_eq!(sample.readings[0].memory, Some(Bytes(100)));
}

#[test]
fn a_column_of_the_nodes_times_that_cannot_be_right_is_left_out() {
    // Ticks each second, beside 600 busy and 200 idle ones.
    for (iowait, steal, used) in [
        (0, -900_000_000, 6.0),
        (0, 900_000_000, 6.0),
        (-500, 0, 6.0),
        (-50, 0, 6.0),
        (200, 0, 4.8),
        (0, 200, 6.4),
    ] {
        let fixture = Fixture::new(true);
        fixture.populate("web", 10);
        let mut source = CgroupSource::over(&fixture, &["web"], &[]);
        let mut pipeline = crate::config::Config::preset("default").unwrap().into_pipeline();
        let ticks = [0i64, 1, 2].map(|second| {
            let (busy, idle) = (600 * second, 200 * second);
            let [iowait, steal] = [iowait, steal].map(|rate| 9_000_000_000 + rate * second);
            let cpus: String = (0..8).map(|cpu| format!("cpu{cpu} 0 0 0 0\n")).collect();
            let all = format!("cpu {busy} 0 0 {idle} {iowait} 0 0 {steal}");
            fixture.set_proc("stat", &format!("{all}\n{cpus}ctxt 0\nbtime 0\nprocesses 0"));
            source.clock.stopped_at = Some(Time::from_secs(100.0 + second as f64));
            let tick = pipeline.step(&source.sample()).unwrap();
            let usage = tick.node_signals().find(|(name, _)| *name == "node_cpu_usage");
            (usage.map(|(_, cpus)| cpus), tick.estimate())
        });
        let (usage, offer) = ticks[2];
        approx::assert_relative_eq!(usage.unwrap(), used, epsilon = 1e-9);
        approx::assert_abs_diff_eq!(offer.unwrap().0, (5.6 - used).max(0.0), epsilon = 1e-3);
    }
}

#[test]
fn an_empty_or_cut_file_gives_no_value_and_no_departure() {
    let fixture = Fixture::new(true);
    fixture.populate("web", 10);
    let mut source = CgroupSource::over(&fixture, &["web"], &[]);
    assert_eq!(source.sample().readings[0].cpu_time, Some(Nanos(0)));
    for text in ["", "usage_usec 12", "some avg10=0.00 total=1"] {
        for file in ["cpu.stat", "cpu.pressure", "cgroup.events"] {
            std::fs::write(fixture.path("web").join(file), text).unwrap();
        }
        let sample = source.sample();
        let reading = &sample.readings[0];
        assert_eq!((reading.cpu_time, reading.cpu_pressure), (None, None), "{text:?}");
        assert_eq!(sample.departures, []);
    }
}
