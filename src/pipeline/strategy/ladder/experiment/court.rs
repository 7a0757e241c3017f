//! What outlasts an inquiry: what is known of suspects and victims, and the guilty.

use std::time::Duration;

use humantime::format_duration;

use super::super::Ladder;
use super::super::track::{Rung, Track, Why};
use super::habits::Habits;
use super::search::Ranked;
use super::suspects::{CLEAR_EVIDENCE, Record, Suspects};
use super::witness::Witness;
use crate::model::{Cpus, Finding, Limit, Time};
use crate::pipeline::plan::Accusation;
use crate::pipeline::{Frame, Plan, Subject};

/// The chance that the guilty harms on a given probe. It is well below 1, since one may come and go.
const CHANCE_IF_GUILTY: f64 = 0.6;
/// The log-likelihood ratio that convicts: odds of a thousand to one.
const PROOF_OF_GUILT: f64 = 6.9;
/// The harm must also have come and gone this often with the accused alone.
const RELAPSES_TO_CONVICT: u32 = 2;
/// A fall on the first value counts this many times as much as one at any time during a probe.
const PROMPTNESS: f64 = 2.0;
/// Trying a release costs the victim about two values of its signal. After a hold of this many,
/// that is a third of a percent of its time.
const HOLD_VALUES: f64 = 600.0;
/// However slow the signal, a record is kept for this many of its values.
const LEAST_MEMORY_VALUES: f64 = 60.0;
/// An attribution names at most this many.
const MOST_NAMED: usize = 10;

pub(super) struct Court {
    pub(super) settings: Ladder,
    pub(super) suspects: Suspects,
    pub(super) habits: Habits,
    convicts: Vec<Track>,
}

impl Court {
    pub(super) fn new(settings: Ladder, suspects: Suspects) -> Self {
        Self { settings, suspects, habits: Habits::default(), convicts: Vec::new() }
    }

    /// The revocable executors that run, and that a probe would slow down.
    pub(super) fn busy<'a>(
        &'a self,
        frame: &Frame<'a>,
        plan: &'a Plan,
    ) -> impl Iterator<Item = Subject> + use<'a> {
        let (is_applied, floor) =
            (frame.is_applied(), Limit::Throttled(Cpus(self.settings.throttle.0)));
        frame.roster.targets.iter().copied().filter(move |&target| {
            let state = plan.state(target);
            let is_held = is_applied && (state.killed || !floor.is_stricter_than(state.limit));
            let is_busy = |used: Cpus| used.0 > 0.0 && used.0 >= self.settings.min_usage.0;
            !is_held && self.suspects.demand(target).is_some_and(is_busy)
        })
    }

    pub(super) fn announce(
        &self,
        finding: Finding,
        witness: &Witness,
        suspects: &[Ranked],
        why: &str,
        frame: &Frame<'_>,
        plan: &mut Plan,
    ) {
        let new_secs = super::newcomer_secs(witness);
        let name = |&(suspect, share): &Ranked| {
            (suspect, share, self.suspects.describe(frame, suspect, new_secs))
        };
        let suspects = suspects.iter().take(MOST_NAMED).map(name).collect();
        plan.attribute(Accusation {
            finding,
            cause: witness.contention,
            suspects,
            why: why.into(),
        });
    }

    /// The harm came with `group` let go, and went when it was held again.
    /// Gives the one against whom that completes the evidence, if any.
    pub(super) fn note_relapse(
        &mut self,
        group: impl ExactSizeIterator<Item = Subject>,
        lateness: f64,
        witness: &Witness,
        now: Time,
    ) -> Option<Subject> {
        let chance = (self.chance(witness, now) * lateness / PROMPTNESS).min(1.0);
        let (size, mut proven) = (group.len(), None);
        for suspect in group {
            // The members share the evidence, since one of them is enough to explain it.
            let record = self.weigh(
                suspect,
                libm::log(CHANCE_IF_GUILTY / chance) / size as f64,
                witness,
                now,
            );
            if size == 1 {
                record.relapses += 1;
                let is_proven =
                    record.relapses >= RELAPSES_TO_CONVICT && record.evidence >= PROOF_OF_GUILT;
                proven = is_proven.then_some(suspect);
            }
        }
        proven
    }

    pub(super) fn note_no_relapse(
        &mut self,
        group: impl Iterator<Item = Subject>,
        witness: &Witness,
        now: Time,
    ) {
        let evidence = libm::log((1.0 - CHANCE_IF_GUILTY) / (1.0 - self.chance(witness, now)));
        group.for_each(|suspect| _ = self.weigh(suspect, evidence, witness, now));
    }

    /// What happens without a probe takes back what one probe has shown.
    pub(super) fn note_fluke(
        &mut self,
        held: impl Iterator<Item = Subject>,
        witness: &Witness,
        now: Time,
    ) {
        let evidence = libm::log(self.chance(witness, now) / CHANCE_IF_GUILTY);
        held.for_each(|suspect| _ = self.weigh(suspect, evidence, witness, now));
        let habit = self.habits.of(&witness.contention, now);
        habit.count_falls(1.0);
        habit.slowness = 1;
    }

    /// A conviction explains the relapses of every group that the guilty was in.
    pub(super) fn excuse_company(&mut self, suspect: Subject, now: Time) {
        let record = self.suspects.amend(suspect, now, Duration::ZERO);
        record.evidence =
            if record.relapses + record.convictions > 0 { record.evidence } else { 0.0 };
    }

    fn chance(&mut self, witness: &Witness, now: Time) -> f64 {
        self.habits.of(&witness.contention, now).chance(witness)
    }

    fn memory(&self, witness: &Witness) -> Duration {
        self.settings.forget_after.max(witness.beats(LEAST_MEMORY_VALUES))
    }

    fn weigh(
        &mut self,
        suspect: Subject,
        evidence: f64,
        witness: &Witness,
        now: Time,
    ) -> &mut Record {
        let record = self.suspects.amend(suspect, now, self.memory(witness));
        record.evidence = (record.evidence + evidence).max(0.0);
        record.relapses = if record.evidence > 0.0 { record.relapses } else { 0 };
        record
    }

    /// Puts the guilty on the ladder: a long hold that doubles each time, and in the end a kill.
    pub(super) fn convict(
        &mut self,
        guilty: Subject,
        witness: &Witness,
        frame: &Frame<'_>,
        plan: &mut Plan,
    ) {
        let (now, settings) = (frame.now(), &self.settings);
        let earlier = self.suspects.record(guilty, now).convictions;
        let secs = HOLD_VALUES * witness.spacing * f64::from(1u32 << earlier.min(16));
        let hold =
            Duration::from_secs(secs.round() as u64).max(settings.hold).min(settings.max_hold);
        let memory = hold.saturating_add(self.memory(witness));
        let record = self.suspects.amend(guilty, now, memory);
        record.convictions += 1;
        // The record only makes it the first suspect. A further conviction needs proof of its own.
        let times = std::mem::take(&mut record.relapses);
        record.evidence = CLEAR_EVIDENCE;
        let is_fatal = RELAPSES_TO_CONVICT + earlier >= settings.kill_on_relapse.0;
        let proof = format!("the harm came and went with it alone {times} times");
        let why = if is_fatal {
            plan.kill(guilty, Some(&witness.contention), format_args!("{proof}"));
            proof
        } else {
            format!("{proof}; it is held for {}", format_duration(hold))
        };
        // A kill may be refused, and then it stays held.
        let mut track = Track::new(guilty, hold, now);
        track.demand = self.suspects.demand(guilty).unwrap_or_default().0;
        track.cause = Some(witness.contention);
        track.move_to(Rung::Throttled(Cpus(settings.throttle.0)), Why::Guilty, now);
        self.convicts.retain(|convict| convict.target != guilty);
        self.convicts.push(track);
        self.announce(Finding::Guilty, witness, &[(guilty, 1.0)], &why, frame, plan);
        // A fall that has a culprit is no habit of the victim's.
        self.habits.of(&witness.contention, now).count_falls(-1.0);
    }

    /// Holds the guilty, and lets those whose time is up go by steps while nothing else is going on.
    pub(super) fn hold_convicts(&mut self, frame: &Frame<'_>, plan: &mut Plan, is_quiet: bool) {
        let (now, settings) = (frame.now(), &self.settings);
        self.convicts.retain_mut(|track| {
            let wait = if track.is_held_down() { track.hold } else { settings.step_every };
            let waited = now.since(track.since);
            // A victim that is never quiet must not make a hold last for ever.
            if waited >= wait && (is_quiet || waited >= wait.saturating_mul(2)) {
                track.ease(settings, is_quiet, now);
            }
            track.ask(plan);
            track.rung != Rung::Free && frame.executor(track.target).is_some() && !frame.is_paused()
        });
    }
}
