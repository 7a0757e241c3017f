//! Prometheus's text format.

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SeriesId {
    pub(super) name: String,
    /// Sorted.
    labels: Vec<(String, String)>,
}

pub(super) struct Series {
    pub(super) id: SeriesId,
    pub(super) value: f64,
    /// When it was measured, in seconds by the exporter's clock.
    pub(super) stamp: Option<f64>,
}

impl Series {
    /// The upper bound of a histogram's bucket.
    pub(super) fn bound(&self) -> Option<f64> {
        let (_, bound) = self.id.labels.iter().find(|(name, _)| name == "le")?;
        bound.parse().ok().filter(|bound: &f64| !bound.is_nan())
    }
}

/// Parses what follows a metric's name: `{a="b",…} value [timestamp]`.
fn series(name: &str, mut rest: &str, ticks_per_second: f64) -> Option<Series> {
    let mut labels = Vec::new();
    if let Some(inside) = rest.trim_start().strip_prefix('{') {
        rest = inside.trim_start();
        while !rest.starts_with('}') {
            let (name, quoted) = rest.split_once('=')?;
            let mut characters = quoted.trim_start().strip_prefix('"')?.chars();
            let mut value = String::new();
            loop {
                value.push(match characters.next()? {
                    '"' => break,
                    '\\' => characters.next().map(|it| if it == 'n' { '\n' } else { it })?,
                    other => other,
                });
            }
            labels.push((name.trim().to_owned(), value));
            rest = characters.as_str().trim_start().trim_start_matches(',').trim_start();
        }
        rest = &rest[1..];
    }
    labels.sort();
    let mut numbers = rest.split_whitespace().map(|word| word.parse::<f64>().ok());
    let value = numbers.next()??;
    let stamp = numbers.next().flatten().filter(|ticks| ticks.is_finite());
    let id = SeriesId { name: name.into(), labels };
    Some(Series { id, value, stamp: stamp.map(|ticks| ticks / ticks_per_second) })
}

/// The series of `name` that have the wanted labels. There must be one, and they and their labels
/// may number `most` in all.
pub(super) fn select(
    text: &str,
    name: &str,
    wanted: &[(String, String)],
    most: usize,
) -> Result<Vec<Series>, String> {
    // OpenMetrics, which ends in this line, counts its timestamps in seconds.
    let ticks_per_second = if text.trim_end().ends_with("# EOF") { 1.0 } else { 1000.0 };
    let (mut found, mut kept) = (Vec::new(), 0);
    for (number, line) in text.lines().enumerate() {
        let Some(rest) =
            line.trim_start().strip_prefix(name).filter(|rest| rest.starts_with(['{', ' ', '\t']))
        else {
            continue;
        };
        let series = series(name, rest, ticks_per_second)
            .ok_or_else(|| format!("line {} is not a Prometheus sample", number + 1))?;
        if wanted.iter().all(|label| series.id.labels.contains(label)) {
            kept += 1 + series.id.labels.len();
            if kept > most {
                return Err(format!(
                    "`{name}` has over {most} series and labels; choose some by label"
                ));
            }
            found.push(series);
        }
    }
    let labelled = if wanted.is_empty() { "" } else { " with those labels" };
    if found.is_empty() { Err(format!("it has no series `{name}`{labelled}")) } else { Ok(found) }
}
