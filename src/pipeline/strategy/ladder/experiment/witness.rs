//! The signal by which probes are judged: one victim's, on a scale where higher is better.

use std::time::Duration;

use super::gauge::Gauge;
use crate::model::{ContentionKind, Time};
use crate::pipeline::{Contention, Frame};

/// The smallest harm that a probe must be able to see, as a log ratio: a loss of a fifth. It may be
/// only a part of a deeper drop, of which the rest is a phase or a second antagonist.
const SMALLEST_HARM: f64 = 0.22;
/// On a noisy signal it is this many standard deviations instead.
const SMALLEST_IN_NOISE: f64 = 3.0;
/// A probe never looks for less than these, however slight the drop: it would take too long.
const FAINTEST_HARM: f64 = 0.14;
const FAINTEST_IN_NOISE: f64 = 2.5;
/// A drop of less than this is shallow: a loss of about a sixth.
const SHALLOW: f64 = 0.17;
/// The values for which a probe lets a group go.
pub(super) const PROBE_VALUES: f64 = 3.0;
/// Where the noise is unknown, a step is taken to be this many standard deviations.
const ASSUMED_CLARITY: f64 = 3.5;
/// Values closer together than this share their noise, and count for less.
const INDEPENDENT_SECS: f64 = 0.5;
const LEAST_WEIGHT: f64 = 0.01;
/// A signal is lost when it has missed this many values, and been silent this long.
const MOST_MISSED: f64 = 6.0;
const LONGEST_SILENCE_SECS: f64 = 10.0;
/// Mesos's period.
const LONGEST_ASSUMED_SECS: f64 = 60.0;
/// One interval changes the spacing by at most these factors.
const SPACING_CHANGE: (f64, f64) = (0.5, 1.25);
/// Keeps logarithms and quotients finite.
const TINY: f64 = 1e-9;

/// One value, and the time that it describes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Glimpse {
    pub(super) level: f64,
    pub(super) weight: f64,
    pub(super) began: Time,
    pub(super) ended: Time,
}

/// Whether an operator's own bound is missed. Anything else is a change from what was usual.
pub(super) fn is_breach(contention: &Contention) -> bool {
    let is_drop = matches!(contention.kind, ContentionKind::Drop | ContentionKind::AbsoluteDrop);
    contention.course.is_none() && !is_drop
}

/// The seconds between the values behind a contention. Where its detector does not say, the last
/// interval stands in, which may have been a gap.
pub(super) fn spacing(contention: &Contention, now: Time) -> f64 {
    let last = || contention.measured_from.map_or(1.0, |from| now.secs_since(from));
    contention.spacing.unwrap_or_else(|| last().min(LONGEST_ASSUMED_SECS))
}

#[derive(Clone, Copy, Debug)]
struct Scale {
    sign: f64,
    /// On a ratio's scale a neighbour's harm is the same size in every phase of its victim.
    is_ratio: bool,
}

impl Scale {
    fn level(self, value: f64) -> f64 {
        self.sign * if self.is_ratio { libm::log(value.max(TINY)) } else { value }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Witness {
    pub(super) contention: Contention,
    scale: Scale,
    /// Its levels when well and when harmed.
    pub(super) good: f64,
    pub(super) bad: f64,
    noise: Option<f64>,
    /// The step that letting an antagonist go is expected to make, at least.
    pub(super) step: f64,
    smallest: f64,
    faintest: f64,
    /// The drop is one that signals often wander into, and that takes long probes to judge.
    pub(super) is_shallow: bool,
    /// The latest value is half way back already.
    pub(super) is_passing: bool,
    last_value_at: Time,
    /// The seconds between its values.
    pub(super) spacing: f64,
}

impl Witness {
    pub(super) fn new(contention: &Contention, now: Time) -> Self {
        let Contention { baseline, value, .. } = *contention;
        let lasting = contention.course.map_or(value, |course| course.level);
        let sign = if lasting > baseline { -1.0 } else { 1.0 };
        let is_ratio = !is_breach(contention) && baseline > 0.0 && lasting > 0.0;
        let scale = Scale { sign, is_ratio };
        let (good, bad) = (scale.level(baseline), scale.level(lasting.midpoint(value)));
        let noise =
            contention.course.map(|it| if is_ratio { it.noise / baseline } else { it.noise });
        let gap = (good - bad).max(good - scale.level(lasting)).max(TINY);
        let smallest = if is_ratio {
            SMALLEST_HARM.max(SMALLEST_IN_NOISE * noise.unwrap_or(0.0))
        } else {
            // A bound's severity is its distance from being met, and half a step reaches that far.
            (2.0 * (gap - contention.severity.unwrap_or(0.0))).max(gap / 4.0)
        };
        let faintest = if is_ratio {
            FAINTEST_HARM.max(FAINTEST_IN_NOISE * noise.unwrap_or(0.0))
        } else {
            smallest.min(gap)
        };
        Self {
            contention: *contention,
            scale,
            good,
            bad,
            noise,
            step: smallest.min(gap).max(faintest),
            smallest,
            faintest,
            is_shallow: is_ratio && good - scale.level(lasting) < SHALLOW,
            is_passing: scale.level(value) > good.midpoint(scale.level(lasting)),
            last_value_at: now,
            spacing: spacing(contention, now),
        }
    }

    /// The chance that noise alone looks like harm during a probe.
    pub(super) fn chance(&self) -> f64 {
        let clarity = self.noise.map_or(ASSUMED_CLARITY, |noise| self.step / noise);
        // Far above the normal distribution's, since noise wanders and the levels are estimates.
        let by_noise = match clarity {
            4.0.. => 0.005,
            2.95.. => 0.03,
            _ => 0.1,
        };
        let spike_rate = self.contention.course.map_or(0.0, |course| course.spike_rate);
        // Half of the spikes are for the better.
        PROBE_VALUES * spike_rate / 2.0 + by_noise
    }

    /// A recovery that turns out smaller than expected makes the step smaller.
    pub(super) fn recovered_to(&mut self, level: f64) {
        self.step = self.step.min(level - self.bad).max(self.faintest);
    }

    /// Takes `level` for its own, and looks for harm below that.
    pub(super) fn settle_at(&mut self, level: f64) {
        (self.good, self.bad, self.step) = (level, level - self.smallest, self.smallest);
    }

    /// Tests for a recovery from the harm as a whole.
    pub(super) fn first_recovery(&self, now: Time) -> Gauge {
        // A latency that misses its bound swings by more than the bound itself.
        let step = if self.scale.is_ratio { self.step } else { (self.good - self.bad).max(TINY) };
        self.gauge(self.bad, step, now)
    }

    pub(super) fn fall(&self, switched: Time) -> Gauge {
        self.gauge(self.good, -self.step, switched)
    }

    pub(super) fn recovery(&self, switched: Time) -> Gauge {
        self.gauge(self.good - self.step, self.step, switched)
    }

    fn gauge(&self, from: f64, step: f64, switched: Time) -> Gauge {
        Gauge::new(from, step, self.noise.unwrap_or(step.abs() / ASSUMED_CLARITY), switched)
    }

    /// The value of this sample, if it has one.
    pub(super) fn glimpse(&mut self, frame: &Frame<'_>) -> Option<Glimpse> {
        let Contention { signal, victim, .. } = self.contention;
        let value = frame.value(signal, victim)?;
        if frame.now() == self.last_value_at || !frame.updated(signal).contains(&victim) {
            return None;
        }
        let (began, ended) = (std::mem::replace(&mut self.last_value_at, frame.now()), frame.now());
        let secs = ended.secs_since(began);
        let (least, most) = (SPACING_CHANGE.0 * self.spacing, SPACING_CHANGE.1 * self.spacing);
        self.spacing =
            if most > 0.0 { secs.clamp(least, most) } else { secs.min(LONGEST_ASSUMED_SECS) };
        let weight = (secs / INDEPENDENT_SECS).clamp(LEAST_WEIGHT, 1.0);
        Some(Glimpse { level: self.scale.level(value), weight, began, ended })
    }

    pub(super) fn is_lost(&self, frame: &Frame<'_>) -> bool {
        // A detector that does not say how often its values come may have one a minute.
        let spacing = self.contention.measured_from.map_or(LONGEST_ASSUMED_SECS, |_| self.spacing);
        frame.executor(self.contention.victim).is_none()
            || frame.now().secs_since(self.last_value_at)
                > (MOST_MISSED * spacing).max(LONGEST_SILENCE_SECS)
    }

    /// So many values' time.
    pub(super) fn values(&self, count: f64) -> Duration {
        Duration::try_from_secs_f64(count * self.spacing).unwrap_or(Duration::MAX)
    }

    /// So many values' time, or so many independent stretches of a faster signal.
    pub(super) fn beats(&self, count: f64) -> Duration {
        self.values(count).max(Duration::from_secs_f64(count * INDEPENDENT_SECS))
    }

    /// Whether both are harmed to about the same level.
    pub(super) fn is_near(&self, level: f64) -> bool {
        (self.bad - level).abs() <= (self.step / 2.0).max(self.noise.unwrap_or(0.0))
    }
}
