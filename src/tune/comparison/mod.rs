//! One trace under two configs, a sample at a time.

mod settings;
mod side;

use serde::Serialize;

pub(crate) use self::settings::{Change, changes};
use self::side::SideState;
pub(crate) use self::side::Totals;
use crate::model::{Event, Sample, Time};
use crate::playback::{Player, correct_alike};
use crate::source::{Item, Replay};

/// Estimates that are closer than this many CPUs are the same.
const SAME_ESTIMATE: f64 = 1e-3;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Side {
    Old,
    New,
}

const SIDES: [Side; 2] = [Side::Old, Side::New];

/// What one sample showed.
pub(crate) struct Step {
    pub(crate) index: u64,
    pub(crate) time: Time,
    /// Decisions that only one side made.
    pub(crate) differences: Vec<(Side, Event)>,
    /// Whether an earlier sample has ended the exact comparison.
    pub(crate) is_indicative: bool,
    /// Why this one ends it, if it does.
    pub(crate) last_exact: Option<&'static str>,
}

#[derive(Default, Serialize)]
pub(crate) struct Summary {
    pub(crate) samples: u64,
    pub(crate) differences: u64,
    pub(crate) first_difference: Option<u64>,
    /// The last sample on which the comparison is exact, unless it is so throughout.
    pub(crate) indicative_after: Option<u64>,
}

pub(crate) struct Comparison {
    pub(crate) source: Replay,
    pub(crate) players: [Player; 2],
    pub(crate) summary: Summary,
    sides: [SideState; 2],
    /// Whether it is a recording whose corrections were carried out.
    is_enforced: bool,
    estimates_differ: bool,
    sample: Sample,
    /// What the players have been prepared for.
    next: Item,
    is_consumed: bool,
}

impl Comparison {
    /// Reads the first item, which brings a recording's config.
    pub(crate) fn start(players: [Player; 2], mut source: Replay) -> anyhow::Result<Self> {
        let mut sample = Sample::default();
        let next = source.next_item(&mut sample)?;
        let is_enforced =
            matches!(&next, Item::Start(run) if !run.observing && run.config.is_some());
        let mut comparison = Self {
            source,
            players: players.map(Player::heeding_operator),
            summary: Summary::default(),
            sides: Default::default(),
            is_enforced,
            estimates_differ: false,
            sample,
            next,
            is_consumed: false,
        };
        comparison.prepare()?;
        Ok(comparison)
    }

    pub(crate) fn totals(&self) -> [&Totals; 2] {
        self.sides.each_ref().map(|side| &side.totals)
    }

    fn prepare(&mut self) -> anyhow::Result<()> {
        Ok(self.players.iter_mut().try_for_each(|player| player.prepare(&self.next))?)
    }

    /// Gives `None` at the end.
    pub(crate) fn step(&mut self) -> anyhow::Result<Option<Step>> {
        loop {
            if std::mem::replace(&mut self.is_consumed, true) {
                self.next = self.source.next_item(&mut self.sample)?;
                self.prepare()?;
            }
            match self.next {
                Item::Sample => return self.compare().map(Some),
                Item::End => return Ok(None),
                Item::Start(_) | Item::Reload(_) => {}
            }
        }
    }

    fn compare(&mut self) -> anyhow::Result<Step> {
        let Self { source, sample, players: [old, new], sides, summary, .. } = self;
        let ticks = [old.step(sample, source)?.tick, new.step(sample, source)?.tick];
        let is_alike = correct_alike(&ticks[0], &ticks[1]);

        let mut differences = Vec::new();
        for (at, side) in sides.iter_mut().enumerate() {
            side.count(&ticks[at]);
            let alone = ticks[at].events().iter().filter(|it| side.is_alone_in(it, &ticks[1 - at]));
            differences.extend(alone.map(|event| (SIDES[at], event.clone())));
        }
        let offers = ticks.map(|tick| tick.estimate().unwrap_or_default());
        let differ = (offers[0].0 - offers[1].0).abs() >= SAME_ESTIMATE;
        if !std::mem::replace(&mut self.estimates_differ, differ) && differ {
            differences.extend(SIDES.into_iter().zip(offers.map(|cpus| Event::Estimate { cpus })));
        }

        let (index, time) = (ticks[0].index(), ticks[0].time());
        let divergence = match (self.is_enforced, old.has_diverged(), new.has_diverged()) {
            (false, ..) => (!is_alike).then_some(
                "the corrections part here, and the trace cannot show what either would have done",
            ),
            (_, false, false) => None,
            (_, false, true) => Some("later samples show what the old config did, and not the new"),
            (_, true, false) => Some("later samples show what the new config did, and not the old"),
            (_, true, true) => {
                Some("later samples show what the recorded config did, and neither of these")
            }
        };
        let is_indicative = summary.indicative_after.is_some();
        summary.samples += 1;
        summary.differences += differences.len() as u64;
        summary.first_difference = summary.first_difference.or(differences.first().map(|_| index));
        summary.indicative_after = summary.indicative_after.or(divergence.map(|_| index));
        let last_exact = divergence.filter(|_| !is_indicative);
        Ok(Step { index, time, differences, is_indicative, last_exact })
    }
}
