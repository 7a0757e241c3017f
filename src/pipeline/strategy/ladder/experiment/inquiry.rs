//! One inquiry, from the first probe to its findings.

use std::time::Duration;

use super::case::Ending;
use super::court::Court;
use super::opening::{Answer, Opening};
use super::search::{Ranked, Search};
use super::trial::{Sign, Trial};
use super::witness::{Witness, is_breach};
use crate::model::{Cpus, Time};
use crate::pipeline::{Contention, Frame, Plan, Subject};

/// An inquiry gives up after this many turns that it did not expect.
const MOST_SURPRISES: u32 = 8;
/// Its multiples never repeat, so the rests cannot fall in step with a victim's own rhythm.
const GOLDEN_RATIO: f64 = 1.618_033_988_749_895;
/// In values.
const LONGEST_LAST_REST: f64 = 20.0;

enum Stage {
    /// These are held, and whether they are all the suspects.
    Opening(Opening, Vec<Ranked>, bool),
    Narrowing(Box<Trial>, Search),
}

pub(super) struct Inquiry {
    /// The harm that it is about.
    pub(super) cause: Contention,
    /// Everybody who was a suspect when it was last opened.
    pub(super) suspects: Vec<Ranked>,
    stage: Stage,
    /// Victims that holding everybody did not help. They are cleared if the release does no harm.
    unhelped: Vec<Witness>,
    /// Those against whom the evidence is enough. They are convicted after one last rest.
    proven: Vec<Subject>,
    last_relapse: Option<Time>,
    /// The time between the last two relapses.
    cycle: Option<Duration>,
    /// It was reopened because harm came with those whom it had cleared, or from elsewhere.
    has_misjudged: bool,
    surprises: u32,
    probes: u32,
    /// The times that the harm came and went with a group.
    pub(super) relapses: u32,
    pub(super) has_convicted: bool,
}

impl Inquiry {
    /// Suspects with a record are held first, which spares the rest if that is enough.
    pub(super) fn open(
        witnesses: Vec<Witness>,
        suspects: Vec<Ranked>,
        court: &Court,
        now: Time,
    ) -> Option<Self> {
        let cause = witnesses.first()?.contention;
        let mut held = court.suspects.with_records(&suspects, now);
        if held.is_empty() {
            held.clone_from(&suspects);
        }
        let is_everybody = held.len() == suspects.len();
        let stage = Stage::Opening(Opening::new(witnesses, now), held, is_everybody);
        Some(Self {
            cause,
            suspects,
            stage,
            unhelped: Vec::new(),
            proven: Vec::new(),
            last_relapse: None,
            cycle: None,
            has_misjudged: false,
            surprises: 0,
            probes: 1,
            relapses: 0,
            has_convicted: false,
        })
    }

    /// The signal that the search goes by, once there is one.
    pub(super) fn witness(&self) -> Option<&Witness> {
        match &self.stage {
            Stage::Opening(..) => None,
            Stage::Narrowing(trial, _) => Some(&trial.witness),
        }
    }

    /// Whether nobody has been let go since `time`, and the signal that it goes by has been well.
    pub(super) fn is_resting_since(&self, time: Time) -> bool {
        matches!(&self.stage, Stage::Narrowing(trial, _) if trial.is_resting_since(time))
    }

    pub(super) fn held(&self) -> Vec<Subject> {
        let mut held: Vec<_> = match &self.stage {
            Stage::Opening(_, held, _) => held.iter().map(|suspect| suspect.0).collect(),
            Stage::Narrowing(trial, search) if trial.is_trying() => search.others().collect(),
            Stage::Narrowing(_, search) => search.others().chain(search.on_trial()).collect(),
        };
        held.extend(&self.proven);
        held
    }

    pub(super) fn ask(&self, plan: &mut Plan, cap: Cpus) {
        let (held, number) = (self.held(), self.probes);
        let is_relapse = matches!(&self.stage, Stage::Narrowing(trial, _) if trial.is_recovering());
        let (count, all) = (held.len(), self.suspects.len());
        for target in held {
            let why = if is_relapse {
                format_args!("probe {number}: the harm came back when it was let go")
            } else {
                format_args!(
                    "probe {number}: does the harm end with {count} of {all} suspects held?"
                )
            };
            plan.throttle(target, cap, Some(&self.cause), why);
        }
        if let Stage::Narrowing(trial, search) = &self.stage
            && trial.is_trying()
        {
            let count = search.on_trial().len();
            for target in search.on_trial() {
                let why = if self.unhelped.is_empty() {
                    format_args!("probe {number}: does the harm return with {count} let go?")
                } else {
                    format_args!("probe {number}: holding every suspect back did not end the harm")
                };
                plan.release(target, why);
            }
        }
    }

    pub(super) fn advance(
        &mut self,
        frame: &Frame<'_>,
        plan: &mut Plan,
        court: &mut Court,
    ) -> Option<Ending> {
        let (now, patience) = (frame.now(), court.settings.patience);
        let is_there =
            |suspect| frame.roster.member(suspect).is_some_and(|member| member.is_target);
        self.proven.retain(|&suspect| is_there(suspect));
        match &mut self.stage {
            Stage::Opening(opening, held, is_everybody) => {
                held.retain(|suspect| is_there(suspect.0));
                match opening.advance(frame, patience.saturating_add(patience / 2))? {
                    Answer::Lost => Some(Ending::LOST),
                    Answer::Helped(witness, lag) => {
                        if std::mem::take(&mut self.has_misjudged) {
                            court.habits.of(&witness.contention, now).note_late_harm();
                            self.relapses += 1;
                        }
                        let is_in_doubt = witness.is_shallow
                            || court.habits.of(&witness.contention, now).is_restless(&witness);
                        let search = Search::new(std::mem::take(held), is_in_doubt);
                        let trial = Box::new(Trial::new(*witness, opening.began, lag, now));
                        let is_over = search.is_over() && self.proven.is_empty();
                        (self.cause, self.stage) =
                            (witness.contention, Stage::Narrowing(trial, search));
                        is_over.then_some(Ending::NotRepeated)
                    }
                    Answer::Unhelped(witnesses) => {
                        self.has_misjudged = false;
                        let (since, was_everybody) = (opening.began, *is_everybody);
                        let is_free = |it: Subject| {
                            self.suspects.iter().all(|known| known.0 != it)
                                && !self.proven.contains(&it)
                        };
                        let has_newcomer = court.busy(frame, plan).any(is_free);
                        if !was_everybody || (has_newcomer && self.surprises < MOST_SURPRISES) {
                            return self.reopen(witnesses, frame, plan, court);
                        }
                        if held.is_empty() || witnesses.iter().any(|it| is_breach(&it.contention)) {
                            return Some(Ending::Unhelped { witnesses, since });
                        }
                        let mut search = Search::new(std::mem::take(held), true);
                        search.choose();
                        let trial = Box::new(Trial::after_no_recovery(*witnesses.first()?, now));
                        (self.stage, self.unhelped) = (Stage::Narrowing(trial, search), witnesses);
                        None
                    }
                }
            }
            Stage::Narrowing(trial, _) if trial.witness.is_lost(frame) => Some(Ending::LOST),
            Stage::Narrowing(trial, search) => {
                search.retain(is_there);
                let sign =
                    trial.advance(frame, patience, court.habits.of(&self.cause, now).slowness)?;
                self.heed(sign, frame, plan, court)
            }
        }
    }

    fn heed(
        &mut self,
        sign: Sign,
        frame: &Frame<'_>,
        plan: &mut Plan,
        court: &mut Court,
    ) -> Option<Ending> {
        let Stage::Narrowing(trial, search) = &mut self.stage else { return None };
        let (now, witness) = (frame.now(), trial.witness);
        let unhelped = std::mem::take(&mut self.unhelped);
        match sign {
            Sign::Rested if search.is_over() => self.convict(&witness, frame, plan, court),
            Sign::Rested => {}
            Sign::Void if !unhelped.is_empty() => return Some(Ending::NotRepeated),
            Sign::Void => self.surprises += 1,
            Sign::Harmless => {
                court.note_no_relapse(search.on_trial(), &witness, now);
                search.clear();
                if !unhelped.is_empty() {
                    return Some(Ending::Unhelped { witnesses: unhelped, since: now });
                }
            }
            Sign::Harmful { lateness } => {
                let proven = court.note_relapse(search.on_trial(), lateness, &witness, now);
                search.incriminate();
                search.retain(|suspect| Some(suspect) != proven);
                self.proven.extend(proven);
                self.relapses += 1;
                self.cycle = self.last_relapse.replace(now).map(|last| now.since(last));
            }
            Sign::Fluke => {
                court.note_fluke(search.others(), &witness, now);
                self.surprises += 1;
            }
            Sign::Unexplained => {
                self.has_misjudged = true;
                return self.reopen(vec![witness], frame, plan, court);
            }
        }
        self.choose_next(sign, now, court)
    }

    fn choose_next(&mut self, sign: Sign, now: Time, court: &Court) -> Option<Ending> {
        let Stage::Narrowing(trial, search) = &mut self.stage else { return None };
        let witness = trial.witness;
        match sign {
            _ if search.is_over() && self.proven.is_empty() => return Some(Ending::NotRepeated),
            _ if self.surprises > MOST_SURPRISES => return Some(Ending::RESTLESS),
            // A rhythm of the victim's own that happened to match the probes would show again now.
            _ if search.is_over() => {
                let longest = witness.beats(LONGEST_LAST_REST);
                trial.rest(now, self.cycle.map_or(longest / 2, |cycle| cycle.min(longest)));
            }
            _ if sign != Sign::Rested && search.is_confirming() => {
                let relapses = search.others().map(|it| court.suspects.record(it, now).relapses);
                trial.rest(now, irregular_rest(&witness, self.probes, relapses.max().unwrap_or(0)));
            }
            Sign::Harmful { .. } | Sign::Fluke | Sign::Void => trial.rest(now, witness.beats(1.0)),
            _ => {
                search.choose();
                trial.try_group(now);
                self.probes += 1;
            }
        }
        None
    }

    pub(super) fn convict(
        &mut self,
        witness: &Witness,
        frame: &Frame<'_>,
        plan: &mut Plan,
        court: &mut Court,
    ) {
        for guilty in self.proven.drain(..) {
            court.convict(guilty, witness, frame, plan);
            self.has_convicted = true;
            self.suspects.iter().for_each(|suspect| court.excuse_company(suspect.0, frame.now()));
        }
    }

    /// Starts again with everybody held, newcomers and those who had been cleared too.
    fn reopen(
        &mut self,
        witnesses: Vec<Witness>,
        frame: &Frame<'_>,
        plan: &Plan,
        court: &Court,
    ) -> Option<Ending> {
        self.surprises += 1;
        if self.surprises > MOST_SURPRISES + 1 {
            return Some(Ending::RESTLESS);
        }
        let held = self.held();
        let free = court.busy(frame, plan).filter(|suspect| !held.contains(suspect));
        let candidates = held.iter().copied().chain(free).filter(|it| !self.proven.contains(it));
        let new_secs = witnesses.first().map_or(0.0, super::newcomer_secs);
        let everybody = court.suspects.rank(frame, candidates, new_secs).suspects;
        self.suspects.clone_from(&everybody);
        self.stage = Stage::Opening(Opening::new(witnesses, frame.now()), everybody, true);
        self.probes += 1;
        None
    }
}

/// From two to five values, and longer with each relapse that was not enough to convict. So a victim
/// that falls by itself soon does so in a rest.
fn irregular_rest(witness: &Witness, probes: u32, relapses: u32) -> Duration {
    let spread = (f64::from(probes) * GOLDEN_RATIO).fract();
    witness.beats((2.0 + 3.0 * spread) * f64::from(relapses.clamp(1, 4)))
}
