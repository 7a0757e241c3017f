//! Whether each of the config's figures has values. Without them its detector is silent, just as it
//! is when all is well.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Tick;
use super::metadata::DeclaredFigure;
use crate::model::{Sample, Time};

/// A figure is overdue after this many of its longest gap, and no sooner than `LEAST_PATIENCE`.
const GAPS: u32 = 3;
const LEAST_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FigureState {
    /// Its first value is not overdue yet.
    #[default]
    Waiting,
    Working,
    Broken,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct FigureHealth {
    pub(crate) name: Arc<str>,
    pub(crate) state: FigureState,
    pub(crate) last_value: Option<Time>,
    /// Why its last read failed. Only a live run knows.
    pub(crate) fault: Option<String>,
    first_asked: Time,
    /// An exporter may renew its samples far less often than it is read.
    longest_gap: Option<Duration>,
}

impl FigureHealth {
    fn note(&mut self, declared: &DeclaredFigure, sample: &Sample) {
        let now = sample.time;
        if sample.figures.iter().any(|it| it.name == self.name && it.value.is_finite()) {
            let gap = self.last_value.replace(now).map(|last| now.since(last));
            self.longest_gap = self.longest_gap.max(gap);
        }
        let by_pace = self.longest_gap.map_or(Duration::MAX, |gap| gap.saturating_mul(GAPS));
        // One read that fails or comes late is no outage.
        let patience = by_pace.max(LEAST_PATIENCE).min(declared.max_age).max(declared.interval * 2);
        self.state = match self.last_value {
            last if now.since(last.unwrap_or(self.first_asked)) > patience => FigureState::Broken,
            Some(_) => FigureState::Working,
            None => FigureState::Waiting,
        };
    }
}

/// In the config's order. A figure keeps its history across a reload.
#[derive(Default)]
pub(crate) struct FigureHealths(pub(crate) Vec<FigureHealth>);

impl FigureHealths {
    pub(crate) fn note(&mut self, sample: &Sample, tick: &Tick<'_>) {
        let declared = &tick.pipeline.stages.figures;
        if !self.0.iter().map(|it| &it.name).eq(declared.iter().map(|it| &it.name)) {
            let health = |DeclaredFigure { name, .. }: &DeclaredFigure| {
                let new = FigureHealth {
                    name: name.clone(),
                    first_asked: sample.time,
                    ..Default::default()
                };
                self.0.iter().find(|known| known.name == *name).cloned().unwrap_or(new)
            };
            self.0 = declared.iter().map(health).collect();
        }
        for (health, declared) in self.0.iter_mut().zip(declared) {
            health.note(declared, sample);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::FigureState::{Broken, Waiting, Working};
    use super::*;
    use crate::model::{Arrival, Class, Executor, ExecutorId, Figure, Slot};
    use crate::pipeline::Pipeline;

    /// Each change of state over 100 s, with its second.
    fn changes(has_value: impl Fn(u32) -> bool) -> Vec<(u32, FigureState)> {
        let (interval, max_age) = (Duration::from_secs(1), Duration::from_secs(30));
        let mut pipeline =
            Pipeline::builder().figure_every("p99", interval, max_age).build().unwrap();
        let (mut healths, mut sample, mut states) =
            (FigureHealths::default(), Sample::default(), vec![]);
        let web = Executor::new(ExecutorId::new(None, "web"), Class::Production);
        sample.arrivals.push(Arrival::new(Slot(0), web));
        for second in 0..100 {
            sample.time = Time::from_secs(second.into());
            sample.figures.extend(has_value(second).then(|| Figure::new(Slot(0), "p99", 0.5)));
            healths.note(&sample, &pipeline.step(&sample).unwrap());
            states.push((second, healths.0[0].state));
            sample.clear();
        }
        states.dedup_by_key(|(_, state)| *state);
        states
    }

    #[test]
    fn a_figure_is_broken_while_its_value_is_overdue_and_not_for_being_steady_or_slow() {
        assert_eq!(changes(|_| true), [(0, Working)]);
        assert_eq!(changes(|second| second % 15 == 2), [(0, Waiting), (2, Working)]);
        assert_eq!(changes(|_| false), [(0, Waiting), (31, Broken)]);
        let outage = changes(|second| !(11..50).contains(&second));
        assert_eq!(outage, [(0, Working), (16, Broken), (50, Working)]);
    }
}
