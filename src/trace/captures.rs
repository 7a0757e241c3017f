//! A file of a Mesos agent's replies, one after another.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use super::agent::{Container, Content, Grants, Reply};
use super::error::{Error, Result, Warnings};
use super::input::decode;
use super::json::{JsonReader, Token};
use super::scrape::{MAX_EXECUTORS, Scrape, ScrapeReader};
use crate::model::{Class, ExecutorId, Time};

/// The states of `--state` are all held at once.
const MAX_GRANTS: usize = 4 * MAX_EXECUTORS;
/// CPU time comes in ticks of 10 ms, so a rate over less than this is mostly noise. An agent serves
/// two replies a second.
const SHORTEST_STEP: Duration = Duration::from_millis(100);
const TOO_SOON: &str = "replies that follow another within 100 ms are skipped, since a rate over so short a time is noise; capture one endpoint, not both";
const NAMELESS: &str = "containers without an `executor_id`, such as nested ones, are skipped";
const OUTSIDE_LIST: &str = "this entry of an agent's reply is outside its list, so it is not clear where a sample ends; keep each reply's `[` and `]`";
const NO_REPLY: &str = "this is not a snapshot among snapshots, with `executors` or `total`, nor an agent's reply to /monitor/statistics, /containers or /state";
const LATE_STATE: &str = "the first state comes after the first capture, and classes nobody before this line; put it first, or give this file to --state as well";
const NOT_IN_STATE: &str =
    "is not in the agent's state, so it is unmarked unless --revocable matches it";
const MASTER_STATE: &str =
    "this is a master's state; capture /state from the agent, whose port is 5051 by default";

pub(super) struct Captures {
    json: JsonReader,
    /// From the states in the trace so far.
    latest: Option<Grants>,
    /// From `--state`.
    given: Option<Grants>,
    /// Who the last reply listed.
    present: Vec<ExecutorId>,
    /// Empty replies at the start, which have no time until the first executor brings one.
    idle_replies: u64,
    has_begun: bool,
    /// The scrape that waits for those to be given out.
    waiting: Option<Scrape>,
    /// The time of the last reply that was kept.
    last_time: Option<Time>,
}

impl Captures {
    pub(super) fn new(json: JsonReader, idle_replies: u64, given: Option<Grants>) -> Self {
        Self {
            json,
            latest: None,
            given,
            present: Vec::new(),
            idle_replies,
            has_begun: false,
            waiting: None,
            last_time: None,
        }
    }

    fn read_reply(&mut self, warnings: &mut Warnings) -> Result<Option<Scrape>> {
        let mut add = |scrape: &mut Scrape, entry: &Container| {
            match entry.observation() {
                Some(observation) => scrape.add(observation, scrape.line)?,
                None => warnings.once("nameless", scrape.line, NAMELESS),
            }
            Ok::<_, Error>(())
        };
        let (json, mut list, mut late_state) = (&mut self.json, None, None);
        let scrape = loop {
            let entry: Container = match json.next()? {
                Token::End => break None,
                Token::ListEnd { is_empty: true } => break Some(Scrape::at(json.line())),
                Token::ListEnd { .. } if list.is_some() => break list,
                Token::ListEnd { .. } => continue,
                Token::Object => json.parse()?,
            };
            if entry.has_known_member() && !json.is_in_list() {
                return Err(json.error(OUTSIDE_LIST));
            } else if entry.has_known_member() {
                add(list.get_or_insert_with(|| Scrape::at(json.line())), &entry)?;
                continue;
            } else if list.is_some() {
                return Err(json.error("this entry has neither `executor_id` nor `container_id`"));
            }
            match json.parse::<Reply>()?.content() {
                Content::Usage(entries) => {
                    let mut scrape = Scrape::at(json.line());
                    entries.iter().try_for_each(|entry| add(&mut scrape, entry))?;
                    break Some(scrape);
                }
                Content::State(grants) => {
                    if self.latest.is_none() && self.given.is_none() && !self.present.is_empty() {
                        late_state = Some(Error::at(json.line(), LATE_STATE));
                    }
                    let present = self.present.iter().cloned().collect();
                    self.latest.get_or_insert_default().update(grants, &present);
                }
                Content::MasterState => return Err(json.error(MASTER_STATE)),
                Content::Unknown => return Err(json.error(NO_REPLY)),
            }
        };
        late_state.into_iter().for_each(|warning| warnings.log(warning));
        Ok(scrape)
    }

    fn classify(&mut self, scrape: &mut Scrape) {
        let states = || self.latest.iter().chain(&self.given);
        scrape.cpus = states().find_map(|grants| grants.cpus);
        for observation in &mut scrape.observations {
            if states().next().is_some() && !states().any(|grants| grants.apply(observation)) {
                observation.class = Some(Class::Unmarked);
                observation.warning.get_or_insert(NOT_IN_STATE);
            }
        }
        self.present = scrape.observations.iter().map(|it| it.id.clone()).collect();
    }
}

impl ScrapeReader for Captures {
    fn next(&mut self, warnings: &mut Warnings) -> Result<Option<Scrape>> {
        while self.waiting.is_none() {
            let Some(mut scrape) = self.read_reply(warnings)? else { return Ok(None) };
            let (time, last) = (scrape.time(), self.last_time);
            if time.zip(last).is_some_and(|(now, last)| now > last && now < last + SHORTEST_STEP) {
                warnings.once("too soon", scrape.line, TOO_SOON);
                continue;
            }
            self.last_time = time.or(last);
            self.classify(&mut scrape);
            if scrape.observations.is_empty() && !self.has_begun {
                self.idle_replies += 1;
            } else {
                (self.waiting, self.has_begun) = (Some(scrape), true);
            }
        }
        let Some(first) = self.waiting.as_ref().filter(|_| self.idle_replies > 0) else {
            return Ok(self.waiting.take());
        };
        self.idle_replies -= 1;
        Ok(Some(Scrape { not_before: first.time(), cpus: first.cpus, ..Scrape::at(first.line) }))
    }
}

/// Adds every state in a file to `grants`. Other replies are passed over, so the file may be a
/// trace.
pub(super) fn read_states(path: &Path, grants: &mut Grants) -> Result<()> {
    let text = File::open(path).and_then(decode).map_err(Error::unreadable)?;
    let (mut json, mut has_state) = (JsonReader::new(text, 1), false);
    json.ignore_key_case();
    while json.next_object()? {
        match json.parse::<Reply>()?.content() {
            Content::State(state) => {
                grants.merge(state);
                has_state = true;
            }
            Content::MasterState => return Err(json.error(MASTER_STATE)),
            Content::Usage(_) | Content::Unknown => {}
        }
        if grants.len() > MAX_GRANTS {
            return Err(
                json.error(format_args!("the states list more than {MAX_GRANTS} executors"))
            );
        }
    }
    has_state
        .then_some(())
        .ok_or(Error::new("it holds no reply of an agent to /state or GET_STATE"))
}
