//! The vocabulary: units, executors, what goes into a pipeline and what comes out.

mod action;
mod api_health;
mod backoff;
mod carryover;
mod confinement;
mod cpu_set;
pub(crate) mod encoding;
mod event;
mod executor;
mod glob;
mod hardware;
mod reading;
mod sample;
mod slots;
mod slowdown;
mod units;

pub use action::{Action, Limit, State};
pub(crate) use api_health::ApiHealth;
pub(crate) use backoff::Backoff;
pub use carryover::Carryover;
pub(crate) use carryover::{Conviction, Proof, ProvenHarm};
pub use confinement::{Confinement, Confinements, Disks, Resource};
pub use cpu_set::CpuSet;
pub use event::{
    Attribution, ContentionKind, Correction, Event, Evidence, Finding, Notice, NoticeKind, Outcome,
    Presence, Report, Suspect, Verdict,
};
pub(crate) use executor::Terms;
pub use executor::{Class, Executor, ExecutorId, Slot};
pub(crate) use glob::Glob;
pub use hardware::{Disk, DiskTraffic, Footprint, Hardware, Placement};
pub use reading::{CpuWait, PerfWindow, Reading, RunQueue, Stall};
pub use sample::{
    ActionResult, Arrival, Command, Figure, MemoryLimit, NodeReading, Sample, Status,
};
pub(crate) use sample::{Allocatable, is_default};
pub(crate) use slots::Slots;
pub use slowdown::{Loss, Slowdown, Unmeasured};
pub(crate) use units::{Approx, Text, plain_zero};
pub use units::{Bytes, Cpus, Nanos, Time};
