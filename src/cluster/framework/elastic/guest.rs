//! What a guest scheduler is to the framework that hosts it.

use derive_more::{Add, Sub, Sum};

use crate::cluster::framework::Need;
use crate::mesos::Milli;
use crate::model::{Bytes, Cpus};

const MIB: f64 = (1 << 20) as f64;

/// Cpus and memory, exact to a thousandth of a CPU and of a MiB. Subtraction stops at zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Add, Sub, Sum)]
pub struct Size {
    pub(super) cpus: Milli,
    pub(super) mem: Milli,
}

impl Size {
    /// Rounds to the nearest thousandth. A negative amount counts as zero.
    pub fn new(cpus: Cpus, memory: Bytes) -> Self {
        let thousandths = |amount: f64| Milli((amount * 1000.0).round() as u64);
        Self { cpus: thousandths(cpus.0), mem: thousandths(memory.0 as f64 / MIB) }
    }

    /// Its cpus.
    pub fn cpus(self) -> Cpus {
        Cpus(self.cpus.as_f64())
    }

    /// Its memory.
    pub fn memory(self) -> Bytes {
        Bytes((self.mem.as_f64() * MIB).round() as u64)
    }

    /// Whether `other` fits into it.
    pub fn contains(self, other: Size) -> bool {
        self.cpus >= other.cpus && self.mem >= other.mem
    }

    /// With no cpus a task could not be revocable, and with no memory it could not run.
    pub(super) fn is_runnable(self) -> bool {
        self.cpus > Milli::ZERO && self.mem > Milli::ZERO
    }

    pub(super) fn need(self, revocable: bool) -> Need {
        Need { cpus: self.cpus, revocable, mem: self.mem, ports: 0 }
    }
}

/// One run of a shell command on a node.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Container {
    /// Never used twice, even for the same work. At most 250 bytes, with no slash, backslash or
    /// control character.
    pub id: String,
    /// It needs some of both cpus and memory.
    pub size: Size,
    /// For `sh -c`.
    pub command: String,
}

impl Container {
    /// A container that runs `command`.
    pub fn new(id: impl Into<String>, size: Size, command: impl Into<String>) -> Self {
        Self { id: id.into(), size, command: command.into() }
    }
}

/// How a container ended, and why.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Ending {
    /// Its command succeeded.
    Finished,
    /// Its command failed, or the container could never be run.
    Failed(String),
    /// Production took its revocable cpus back.
    Preempted(String),
    /// It, or its node, went away by no fault of its own.
    Lost(String),
}

/// A scheduler whose nodes hold only what they use.
///
/// A node's capacity rises by what Mesos offers there, the guest places containers against it, and
/// the capacity falls back to the sum of the node's containers. No method may block.
pub trait Guest {
    /// A node has come up. Gives the capacity that the guest takes it to have, which is then reset
    /// to zero.
    fn add_node(&mut self, node: &str) -> Size;

    /// A node is gone. Each of its containers has ended before this.
    fn remove_node(&mut self, node: &str);

    /// A node's capacity, counting what its containers use, has changed.
    fn set_capacity(&mut self, node: &str, capacity: Size);

    /// Places what fits on the node. Gives all of its containers, both running and new.
    fn schedule(&mut self, node: &str) -> Vec<Container>;

    /// Called once for each container, unless the guest released it.
    fn container_ended(&mut self, container: &str, ending: Ending);

    /// The id of a container that the guest no longer counts on its node, and wants killed.
    fn poll_released(&mut self) -> Option<String> {
        None
    }

    /// The size of each container that waits for room. With none, no offers are taken.
    fn waiting(&self) -> Box<dyn Iterator<Item = Size> + '_>;

    /// `Some` once it has no more use for its nodes.
    fn outcome(&self) -> Option<Result<(), String>>;
}
