//! A file of a Mesos agent's replies, one after another.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::agent::{Container, Content, Grant, Grants, Reply};
use super::census::{Census, CensusReader, MAX_EXECUTORS, Sighting};
use super::framer::{FromJson, Json, Layout, Piece};
use super::messages::Listing;
use super::{Framer, Problem, TraceError, Warnings, decode};
use crate::model::{Class, ExecutorId, Time};

/// The states of `--state` are all held at once.
const MAX_GRANTS: usize = 4 * MAX_EXECUTORS;
/// CPU time comes in ticks of 10 ms, so a rate over less than this is mostly noise. An agent serves
/// two replies a second.
const SHORTEST_STEP: Duration = Duration::from_millis(100);
const TOO_SOON: &str = "replies that follow another within 100 ms are skipped, since a rate over so short a time is noise; capture one endpoint, not both";
const NAMELESS: &str = "containers without an `executor_id`, such as nested ones, are skipped";
const MASTER_STATE: &str =
    "this is a master's state; capture /state from the agent, whose port is 5051 by default";

/// An object of the file.
#[expect(clippy::large_enum_variant, reason = "the large one is the common one")]
enum Object {
    /// An entry of a reply that is a list. `None` if it is no executor's own container.
    Entry(Option<Sighting>),
    Usage(Listing),
    State(Grants),
    Refused(&'static str),
}

impl FromJson for Object {
    fn from_json<'a, J: Json<'a>>(json: &mut J) -> Result<Self, J::Error> {
        let entry: Container<'_> = json.read()?;
        if entry.has_known_member() {
            return Ok(Object::Entry(entry.sighting()));
        }
        Ok(match json.read::<Reply<'_>>()?.content() {
            Content::Usage(entries) => Object::Usage(Listing::of(
                entries.iter().map(|it| it.sighting().ok_or("executor_id")),
            )),
            Content::State(grants) => Object::State(grants),
            Content::MasterState => Object::Refused(MASTER_STATE),
            Content::Unknown => Object::Refused(
                "this is not a snapshot among snapshots, with `executors` or `total`, nor an agent's reply to /monitor/statistics, /containers or /state",
            ),
        })
    }
}

/// One entry of a reply, and what the states give it.
struct Granted {
    id: ExecutorId,
    container_id: Option<Arc<str>>,
    grant: Option<Grant>,
}

pub(super) struct Captures {
    framer: Framer,
    /// From the states in the trace so far.
    latest: Option<Grants>,
    /// From `--state`.
    given: Option<Grants>,
    /// Who the last reply listed. The next nearly always lists the same, in the same order.
    present: Vec<Granted>,
    /// Whether a state has come since.
    is_state_new: bool,
    /// Empty replies at the start, which have no time until the first executor brings one.
    idle_replies: u64,
    has_begun: bool,
    /// The census that waits for those to be given out.
    waiting: Option<Census>,
    /// The time of the last reply that was kept.
    last_time: Option<Time>,
}

impl Captures {
    pub(super) fn new(mut framer: Framer, idle_replies: u64, given: Option<Grants>) -> Self {
        framer.allow_mixed_styles();
        Self {
            framer,
            latest: None,
            given,
            present: Vec::new(),
            is_state_new: false,
            idle_replies,
            has_begun: false,
            waiting: None,
            last_time: None,
        }
    }

    fn read_reply(&mut self, warnings: &mut Warnings) -> Result<Option<Census>, Problem> {
        let mut list: Option<Census> = None;
        loop {
            let object = match self.framer.next_as()? {
                Piece::End => return Ok(None),
                Piece::ListEnd { is_empty: true } => {
                    return Ok(Some(Census::on_line(self.framer.position().line)));
                }
                Piece::ListEnd { .. } if list.is_some() => return Ok(list),
                Piece::ListEnd { .. } => continue,
                Piece::Object(object) => object,
            };
            let start = self.framer.start();
            let refuse = |cause: &str| Problem::at(start, cause);
            match object {
                Object::Entry(_) if self.framer.layout() == Layout::Sequence => {
                    return Err(refuse(
                        "this entry of an agent's reply is outside its list, so it is not clear where a sample ends; keep each reply's `[` and `]`",
                    ));
                }
                Object::Entry(sighting) => {
                    let census = list.get_or_insert_with(|| Census {
                        sightings: Vec::with_capacity(self.present.len()),
                        ..Census::on_line(start.line)
                    });
                    match sighting {
                        Some(sighting) => census
                            .add(sighting)
                            .map_err(|cause| Problem::on_line(census.line, cause))?,
                        None => warnings.once("nameless", census.line, NAMELESS),
                    }
                }
                _ if list.is_some() => {
                    return Err(refuse("this entry has neither `executor_id` nor `container_id`"));
                }
                Object::Usage(Listing { census, nameless, refusal }) => {
                    if nameless.is_some() {
                        warnings.once("nameless", start.line, NAMELESS);
                    }
                    return match refusal {
                        Some(cause) => Err(Problem::on_line(start.line, cause)),
                        None => Ok(Some(Census { line: start.line, ..census })),
                    };
                }
                Object::State(grants) => self.take_state(grants, warnings),
                Object::Refused(cause) => return Err(refuse(cause)),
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
        let present = self.present.iter().map(|entry| entry.id.clone()).collect();
        self.latest.get_or_insert_default().update(grants, &present);
        self.is_state_new = true;
    }

    fn is_too_soon(&mut self, census: &Census) -> bool {
        let Some(time) = census.time() else { return false };
        let is_too_soon =
            self.last_time.is_some_and(|last| time > last && time.since(last) < SHORTEST_STEP);
        if !is_too_soon {
            self.last_time = Some(time);
        }
        is_too_soon
    }

    fn classify(&mut self, census: &mut Census) {
        let states = || self.latest.iter().chain(&self.given);
        census.cpus = states().find_map(|grants| grants.cpus);
        let kept = if std::mem::take(&mut self.is_state_new) { 0 } else { census.sightings.len() };
        self.present.truncate(kept);
        for (place, sighting) in census.sightings.iter_mut().enumerate() {
            let look_up = || Granted {
                id: sighting.id.clone(),
                container_id: sighting.container_id.clone(),
                grant: states().find_map(|grants| grants.of(sighting)),
            };
            match self.present.get_mut(place) {
                Some(last)
                    if last.id == sighting.id && last.container_id == sighting.container_id => {}
                Some(last) => *last = look_up(),
                None => self.present.push(look_up()),
            }
            if let Some(grant) = self.present[place].grant {
                grant.apply(sighting);
            } else if states().next().is_some() {
                sighting.class = Some(Class::Unmarked);
                sighting.flaw.get_or_insert(
                    "is not in the agent's state, so it is unmarked unless --revocable matches it",
                );
            }
        }
    }
}

impl CensusReader for Captures {
    fn next(&mut self, warnings: &mut Warnings) -> Result<Option<Census>, Problem> {
        while self.waiting.is_none() {
            let Some(mut census) = self.read_reply(warnings)? else { return Ok(None) };
            if self.is_too_soon(&census) {
                warnings.once("too soon", census.line, TOO_SOON);
                continue;
            }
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
