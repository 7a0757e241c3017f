//! A share of speed that is lost, with its 95% interval.

use std::fmt;

use serde_json::Value;

/// Student's t for a two-sided 95% interval, from one degree of freedom on.
const STUDENT: [f64; 8] = [12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31];

#[derive(Clone, Copy)]
pub(crate) struct Loss {
    pub(crate) value: f64,
    /// `None` after a single run.
    pub(crate) interval: Option<(f64, f64)>,
}

impl Loss {
    /// From independent runs' speeds, each as a share of the speed in its own reference.
    pub(crate) fn of_speeds(speeds: impl Iterator<Item = f64>) -> Self {
        let logs = Vec::from_iter(speeds.map(f64::ln));
        let count = logs.len() as f64;
        let mean = logs.iter().sum::<f64>() / count;
        let interval = logs.len().checked_sub(2).map(|row| {
            let variance = logs.iter().map(|log| (log - mean).powi(2)).sum::<f64>() / (count - 1.0);
            // Beyond the table this is within 1%.
            let student = STUDENT.get(row).copied().unwrap_or(1.96 + 2.6 / (count - 1.0));
            let margin = student * (variance / count).sqrt();
            (1.0 - (mean + margin).exp(), 1.0 - (mean - margin).exp())
        });
        Self { value: 1.0 - mean.exp(), interval }
    }

    /// `None` unless it is a `slowdown` event.
    pub(crate) fn of_event(event: &Value) -> Option<Self> {
        let number = |key: &str| event[key].as_f64().filter(|_| event["event"] == "slowdown");
        Some(Self { value: number("value")?, interval: Some((number("low")?, number("high")?)) })
    }

    pub(crate) fn holds(self, value: f64) -> bool {
        self.overlaps(Self { value, interval: None })
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        let [own, other] = [self, other].map(|it| it.interval.unwrap_or((it.value, it.value)));
        own.0 <= other.1 && other.0 <= own.1
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.1}%", 100.0 * self.value)?;
        match self.interval {
            Some((low, high)) => write!(f, " ({:.1} to {:.1})", 100.0 * low, 100.0 * high),
            None => Ok(()),
        }
    }
}
