//! From each reply in Prometheus's text format to one number.

use std::time::Duration;

use super::FigureSettings;
use super::counters::Counters;
use super::prometheus::{Series, select};
use super::quantile::quantile;
use super::settings::Statistic;

/// Remembers the read before.
#[derive(Default)]
pub(crate) struct Reducer {
    counters: Counters,
    /// A bound on the series and labels that are kept.
    most_kept: Option<usize>,
    /// The samples' newest time, and when that was first read. The exporter's clock need not agree
    /// with ours.
    newest: Option<(f64, f64)>,
}

impl Reducer {
    pub(super) fn keeping_at_most(most: usize) -> Self {
        Self { most_kept: Some(most), ..Self::default() }
    }

    /// `seconds` is when `text` was made, by a steady clock. `Ok(None)` for a first read, a restart,
    /// or a time in which nothing was observed.
    pub(crate) fn reduce(
        &mut self,
        text: &str,
        metric: &str,
        settings: &FigureSettings,
        seconds: f64,
    ) -> Result<Option<f64>, String> {
        let wanted = settings.labels.as_ref().map_or(&[][..], |labels| &labels.0);
        let most = self.most_kept.unwrap_or(usize::MAX);
        let part = |suffix| select(text, &format!("{metric}{suffix}"), wanted, most);
        let (mut series, sums) = match settings.statistic {
            Statistic::Value | Statistic::Rate => (part("")?, Vec::new()),
            Statistic::Mean => (part("_count")?, part("_sum")?),
            // A histogram of values that can be negative has no sum.
            Statistic::Quantile => (part("_bucket")?, part("_sum").unwrap_or_default()),
        };
        self.check_age(&series, seconds, settings.max_age)?;
        let bounds = match (settings.statistic, &series[..]) {
            (Statistic::Value, [only]) => return Ok(Some(only.value)),
            (Statistic::Value, several) => {
                let count = several.len();
                return Err(format!(
                    "{count} series of `{metric}` match; narrow them to one with `labels`"
                ));
            }
            (Statistic::Quantile, buckets) => bounds(buckets)?,
            (Statistic::Rate | Statistic::Mean, _) => Vec::new(),
        };
        let counted = series.len();
        series.extend(sums);
        let growth =
            self.counters.advance(&series, process_start(text, most), seconds, settings.max_age)?;
        Ok(growth.and_then(|growth| {
            let (counts, sums) = growth.amounts.split_at(counted);
            let sum = (!sums.is_empty()).then(|| sums.iter().sum::<f64>());
            match settings.statistic {
                Statistic::Value | Statistic::Rate => growth.per_second,
                Statistic::Mean => {
                    Some(sum? / Some(counts.iter().sum::<f64>()).filter(|n| *n > 0.0)?)
                }
                Statistic::Quantile => {
                    let buckets = bounds.into_iter().zip(counts.iter().copied()).collect();
                    quantile(buckets, sum, settings.quantile.0)
                }
            }
        }))
    }

    fn check_age(
        &mut self,
        series: &[Series],
        seconds: f64,
        max_age: Duration,
    ) -> Result<(), String> {
        let stamp = series.iter().filter_map(|it| it.stamp).reduce(f64::max);
        let same = self.newest.filter(|(known, _)| Some(*known) == stamp);
        self.newest = same.or(stamp.map(|stamp| (stamp, seconds)));
        if same.is_some_and(|(_, since)| seconds - since > max_age.as_secs_f64()) {
            let max_age = humantime::format_duration(max_age);
            return Err(format!("its samples' timestamps have stood still for {max_age}"));
        }
        Ok(())
    }
}

fn bounds(buckets: &[Series]) -> Result<Vec<f64>, &'static str> {
    let bounds: Option<Vec<_>> = buckets.iter().map(Series::bound).collect();
    let bounds = bounds.ok_or("a bucket has no numeric `le` label")?;
    if bounds.contains(&f64::INFINITY) {
        Ok(bounds)
    } else {
        Err("the histogram has no `+Inf` bucket")
    }
}

/// What tells apart the processes that may answer, if the reply is of just one.
fn process_start(text: &str, most: usize) -> Option<f64> {
    match &select(text, "process_start_time_seconds", &[], most).ok()?[..] {
        [only] => Some(only.value),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::super::settings::Labels;
    use super::*;
    use crate::config::Config;

    fn reduce(
        statistic: Statistic,
        labels: &[(&str, &str)],
        texts: &[impl AsRef<str>],
    ) -> Vec<Result<Option<f64>, String>> {
        let toml = "figure = [{ name = 'f', executor = 'web', file = 'f', quantile = 0.9, max_age = '9s' }]";
        let (_, mut settings) = Config::parse("test", toml).unwrap().settings.figures.remove(0);
        let labels = labels.iter().map(|&(name, value)| (name.into(), value.into()));
        (settings.statistic, settings.labels) = (statistic, Some(Labels(labels.collect())));
        let mut reducer = Reducer::default();
        let reads = (0..).map(|read| 2.0 * f64::from(read)).zip(texts);
        reads.map(|(second, text)| reducer.reduce(text.as_ref(), "m", &settings, second)).collect()
    }

    #[test]
    fn series_and_labels_past_a_bound_are_refused() {
        let toml = "figure = [{ name = 'f', executor = 'web', file = 'f', metric = 'm', statistic = 'rate' }]";
        let (_, settings) = Config::parse("test", toml).unwrap().settings.figures.remove(0);
        let text = "m{a=\"1\",b=\"1\"} 1\nm{a=\"2\"} 1\nother{a=\"1\"} 1";
        let reduce = |most| Reducer::keeping_at_most(most).reduce(text, "m", &settings, 0.0);
        assert_eq!(reduce(5), Ok(None));
        assert!(reduce(4).unwrap_err().contains("over 4 series and labels"));
    }

    #[test]
    fn labels_pick_one_series_whatever_they_hold() {
        let text = "# HELP m m 9\nm_total 8\nm{a=\"x\\\"},\",b=\"\\n\",} 1.5e-3 1700000000\r\nm{a=\"y\"} 7\n";
        let value = |labels, text| reduce(Statistic::Value, labels, &[text]).remove(0);
        assert_eq!(value(&[("a", "x\"},"), ("b", "\n")], text), Ok(Some(0.0015)));
        assert!(value(&[], text).unwrap_err().contains("2 series"));
        assert!(value(&[("a", "z")], text).unwrap_err().contains("no series"));
        assert!(value(&[], "\nm{a=\"x").unwrap_err().contains("line 2"));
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
        let wanted = [None, Some(2.0), Some(3.0_f64.next_up())];
        assert_eq!(reduce(Statistic::Quantile, &[], &texts), wanted.map(Ok));
    }

    #[test]
    fn a_quantile_beyond_the_last_bound_is_the_least_mean_that_the_sum_allows_there() {
        let text = |(fast, all, sum): (u32, u32, u32)| {
            format!("m_bucket{{le=\"2\"}} {fast}\nm_bucket{{le=\"+Inf\"}} {all}\nm_sum {sum}")
        };
        let texts = [(9, 9, 5), (9, 19, 75), (19, 39, 195), (29, 59, 217)].map(text);
        let wanted = [None, Some(7.0), Some(10.0), Some(2.0_f64.next_up())];
        assert_eq!(reduce(Statistic::Quantile, &[], &texts), wanted.map(Ok));
    }

    #[test]
    fn a_histogram_without_its_last_bucket_has_no_quantile() {
        let found = reduce(Statistic::Quantile, &[], &["m_bucket{le=\"2\"} 1"]).remove(0);
        assert!(found.unwrap_err().contains("+Inf"));
    }

    #[test]
    fn a_rate_goes_by_the_samples_own_times_and_has_no_value_until_they_move() {
        let texts =
            ["m 10 5000", "m 10 5000", "m 10 5000", "m 70 11000", "m 70 11000", "m 70 17000"];
        let wanted = [None, None, None, Some(10.0), None, Some(0.0)];
        assert_eq!(reduce(Statistic::Rate, &[], &texts), wanted.map(Ok));
        let open_metrics = ["m 10 5.0\n# EOF\n", "m 70 11.0 # {id=\"7\"} 1\n# EOF\n"];
        assert_eq!(reduce(Statistic::Rate, &[], &open_metrics), [None, Some(10.0)].map(Ok));
    }

    #[test]
    fn series_with_times_of_their_own_add_up_and_one_that_ends_drops_out() {
        let text = |(a, b): (u32, u32)| {
            format!("m{{s=\"a\"}} {} {a}000\nm{{s=\"b\"}} {} {b}000", 3 * a, 5 * b)
        };
        let texts = [(1, 2), (5, 2), (5, 6), (9, 6), (17, 6)].map(text);
        let wanted = [None, None, Some(8.0), Some(8.0), Some(3.0)];
        assert_eq!(reduce(Statistic::Rate, &[], &texts), wanted.map(Ok));
    }

    #[test]
    fn a_steady_gauge_is_a_value_unless_its_own_time_stands_still_beyond_max_age() {
        assert_eq!(reduce(Statistic::Value, &[], &["m 4"; 9]), [Some(4.0); 9].map(Ok));
        let stuck = reduce(Statistic::Value, &[], &["m 4 1000"; 6]);
        assert_eq!(stuck[..5], [Some(4.0); 5].map(Ok));
        assert!(stuck[5].as_ref().unwrap_err().contains("stood still for 9s"));
    }

    #[test]
    fn a_series_that_appears_or_restarts_is_not_growth() {
        let texts =
            ["m{s=\"a\"} 10", "m{s=\"a\"} 12\nm{s=\"b\"} 900", "m{s=\"a\"} 1\nm{s=\"b\"} 950"];
        assert_eq!(reduce(Statistic::Rate, &[], &texts), [None, Some(1.0), None].map(Ok));
    }

    /// Each observation takes a quarter of a second, but the two workers' pasts differ.
    fn answer(read: u32, worker: u32, tells_start: bool) -> String {
        let start =
            if tells_start { format!("process_start_time_seconds {worker}\n") } else { "".into() };
        format!("{start}m_sum {}\nm_count {}", read + 500 * worker, 4 * read + 50 * worker + 10)
    }

    #[test]
    fn workers_that_answer_in_turn_give_an_error_and_never_their_difference() {
        for (tells_start, first) in [(true, 0), (true, 1), (false, 1)] {
            let texts =
                Vec::from_iter((0..40).map(|read| answer(read, (first + read) % 2, tells_start)));
            let found = reduce(Statistic::Mean, &[], &texts);
            assert!(found.iter().all(|it| !matches!(it, Ok(Some(_)))), "{found:?}");
            assert!(
                found[3..].iter().all(|it| it.as_ref().is_err_and(|it| it.contains("workers")))
            );
        }
    }

    #[test]
    fn values_come_back_after_a_restart_and_once_one_process_answers_again() {
        let restart =
            [(0, 0), (1, 0), (0, 1), (1, 1)].map(|(read, worker)| answer(read, worker, true));
        let wanted = [None, Some(0.25), None, Some(0.25)];
        assert_eq!(reduce(Statistic::Mean, &[], &restart), wanted.map(Ok));

        let unannounced = [8, 9, 0, 1, 2, 3].map(|read| answer(read, 0, false));
        let wanted = [None, Some(0.25), None, None, None, Some(0.25)];
        assert_eq!(reduce(Statistic::Mean, &[], &unannounced), wanted.map(Ok));

        let mended = (0..40).map(|read| answer(read, if read < 4 { read % 2 } else { 0 }, true));
        let found = reduce(Statistic::Mean, &[], &Vec::from_iter(mended));
        assert!(found[33].is_err() && found[39] == Ok(Some(0.25)), "{found:?}");
    }
}
