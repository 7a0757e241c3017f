//! A trace that is read one sample ahead, so that it is known when that sample is due.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use crate::cli::overview::{Decision, ExecutorStatus, FigureStatus, Overview, Signals};
use crate::cli::report::is_simulated;
use crate::config::{Played, Player};
use crate::model::{Action, Command, Event, ExecutorId, Sample, Time};
use crate::pipeline::{FigureHealth, FigureHealths, Tick};
use crate::sink::{clock, describe};
use crate::source::{Item, Replay};

const RECENT: usize = 50;
/// A contention that has not been reported for this long is news when it is reported again.
const QUIET: Duration = Duration::from_secs(3);

#[derive(PartialEq)]
enum Ahead {
    Unread,
    Sample,
    End,
}

pub(super) struct Reel {
    player: Player,
    source: Replay,
    sample: Sample,
    ahead: Ahead,
    is_simulated: bool,
    history: History,
    figures: FigureHealths,
    /// What the last sample left, but for the decisions.
    state: Overview,
}

#[derive(Default)]
struct History {
    recent: VecDeque<Decision>,
    /// When each detector last reported each victim.
    contended: BTreeMap<(Arc<str>, Option<ExecutorId>), Time>,
    contentions: u64,
    corrections: u64,
}

impl History {
    /// Returns whether anything happened that is worth stopping at.
    fn note(&mut self, tick: &Tick<'_>, is_applied: bool) -> bool {
        let mut is_notable = false;
        for event in tick.events() {
            match event {
                Event::Contention(report) => {
                    let key = (report.evidence.detector.clone(), report.evidence.victim.clone());
                    if self.contended.insert(key, tick.time()).is_some() {
                        continue;
                    }
                    self.contentions += 1;
                    is_notable = true;
                }
                Event::Correction(correction) => {
                    self.corrections += 1;
                    is_notable |= correction.action != Action::Demote;
                }
                Event::Attribution(_) => is_notable = true,
                Event::Outcome(_) | Event::Verdict(_) | Event::Notice(_) => {}
                _ => continue,
            }
            if self.recent.len() == RECENT {
                self.recent.pop_front();
            }
            let (label, text) = describe(event, !is_applied);
            let text = format!("{}  {label:<14} {text}", clock(tick.time()));
            self.recent.push_back(Decision { event: event.name().into(), text });
        }
        self.contended.retain(|_, last| tick.time().since(*last) < QUIET);
        is_notable
    }
}

/// In place, since this runs on every sample at any speed.
fn refresh<'a>(Signals(signals): &mut Signals, values: impl Iterator<Item = (&'a str, f64)>) {
    signals.values_mut().for_each(|value| *value = f64::NAN);
    for (name, value) in values {
        match signals.get_mut(name) {
            Some(old) => *old = value,
            None => _ = signals.insert(name.into(), value),
        }
    }
    signals.retain(|_, value| !value.is_nan());
}

fn follow(state: &mut Overview, tick: &Tick<'_>, is_ending: bool) {
    (state.index, state.time) = (tick.index(), tick.time());
    (state.paused, state.estimate) = (tick.is_halted() && !is_ending, tick.estimate());
    refresh(&mut state.node, tick.node_signals());
    let mut spare = std::mem::take(&mut state.executors).into_iter().map(|old| old.signals);
    state.executors.extend(tick.executors().map(|view| {
        let (executor, mut signals) = (view.executor(), spare.next().unwrap_or_default());
        refresh(&mut signals, view.signals());
        let (class, state) = (executor.class, view.state());
        ExecutorStatus { executor: executor.id.clone(), class, state, signals }
    }));
}

impl Reel {
    pub(super) fn new(player: Player, source: Replay) -> Self {
        Self {
            player,
            source,
            sample: Sample::default(),
            ahead: Ahead::Unread,
            is_simulated: false,
            history: History::default(),
            figures: FigureHealths::default(),
            state: Overview::default(),
        }
    }

    /// The time of the next sample, if there is one. On a pipe this waits for it.
    pub(super) fn peek(&mut self) -> anyhow::Result<Option<Time>> {
        while self.ahead == Ahead::Unread {
            // After an error, nothing more is read.
            self.ahead = Ahead::End;
            let item = self.source.next_item(&mut self.sample)?;
            self.player.prepare(&item)?;
            self.ahead = match item {
                Item::Sample => Ahead::Sample,
                Item::Start(checkpoint) => {
                    self.is_simulated |= is_simulated(&checkpoint);
                    Ahead::Unread
                }
                Item::Reload(_) => Ahead::Unread,
                Item::End => {
                    self.player.say_what_was_never_seen();
                    Ahead::End
                }
            };
        }
        Ok((self.ahead == Ahead::Sample).then_some(self.sample.time))
    }

    /// Plays the next sample, and returns whether a contention began or a limit changed in it.
    pub(super) fn play(&mut self) -> anyhow::Result<bool> {
        if self.peek()?.is_none() {
            return Ok(false);
        }
        self.ahead = Ahead::End;
        let Played { tick, is_applied, .. } = self.player.step(&self.sample, &self.source)?;
        self.ahead = Ahead::Unread;
        self.state.enforcing = is_applied;
        follow(&mut self.state, &tick, self.sample.commands.contains(&Command::Stop));
        self.figures.note(&self.sample, &tick);
        Ok(self.history.note(&tick, is_applied))
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ahead == Ahead::End
    }

    pub(super) fn is_simulated(&self) -> bool {
        self.is_simulated
    }

    pub(super) fn source(&self) -> &Replay {
        &self.source
    }

    /// The time of the sample that was played last.
    pub(super) fn time(&self) -> Time {
        self.state.time
    }

    pub(super) fn overview(&self) -> Overview {
        let History { contentions, corrections, .. } = self.history;
        let counts = [("contentions".into(), contentions), ("corrections".into(), corrections)];
        let status = |it: &FigureHealth| FigureStatus {
            name: it.name.clone(),
            state: it.state,
            last_value: it.last_value,
            cause: None,
        };
        Overview {
            figures: self.figures.0.iter().map(status).collect(),
            config: self.player.config().name.clone(),
            counts: counts.into(),
            recent: self.history.recent.iter().cloned().collect(),
            ..self.state.clone()
        }
    }
}
