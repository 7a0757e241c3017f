//! What the threads of `top` send each other.

use std::io;

use ratatui::crossterm::event::Event;

use crate::cli::overview::Overview;

/// What a feed has to show.
pub(super) struct Update {
    pub(super) overview: Overview,
    /// `None` for a running sidecar.
    pub(super) playback: Option<PlaybackStatus>,
}

pub(super) enum Message {
    Update(Box<Update>),
    /// The feed can show nothing newer, for now or for good.
    Error(anyhow::Error),
    Terminal(io::Result<Event>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Control {
    PlayOrPause,
    Step,
    /// Run on to the next contention or change of a limit, and pause there.
    Seek,
    Faster,
    Slower,
    Restart,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum PlayState {
    Playing,
    Seeking,
    /// It plays one sample and pauses.
    Stepping,
    Paused,
    Ended,
}

/// Where a trace is, and how it moves.
#[derive(Clone)]
pub(super) struct PlaybackStatus {
    pub(super) title: String,
    pub(super) play_state: PlayState,
    pub(super) speed: f64,
    pub(super) is_simulated: bool,
    pub(super) warning: Option<String>,
}
