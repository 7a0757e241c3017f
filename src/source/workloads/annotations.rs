//! What a pod says of itself. Its owner is a tenant, so nothing here is trusted.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use super::{PodSettings, Workload};
use crate::http::UrlSetting;
use crate::model::{Class, Text};
use crate::pipeline::{Fraction, Positive, Raw, Share, Value, suggest_or_list};
use crate::source::figure::{FigureSettings, Labels, PodFigure, Target};

pub(crate) const PREFIX: &str = "slackwater/";
const BUDGET: &str = "slackwater/budget";
const PORT: &str = "slackwater/figure-port";
const PATH: &str = "slackwater/figure-path";
const METRIC: &str = "slackwater/figure-metric";
const LABELS: &str = "slackwater/figure-labels";
const STATISTIC: &str = "slackwater/figure-statistic";
const QUANTILE: &str = "slackwater/figure-quantile";
const AT_MOST: &str = "slackwater/figure-at-most";
const AT_LEAST: &str = "slackwater/figure-at-least";
const OF_FIGURE: [&str; 8] = [PORT, PATH, METRIC, LABELS, STATISTIC, QUANTILE, AT_MOST, AT_LEAST];

/// What a pod is granted.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Description {
    pub(super) budget: Option<f64>,
    /// `None` also while it has no address.
    pub(super) figure: Option<PodFigure>,
    /// What is wrong, and what becomes of it, in words for its owner.
    pub(super) faults: Vec<String>,
}

struct Annotations<'a>(&'a BTreeMap<String, String>);

impl Annotations<'_> {
    /// `expected` follows "must be".
    fn read<T>(
        &self,
        key: &str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let refuse = |text| format!("{key} is \"{}\", and must be {expected}", Text(text));
        self.0.get(key).map(|text| parse(text.trim()).ok_or_else(|| refuse(text))).transpose()
    }

    /// As the key of a config would be.
    fn value<T: Value>(&self, key: &str) -> Result<Option<T>, String> {
        let raw = |text: &str| text.parse().map_or_else(|_| Raw::Text(text.into()), Raw::Number);
        self.read(key, &T::expected(), |text| T::parse(&raw(text)))
    }
}

impl Description {
    pub(super) fn of(workload: &Workload, bounds: &PodSettings) -> Self {
        let (annotations, mut description) =
            (Annotations(&workload.pod.annotations), Self::default());
        let namespace = workload.executor.id.framework_id().unwrap_or_default();
        let refusal = if annotations.0.is_empty() {
            return description;
        } else if workload.executor.class == Class::Revocable {
            Some("it is revocable, and only production is protected")
        } else if workload.pod.is_bystander {
            Some("it is not protected; a pod needs a request for CPU or memory to be")
        } else {
            let is_barred = bounds
                .namespaces
                .as_ref()
                .is_some_and(|all| !all.iter().any(|it| it.matches(namespace)));
            is_barred.then_some("its namespace is not among the policy's pods.namespaces")
        };
        if let Some(why) = refusal {
            description.faults.push(format!("its {PREFIX} annotations are ignored: {why}"));
            return description;
        }
        let known = || OF_FIGURE.into_iter().chain([BUDGET]);
        for key in annotations.0.keys().filter(|key| known().all(|known| known != *key)) {
            let help = suggest_or_list(key, "the annotations", known());
            description.faults.push(format!("{} is unknown, and is ignored; {help}", Text(key)));
        }
        description.take_budget(&annotations, bounds);
        if OF_FIGURE.iter().any(|key| annotations.0.contains_key(*key)) {
            match figure(&annotations, workload, bounds) {
                Ok(figure) => description.figure = figure,
                Err(why) => description.faults.push(format!("its figure is not fetched: {why}")),
            }
        }
        description
    }

    fn take_budget(&mut self, annotations: &Annotations<'_>, bounds: &PodSettings) {
        let (least, most) = (bounds.min_budget.0, bounds.max_budget.0);
        match annotations.value::<Share>(BUDGET) {
            Ok(None) => {}
            Ok(Some(Share(asked))) => {
                let granted = *self.budget.insert(asked.max(least).min(most));
                self.faults.extend((granted != asked).then(|| {
                    format!("{BUDGET} is {asked}, and the policy allows from {least} to {most}, so it gets {granted}")
                }));
            }
            Err(why) => self.faults.push(format!("{why}, so it gets the policy's budget")),
        }
    }
}

/// The text cannot end the address, and so name another host, since it begins with a slash.
fn path(text: &str) -> Option<String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._~-?=&%".contains(c);
    (text.starts_with('/') && text.chars().all(is_plain)).then(|| text.into())
}

fn metric(text: &str) -> Option<String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == ':';
    (!text.is_empty() && text.chars().all(is_plain)).then(|| text.into())
}

fn labels(text: &str) -> Option<Labels> {
    let label = |pair: &str| {
        let (name, value) = pair.split_once('=')?;
        Some((metric(name.trim())?, value.trim().trim_matches('"').to_owned()))
    };
    text.split(',').map(label).collect::<Option<_>>().map(Labels)
}

fn figure(
    annotations: &Annotations<'_>,
    workload: &Workload,
    bounds: &PodSettings,
) -> Result<Option<PodFigure>, String> {
    if bounds.figures != Some(true) {
        return Err("the policy does not have pods.figures = true".into());
    }
    if workload.pod.is_on_host_network {
        return Err("it has hostNetwork, so its address is the node's".into());
    }
    let missing = |key| format!("it needs {key}");
    let port = annotations
        .read(PORT, "a number from 1 to 65535", |it| it.parse::<u16>().ok().filter(|it| *it > 0))?;
    let port = port.ok_or_else(|| missing(PORT))?;
    let path = annotations.read(
        PATH,
        "a path such as /metrics, with any unusual character as %XX",
        path,
    )?;
    let metric = annotations.read(METRIC, "a metric's name, without labels", metric)?;
    let mut settings = FigureSettings::of_pod(metric.ok_or_else(|| missing(METRIC))?);
    settings.labels = annotations.read(LABELS, "labels such as route=/pay,code=200", labels)?;
    settings.statistic = annotations.value(STATISTIC)?.unwrap_or(settings.statistic);
    settings.quantile = annotations.value::<Fraction>(QUANTILE)?.unwrap_or(settings.quantile);
    let target = match (annotations.value(AT_MOST)?, annotations.value(AT_LEAST)?) {
        (Some(Positive(most)), None) => Target::AtMost(most),
        (None, Some(Positive(least))) => Target::AtLeast(least),
        _ => return Err(format!("it needs exactly one of {AT_MOST} and {AT_LEAST}")),
    };
    let Some(address) = workload.pod.address else { return Ok(None) };
    if !bounds.may_fetch_from(address) {
        return Err(format!("the policy's pods.networks does not allow its address, {address}"));
    }
    let url = format!(
        "http://{}{}",
        SocketAddr::new(address, port),
        path.as_deref().unwrap_or("/metrics")
    );
    settings.url = UrlSetting::parse(&Raw::Text(url));
    Ok(Some(PodFigure { settings, target }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    const FIGURE: [(&str, &str); 3] = [(PORT, "9100"), (METRIC, "latency"), (AT_MOST, "0.05")];

    fn describe(
        more: &[(&str, &str)],
        policy: &str,
        change: impl FnOnce(&mut Workload),
    ) -> Description {
        let mut pod = Workload::example("web", 1, Class::Production);
        let all = FIGURE.iter().chain(more);
        pod.pod.annotations = all.map(|&(key, value)| (key.into(), value.into())).collect();
        pod.pod.address = "10.244.1.7".parse().ok();
        change(&mut pod);
        let config = Config::parse("test", &format!("[pods]\nfigures = true\n{policy}")).unwrap();
        Description::of(&pod, &config.settings.pods)
    }

    fn url(description: &Description) -> Option<String> {
        Some(description.figure.as_ref()?.settings.url.as_ref()?.url().unwrap().to_string())
    }

    #[test]
    fn a_figure_is_fetched_at_the_pods_own_address() {
        let plain =
            describe(&[(LABELS, "route=/pay, code=\"200\""), (STATISTIC, "quantile")], "", |_| ());
        assert_eq!(
            (url(&plain).unwrap(), plain.faults),
            ("http://10.244.1.7:9100/metrics".into(), vec![])
        );
        let wanted =
            [("route", "/pay"), ("code", "200")].map(|(name, value)| (name.into(), value.into()));
        assert_eq!(plain.figure.unwrap().settings.labels, Some(Labels(wanted.into())));
        let v6 =
            describe(&[(PATH, "//other.test/x")], "", |it| it.pod.address = "fd00::7".parse().ok());
        assert_eq!(url(&v6).unwrap(), "http://[fd00::7]:9100//other.test/x");
        assert_eq!(describe(&[], "", |it| it.pod.address = None), Description::default());
    }

    #[test]
    fn no_text_names_another_host_and_each_bad_value_is_quoted_with_its_key() {
        for (key, text) in [
            (PATH, "@other.test/"),
            (PATH, ".other.test/"),
            (PATH, "http://other.test/"),
            (PATH, "/\\other.test"),
            (PATH, "/a\r\nHost: other.test"),
            (PORT, "80@other.test"),
            (PORT, "0"),
            (PORT, "65536"),
            (METRIC, "m{a=\"b\"}"),
            (LABELS, "route"),
            (STATISTIC, "median"),
            (QUANTILE, "99"),
            (AT_MOST, "50ms"),
            (AT_MOST, "NaN"),
            (AT_MOST, "0"),
        ] {
            let Description { figure, faults, .. } = describe(&[(key, text)], "", |_| ());
            assert!(
                figure.is_none()
                    && faults.concat().contains(&format!("{key} is \"{}\"", Text(text))),
                "{faults:?}"
            );
        }
    }

    #[test]
    fn the_nodes_own_addresses_are_not_fetched_unless_the_operator_says_that_pods_are_there() {
        let is_fetched = |address: &str, policy| {
            let description = describe(&[], policy, |it| it.pod.address = address.parse().ok());
            assert_eq!(description.figure.is_some(), description.faults.is_empty());
            description.figure.is_some()
        };
        for address in
            ["127.0.0.1", "::1", "::ffff:127.0.0.1", "169.254.1.1", "fe80::1", "0.0.0.0", "::"]
        {
            assert!(!is_fetched(address, ""), "{address}");
        }
        let policy = "networks = ['127.0.0.0/8']";
        assert!(is_fetched("127.0.0.2", policy) && !is_fetched("10.244.1.7", policy));
        let on_host = describe(&[], "", |it| it.pod.is_on_host_network = true);
        assert!(on_host.figure.is_none() && on_host.faults[0].contains("hostNetwork"));
    }

    #[test]
    fn a_budget_is_kept_within_the_operators_bounds() {
        let granted = ["0.1", "0.001", "0.9", "5%"].map(|text| {
            let description = describe(&[(BUDGET, text)], "", |_| ());
            (description.budget, description.faults.len())
        });
        assert_eq!(granted, [(Some(0.1), 0), (Some(0.02), 1), (Some(0.5), 1), (None, 1)]);
    }

    #[test]
    fn a_pod_that_may_not_ask_or_misspells_is_told() {
        let asking = [(BUDGET, "0.1")];
        for description in [
            describe(&asking, "namespaces = ['prod-*']", |_| ()),
            describe(&asking, "", |it| it.executor.class = Class::Revocable),
            describe(&asking, "", |it| it.pod.is_bystander = true),
        ] {
            assert_eq!(
                (description.budget, description.figure, description.faults.len()),
                (None, None, 1)
            );
        }
        let misspelt = describe(&[("slackwater/budgit", "0.1")], "", |_| ());
        assert!(misspelt.figure.is_some() && misspelt.faults[0].contains(BUDGET), "{misspelt:?}");
    }
}
