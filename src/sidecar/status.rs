//! What `status` shows.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde_json::{Value, json};

use super::ManagedNode;
use crate::model::{Event, Sample, Time};
use crate::pipeline::{FigureState, Mode, Pipeline, Tick};
use crate::sink::enforce::Enforcement;
use crate::sink::snapshot::{Latest, Measured, Snapshot};
use crate::sink::{News, SlowdownStatus, Stamped, clock, describe_news};
use crate::source::figure::Figures;
use crate::trace::ConfigText;

const RECENT: usize = 50;

/// The latest decisions and values.
#[derive(Default)]
pub(super) struct History {
    recent: VecDeque<Stamped<Event>>,
    started: Option<Time>,
    latest: Latest,
    news: News,
}

impl History {
    pub(super) fn note(&mut self, sample: &Sample, tick: &Tick<'_>) {
        self.latest.note(sample, tick);
        self.started.get_or_insert(tick.time());
        let is_decision = |event: &&Event| {
            matches!(
                event,
                Event::Attribution(_)
                    | Event::Correction(_)
                    | Event::Outcome(_)
                    | Event::Verdict(_)
                    | Event::Slowdown(_)
                    | Event::Notice(_)
            )
        };
        for event in tick.events().iter().filter(|it| self.news.admits(it)).filter(is_decision) {
            if self.recent.len() == RECENT {
                self.recent.pop_front();
            }
            self.recent.push_back(Stamped::new(event.name(), tick, event.clone()));
        }
    }

    pub(super) fn status(
        &mut self,
        pipeline: &Pipeline,
        figures: &Figures,
        config: &ConfigText,
        node: &mut impl ManagedNode,
    ) -> Status {
        let enforcement = node.enforcer().map(|enforcer| enforcer.status());
        let mut snapshot = self.latest.snapshot(&pipeline.last_tick());
        snapshot.api = node.api_health();
        for figure in &mut snapshot.figures {
            figure.fault = figures.fault(&figure.name);
            // Its next value need not be overdue for us to know that it is not coming.
            if figure.fault.is_some() {
                figure.state = FigureState::Broken;
            }
        }
        Status {
            snapshot: snapshot.into(),
            mode: pipeline.last_tick().mode(enforcement.is_some()),
            is_paused: pipeline.switches().paused,
            enforcement: enforcement.unwrap_or_default(),
            started: self.started,
            config: config.name.clone(),
            valves: pipeline.valve_positions().map(|(name, open)| (name.into(), open)).collect(),
            recent: self.recent.clone(),
        }
    }
}

/// A plain copy, which the loop can leave to another thread to write out.
pub(super) struct Status {
    pub(super) snapshot: Arc<Snapshot>,
    pub(super) mode: Mode,
    pub(super) is_paused: bool,
    pub(super) enforcement: Enforcement,
    started: Option<Time>,
    config: String,
    valves: BTreeMap<String, bool>,
    recent: VecDeque<Stamped<Event>>,
}

impl Status {
    pub(super) fn json(&self) -> Value {
        let by_name = |signals: &[Measured]| -> Value {
            signals.iter().map(|signal| (&*signal.name, signal.value)).collect()
        };
        let executors = self.snapshot.executors.iter().map(|it| {
            json!({
                "executor": it.id,
                "class": it.class,
                "state": it.state,
                "failed": it.has_failed,
                "probed": it.before_probe.is_some(),
                "slowdown": it.slowdown.clone().map(SlowdownStatus::from),
                "signals": by_name(&it.signals),
            })
        });
        let figures = self.snapshot.figures.iter().map(|it| {
            json!({"name": it.name, "state": it.state, "last_value": it.last_value, "cause": it.fault})
        });
        let recent = self.recent.iter().map(|line| {
            let (label, text) = describe_news(&line.body, self.mode == Mode::Observing);
            let mut decision = json!(line);
            decision["text"] = format!("{}  {label:<14} {text}", clock(line.time)).into();
            decision
        });
        json!({
            "event": "status",
            "index": self.snapshot.index,
            "time": self.snapshot.time,
            "started": self.started,
            "pid": std::process::id(),
            "config": self.config,
            "enforcing": self.mode == Mode::Enforcing,
            "measuring": self.mode == Mode::Measuring,
            "paused": self.is_paused,
            "valves": self.valves,
            "estimate": self.snapshot.estimate,
            "node": by_name(&self.snapshot.node),
            "executors": executors.collect::<Vec<_>>(),
            "figures": figures.collect::<Vec<_>>(),
            "limits": self.enforcement.limits,
            "counts": self.enforcement.counts,
            "recent": recent.collect::<Vec<_>>(),
        })
    }
}
