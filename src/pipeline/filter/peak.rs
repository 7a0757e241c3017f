//! Runs a predictor of peaks for each subject.

use std::time::Duration;

use crate::pipeline::pace::Pace;
use crate::pipeline::{Filter, PerExecutor, SignalName, Wiring, filter_fn};

#[derive(Default)]
struct Track<H> {
    history: H,
    pace: Pace,
    /// The seconds that its values stand for.
    seen: f64,
    peak: Option<f64>,
}

/// `learn` gives a value a share of all the weight, and the rest to what came before, so that the
/// history fades with time. It returns the peak to expect.
pub(super) fn peaks<H: Default + Send + 'static>(
    wiring: &mut Wiring<'_>,
    input: SignalName,
    half_life: Duration,
    warm_up: Duration,
    learn: impl Fn(&mut H, f64, f64) -> f64 + Send + 'static,
) -> Box<dyn Filter> {
    wiring.reject_zero("half_life", half_life);
    let (input, warm_up) = (wiring.signal("input", input), warm_up.as_secs_f64());
    let decay_per_second = std::f64::consts::LN_2 / half_life.as_secs_f64();
    let weight_of_last = move |seconds: f64| -libm::expm1(-decay_per_second * seconds);
    let mut tracks: PerExecutor<Track<H>> = PerExecutor::default();
    filter_fn(move |frame, out| {
        out.fill(frame.updated(input), |subject| {
            // A prediction outlives a gap, or a missing value would raise the slack on offer.
            let Some(value) = frame.value(input, subject) else {
                return tracks.get(subject)?.peak;
            };
            let track = tracks.entry(subject, Track::default);
            let seconds = track.pace.advance(frame.moment);
            if seconds > 0.0 {
                track.seen += seconds;
                let share = weight_of_last(seconds) / weight_of_last(track.seen);
                let peak = learn(&mut track.history, value, share);
                track.peak = Some(peak).filter(|_| track.seen >= warm_up);
            }
            track.peak
        });
    })
}
