//! From Prometheus's text format to one number.

use super::FigureSettings;
use super::settings::Statistic;

struct Series {
    labels: Vec<(String, String)>,
    value: f64,
}

/// Parses what follows a metric's name: `{a="b",…} value [timestamp]`.
fn series(mut rest: &str) -> Option<Series> {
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
                    '\\' => characters
                        .next()
                        .map(|escaped| if escaped == 'n' { '\n' } else { escaped })?,
                    other => other,
                });
            }
            labels.push((name.trim().to_owned(), value));
            rest = characters.as_str().trim_start().trim_start_matches(',').trim_start();
        }
        rest = &rest[1..];
    }
    Some(Series { labels, value: rest.split_whitespace().next()?.parse().ok()? })
}

/// The series of `name` that have the wanted labels. There must be one.
fn select(text: &str, name: &str, settings: &FigureSettings) -> Result<Vec<Series>, String> {
    let wanted = settings.labels.as_ref().map_or(&[][..], |labels| &labels.0);
    let mut found = Vec::new();
    for (number, line) in text.lines().enumerate() {
        let Some(rest) =
            line.trim_start().strip_prefix(name).filter(|rest| rest.starts_with(['{', ' ', '\t']))
        else {
            continue;
        };
        let series = series(rest)
            .ok_or_else(|| format!("line {} is not a Prometheus sample", number + 1))?;
        if wanted.iter().all(|label| series.labels.contains(label)) {
            found.push(series);
        }
    }
    let labelled = if wanted.is_empty() { "" } else { " with those labels" };
    if found.is_empty() { Err(format!("it has no series `{name}`{labelled}")) } else { Ok(found) }
}

/// Counters, each under a key: a bucket's upper bound, or a position.
type Totals = Vec<(f64, f64)>;

/// Remembers the counters of the read before.
#[derive(Default)]
pub(crate) struct Reducer(Option<Totals>);

impl Reducer {
    /// `Ok(None)` for a first read, a restart, or a time in which nothing was observed.
    pub(crate) fn reduce(
        &mut self,
        text: &str,
        metric: &str,
        settings: &FigureSettings,
        seconds: f64,
    ) -> Result<Option<f64>, String> {
        let select = |suffix| select(text, &format!("{metric}{suffix}"), settings);
        let sum = |suffix| {
            select(suffix).map(|found| found.iter().map(|series| series.value).sum::<f64>())
        };
        let totals = match settings.statistic {
            Statistic::Value => {
                return match &select("")?[..] {
                    [only] => Ok(Some(only.value)),
                    several => Err(format!(
                        "{} series of `{metric}` match; narrow them to one with `labels`",
                        several.len()
                    )),
                };
            }
            Statistic::Rate => vec![(0.0, sum("")?), (1.0, seconds)],
            Statistic::Mean => vec![(0.0, sum("_sum")?), (1.0, sum("_count")?)],
            Statistic::Quantile => {
                buckets(&select("_bucket")?).ok_or("a bucket has no numeric `le` label")?
            }
        };
        Ok(self.growth(totals).and_then(|grown| match (settings.statistic, &grown[..]) {
            (Statistic::Quantile, _) => quantile(&grown, settings.quantile.0),
            (_, [(_, amount), (_, per)]) => (*per > 0.0).then(|| amount / per),
            _ => None,
        }))
    }

    fn growth(&mut self, now: Totals) -> Option<Totals> {
        let before = self.0.replace(now.clone()).filter(|before| before.len() == now.len())?;
        let grown = |(now, before): ((f64, f64), (f64, f64))| {
            (now.0 == before.0 && now.1 >= before.1).then_some((now.0, now.1 - before.1))
        };
        now.into_iter().zip(before).map(grown).collect()
    }
}

/// The cumulative count under each bound, summed over the series, by rising bound.
fn buckets(found: &[Series]) -> Option<Totals> {
    let bound =
        |series: &Series| series.labels.iter().find(|label| label.0 == "le")?.1.parse::<f64>().ok();
    let mut totals: Totals =
        found.iter().map(|series| Some((bound(series)?, series.value))).collect::<Option<_>>()?;
    totals.sort_by(|a, b| a.0.total_cmp(&b.0));
    let same_bound = totals.chunk_by(|a, b| a.0 == b.0);
    Some(same_bound.map(|same| (same[0].0, same.iter().map(|bucket| bucket.1).sum())).collect())
}

/// Interpolates within a bucket, and gives the last finite bound beyond it, as Prometheus does.
fn quantile(buckets: &Totals, quantile: f64) -> Option<f64> {
    let rank = quantile * buckets.last().map(|last| last.1).filter(|count| *count > 0.0)?;
    let mut below = (0.0, 0.0);
    for &(bound, count) in buckets {
        if count >= rank && count > below.1 {
            let share = (rank - below.1) / (count - below.1);
            return Some(if bound.is_finite() {
                below.0 + (bound - below.0) * share
            } else {
                below.0
            });
        }
        below = (bound, count);
    }
    None
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::super::settings::Labels;
    use super::*;
    use crate::pipeline::Fraction;

    fn reduce(
        statistic: Statistic,
        labels: &[(&str, &str)],
        texts: &[&str],
    ) -> Vec<Result<Option<f64>, String>> {
        let settings = FigureSettings {
            executor: "web".parse().unwrap(),
            url: None,
            ca_file: None,
            token_file: None,
            file: None,
            metric: None,
            labels: Some(Labels(
                labels.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
            )),
            statistic,
            quantile: Fraction(0.9),
            interval: Duration::ZERO,
            timeout: Duration::ZERO,
            max_age: Duration::ZERO,
        };
        let mut reducer = Reducer::default();
        texts
            .iter()
            .enumerate()
            .map(|(read, text)| reducer.reduce(text, "m", &settings, 2.0 * read as f64))
            .collect()
    }

    #[test]
    fn labels_pick_one_series_whatever_they_hold() {
        let text = "# HELP m m 9\nm_total 8\nm{a=\"x\\\"},\",b=\"\\n\",} 1.5e-3 1700000000\r\nm{a=\"y\"} 7\n";
        assert_eq!(
            reduce(Statistic::Value, &[("a", "x\"},"), ("b", "\n")], &[text]),
            [Ok(Some(0.0015))]
        );
        assert!(
            reduce(Statistic::Value, &[], &[text])[0].as_ref().unwrap_err().contains("2 series")
        );
        assert!(
            reduce(Statistic::Value, &[("a", "z")], &[text])[0]
                .as_ref()
                .unwrap_err()
                .contains("no series")
        );
        assert!(
            reduce(Statistic::Value, &[], &["\nm{a=\"x"])[0]
                .as_ref()
                .unwrap_err()
                .contains("line 2")
        );
    }

    #[test]
    fn a_rate_sums_the_series_and_skips_a_restart() {
        let texts = ["m{a=\"1\"} 10\nm{a=\"2\"} 10", "m{a=\"1\"} 14\nm{a=\"2\"} 16", "m 3", "m 5"];
        assert_eq!(
            reduce(Statistic::Rate, &[], &texts),
            [None, Some(5.0), None, Some(1.0)].map(Ok)
        );
    }

    #[test]
    fn a_mean_covers_only_new_observations() {
        let texts = ["m_sum 100\nm_count 10", "m_sum 102\nm_count 14", "m_sum 102\nm_count 14"];
        assert_eq!(reduce(Statistic::Mean, &[], &texts), [None, Some(0.5), None].map(Ok));
    }

    #[test]
    fn a_quantile_is_interpolated_among_new_observations() {
        let text = |[low, high, all]: [u32; 3]| {
            format!(
                "m_bucket{{le=\"+Inf\"}} {all}\nm_bucket{{le=\"1\"}} {low}\nm_bucket{{le=\"3\"}} {high}"
            )
        };
        let texts = [[500, 500, 500], [580, 600, 600], [580, 600, 700]].map(text);
        let texts = texts.each_ref().map(String::as_str);
        assert_eq!(reduce(Statistic::Quantile, &[], &texts), [None, Some(2.0), Some(3.0)].map(Ok));
    }
}
