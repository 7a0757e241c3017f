//! The ladder's view of harm over time.

use std::time::Duration;

use crate::model::{ContentionKind, Time};
use crate::pipeline::{Contention, Frame, Scope, Subject};

/// An excuse lapses when its contention has not been seen for this long, or for three of its values.
const EXCUSE_LINGERS: Duration = Duration::from_secs(60);

/// One bout of harm.
#[derive(Clone, Copy, Debug)]
pub(super) struct Episode {
    pub(super) began: Time,
    last_seen: Time,
    measured_from: Time,
    /// How long silence means nothing, because the signal's next value is not due yet.
    pub(super) lag: Duration,
    pub(super) is_over: bool,
    first: Contention,
    /// The victim has been seen at least half way back since the last harm. Silence alone may
    /// only mean that its signal has gone missing.
    pub(super) has_recovered: bool,
}

fn spacing(harm: &Contention, now: Time) -> Duration {
    now.since(harm.measured_from.unwrap_or(now))
}

impl Episode {
    pub(super) fn after(ongoing: Option<Episode>, harm: &Contention, now: Time) -> Self {
        // The first value of a bout may span a time in which the signal was missing altogether.
        let most = ongoing.map_or(Duration::from_secs(60), |_| Duration::from_secs(300));
        Self {
            began: ongoing.map_or(now, |episode| episode.began),
            last_seen: now,
            measured_from: harm.measured_from.unwrap_or(now),
            lag: spacing(harm, now).min(most).mul_f64(1.25),
            is_over: false,
            first: ongoing.map_or(*harm, |episode| episode.first),
            has_recovered: false,
        }
    }

    pub(super) fn look_for_recovery(&mut self, frame: &Frame<'_>) {
        let Contention { signal, victim, .. } = self.first;
        let level = match (victim, signal.scope) {
            // The contention is about a sum over the executors.
            (Subject::NODE, Scope::Executor) => frame
                .executors()
                .iter()
                .filter_map(|&executor| frame.value(signal, executor))
                .reduce(|sum, value| sum + value),
            _ => frame.value(signal, victim),
        };
        self.has_recovered |= level.is_some_and(|level| self.first.is_half_way_back(level));
    }

    pub(super) fn well_for(&self, now: Time) -> Duration {
        now.since(self.last_seen).saturating_sub(self.lag)
    }

    /// Whether harm was measured wholly after an action, and has gone on for `patience` since.
    pub(super) fn has_outlasted(&self, action: Time, patience: Duration) -> bool {
        let lasted = self.last_seen.since(action.max(self.began));
        self.measured_from >= action && !lasted.is_zero() && lasted >= patience
    }
}

struct Excuse {
    harm: Contention,
    granted: Time,
    lapses: Time,
}

/// Contentions that restraining every suspect did not cure.
#[derive(Default)]
pub(super) struct Excuses(Vec<Excuse>);

fn size(harm: &Contention) -> f64 {
    (harm.value - harm.baseline).abs()
}

fn lapse_of(harm: &Contention, now: Time) -> Time {
    now + spacing(harm, now).saturating_mul(3).max(EXCUSE_LINGERS)
}

impl Excuses {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn excuse(&mut self, found: &[Contention], now: Time) {
        // What a detector reports after it has moved its baseline is new harm.
        for harm in found.iter().filter(|harm| !harm.heeds_acquittal) {
            self.grant(harm, now);
        }
    }

    pub(super) fn grant(&mut self, harm: &Contention, now: Time) {
        self.0.retain(|excuse| !excuse.harm.is_same_as(harm));
        self.0.push(Excuse { harm: *harm, granted: now, lapses: lapse_of(harm, now) });
    }

    /// Leaves in `open` the contentions that call for an answer.
    pub(super) fn sift(
        &mut self,
        found: &[Contention],
        now: Time,
        retest_after: Duration,
        open: &mut Vec<Contention>,
    ) {
        self.0.retain_mut(|excuse| {
            if let Some(harm) = found.iter().find(|harm| harm.is_same_as(&excuse.harm)) {
                excuse.lapses = lapse_of(harm, now);
            }
            now <= excuse.lapses && now.since(excuse.granted) < retest_after
        });
        let is_excused = |harm: &Contention| {
            self.0
                .iter()
                .any(|excuse| excuse.harm.is_same_as(harm) && size(harm) < 2.0 * size(&excuse.harm))
        };
        open.clear();
        open.extend(
            found.iter().filter(|harm| harm.kind != ContentionKind::Memory && !is_excused(harm)),
        );
    }
}
