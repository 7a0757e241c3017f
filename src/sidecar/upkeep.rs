//! Keeps the state directory whole while the loop runs, and the watcher alive.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::sync::mpsc;
use tokio::task::AbortHandle;
use tracing::{error, warn};

use super::control::{self, Call};
use super::watcher::{self, Watcher};
use super::{ManagedNode, StateDir};
use crate::linux::{FileError, default_if_gone, stored};
use crate::model::{Carryover, Command};
use crate::pipeline::Pipeline;
use crate::pipeline::estimator::SlackHistory;

const ROUND_EVERY: Duration = Duration::from_millis(500);
/// A loop has stalled when it has been silent for this long, and for this many intervals.
const LEAST_STALL: Duration = Duration::from_secs(5);
const STALL_INTERVALS: u32 = 3;
const SLACK_FILE: &str = "slack.json";
const SLACK_FORMAT: &str = "slackwater_slack";
/// A crash loses so much of the slack's history.
const SAVE_SLACK_EVERY: Duration = Duration::from_secs(10);
const CARRYOVER_FILE: &str = "carryover.json";
const CARRYOVER_FORMAT: &str = "slackwater_carryover";

pub(crate) struct Upkeep {
    /// Ended before the lock is freed, or it would take the next sidecar's limits for ours.
    watcher: Option<Watcher>,
    wants_watcher: bool,
    state_dir: StateDir,
    calls: mpsc::Sender<Call>,
    server: Option<AbortHandle>,
    stall: Duration,
    last_round: Option<Instant>,
    /// Switches that are stored as the operator has set them.
    is_saved: bool,
    complaint: Option<String>,
    /// When the slack's history was last to be saved, and whether that failed.
    slack_saved_at: Instant,
    is_slack_unsaved: bool,
    /// A run that only observes has killed and convicted nobody, and leaves the last run's file alone.
    acts: bool,
    is_carryover_unsaved: bool,
}

/// Every command that sets one of a pipeline's switches.
fn switch_commands(pipeline: &Pipeline) -> impl Iterator<Item = Command> {
    let valves = pipeline
        .valve_positions()
        .flat_map(|(name, _)| [true, false].map(|open| Command::Valve { name: name.into(), open }));
    valves.chain([Command::Pause])
}

impl Upkeep {
    /// Needs a tokio runtime.
    pub(crate) fn new(state_dir: StateDir, calls: mpsc::Sender<Call>, is_enforcing: bool) -> Self {
        Self {
            watcher: None,
            wants_watcher: is_enforcing && watcher::is_allowed(),
            state_dir,
            calls,
            server: None,
            stall: LEAST_STALL,
            last_round: None,
            is_saved: true,
            complaint: None,
            slack_saved_at: Instant::now(),
            is_slack_unsaved: false,
            acts: is_enforcing,
            is_carryover_unsaved: false,
        }
    }

    /// `interval` is the longest time between two samples.
    pub(crate) fn set_interval(&mut self, interval: Duration) {
        self.stall = LEAST_STALL.max(interval.saturating_mul(STALL_INTERVALS));
        self.watcher.iter_mut().for_each(|watcher| watcher.announce(self.stall + ROUND_EVERY));
    }

    /// Follows a sample that may have changed the journals.
    pub(super) fn note_corrections(&mut self) {
        self.watcher.iter_mut().for_each(Watcher::nudge);
    }

    /// For a run that has lifted its limits for good.
    pub(super) fn dismiss_watcher(&mut self) {
        (self.watcher, self.wants_watcher) = (None, false);
    }

    /// A switch is an empty file, which even a full disk takes.
    fn marker(&self, command: &Command) -> PathBuf {
        self.state_dir.path.join(match command {
            Command::Valve { name, open: true } => format!("{name}.open"),
            Command::Valve { name, open: false } => format!("{name}.closed"),
            _ => "paused".into(),
        })
    }

    /// The commands that set the switches as an earlier run left them.
    pub(super) fn inherited_switches(&self, pipeline: &Pipeline) -> Vec<Command> {
        let commands: Vec<_> =
            switch_commands(pipeline).filter(|command| self.marker(command).exists()).collect();
        if commands.contains(&Command::Pause) {
            warn!("still paused, as the last run was; `slackwater resume` ends that");
        }
        commands
    }

    /// A failure is left to the next round, which tells of it.
    pub(super) fn save_switches(&mut self, pipeline: &Pipeline) -> Result<(), FileError> {
        let switches = pipeline.switches();
        let saved = switch_commands(pipeline).try_for_each(|command| {
            let is_set = match &command {
                Command::Valve { name, open } => switches.valves.get(name) == Some(open),
                _ => switches.paused,
            };
            let path = self.marker(&command);
            let changed = match (is_set, path.exists()) {
                (true, false) => File::create_new(&path).map(drop),
                (false, true) => fs::remove_file(&path),
                _ => Ok(()),
            };
            changed
                .map_err(|cause| FileError::new("keep a switch for the next run in", path, cause))
        });
        self.is_saved = saved.is_ok();
        saved
    }

    /// What an earlier run's slack predictor has learned. All that its loss costs is some caution.
    pub(super) fn inherited_slack(&self) -> Option<SlackHistory> {
        let path = self.state_dir.path.join(SLACK_FILE);
        let error = match stored::read_replaceable::<SlackHistory>(&path, SLACK_FORMAT) {
            Ok(Some(history)) if !history.is_sound() => {
                FileError::new("read", path, io::Error::other("it holds values out of range"))
            }
            Ok(history) => return history,
            Err(error) => error,
        };
        warn!("{error}; the slack predictor starts afresh, and replaces the file");
        None
    }

    /// The kills and the convictions of the run before.
    pub(super) fn inherited_carryover(&self) -> Option<Carryover> {
        let path = self.acts.then(|| self.state_dir.path.join(CARRYOVER_FILE))?;
        let read = stored::read_replaceable(&path, CARRYOVER_FORMAT);
        read.inspect_err(|error| {
            warn!("{error}; the last run's kills and convictions are forgotten")
        })
        .ok()?
    }

    pub(super) fn save_carryover(&mut self, pipeline: &Pipeline) {
        // Before its first sample a pipeline has not been given the last run's.
        if !self.acts || pipeline.next_index() == 0 {
            return;
        }
        let (path, carryover) = (self.state_dir.path.join(CARRYOVER_FILE), pipeline.carryover());
        let saved = match carryover == Carryover::default() {
            true => default_if_gone(
                fs::remove_file(&path).map_err(|cause| FileError::new("remove", &path, cause)),
            ),
            false => stored::write(&path, CARRYOVER_FORMAT, &carryover),
        };
        let was_unsaved = std::mem::replace(&mut self.is_carryover_unsaved, saved.is_err());
        if let Some(error) = saved.err().filter(|_| !was_unsaved) {
            warn!("{error}; until that is mended, a restart forgets kills and convictions");
        }
    }

    /// Saves all that the pipeline has learned.
    pub(super) fn save(&mut self, pipeline: &Pipeline) {
        self.save_carryover(pipeline);
        self.slack_saved_at = Instant::now();
        let Some(history) = pipeline.slack_history() else { return };
        let saved = stored::write(&self.state_dir.path.join(SLACK_FILE), SLACK_FORMAT, &history);
        let was_unsaved = std::mem::replace(&mut self.is_slack_unsaved, saved.is_err());
        if let Some(error) = saved.err().filter(|_| !was_unsaved) {
            warn!("{error}; until that is mended, a restart forgets what was learned of the slack");
        }
    }

    /// Comes before each sample. Returns whether the watcher has lifted the limits meanwhile.
    pub(super) fn tend(
        &mut self,
        node: &mut impl ManagedNode,
        pipeline: &Pipeline,
    ) -> anyhow::Result<bool> {
        if self.last_round.is_some_and(|last| last.elapsed() < ROUND_EVERY) {
            return Ok(false);
        }
        self.last_round = Some(Instant::now());
        let mended = match self.mend(node, pipeline) {
            Err(error) if error.is_busy() => {
                return Err(error).context("the state directory was removed, and is now another's");
            }
            mended => mended.map_err(|error| error.to_string()),
        };
        let has_lapsed = self.beat();
        if self.slack_saved_at.elapsed() >= SAVE_SLACK_EVERY {
            self.save(pipeline);
        }
        let complaint = mended.and(has_lapsed.clone()).err();
        if let Some(complaint) = complaint.as_ref().filter(|_| complaint != self.complaint) {
            error!("{complaint}; that is tried again");
        }
        self.complaint = complaint;
        Ok(has_lapsed == Ok(true))
    }

    fn beat(&mut self) -> Result<bool, String> {
        let stall = self.stall + ROUND_EVERY;
        match self.watcher.as_mut().map(|watcher| watcher.beat(stall)) {
            Some(Ok(has_lapsed)) => return Ok(has_lapsed),
            None if !self.wants_watcher => return Ok(false),
            Some(Err(_)) => warn!("the watcher has gone, and is started again"),
            None => {}
        }
        self.watcher = None;
        let started = Watcher::start(&self.state_dir.path).map_err(|error| {
            format!("cannot start the watcher, without which a crash leaves limits behind: {error}")
        })?;
        self.watcher.insert(started).announce(stall);
        Ok(false)
    }

    fn mend(&mut self, node: &mut impl ManagedNode, pipeline: &Pipeline) -> Result<(), FileError> {
        if !self.state_dir.is_in_place() {
            self.state_dir = StateDir::lock(Some(&self.state_dir.path))?;
            warn!("the state directory had gone, and is made again");
        }
        node.enforcer().into_iter().for_each(|enforcer| enforcer.mend_journal());
        if self.server.is_some() && !self.state_dir.socket_path().exists() {
            self.server.take().iter().for_each(AbortHandle::abort);
            self.is_saved = false;
        }
        if self.server.is_none() {
            self.server = Some(control::serve(&self.state_dir, self.calls.clone())?);
        }
        if self.is_saved { Ok(()) } else { self.save_switches(pipeline) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = include_str!("../../fixtures/carryover-v1.json");

    #[test]
    fn a_carryover_of_version_1_opens_whole_and_any_other_is_forgotten() {
        let state = tempfile::tempdir().unwrap();
        let path = state.path().join(CARRYOVER_FILE);
        let upkeep =
            Upkeep::new(StateDir::lock(Some(state.path())).unwrap(), mpsc::channel(1).0, true);
        fs::write(&path, SAMPLE).unwrap();
        stored::write(&path, CARRYOVER_FORMAT, &upkeep.inherited_carryover().unwrap()).unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), SAMPLE.trim_end());
        for text in [&SAMPLE[..100], &SAMPLE.replace("carryover\": 1", "carryover\": 2")] {
            fs::write(&path, text).unwrap();
            assert_eq!(upkeep.inherited_carryover(), None);
        }
    }
}
