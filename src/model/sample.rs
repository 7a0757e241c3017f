//! A sample: all that a pipeline learns of the world. Recordings store exactly these types.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Action, Bytes, Carryover, Cpus, Executor, Hardware, Nanos, Reading, Slot, Time};

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// What was seen at one moment. Its parts apply in the order of the fields, so a slot can be
/// vacated and taken again in one sample.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Sample {
    /// When it was taken.
    pub time: Time,
    /// Whether corrections take effect in later samples. If not, nothing is concluded from them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub applied: bool,
    /// What the run before this one has left. It comes once, at the start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) carryover: Option<Box<Carryover>>,
    /// What became of earlier corrections.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub results: Vec<ActionResult>,
    /// Executors that have left.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub departures: Vec<Slot>,
    /// Executors that are new.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub arrivals: Vec<Arrival>,
    /// What the operator asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<Command>,
    /// The node's cores, caches and disks. They stay as they are until another sample has them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hardware: Option<Arc<Hardware>>,
    /// The node as a whole, if it was read this time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<NodeReading>,
    /// The part of the node that its orchestrator hands out. It is read along with the node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) allocatable: Option<Allocatable>,
    /// The memory limits that protected and revocable work share, outermost first. They are read
    /// along with the node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub memory_limits: Vec<MemoryLimit>,
    /// The executors that were read this time, each at most once. The rest keep their signals.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub readings: Vec<Reading>,
    /// New figures from applications.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub figures: Vec<Figure>,
}

impl Sample {
    /// Empties the sample and keeps its buffers.
    pub fn clear(&mut self) {
        self.applied = false;
        self.carryover = None;
        self.results.clear();
        self.departures.clear();
        self.arrivals.clear();
        self.commands.clear();
        self.hardware = None;
        self.node = None;
        self.allocatable = None;
        self.memory_limits.clear();
        self.readings.clear();
        self.figures.clear();
    }
}

/// An executor takes a slot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Arrival {
    /// The slot, which must be free.
    pub slot: Slot,
    /// Who takes it.
    pub executor: Executor,
    /// How long it had been running when it was first seen.
    #[serde(default, skip_serializing_if = "is_default")]
    pub age: Nanos,
}

impl Arrival {
    /// The arrival of an executor that has just started.
    pub fn new(slot: Slot, executor: Executor) -> Self {
        Self { slot, executor, age: Nanos(0) }
    }
}

/// The node's raw figures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NodeReading {
    /// Logical CPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<Cpus>,
    /// Counter of time that CPUs were busy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub busy_time: Option<Nanos>,
    /// Counter of time that CPUs were idle.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_time: Option<Nanos>,
    /// Counter of the part of `idle_time` in which a task waited for I/O. It can run backwards.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub iowait_time: Option<Nanos>,
    /// Counter of time that a hypervisor took, beside `busy_time`. Some make it run backwards.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stolen_time: Option<Nanos>,
    /// The 1-, 5- and 15-minute load averages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load: Option<[f64; 3]>,
    /// All memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_total: Option<Bytes>,
    /// Memory that is free or can be reclaimed without swapping.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_available: Option<Bytes>,
    /// The part of `memory_total` that is set aside as huge pages, and so is never available.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_reserved: Option<Bytes>,
    /// Cache that is given up on demand, and that `memory_available` leaves out: ZFS's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_evictable: Option<Bytes>,
}

impl NodeReading {
    /// The memory that can ever be available.
    pub(crate) fn usable_memory(&self) -> Option<Bytes> {
        let usable =
            self.memory_total?.0.checked_sub(self.memory_reserved.unwrap_or_default().0)?;
        (usable > 0).then_some(Bytes(usable))
    }

    /// The share of that which can be had now.
    pub(crate) fn available_share(&self) -> Option<f64> {
        let evictable = self.memory_evictable.unwrap_or_default();
        let available = self.memory_available?.0.saturating_add(evictable.0);
        Some((available as f64 / self.usable_memory()?.0 as f64).min(1.0))
    }
}

/// What an orchestrator's workloads may have together. The rest of the node is the system's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Allocatable {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) cpus: Option<Cpus>,
    /// The executors that have some of those to themselves, and how many.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) exclusive: Vec<(Slot, Cpus)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) memory: Option<Bytes>,
    /// What they hold of that, apart from what the kernel reclaims on demand.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) memory_used: Option<Bytes>,
}

/// A limit on the memory of several executors together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MemoryLimit {
    /// The cgroup that has it.
    pub cgroup: String,
    /// The most that they may use.
    pub size: Bytes,
    /// The part of that which is free or can be reclaimed without swapping.
    pub available: Bytes,
    /// Counter of the times that they ran into it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hits: Option<u64>,
    /// The executors under it.
    pub executors: Vec<Slot>,
}

impl MemoryLimit {
    pub(crate) fn available_share(&self) -> f64 {
        self.available.0 as f64 / self.size.0 as f64
    }
}

/// A number that an application reports about itself, such as a latency.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Figure {
    /// The executor that it describes.
    pub slot: Slot,
    /// The signal that it feeds.
    pub name: Arc<str>,
    /// The number.
    pub value: f64,
}

impl Figure {
    /// A new value of the signal `name` for one executor.
    pub fn new(slot: Slot, name: impl Into<Arc<str>>, value: f64) -> Self {
        Self { slot, name: name.into(), value }
    }
}

/// An instruction from the operator. Each is idempotent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Command {
    /// Lift every limit and make no correction until resumed.
    Pause,
    /// End a pause.
    Resume,
    /// Open or close one `valve` filter.
    Valve {
        /// The filter's name.
        name: String,
        /// Whether it passes its input.
        open: bool,
    },
    /// The run is ending: lift every limit.
    Stop,
    /// The sidecar had stalled, and its watcher has lifted every limit: start afresh.
    Lapse,
}

/// What became of an action.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ActionResult {
    /// Its target.
    pub slot: Slot,
    /// The action.
    #[serde(flatten)]
    pub action: Action,
    /// How it went.
    pub status: Status,
    /// What was written, or why it failed.
    #[serde(default)]
    pub detail: String,
    /// A kill is known to have done nothing, and so costs none of the kill budget.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_refunded: bool,
}

impl ActionResult {
    /// The result of `action` on the executor in `slot`.
    pub fn new(slot: Slot, action: Action, status: Status, detail: impl Into<String>) -> Self {
        Self { slot, action, status, detail: detail.into(), is_refunded: false }
    }
}

/// How an action went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// It is in force.
    Done,
    /// It is not in force.
    Failed,
    /// Another owner overwrote it, and it is in force again.
    Reapplied,
    /// It is not in force, and nothing is wrong: the executor has ended, or has to run to do so.
    Skipped,
}
