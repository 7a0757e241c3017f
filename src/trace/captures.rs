//! A file of a Mesos agent's replies, one after another.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use super::agent::{Container, Content, Grants, Reply};
use super::census::{Census, CensusReader, MAX_EXECUTORS};
use super::framer::{Layout, Piece};
use super::{Framer, Problem, TraceError, Warnings, decode};
use crate::model::{Class, ExecutorId};

/// The states of `--state` are all held at once.
const MAX_GRANTS: usize = 4 * MAX_EXECUTORS;
const MASTER_STATE: &str =
    "this is a master's state; capture /state from the agent, whose port is 5051 by default";

pub(super) struct Captures {
    framer: Framer,
    /// From the states in the trace so far.
    latest: Option<Grants>,
    /// From `--state`.
    given: Option<Grants>,
    /// Who the last reply listed.
    present: BTreeSet<ExecutorId>,
    /// Empty replies at the start, which have no time until the first executor brings one.
    idle_replies: u64,
    has_begun: bool,
    /// The census that waits for those to be given out.
    waiting: Option<Census>,
}

impl Captures {
    pub(super) fn new(mut framer: Framer, idle_replies: u64, given: Option<Grants>) -> Self {
        framer.allow_mixed_styles();
        Self {
            framer,
            latest: None,
            given,
            present: BTreeSet::new(),
            idle_replies,
            has_begun: false,
            waiting: None,
        }
    }

    fn read_reply(&mut self, warnings: &mut Warnings) -> Result<Option<Census>, Problem> {
        let mut list: Option<Census> = None;
        loop {
            match self.framer.next_piece()? {
                Piece::End => return Ok(None),
                Piece::ListEnd { is_empty: true } => {
                    return Ok(Some(Census::on_line(self.framer.position().line)));
                }
                Piece::ListEnd { .. } if list.is_some() => return Ok(list),
                Piece::ListEnd { .. } => continue,
                Piece::Object => {}
            }
            let start = self.framer.start();
            let refuse = |cause: &str| Problem::at(start, cause);
            let entry = self.framer.parse::<Container<'_>>()?;
            if entry.has_known_member() {
                if self.framer.layout() == Layout::Sequence {
                    return Err(refuse(
                        "this entry of an agent's reply is outside its list, so it is not clear where a sample ends; keep each reply's `[` and `]`",
                    ));
                }
                add(list.get_or_insert_with(|| Census::on_line(start.line)), &entry, warnings)?;
                continue;
            }
            match self.framer.parse::<Reply<'_>>()?.content() {
                _ if list.is_some() => {
                    return Err(refuse("this entry has neither `executor_id` nor `container_id`"));
                }
                Content::Usage(entries) => {
                    let mut census = Census::on_line(start.line);
                    entries.iter().try_for_each(|entry| add(&mut census, entry, warnings))?;
                    return Ok(Some(census));
                }
                Content::State(grants) => self.take_state(grants, warnings),
                Content::MasterState => return Err(refuse(MASTER_STATE)),
                Content::Unknown => {
                    return Err(refuse(
                        "this is not a snapshot among snapshots, with `executors` or `total`, nor an agent's reply to /monitor/statistics, /containers or /state",
                    ));
                }
            }
        }
    }

    fn take_state(&mut self, grants: Grants, warnings: &mut Warnings) {
        if self.latest.is_none() && self.given.is_none() && !self.present.is_empty() {
            warnings.push(Problem::on_line(
                self.framer.start().line,
                "the first state comes after the first capture, and classes nobody before this line; put it first, or give this file to --state as well",
            ));
        }
        self.latest.get_or_insert_default().update(grants, &self.present);
    }

    fn classify(&mut self, census: &mut Census) {
        let states = || self.latest.iter().chain(&self.given);
        census.cpus = states().find_map(|grants| grants.cpus);
        for sighting in &mut census.sightings {
            if states().next().is_some() && !states().any(|grants| grants.apply(sighting)) {
                sighting.class = Some(Class::Unmarked);
                sighting.flaw.get_or_insert(
                    "is not in the agent's state, so it is unmarked unless --revocable matches it",
                );
            }
        }
        self.present = census.sightings.iter().map(|sighting| sighting.id.clone()).collect();
    }
}

fn add(census: &mut Census, entry: &Container<'_>, warnings: &mut Warnings) -> Result<(), Problem> {
    let Some(sighting) = entry.sighting() else {
        let cause = "containers without an `executor_id`, such as nested ones, are skipped";
        warnings.once("nameless", census.line, cause);
        return Ok(());
    };
    census.add(sighting).map_err(|cause| Problem::on_line(census.line, cause))
}

impl CensusReader for Captures {
    fn next(&mut self, warnings: &mut Warnings) -> Result<Option<Census>, Problem> {
        while self.waiting.is_none() {
            let Some(mut census) = self.read_reply(warnings)? else { return Ok(None) };
            self.classify(&mut census);
            if census.sightings.is_empty() && !self.has_begun {
                self.idle_replies += 1;
            } else {
                (self.waiting, self.has_begun) = (Some(census), true);
            }
        }
        let Some(first) = self.waiting.as_ref().filter(|_| self.idle_replies > 0) else {
            return Ok(self.waiting.take());
        };
        self.idle_replies -= 1;
        Ok(Some(Census {
            not_before: first.time(),
            cpus: first.cpus,
            ..Census::on_line(first.line)
        }))
    }
}

/// Adds every state in a file to `grants`. Other replies are passed over, so the file may be a
/// trace.
pub(crate) fn read_states(path: &Path, grants: &mut Grants) -> Result<(), TraceError> {
    merge_states(path, grants)
        .map_err(|problem| TraceError { file: path.display().to_string(), problem })
}

fn merge_states(path: &Path, grants: &mut Grants) -> Result<(), Problem> {
    let (mut framer, mut has_state) = (Framer::new(decode(File::open(path)?)?), false);
    framer.fold_keys();
    framer.allow_mixed_styles();
    while framer.advance()? {
        match framer.parse::<Reply<'_>>()?.content() {
            Content::State(state) => {
                grants.merge(state);
                has_state = true;
            }
            Content::MasterState => return Err(Problem::at(framer.start(), MASTER_STATE)),
            Content::Usage(_) | Content::Unknown => {}
        }
        if grants.len() > MAX_GRANTS {
            let cause = format_args!("the states list more than {MAX_GRANTS} executors");
            return Err(Problem::at(framer.start(), cause));
        }
    }
    if !has_state {
        return Err(Problem::of_file("it holds no reply of an agent to /state or GET_STATE"));
    }
    Ok(())
}
