//! What `status` shows.

use std::collections::VecDeque;

use serde_json::{Value, json};

use super::Enforcement;
use crate::model::{Event, Time};
use crate::pipeline::{Pipeline, Tick};
use crate::sink::{ExecutorLine, Stamped, clock, describe};

const RECENT: usize = 50;

/// The latest decisions.
#[derive(Default)]
pub(super) struct History {
    recent: VecDeque<Stamped<Event>>,
    started: Option<Time>,
}

impl History {
    pub(super) fn note(&mut self, tick: &Tick<'_>) {
        self.started.get_or_insert(tick.time());
        let is_decision = |event: &&Event| {
            matches!(
                event,
                Event::Correction(_) | Event::Outcome(_) | Event::Verdict(_) | Event::Notice(_)
            )
        };
        for event in tick.events().iter().filter(is_decision) {
            if self.recent.len() == RECENT {
                self.recent.pop_front();
            }
            self.recent.push_back(Stamped::new(event.name(), tick, event.clone()));
        }
    }

    pub(super) fn status(
        &self,
        pipeline: &Pipeline,
        config: &str,
        enforcement: Option<Enforcement>,
    ) -> Value {
        let tick = pipeline.last_tick();
        let is_enforcing = enforcement.is_some();
        let Enforcement { limits, counts } = enforcement.unwrap_or_default();
        let recent = self.recent.iter().map(|line| {
            let (label, text) = describe(&line.body, !is_enforcing);
            let mut decision = json!(line);
            decision["text"] = format!("{}  {label:<14} {text}", clock(line.time)).into();
            decision
        });
        json!({
            "event": "status",
            "index": tick.index(),
            "time": tick.time(),
            "started": self.started,
            "pid": std::process::id(),
            "config": config,
            "enforcing": is_enforcing,
            "paused": pipeline.switches().paused,
            "valves": pipeline.valve_positions().collect::<std::collections::BTreeMap<_, _>>(),
            "estimate": tick.estimate(),
            "node": tick.node_signals().collect::<std::collections::BTreeMap<_, _>>(),
            "executors": tick.executors().map(ExecutorLine::from).collect::<Vec<_>>(),
            "limits": limits,
            "counts": counts,
            "recent": recent.collect::<Vec<_>>(),
        })
    }
}
