//! Points, and InfluxDB's line protocol.

use std::fmt::{self, Write};

use crate::model::{Class, Correction, ExecutorId, Slowdown, Text, Time, plain_zero};
use crate::sink::snapshot::{Measured, Snapshot};

/// One value of one series.
pub(super) struct Point<'a> {
    /// A signal's name, which the config has kept to characters that need no escape.
    series: &'a str,
    executor: Option<(&'a ExecutorId, Class)>,
    value: f64,
    time: Time,
}

/// The values that were measured after `since`, each at its own time.
pub(super) fn points(snapshot: &Snapshot, since: Time) -> impl Iterator<Item = Point<'_>> {
    fn point<'a>(it: &'a Measured, executor: Option<(&'a ExecutorId, Class)>) -> Point<'a> {
        Point { series: &it.name, executor, value: it.value, time: it.time }
    }
    let slack = snapshot.estimate.map(|cpus| Point {
        series: "slack_resources",
        executor: None,
        value: cpus.0,
        time: snapshot.time,
    });
    let of_executors = snapshot.executors.iter().flat_map(|it| {
        it.signals.iter().chain(&it.counts).map(|one| point(one, Some((&it.id, it.class))))
    });
    let measured =
        snapshot.executors.iter().filter_map(|it| Some((it, it.slowdown.as_ref()?.as_ref().ok()?)));
    let slowdowns = measured.flat_map(|(it, Slowdown { loss, budget, .. })| {
        let (executor, time) = (Some((&it.id, it.class)), snapshot.time);
        [
            ("slowdown_ratio", loss.value),
            ("slowdown_low_ratio", loss.low),
            ("slowdown_high_ratio", loss.high),
            ("slowdown_budget_ratio", *budget),
        ]
        .map(|(series, value)| Point { series, executor, value, time })
    });
    (slack.into_iter().chain(snapshot.node.iter().map(|one| point(one, None))).chain(of_executors))
        .chain(slowdowns)
        .filter(move |point| point.time > since && point.value.is_finite())
}

impl Point<'_> {
    pub(super) fn line(&self, node: &str) -> String {
        let Self { series, executor, value, time } = *self;
        let class = Tag("class", executor.map_or("", |(_, class)| class.name()));
        let place = place(executor.map(|(id, _)| id), node);
        format!("{series}{class}{place} value={} {}\n", plain_zero(value), nanoseconds(time))
    }
}

/// A correction, and when it was made.
pub(super) struct Decision {
    pub(super) correction: Correction,
    pub(super) time: Time,
    pub(super) is_enforcing: bool,
}

impl Decision {
    pub(super) fn line(&self, node: &str) -> String {
        let Correction { action, target, reason, .. } = &self.correction;
        let cpus =
            action.cpus().map(|cpus| format!(",cpus={}", plain_zero(cpus.0))).unwrap_or_default();
        let reason = Text(reason).to_string().replace('\\', r"\\").replace('"', r#"\""#);
        format!(
            "correction{}{} enforcing={}{cpus},reason=\"{reason}\" {}\n",
            Tag("action", action.verb()),
            place(Some(target), node),
            self.is_enforcing,
            nanoseconds(self.time),
        )
    }
}

fn nanoseconds(time: Time) -> u128 {
    time.since(Time::default()).as_nanos()
}

/// Serenity's tags.
fn place(executor: Option<&ExecutorId>, node: &str) -> String {
    let id = Tag("executorId", executor.map_or("", ExecutorId::executor_id));
    let framework = executor.and_then(ExecutorId::framework_id).unwrap_or_default();
    format!("{id}{}{}", Tag("frameworkId", framework), Tag("node", node))
}

/// A key and its value. The protocol has no empty value, so such a tag is left out.
struct Tag<'a>(&'static str, &'a str);

impl fmt::Display for Tag<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.1.is_empty() {
            return Ok(());
        }
        write!(f, ",{}=", self.0)?;
        let value = Text(self.1).to_string();
        let mut characters = value.chars().peekable();
        while let Some(character) = characters.next() {
            match character {
                ',' | '=' | ' ' => write!(f, "\\{character}")?,
                // A tag has no escape for a backslash, and this one could swallow a delimiter.
                '\\' if !characters.peek().is_some_and(char::is_ascii_alphanumeric) => {
                    f.write_str(r"\x5c")?
                }
                _ => f.write_char(character)?,
            }
        }
        Ok(())
    }
}
