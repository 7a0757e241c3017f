//! The cgroups that come and go, each with settings of its owner's that must survive.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::tripwire::Tripwire;
use crate::rig::{Cgroup, Process, Quota, Sandbox, Settings, Workload};

/// Production among the revocable work, which makes a demotion move down and up again.
pub(super) const LODGER: &str = "batch/db";
/// Enough to count as busy, and little enough to run beside anything.
const JOB: Workload = Workload::DutyCycle { busy_ms: 1, sleep_ms: 280 };

struct Tenant {
    cgroup: Cgroup,
    process: Process,
    own: Settings,
    is_revocable: bool,
}

impl Tenant {
    /// A demotion does not count, since it lasts for as long as a sidecar runs.
    fn is_limited(&self) -> bool {
        let now = self.cgroup.settings();
        now.frozen || (now.quota, now.burst_us) != (self.own.quota, self.own.burst_us)
    }
}

pub(super) struct Tenants {
    present: BTreeMap<String, Tenant>,
    /// The settings of the cgroups that are always there.
    fixed: BTreeMap<String, Settings>,
    tripwire: Tripwire,
    random: Rng,
}

impl Tenants {
    pub(super) fn new(sandbox: &Sandbox, random: Rng) -> Self {
        sandbox.create("batch").set_weight(250);
        let mut tripwire = Tripwire::new();
        for name in ["", "prod", "prod/web"] {
            tripwire.guard(&sandbox.cgroup(name));
        }
        Self { present: BTreeMap::new(), fixed: sandbox.settings(), tripwire, random }
    }

    /// One arrives, leaves, or gives way to another of its name.
    pub(super) fn churn(&mut self, sandbox: &Sandbox) {
        let name = match self.random.u8(..6) {
            0 => LODGER.into(),
            1 => "prod/cache".into(),
            // Half of the names are never used again.
            2 | 3 => format!("batch/job-{}", self.random.u8(..2)),
            _ => {
                let passing = self.present.keys().find(|name| name.contains("once"));
                passing.cloned().unwrap_or_else(|| self.new_name())
            }
        };
        if !self.remove(sandbox, &name) || self.random.bool() {
            self.add(sandbox, name);
        }
    }

    pub(super) fn add_job(&mut self, sandbox: &Sandbox) {
        let name = self.new_name();
        self.add(sandbox, name);
    }

    fn new_name(&mut self) -> String {
        format!("batch/once-{:016x}", self.random.u64(..))
    }

    fn add(&mut self, sandbox: &Sandbox, name: String) {
        let (cgroup, is_revocable) = (sandbox.create(&name), name.starts_with("batch/"));
        let is_revocable = is_revocable && name != LODGER;
        cgroup.set_weight(self.random.u64(50..500));
        if self.random.bool() {
            cgroup.set_quota(Quota::of_cpus(0.5 + self.random.f64() / 2.0));
            cgroup.set_burst_us(self.random.u64(..20_000));
        }
        if !is_revocable {
            self.tripwire.guard(&cgroup);
        }
        let own = cgroup.settings();
        let process =
            sandbox.start(&name, if is_revocable { JOB } else { Workload::Sleep }).clone();
        self.present.insert(name, Tenant { cgroup, process, own, is_revocable });
    }

    /// Returns whether it was there.
    fn remove(&mut self, sandbox: &Sandbox, name: &str) -> bool {
        self.assert_production_is_untouched();
        let Some(tenant) = self.present.remove(name) else { return false };
        self.tripwire.leave(&tenant.cgroup);
        sandbox.remove(name);
        true
    }

    pub(super) fn remove_all(&mut self, sandbox: &Sandbox) {
        while let Some(name) = self.present.keys().next().cloned() {
            self.remove(sandbox, &name);
        }
    }

    fn jobs(&self) -> impl Iterator<Item = &Tenant> {
        self.present.values().filter(|tenant| tenant.is_revocable)
    }

    pub(super) fn has_live_job(&self) -> bool {
        self.jobs().any(|job| job.process.is_alive())
    }

    pub(super) fn is_any_limited(&self) -> bool {
        self.jobs().any(Tenant::is_limited)
    }

    pub(super) fn is_any_frozen(&self) -> bool {
        self.jobs().any(|job| job.cgroup.is_frozen())
    }

    #[track_caller]
    pub(super) fn assert_production_is_untouched(&self) {
        let written = self.tripwire.written();
        assert!(written.is_empty(), "production's files were written: {written:?}");
        for tenant in self.present.values().filter(|tenant| !tenant.is_revocable) {
            assert_eq!(tenant.cgroup.pids(), [tenant.process.pid()], "{}", tenant.cgroup.id());
        }
    }

    /// Every setting in the sandbox is its owner's, as it must be once no sidecar runs.
    #[track_caller]
    pub(super) fn assert_all_is_restored(&self, sandbox: &Sandbox) {
        let mut own = self.fixed.clone();
        own.extend(self.present.values().map(|tenant| (tenant.cgroup.id(), tenant.own.clone())));
        assert_eq!(sandbox.settings(), own);
    }

    pub(super) fn assert_a_write_would_be_seen(&self, sandbox: &Sandbox) {
        let web = sandbox.cgroup("prod/web");
        web.set_weight(web.weight());
        assert!(!self.tripwire.written().is_empty(), "the tripwire is blind");
    }
}
