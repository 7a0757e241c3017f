//! What a node's data lacks, and what follows from that.

use serde::Serialize;

use super::fleet::CALM_SHARE;
use crate::model::Sample;
use crate::report::{Account, Load};

const DAY_SECS: f64 = 86_400.0;
/// From here up, a step hides the bursts that the sidecar would see.
const COARSE_SECS: f64 = 10.0;
/// A smaller share of the time is not worth a warning.
const NOTABLE_SHARE: f64 = 0.05;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, derive_more::Display)]
#[serde(rename_all = "snake_case")]
pub(super) enum Lack {
    #[display(
        "No count of the node's CPUs, so no slack. Give --cpus, for a recording when it is imported."
    )]
    NodeSize,
    #[display("No CPU use, so no slack.")]
    CpuUse,
    #[display("The config has no estimator, so no slack.")]
    Estimator,
    #[display("No value of a signal that the estimator reads, so no slack. `replay` names it.")]
    EstimatorInput,
    #[display(
        "No CPU use of the whole node, so work outside the executors passes for slack. node_exporter has it."
    )]
    NodeUsage,
    #[display(
        "No CPU pressure, so nothing shows who waits for a CPU. cAdvisor has it on cgroup v2."
    )]
    Pressure,
    #[display(
        "Only one kind of CPU pressure. If that is `waiting`, threads that wait for each other count too."
    )]
    FullPressure,
    #[display(
        "Services ran into their own CPU limits for over 1% of the time, in which no wait can be told. cAdvisor's throttled seconds would tell."
    )]
    Unthrottled,
    #[display("No hardware counters, so contention for caches and memory bandwidth does not show.")]
    Counters,
    #[display(
        "No available memory of the node, so batch work may fit its CPUs and not its memory."
    )]
    Memory,
    #[display("Over 5% of the time has no sample, and counts for nothing.")]
    Coverage,
    #[display(
        "Less than a day, so daily peaks may be missing, and the estimator's reserve is still large."
    )]
    Length,
    #[display(
        "Samples are 10 s or more apart. The sidecar sees shorter bursts, and so may offer less."
    )]
    Resolution,
    #[display("More services waited than the 400 that are listed for a node.")]
    Services,
    #[display(
        "The replay parted from the recorded run, so losses and slowdowns cover only the time before that."
    )]
    Repeatability,
}

/// What some sample has had.
#[derive(Default)]
pub(super) struct Seen {
    cpus: bool,
    cpu_use: bool,
    node_usage: bool,
    waiting: bool,
    both_pressures: bool,
    counters: bool,
    memory: bool,
    has_parted: bool,
    pub(super) estimate: bool,
}

/// Whether throttling may hide enough waiting that a node would not be calm.
pub(super) fn may_hide_waits(account: &Account) -> bool {
    account.throttled_secs > CALM_SHARE * account.covered_secs
}

/// Whether so many seconds are too few to show a day's peaks.
pub(super) fn is_short(covered_secs: f64) -> bool {
    covered_secs < (1.0 - NOTABLE_SHARE) * DAY_SECS
}

/// Whether samples cover too little of the `secs` from the first to the last.
pub(super) fn has_gaps(covered_secs: f64, secs: f64) -> bool {
    secs - covered_secs > NOTABLE_SHARE * secs
}

impl Seen {
    pub(super) fn take(&mut self, sample: &Sample, load: Load, is_applied: bool) {
        self.has_parted |= sample.applied && !is_applied;
        self.cpus |= load.cpus.is_some();
        self.node_usage |= load.usage.is_some();
        self.memory |= sample.node.is_some_and(|node| node.available_share().is_some());
        for reading in &sample.readings {
            self.cpu_use |= reading.cpu_time.is_some();
            self.counters |= reading.perf.is_some();
            let has_waited = reading.cpu_waits.iter().any(|wait| wait.denied.0 > 0);
            (self.waiting, self.both_pressures) =
                (self.waiting | has_waited, self.both_pressures | has_waited);
            if let Some(stall) = reading.cpu_pressure {
                self.waiting |= stall.some.0 > 0;
                self.both_pressures |= stall.full != Some(stall.some);
            }
        }
    }

    pub(super) fn has_size_and_use(&self) -> bool {
        self.cpus && (self.cpu_use || self.node_usage)
    }

    /// `secs` is the time from the first sample to the last.
    pub(super) fn lacks(&self, account: &Account, secs: f64) -> Vec<Lack> {
        let has_use = self.cpu_use || self.node_usage;
        let is_history = account.samples_applied == 0;
        let lacks_offer = self.has_size_and_use() && account.offered_cpu_secs.is_none();
        let lacks = [
            (Lack::NodeSize, !self.cpus),
            (Lack::CpuUse, !has_use),
            (Lack::Estimator, lacks_offer && !self.estimate),
            (Lack::EstimatorInput, lacks_offer && self.estimate && account.samples > 1),
            (Lack::NodeUsage, self.cpus && has_use && !self.node_usage),
            (Lack::Pressure, account.stall_measured_secs == 0.0 && !self.waiting),
            (Lack::FullPressure, is_history && self.waiting && !self.both_pressures),
            (Lack::Unthrottled, may_hide_waits(account)),
            (Lack::Counters, !self.counters),
            (Lack::Memory, !self.memory),
            (Lack::Coverage, has_gaps(account.covered_secs, secs)),
            (Lack::Length, is_history && is_short(account.covered_secs)),
            (
                Lack::Resolution,
                account.covered_secs >= COARSE_SECS * (account.samples - 1).max(1) as f64,
            ),
            (Lack::Services, account.has_more_services),
            (Lack::Repeatability, self.has_parted),
        ];
        lacks.into_iter().filter_map(|(lack, is_so)| is_so.then_some(lack)).collect()
    }
}
