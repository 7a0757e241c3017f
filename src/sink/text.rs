//! Events as a timeline for a person.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use super::news::News;
use super::slowdown::{SlowdownStatus, slowdown_of};
use super::{Sink, Tally};
use crate::model::{
    Action, Approx, Attribution, Class, Cpus, Event, Evidence, ExecutorId, Finding, Status, Text,
    Time, Unmeasured,
};
use crate::pipeline::Tick;

/// A contention that has not been reported for this long is taken to be over.
const QUIET: Duration = Duration::from_secs(3);
/// More arrivals than this in one sample are counted and not listed.
const MOST_ARRIVALS: usize = 12;
/// JSON output names more.
const MOST_SUSPECTS: usize = 3;
/// A change of the estimate by less than this share, and less than this many CPUs, is not shown.
const NOTABLE: f64 = 0.25;
/// How often it looks for production that has no slowdown, which takes a pass over all executors.
const REVIEW_EVERY: Duration = Duration::from_secs(10);
/// More executors than this that lack one for the same reason are counted and not named.
const MOST_UNMEASURED: usize = 3;

/// Reports of one contention, of which only the first was shown.
struct Run {
    evidence: Evidence,
    reports: u64,
    last_index: u64,
    last_time: Time,
}

/// Writes a line for each change: a lasting contention shows where it starts and where it ends.
/// Probes are announced once, and a slowdown shows when it has clearly changed.
pub struct TextSink<W> {
    out: W,
    is_dry_run: bool,
    with_ticks: bool,
    tally: Tally,
    runs: Vec<Run>,
    estimate: Option<Cpus>,
    news: News,
    reviewed: Option<Time>,
}

impl<W: Write> TextSink<W> {
    /// Writes to `out`, which should be buffered.
    pub fn new(out: W) -> Self {
        Self {
            out,
            is_dry_run: false,
            with_ticks: false,
            tally: Tally::default(),
            runs: Vec::new(),
            estimate: None,
            news: News::default(),
            reviewed: None,
        }
    }

    /// Words corrections as "would kill".
    #[must_use]
    pub fn dry_run(self, is_dry_run: bool) -> Self {
        Self { is_dry_run, ..self }
    }

    /// Closes each sample with a `tick` line.
    #[must_use]
    pub fn with_ticks(self, with_ticks: bool) -> Self {
        Self { with_ticks, ..self }
    }

    fn line(&mut self, tick: &Tick<'_>, label: &str, text: impl Display) -> io::Result<()> {
        let (time, index) = (clock(tick.time()), format!("#{}", tick.index()));
        writeln!(self.out, "{time} {index:>6}  {label:<14} {text}")
    }

    /// Whether the event says something that earlier lines have not.
    fn is_news(&mut self, tick: &Tick<'_>, event: &Event) -> bool {
        match event {
            Event::Contention(report) => {
                let (evidence, last_index, last_time) =
                    (&report.evidence, tick.index(), tick.time());
                let is_same = |run: &&mut Run| {
                    run.evidence.detector == evidence.detector
                        && run.evidence.victim == evidence.victim
                };
                if let Some(run) = self.runs.iter_mut().find(is_same) {
                    (run.reports, run.last_index, run.last_time) =
                        (run.reports + 1, last_index, last_time);
                    return false;
                }
                let evidence = evidence.clone();
                self.runs.push(Run { evidence, reports: 1, last_index, last_time });
                true
            }
            &Event::Estimate { cpus } => {
                let is_notable = |old: Cpus| {
                    (old.0 == 0.0) != (cpus.0 == 0.0)
                        || (old.0 - cpus.0).abs() >= NOTABLE * old.0.max(1.0)
                };
                let is_news = is_notable(self.estimate.unwrap_or_default());
                self.estimate = if is_news { Some(cpus) } else { self.estimate };
                is_news
            }
            _ => true,
        }
    }

    fn say_who_is_unmeasured(&mut self, tick: &Tick<'_>) -> io::Result<()> {
        if tick.time().since(*self.reviewed.get_or_insert(tick.time())) < REVIEW_EVERY {
            return Ok(());
        }
        self.reviewed = Some(tick.time());
        let mut unmeasured: Vec<(Unmeasured, &ExecutorId)> = (tick.executors())
            .filter_map(|view| Some((slowdown_of(view)?.err()?, &view.executor().id)))
            .filter(|(why, victim)| self.news.admits_absence(victim, *why))
            .collect();
        unmeasured.sort_by_key(|(why, _)| *why as u8);
        for alike in unmeasured.chunk_by(|a, b| a.0 == b.0) {
            let (why, count) = (alike[0].0, alike.len());
            let who = if count > MOST_UNMEASURED {
                format!("{count} production executors")
            } else {
                Vec::from_iter(alike.iter().map(|(_, victim)| victim.to_string())).join(", ")
            };
            self.line(tick, "not measured", format_args!("{who}: {why}"))?;
        }
        Ok(())
    }
}

impl<W: Write> Sink for TextSink<W> {
    fn emit(&mut self, tick: &Tick<'_>) -> io::Result<()> {
        self.tally.add(tick);
        let arrivals = tick.events().iter().filter_map(|event| match event {
            Event::Arrival(who) => Some(who.class),
            _ => None,
        });
        let count = arrivals.clone().count();
        let is_crowd = count > MOST_ARRIVALS;
        if is_crowd {
            let revocable = arrivals.filter(|class| *class == Class::Revocable).count();
            let text = format_args!("{count} executors, {revocable} of them revocable");
            self.line(tick, "arrived", text)?;
        }
        for event in tick.events() {
            let is_counted = is_crowd && matches!(event, Event::Arrival(_));
            if self.news.admits(event) && !is_counted && self.is_news(tick, event) {
                let (label, text) = describe_news(event, self.is_dry_run);
                self.line(tick, &label, text)?;
            }
        }
        self.say_who_is_unmeasured(tick)?;
        let ended: Vec<_> =
            self.runs.extract_if(.., |run| tick.time().since(run.last_time) >= QUIET).collect();
        for run in ended.into_iter().filter(|run| run.reports > 1) {
            let Run { evidence, reports, last_index, .. } = run;
            let text = format!(
                "{} was reported {reports} times, last at #{last_index}",
                evidence.subject()
            );
            self.line(tick, "quiet", format_args!("{text} [{}]", evidence.detector))?;
        }
        if self.with_ticks {
            self.line(tick, "tick", format_args!("{} executors", tick.executors().count()))?;
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    fn finish(&mut self) -> io::Result<()> {
        let Tally { samples, contentions, corrections, kills, probes } = self.tally;
        let count = |number: u64, noun: &str| {
            format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
        };
        let (samples, contentions) = (count(samples, "sample"), count(contentions, "contention"));
        let (corrections, kills) =
            (count(corrections - probes, "correction"), count(kills, "kill"));
        let probes = if probes > 0 { format!(", {}", count(probes, "probe")) } else { "".into() };
        writeln!(self.out, "{samples}, {contentions}, {corrections}, {kills}{probes}")?;
        self.flush()
    }
}

/// The time in UTC, or in bare seconds if no calendar has it.
pub(crate) fn clock(time: Time) -> String {
    const YEAR_9999: f64 = 253_402_214_400.0;
    if !(0.0..YEAR_9999).contains(&time.as_secs()) {
        return format!("{}s", time.as_secs());
    }
    humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + time.since(Time::default()))
        .to_string()
}

fn aimed(action: Action, target: impl Display) -> impl Display {
    fmt::from_fn(move |f| match action.amount() {
        Some(amount) => write!(f, "{target} {amount}"),
        None => write!(f, "{target}"),
    })
}

pub(crate) fn describe_attribution(attribution: &Attribution) -> (&'static str, String) {
    let Attribution { finding, suspects, reason, strategy, evidence } = attribution;
    let label = match finding {
        Finding::Unverified => "unverified",
        Finding::Probing => "probing",
        Finding::Guilty => "guilty",
        Finding::Nobody => "nobody guilty",
        Finding::Inconclusive => "inconclusive",
    };
    let ranked = fmt::from_fn(|f| {
        for (rank, suspect) in (1..).zip(suspects.iter().take(MOST_SUSPECTS)) {
            write!(f, "; suspect {rank} is {}, which {}", suspect.executor, suspect.reason)?;
        }
        Ok(())
    });
    let text = match (finding, suspects.first()) {
        (Finding::Guilty, Some(guilty)) => format!("{}: {evidence}; {reason}", guilty.executor),
        _ => format!("{evidence}; {reason}{ranked}"),
    };
    (label, format!("{text} [{strategy}]"))
}

/// As [`describe`], for an event that [`News`] admits: the one probe among those stands for them all.
pub(crate) fn describe_news(event: &Event, is_dry_run: bool) -> (String, String) {
    const ANNOUNCEMENT: &str = "batch work is paused briefly now and then, to measure its effect; only a pause that fails is listed";
    match event {
        Event::Correction(it) if it.probe => ("measuring".into(), ANNOUNCEMENT.into()),
        _ => describe(event, is_dry_run),
    }
}

/// An event's label, and the rest of its line.
pub(crate) fn describe(event: &Event, is_dry_run: bool) -> (String, String) {
    let (label, text) = match event {
        Event::Arrival(who) => ("arrived", format!("{}, {}", who.executor, who.class)),
        Event::Departure(who) => ("left", who.executor.to_string()),
        Event::Contention(report) => {
            let severity =
                report.severity.map(|severity| format!(", severity {}", Approx(severity)));
            ("contention", format!("{}{}", report.evidence, severity.unwrap_or_default()))
        }
        Event::Attribution(attribution) => describe_attribution(attribution),
        Event::Correction(correction) => {
            let would = if is_dry_run { "would " } else { "" };
            let again = if correction.repeat { " again" } else { "" };
            let target = aimed(correction.action, &correction.target);
            let text = format!("{target}{again}: {}", correction.reason);
            return (format!("{would}{}", correction.action.verb()), text);
        }
        Event::Outcome(outcome) => {
            let label = match outcome.status {
                Status::Done => "done",
                Status::Failed => "FAILED",
                Status::Reapplied => "reapplied",
                Status::Skipped => "skipped",
            };
            let (verb, target) = (outcome.action.verb(), aimed(outcome.action, &outcome.target));
            let purpose = if outcome.probe { ", to measure" } else { "" };
            (label, format!("{verb} {target}{purpose}: {}", Text(&outcome.detail)))
        }
        Event::Verdict(verdict) => {
            let label = verdict
                .helped
                .map_or("unjudged", |helped| if helped { "helped" } else { "did not help" });
            let after = verdict
                .value_after
                .map_or("has not been seen since that took effect".into(), |after| {
                    format!("is now {}", Approx(after))
                });
            let (verb, evidence) = (verdict.action.verb(), &verdict.evidence);
            let change =
                format!("{} was {} and {after}", evidence.subject(), Approx(evidence.value));
            let (target, index) = (&verdict.target, verdict.correction_index);
            (label, format!("{verb} of {target} at #{index}: {change}"))
        }
        Event::Slowdown(it) => {
            ("slowdown", format!("{} {}", it.victim, SlowdownStatus::from(Ok(it.clone()))))
        }
        Event::Estimate { cpus } => ("slack", format!("{cpus} on offer")),
        Event::Notice(notice) => {
            let who = notice.executor.as_ref().map(|executor| format!("{executor}: "));
            ("notice", format!("{}{}", who.unwrap_or_default(), notice.message))
        }
    };
    (label.into(), text)
}
