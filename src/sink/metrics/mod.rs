//! The sidecar's metrics, as Prometheus text.
//!
//! Each page is made from a snapshot, so an executor's series go when it does.

mod totals;
mod work;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
pub(crate) use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram};
use prometheus_client::registry::Registry;

pub(crate) use self::totals::Totals;
pub(crate) use self::work::{WorkMeter, WorkTotals};
use super::influx::Delivery;
use super::json::json_name;
use super::snapshot::{CPU_TIME, ExecutorSnapshot, Snapshot};
use crate::model::{Class, ExecutorId, Slowdown, State, Text, plain_zero};
use crate::pipeline::{FigureState, Mode};

type Labels<'a> = Vec<(&'static str, &'a str)>;

#[derive(Clone, Debug)]
pub(crate) struct Metrics {
    pub(crate) snapshot: Arc<Snapshot>,
    pub(crate) totals: Totals,
    pub(crate) work: WorkTotals,
    pub(crate) is_healthy: bool,
    pub(crate) mode: Mode,
    pub(crate) is_paused: bool,
    pub(crate) is_refused: bool,
    pub(crate) limits: usize,
    /// By the sink's name.
    pub(crate) sinks: Vec<(String, Delivery)>,
}

impl Metrics {
    pub(crate) fn into_page(self) -> String {
        let (mut registry, mut page) = (Registry::with_prefix("slackwater"), String::new());
        registry.register_collector(Box::new(self));
        // Writing to a string cannot fail.
        let _ = prometheus_text::encode(&mut page, &registry);
        page
    }

    fn of_sidecar(&self, page: &mut Page<'_>) -> fmt::Result {
        let version = vec![("version", env!("CARGO_PKG_VERSION"))];
        page.family(Gauge, "build_info", "Always 1.", [(version, 1.0)])?;
        let mut flag =
            |name, help, value| page.family(Gauge, name, help, [(vec![], f64::from(value))]);
        flag("healthy", "1 if the control loop has taken a sample lately.", self.is_healthy)?;
        let help = "1 if corrections are carried out, 0 if it only observes or measures.";
        flag("enforcing", help, self.mode == Mode::Enforcing)?;
        flag("measuring", "1 if it makes audits and nothing else.", self.mode == Mode::Measuring)?;
        flag("paused", "1 while an operator has paused corrections.", self.is_paused)?;
        let help = "1 while the config or the mode that was last asked for is refused.";
        flag("config_refused", help, self.is_refused)?;
        page.family(Gauge, "limits", "Limits in force.", [(vec![], self.limits as f64)])?;
        let is_up = self.snapshot.api.map(|api| (vec![], f64::from(api.is_up)));
        page.family(Gauge, "api_server_up", "1 while the API server tells of the pods.", is_up)?;
        let age = self.snapshot.api.and_then(|api| Some((vec![], api.list_age?.as_secs_f64())));
        page.family(Gauge, "pod_list_age_seconds", "For how long it has not.", age)?;
        let Totals { samples, busy, buckets, .. } = &self.totals;
        let help = "Time taken to read a sample, decide and act.";
        page.0
            .encode_descriptor("sample_duration_seconds", help, None, Histogram)?
            .encode_histogram::<NoLabelSet>(busy.as_secs_f64(), *samples, buckets, None)?;
        let points = self.sinks.iter().flat_map(|(sink, delivery)| {
            [("written", delivery.written), ("dropped", delivery.dropped)]
                .map(|(result, count)| (vec![("sink", &**sink), ("result", result)], count as f64))
        });
        page.family(Counter, "sink_points", "Points that a sink wrote, or dropped.", points)
    }

    fn of_events(&self, page: &mut Page<'_>) -> fmt::Result {
        fn by<'a>(
            label: &'static str,
            counts: &'a BTreeMap<impl AsRef<str>, u64>,
        ) -> impl Iterator<Item = (Labels<'a>, f64)> {
            counts.iter().map(move |(key, count)| (vec![(label, key.as_ref())], *count as f64))
        }
        fn by_result<'a>(
            counts: &'a BTreeMap<(&'static str, String), u64>,
        ) -> impl Iterator<Item = (Labels<'a>, f64)> {
            counts.iter().map(|((action, status), count)| {
                (vec![("action", *action), ("status", &**status)], *count as f64)
            })
        }
        let Totals { contentions, corrections, outcomes, probes, verdicts, notices, .. } =
            &self.totals;
        let help = "Reports of harm. A detector repeats its report while the harm lasts.";
        page.family(Counter, "contentions", help, by("detector", contentions))?;
        let help = "Steps in finding out who causes harm.";
        page.family(Counter, "attributions", help, by("finding", &self.totals.attributions))?;
        let help = "Decisions, whether or not they were carried out.";
        page.family(Counter, "corrections", help, by("action", corrections))?;
        let help = "What became of corrections on the host.";
        page.family(Counter, "outcomes", help, by_result(outcomes))?;
        let help = "What became of the brief pauses that only measure, and of their ends.";
        page.family(Counter, "probes", help, by_result(probes))?;
        page.family(Counter, "verdicts", "Whether corrections helped.", by("helped", verdicts))?;
        page.family(Counter, "notices", "Other changes of state.", by("kind", notices))
    }

    fn of_node(&self, page: &mut Page<'_>) -> fmt::Result {
        let Snapshot { estimate, memory_estimate, node, executors, figures, .. } = &*self.snapshot;
        let slack = estimate.map(|cpus| (vec![], cpus.0));
        page.family(Gauge, "slack_cpus", "CPUs on offer to further revocable work.", slack)?;
        let slack = memory_estimate.map(|bytes| (vec![], bytes.0 as f64));
        page.family(Gauge, "slack_bytes", "Memory on offer to further revocable work.", slack)?;
        let WorkTotals { gained, lost } = self.work;
        let help = "CPU time that revocable work has used.";
        page.family(Counter, "revocable_cpu_seconds", help, [(vec![], gained)])?;
        let help = "CPU time that revocable work had used when it was killed.";
        page.family(Counter, "lost_cpu_seconds", help, [(vec![], lost)])?;
        let signals = node.iter().map(|signal| (vec![("signal", &*signal.name)], signal.value));
        page.family(Gauge, "node_signal", "The latest value of a signal of the node.", signals)?;
        let is_up = |state| f64::from(state == FigureState::Working);
        let figures = figures.iter().map(|it| (vec![("figure", &*it.name)], is_up(it.state)));
        page.family(Gauge, "figure_up", "1 while an application's figure has values.", figures)?;
        let counts = [Class::Production, Class::Revocable, Class::Unmarked].map(|class| {
            let count = executors.iter().filter(|executor| executor.class == class).count();
            (vec![("class", class.name())], count as f64)
        });
        page.family(Gauge, "executors", "Executors that are watched.", counts)
    }

    fn of_executors(&self, page: &mut Page<'_>) -> fmt::Result {
        // Two containers can share a name for a moment, and two series must not. The newer counts.
        let shown =
            |id: &ExecutorId| (id.framework_id().map(label_value), label_value(id.executor_id()));
        let by_id: BTreeMap<_, _> =
            self.snapshot.executors.iter().map(|it| (shown(&it.id), it)).collect();
        let all = || by_id.values().copied();
        let revocable = || all().filter(|it| it.class == Class::Revocable);

        let cpu_time = all().filter_map(|it| {
            Some((labels(it, None), it.counts.iter().find(|count| &*count.name == CPU_TIME)?.value))
        });
        page.family(Counter, "executor_cpu_seconds", "CPU time that it has used.", cpu_time)?;
        let signals = all().flat_map(|it| {
            it.signals.iter().map(|one| (labels(it, Some(("signal", &one.name))), one.value))
        });
        page.family(Gauge, "executor_signal", "The latest value of one of its signals.", signals)?;
        let harm = all().filter(|it| it.class != Class::Revocable);
        let harm = harm.map(|it| (labels(it, None), it.contentions as f64));
        page.family(Counter, "executor_contentions", "Reports of harm to it.", harm)?;
        // A scrape that falls within a probe would show it for a whole interval.
        let state = |it: &ExecutorSnapshot| State {
            limit: it.before_probe.unwrap_or(it.state.limit),
            ..it.state
        };
        let states = revocable().flat_map(|it| {
            state(it)
                .flags()
                .map(move |(state, holds)| (labels(it, Some(("state", state))), f64::from(holds)))
        });
        page.family(Gauge, "executor_state", "1 if the policy wants it in this state.", states)?;
        let throttles = revocable()
            .filter_map(|it| Some((labels(it, None), state(it).limit.action().cpus()?.0)));
        page.family(Gauge, "executor_throttle_cpus", "Its cap, while it is throttled.", throttles)?;
        of_slowdowns(page, &Vec::from_iter(all()))
    }
}

fn of_slowdowns(page: &mut Page<'_>, executors: &[&ExecutorSnapshot]) -> fmt::Result {
    let all = || executors.iter().filter_map(|it| Some((*it, it.slowdown.as_ref()?)));
    let mut gauge = |name, help, value: fn(&Slowdown) -> f64| {
        let series = all().filter_map(|(it, slowdown)| {
            let slowdown = slowdown.as_ref().ok()?;
            Some((labels(it, Some(("signal", &slowdown.signal))), value(slowdown)))
        });
        page.family(Gauge, name, help, series)
    };
    let help = "The share of its speed that it is losing to revocable work.";
    gauge("executor_slowdown_ratio", help, |it| it.loss.value)?;
    gauge("executor_slowdown_low_ratio", "The lower end of its 95% interval.", |it| it.loss.low)?;
    gauge("executor_slowdown_high_ratio", "The upper end of its 95% interval.", |it| it.loss.high)?;
    gauge("executor_slowdown_budget_ratio", "The most that it may lose.", |it| it.budget)?;
    let help = "1 if it meets its own target with no limit, so that its budget is not enforced.";
    gauge("executor_meets_target", help, |it| it.meets_target.into())?;
    let reasons = all().filter_map(|(it, why)| Some((it, json_name(why.as_ref().err()?))));
    let reasons = Vec::from_iter(reasons);
    let series = reasons.iter().map(|(it, why)| (labels(it, Some(("reason", why))), 1.0));
    page.family(
        Gauge,
        "executor_unmeasured",
        "1, with the reason, while it has no slowdown.",
        series,
    )
}

impl Collector for Metrics {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let page = &mut Page(encoder);
        self.of_sidecar(page)?;
        self.of_events(page)?;
        self.of_node(page)?;
        self.of_executors(page)
    }
}

fn labels<'a>(of: &'a ExecutorSnapshot, more: Option<(&'static str, &'a str)>) -> Labels<'a> {
    let framework = of.id.framework_id().map(|id| ("framework", id));
    let own = [("executor", of.id.executor_id()), ("class", of.class.name())];
    framework.into_iter().chain(own).chain(more).collect()
}

/// The format has an escape for a line feed, and for no other control character.
fn label_value(text: &str) -> String {
    Text(text).lines("\n")
}

struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    fn family<'a>(
        &mut self,
        kind: MetricType,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels<'a>, f64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        series.into_iter().try_for_each(|(labels, value)| {
            let labels =
                Vec::from_iter(labels.into_iter().map(|(key, text)| (key, label_value(text))));
            let value = plain_zero(value);
            let mut one = family.encode_family(&labels)?;
            match kind {
                Counter => one.encode_counter::<NoLabelSet, _, f64>(&value, None),
                _ => one.encode_gauge(&value),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Arrival, Executor, Figure, Slot};
    use crate::sink::snapshot::testing::{Node, slowed};

    fn page(name: &str) -> String {
        let mut node = Node::with(name);
        node.step(3.0, Some(64));
        page_of(node.snapshot())
    }

    fn page_of(snapshot: Snapshot) -> String {
        let metrics = Metrics {
            snapshot: snapshot.into(),
            totals: Totals::default(),
            work: WorkTotals::default(),
            is_healthy: true,
            mode: Mode::Observing,
            is_paused: false,
            is_refused: false,
            limits: 0,
            sinks: Vec::new(),
        };
        metrics.into_page()
    }

    #[test]
    fn an_executors_name_stays_within_its_label() {
        let wanted = r#"slackwater_executor_cpu_seconds_total{executor="a\"} 1\n\\x2d",class="production"} 1.5"#;
        let page = page("a\"} 1\n\\x2d");
        assert!(page.lines().any(|line| line == wanted), "{page}");
    }

    #[test]
    fn control_characters_are_spelled_out_and_make_no_two_series_alike() {
        let mut node = Node::with("a\x1b[2J\r\u{9b}");
        let twin = Executor::new(ExecutorId::new(None, r"a\u{1b}[2J\r\u{9b}"), Class::Production);
        node.next.arrivals.push(Arrival::new(Slot(1), twin));
        node.step(3.0, None);
        let page = page_of(node.snapshot());
        assert!(!page.contains(|c: char| c.is_control() && c != '\n'), "{page:?}");
        let wanted = r#"slackwater_executor_contentions_total{executor="a\\u{1b}[2J\\r\\u{9b}","#;
        assert_eq!(page.matches(wanted).count(), 1, "{page}");
    }

    #[test]
    fn a_figure_is_up_only_while_it_has_values_and_zero_has_no_sign() {
        let mut node = Node::with("web");
        let mut page_at = |second, value: Option<f64>| {
            node.next.figures.extend(value.map(|value| Figure::new(Slot(0), "p99", value)));
            node.step(second, None);
            page_of(node.snapshot())
        };
        let up = |page: &str| {
            let series = "slackwater_figure_up{figure=\"p99\"} ";
            page.lines().find_map(|it| it.strip_prefix(series)).unwrap().parse::<f64>().unwrap()
        };
        let pages = [(0.0, None), (1.0, Some(-0.0)), (2.0, Some(-0.0)), (8.0, None)];
        let pages = pages.map(|(second, value)| page_at(second, value));
        assert_eq!(pages.each_ref().map(|page| up(page)), [0.0, 1.0, 1.0, 0.0]);
        assert!(pages[2].contains("signal=\"p99\"} 0"), "{}", pages[2]);
    }

    #[test]
    fn production_has_either_a_slowdown_or_a_reason() {
        let series = |page: String| -> Vec<String> {
            let lines = page.lines().filter_map(|line| line.strip_prefix("slackwater_executor_"));
            let is_meant = |line: &&str| line.starts_with("slowdown") || line.starts_with("unmeas");
            lines
                .filter(is_meant)
                .map(|it| it.replace(r#"executor="web",class="production","#, ""))
                .collect()
        };
        assert_eq!(series(page("web")), [r#"unmeasured{reason="no_experiment"} 1.0"#]);
        let wanted = [("", 0.25), ("_low", 0.125), ("_high", 0.5), ("_budget", 0.05)]
            .map(|(part, value)| format!("slowdown{part}_ratio{{signal=\"ipc\"}} {value}"));
        assert_eq!(series(page_of(slowed())), wanted);
    }

    #[test]
    fn a_notice_that_has_never_come_is_counted_as_zero() {
        assert!(page("web").contains("slackwater_notices_total{kind=\"unrelieved\"} 0"));
    }

    #[test]
    fn the_guide_lists_every_metric_and_no_other() {
        let (page, guide) = (page("web"), include_str!("../../../docs/monitoring.md"));
        let served =
            page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
        let listed = guide.lines().filter(|line| line.starts_with("| `slackwater_"));
        let listed = listed.filter_map(|line| line.split('`').nth(1));
        assert_eq!(listed.collect::<Vec<_>>(), served.collect::<Vec<_>>());
    }
}
