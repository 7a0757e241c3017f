//! Gives executors their hardware counts, by switch sampling or else by counters of their own.

use std::collections::BTreeSet;

use tracing::{info, warn};

use super::SourceSettings;
use super::member::Members;
use super::settings::PerfSource;
use crate::linux::perf::{self, Cadence, Counters, Event, HomeCores, SwitchSampler};
use crate::linux::{Cgroup, Controller, Host, descriptors};
use crate::model::{Class, CpuSet, Nanos, Sample, Text, Time};
use crate::pipeline::Need;

/// What is kept for one member.
#[derive(Debug, Default)]
pub(super) struct MemberCounts {
    /// The inodes of it and its descendants. Those after the first `living` have gone in this window.
    cgroups: Vec<u64>,
    living: usize,
    home: HomeCores,
    /// Its CPU time as the window began, if it was there by then.
    began: Option<Option<Nanos>>,
    own: Option<Counters>,
}

impl MemberCounts {
    pub(super) fn is_counted(&self) -> bool {
        self.own.is_some() || !self.cgroups.is_empty()
    }

    fn find_descendants(&mut self, host: &Host, cgroup: &Cgroup) {
        let top = cgroup.dir(host.holding(Controller::PerfEvent));
        let subtree = top.and_then(|top| top.subtree().ok()).unwrap_or_default();
        let mut gone =
            std::mem::replace(&mut self.cgroups, subtree.iter().map(|dir| dir.inode).collect());
        gone.retain(|inode| !self.cgroups.contains(inode));
        self.living = self.cgroups.len();
        self.cgroups.append(&mut gone);
    }
}

#[derive(Default)]
pub(super) enum PerfCounters {
    #[default]
    Off,
    Sampled(Box<SwitchSampler>),
    PerCgroup(PerCgroup),
}

impl PerfCounters {
    /// Counts those events that a stage reads and the host has.
    pub(super) fn new(
        host: &Host,
        settings: &SourceSettings,
        needs: &BTreeSet<Need>,
        now: Time,
    ) -> Self {
        let descriptors = (settings.perf_descriptors.0 as usize).min(descriptors::limit() / 2);
        let Some(hierarchy) = host.holding(Controller::PerfEvent).filter(|_| descriptors > 0)
        else {
            return Self::Off;
        };
        let counts_clock = settings.perf_source == PerfSource::Clock;
        let mount = &host.hierarchies[hierarchy].mount;
        let is_there = |event: &Event| counts_clock || perf::try_event(*event, mount).is_ok();
        let events: Vec<_> = Event::meeting(needs).filter(is_there).collect();
        if events.is_empty() {
            return Self::Off;
        }
        let cadence = Cadence {
            interval: settings.interval,
            // Every second sample may be skipped.
            step: settings.interval * if settings.calm_below.0 > 0.0 { 2 } else { 1 },
            window: settings.sweep_interval.max(settings.interval),
        };
        match SwitchSampler::start(&events, counts_clock, cadence, descriptors, now) {
            Ok(sampler) => Self::Sampled(Box::new(sampler)),
            Err(error) if counts_clock => {
                warn!("nothing is counted, since switches cannot be sampled: {error}");
                Self::Off
            }
            Err(error) => {
                info!(
                    "each executor gets counters of its own, since switches cannot be sampled: {error}"
                );
                Self::PerCgroup(PerCgroup { events, descriptors, ..PerCgroup::default() })
            }
        }
    }

    /// Must follow the making or the removal of a cgroup below a member.
    pub(super) fn follow(&self, host: &Host, cgroup: &Cgroup, counts: &mut MemberCounts) {
        if matches!(self, Self::Sampled(_)) {
            counts.find_descendants(host, cgroup);
        }
    }

    /// Takes every sample, and adds a window to the readings of a sweep.
    pub(super) fn read(
        &mut self,
        (host, settings): (&Host, &SourceSettings),
        members: &mut Members,
        (is_sweep, is_probing): (bool, bool),
        now: Time,
        sample: &mut Sample,
    ) {
        let coverage = settings.perf_min_coverage.0;
        match self {
            Self::Sampled(sampler) if is_sweep => {
                let credits = sampler.close(now, coverage);
                for reading in &mut sample.readings {
                    let Some(member) = members.at_mut(reading.slot) else { continue };
                    let counts = &mut member.counts;
                    let Some(began) = counts.began.filter(|_| !counts.cgroups.is_empty()) else {
                        continue;
                    };
                    let ran = reading
                        .cpu_time
                        .zip(began)
                        .and_then(|(now, then)| now.0.checked_sub(then.0));
                    reading.perf =
                        Some(credits.of(&counts.cgroups, ran.map(Nanos), &mut counts.home));
                }
                for member in members.iter_mut() {
                    member.counts.began = Some(member.latest.cpu_time);
                    member.counts.cgroups.truncate(member.counts.living);
                }
                sampler.tend(now, is_probing);
            }
            Self::Sampled(sampler) => sampler.tend(now, is_probing),
            Self::PerCgroup(own) if is_sweep => {
                for reading in &mut sample.readings {
                    let counters =
                        members.at_mut(reading.slot).and_then(|it| it.counts.own.as_mut());
                    reading.perf = counters.map(|counters| counters.read(now, coverage));
                }
                // Those that were left out have not run.
                let counters = members.iter_mut().filter_map(|it| it.counts.own.as_mut());
                counters.for_each(|counters| counters.postpone(now));
                own.assign(host, members, now);
            }
            Self::PerCgroup(_) | Self::Off => {}
        }
    }
}

/// A descriptor for each executor, CPU and event.
#[derive(Debug, Default)]
pub(super) struct PerCgroup {
    events: Vec<Event>,
    cpus: CpuSet,
    descriptors: usize,
    said_over_budget: bool,
    said_failure: bool,
}

impl PerCgroup {
    /// Gives counters to as many executors as the budget allows, production first. They are opened
    /// on sweeps only, so that every window is a whole one.
    fn assign(&mut self, host: &Host, members: &mut Members, now: Time) {
        let online = perf::online_cpus().unwrap_or(self.cpus);
        if std::mem::replace(&mut self.cpus, online) != online {
            members.iter_mut().for_each(|member| member.counts.own = None);
        }
        let Some(affordable) = self.descriptors.checked_div(self.events.len() * self.cpus.len())
        else {
            return;
        };
        let hierarchy = host.holding(Controller::PerfEvent);
        let mut queue: Vec<_> =
            members.iter_mut().filter(|member| member.cgroup.dir(hierarchy).is_some()).collect();
        queue.sort_by_key(|member| (member.class == Class::Revocable, member.counts.own.is_none()));
        let uncounted = queue.split_off(affordable.min(queue.len()));
        if !uncounted.is_empty() && !std::mem::replace(&mut self.said_over_budget, true) {
            warn!(
                "{} descriptors are enough to count only {affordable} executors, production first; \
                 raise source.perf_descriptors and the open-file limit to count more",
                self.descriptors,
            );
        }
        uncounted.into_iter().for_each(|member| member.counts.own = None);
        for member in queue.into_iter().filter(|member| member.counts.own.is_none()) {
            let Some(dir) = member.cgroup.dir(hierarchy) else { continue };
            match Counters::start(&dir.path, &self.events, self.cpus, now) {
                Ok(counters) => member.counts.own = Some(counters),
                Err(error)
                    if dir.path.exists() && !std::mem::replace(&mut self.said_failure, true) =>
                {
                    warn!("cannot open hardware counters for {}: {error}", Text(&member.cgroup.id));
                }
                Err(_) => {}
            }
        }
    }
}
