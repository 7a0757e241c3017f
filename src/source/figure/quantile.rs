//! A quantile of a histogram.

/// `buckets` are upper bounds with the cumulative count under each, and a bound may come more than
/// once. `sum` is that of the observations. Within a bucket it interpolates, as Prometheus does.
pub(super) fn quantile(
    mut buckets: Vec<(f64, f64)>,
    sum: Option<f64>,
    quantile: f64,
) -> Option<f64> {
    buckets.sort_by(|a, b| a.0.total_cmp(&b.0));
    let merged = buckets.chunk_by(|a, b| a.0 == b.0);
    let merged = merged.map(|same| (same[0].0, same.iter().map(|bucket| bucket.1).sum::<f64>()));
    let rank = quantile * merged.clone().next_back().map(|top| top.1).filter(|all| *all > 0.0)?;
    // The most that the observations in the buckets so far can add up to.
    let mut most_below = 0.0;
    let (mut lower, mut below) = (None, 0.0);
    for (bound, count) in merged {
        let inside = count - below;
        if count >= rank && inside > 0.0 {
            if bound.is_finite() {
                let lower = lower.unwrap_or(bound.min(0.0));
                return Some(lower + (bound - lower) * (rank - below) / inside);
            }
            // Prometheus gives the last finite bound, which is the one value that the counts rule out.
            let least = f64::next_up(lower?);
            return Some(sum.map_or(least, |sum| least.max((sum - most_below) / inside)));
        }
        most_below += bound * inside;
        (lower, below) = (Some(bound), count);
    }
    None
}
