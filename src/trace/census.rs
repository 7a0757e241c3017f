//! Who was there at one moment: what every format but a recording comes to.

use std::sync::Arc;

use super::problem::Quoted;
use super::{Problem, Warnings};
use crate::model::{Class, Cpus, ExecutorId, Reading, Time};

/// One for each slot.
pub(super) const MAX_EXECUTORS: usize = 1 << 16;
pub(super) const TOO_MANY_EXECUTORS: &str = "more than 65,536 executors are present at once";
/// The longest path that Linux takes, and so the longest name of a cgroup.
const MAX_NAME_BYTES: usize = 4096;
/// An agent leaves out an executor whose statistics it could not read.
pub(super) const GRACE_ROUNDS: u64 = 2;

/// A trace in one format.
pub(crate) trait CensusReader {
    /// `None` at the end of the trace.
    fn next(&mut self, warnings: &mut Warnings) -> Result<Option<Census>, Problem>;
}

#[derive(Debug)]
pub(crate) struct Census {
    /// Where it starts.
    pub(crate) line: u64,
    pub(super) sightings: Vec<Sighting>,
    /// Its time, unless a sighting has a later one. With no time at all it has that of the one before.
    pub(super) not_before: Option<Time>,
    /// The node's size.
    pub(super) cpus: Option<Cpus>,
    /// Whether everybody has now had a turn, so that whoever was not seen is missing. A table may
    /// spread one round over several times.
    pub(super) ends_round: bool,
    /// Whether it has the form in which a program that drives the controller writes.
    pub(crate) may_close_loop: bool,
    /// Whether its names may be the paths of cgroups, one below another.
    pub(super) may_nest: bool,
}

impl Census {
    pub(crate) fn on_line(line: u64) -> Self {
        Self {
            line,
            sightings: Vec::new(),
            not_before: None,
            cpus: None,
            ends_round: true,
            may_close_loop: false,
            may_nest: false,
        }
    }

    pub(super) fn time(&self) -> Option<Time> {
        self.sightings
            .iter()
            .filter_map(|sighting| sighting.reading.time)
            .chain(self.not_before)
            .max()
    }

    #[inline(always)]
    pub(crate) fn add(&mut self, sighting: Sighting) -> Result<(), String> {
        if self.sightings.len() == MAX_EXECUTORS {
            return Err(TOO_MANY_EXECUTORS.into());
        }
        let Sighting { id, container_id, .. } = &sighting;
        let names = [Some(id.executor_id()), id.framework_id(), container_id.as_deref()];
        names.into_iter().flatten().try_for_each(check_name)?;
        self.sightings.push(sighting);
        Ok(())
    }
}

pub(super) fn check_name(name: &str) -> Result<(), String> {
    match name.len() {
        0..=MAX_NAME_BYTES => Ok(()),
        _ => Err(format!("the name {} is longer than {MAX_NAME_BYTES} bytes", Quoted(name))),
    }
}

/// One executor in a census.
#[derive(Debug)]
pub(crate) struct Sighting {
    pub(crate) id: ExecutorId,
    pub(crate) container_id: Option<Arc<str>>,
    /// `None` if the trace gives nobody's class, and `Unmarked` if it lacks only this one's.
    pub(crate) class: Option<Class>,
    /// Its slot is not set yet.
    pub(crate) reading: Reading,
    /// Its own figures, by signal.
    pub(super) figures: Vec<(Arc<str>, f64)>,
    /// What to warn of, as the rest of a sentence that starts with the executor.
    pub(super) flaw: Option<&'static str>,
    /// For how many rounds in a row it may be missing before it counts as gone.
    pub(super) grace_rounds: u64,
}

impl Sighting {
    pub(super) fn new(id: ExecutorId, reading: Reading) -> Self {
        Self {
            id,
            container_id: None,
            class: None,
            reading,
            figures: Vec::new(),
            flaw: None,
            grace_rounds: GRACE_ROUNDS,
        }
    }
}
