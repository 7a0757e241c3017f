//! Lets a limited pod run while somebody is waiting for it: `kubectl exec`, a probe, or a container's start.
//!
//! Under a tight quota a newcomer would starve behind the pod's own busy threads, so the whole pod
//! is let go. A pod's owner can call on it at will, so that time comes out of an allowance.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::linux::{Cgroup, Host};
use crate::model::Time;
use crate::sink::enforce::Reprieve;
use crate::source::workloads::PodDetails;

/// A probe's timeout is a second at the least.
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// How long a process that is put in from outside counts as a caller, unless a probe may take longer.
const LONGEST_EXEC: Duration = Duration::from_secs(10);
/// The allowance holds so many seconds, and grows by this share of the time.
const MOST_SECS: f64 = 30.0;
const SHARE: f64 = 0.2;
/// With less it grants nothing. One that is used up thus gives a turn about twice a second.
const LEAST_SECS: f64 = 0.05;

/// Those of one pod.
pub(super) struct Callers {
    arrived: Time,
    judged: Time,
    next_look: Time,
    allowance: f64,
    is_called: bool,
    reprieve: Option<Reprieve>,
    /// Each process, and each connection to a probe's port, with the time until which it is a caller.
    processes: BTreeMap<i32, Time>,
    connections: BTreeMap<String, Time>,
    /// The connections that the pod's network had accepted at the last look.
    accepted: Option<u64>,
}

impl Callers {
    pub(super) fn new(now: Time) -> Self {
        Self {
            arrived: now,
            judged: now,
            next_look: now + LOOK_EVERY,
            allowance: MOST_SECS,
            is_called: false,
            reprieve: None,
            processes: BTreeMap::new(),
            connections: BTreeMap::new(),
            accepted: None,
        }
    }

    /// Comes with every sample in which the pod is to be limited.
    pub(super) fn judge(
        &mut self,
        pod: &PodDetails,
        (host, cgroup): (&Host, &Cgroup),
        now: Time,
    ) -> Option<Reprieve> {
        if now >= self.next_look {
            self.next_look = now + LOOK_EVERY;
            let processes = cgroup.processes(host).unwrap_or_default();
            self.is_called = self.has_exec(&processes, pod, host, now)
                | self.has_probe(&processes, pod, host, now);
        }
        self.grant(pod.is_starting, now)
    }

    /// Comes with every other sample.
    pub(super) fn rest(&mut self, now: Time) {
        (self.is_called, self.next_look) = (false, now + LOOK_EVERY);
        self.grant(false, now);
    }

    fn grant(&mut self, is_starting: bool, now: Time) -> Option<Reprieve> {
        let secs = now.secs_since(std::mem::replace(&mut self.judged, now));
        let (spent, least) = if self.reprieve.is_some() { (secs, 0.0) } else { (0.0, LEAST_SECS) };
        self.allowance = (self.allowance + SHARE * secs - spent).clamp(-1.0, MOST_SECS);
        // A start is reported, which brief turns are not worth.
        let reprieve = match is_starting && self.allowance > 1.0 {
            true => Reprieve::Starting,
            false => Reprieve::Called,
        };
        self.reprieve =
            ((is_starting || self.is_called) && self.allowance > least).then_some(reprieve);
        self.reprieve
    }

    /// The runtime puts in a process whose parent is outside the pod. The pod's own forks have theirs inside.
    fn has_exec(
        &mut self,
        present: &BTreeSet<i32>,
        pod: &PodDetails,
        host: &Host,
        now: Time,
    ) -> bool {
        self.processes.retain(|pid, _| present.contains(pid));
        let calls_until = |pid| {
            host.stat(pid).ok()?.filter(|stat| !present.contains(&stat.ppid))?;
            let age = host.process_age(pid).filter(|age| *age < now.since(self.arrived))?;
            Some(now + LONGEST_EXEC.max(pod.probe_timeout).checked_sub(age)?)
        };
        for &pid in present {
            self.processes.entry(pid).or_insert_with(|| calls_until(pid).unwrap_or_default());
        }
        self.processes.values().any(|&until| now < until)
    }

    /// The kubelet opens a connection for each probe, and closes it once it has the answer.
    fn has_probe(
        &mut self,
        present: &BTreeSet<i32>,
        pod: &PodDetails,
        host: &Host,
        now: Time,
    ) -> bool {
        let Some(&pid) = present.first().filter(|_| !pod.probe_ports.is_empty()) else {
            return false;
        };
        let is_waiting = |all: &BTreeMap<String, Time>| all.values().any(|&until| now < until);
        // Listing connections walks the whole host's table, so a counter says when there is a new one.
        let accepted = host.accepted_connections(pid);
        if std::mem::replace(&mut self.accepted, accepted) != accepted
            || is_waiting(&self.connections)
        {
            let until =
                |it: &String| self.connections.get(it).copied().unwrap_or(now + pod.probe_timeout);
            let open = host.connections_to(pid, &pod.probe_ports).into_iter();
            self.connections = open.map(|it| (it.clone(), until(&it))).collect();
        }
        is_waiting(&self.connections)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a pod that is called on without end runs, at each sample of ten minutes.
    fn turns() -> Vec<bool> {
        let mut callers = Callers::new(Time::default());
        callers.is_called = true;
        (1..=15_000)
            .map(|step| callers.grant(false, Time::from_secs(0.04 * f64::from(step))).is_some())
            .collect()
    }

    #[test]
    fn endless_calls_free_a_pod_for_only_a_fifth_of_the_time_and_none_waits_for_half_a_second() {
        let turns = turns();
        assert!(turns[..750].iter().all(|runs| *runs));
        let later = &turns[1000..];
        let share = later.iter().filter(|runs| **runs).count() as f64 / later.len() as f64;
        assert!((0.19..0.21).contains(&share), "{share}");
        assert!(later.split(|runs| *runs).all(|wait| 0.04 * (wait.len() as f64) < 0.5));
    }
}
