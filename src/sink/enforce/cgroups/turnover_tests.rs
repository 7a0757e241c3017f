//! Partial rounds over fixture trees: what they leave out, and that they miss nothing.

use std::fs;
use std::time::Duration;

use super::tests::{Rig, throttle};
use crate::model::{Action, Status};
use crate::sink::Sink;
use crate::sink::enforce::{Enforce, Reprieve};

#[test]
fn a_round_for_one_job_reads_only_the_demotions_that_were_touched_until_the_next_review() {
    let (mut rig, others) = (Rig::new(true), ["tier/batch/job-1", "tier/batch/job-2"]);
    (20..).zip(others).for_each(|(pid, id)| rig.fixture.populate(id, pid));
    rig.fixture.populate("tier/batch/db", 30);
    // A write through another name is not told to a watcher of the directory.
    let unheard = rig.fixture.proc().join("idle");
    fs::hard_link(rig.fixture.path(others[0]).join("cpu.idle"), &unheard).unwrap();
    (0..2).for_each(|_| drop(rig.ask(&[Action::Demote])));
    fs::write(unheard, "0\n").unwrap();
    rig.fixture.set(others[1], "cpu.idle", "0");
    rig.enforcer.reprieves.insert("tier/batch/job".into(), Reprieve::Called);
    assert_eq!(rig.statuses(&[Action::Demote]), [Status::Reapplied]);
    assert_eq!(others.map(|id| rig.fixture.get(id, "cpu.idle")), ["0", "1"]);
    rig.pass(Duration::from_secs(10));
    assert_eq!(rig.statuses(&[Action::Demote]), [Status::Reapplied]);
    assert_eq!(others.map(|id| rig.fixture.get(id, "cpu.idle")), ["1", "1"]);
}

#[test]
fn a_short_job_takes_as_many_allocations_beside_many_demoted_ones_as_beside_few() {
    let [few, many] = [10, 100].map(|idle| {
        let mut rig = Rig::new(true);
        (0..idle).for_each(|n| rig.fixture.populate(&format!("tier/batch/job-{n}"), 100 + n));
        rig.ask(&[Action::Demote]);
        rig.ask(&[Action::Demote]);
        let mut count = 0;
        let mut step = |rig: &mut Rig| {
            let mut sample = rig.sample();
            rig.enforcer.report(&mut sample);
            let tick = rig.pipeline.step(&sample).unwrap();
            let enforce = || rig.enforcer.emit(&tick).unwrap();
            count += allocation_counter::measure(enforce).count_total;
            sample.results.iter().map(|result| result.status).collect::<Vec<_>>()
        };
        rig.fixture.populate("tier/batch/job-short", 99);
        assert_eq!([step(&mut rig), step(&mut rig)].concat(), [Status::Done]);
        rig.fixture.remove("tier/batch/job-short");
        assert_eq!([step(&mut rig), step(&mut rig)].concat(), []);
        assert_eq!(rig.idle(), ["tier"]);
        count
    });
    assert!(many < few + few / 10, "{many} against {few}");
}

#[test]
fn a_throttle_and_its_release_read_no_other_jobs_demotion() {
    let [few, many] = [10, 100].map(|idle| {
        let mut rig = Rig::new(true);
        rig.fixture.populate("tier/batch/db", 30);
        (0..idle).for_each(|n| rig.fixture.populate(&format!("tier/batch/job-{n}"), 100 + n));
        (0..2).for_each(|_| drop(rig.ask(&[Action::Demote])));
        rig.script.aim_at("tier/batch/job");
        let mut count = 0;
        for (actions, quota) in [(&[throttle(0.1)][..], "10000 100000"), (&[], "max 100000")] {
            rig.script.ask(&[&[Action::Demote], actions].concat());
            let sample = rig.sample();
            let tick = rig.pipeline.step(&sample).unwrap();
            count += allocation_counter::measure(|| rig.enforcer.emit(&tick).unwrap()).count_total;
            assert_eq!(rig.job("cpu.max"), quota);
        }
        count
    });
    assert!(many < few + few / 2, "{many} against {few}");
}

#[test]
fn a_shared_demotion_is_back_as_soon_as_a_stopping_job_has_gone() {
    let mut rig = Rig::new(true);
    rig.fixture.populate("tier/batch/job-2", 20);
    rig.ask(&[Action::Demote]);
    rig.enforcer.reprieves.insert("tier/batch/job-2".into(), Reprieve::Stopping);
    rig.ask(&[Action::Demote]);
    assert_eq!(rig.idle(), ["tier/batch/job"]);
    rig.fixture.remove("tier/batch/job-2");
    rig.ask(&[Action::Demote]);
    assert_eq!(rig.idle(), ["tier"]);
}

#[test]
fn following_jobs_and_their_limits_as_they_come_and_go_leaves_what_a_whole_round_does() {
    let mut rig = Rig::new(true);
    let names = ["batch/job", "batch/job-2", "batch/job-3", "batch/job-2/db", "batch/db", "other"];
    let mut random = fastrand::Rng::with_seed(1);
    for pid in 100..400 {
        let id = format!("tier/{}", names[random.usize(..names.len())]);
        match (rig.fixture.path(&id).exists(), random.bool()) {
            (true, true) if rig.fixture.get(&id, "cgroup.procs").parse::<i32>().is_ok() => {
                fs::write(rig.fixture.path(&id).join("cgroup.procs"), "").unwrap();
                rig.fixture.set(&id, "cgroup.events", "populated 0");
            }
            (true, _) => rig.fixture.remove(&id),
            (false, _) if id.contains("job") => rig.fixture.populate(&id, pid),
            (false, _) => rig.fixture.create(&id),
        }
        let limits: [&[_]; 4] = [&[], &[throttle(0.1)], &[throttle(0.2)], &[Action::Freeze]];
        rig.pass(Duration::from_millis(200));
        rig.enforcer.reprieves.clear();
        let stopping = (random.u8(..4) == 0).then(|| format!("tier/{}", names[random.usize(..3)]));
        rig.enforcer.reprieves.extend(stopping.map(|id| (id, Reprieve::Stopping)));
        rig.ask(&[&[Action::Demote], limits[random.usize(..limits.len())]].concat());
        let held = |rig: &Rig| rig.enforcer.isolation.files.in_force().cloned().collect::<Vec<_>>();
        let followed = (held(&rig), rig.enforcer.isolation.in_force.clone());
        rig.enforcer.apply_limits(&rig.pipeline.last_tick());
        assert_eq!(followed, (held(&rig), rig.enforcer.isolation.in_force.clone()), "after {id}");
    }
}
