//! Quantiles within a run, and the spread between runs.

/// The nearest-rank quantile, or `None` of no values.
pub(crate) fn quantile(values: &mut [f64], fraction: f64) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    let rank = (fraction * values.len() as f64).ceil() as usize;
    values.get(rank.saturating_sub(1)).copied()
}

#[derive(Clone, Copy)]
pub(crate) struct Spread {
    pub(crate) median: f64,
    pub(crate) min: f64,
    pub(crate) max: f64,
}

impl Spread {
    pub(crate) fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut sorted: Vec<f64> = values.into_iter().collect();
        sorted.sort_by(f64::total_cmp);
        let (&min, &max) = (sorted.first()?, sorted.last()?);
        let median = sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2]);
        Some(Self { median, min, max })
    }

    /// `median (min–max)`, or one number where they agree. Infinity stands for never.
    pub(crate) fn show(self, decimals: usize) -> String {
        let [median, min, max] = [self.median, self.min, self.max].map(|value| {
            if value.is_finite() { format!("{value:.decimals$}") } else { "never".into() }
        });
        if min == max { median } else { format!("{median} ({min}–{max})") }
    }
}
