//! Finds the guilty. All suspects are held, and groups are let go while the rest stay held, so that a
//! harmless group costs the victim nothing and one antagonist cannot hide another.

use super::effect::{Effect, Prior};
use super::pair::Observation;
use super::victims::{Gauge, GaugeId};
use crate::model::Time;
use crate::pipeline::{Contention, Subject};

/// The chances of error with which a group is let go or split. Later pairs mend either mistake.
pub(super) const SEARCH_ERROR: f64 = 0.1;
/// The same for letting go of the last suspect, and for blaming it.
const ACQUITTAL_ERROR: f64 = 0.03;
pub(super) const CONVICTION_ERROR: f64 = 0.0002;
/// Two spikes are no proof, however steady the victim has been.
const LEAST_PAIRS: u32 = 3;
/// The pairs and the seconds after which a test goes by what is more likely, or without proof blames nobody.
const SEARCH_LENGTH: (u32, f64) = (6, 8.0);
const CONFIRMATION_LENGTH: (u32, f64) = (30, 25.0);
/// The chance that a job whose harm comes in bouts is between two.
pub(super) const IS_RESTING: f64 = 0.1;
/// An effect counts from this share of the budget.
pub(super) const MATERIAL: f64 = 0.25;

/// The chance that a group does harm although its other half does.
const SECOND_CULPRIT: f64 = 0.25;
/// A group that does less than this many budgets of harm may not be worth splitting.
const SLIGHT: f64 = 3.0;
/// Fewer slight groups than this may be one antagonist and a mistake.
const SMALLEST_POOL: usize = 3;

/// With each one's share of the suspicion, the greatest first.
type Suspects = Vec<(Subject, f64)>;

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Untested,
    /// If it is harmless, the harm must come from the next group.
    FirstHalf,
    /// It must be, since nobody else is left.
    Harmful,
    /// Its own pairs have shown harm, which is yet to be proved.
    Shown,
    /// Several that each do too little harm to be told apart.
    Pool,
}

struct Group {
    suspects: Suspects,
    standing: Standing,
    /// Its own, once it is tested, and until then that of the group that it was part of.
    effect: Effect,
}

struct Test {
    group: Group,
    /// It may end in a conviction.
    is_confirming: bool,
    effect: Effect,
    pairs: u32,
    secs: f64,
    /// What the same pairs show of the other victims.
    others: Vec<(GaugeId, Effect)>,
}

/// Jobs whose harm has been shown on pairs that played no part in choosing them.
pub(super) struct Conviction {
    pub(super) jobs: Vec<Subject>,
    pub(super) pairs: u32,
    pub(super) took_a_freeze: bool,
    /// That on the victim of the search comes first.
    pub(super) effects: Vec<(GaugeId, Effect)>,
}

pub(super) enum Outcome {
    /// These are free to go, and are so many times as suspicious as they were.
    Released(Vec<Subject>, f64),
    Narrowed(Vec<Subject>),
    Convicted(Conviction),
}

pub(super) struct Search {
    pub(super) gauge: GaugeId,
    pub(super) cause: Contention,
    /// The first pair waits until then.
    pub(super) starts: Time,
    /// The last is the next to be tested.
    waiting: Vec<Group>,
    test: Option<Test>,
    /// Groups that do harm, but not much.
    slight: Vec<Group>,
    /// The group that was let go last, and the level below which the victim shows that to be a mistake.
    released: Option<(Group, f64)>,
    is_retesting: bool,
    /// The victim misses its target although every suspect is held.
    pub(super) is_unrelieved: bool,
    /// It did so in every value before the first pair, so pairs freeze.
    pub(super) may_freeze: bool,
    pub(super) has_paired: bool,
    pub(super) has_convicted: bool,
    pub(super) is_in_doubt: bool,
    /// The seconds for which the suspects have been held, on average.
    pub(super) cost: f64,
    pub(super) suspects: usize,
}

fn subjects(suspects: &Suspects) -> Vec<Subject> {
    suspects.iter().map(|it| it.0).collect()
}

impl Search {
    /// `effect` is what is believed of all the suspects together.
    pub(super) fn open(
        gauge: GaugeId,
        cause: Contention,
        suspects: Suspects,
        effect: Effect,
        starts: Time,
    ) -> Self {
        Self {
            gauge,
            cause,
            starts,
            suspects: suspects.len(),
            waiting: vec![Group { suspects, standing: Standing::Harmful, effect }],
            test: None,
            slight: Vec::new(),
            released: None,
            is_retesting: false,
            is_unrelieved: false,
            may_freeze: cause.is_breach(),
            has_paired: false,
            has_convicted: false,
            is_in_doubt: false,
            cost: 0.0,
        }
    }

    fn groups(&self) -> impl Iterator<Item = &Group> {
        self.waiting.iter().chain(&self.slight).chain(self.test.as_ref().map(|it| &it.group))
    }

    pub(super) fn held(&self) -> impl Iterator<Item = Subject> {
        self.groups().flat_map(|group| group.suspects.iter().map(|it| it.0))
    }

    pub(super) fn retain(&mut self, keep: impl Fn(Subject) -> bool) {
        let tested = self.test.as_mut().map(|it| &mut it.group);
        for group in self.waiting.iter_mut().chain(&mut self.slight).chain(tested) {
            group.suspects.retain(|it| keep(it.0));
        }
        self.test.take_if(|it| it.group.suspects.is_empty());
        self.released.take_if(|(group, _)| !group.suspects.iter().all(|it| keep(it.0)));
        self.slight.retain(|it| !it.suspects.is_empty());
    }

    /// The jobs of the next pair, and what is believed of them. `None` when nobody is left to test.
    pub(super) fn next(&mut self) -> Option<(Vec<Subject>, &Effect)> {
        while self.test.is_none() {
            let group = self.waiting.pop().or_else(|| self.pool())?;
            let (size, standing) = (group.suspects.len(), group.standing);
            if size > 1 && matches!(standing, Standing::Harmful | Standing::Shown) {
                self.split(group);
            } else if size > 0 {
                // Beside slight groups, one job may be one of many, which are quicker to prove together.
                let is_confirming = matches!(standing, Standing::Shown | Standing::Pool)
                    || (size == 1 && self.slight.is_empty());
                let chance = if standing == Standing::Untested { SECOND_CULPRIT } else { 0.5 };
                let (effect, others) = (group.effect.of_part(chance), Vec::new());
                self.test =
                    Some(Test { group, is_confirming, effect, pairs: 0, secs: 0.0, others });
            }
        }
        self.test.as_ref().map(|test| (subjects(&test.group.suspects), &test.effect))
    }

    /// The likelier half stays held for longer.
    fn split(&mut self, Group { mut suspects, effect, .. }: Group) {
        let mut left = suspects.iter().map(|it| it.1).sum::<f64>() / 2.0;
        let is_within = |it: &&(Subject, f64)| {
            left -= it.1;
            left + it.1 / 2.0 >= 0.0
        };
        let likelier = suspects.iter().take_while(is_within).count().clamp(1, suspects.len() - 1);
        let rest = suspects.split_off(likelier);
        self.waiting.push(Group { suspects, standing: Standing::Untested, effect: effect.clone() });
        self.waiting.push(Group { suspects: rest, standing: Standing::FirstHalf, effect });
    }

    /// Many slight groups are tried together. A few can still be split, or tried alone.
    fn pool(&mut self) -> Option<Group> {
        if self.slight.len() < SMALLEST_POOL {
            let (place, _) =
                self.slight.iter().enumerate().max_by_key(|(_, it)| it.suspects.len())?;
            return Some(self.slight.remove(place));
        }
        let mut pool = self.slight.pop()?;
        pool.suspects.extend(self.slight.drain(..).flat_map(|it| it.suspects));
        pool.effect.mix(1.0, Prior::between(pool.effect.median(), 1.0));
        Some(Group { standing: Standing::Pool, ..pool })
    }

    /// Whether the pair under way may end in a conviction, and so matters to every victim.
    pub(super) fn is_confirming(&self) -> bool {
        self.test.as_ref().is_some_and(|test| test.is_confirming)
    }

    pub(super) fn learn_of_other(&mut self, id: GaugeId, gauge: &Gauge, pair: &Observation) {
        let Some(Test { others, .. }) = &mut self.test else { return };
        let place = others.iter().position(|it| it.0 == id).unwrap_or_else(|| {
            others.push((id, Effect::new(Prior::open(), gauge.may_lag())));
            others.len() - 1
        });
        others[place].1.update(pair, IS_RESTING);
    }

    /// Takes a pair of so many seconds, which may have shown nothing.
    pub(super) fn learn(
        &mut self,
        pair: Option<&Observation>,
        secs: f64,
        gauge: &Gauge,
    ) -> Option<Outcome> {
        let paused = pair.map(|it| gauge.indicator.level(it.values[0]));
        if let Some((group, _)) =
            self.released.take().filter(|(_, least)| paused.is_some_and(|it| it < *least))
        {
            let interrupted = self.test.take().map(|it| it.group);
            self.waiting.extend(interrupted.into_iter().chain([group]));
            self.is_retesting = true;
            return None;
        }
        let test = self.test.as_mut()?;
        let (is_confirming, standing) = (test.is_confirming, test.group.standing);
        (test.pairs, test.secs) = (test.pairs + 1, test.secs + secs);
        if let Some(pair) = pair {
            test.effect.update(pair, if is_confirming { IS_RESTING } else { 0.0 });
            self.is_unrelieved = gauge.headroom(pair.values[0]).is_some_and(|it| it < 0.0);
        }
        let harm = test.effect.above(MATERIAL * gauge.threshold());
        let is_last =
            !matches!(standing, Standing::Untested | Standing::FirstHalf) && !self.has_convicted;
        let clear = if is_last { ACQUITTAL_ERROR } else { SEARCH_ERROR };
        let (sure, (most_pairs, most_secs)) = match is_confirming {
            true => (CONVICTION_ERROR, CONFIRMATION_LENGTH),
            false => (SEARCH_ERROR, SEARCH_LENGTH),
        };
        // A job within the budget is not worth proving, nor a slight part in a miss that no hold mends.
        let least = gauge.threshold() * if self.is_unrelieved { SLIGHT } else { 1.0 };
        let matters = if is_confirming { test.effect.above(least) } else { harm };
        let is_sure = harm >= 1.0 - sure && (test.pairs >= LEAST_PAIRS || !is_confirming);
        let is_slight = !matches!(standing, Standing::Shown | Standing::Pool)
            && test.effect.above(SLIGHT * gauge.threshold()) < 0.5;
        if matters > clear && !is_sure && (test.pairs < most_pairs || test.secs < most_secs) {
            return None;
        }

        let Test { mut group, effect, pairs, others, .. } = self.test.take()?;
        let (jobs, was_retest) =
            (subjects(&group.suspects), std::mem::take(&mut self.is_retesting));
        let has_other = standing == Standing::FirstHalf;
        if let Some(other) = self.waiting.last_mut().filter(|_| has_other && is_sure) {
            // What has been learnt of the lag holds for its other half too.
            other.effect = effect.clone();
        }
        if is_sure && is_confirming {
            self.has_convicted = true;
            let effects = [(self.gauge, effect)].into_iter().chain(others).collect();
            return Some(Outcome::Convicted(Conviction {
                jobs,
                pairs,
                took_a_freeze: self.may_freeze && !self.is_unrelieved,
                effects,
            }));
        }
        if harm <= 0.5 || (is_confirming && !is_slight) {
            self.is_in_doubt |= matters > clear;
            if let Some(next) = self.waiting.last_mut().filter(|_| has_other) {
                next.standing = Standing::Harmful;
            }
            let least = paused.filter(|_| !was_retest).map(|it| it - group.effect.median() / 2.0);
            self.released =
                least.map(|least| (Group { standing: Standing::Untested, ..group }, least));
            return Some(Outcome::Released(jobs, (harm / (1.0 - harm)).max(0.5)));
        }
        (group.standing, group.effect) = (Standing::Shown, effect);
        if is_slight {
            self.slight.push(group);
        } else {
            // Its other half goes first, which is likely to be let go at once.
            self.waiting.insert(self.waiting.len() - usize::from(has_other), group);
        }
        Some(Outcome::Narrowed(jobs))
    }
}
