//! What a tree of processes has used, from procfs.

use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

use crate::linux::{Host, ProcessTree, ticks};
use crate::model::{Bytes, Nanos};
use crate::serve::node::statistics::Statistics;

/// A counter made of the sum over processes that come and go.
#[derive(Debug, Default)]
struct MonotonicSum {
    total: u64,
    /// Time that has left the sum for good, with children whose parent did not wait for them.
    lost: u64,
}

impl MonotonicSum {
    /// A fall of up to `rounding` is time that was cut to whole ticks, and comes back by itself.
    fn advance(&mut self, sum: u64, rounding: u64) {
        let fall = self.total.saturating_sub(sum.saturating_add(self.lost));
        if fall > rounding {
            self.lost += fall;
        }
        self.total = self.total.max(sum.saturating_add(self.lost));
    }
}

/// A process's figures include the children that it has reaped, and the supervisor reaps orphans.
#[derive(Debug, Default)]
pub(super) struct Meter {
    cpu: MonotonicSum,
    user: MonotonicSum,
    system: MonotonicSum,
    /// Anonymous and shared memory.
    memory: Option<(Bytes, Bytes)>,
}

/// To the nanosecond, where `stat` has only ticks.
fn cpu_clock(pid: i32) -> Option<u64> {
    let time = clock_getcpuclockid(Pid::from_raw(pid)).and_then(|clock| clock.now()).ok()?;
    u64::try_from(std::time::Duration::from(time).as_nanos()).ok()
}

impl Meter {
    /// The CPU time so far, given a process tree that has just been looked at.
    pub(super) fn cpu_time(&mut self, tree: &ProcessTree) -> Nanos {
        let (mut cpu, mut user, mut system) = (0u64, 0u64, 0u64);
        for stat in tree.members().iter().map(|member| &member.stat) {
            let (reaped_user, reaped_system) =
                (stat.cutime.max(0).unsigned_abs(), stat.cstime.max(0).unsigned_abs());
            let own = cpu_clock(stat.pid).unwrap_or(ticks(stat.utime.saturating_add(stat.stime)).0);
            cpu = cpu.saturating_add(own).saturating_add(ticks(reaped_user + reaped_system).0);
            user = user.saturating_add(ticks(stat.utime.saturating_add(reaped_user)).0);
            system = system.saturating_add(ticks(stat.stime.saturating_add(reaped_system)).0);
        }
        let rounding = ticks(2 * tree.members().len() as u64).0;
        self.cpu.advance(cpu, rounding);
        self.user.advance(user, rounding);
        self.system.advance(system, rounding);
        Nanos(self.cpu.total)
    }

    /// Pages that several of its processes share are counted for each.
    pub(super) fn read_memory(&mut self, host: &Host, tree: &ProcessTree) {
        let each = tree.members().iter().filter_map(|member| host.resident_memory(member.stat.pid));
        let add = |a: Bytes, b: Bytes| Bytes(a.0.saturating_add(b.0));
        self.memory = each.reduce(|sum, more| (add(sum.0, more.0), add(sum.1, more.1)));
    }

    pub(super) fn memory(&self) -> Option<Bytes> {
        self.memory.map(|(anonymous, shared)| Bytes(anonymous.0.saturating_add(shared.0)))
    }

    pub(super) fn statistics(&self, tree: &ProcessTree) -> Statistics {
        let members = tree.members();
        if members.is_empty() {
            return Statistics::default();
        }
        Statistics {
            cpus_user_time_secs: Some(Nanos(self.user.total).as_secs()),
            cpus_system_time_secs: Some(Nanos(self.system.total).as_secs()),
            mem_total_bytes: self.memory(),
            mem_rss_bytes: self.memory.map(|(anonymous, _)| anonymous),
            processes: Some(members.len()),
            threads: Some(members.iter().map(|member| member.threads.len()).sum()),
            ..Statistics::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn totals<const N: usize>(sums: [u64; N]) -> [u64; N] {
        let mut counter = MonotonicSum::default();
        sums.map(|sum| {
            counter.advance(sum, 20);
            counter.total
        })
    }

    #[test]
    fn time_that_is_rounded_away_is_not_counted_twice() {
        assert_eq!(totals([108, 100, 115]), [108, 108, 115]);
    }

    #[test]
    fn a_child_that_nobody_waited_for_does_not_stall_the_counter() {
        assert_eq!(totals([900, 100, 150]), [900, 900, 950]);
    }
}
