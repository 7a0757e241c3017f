//! Runs a predictor of peaks for each subject.

use std::time::Duration;

use crate::pipeline::pace::Pace;
use crate::pipeline::{Column, Filter, Frame, PerExecutor, Signal, SignalName, Wiring};

/// The settings of a predictor whose history fades with time.
pub(super) trait Predictor: Send + 'static {
    type History: Default + Send;

    /// Gives `value` this `share` of all the weight, and the rest to what came before.
    /// Returns the peak to expect.
    fn learn(&self, history: &mut Self::History, value: f64, share: f64) -> f64;
}

#[derive(Default)]
struct Track<H> {
    history: H,
    pace: Pace,
    /// The seconds that its values stand for.
    seen: f64,
    peak: Option<f64>,
}

pub(super) struct Peaks<P: Predictor> {
    input: Signal,
    predictor: P,
    /// Per second.
    decay_rate: f64,
    warm_up: f64,
    tracks: PerExecutor<Track<P::History>>,
}

impl<P: Predictor> Peaks<P> {
    pub(super) fn boxed(
        wiring: &mut Wiring<'_>,
        input: SignalName,
        half_life: Duration,
        warm_up: Duration,
        predictor: P,
    ) -> Box<dyn Filter> {
        wiring.reject_zero("half_life", half_life);
        Box::new(Self {
            input: wiring.signal("input", input),
            predictor,
            decay_rate: std::f64::consts::LN_2 / half_life.as_secs_f64(),
            warm_up: warm_up.as_secs_f64(),
            tracks: PerExecutor::default(),
        })
    }
}

impl<P: Predictor> Filter for Peaks<P> {
    fn run(&mut self, frame: &Frame<'_>, out: &mut Column) {
        let weight_of_last = |seconds: f64| -libm::expm1(-self.decay_rate * seconds);
        out.fill(frame.updated(self.input), |subject| {
            // A prediction outlives a gap, or a missing value would raise the slack on offer.
            let Some(value) = frame.value(self.input, subject) else {
                return self.tracks.get(subject)?.peak;
            };
            let track = self.tracks.entry(subject, Track::default);
            let seconds = track.pace.advance(frame.moment);
            if seconds > 0.0 {
                track.seen += seconds;
                let share = weight_of_last(seconds) / weight_of_last(track.seen);
                let peak = self.predictor.learn(&mut track.history, value, share);
                track.peak = Some(peak).filter(|_| track.seen >= self.warm_up);
            }
            track.peak
        });
    }
}
