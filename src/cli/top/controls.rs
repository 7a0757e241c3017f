//! Plays a trace at the pace that the keys set.

use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use super::feed::TraceFeed;
use super::message::{Control, Message, PlayState, PlaybackStatus, Update};
use crate::cli::warnings::Warnings;

const SPEEDS: [f64; 11] = [0.1, 0.25, 0.5, 1.0, 2.0, 5.0, 10.0, 30.0, 100.0, 1000.0, 10_000.0];
const REAL_TIME: usize = 3;
const FRAME: Duration = Duration::from_millis(50);
/// A gap in a trace is not sat through.
const LONGEST_WAIT_SECS: f64 = 10.0;

pub(super) struct Controls {
    title: String,
    can_restart: bool,
    warnings: Warnings,
    play_state: PlayState,
    speed: usize,
    /// When the last sample was due.
    played_at: Instant,
}

impl Controls {
    pub(super) fn new(title: String, can_restart: bool, warnings: Warnings) -> Self {
        let (play_state, speed) = (PlayState::Playing, REAL_TIME);
        Self { title, can_restart, warnings, play_state, speed, played_at: Instant::now() }
    }

    /// Returns when the screen has gone, or if the trace cannot be opened.
    pub(super) fn run(
        mut self,
        open: impl Fn() -> anyhow::Result<TraceFeed>,
        keys: &Receiver<Control>,
        messages: &SyncSender<Message>,
    ) {
        loop {
            let feed = open().and_then(|mut feed| feed.play().map(|_| feed));
            let mut feed = match feed {
                Ok(feed) => feed,
                Err(error) => return drop(messages.send(Message::Error(error))),
            };
            self.played_at = Instant::now();
            if self.play_until_restarted(&mut feed, keys, messages).is_none() {
                return;
            }
            self.warnings.clear();
            if self.play_state != PlayState::Playing {
                self.play_state = PlayState::Paused;
            }
        }
    }

    fn play_until_restarted(
        &mut self,
        feed: &mut TraceFeed,
        keys: &Receiver<Control>,
        messages: &SyncSender<Message>,
    ) -> Option<()> {
        // An error ends the trace, and what was played until then stays on the screen.
        let report_error = |error| drop(messages.send(Message::Error(error)));
        let mut shown_at = self.show(feed, messages)?;
        loop {
            let next = feed.peek().map_err(report_error).unwrap_or_default();
            let wait = next.and_then(|next| self.wait_for(next.secs_since(feed.state.time)));
            if next.is_none() {
                self.play_state = PlayState::Ended;
            }
            let due = wait.map(|wait| self.played_at + wait);
            if due.is_none_or(|due| due.max(Instant::now()) >= shown_at + FRAME) {
                shown_at = self.show(feed, messages)?;
            }
            let control = match due {
                Some(due) => keys.recv_timeout(due.saturating_duration_since(Instant::now())),
                None => keys.recv().map_err(Into::into),
            };
            match control {
                Ok(Control::Restart) if self.can_restart => return Some(()),
                Ok(control) => {
                    self.apply(control);
                    if self.play_state != PlayState::Stepping {
                        shown_at = self.show(feed, messages)?;
                        continue;
                    }
                }
                Err(RecvTimeoutError::Disconnected) => return None,
                Err(RecvTimeoutError::Timeout) => {}
            }
            // A machine that cannot keep up does not hurry afterwards.
            let now = Instant::now();
            self.played_at = due.filter(|&due| due <= now && now < due + FRAME).unwrap_or(now);
            let is_notable = feed.play().map_err(report_error).unwrap_or_default();
            self.play_state = match (self.play_state, is_notable) {
                (PlayState::Stepping, _) | (PlayState::Seeking, true) => PlayState::Paused,
                (play_state, _) => play_state,
            };
            // A pipe may have nothing more for a long time, so this cannot wait for the next peek.
            if now >= shown_at + FRAME {
                shown_at = self.show(feed, messages)?;
            }
        }
    }

    /// How long to leave between two samples that are `secs` apart, if the second is to be played.
    fn wait_for(&self, secs: f64) -> Option<Duration> {
        match self.play_state {
            PlayState::Playing => {
                Some(Duration::from_secs_f64((secs / SPEEDS[self.speed]).min(LONGEST_WAIT_SECS)))
            }
            PlayState::Seeking | PlayState::Stepping => Some(Duration::ZERO),
            PlayState::Paused | PlayState::Ended => None,
        }
    }

    fn apply(&mut self, control: Control) {
        match (control, self.play_state) {
            (Control::Faster, _) => self.speed = (self.speed + 1).min(SPEEDS.len() - 1),
            (Control::Slower, _) => self.speed = self.speed.saturating_sub(1),
            (Control::Restart, _) | (_, PlayState::Ended) => {}
            (Control::PlayOrPause, PlayState::Paused) => {
                (self.play_state, self.played_at) = (PlayState::Playing, Instant::now());
            }
            (Control::PlayOrPause, _) => self.play_state = PlayState::Paused,
            (Control::Step, _) => self.play_state = PlayState::Stepping,
            (Control::Seek, _) => self.play_state = PlayState::Seeking,
        }
    }

    fn show(&self, feed: &TraceFeed, messages: &SyncSender<Message>) -> Option<Instant> {
        let playback = PlaybackStatus {
            title: self.title.clone(),
            play_state: self.play_state,
            speed: SPEEDS[self.speed],
            is_simulated: feed.playback.is_simulated,
            warning: self.warnings.lines().pop(),
        };
        let update = Update { overview: feed.overview(), playback: Some(playback) };
        messages.send(Message::Update(Box::new(update))).ok().map(|()| Instant::now())
    }
}
