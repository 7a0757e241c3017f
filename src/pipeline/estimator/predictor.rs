//! Bounds the next hour's demand for CPU, and calibrates that bound on its own errors.
//!
//! The bound is the last hour's peak, plus a quantile of how far such peaks were then exceeded, plus
//! a reserve for what that record may lack. As in adaptive conformal prediction, violations feed
//! back: each hour's worth beyond the aim doubles the reserve, until nothing is on offer. So their
//! share keeps to the allowance in the long run, whatever the demand does.

use serde::{Deserialize, Serialize};

use super::demand::Window;
use crate::model::Time;
use crate::pipeline::filter::Histogram;

/// For how many seconds an offer should hold.
const HORIZON: f64 = 3600.0;
/// One prediction in each period is kept, to be judged.
const PERIOD: f64 = 300.0;
const PERIODS_PER_HORIZON: f64 = HORIZON / PERIOD;
/// One more, since the horizon of an offer made within a period ends within one.
const RECENT_PERIODS: usize = PERIODS_PER_HORIZON as usize + 1;
/// Errors fade over two weeks, so that a weekly peak is not forgotten before it returns.
const REMEMBERED_PERIODS: u32 = (14.0 * 86_400.0 / PERIOD) as u32;
/// The share of the node that is in reserve while nothing is known. It shrinks as a standard error
/// does, with the root of the hours judged.
const FIRST_RESERVE: f64 = 0.3;
/// The share of the allowance that is aimed at. Feedback acts only after it has overshot.
const AIM: f64 = 0.5;
/// Unused allowance at most halves the reserve, and the most excess puts the whole node in it.
const LEAST_EXCESS: f64 = -1.0;
const MOST_EXCESS: f64 = 8.0;

/// All that the predictor has learned. Amounts are in CPUs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SlackHistory {
    /// The own time of the last sample that it learned from, and the node's size then.
    time: Time,
    cpus: f64,
    /// The seconds that have yet to be watched before the recent peak can be trusted.
    unwatched: f64,
    /// The peak of the period under way.
    peak: f64,
    /// Oldest first.
    recent: [Option<Period>; RECENT_PERIODS],
    errors: Histogram,
    /// The predictions in `errors`, up to [`REMEMBERED_PERIODS`].
    judged: u32,
    /// The hours of violated predictions, less those aimed at.
    excess: f64,
    /// The offer that stood, from which the next one rises only by a step.
    pub(super) offer: f64,
}

/// A period's peak, and what was predicted at its end.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Period {
    peak: f64,
    recent_peak: f64,
    bound: f64,
}

impl SlackHistory {
    /// Whether a predictor could have left it so. A file can hold anything.
    pub(crate) fn is_sound(&self) -> bool {
        let periods = self.recent.iter().flatten();
        let mut amounts = periods
            .flat_map(|period| [period.peak, period.recent_peak, period.bound])
            .chain([self.cpus, self.peak, self.offer]);
        amounts.all(|cpus| cpus >= 0.0)
            && (0.0..=HORIZON).contains(&self.unwatched)
            && (LEAST_EXCESS..=MOST_EXCESS).contains(&self.excess)
            && self.judged <= REMEMBERED_PERIODS
            && self.errors.is_sound()
    }
}

pub(super) struct Predictor {
    max_violated: f64,
    pub(super) history: SlackHistory,
}

impl Predictor {
    pub(super) fn new(max_violated: f64) -> Self {
        Self { max_violated, history: SlackHistory::default() }
    }

    /// Takes the window that ends with a sample whose own time is `time`.
    pub(super) fn learn(&mut self, window: Window, time: Time, cpus: f64) {
        let history = &mut self.history;
        let before = std::mem::replace(&mut history.time, time);
        let missed = (time.secs_since(before) - window.seconds).max(0.0);
        // Production may grow with its node.
        let is_resized = std::mem::replace(&mut history.cpus, cpus) != cpus;
        history.unwatched = match is_resized {
            true => HORIZON,
            false => (history.unwatched + missed - window.seconds).clamp(0.0, HORIZON),
        };
        // Periods follow the samples' own times, so that a replay from any checkpoint has the same
        // ones. Time that nobody watched ends none but the one under way.
        let [first, last] = [before, time].map(|time| libm::floor(time.as_secs() / PERIOD));
        let ended = (last - first).abs().min(libm::ceil(window.seconds / PERIOD)) as usize;
        let demand = window.demand.min(cpus);
        history.peak = history.peak.max(demand);
        for _ in 0..ended.min(RECENT_PERIODS) {
            self.history.peak = self.history.peak.max(demand);
            self.end_period(cpus);
        }
    }

    /// The most that demand should come to within the horizon, if it is `demand` now.
    pub(super) fn bound(&self, demand: f64, cpus: f64) -> f64 {
        let history = &self.history;
        let hours = f64::from(history.judged) / PERIODS_PER_HORIZON;
        let doubt = libm::exp2(history.excess) / libm::sqrt(1.0 + hours);
        let reserve = FIRST_RESERVE * doubt.max(history.unwatched / HORIZON) * cpus;
        let error = match history.judged {
            0 => 0.0,
            _ => history.errors.quantile(1.0 - self.max_violated),
        };
        demand.max(self.recent_peak()) + error + reserve
    }

    fn recent_peak(&self) -> f64 {
        let peaks = self.history.recent.iter().flatten().map(|period| period.peak);
        peaks.fold(self.history.peak, f64::max)
    }

    fn end_period(&mut self, cpus: f64) {
        let due = self.history.recent[0].take();
        let recent_peak = self.recent_peak();
        if let Some(due) = due {
            self.judge(due, recent_peak);
        }
        let bound = self.bound(0.0, cpus).min(cpus);
        let peak = std::mem::take(&mut self.history.peak);
        self.history.recent[0] = Some(Period { peak, recent_peak, bound });
        self.history.recent.rotate_left(1);
    }

    /// `peak` is that of the horizon after `period`.
    fn judge(&mut self, period: Period, peak: f64) {
        let history = &mut self.history;
        history.judged = (history.judged + 1).min(REMEMBERED_PERIODS);
        history.errors.add(peak - period.recent_peak, 1.0 / f64::from(history.judged));
        let excess =
            (f64::from(peak > period.bound) - AIM * self.max_violated) / PERIODS_PER_HORIZON;
        history.excess = (history.excess + excess).clamp(LEAST_EXCESS, MOST_EXCESS);
    }
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use approx::assert_abs_diff_eq;
    use fastrand::Rng;

    use super::*;

    const DAY: usize = 288;

    /// A predictor on a node of one CPU, and its time.
    struct Run(Predictor, f64);

    impl Run {
        fn new(max_violated: f64) -> Self {
            Self(Predictor::new(max_violated), 1.7e9)
        }

        /// Gives the bound after `seconds` of `demand`.
        fn step(&mut self, seconds: f64, demand: f64) -> f64 {
            self.1 += seconds;
            self.0.learn(Window { seconds, demand }, self.1.into(), 1.0);
            self.0.bound(demand, 1.0)
        }

        fn steady(&mut self, periods: usize, demand: f64) -> f64 {
            (0..periods).fold(0.0, |_, _| self.step(PERIOD, demand))
        }
    }

    /// The share of what hindsight would offer, and the share of offers violated, over four weeks.
    fn score(max_violated: f64, mut demand: impl FnMut(usize) -> f64) -> (f64, f64) {
        let demands: Vec<_> = (0..28 * DAY).map(|index| demand(index).clamp(0.0, 1.0)).collect();
        let (mut run, mut offered, mut possible, mut violated) =
            (Run::new(max_violated), 0.0, 0.0, 0.0);
        for hour in demands.windows(13) {
            let bound = run.step(PERIOD, hour[0]).min(1.0);
            let peak = hour[1..].iter().copied().fold(0.0, f64::max);
            (offered, possible) = (offered + 1.0 - bound, possible + 1.0 - peak);
            violated += f64::from(peak > bound);
        }
        (offered / possible, violated / demands.len() as f64)
    }

    #[test]
    fn unlike_demands_all_keep_to_the_allowance_and_leave_most_on_offer() {
        type Shape = fn(usize, &mut Rng) -> f64;
        let shapes: [(&str, Shape); 5] = [
            ("daily", |index, _| 0.2 * libm::sin(TAU * index as f64 / DAY as f64)),
            ("nightly", |index, _| if index % DAY == 100 { 0.15 } else { 0.0 }),
            ("spikes", |_, rng| if rng.f64() < 0.003 { 0.04 / rng.f64() } else { 0.0 }),
            ("steps", |index, _| 0.1 * (index / (3 * DAY) % 4) as f64),
            ("ever wilder", |index, rng| rng.f64() * 0.01 * (index / DAY) as f64),
        ];
        for (name, shape) in shapes {
            let mut rng = Rng::with_seed(1);
            let (offered, violated) =
                score(0.01, |index| 0.3 + 0.05 * rng.f64() + shape(index, &mut rng));
            assert!(offered > 0.65 && violated <= 0.01, "{name}: {offered}, {violated}");
        }
    }

    #[test]
    fn a_larger_allowance_buys_a_larger_offer() {
        let [strict, loose] = [0.01, 0.1].map(|max_violated| {
            let mut rng = Rng::with_seed(2);
            score(max_violated, |_| 0.2 + if rng.f64() < 0.004 { 0.5 * rng.f64() } else { 0.0 })
        });
        assert!(loose.0 > strict.0 + 0.2, "{strict:?}, {loose:?}");
        assert!(strict.1 <= 0.01 && loose.1 <= 0.1, "{strict:?}, {loose:?}");
    }

    #[test]
    fn demand_that_beats_every_bound_soon_gets_no_offer() {
        let mut run = Run::new(0.01);
        let mut bound = run.steady(14 * DAY, 0.0);
        let mut step = |index: usize| {
            let demand = if index.is_multiple_of(30) && bound < 1.0 { bound + 0.001 } else { 0.0 };
            bound = run.step(PERIOD, demand);
            (demand, bound)
        };
        let steps = Vec::from_iter((0..14 * DAY).map(&mut step));
        let violated = steps.windows(13).filter(|hour| hour[1..].iter().any(|it| it.0 > hour[0].1));
        let hours = violated.count() as f64 / PERIODS_PER_HORIZON;
        // The aim is 1.7 hours, and 7 more double the reserve to the whole node.
        assert!((1.0..=8.7).contains(&hours), "{hours}");
    }

    #[test]
    fn it_starts_cautious_and_learns_as_fast_at_any_period() {
        for seconds in [0.52, 1.0, 15.0, 299.0, 300.0] {
            let mut run = Run::new(0.01);
            assert_abs_diff_eq!(run.step(seconds, 0.2), 0.5);
            let steps = (9.0 * HORIZON / seconds) as usize;
            let bound = (0..steps).fold(0.0, |_, _| run.step(seconds, 0.2));
            assert_abs_diff_eq!(bound, 0.2 + FIRST_RESERVE / 3.0, epsilon = 0.01);
        }
    }

    #[test]
    fn a_jump_in_time_forgets_no_peak_and_one_forwards_brings_an_hour_of_caution() {
        for (jump, reserve) in [(86_400.0, FIRST_RESERVE), (-86_400.0, 0.0)] {
            let mut run = Run::new(0.01);
            run.steady(7 * DAY, 0.2);
            run.step(PERIOD, 0.4);
            run.1 += jump;
            assert_abs_diff_eq!(run.step(1.0, 0.2), 0.4 + reserve, epsilon = 0.02);
            assert_abs_diff_eq!(run.steady(14, 0.2), 0.2, epsilon = 0.04);
        }
    }

    #[test]
    fn so_does_a_change_of_the_nodes_size() {
        let mut run = Run::new(0.01);
        run.steady(7 * DAY, 0.2);
        run.0.learn(Window { seconds: 1.0, demand: 0.2 }, (run.1 + 1.0).into(), 4.0);
        assert_abs_diff_eq!(run.0.bound(0.2, 4.0), 0.2 + FIRST_RESERVE * 4.0, epsilon = 0.01);
    }

    #[test]
    fn extreme_windows_leave_a_small_history_that_can_be_stored() {
        let mut run = Run::new(0.01);
        for (seconds, demand) in [(1e12, 1e150), (0.5, 0.0), (1e300, 0.0)].repeat(20) {
            assert!(run.step(seconds, demand) > 0.0);
        }
        let json = serde_json::to_string(&run.0.history).unwrap();
        assert!(run.0.history.is_sound() && json.len() < 4096, "{json}");
        assert_eq!(serde_json::from_str::<SlackHistory>(&json).unwrap(), run.0.history);
    }
}
