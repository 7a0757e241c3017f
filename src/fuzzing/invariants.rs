//! What must hold of every tick, whatever the trace and the config.

use std::collections::BTreeMap;
use std::fmt::Display;

use crate::model::{Action, Class, Event, Executor, Sample, Slot};
use crate::pipeline::Tick;
use crate::playback::{Playback, Played, Player};
use crate::sink::{JsonSink, QosSink, Sink, TextSink};
use crate::source::Replay;

/// Panics at a fault. It learns who is present from the samples, and not from the pipeline.
#[derive(Default)]
pub(super) struct Checker {
    present: BTreeMap<Slot, Executor>,
    /// The input may have a name such as `inf`, which the output would quote.
    has_misleading_name: bool,
}

impl Checker {
    pub(super) fn quoting(input: &[u8]) -> Self {
        let input = String::from_utf8_lossy(input).replace("info", "");
        let has_misleading_name = input.contains("NaN") || input.contains("inf");
        Self { has_misleading_name, ..Self::default() }
    }

    /// Checks a trace up to its first error, and returns how many samples that came to.
    pub(super) fn play(mut self, player: Player, source: Replay, most_samples: usize) -> usize {
        let Some(mut playback) = shown(Playback::start(player, source)) else { return 0 };
        let played = |_: &usize| {
            let played = shown(playback.step()).flatten();
            played.map(|Played { sample, tick, .. }| self.check(sample, &tick)).is_some()
        };
        (0..most_samples).take_while(played).count()
    }

    pub(super) fn check(&mut self, sample: &Sample, tick: &Tick<'_>) {
        self.present.retain(|slot, _| !sample.departures.contains(slot));
        self.present.extend(sample.arrivals.iter().map(|it| (it.slot, it.executor.clone())));
        self.check_targets(tick);
        self.check_numbers(tick);
    }

    fn check_targets(&self, tick: &Tick<'_>) {
        for correction in tick.corrections() {
            let target = &self.present[&correction.slot];
            // A group is released when protected work turns up inside it.
            let is_harmless = correction.action == Action::Release || !self.holds_protected(target);
            assert!(
                target.id == correction.target && target.class == Class::Revocable && is_harmless,
                "a correction is aimed at protected work: {correction:?}"
            );
        }
    }

    /// Whether protected work has its name, or is in a cgroup beneath it.
    fn holds_protected(&self, target: &Executor) -> bool {
        let is_beneath = |other: &Executor| {
            let rest = other.id.executor_id().strip_prefix(target.id.executor_id());
            other.id.framework_id().or(target.id.framework_id()).is_none()
                && rest.is_some_and(|rest| rest.starts_with('/'))
        };
        let mut protected = self.present.values().filter(|other| other.class != Class::Revocable);
        protected.any(|other| other.id == target.id || is_beneath(other))
    }

    fn check_numbers(&self, tick: &Tick<'_>) {
        let signals = tick.executors().flat_map(|view| view.signals()).chain(tick.node_signals());
        for (name, value) in signals {
            assert!(value.is_finite(), "the signal {name} is {value}");
        }
        for event in tick.events() {
            assert!(!matches!(event, Event::Estimate { cpus } if cpus.0 < 0.0), "{event:?}");
        }
        // JSON would hide such a number as `null`. `Debug` shows it, in a field or in a sentence.
        let mut output = format!("{:?}\n", tick.events()).into_bytes();
        let emitted = [
            TextSink::new(&mut output).emit(tick),
            JsonSink::new(std::io::sink()).emit(tick),
            QosSink::new(std::io::sink()).emit(tick),
        ];
        assert!(emitted.iter().all(Result::is_ok), "{emitted:?}");
        let output = String::from_utf8_lossy(&output);
        let mut words = output.split(|c: char| !c.is_ascii_alphabetic());
        assert!(
            self.has_misleading_name || !words.any(|word| word == "NaN" || word == "inf"),
            "a number is not finite: {output}"
        );
    }
}

/// Puts an error into words, which is as likely to go wrong as finding it.
pub(super) fn shown<T>(result: Result<T, impl Display>) -> Option<T> {
    result.map_err(|error| assert!(!error.to_string().is_empty())).ok()
}
