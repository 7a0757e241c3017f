//! `cpu_stall` on the real scheduler, and what reading it does to the kernel's pressure figures.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;

use crate::case::cases;
use crate::rig::{Pinned, Quota, Sandbox, Workload};
use crate::sensing::{Observer, cpus};

cases![
    AnySize: a_starved_service_reads_the_same_on_two_cpus_and_on_all,
    Host: twenty_busy_threads_are_denied_what_one_would_be_and_nothing_by_each_other,
    Host: a_service_that_is_starved_on_one_of_its_cpus_is_denied_only_that_part,
    Host: a_pool_of_a_thousand_light_threads_is_starved_only_by_others,
    Host: a_services_short_lived_children_are_not_others,
    Host: the_containers_of_a_pod_are_not_others_to_each_other,
    HostV1: nor_are_they_without_pressure_files,
    Host: a_container_at_its_own_quota_hides_no_other_of_its_pod,
    Host: a_wait_for_the_sidecar_itself_is_no_stall,
    Host: a_wait_that_outlasts_several_samples_is_seen_while_it_lasts,
    Host: a_watched_service_keeps_nine_tenths_of_its_twins_pressure,
];

const SPIN: Workload = Workload::Spin { threads: 1 };
const EVERY_SAMPLE: &str = "source.calm_below=0";
const QUICK_SWEEPS: &str = "source.sweep_interval=400ms";

#[track_caller]
fn assert_near(stall: Option<f64>, truth: f64) {
    assert!(stall.is_some_and(|stall| (stall - truth).abs() <= 0.1), "{stall:?} is not {truth}");
}

/// A service and a hog of the same weight are moved together, round so many CPUs. Gives the service's
/// stall, whether it was reported, and what its pressure file makes of it.
fn starved_while_wandering(cpus: usize) -> (f64, bool, f64) {
    let sandbox = Sandbox::new();
    let work = || Workload::DutyCycle { busy_ms: 3_600_000, sleep_ms: 0 };
    let pair = ["prod/web", "batch/job"]
        .map(|name| Pid::from_raw(sandbox.start(name, work()).pid().cast_signed()));
    let (id, is_over) = (sandbox.id("prod/web"), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            let rest = Instant::now() + Duration::from_secs(200);
            for cpu in (0..cpus)
                .cycle()
                .take_while(|_| !is_over.load(Ordering::Relaxed) && Instant::now() < rest)
            {
                let mut only = CpuSet::new();
                only.set(cpu).unwrap();
                pair.iter().for_each(|pid| sched_setaffinity(*pid, &only).unwrap());
                sleep(Duration::from_millis(40));
            }
        });
        let observer = Observer::start(&sandbox, &[EVERY_SAMPLE]);
        observer.await_sweeps(3);
        let [stall] = observer.stalls([id.clone()]);
        let (before, began) = (pressure_us(&sandbox, "prod/web"), Instant::now());
        sleep(Duration::from_millis(40 * cpus as u64));
        let pressure =
            (pressure_us(&sandbox, "prod/web") - before) / began.elapsed().as_micros() as f64;
        is_over.store(true, Ordering::Relaxed);
        (stall.unwrap(), observer.has_reported(&id), pressure)
    })
}

fn pressure_us(sandbox: &Sandbox, name: &str) -> f64 {
    let text = fs::read_to_string(sandbox.cgroup(name).unified_dir().join("cpu.pressure")).unwrap();
    text.lines().next().unwrap().rsplit('=').next().unwrap().parse().unwrap()
}

fn a_starved_service_reads_the_same_on_two_cpus_and_on_all() {
    let mut sizes = vec![2, cpus()];
    sizes.dedup();
    let stalls = sizes.into_iter().map(|cpus| {
        let (stall, is_reported, pressure) = starved_while_wandering(cpus);
        println!("on {cpus} CPUs: cpu_stall {stall:.3}, pressure {pressure:.3}");
        assert!(is_reported && (0.4..0.6).contains(&stall));
        stall
    });
    let stalls = Vec::from_iter(stalls);
    assert!((stalls[stalls.len() - 1] / stalls[0] - 1.0).abs() <= 0.25);
}

/// The stall of `prod/web` alone, where it must not be reported, and beside a hog on CPU 1, where it must.
fn beside_a_hog(sandbox: &Sandbox) -> Option<f64> {
    let id = sandbox.id("prod/web");
    let stall = || {
        let observer = Observer::start(sandbox, &[QUICK_SWEEPS]);
        observer.await_sweeps(4);
        (observer.stalls([id.clone()])[0], observer.has_reported(&id))
    };
    let alone = stall();
    sandbox.start_on(1, "batch/job", SPIN);
    let beside = stall();
    println!("alone {alone:?}, beside a hog {beside:?}");
    assert!(alone.0.is_some_and(|stall| stall < 0.05) && !alone.1 && beside.1);
    beside.0
}

fn twenty_busy_threads_are_denied_what_one_would_be_and_nothing_by_each_other() {
    let (_out_of_the_way, sandbox) = (Pinned::to(0), Sandbox::new());
    sandbox.start_on(1, "prod/web", Workload::Spin { threads: 20 });
    assert_near(beside_a_hog(&sandbox), 0.5);
}

fn a_service_that_is_starved_on_one_of_its_cpus_is_denied_only_that_part() {
    let (_out_of_the_way, sandbox) = (Pinned::to(0), Sandbox::new());
    sandbox.start_on(0, "prod/web", SPIN);
    sandbox.start_on(1, "prod/web", SPIN);
    // Its weight is split between the two CPUs, so on the second the hog gets two thirds.
    assert_near(beside_a_hog(&sandbox), 1.0 / 3.0);
}

fn a_pool_of_a_thousand_light_threads_is_starved_only_by_others() {
    let (_out_of_the_way, sandbox) = (Pinned::to(0), Sandbox::new());
    sandbox.start_on(1, "prod/web", Workload::Service { threads: 1000, mean_gap_ms: 200 });
    assert!(beside_a_hog(&sandbox) > Some(0.2));
}

fn a_services_short_lived_children_are_not_others() {
    let (_out_of_the_way, sandbox) = (Pinned::to(0), Sandbox::new());
    sandbox.start_on(1, "prod/web", SPIN);
    sandbox.start_on(1, "prod/web", Workload::Fork);
    assert_near(beside_a_hog(&sandbox), 0.5);
}

fn a_container_at_its_own_quota_hides_no_other_of_its_pod() {
    let (_out_of_the_way, sandbox) = (Pinned::to(0), Sandbox::new());
    sandbox.start_on(1, "prod/web/app", SPIN);
    sandbox.start_on(0, "prod/web/logger", SPIN);
    sandbox.cgroup("prod/web/logger").set_quota(Quota::of_cpus(0.05));
    assert_near(beside_a_hog(&sandbox), 0.5);
}

fn the_containers_of_a_pod_are_not_others_to_each_other() {
    assert_siblings_are_left_out(Sandbox::new());
}

fn nor_are_they_without_pressure_files() {
    assert_siblings_are_left_out(Sandbox::v1_only());
}

fn assert_siblings_are_left_out(sandbox: Sandbox) {
    let _out_of_the_way = Pinned::to(0);
    for name in ["prod/web/app", "prod/web/proxy"] {
        sandbox.start_on(1, name, SPIN);
        sandbox.cgroup(name).set_quota(Quota::of_cpus(2.0));
    }
    assert_near(beside_a_hog(&sandbox), 0.5);
}

fn a_wait_for_the_sidecar_itself_is_no_stall() {
    let (_out_of_the_way, sandbox) = (Pinned::to(1), Sandbox::new());
    sandbox.start_on(0, "prod/web", SPIN);
    (0..20).for_each(|number| drop(sandbox.start(&format!("prod/{number}"), Workload::Sleep)));
    let observer = Observer::start(&sandbox, &[EVERY_SAMPLE, QUICK_SWEEPS, "source.interval=10ms"]);
    observer.await_sweeps(1);
    let (before, began) = (pressure_us(&sandbox, "prod/web"), Instant::now());
    observer.await_sweeps(3);
    let waited = (pressure_us(&sandbox, "prod/web") - before) / began.elapsed().as_micros() as f64;
    let [stall] = observer.stalls([sandbox.id("prod/web")]);
    println!("it waited for {waited:.3} of the time, and its stall is {stall:?}");
    assert!(waited > 0.01 && stall.is_some_and(|stall| stall < waited / 2.0));
}

fn a_wait_that_outlasts_several_samples_is_seen_while_it_lasts() {
    let (_out_of_the_way, sandbox) = (Pinned::to(0), Sandbox::new());
    sandbox.start_on(1, "prod/web", SPIN);
    sandbox.create("batch").set_weight(sandbox.cgroup("prod").weight() * 100);
    sandbox.start_on(1, "batch/job", SPIN);
    let observer = Observer::start(&sandbox, &[QUICK_SWEEPS]);
    observer.await_sweeps(4);
    let id = sandbox.id("prod/web");
    let [stall] = observer.stalls([id.clone()]);
    assert!(observer.has_reported(&id) && stall > Some(0.8), "{stall:?}");
}

fn a_watched_service_keeps_nine_tenths_of_its_twins_pressure() {
    let (_out_of_the_way, sandbox) = (Pinned::to(0), Sandbox::new());
    let names = |group: &'static str| (0..8).map(move |number| format!("{group}/{number}"));
    let groups = ["prod", "twin", "polled"];
    for name in groups.into_iter().flat_map(names) {
        sandbox.start_on(1, &name, Workload::Service { threads: 1, mean_gap_ms: 10 });
    }
    let observer = Observer::start(&sandbox, &[]);
    observer.await_sweeps(1);
    let total = |group| names(group).map(|name| pressure_us(&sandbox, &name)).sum::<f64>();
    let before = groups.map(total);
    // The kernel's own periods last 2 s, and one that is split or unlucky must not decide.
    for _ in 0..400 {
        total("polled");
        sleep(Duration::from_millis(40));
    }
    let [watched, twin, polled] = [0, 1, 2].map(|index| total(groups[index]) - before[index]);
    println!(
        "of the twins' pressure, the watched show {:.2} and the polled {:.2}",
        watched / twin,
        polled / twin
    );
    assert!(watched >= 0.9 * twin && polled < 0.7 * twin);
}
