//! The CPU time that others keep from an executor.
//!
//! Its threads tell how long they queue, on a host of any size. Its pressure file tells only for whom:
//! that is a mean over CPUs, but the ratio of its two totals is not. See `pressure` for why it
//! is read so seldom.

use std::path::Path;
use std::time::Duration;

use rustix::thread::sched_getcpu;
use rustix::time::{ClockId, clock_gettime};

use super::pressure::{CpuPressure, NEGLIGIBLE};
use super::reader::Round;
use crate::linux::{Cgroup, Controller, Dir, Host, Queueing, RunQueueMeter};
use crate::model::{CpuSet, CpuWait, Nanos, RunQueue, Time};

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

/// The CPU that the sidecar's loop is on, and the nanoseconds that it has run.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct SidecarUse {
    cpu: usize,
    nanos: f64,
}

impl SidecarUse {
    pub(super) fn read() -> Self {
        let used = clock_gettime(ClockId::ThreadCPUTime);
        Self { cpu: sched_getcpu(), nanos: used.tv_sec as f64 * 1e9 + used.tv_nsec as f64 }
    }
}

/// One poll of an executor.
#[derive(Clone, Copy)]
struct Poll<'a> {
    round: &'a Round<'a>,
    now: Time,
    /// Its length, and the CPU time in it that the followed threads do and do not account for.
    nanos: f64,
    claimed: f64,
    unclaimed: f64,
    /// Pressure has shown waiting that the threads may not.
    is_suspect: bool,
}

impl Poll<'_> {
    fn is_notable(&self, nanos: f64, demand: f64) -> bool {
        nanos > NEGLIGIBLE * demand.max(CpuWait::LEAST_DEMAND * self.nanos)
    }
}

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
    pressure: CpuPressure,
    /// The nanoseconds run and denied in the latest poll, if those are known.
    latest: Option<(f64, f64)>,
    /// Its counters, and the time up to which they count.
    total: (CpuWait, Time),
    /// The counters at the latest poll and the one before, where those had news.
    polls: [Option<CpuWait>; 2],
}

impl Container {
    fn new(dir: Dir, has_descendants: bool, pressure: CpuPressure) -> Self {
        let (meter, queueing, was_busy, latest, total, polls) = Default::default();
        Self { dir, has_descendants, meter, queueing, was_busy, pressure, latest, total, polls }
    }

    /// Whether it waits, and a few of its threads stand for many.
    fn needs_wider_sample(&self) -> bool {
        let waits = |(run, denied): (f64, f64)| denied > NEGLIGIBLE * (run + denied);
        self.meter.is_sample() && self.latest.is_some_and(waits)
    }

    fn scan(&mut self, host: &Host, is_v2: bool) -> Queueing {
        let own = || vec![self.dir.clone()];
        let dirs =
            if self.has_descendants { self.dir.subtree().unwrap_or_default() } else { own() };
        let threads = dirs.iter().flat_map(|dir| dir.threads(is_v2).unwrap_or_default());
        self.meter.is_wide = self.needs_wider_sample();
        self.meter.scan(host, threads).unwrap_or_default()
    }

    /// The nanoseconds run and denied since its counters last had news.
    fn estimate(&mut self, poll: Poll<'_>) -> Option<(f64, f64)> {
        let (queueing, is_sample) = (self.queueing, self.meter.is_sample());
        // It may be in a long wait when it is first seen.
        let is_new = self.polls == [None; 2];
        let was_busy =
            std::mem::replace(&mut self.was_busy, is_new || queueing.demand() > BUSY * poll.nanos);
        let is_crowd =
            queueing.threads > 1.0 || is_sample || poll.is_notable(poll.unclaimed, queueing.run);
        let waits = is_crowd && poll.is_notable(queueing.wait, queueing.demand());
        let is_urgent = poll.is_suspect
            || self.pressure.unexplained().is_some()
            || (waits && self.pressure.is_news(queueing.wait / poll.nanos))
            || (was_busy && queueing.demand() == 0.0);
        self.pressure.note(queueing);
        let is_wanted = is_urgent || waits || is_sample || poll.round.is_sweep;
        let span =
            is_wanted.then(|| self.pressure.read(poll.round.budget, poll.now, is_urgent)).flatten();
        if let Some(stalled) = self.pressure.unexplained() {
            let nanos = poll.now.secs_since(self.total.1) * 1e9;
            return span.map(|_| ((1.0 - stalled) * nanos, stalled * nanos));
        }
        // Threads that are not followed have run as well.
        let run = queueing.run + poll.unclaimed * queueing.run / poll.claimed.max(1.0);
        let by_others = self.pressure.by_others;
        let denied = match by_others {
            _ if !is_crowd => queueing.wait,
            Some(_) => Queueing { run, ..queueing }.denied(by_others),
            None => (queueing.denied(None) - poll.unclaimed).max(0.0),
        };
        match span.filter(|secs| is_sample && secs * 1e9 < 1.5 * poll.nanos) {
            // Those that are followed may all have slept, while others ran.
            _ if is_sample && run == 0.0 && poll.unclaimed > 0.0 => None,
            // Pressure is the share times the mean use of the CPUs that it touched, which bounds it.
            Some(_) if run > 0.0 => {
                let least = self.pressure.stalled.min(0.99);
                let occupancy = (run / poll.nanos / queueing.cpus.max(1) as f64 + least).min(1.0);
                let share = (denied / (run + denied)).min(least / occupancy).clamp(least, 0.99);
                Some((run, run * share / (1.0 - share)))
            }
            _ => Some((run, denied)),
        }
    }

    /// The sidecar works harder during an alarm, so a wait for it would keep the alarm going by itself.
    fn discount_sidecar(&mut self, cpu: usize, nanos: f64) {
        if let Some((_, denied)) = self.latest.as_mut().filter(|_| self.meter.allowed.contains(cpu))
        {
            *denied = (*denied - nanos / self.queueing.cpus.max(1) as f64).max(0.0);
        }
    }

    fn count(&mut self, now: Time) {
        if let Some((run, denied)) = self.latest {
            self.total.0.add(run, denied);
            self.total.1 = now;
        }
        self.polls = [self.latest.map(|_| self.total.0), self.polls[0]];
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
    /// That of them all, if there are several.
    pod: Option<Box<CpuPressure>>,
    is_v2: bool,
    run_queue: RunQueue,
    sidecar_nanos: f64,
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
        let mut old =
            std::mem::replace(&mut self.containers, Vec::with_capacity(1 + children.len()));
        let own = (top.clone(), children.is_empty());
        let pressure =
            |below: &Path| CpuPressure::of(cgroup.dir(host.v2()).map(|it| it.path.join(below)));
        self.pod = (!children.is_empty())
            .then(|| self.pod.take().unwrap_or_else(|| pressure("".as_ref()).into()));
        for (dir, has_descendants) in
            std::iter::once(own).chain(children.into_iter().map(|it| (it, true)))
        {
            let known =
                old.iter().position(|it| it.dir == dir && it.has_descendants == has_descendants);
            self.containers.push(known.map_or_else(
                || {
                    self.last_scan = None;
                    let below = dir.path.strip_prefix(&top.path).ok().filter(|_| has_descendants);
                    let pressure = below.map(pressure).unwrap_or_default();
                    Container::new(dir, has_descendants, pressure)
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
        let (nanos, used) = (secs * 1e9, used.unwrap_or_default().0 as f64);
        self.scan_if_due(round.host, now, used);
        let all = self.containers.iter().fold(Queueing::default(), |all, it| all.plus(it.queueing));
        let is_suspect = std::mem::take(&mut self.is_suspect);
        let poll = Poll {
            round,
            now,
            nanos,
            claimed: all.run,
            unclaimed: (used - all.run).max(0.0),
            is_suspect,
        };
        for container in &mut self.containers {
            container.latest =
                if container.meter.threads() > 0 { container.estimate(poll) } else { None };
        }
        self.discount_siblings(poll, all);
        let sidecar = round.own.nanos - std::mem::replace(&mut self.sidecar_nanos, round.own.nanos);
        self.containers
            .iter_mut()
            .for_each(|it| it.discount_sidecar(round.own.cpu, sidecar.max(0.0)));
        let (mut run, mut denied, mut stalled) = (0.0, 0.0, 0.0_f64);
        for container in &mut self.containers {
            let (own_run, own_denied) = container.latest.unwrap_or_default();
            (run, denied) = (run + own_run, denied + own_denied);
            stalled = stalled.max(container.pressure.unexplained().unwrap_or(0.0));
            container.count(now);
        }
        all.add_to(&mut self.run_queue);
        let share = CpuWait::share(run / nanos, denied / nanos).max(stalled);
        let has_threads = self.containers.iter().any(|it| it.meter.threads() > 0);
        has_threads.then_some(Waited { share, queueing: all, run_queue: self.run_queue })
    }

    /// A container's pressure counts its siblings as others, and the pod's does not. Throttling only
    /// raises the pod's, so it is always a bound.
    fn discount_siblings(&mut self, poll: Poll<'_>, all: Queueing) {
        let Some(pod) = &mut self.pod else { return };
        pod.note(all);
        let denied: f64 = self.containers.iter().filter_map(|it| it.latest).map(|it| it.1).sum();
        if poll.is_notable(denied, all.run + denied) {
            pod.read(poll.round.budget, poll.now, pod.is_news(all.wait / poll.nanos));
        }
        let allowed: CpuSet = self.containers.iter().map(|it| it.meter.allowed).collect();
        let most = Queueing { cpus: allowed.len(), ..all }.denied(pod.by_others);
        // Such a wait is in no thread's counters, and so not in that bound either.
        let is_bound = self.containers.iter().all(|it| it.pressure.unexplained().is_none());
        if is_bound && most < denied {
            let estimates = self.containers.iter_mut().filter_map(|it| it.latest.as_mut());
            estimates.for_each(|(_, own)| *own *= most / denied);
        }
    }

    fn scan_if_due(&mut self, host: &Host, now: Time, used: f64) {
        self.used += used;
        self.claimed += self.containers.iter().map(|it| it.queueing.run).sum::<f64>();
        let is_off = (self.used - self.claimed).abs() > MISMATCH.0 * self.used + MISMATCH.1;
        if is_off || self.used >= JUDGED_AFTER {
            (self.used, self.claimed) = (0.0, 0.0);
        }
        let is_wanted = is_off
            || self.containers.iter().any(|it| {
                it.pressure.unexplained().is_some()
                    || (it.needs_wider_sample() && !it.meter.is_wide)
            });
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
        let mut all = Vec::with_capacity(self.containers.len());
        all.extend(self.containers.iter().filter_map(counters));
        all
    }
}
