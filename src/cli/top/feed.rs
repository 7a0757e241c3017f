//! A trace that is read one sample ahead, so that it is known when that sample is due.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use crate::cli::overview::{Decision, ExecutorStatus, FigureStatus, Overview, Signals};
use crate::model::{Action, Command, Event, ExecutorId, Time};
use crate::pipeline::{FigureHealth, FigureHealths, Mode, Tick};
use crate::playback::{Playback, Played};
use crate::sink::{News, clock, describe_news, is_paused_to_measure, slowdown_of};

const RECENT: usize = 50;
/// A contention that has not been reported for this long is news when it is reported again.
const QUIET: Duration = Duration::from_secs(3);

pub(super) struct TraceFeed {
    pub(super) playback: Playback,
    /// After the end or an error, nothing more is read.
    has_ended: bool,
    history: History,
    figures: FigureHealths,
    /// What the last sample left, but for the decisions.
    pub(super) state: Overview,
}

#[derive(Default)]
struct History {
    recent: VecDeque<Decision>,
    /// When each detector last reported each victim.
    contended: BTreeMap<(Arc<str>, Option<ExecutorId>), Time>,
    contentions: u64,
    corrections: u64,
    news: News,
}

impl History {
    /// Returns whether anything happened that is worth stopping at.
    fn note(&mut self, tick: &Tick<'_>, is_applied: bool) -> bool {
        let mut is_notable = false;
        for event in tick.events().iter().filter(|it| self.news.admits(it)) {
            match event {
                Event::Contention(report) => {
                    let key = (report.evidence.detector.clone(), report.evidence.victim.clone());
                    if self.contended.insert(key, tick.time()).is_some() {
                        continue;
                    }
                    self.contentions += 1;
                    is_notable = true;
                }
                Event::Correction(correction) if correction.probe => {}
                Event::Correction(correction) => {
                    self.corrections += 1;
                    is_notable |= correction.action != Action::Demote;
                }
                Event::Attribution(_) => is_notable = true,
                Event::Outcome(_) | Event::Verdict(_) | Event::Slowdown(_) | Event::Notice(_) => {}
                _ => continue,
            }
            if self.recent.len() == RECENT {
                self.recent.pop_front();
            }
            let (label, text) = describe_news(event, !is_applied);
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
        let (class, state, failed) = (executor.class, view.state(), view.has_failed());
        let (probed, slowdown) = (is_paused_to_measure(view), slowdown_of(view).map(Into::into));
        ExecutorStatus {
            executor: executor.id.clone(),
            class,
            state,
            failed,
            probed,
            slowdown,
            signals,
        }
    }));
}

impl TraceFeed {
    pub(super) fn new(playback: Playback) -> Self {
        let (history, figures, state) = Default::default();
        Self { playback, has_ended: false, history, figures, state }
    }

    /// The time of the next sample, if there is one. On a pipe this waits for it.
    pub(super) fn peek(&mut self) -> anyhow::Result<Option<Time>> {
        if std::mem::replace(&mut self.has_ended, true) {
            return Ok(None);
        }
        let next = self.playback.peek()?;
        match next {
            Some(_) => self.has_ended = false,
            None => self.playback.player.say_what_was_never_seen(),
        }
        Ok(next)
    }

    /// Plays the next sample, and returns whether a contention began or a limit changed in it.
    pub(super) fn play(&mut self) -> anyhow::Result<bool> {
        if self.peek()?.is_none() {
            return Ok(false);
        }
        let played = self.playback.step().inspect_err(|_| self.has_ended = true)?;
        let Some(Played { sample, tick, is_applied, .. }) = played else { return Ok(false) };
        let mode = tick.mode(is_applied);
        (self.state.enforcing, self.state.measuring) =
            (mode == Mode::Enforcing, mode == Mode::Measuring);
        follow(&mut self.state, &tick, sample.commands.contains(&Command::Stop));
        self.figures.note(sample, &tick);
        Ok(self.history.note(&tick, is_applied))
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
            config: self.playback.player.config().name.clone(),
            counts: counts.into(),
            recent: self.history.recent.iter().cloned().collect(),
            ..self.state.clone()
        }
    }
}
