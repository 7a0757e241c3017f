//! How long some threads ran and queued, at a cost that does not grow with their number.
//!
//! A scan reads them all. Until the next, only the busiest few are read, and stand for the rest.

use std::collections::BTreeSet;

use super::{DescriptorBudget, Host, HotFile, affinity, parse};
use crate::model::{CpuSet, Nanos, RunQueue};

/// The fewest threads that have this share of the demand are followed, up to so many. A wide sample has more.
const COVERED: f64 = 0.95;
const MOST_FOLLOWED: usize = 8;
const MOST_IN_A_WIDE_SAMPLE: usize = 64;

/// What threads did in one stretch of time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Queueing {
    /// The nanoseconds on a CPU, and those runnable without one.
    pub(crate) run: f64,
    pub(crate) wait: f64,
    /// How many of them did either.
    pub(crate) threads: f64,
    /// The CPUs that they may run on.
    pub(crate) cpus: usize,
}

impl Queueing {
    pub(crate) fn demand(&self) -> f64 {
        self.run + self.wait
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        let (run, wait) = (self.run + other.run, self.wait + other.wait);
        Self { run, wait, threads: self.threads + other.threads, cpus: self.cpus.max(other.cpus) }
    }

    pub(crate) fn scaled(self, scale: f64) -> Self {
        Self { run: self.run * scale, wait: self.wait * scale, ..self }
    }

    /// The CPU time that others kept from them. `by_others` is the share of their waiting in which
    /// none of their own held that CPU.
    pub(crate) fn denied(&self, by_others: Option<f64>) -> f64 {
        match by_others {
            Some(1.0..) => self.wait,
            // The first is exact while each CPU has one of them, and the second while each has several.
            Some(share) => (share * self.wait).min(self.run * share / (1.0 - share)),
            None => {
                // While one runs, at most all that have no CPU of their own wait for it.
                let crowding = (self.threads / self.cpus.max(1) as f64).max(1.0);
                (self.wait - self.run * (crowding - 1.0)).max(0.0) / crowding
            }
        }
    }

    pub(crate) fn add_to(&self, total: &mut RunQueue) {
        total.run = Nanos(total.run.0.saturating_add(self.run as u64));
        total.wait = Nanos(total.wait.0.saturating_add(self.wait as u64));
        (total.active_threads, total.cpus_allowed) = (self.threads as u32, self.cpus as u32);
    }

    /// Adds a thread's growth, and returns its demand.
    fn count(&mut self, now: (u64, u64), before: (u64, u64)) -> f64 {
        let [run, wait] =
            [(now.0, before.0), (now.1, before.1)].map(|(a, b)| a.saturating_sub(b) as f64);
        (self.run, self.wait) = (self.run + run, self.wait + wait);
        self.threads += f64::from(u8::from(run + wait > 0.0));
        run + wait
    }
}

#[derive(Debug)]
struct Followed {
    schedstat: HotFile,
    last: (u64, u64),
}

/// Sums each thread's differences, because a thread that exits takes its totals with it.
#[derive(Debug, Default)]
pub(crate) struct RunQueueMeter {
    /// Every thread's run and wait time at the last scan, in the order of their ids.
    scanned: Box<[(i32, (u64, u64))]>,
    followed: Vec<Followed>,
    /// The demand of all at that scan, as a multiple of theirs.
    scale: f64,
    pub(crate) is_wide: bool,
    /// Where the threads that had run by then may do so.
    pub(crate) allowed: CpuSet,
    cpus: usize,
}

impl Host {
    /// A thread's run and wait time in nanoseconds.
    pub(crate) fn schedstat(&self, thread: impl std::fmt::Display) -> Option<(u64, u64)> {
        parse::schedstat(self.schedstat_file(thread).read(&DescriptorBudget::of(0), &mut [0; 96])?)
    }

    fn schedstat_file(&self, thread: impl std::fmt::Display) -> HotFile {
        HotFile::new(self.proc.join(thread.to_string()).into(), "schedstat")
    }
}

impl RunQueueMeter {
    /// How many threads the last scan could read.
    pub(crate) fn threads(&self) -> usize {
        self.scanned.len()
    }

    /// Whether the threads that are followed leave out much.
    pub(crate) fn is_sample(&self) -> bool {
        self.scale * COVERED > 1.0
    }

    /// What all of `ids` have done since the last scan, or since they started. `None` if none can be read.
    pub(crate) fn scan(&mut self, host: &Host, ids: impl Iterator<Item = i32>) -> Option<Queueing> {
        let ids: BTreeSet<_> = ids.filter(|id| *id > 0).collect();
        let now = ids.into_iter().filter_map(|id| Some((id, host.schedstat(id)?)));
        let before = std::mem::replace(&mut self.scanned, now.collect());
        let mut all = Queueing::default();
        let demand = |&(id, now): &(i32, (u64, u64))| {
            let known = before.binary_search_by_key(&id, |it| it.0);
            (all.count(now, known.map_or((0, 0), |at| before[at].1)), id, now)
        };
        let mut busy: Vec<_> = self.scanned.iter().map(demand).filter(|it| it.0 > 0.0).collect();
        // Those that ran last are the likeliest to run next, so a stretch of rest changes nothing.
        if !busy.is_empty() {
            self.allowed = busy.iter().filter_map(|it| affinity::of(it.1)).collect();
            self.cpus = self.allowed.len();
            busy.sort_by(|a, b| b.0.total_cmp(&a.0));
            let mut covered = 0.0;
            self.followed.clear();
            let most = if self.is_wide { MOST_IN_A_WIDE_SAMPLE } else { MOST_FOLLOWED };
            for (demand, id, last) in busy.into_iter().take(most) {
                if covered < COVERED * all.demand() {
                    self.followed.push(Followed { schedstat: host.schedstat_file(id), last });
                    covered += demand;
                }
            }
            self.followed.shrink_to_fit();
            self.scale = all.demand() / covered;
        }
        (!self.scanned.is_empty()).then_some(Queueing { cpus: self.cpus, ..all })
    }

    /// What all have done since the last read, to judge by those that are followed. A wait shows only
    /// once it is over.
    pub(crate) fn read(&mut self, budget: &DescriptorBudget) -> Queueing {
        let (mut few, mut buffer) = (Queueing::default(), [0; 96]);
        self.followed.retain_mut(|thread| {
            let now = thread.schedstat.read(budget, &mut buffer).and_then(parse::schedstat);
            now.map(|now| few.count(now, std::mem::replace(&mut thread.last, now))).is_some()
        });
        Queueing {
            threads: (few.threads * self.scale).round(),
            cpus: self.cpus,
            ..few.scaled(self.scale)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linux::fixture::Fixture;

    fn share(threads: f64, run: f64, wait: f64, by_others: Option<f64>) -> f64 {
        let denied = Queueing { run, wait, threads, cpus: 1 }.denied(by_others);
        denied / (run + denied)
    }

    #[test]
    fn half_a_cpu_that_others_take_is_half_of_the_demand_however_many_threads_queue_for_it() {
        for (threads, wait) in [(1.0, 0.5), (2.0, 1.5), (1000.0, 999.5)] {
            let by_others = if threads == 1.0 { 1.0 } else { 0.5 };
            assert_eq!([Some(by_others), None].map(|it| share(threads, 0.5, wait, it)), [0.5; 2]);
        }
    }

    #[test]
    fn threads_that_wait_only_for_each_other_are_denied_nothing() {
        assert_eq!([Some(0.0), None].map(|it| share(4.0, 1.0, 3.0, it)), [0.0; 2]);
    }

    #[test]
    fn a_few_threads_stand_for_a_thousand_and_the_idle_are_not_read() {
        let fixture = Fixture::new(true);
        let (host, budget) = (fixture.host(), DescriptorBudget::of(100));
        let write = |ids: std::ops::Range<i32>, run: u64, wait: u64| {
            ids.for_each(|id| {
                fixture.set_proc(&format!("{id}/schedstat"), &format!("{run} {wait} 1"))
            });
        };
        let mut meter = RunQueueMeter::default();
        write(1000..2000, 30, 10);
        meter.scan(&host, 1000..2000);
        write(1000..2000, 40, 40);
        let all = meter.read(&budget);
        assert_eq!((meter.followed.len(), all.run, all.wait), (MOST_FOLLOWED, 10_000.0, 30_000.0));

        meter.scan(&host, 1000..2000);
        write(1500..1502, 140, 40);
        assert_eq!(
            meter.scan(&host, 1000..2000).map(|it| (it.run, it.threads)),
            Some((200.0, 2.0))
        );
        assert_eq!((meter.followed.len(), meter.scale), (2, 1.0));
    }
}
