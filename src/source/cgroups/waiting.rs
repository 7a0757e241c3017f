//! The CPU time that others keep from an executor.
//!
//! Its threads tell how long they queue, on a host of any size. Its pressure file tells only for whom:
//! that is a mean over CPUs, but the ratio of its two totals is not. See [`PressureGate`] for why it
//! is read so seldom.

use std::path::Path;
use std::time::Duration;

use super::pressure::PressureGate;
use super::reader::Round;
use crate::linux::{Cgroup, Controller, Dir, Host, HotFile, Queueing, RunQueueMeter, parse};
use crate::model::{CpuWait, Nanos, RunQueue, Stall, Time};

/// Less waiting than this share of the demand needs no explanation.
const NEGLIGIBLE: f64 = 0.02;
/// Threads that wanted this share of a CPU and then show nothing may be in one long wait.
const BUSY: f64 = 0.25;
/// The threads that are followed must account for the CPU time within this share and so many
/// nanoseconds, which is judged once there are so many.
const MISMATCH: (f64, f64) = (0.25, 500_000.0);
const JUDGED_AFTER: f64 = 10_000_000.0;
/// The least time between scans, for each thread. It doubles while they do not help, up to the longest.
const SCAN_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_SCAN_PAUSE: Duration = Duration::from_secs(10);
/// The first scan ranks threads by their whole lives, so the second comes soon.
const ROUTINE_SCANS: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(60)];

/// Threads that are under the same quotas.
#[derive(Debug)]
struct Container {
    dir: Dir,
    /// If not, those below it are containers of their own.
    has_descendants: bool,
    meter: RunQueueMeter,
    /// What they did in the latest poll.
    queueing: Queueing,
    was_busy: bool,
    pressure: Option<HotFile>,
    gate: PressureGate,
    last_stall: Option<Stall>,
    /// What the threads have shown since then.
    waited: f64,
    /// The share of its waiting in which none of its own threads held the CPU.
    by_others: Option<f64>,
    /// The share of the time stalled, while its pressure shows far more than its threads do: those
    /// that wait are short-lived, are not followed, or have yet to get a CPU.
    unexplained: Option<f64>,
    /// Its counters, and the time up to which they count.
    total: (CpuWait, Time),
    /// The counters at the latest poll and the one before, where those had news.
    polls: [Option<CpuWait>; 2],
}

impl Container {
    fn new(dir: Dir, has_descendants: bool, pressure: Option<HotFile>) -> Self {
        Self {
            dir,
            has_descendants,
            meter: RunQueueMeter::default(),
            queueing: Queueing::default(),
            was_busy: false,
            pressure,
            gate: PressureGate::default(),
            last_stall: None,
            waited: 0.0,
            by_others: None,
            unexplained: None,
            total: Default::default(),
            polls: [None; 2],
        }
    }

    fn scan(&mut self, host: &Host, is_v2: bool) -> Queueing {
        let own = || vec![self.dir.clone()];
        let dirs =
            if self.has_descendants { self.dir.subtree().unwrap_or_default() } else { own() };
        let threads = dirs.iter().flat_map(|dir| dir.threads(is_v2).unwrap_or_default());
        self.meter.scan(host, threads).unwrap_or_default()
    }

    /// Returns whether it has read anything.
    fn read_pressure(&mut self, round: &Round<'_>, now: Time, is_urgent: bool) -> Option<()> {
        let (file, secs) = (self.pressure.as_mut()?, self.gate.pass(now, is_urgent)?);
        let stall = parse::pressure(file.read(round.budget, &mut [0; 256])?)?;
        let (waited, before) = (std::mem::take(&mut self.waited), self.last_stall.replace(stall)?);
        let some = stall.some.0.checked_sub(before.some.0)? as f64;
        let full = stall.full?.0.checked_sub(before.full?.0)? as f64;
        self.gate.stalled = some / 1e9 / secs;
        if some > 0.0 {
            self.by_others = Some(full / some);
        }
        // A mean over CPUs cannot be more than the sum over threads.
        let stalled = (full / 1e9 / secs).min(1.0);
        self.unexplained = (stalled > NEGLIGIBLE && full > 2.0 * waited).then_some(stalled);
        Some(())
    }

    /// Adds the latest poll, of so many nanoseconds, to its counters. It returns the time run and denied.
    fn count(&mut self, round: &Round<'_>, now: Time, nanos: f64, is_due: bool) -> (f64, f64) {
        let queueing = self.queueing;
        let waits =
            queueing.wait > NEGLIGIBLE * queueing.demand().max(CpuWait::LEAST_DEMAND * nanos);
        let was_busy = std::mem::replace(&mut self.was_busy, queueing.demand() > BUSY * nanos);
        let is_crowd = queueing.threads > 1.0 || self.meter.is_sample();
        self.waited += queueing.wait;
        self.gate.note(queueing.demand(), queueing.cpus);
        let is_urgent = is_due
            || self.unexplained.is_some()
            || (waits && is_crowd)
            || (was_busy && queueing.demand() == 0.0);
        let is_fresh =
            (is_urgent || round.is_sweep) && self.read_pressure(round, now, is_urgent).is_some();
        let (run, denied) = match self.unexplained {
            Some(stalled) if !is_fresh => {
                self.polls = [None, self.polls[0]];
                return ((1.0 - stalled) * nanos, stalled * nanos);
            }
            Some(stalled) => {
                let nanos = now.secs_since(self.total.1) * 1e9;
                ((1.0 - stalled) * nanos, stalled * nanos)
            }
            None if is_crowd => (queueing.run, queueing.denied(self.by_others)),
            None => (queueing.run, queueing.wait),
        };
        self.total.0.add(run, denied);
        (self.polls, self.total.1) = ([Some(self.total.0), self.polls[0]], now);
        (run, denied)
    }
}

/// What one poll has shown of an executor.
#[derive(Clone, Copy, Debug)]
pub(super) struct Waited {
    /// As `cpu_stall`, but with the wait for its own quota.
    pub(super) share: f64,
    pub(super) queueing: Queueing,
    pub(super) run_queue: RunQueue,
}

#[derive(Debug, Default)]
pub(super) struct Waiting {
    containers: Vec<Container>,
    is_v2: bool,
    run_queue: RunQueue,
    /// The nanoseconds that it has lately run, by its cgroup and by its threads.
    used: f64,
    claimed: f64,
    last_scan: Option<Time>,
    has_rescanned: bool,
    scan_pause: Duration,
    /// Its pressure has shown waiting that its threads may not.
    pub(super) is_suspect: bool,
}

impl Waiting {
    /// Each child is judged by itself if there `is_quota_below`, which may hold back only that one.
    pub(super) fn find_containers(&mut self, host: &Host, cgroup: &Cgroup, is_quota_below: bool) {
        let listing = cgroup.holding(host, Controller::Cpu).or_else(|| cgroup.each(host).next());
        let Some((top, is_v2)) = listing else { return };
        let children = if is_quota_below { top.children().unwrap_or_default() } else { Vec::new() };
        let mut old = std::mem::take(&mut self.containers);
        let own = (top.clone(), children.is_empty());
        for (dir, has_descendants) in
            std::iter::once(own).chain(children.into_iter().map(|it| (it, true)))
        {
            let known =
                old.iter().position(|it| it.dir == dir && it.has_descendants == has_descendants);
            self.containers.push(known.map_or_else(
                || {
                    self.last_scan = None;
                    let below = dir.path.strip_prefix(&top.path).unwrap_or(Path::new(""));
                    let file =
                        cgroup.dir(host.v2()).map(|it| it.path.join(below).join("cpu.pressure"));
                    let file = file.filter(|file| has_descendants && file.exists());
                    Container::new(dir, has_descendants, file.map(HotFile::new))
                },
                |index| old.swap_remove(index),
            ));
        }
        self.is_v2 = is_v2;
    }

    /// It has run for `used` in the `secs` since the last poll. `None` if no thread of it can be read.
    pub(super) fn poll(
        &mut self,
        round: &Round<'_>,
        now: Time,
        secs: f64,
        used: Option<Nanos>,
    ) -> Option<Waited> {
        for container in &mut self.containers {
            container.queueing = container.meter.read(round.budget);
        }
        self.scan_if_due(round.host, now, used.unwrap_or_default().0 as f64);
        let is_suspect = std::mem::take(&mut self.is_suspect);
        let (mut all, mut run, mut denied) = (Queueing::default(), 0.0, 0.0);
        let has_threads = self.containers.iter().any(|it| it.meter.threads() > 0);
        for container in &mut self.containers {
            if container.meter.threads() == 0 {
                container.polls = [None; 2];
                continue;
            }
            let (own, counted) =
                (container.queueing, container.count(round, now, secs * 1e9, is_suspect));
            (run, denied) = (run + counted.0, denied + counted.1);
            (all.run, all.wait, all.threads) =
                (all.run + own.run, all.wait + own.wait, all.threads + own.threads);
            all.cpus = all.cpus.max(own.cpus);
        }
        all.add_to(&mut self.run_queue);
        let share = CpuWait::share(run / 1e9 / secs, denied / 1e9 / secs);
        has_threads.then_some(Waited { share, queueing: all, run_queue: self.run_queue })
    }

    fn scan_if_due(&mut self, host: &Host, now: Time, used: f64) {
        self.used += used;
        self.claimed += self.containers.iter().map(|it| it.queueing.run).sum::<f64>();
        let is_off = (self.used - self.claimed).abs() > MISMATCH.0 * self.used + MISMATCH.1;
        if is_off || self.used >= JUDGED_AFTER {
            (self.used, self.claimed) = (0.0, 0.0);
        }
        let is_wanted = is_off || self.containers.iter().any(|it| it.unexplained.is_some());
        let since = self.last_scan.map_or(Duration::MAX, |last| now.since(last));
        let is_routine = used > 0.0 && since >= ROUTINE_SCANS[usize::from(self.has_rescanned)];
        if !(self.last_scan.is_none() || is_routine || (is_wanted && since >= self.scan_pause)) {
            return;
        }
        self.has_rescanned = self.last_scan.is_some();
        let scans: Vec<_> =
            self.containers.iter_mut().map(|it| it.scan(host, self.is_v2)).collect();
        // Those that were followed have not told of this poll, so the mean since the last scan does.
        let run: f64 = scans.iter().map(|it| it.run).sum();
        if is_off && self.last_scan.is_some() && run > 0.0 {
            for (container, scan) in self.containers.iter_mut().zip(scans) {
                container.queueing = scan.scaled((used / run).min(1.0));
            }
        }
        let threads: usize = self.containers.iter().map(|it| it.meter.threads()).sum();
        let least = SCAN_PAUSE * threads.clamp(1, 100_000) as u32;
        let is_again = since < self.scan_pause * 2 + Duration::from_millis(200);
        let pause = if is_again { (self.scan_pause * 2).min(LONGEST_SCAN_PAUSE) } else { least };
        (self.last_scan, self.scan_pause) = (Some(now), pause.max(least));
    }

    /// Each container's counters at the latest poll, or so many before. `throttled` gives the
    /// throttling of a cgroup, with or without its descendants.
    pub(super) fn counters(
        &self,
        polls_ago: usize,
        throttled: impl Fn(&Path, bool) -> u64,
    ) -> Vec<CpuWait> {
        let counters = |container: &Container| {
            let Container { dir, has_descendants, polls, .. } = container;
            let throttles =
                (self.containers.len() > 1).then(|| throttled(&dir.path, *has_descendants));
            let container = throttles.map_or(0, |_| dir.inode);
            Some(CpuWait { container, throttles, ..polls[polls_ago]? })
        };
        self.containers.iter().filter_map(counters).collect()
    }
}
