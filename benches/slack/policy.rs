//! The estimators that are compared, and what each does with a series.

use anyhow::Result;
use slackwater::config::Config;
use slackwater::model::{
    Arrival, Class, Cpus, Executor, ExecutorId, Nanos, NodeReading, Reading, Sample, Slot, Time,
};

use crate::series::{NODE_CPUS, Series};

const UTILIZATIONS: [f64; 5] = [0.6, 0.7, 0.8, 0.9, 1.0];
const HALF_LIVES: [&str; 3] = ["2h", "1day", "7days"];

/// The estimator of `default.toml` up to its peak predictor.
const SMOOTHING: &str = "
filter = [
  { name = 'smooth_usage', type = 'irregular_ema', input = 'cpu_usage' },
  { name = 'smooth_node_usage', type = 'irregular_ema', input = 'node_cpu_usage' },
  { name = 'protected', type = 'protected_usage' },
  { name = 'smooth_protected', type = 'irregular_ema', input = 'protected' },
";
const ESTIMATOR: &str = "
[estimator]
usage = 'smooth_usage'
node_usage = 'smooth_node_usage'
";

pub(crate) struct Policy {
    pub(crate) name: String,
    /// Without it, the name is a preset's.
    toml: Option<String>,
}

/// Each figure but the first is a percentage.
#[derive(Clone, Copy, Default)]
pub(crate) struct Score {
    estimates: f64,
    /// The mean offer, of the node.
    pub(crate) offered: f64,
    /// Estimates that production then needed some of.
    pub(crate) violated: f64,
    /// The same if every series counts alike, whatever its length.
    pub(crate) violated_by_series: f64,
    /// Estimates that differ from the one before.
    pub(crate) changed: f64,
}

impl Score {
    /// Every estimate counts the same.
    pub(crate) fn pool(scores: &[Score]) -> Score {
        let estimates = scores.iter().map(|score| score.estimates).sum();
        let mean = |of: fn(&Score) -> f64| {
            scores.iter().map(|score| score.estimates * of(score)).sum::<f64>() / estimates
        };
        let by_series =
            scores.iter().map(|score| score.violated).sum::<f64>() / scores.len() as f64;
        Score {
            estimates,
            offered: mean(|score| score.offered),
            violated: mean(|score| score.violated),
            violated_by_series: by_series,
            changed: mean(|score| score.changed),
        }
    }
}

impl Policy {
    pub(crate) fn preset(name: &str) -> Self {
        Self { name: name.into(), toml: None }
    }

    pub(crate) fn noting(self, note: &str) -> Self {
        Self { name: format!("{}, {note}", self.name), ..self }
    }

    /// Headroom over present use, with no predictor.
    pub(crate) fn present_use(utilization: f64) -> Self {
        let toml = format!("{SMOOTHING}]{ESTIMATOR}max_utilization = {utilization}");
        Self { name: format!("present use, up to {utilization}"), toml: Some(toml) }
    }

    fn peak(kind: &str, key: &str, value: f64, half_life: &str, utilization: f64) -> Self {
        let filter = format!(
            "{{ name = 'peak', type = '{kind}', input = 'smooth_protected', {key} = {value}, half_life = '{half_life}' }}"
        );
        let keys = format!("peak = 'peak'\nmin_rise = 0.02\nmax_utilization = {utilization}");
        Self {
            name: format!("{kind} {value}, half-life {half_life}, up to {utilization}"),
            toml: Some(format!("{SMOOTHING}{filter}]{ESTIMATOR}{keys}")),
        }
    }

    /// The settings to choose from, for each kind of estimator.
    pub(crate) fn families() -> [Vec<Policy>; 3] {
        let sweep = |kind, key, values: &[f64]| {
            let mut family = Vec::new();
            for &value in values {
                for half_life in HALF_LIVES {
                    let policy = |&share| Self::peak(kind, key, value, half_life, share);
                    family.extend(UTILIZATIONS[1..].iter().map(policy));
                }
            }
            family
        };
        [
            [0.2, 0.3, 0.4, 0.5].into_iter().chain(UTILIZATIONS).map(Self::present_use).collect(),
            sweep("peak_sigma", "sigmas", &[3.0, 4.0, 5.0, 6.0, 8.0]),
            sweep("peak_percentile", "quantile", &[0.98, 0.99, 0.995, 0.999, 0.9999]),
        ]
    }

    pub(crate) fn score(&self, series: &Series) -> Result<Score> {
        let offers = self.offers(series)?;
        let (mut total, mut judged, mut last) = (Score::default(), 0.0, 0.0);
        for (point, offer) in series.points.iter().zip(offers) {
            let Some(peak) = point.coming_peak else { continue };
            total.offered += offer / NODE_CPUS;
            total.violated += f64::from(offer > 0.0 && peak + offer > NODE_CPUS);
            total.changed += f64::from(offer != std::mem::replace(&mut last, offer));
            judged += 1.0;
        }
        let [offered, violated, changed] =
            [total.offered, total.violated, total.changed].map(|sum| 100.0 * sum / judged);
        Ok(Score { estimates: judged, offered, violated, violated_by_series: violated, changed })
    }

    /// The CPUs on offer after each point. No revocable work takes them up.
    fn offers(&self, series: &Series) -> Result<Vec<f64>> {
        let config = match &self.toml {
            Some(toml) => Config::parse(&self.name, toml)?,
            None => Config::preset(&self.name)?,
        };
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
            let (mut node, mut reading) =
                (NodeReading::default(), Reading::new(Slot(0), sample.time));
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
}
