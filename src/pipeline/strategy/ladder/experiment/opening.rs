//! The first probe of an inquiry: does holding the suspects back help anybody?

use std::time::Duration;

use super::gauge::Gauge;
use super::witness::Witness;
use crate::model::Time;
use crate::pipeline::Frame;

/// A slow signal is waited for this many times the patience, if a faster one has had its answer.
const SLOWEST: u32 = 4;

struct Reading {
    witness: Witness,
    gauge: Gauge,
    is_unhelped: bool,
}

pub(super) struct Opening {
    readings: Vec<Reading>,
    pub(super) began: Time,
}

pub(super) enum Answer {
    /// This victim recovered, with this lag.
    Helped(Box<Witness>, Duration),
    /// None did. Those that are left out have had no answer.
    Unhelped(Vec<Witness>),
    /// Their values stopped coming.
    Lost,
}

impl Opening {
    /// The worst of `witnesses` comes first.
    pub(super) fn new(witnesses: impl IntoIterator<Item = Witness>, now: Time) -> Self {
        let reading = |witness: Witness| Reading {
            witness,
            gauge: witness.first_recovery(now),
            is_unhelped: false,
        };
        Self { readings: witnesses.into_iter().map(reading).collect(), began: now }
    }

    pub(super) fn advance(&mut self, frame: &Frame<'_>, wait: Duration) -> Option<Answer> {
        self.readings.retain(|reading| !reading.witness.is_lost(frame));
        for Reading { witness, gauge, is_unhelped } in &mut self.readings {
            let Some(glimpse) = witness.glimpse(frame) else { continue };
            match gauge.take(glimpse, wait) {
                Some(true) => {
                    witness.good = witness.good.min(glimpse.level);
                    return Some(Answer::Helped(Box::new(*witness), gauge.lag()));
                }
                Some(false) => (witness.bad, *is_unhelped) = (gauge.settled.level, true),
                None => {}
            }
        }
        let unhelped = || self.readings.iter().filter(|reading| reading.is_unhelped);
        let is_overdue = frame.now().since(self.began) > wait.saturating_mul(SLOWEST);
        match unhelped().count() {
            0 => self.readings.is_empty().then_some(Answer::Lost),
            count => (count == self.readings.len() || is_overdue)
                .then(|| Answer::Unhelped(unhelped().map(|reading| reading.witness).collect())),
        }
    }
}
