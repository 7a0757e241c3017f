//! Plays a trace at the pace that the keys set.

use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use super::reel::Reel;
use super::{Message, Update};
use crate::cli::warnings::Warnings;

const SPEEDS: [f64; 11] = [0.1, 0.25, 0.5, 1.0, 2.0, 5.0, 10.0, 30.0, 100.0, 1000.0, 10_000.0];
const REAL_TIME: usize = 3;
const FRAME: Duration = Duration::from_millis(50);
/// A gap in a trace is not sat through.
const LONGEST_WAIT_SECS: f64 = 10.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Order {
    PlayOrPause,
    Step,
    /// Run on to the next contention or change of a limit, and pause there.
    Seek,
    Faster,
    Slower,
    Restart,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Motion {
    Playing,
    Seeking,
    /// It plays one sample and pauses.
    Stepping,
    Paused,
    Ended,
}

/// Where a trace is, and how it moves.
#[derive(Clone)]
pub(super) struct Transport {
    pub(super) title: String,
    pub(super) motion: Motion,
    pub(super) speed: f64,
    pub(super) is_simulated: bool,
    pub(super) warning: Option<String>,
}

pub(super) struct Deck {
    title: String,
    can_restart: bool,
    warnings: Warnings,
    motion: Motion,
    speed: usize,
    /// When the last sample was due.
    played_at: Instant,
}

impl Deck {
    pub(super) fn new(title: String, can_restart: bool, warnings: Warnings) -> Self {
        let (motion, speed) = (Motion::Playing, REAL_TIME);
        Self { title, can_restart, warnings, motion, speed, played_at: Instant::now() }
    }

    /// Returns when the screen has gone, or if the trace cannot be opened.
    pub(super) fn run(
        mut self,
        open: impl Fn() -> anyhow::Result<Reel>,
        orders: &Receiver<Order>,
        messages: &SyncSender<Message>,
    ) {
        loop {
            let reel = open().and_then(|mut reel| reel.play().map(|_| reel));
            let mut reel = match reel {
                Ok(reel) => reel,
                Err(error) => return drop(messages.send(Message::Trouble(error))),
            };
            self.played_at = Instant::now();
            if self.play_until_restarted(&mut reel, orders, messages).is_none() {
                return;
            }
            self.warnings.clear();
            if self.motion != Motion::Playing {
                self.motion = Motion::Paused;
            }
        }
    }

    fn play_until_restarted(
        &mut self,
        reel: &mut Reel,
        orders: &Receiver<Order>,
        messages: &SyncSender<Message>,
    ) -> Option<()> {
        // An error ends the reel, and what was played until then stays on the screen.
        let complain = |error| drop(messages.send(Message::Trouble(error)));
        let mut shown_at = self.show(reel, messages)?;
        loop {
            let next = reel.peek().map_err(complain).unwrap_or_default();
            let wait = next.and_then(|next| self.wait_for(next.secs_since(reel.time())));
            if next.is_none() {
                self.motion = Motion::Ended;
            }
            let due = wait.map(|wait| self.played_at + wait);
            if due.is_none_or(|due| due.max(Instant::now()) >= shown_at + FRAME) {
                shown_at = self.show(reel, messages)?;
            }
            let order = match due {
                Some(due) => orders.recv_timeout(due.saturating_duration_since(Instant::now())),
                None => orders.recv().map_err(Into::into),
            };
            match order {
                Ok(Order::Restart) if self.can_restart => return Some(()),
                Ok(order) => {
                    self.obey(order);
                    if self.motion != Motion::Stepping {
                        shown_at = self.show(reel, messages)?;
                        continue;
                    }
                }
                Err(RecvTimeoutError::Disconnected) => return None,
                Err(RecvTimeoutError::Timeout) => {}
            }
            // A machine that cannot keep up does not hurry afterwards.
            let now = Instant::now();
            self.played_at = due.filter(|&due| due <= now && now < due + FRAME).unwrap_or(now);
            let is_notable = reel.play().map_err(complain).unwrap_or_default();
            self.motion = match (self.motion, is_notable) {
                (Motion::Stepping, _) | (Motion::Seeking, true) => Motion::Paused,
                (motion, _) => motion,
            };
            // A pipe may have nothing more for a long time, so this cannot wait for the next peek.
            if now >= shown_at + FRAME {
                shown_at = self.show(reel, messages)?;
            }
        }
    }

    /// How long to leave between two samples that are `secs` apart, if the second is to be played.
    fn wait_for(&self, secs: f64) -> Option<Duration> {
        match self.motion {
            Motion::Playing => {
                Some(Duration::from_secs_f64((secs / SPEEDS[self.speed]).min(LONGEST_WAIT_SECS)))
            }
            Motion::Seeking | Motion::Stepping => Some(Duration::ZERO),
            Motion::Paused | Motion::Ended => None,
        }
    }

    fn obey(&mut self, order: Order) {
        match (order, self.motion) {
            (Order::Faster, _) => self.speed = (self.speed + 1).min(SPEEDS.len() - 1),
            (Order::Slower, _) => self.speed = self.speed.saturating_sub(1),
            (Order::Restart, _) | (_, Motion::Ended) => {}
            (Order::PlayOrPause, Motion::Paused) => {
                (self.motion, self.played_at) = (Motion::Playing, Instant::now());
            }
            (Order::PlayOrPause, _) => self.motion = Motion::Paused,
            (Order::Step, _) => self.motion = Motion::Stepping,
            (Order::Seek, _) => self.motion = Motion::Seeking,
        }
    }

    fn show(&self, reel: &Reel, messages: &SyncSender<Message>) -> Option<Instant> {
        let transport = Transport {
            title: self.title.clone(),
            motion: self.motion,
            speed: SPEEDS[self.speed],
            is_simulated: reel.is_simulated(),
            warning: self.warnings.lines().pop(),
        };
        let update = Update { overview: reel.overview(), transport: Some(transport) };
        messages.send(Message::Update(Box::new(update))).ok().map(|()| Instant::now())
    }
}
