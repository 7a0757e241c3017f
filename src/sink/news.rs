//! Which probes and slowdowns a person is told of. Both come every few seconds, for ever.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Event, ExecutorId, Slowdown, Status, Unmeasured};

/// A change by less than this is no news, however well it is measured.
const NOTABLE: f64 = 0.01;

struct ReportedSlowdown {
    slowdown: Slowdown,
    is_over_budget: bool,
}

impl ReportedSlowdown {
    /// It takes all of the interval to go over the budget, and the estimate to come back. So noise
    /// around the budget makes no news.
    fn of(slowdown: &Slowdown, was_over_budget: bool) -> Self {
        let level = if was_over_budget { slowdown.loss.value } else { slowdown.loss.low };
        let is_over_budget = level > slowdown.budget && !slowdown.meets_target;
        Self { slowdown: slowdown.clone(), is_over_budget }
    }

    fn is_outdated_by(&self, next: &Self) -> bool {
        let (old, new) = (&self.slowdown, &next.slowdown);
        let are_apart = old.loss.high < new.loss.low || new.loss.high < old.loss.low;
        let [old_width, new_width] = [old, new].map(|it| it.loss.high - it.loss.low);
        (are_apart && (old.loss.value - new.loss.value).abs() >= NOTABLE)
            || old_width > 2.0 * new_width.max(2.0 * NOTABLE)
            || self.is_over_budget != next.is_over_budget
            || (&old.signal, old.budget) != (&new.signal, new.budget)
    }
}

#[derive(Default)]
pub(crate) struct News {
    has_announced_probes: bool,
    /// Those whose failed probe was told of, and who have not been paused since.
    unpausable: BTreeSet<ExecutorId>,
    told: BTreeMap<ExecutorId, Result<ReportedSlowdown, Unmeasured>>,
}

impl News {
    /// Takes every event, in order. All but probes and slowdowns are news, and so is the first probe,
    /// which stands for the rest.
    pub(crate) fn admits(&mut self, event: &Event) -> bool {
        match event {
            Event::Correction(it) if it.probe => {
                !std::mem::replace(&mut self.has_announced_probes, true)
            }
            Event::Outcome(it) if it.probe => {
                if it.status == Status::Done && it.action.is_limit() {
                    self.unpausable.remove(&it.target);
                }
                it.status == Status::Failed && self.unpausable.insert(it.target.clone())
            }
            Event::Slowdown(it) => {
                let old = self.told.get(&it.victim).and_then(|told| told.as_ref().ok());
                let new = ReportedSlowdown::of(it, old.is_some_and(|old| old.is_over_budget));
                let is_news = old.is_none_or(|old| old.is_outdated_by(&new));
                if is_news {
                    self.told.insert(it.victim.clone(), Ok(new));
                }
                is_news
            }
            Event::Departure(gone) => {
                self.unpausable.remove(&gone.executor);
                self.told.remove(&gone.executor);
                true
            }
            _ => true,
        }
    }

    /// Whether it is news that `victim` has no slowdown, for this reason.
    pub(super) fn admits_absence(&mut self, victim: &ExecutorId, why: Unmeasured) -> bool {
        why != Unmeasured::TooSoon
            && !matches!(self.told.insert(victim.clone(), Err(why)), Some(Err(old)) if old == why)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Action, Loss, Outcome};

    fn web() -> ExecutorId {
        ExecutorId::new(None, "web")
    }

    /// Takes percentages.
    fn slowdown((value, margin): (f64, f64)) -> Event {
        let [value, low, high] = [value, value - margin, value + margin].map(|it| it / 100.0);
        let (signal, loss) = ("ipc".into(), Loss { value, low, high });
        Event::Slowdown(Slowdown { victim: web(), signal, loss, budget: 0.05, meets_target: false })
    }

    fn told(measurements: &[(f64, f64)]) -> Vec<(f64, f64)> {
        let mut news = News::default();
        measurements.iter().copied().filter(|&it| news.admits(&slowdown(it))).collect()
    }

    #[test]
    fn a_slowdown_is_news_when_it_has_surely_moved_or_is_known_far_better() {
        assert_eq!(told(&[(1.0, 2.0), (3.0, 2.0), (-1.0, 2.0), (2.0, 1.5)]), [(1.0, 2.0)]);
        assert_eq!(told(&[(0.0, 0.1), (0.5, 0.1), (3.0, 0.1)]), [(0.0, 0.1), (3.0, 0.1)]);
        assert_eq!(told(&[(1.0, 20.0), (1.0, 15.0), (1.0, 3.0)]), [(1.0, 20.0), (1.0, 3.0)]);
    }

    #[test]
    fn noise_around_the_budget_is_no_news_but_a_crossing_is() {
        let wavering = [(5.5, 1.0), (6.2, 1.0), (5.6, 1.0), (6.3, 1.0), (4.9, 1.0), (5.7, 1.0)];
        assert_eq!(told(&wavering), [(5.5, 1.0), (6.2, 1.0), (4.9, 1.0)]);
    }

    #[test]
    fn a_reason_is_told_once_and_the_slowdown_after_it_is_news() {
        let (mut news, same) = (News::default(), slowdown((1.0, 1.0)));
        assert!(!news.admits_absence(&web(), Unmeasured::TooSoon) && news.admits(&same));
        assert_eq!(
            [(); 2].map(|()| news.admits_absence(&web(), Unmeasured::Paused)),
            [true, false]
        );
        assert_eq!([(); 2].map(|()| news.admits(&same)), [true, false]);
    }

    #[test]
    fn a_probe_that_keeps_failing_is_told_of_once_until_one_works() {
        use {Action::*, Status::*};
        let mut news = News::default();
        let outcomes =
            [(Freeze, Failed), (Release, Done), (Freeze, Failed), (Freeze, Done), (Freeze, Failed)];
        let told = outcomes.map(|(action, status)| {
            let (target, detail) = (web(), String::new());
            news.admits(&Event::Outcome(Outcome { action, target, status, detail, probe: true }))
        });
        assert_eq!(told, [true, false, false, false, true]);
    }
}
