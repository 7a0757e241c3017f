//! Feeds one series to one detector, through a pipeline.

use anyhow::Result;
use slackwater::config::Config;
use slackwater::model::{
    Arrival, Class, Event, Executor, ExecutorId, Figure, Reading, Sample, Slot, Time,
};

/// A detector, with whatever filter it needs, as a config that reads the signal `x`.
pub(crate) struct Contender {
    pub(crate) name: &'static str,
    stages: String,
}

impl Contender {
    /// The detector `kind`, with `keys` as lines of TOML.
    pub(crate) fn plain(kind: &'static str, keys: &str) -> Self {
        Self { name: kind, stages: detector(kind, "x", keys) }
    }

    /// The same behind an `ema`, as the presets have it.
    pub(crate) fn smoothed(name: &'static str, alpha: f64, kind: &str, keys: &str) -> Self {
        let ema =
            format!("[[filter]]\nname = 'smooth'\ntype = 'ema'\ninput = 'x'\nalpha = {alpha}");
        Self { name, stages: format!("{ema}\n{}", detector(kind, "smooth", keys)) }
    }

    /// Whether each value is reported. The series is a production executor's, beside a revocable
    /// one. No strategy runs, so nothing is ever acquitted.
    pub(crate) fn reports(&self, series: &[(f64, f64)]) -> Result<Vec<bool>> {
        let figure = "[[figure]]\nname = 'x'\nexecutor = 'service'\nfile = '/unread'";
        let config = Config::parse(self.name, &format!("{figure}\n{}", self.stages))?;
        let (mut pipeline, mut sample) = (config.into_pipeline(), Sample::default());
        for (slot, name, class) in [(0, "service", Class::Production), (1, "job", Class::Revocable)]
        {
            let executor = Executor::new(ExecutorId::new(None, name), class);
            sample.arrivals.push(Arrival::new(Slot(slot), executor));
        }
        let report = |&(time, value): &(f64, f64)| {
            sample.time = Time::from_secs(time);
            sample.readings.push(Reading::new(Slot(0), sample.time));
            sample.figures.push(Figure::new(Slot(0), "x", value));
            let events = pipeline.step(&sample)?.events();
            sample.clear();
            Ok(events.iter().any(|event| matches!(event, Event::Contention(_))))
        };
        series.iter().map(report).collect()
    }
}

fn detector(kind: &str, input: &str, keys: &str) -> String {
    format!("[[detector]]\nname = 'it'\ntype = '{kind}'\ninput = '{input}'\n{keys}")
}

/// The indices at which a run of reports begins.
pub(crate) fn alarms(reports: &[bool]) -> impl Iterator<Item = usize> {
    (0..reports.len()).filter(|&index| reports[index] && (index == 0 || !reports[index - 1]))
}
