//! What the demo prints. JSON has every event; text has those that matter, under headings.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::json;

use super::meter::AgentTick;
use crate::cli::Output;
use crate::cli::shared_output::SharedOutput;
use crate::cluster::framework::Subscription::Subscribed;
use crate::cluster::framework::{Stamped, elastic, jobs};
use crate::model::{Action, Event, Status, Time};
use crate::sink::{News, describe};

/// Each opens when what it tells of is first seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Chapter {
    ProductionStarts,
    SlackIsFound,
    BatchMovesIn,
    SlowdownIsMeasured,
    LoadRises,
    BatchIsRestrained,
    BatchIsPreempted,
    ProductionRecovers,
    LoadFalls,
    BatchFinishes,
}

impl Chapter {
    fn title(self) -> &'static str {
        match self {
            Self::ProductionStarts => "Production takes every CPU, and leaves most of it idle",
            Self::SlackIsFound => "Slack is found",
            Self::BatchMovesIn => "Batch work moves in",
            Self::SlowdownIsMeasured => "A brief pause measures what that costs production",
            Self::LoadRises => "Production's load rises",
            Self::BatchIsRestrained => "Batch work is restrained",
            Self::BatchIsPreempted => "The load lasts, so batch work is preempted",
            Self::ProductionRecovers => "Production recovers",
            Self::LoadFalls => "The load passes, and batch work comes back",
            Self::BatchFinishes => "The batch work finishes",
        }
    }
}

/// An event, and who it is from.
#[derive(Serialize)]
struct Sourced<'a, E> {
    #[serde(flatten)]
    event: E,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    framework: Option<&'a str>,
}

pub(super) struct Timeline {
    pub(super) out: SharedOutput,
    started: Time,
    /// When each chapter opened.
    opened: BTreeMap<Chapter, Time>,
    /// The last estimate told of each agent, in tenths of a CPU.
    slack: BTreeMap<String, u64>,
    /// Each agent's detectors that have reported, and its corrections. A pause makes a limit come again.
    told: BTreeSet<(String, String)>,
    news: News,
    framework_ids: Vec<String>,
}

impl Timeline {
    pub(super) fn new(out: SharedOutput, started: Time) -> Self {
        let (opened, slack, told, news, framework_ids) = Default::default();
        Self { out, started, opened, slack, told, news, framework_ids }
    }

    pub(super) fn opened(&self, chapter: Chapter) -> Option<Time> {
        self.opened.get(&chapter).copied()
    }

    /// Does nothing the second time.
    pub(super) fn open(&mut self, chapter: Chapter, time: Time) {
        if self.opened(chapter).is_none() {
            self.opened.insert(chapter, time);
            let event = json!({"event": "chapter", "time": time, "chapter": chapter, "title": chapter.title()});
            self.out.say(format_args!("\n{}", chapter.title()), &event);
        }
    }

    pub(super) fn print(
        &mut self,
        time: Time,
        who: &str,
        text: Option<String>,
        event: &impl Serialize,
    ) {
        if text.is_none() && self.out.form == Output::Text {
            return;
        }
        // The ids are long, and there are only two frameworks.
        let text = text.unwrap_or_default().replace(".localhost", "");
        let text =
            self.framework_ids.iter().fold(text, |text, id| text.replace(&format!(" ({id})"), ""));
        let who = who.trim_end_matches(".localhost");
        self.out
            .say(format_args!("{:6.1}s  {who:<8} {text}", time.secs_since(self.started)), event);
    }

    pub(super) fn pipeline(&mut self, tick: &AgentTick) {
        for line in &tick.events {
            let is_news = self.follow(tick, &line.body);
            let (label, text) = describe(&line.body, false);
            let event = Sourced { event: line, agent: Some(&tick.agent), framework: None };
            self.print(tick.time, &tick.agent, is_news.then(|| format!("{label}: {text}")), &event);
        }
    }

    /// Returns whether the event is worth a line of text.
    fn follow(&mut self, tick: &AgentTick, event: &Event) -> bool {
        match event {
            Event::Estimate { cpus } if self.opened(Chapter::ProductionStarts).is_some() => {
                let tenths = (cpus.0 * 10.0) as u64;
                let known = self.slack.entry(tick.agent.clone()).or_default();
                // Only its coming and going, since it wavers as tasks start.
                let is_news = if *known == 0 { tenths >= 2 } else { cpus.0 == 0.0 };
                if is_news {
                    *known = tenths;
                    self.open(Chapter::SlackIsFound, tick.time);
                }
                is_news
            }
            Event::Contention(report) => {
                self.told.insert((tick.agent.clone(), report.evidence.detector.to_string()))
            }
            Event::Slowdown(_) => {
                self.open(Chapter::SlowdownIsMeasured, tick.time);
                self.news.admits(event)
            }
            Event::Correction(correction) if !correction.probe => {
                if correction.action == Action::Kill {
                    self.open(Chapter::BatchIsPreempted, tick.time);
                } else if correction.action.is_limit() {
                    self.open(Chapter::BatchIsRestrained, tick.time);
                }
                let what = format!("{} {}", correction.action.verb(), correction.target);
                self.told.insert((tick.agent.clone(), what))
            }
            Event::Outcome(outcome) => outcome.status == Status::Failed,
            Event::Notice(_) => true,
            _ => false,
        }
    }

    pub(super) fn job(&mut self, event: &Stamped<jobs::Event>) {
        use jobs::Event::*;
        let is_news = !matches!(
            event.event,
            Subscription(Subscribed { .. }) | Launched { .. } | Unplaced { .. }
        );
        let mut text = event.to_string();
        match &event.event {
            Subscription(Subscribed { framework_id, .. }) => {
                self.framework_ids.push(framework_id.clone())
            }
            Running(_) if self.opened(Chapter::SlackIsFound).is_some() => {
                self.open(Chapter::BatchMovesIn, event.time)
            }
            // The agent's line has just given the reason.
            Preempted(interruption) => {
                text = format!("{} was preempted, and is queued again", interruption.run)
            }
            Finished(_) if self.opened(Chapter::LoadFalls).is_some() => {
                self.open(Chapter::BatchFinishes, event.time)
            }
            _ => {}
        }
        let sourced = Sourced { event, agent: None, framework: Some("jobs") };
        self.print(event.time, "jobs", is_news.then_some(text), &sourced);
    }

    pub(super) fn guest(&mut self, event: &Stamped<elastic::Event>) {
        use elastic::Event::*;
        let is_news = !matches!(
            event.event,
            Subscription(Subscribed { .. })
                | Unplaced { .. }
                | NodeLaunched { .. }
                | NodeLeft { .. }
                | Capacity { .. }
                | ContainerLaunched { .. }
        );
        let mut text = event.to_string();
        match &event.event {
            Subscription(Subscribed { framework_id, .. }) => {
                self.framework_ids.push(framework_id.clone())
            }
            NodeJoined { .. } => self.open(Chapter::BatchMovesIn, event.time),
            ContainerPreempted { container, node, .. } => {
                text =
                    format!("container {container} on {node} was preempted, and is queued again");
            }
            ContainerFinished { .. } if self.opened(Chapter::LoadFalls).is_some() => {
                self.open(Chapter::BatchFinishes, event.time)
            }
            _ => {}
        }
        let sourced = Sourced { event, agent: None, framework: Some("queue") };
        self.print(event.time, "queue", is_news.then_some(text), &sourced);
    }
}
