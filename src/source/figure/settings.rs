//! The settings of one figure.

use std::path::PathBuf;
use std::time::Duration;

use crate::http::{Url, UrlSetting};
use crate::model::Glob;
use crate::pipeline::detector::Worse;
use crate::pipeline::{Fraction, Raw, choice, impl_value, settings};

choice! {
    pub(crate) enum Statistic {
        Value = "value",
        Rate = "rate",
        Mean = "mean",
        Quantile = "quantile",
    }
}

settings! {
    /// An application's own figure, such as a latency, as the signal `name`. A `missed_target` detector
    /// gives it its target. The signal has a value only on the samples that follow a successful read.
    pub(crate) struct FigureSettings(
        /// The production executors that it describes.
        executor: Glob,
    ) {
        /// A Prometheus endpoint. Give this or `file`.
        url: Option<UrlSetting> = None,
        /// PEM certificates to trust for an https `url`, in place of the system's.
        ca_file: Option<PathBuf> = None,
        /// A file that holds a bearer token for `url`, and that other users cannot read. It is read
        /// again when the token is refused.
        token_file: Option<PathBuf> = None,
        /// A file that holds one number, or Prometheus text if `metric` is given.
        file: Option<PathBuf> = None,
        /// The Prometheus metric, without `_bucket`, `_sum` or `_count` for a mean or a quantile.
        metric: Option<String> = None,
        /// Labels that its series must have.
        labels: Option<Labels> = None,
        /// `value` is one series as it stands. The others cover the time since the last new samples, summed
        /// over the series: a counter's `rate` per second, a summary's or histogram's `mean`, or a
        /// histogram's `quantile`.
        statistic: Statistic = Statistic::Value,
        /// Which quantile.
        quantile: Fraction = Fraction(0.99),
        /// The direction that is harm, by which its slowdown is measured. Without it, that is what a
        /// detector on the figure says, or else `lower` for a rate and `higher` for a mean or a quantile.
        worse: Option<Worse> = None,
        /// The time between reads, at least 10 ms.
        interval: Duration = Duration::from_secs(1),
        /// How long an endpoint may take to answer.
        timeout: Duration = Duration::from_secs(2),
        /// A file that has not been written for this long gives no value, nor do samples whose
        /// timestamps have stood still for this long. It must be at least `interval`.
        max_age: Duration = Duration::from_secs(30),
    }
}

impl FigureSettings {
    /// It still lacks its `url`.
    pub(crate) fn of_pod(metric: String) -> Self {
        Self { metric: Some(metric), ..Self::with_defaults(Glob::any()) }
    }

    pub(crate) fn is_higher_worse(&self) -> Option<bool> {
        match (self.worse, self.statistic) {
            (Some(Worse::Either), _) | (None, Statistic::Value) => None,
            (Some(worse), _) => Some(worse == Worse::Higher),
            (None, statistic) => Some(statistic != Statistic::Rate),
        }
    }

    /// The keys that do not fit together, each with the reason.
    pub(crate) fn faults(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let needs_metric =
            self.url.is_some() || self.labels.is_some() || self.statistic != Statistic::Value;
        let lacks_metric = needs_metric && self.metric.is_none();
        let has_one_origin = self.url.is_some() != self.file.is_some();
        let is_too_often = self.interval < Duration::from_millis(10);
        let has_unused_token = self.token_file.is_some() && self.url.is_none();
        let lacks_tls = self.endpoint().map_or(self.url.is_none(), |url| !url.is_tls());
        [
            (!has_one_origin, "file", "give exactly one of `url` and `file`"),
            (lacks_metric, "metric", "`url`, `labels` and `statistic` need a `metric`"),
            (is_too_often, "interval", "`interval` must be at least 10ms"),
            (has_unused_token, "token_file", "`token_file` needs a `url`"),
            (self.timeout.is_zero(), "timeout", "`timeout` must be above 0"),
            (self.ca_file.is_some() && lacks_tls, "ca_file", "`ca_file` needs an https `url`"),
        ]
        .into_iter()
        .filter_map(|(is_broken, key, message)| is_broken.then_some((key, message)))
        .chain(self.url.iter().filter_map(|url| Some((UrlSetting::UNSHOWN_KEY, url.url().err()?))))
    }

    pub(super) fn endpoint(&self) -> Option<&Url> {
        self.url.as_ref()?.url().ok()
    }

    pub(super) fn origin(&self) -> String {
        let file = self.file.as_ref().map(|file| file.display().to_string());
        self.endpoint().map(Url::to_string).or(file).unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Labels(pub(crate) Vec<(String, String)>);

impl_value!(
    Labels,
    "a table of text, such as { route = \"/pay\" }",
    |raw| {
        let Raw::Table(pairs) = raw else { return None };
        let labels = pairs.iter().map(|(name, value)| Some((name.clone(), String::parse(value)?)));
        labels.collect::<Option<_>>().map(Self)
    },
    |it| {
        let pairs = it.0.iter().map(|(name, value)| (name.clone(), Raw::Text(value.clone())));
        Some(Raw::Table(pairs.collect()))
    }
);
