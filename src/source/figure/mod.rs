//! Applications' own figures. Each is fetched by a task of its own, so a slow one delays nothing.

mod age;
mod counters;
mod fetch;
mod pod;
mod prometheus;
mod quantile;
mod reducer;
mod settings;

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;
use tracing::{info, warn};

use self::fetch::Fetcher;
pub(crate) use self::pod::{PodFeed, PodFigure, Target};
pub(crate) use self::reducer::Reducer;
pub(crate) use self::settings::{FigureSettings, Labels};
use crate::model::{Figure, Glob, Sample, Slot, Text};

struct Feed {
    name: Arc<str>,
    executor: Glob,
    latest: watch::Receiver<f64>,
    /// Why the last read failed, if it did.
    fault: watch::Receiver<Option<String>>,
    said_unmatched: bool,
}

/// Dropping it stops the tasks.
#[derive(Default)]
pub(crate) struct Figures {
    feeds: Vec<Feed>,
    tasks: JoinSet<()>,
}

impl Figures {
    /// Needs a tokio runtime.
    pub(crate) fn start(figures: &[(String, FigureSettings)]) -> Self {
        let mut started = Self::default();
        for (name, settings) in figures {
            let (sender, latest) = watch::channel(f64::NAN);
            let (fault_sender, fault) = watch::channel(None);
            started.feeds.push(Feed {
                name: name.as_str().into(),
                executor: settings.executor.clone(),
                latest,
                fault,
                said_unmatched: false,
            });
            started.tasks.spawn(poll(
                name.clone(),
                settings.clone(),
                (Fetcher::default(), Reducer::default()),
                sender,
                fault_sender,
            ));
        }
        started
    }

    /// What keeps a figure from having values, if that is known.
    pub(crate) fn fault(&self, name: &str) -> Option<String> {
        let feed = self.feeds.iter().find(|feed| *feed.name == *name)?;
        let unmatched = || format!("no production executor matches {}", feed.executor);
        feed.fault.borrow().clone().or_else(|| feed.said_unmatched.then(unmatched))
    }

    /// Adds the values that have come since the last sample, for the given production executors.
    pub(crate) fn add_to<'a, I: Iterator<Item = (&'a str, Slot)>>(
        &mut self,
        sample: &mut Sample,
        executors: impl Fn() -> I,
    ) {
        for feed in self.feeds.iter_mut().filter(|feed| feed.latest.has_changed().unwrap_or(false))
        {
            let value = *feed.latest.borrow_and_update();
            let mut described = executors().filter(|(id, _)| feed.executor.matches(id)).peekable();
            let is_unmatched = described.peek().is_none();
            if is_unmatched && !feed.said_unmatched {
                warn!(
                    "figure {} protects nobody: no production executor matches {}",
                    feed.name, feed.executor
                );
            }
            feed.said_unmatched = is_unmatched;
            sample.figures.extend(
                described.map(|(_, slot)| Figure::new(slot, Arc::clone(&feed.name), value)),
            );
        }
    }
}

async fn poll(
    name: String,
    settings: FigureSettings,
    (mut fetcher, mut reducer): (Fetcher, Reducer),
    latest: watch::Sender<f64>,
    fault: watch::Sender<Option<String>>,
) {
    let mut ticks = tokio::time::interval(settings.interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let began = Instant::now();
    loop {
        ticks.tick().await;
        let value =
            fetcher.text(&settings, began).await.and_then(|(text, made)| match &settings.metric {
                Some(metric) => reducer.reduce(&text, metric, &settings, made),
                None => fetch::lone_number(&text),
            });
        let cause = value.as_ref().err().map(|cause| format!("{}: {cause}", settings.origin()));
        match (fault.send_replace(cause.clone()), cause) {
            (None, Some(cause)) => warn!("figure {name} has no value: {}", Text(&cause)),
            (Some(_), None) => info!("figure {name} can be read again"),
            _ => {}
        }
        if let Some(value) = value.ok().flatten().filter(|value| value.is_finite()) {
            latest.send_replace(value);
        }
    }
}
