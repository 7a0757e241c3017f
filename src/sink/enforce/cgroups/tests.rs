//! The enforcer over fixture trees. The kernel's own rules, and kills, are in the system suite.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use super::*;
use crate::config::Config;
use crate::linux::fixture::Fixture;
use crate::model::{Command, Cpus, Event, Outcome, Sample, Status, Time};
use crate::pipeline::{Pipeline, Settings};
use crate::sink::Sink;
use crate::sink::enforce::{DemoteWith, Enforce, EnforceSettings, Enforcer};
use crate::sink::testing::Script;
use crate::source::cgroups::CgroupSource;
use crate::trace::ConfigText;

pub(super) struct Rig {
    pub(super) pipeline: Pipeline,
    pub(super) enforcer: Enforcer<CgroupLimits>,
    pub(super) script: Script,
    now: Time,
    /// Outlives the enforcer, which undoes its limits when it is dropped.
    pub(super) fixture: Fixture,
}

fn files(fixture: &Fixture) -> Result<LimitFiles, crate::linux::FileError> {
    LimitFiles::open(Journal::new(&fixture.state_dir(), fixture.host().boot_id()))
}

pub(super) fn throttle(cpus: f64) -> Action {
    Action::Throttle { cpus: Cpus(cpus) }
}

impl Rig {
    /// Production `prod/web` and revocable `tier/batch/job`.
    pub(super) fn new(is_v2: bool) -> Self {
        let fixture = Fixture::new(is_v2);
        fixture.populate("prod/web", 10);
        fixture.populate("tier/batch/job", 11);
        fs::create_dir(fixture.state_dir()).unwrap();
        let source = CgroupSource::over(&fixture, &["prod/*", "tier/**/db"], &["tier/batch/job*"]);
        let limits = CgroupLimits::new(source, files(&fixture).unwrap(), DemoteWith::Idle);
        let (script, enforcer) =
            (Script::default(), Enforcer::new(Settings::defaults().unwrap(), limits));
        Self { pipeline: script.pipeline(), enforcer, script, now: Time::default(), fixture }
    }

    pub(super) fn pass(&mut self, span: Duration) {
        self.now = self.now + span;
    }

    pub(super) fn sample(&mut self) -> Sample {
        self.now = self.now + Duration::from_millis(10);
        Sample { time: self.now, ..self.enforcer.isolation.source.sample() }
    }

    /// Takes two samples, so that the second has the results of the first.
    pub(super) fn ask(&mut self, actions: &[Action]) -> Vec<Outcome> {
        self.script.ask(actions);
        let mut outcomes = Vec::new();
        for _ in 0..2 {
            let mut sample = self.sample();
            self.enforcer.report(&mut sample);
            let tick = self.pipeline.step(&sample).unwrap();
            outcomes.extend(tick.events().iter().filter_map(|event| {
                if let Event::Outcome(outcome) = event { Some(outcome.clone()) } else { None }
            }));
            self.enforcer.emit(&tick).unwrap();
        }
        outcomes
    }

    pub(super) fn statuses(&mut self, actions: &[Action]) -> Vec<Status> {
        self.ask(actions).iter().map(|outcome| outcome.status).collect()
    }

    pub(super) fn job(&self, file: &str) -> String {
        self.fixture.get("tier/batch/job", file)
    }

    pub(super) fn set_job(&self, file: &str, text: &str) {
        self.fixture.set("tier/batch/job", file, text);
    }

    pub(super) fn idle(&self) -> Vec<&str> {
        let is_idle = |id: &&str| self.fixture.get(id, "cpu.idle") == "1";
        ["tier", "tier/batch", "tier/batch/job"].into_iter().filter(is_idle).collect()
    }

    pub(super) fn journal(&self) -> PathBuf {
        self.fixture.state_dir().join("journal.json")
    }
}

#[test]
fn a_demotion_sits_as_high_as_nothing_else_is_beneath_it() {
    let mut rig = Rig::new(true);
    assert_eq!(rig.statuses(&[Action::Demote]), [Status::Done]);
    assert_eq!(rig.idle(), ["tier"]);
    rig.fixture.create("tier/unknown");
    rig.ask(&[Action::Demote]);
    assert_eq!(rig.idle(), ["tier/batch"]);
    rig.fixture.set("tier/batch", "cgroup.procs", "12");
    rig.ask(&[Action::Demote]);
    assert_eq!(rig.idle(), ["tier/batch/job"]);
    rig.ask(&[]);
    assert!(rig.idle().is_empty() && !rig.journal().exists());
}

#[test]
fn settled_limits_are_left_alone_until_the_kernel_tells_of_a_write() {
    let mut rig = Rig::new(true);
    (0..2).for_each(|_| drop(rig.ask(&[Action::Demote])));
    // A write through another name is not told to a watcher of the directory.
    let other_name = rig.fixture.proc().join("idle");
    fs::hard_link(rig.fixture.path("tier/cpu.idle"), &other_name).unwrap();
    fs::write(other_name, "0\n").unwrap();
    assert_eq!(rig.statuses(&[Action::Demote]), []);
    rig.fixture.set("tier", "cpu.idle", "0");
    assert_eq!(rig.statuses(&[Action::Demote]), [Status::Reapplied]);
}

#[test]
fn without_cpu_idle_the_lowest_weight_serves() {
    let mut rig = Rig::new(false);
    rig.fixture.set("tier", "cpu.shares", "512");
    rig.ask(&[Action::Demote]);
    assert_eq!(rig.fixture.get("tier", "cpu.shares"), "2");
    rig.ask(&[]);
    assert_eq!(rig.fixture.get("tier", "cpu.shares"), "512");
}

#[test]
fn a_throttle_keeps_the_owners_period_if_it_can_and_never_loosens_the_owners_quota() {
    let mut rig = Rig::new(true);
    rig.set_job("cpu.max", "10000 50000");
    let quotas = [0.1, 0.001, 0.5].map(|cpus| {
        assert_eq!(rig.statuses(&[throttle(cpus)]), [Status::Done]);
        rig.job("cpu.max")
    });
    assert_eq!(quotas, ["5000 50000", "1000 1000000", "10000 50000"]);
    assert!(!rig.journal().exists());
}

#[test]
fn a_short_period_follows_the_cap_and_the_owners_comes_back() {
    for (is_v2, owners) in [(true, "max"), (true, "90000"), (false, "-1"), (false, "90000")] {
        let mut rig = Rig::new(is_v2);
        rig.enforcer.settings.throttle_period = Some(EnforceSettings::SHORT_PERIOD);
        let owners_quota = format!("{owners} 100000");
        match is_v2 {
            true => rig.set_job("cpu.max", &owners_quota),
            false => rig.set_job("cpu.cfs_quota_us", owners),
        }
        let caps = [Some(0.01), Some(0.2), Some(0.14), Some(0.05), Some(0.01), Some(0.2), None];
        let quotas = caps.map(|cap| {
            assert_eq!(rig.statuses(&Vec::from_iter(cap.map(throttle))), [Status::Done]);
            match is_v2 {
                true => rig.job("cpu.max"),
                false => ["cpu.cfs_quota_us", "cpu.cfs_period_us"].map(|it| rig.job(it)).join(" "),
            }
        });
        let (least, most) = ("1000 100000", "2000 10000");
        assert_eq!(quotas, [least, most, "1400 10000", "1000 20000", least, most, &owners_quota]);
        assert!(!rig.journal().exists());
    }
}

#[test]
fn only_a_config_with_the_experiment_shortens_the_period_unasked() {
    let period = |preset, set: &[&str]| {
        let overrides = set.iter().map(|&it| it.into()).collect();
        let text = ConfigText { overrides, ..crate::config::preset(preset).unwrap() };
        Config::from_text(text)
            .map(|it| it.settings.enforce.throttle_period.map(|it| it.as_millis()))
    };
    for (name, _) in crate::config::PRESETS {
        assert_eq!(period(name, &[]).unwrap(), (*name == "default").then_some(10), "{name}");
    }
    assert_eq!(period("default", &["ladder.blame=busy"]).unwrap(), None);
    assert_eq!(period("default", &["enforce.throttle_period=1s"]).unwrap(), Some(1000));
    assert_eq!(period("koordlet", &["enforce.throttle_period=20ms"]).unwrap(), Some(20));
    assert!(period("default", &["enforce.throttle_period=2s"]).is_err());
}

#[test]
fn a_freeze_that_is_released_before_it_is_complete_is_no_failure_and_leaves_nothing() {
    for after in [&[Action::Demote][..], &[Action::Demote, throttle(0.2)]] {
        let mut rig = Rig::new(true);
        rig.ask(after);
        let held = |rig: &Rig| rig.enforcer.status().limits;
        let before = held(&rig);
        for _ in 0..3 {
            assert_eq!(rig.statuses(&[Action::Demote, Action::Freeze]), []);
            assert_eq!(rig.statuses(after), [Status::Done]);
            assert_eq!((held(&rig), rig.job("cgroup.freeze")), (before.clone(), "0".into()));
        }
        assert_eq!(rig.idle(), ["tier"]);
    }
}

#[test]
fn what_the_watcher_has_undone_in_the_middle_of_a_sample_is_not_put_down_to_the_owner() {
    let mut rig = Rig::new(true);
    rig.ask(&[throttle(0.1)]);
    rig.set_job("cpu.max", "max 100000");
    let sample = rig.sample();
    rig.enforcer.emit(&rig.pipeline.step(&sample).unwrap()).unwrap();
    assert_eq!(rig.job("cpu.max"), "10000 100000");
    let mut next = Sample { commands: vec![Command::Lapse], ..rig.sample() };
    rig.enforcer.report(&mut next);
    assert_eq!((next.results.len(), rig.enforcer.status().counts.drifts), (0, 0));
}

#[test]
fn an_overwritten_limit_is_put_back_counted_and_undone_to_the_new_value() {
    let mut rig = Rig::new(true);
    rig.ask(&[throttle(0.1)]);
    rig.set_job("cpu.max", "70000 100000");
    assert_eq!(rig.statuses(&[throttle(0.1)]), [Status::Reapplied]);
    assert_eq!(rig.job("cpu.max"), "10000 100000");
    assert_eq!(rig.enforcer.status().counts.drifts, 1);
    assert_eq!(rig.statuses(&[]), [Status::Done]);
    assert_eq!(rig.job("cpu.max"), "70000 100000");
}

#[test]
fn an_owners_tighter_value_is_left_alone_during_and_after() {
    let mut rig = Rig::new(true);
    rig.ask(&[throttle(0.5)]);
    rig.set_job("cpu.max", "2000 100000");
    rig.ask(&[throttle(0.5)]);
    rig.ask(&[]);
    assert_eq!(rig.job("cpu.max"), "2000 100000");
}

#[test]
fn on_v1_the_cap_is_split_among_the_cgroups_that_hold_processes() {
    let mut rig = Rig::new(false);
    fs::write(rig.fixture.path("tier/batch/job/cgroup.procs"), "").unwrap();
    rig.fixture.populate("tier/batch/job/a", 11);
    rig.fixture.populate("tier/batch/job/b", 12);
    rig.fixture.create("tier/batch/job/b/inner");
    rig.fixture.set("tier/batch/job/b/inner", "cpu.cfs_quota_us", "90000");
    rig.ask(&[throttle(0.5)]);
    let quotas = ["", "a", "b", "b/inner"]
        .map(|child| rig.fixture.get(&format!("tier/batch/job/{child}"), "cpu.cfs_quota_us"));
    assert_eq!(quotas, ["-1", "25000", "25000", "25000"]);
}

#[test]
fn a_freeze_is_done_only_when_the_kernel_says_so() {
    let mut rig = Rig::new(true);
    assert_eq!(rig.statuses(&[Action::Freeze]), []);
    rig.set_job("cgroup.events", "populated 1\nfrozen 1");
    assert_eq!(rig.statuses(&[Action::Freeze]), [Status::Done]);
}

#[test]
fn without_a_journal_nothing_is_limited_and_the_failure_is_reported() {
    let mut rig = Rig::new(true);
    fs::remove_dir(rig.fixture.state_dir()).unwrap();
    fs::write(rig.fixture.state_dir(), "in the way").unwrap();
    let outcomes = rig.ask(&[throttle(0.1)]);
    assert_eq!(outcomes[0].status, Status::Failed);
    assert!(outcomes[0].detail.contains("journal"), "{outcomes:?}");
    assert_eq!((outcomes.len(), rig.job("cpu.max")), (1, "max 100000".into()));
    fs::remove_file(rig.fixture.state_dir()).unwrap();
    assert_eq!(rig.statuses(&[throttle(0.1)]), [Status::Done], "the directory is made again");
}

#[test]
fn on_v1_a_short_period_grows_until_the_throttle_is_what_was_asked_for() {
    let mut rig = Rig::new(false);
    rig.set_job("cpu.cfs_period_us", "5000");
    rig.set_job("cpu.cfs_quota_us", "2500");
    let asked: [&[Action]; 4] = [&[throttle(0.01)], &[throttle(0.1)], &[throttle(0.3)], &[]];
    let quotas = asked.map(|actions| {
        assert_eq!(rig.statuses(actions), [Status::Done]);
        format!("{} {}", rig.job("cpu.cfs_quota_us"), rig.job("cpu.cfs_period_us"))
    });
    assert_eq!(quotas, ["1000 100000", "1000 10000", "1500 5000", "2500 5000"]);
}

#[test]
fn our_throttle_and_demotion_stand_aside_until_a_freeze_is_complete() {
    let mut rig = Rig::new(true);
    rig.ask(&[Action::Demote, throttle(0.1)]);
    rig.ask(&[Action::Demote, Action::Freeze]);
    assert_eq!((rig.job("cpu.max"), rig.job("cgroup.freeze")), ("max 100000".into(), "1".into()));
    assert_eq!(rig.idle(), ["tier"], "a brief pause does not move the demotion");
    rig.now = rig.now + Duration::from_millis(500);
    assert_eq!(rig.statuses(&[Action::Demote, Action::Freeze]), []);
    assert!(rig.idle().is_empty());
    rig.set_job("cgroup.events", "populated 1\nfrozen 1");
    assert_eq!(rig.statuses(&[Action::Demote, Action::Freeze]), [Status::Done]);
    assert_eq!((rig.job("cpu.max"), rig.idle()), ("10000 100000".into(), vec!["tier"]));
}

#[test]
fn a_freeze_that_cannot_be_written_leaves_the_throttle_in_force() {
    let mut rig = Rig::new(true);
    rig.ask(&[throttle(0.1)]);
    fs::remove_file(rig.fixture.path("tier/batch/job/cgroup.freeze")).unwrap();
    assert_eq!(rig.statuses(&[Action::Freeze]), [Status::Failed]);
    assert_eq!(rig.job("cpu.max"), "10000 100000");
}

#[test]
fn a_cgroup_whose_name_is_not_utf_8_is_limited_and_restored() {
    use std::os::unix::ffi::OsStrExt;
    let mut rig = Rig::new(true);
    let path = rig.fixture.path("tier/batch").join(std::ffi::OsStr::from_bytes(b"job\xff"));
    fs::rename(rig.fixture.path("tier/batch/job"), &path).unwrap();
    assert_eq!(rig.statuses(&[throttle(0.1)]), [Status::Done]);
    let quota = || fs::read_to_string(path.join("cpu.max")).unwrap();
    assert_eq!(quota(), "10000 100000\n");
    files(&rig.fixture).unwrap().undo_all();
    assert_eq!(quota(), "max 100000\n");
}

#[test]
fn a_job_that_ends_while_it_is_being_limited_is_no_failure() {
    let mut rig = Rig::new(true);
    rig.ask(&[]);
    rig.script.ask(&[Action::Demote, throttle(0.1)]);
    let sample = rig.sample();
    let tick = rig.pipeline.step(&sample).unwrap();
    rig.fixture.remove("tier/batch/job");
    rig.enforcer.emit(&tick).unwrap();
    let statuses = rig.statuses(&[]);
    assert!(statuses.contains(&Status::Skipped), "{statuses:?}");
    assert_eq!(rig.enforcer.status().counts.failures, 0);
}

#[test]
fn a_process_that_joins_an_empty_cgroup_ends_the_demotion_above_it_at_once() {
    let mut rig = Rig::new(true);
    rig.enforcer.isolation.source = CgroupSource::over(&rig.fixture, &["prod/*"], &["tier/*/job*"]);
    rig.fixture.create("tier/spare");
    (0..2).for_each(|_| drop(rig.ask(&[Action::Demote])));
    assert_eq!(rig.idle(), ["tier"]);
    rig.fixture.set("tier/spare", "cgroup.procs", "12");
    rig.ask(&[Action::Demote]);
    assert_eq!(rig.idle(), ["tier/batch"]);
}

#[test]
fn a_process_that_is_production_in_another_hierarchy_protects_its_cgroup() {
    let mut rig = Rig::new(true);
    rig.fixture.place("11", "prod/web");
    let outcomes = rig.ask(&[throttle(0.1), Action::Demote]);
    let names_it = |outcome: &Outcome| outcome.detail.contains("production cgroup prod/web");
    assert!(outcomes.len() == 2 && outcomes.iter().all(names_it), "{outcomes:?}");
    assert!(rig.idle().is_empty() && !rig.journal().exists());
}

#[test]
fn no_signal_is_sent_on_the_word_of_an_ordinary_file() {
    let outcomes = Rig::new(true).ask(&[Action::Kill]);
    assert!(outcomes[0].detail.contains("not on a cgroup filesystem"), "{outcomes:?}");
}

#[test]
fn the_next_run_restores_only_files_that_still_hold_ours_in_the_same_cgroup() {
    let mut rig = Rig::new(true);
    for (pid, id) in [(12, "tier/batch/job-changed"), (13, "tier/batch/job-remade")] {
        rig.fixture.populate(id, pid);
    }
    rig.ask(&[throttle(0.1)]);
    rig.fixture.set("tier/batch/job-changed", "cpu.max", "5000 100000");
    rig.fixture.remove("tier/batch/job-remade");
    rig.fixture.create("tier/batch/job-remade");
    rig.fixture.set("tier/batch/job-remade", "cpu.max", "10000 100000");
    let undone = files(&rig.fixture).unwrap().undo_all();
    let undone: Vec<_> = undone.into_iter().map(|(_, result)| result.unwrap()).collect();
    assert_eq!(undone, [Undone::Restored, Undone::NotOurs, Undone::Gone]);
    let quotas = ["", "-changed", "-remade"]
        .map(|suffix| rig.fixture.get(&format!("tier/batch/job{suffix}"), "cpu.max"));
    assert_eq!(quotas, ["max 100000", "5000 100000", "10000 100000"]);
    assert!(!rig.journal().exists());
}

#[test]
fn a_limit_whose_hierarchy_is_not_mounted_stays_in_the_journal() {
    let mut rig = Rig::new(true);
    rig.ask(&[throttle(0.1)]);
    rig.fixture.remove("");
    assert!(files(&rig.fixture).unwrap().undo_all()[0].1.is_err() && rig.journal().exists());
}

#[test]
fn a_threaded_cgroup_is_refused() {
    let mut rig = Rig::new(true);
    rig.set_job("cgroup.type", "threaded");
    assert_eq!(rig.statuses(&[Action::Freeze]), [Status::Failed]);
}

#[test]
fn a_journal_from_another_boot_touches_nothing() {
    let mut rig = Rig::new(true);
    rig.ask(&[throttle(0.1)]);
    rig.fixture.set_proc("sys/kernel/random/boot_id", "boot-2");
    assert!(files(&rig.fixture).unwrap().undo_all().is_empty());
    assert_eq!(rig.job("cpu.max"), "10000 100000");
}

#[test]
fn a_newer_or_damaged_journal_is_refused_by_name_and_kept() {
    let rig = Rig::new(true);
    for (text, cause) in [
        (r#"{"slackwater_journal": 2}"#, "format version 2"),
        ("{\n\"slackwater_journal\": 1,", "line 2"),
    ] {
        fs::write(rig.journal(), text).unwrap();
        let error = files(&rig.fixture).unwrap_err().to_string();
        assert!(error.contains("journal.json") && error.contains(cause), "{error}");
        assert!(rig.journal().exists());
    }
}

#[test]
fn the_stored_sample_of_version_1_opens_whole() {
    let rig = Rig::new(true);
    fs::write(rig.journal(), include_str!("../../../../fixtures/journal-v1.json")).unwrap();
    let files = files(&rig.fixture).unwrap();
    let entries = files.in_force().map(|it| (it.file.file, &*it.original, it.weight.as_deref()));
    let wanted = [
        ("cpu.idle", "0", Some("250")),
        ("cgroup.freeze", "0", None),
        ("cpu.max", "max 100000", None),
    ];
    assert_eq!(Vec::from_iter(entries), wanted);
}
