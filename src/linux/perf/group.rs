//! One CPU's group of events, and the ring in which the kernel samples it.
//!
//! The leader counts switches between cgroups, and each of them samples the whole group in the name
//! of the cgroup that leaves. A timer does the same for a task that never does.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use perf_event2::events::{Hardware, Software};
use perf_event2::{Builder, Counter, ReadFormat, SampleFlag, Sampler};
use rustix::ioctl::{IntegerSetter, Opcode, ioctl, opcode};

use super::Event;

const REFRESH: Opcode = opcode::none(b'$', 2);
const SET_OUTPUT: Opcode = opcode::none(b'$', 5);
const RECORD_LOST: u32 = 2;
const RECORD_SAMPLE: u32 = 9;
/// A hardware event names its PMU in the upper half of its number.
const PMU_SHIFT: u32 = 32;
/// A sample has the number of events, two times, the leader, the timer and the cgroup, beside the counts.
const FIXED_WORDS: usize = 6;
const MOST_WORDS: usize = FIXED_WORDS + Event::ALL.len();

/// What each CPU's group is made of.
#[derive(Clone, Debug)]
pub(super) struct Recipe {
    pub(super) events: Vec<Event>,
    /// The CPU's clock stands in for each event.
    pub(super) counts_clock: bool,
    pub(super) timer: Duration,
    pub(super) ring_bytes: usize,
}

impl Recipe {
    /// With its header.
    pub(super) fn sample_bytes(events: usize) -> usize {
        8 * (1 + FIXED_WORDS + events)
    }

    /// The leader and the timer take one each.
    pub(super) fn descriptors(&self) -> usize {
        self.events.len() + 2
    }
}

/// The group's running totals at one sample.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Snapshot {
    /// The inode of the cgroup that has run since the sample before.
    pub(super) cgroup: u64,
    /// The nanoseconds for which the group was on, and those for which it also had the PMU.
    pub(super) enabled: u64,
    pub(super) running: u64,
    pub(super) switches: u64,
    /// In the order of the recipe's events.
    pub(super) counts: [u64; Event::ALL.len()],
}

impl Snapshot {
    /// A record that wraps around the ring's end comes in two pieces, each of whole words.
    pub(super) fn parse(pieces: &[&[u8]], events: usize) -> Option<Self> {
        let (mut words, mut length) = ([0; MOST_WORDS], 0);
        for word in pieces.iter().flat_map(|piece| piece.as_chunks().0) {
            *words.get_mut(length)? = u64::from_ne_bytes(*word);
            length += 1;
        }
        let &[_, enabled, running, switches, ref own @ .., _, cgroup] = &words[..length] else {
            return None;
        };
        let mut counts = [0; Event::ALL.len()];
        (own.len() == events).then(|| counts[..events].copy_from_slice(own))?;
        Some(Self { cgroup, enabled, running, switches, counts })
    }
}

pub(super) struct Group {
    ring: Sampler,
    events: usize,
    _members: Vec<Counter>,
}

#[allow(unsafe_code)]
fn command<const OPCODE: Opcode>(event: &Counter, argument: usize) -> io::Result<()> {
    // SAFETY: `event` keeps its descriptor open, and both commands take a plain integer.
    Ok(unsafe {
        let descriptor = BorrowedFd::borrow_raw(event.as_raw_fd());
        ioctl(descriptor, IntegerSetter::<OPCODE>::new_usize(argument))
    }?)
}

impl Group {
    /// It is off until [`Group::allow`]. `pmu` is that of the CPU's type, on a host with several.
    pub(super) fn open(cpu: usize, pmu: Option<u32>, recipe: &Recipe) -> io::Result<Self> {
        // A switch happens in the kernel, so without that there would be no samples at all.
        let on_cpu = |mut builder: Builder<'static>| {
            builder.any_pid().one_cpu(cpu).include_kernel().include_hv();
            builder
        };
        let sampling = |event: Software, period: u64| {
            let times = ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING;
            let mut builder = on_cpu(Builder::new(event));
            builder.sample_period(period).sample(SampleFlag::READ | SampleFlag::CGROUP);
            // The crate's own setter would add each event's id to every sample.
            builder.attrs_mut().read_format = (ReadFormat::GROUP | times).bits();
            builder
        };
        let mut leader = sampling(Software::CGROUP_SWITCHES, 1).build()?;
        let mut members = Vec::new();
        for event in &recipe.events {
            let mut member = on_cpu(match event {
                _ if recipe.counts_clock => Builder::new(Software::CPU_CLOCK),
                Event::Cycles => Builder::new(Hardware::CPU_CYCLES),
                Event::Instructions => Builder::new(Hardware::INSTRUCTIONS),
                Event::CacheMisses => Builder::new(Hardware::CACHE_MISSES),
            });
            member.enabled(true);
            // Intel's cores need their PMU named. Arm's find it by the CPU, and old kernels refuse the name.
            let named = pmu.filter(|_| !recipe.counts_clock).and_then(|pmu| {
                let mut named = member.clone();
                named.attrs_mut().config |= u64::from(pmu) << PMU_SHIFT;
                named.build_with_group(&mut leader).ok()
            });
            members.push(named.map_or_else(|| member.build_with_group(&mut leader), Ok)?);
        }
        let mut timer = sampling(Software::CPU_CLOCK, recipe.timer.as_nanos() as u64);
        let timer = timer.enabled(true).build_with_group(&mut leader)?;
        let ring = leader.sampled(recipe.ring_bytes)?;
        command::<SET_OUTPUT>(&timer, ring.as_counter().as_raw_fd() as usize)?;
        members.push(timer);
        Ok(Self { ring, events: recipe.events.len(), _members: members })
    }

    /// Turns the group on, for so many more switches. Then the kernel turns it off by itself, so a
    /// storm's cost is bounded even while the sidecar sleeps. Zero would mean no bound.
    pub(super) fn allow(&self, switches: std::num::NonZeroU32) -> io::Result<()> {
        command::<REFRESH>(self.ring.as_counter(), switches.get() as usize)
    }

    /// Hands on each sample, and `None` where some were lost.
    pub(super) fn drain(&mut self, mut take: impl FnMut(Option<Snapshot>)) {
        while let Some(record) = self.ring.next_record() {
            match record.ty() {
                RECORD_SAMPLE => take(Snapshot::parse(record.data(), self.events)),
                RECORD_LOST => take(None),
                _ => {}
            }
        }
    }
}
