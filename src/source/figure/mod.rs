//! Applications' own figures. Each is fetched by a task of its own, so a slow one delays nothing.

mod age;
mod fetch;
mod prometheus;
mod settings;

use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior};
use tracing::{info, warn};

use self::fetch::Fetcher;
pub(crate) use self::prometheus::Reducer;
pub(crate) use self::settings::FigureSettings;
use super::cgroups::Glob;
use crate::model::{Figure, Sample, Slot, Text};

struct Feed {
    name: Arc<str>,
    executor: Glob,
    latest: watch::Receiver<f64>,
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
            started.feeds.push(Feed {
                name: name.as_str().into(),
                executor: settings.executor.clone(),
                latest,
                said_unmatched: false,
            });
            started.tasks.spawn(poll(name.clone(), settings.clone(), sender));
        }
        started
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

async fn poll(name: String, settings: FigureSettings, latest: watch::Sender<f64>) {
    let mut ticks = tokio::time::interval(settings.interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut reducer, began, mut is_failing) = (Reducer::default(), Instant::now(), false);
    let mut fetcher = Fetcher::default();
    loop {
        ticks.tick().await;
        let value = fetcher.text(&settings).await.and_then(|text| match &settings.metric {
            Some(metric) => reducer.reduce(&text, metric, &settings, began.elapsed().as_secs_f64()),
            None => fetch::lone_number(&text),
        });
        match (&value, std::mem::replace(&mut is_failing, value.is_err())) {
            (Err(cause), false) => {
                warn!("figure {name} has no value: {}: {}", Text(&settings.origin()), Text(cause))
            }
            (Ok(_), true) => info!("figure {name} can be read again"),
            _ => {}
        }
        if let Some(value) = value.ok().flatten().filter(|value| value.is_finite()) {
            latest.send_replace(value);
        }
    }
}
