//! What an estimator does with a series.

use std::fmt;

use anyhow::Result;
use slackwater::config::Config;
use slackwater::model::{
    Arrival, Class, Cpus, Executor, ExecutorId, Nanos, NodeReading, Reading, Sample, Slot, Time,
};

use crate::series::{NODE_CPUS, Series};

/// Sums over estimates, each of which counts the same.
#[derive(Default)]
pub(crate) struct Score {
    estimates: f64,
    above_zero: f64,
    /// Those that production then needed some of.
    violated: f64,
    /// Those that differ from the one before.
    changed: f64,
    offered: f64,
    /// The CPUs that were in fact to stay idle.
    hindsight: f64,
}

impl Score {
    pub(crate) const HEADER: &str = "Of hindsight | Violated | Of those above zero | Changed";

    /// Adds the estimates for one series.
    pub(crate) fn with(mut self, config: Config, series: &Series) -> Result<Self> {
        let mut last = 0.0;
        for (point, offer) in series.points.iter().zip(offers(config, series)?) {
            let Some(peak) = point.coming_peak else { continue };
            self.estimates += 1.0;
            self.above_zero += f64::from(offer > 0.0);
            self.violated += f64::from(offer > 0.0 && peak + offer > NODE_CPUS);
            self.changed += f64::from(offer != std::mem::replace(&mut last, offer));
            self.offered += offer;
            self.hindsight += (NODE_CPUS - peak).max(0.0);
        }
        Ok(self)
    }
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let offered = 100.0 * self.offered / self.hindsight;
        let [violated, changed] =
            [self.violated, self.changed].map(|it| 100.0 * it / self.estimates);
        let of_above_zero = 100.0 * self.violated / self.above_zero.max(1.0);
        write!(f, "{offered:.1}% | {violated:.2}% | {of_above_zero:.2}% | {changed:.1}%")
    }
}

/// The CPUs on offer after each point. No revocable work takes them up.
fn offers(config: Config, series: &Series) -> Result<Vec<f64>> {
    let (mut pipeline, mut sample) = (config.into_pipeline(), Sample::default());
    let service = Executor::new(ExecutorId::new(None, "service"), Class::Production);
    sample.arrivals.push(Arrival::new(Slot(0), service));
    let (mut busy, mut idle, mut last) = (0.0, 0.0, None);
    let mut offers = Vec::new();
    for point in &series.points {
        let seconds = point.time - last.replace(point.time).unwrap_or(point.time);
        busy += seconds * point.used;
        idle += seconds * (NODE_CPUS - point.used);
        sample.time = Time::from_secs(point.time);
        let (mut node, mut reading) = (NodeReading::default(), Reading::new(Slot(0), sample.time));
        (node.cpus, node.idle_time) = (Some(Cpus(NODE_CPUS)), Some(Nanos::from_secs(idle)));
        node.busy_time = Some(Nanos::from_secs(busy));
        (reading.allocation, reading.cpu_time) = (node.cpus, node.busy_time);
        sample.node = Some(node);
        sample.readings.push(reading);
        offers.push(pipeline.step(&sample)?.estimate().map_or(0.0, |cpus| cpus.0));
        sample.clear();
    }
    Ok(offers)
}
