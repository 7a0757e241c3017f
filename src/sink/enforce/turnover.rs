//! Demotes the jobs that come, and tidies up after those that go, without a round over all the others.

use std::collections::{BTreeMap, BTreeSet};

use super::ledger::{Standing, Wanted};
use super::order::Order;
use super::placement::Demotions;
use super::restraint::Restraint;
use super::{Enforcer, states, vet};
use crate::model::{Action, State};
use crate::pipeline::Tick;
use crate::source::cgroups::{CgroupSource, is_system_group, lineage};

/// What has happened since the last round.
#[derive(Default)]
pub(super) struct Turnover {
    pub(super) touched: BTreeSet<String>,
    pub(super) departed: Vec<Restraint>,
    /// Whether each cgroup that the last whole round examined held nothing but demoted work. A job
    /// that is demoted as it arrives does not change that.
    pub(super) purity: BTreeMap<String, bool>,
}

fn parent(id: &str) -> Option<&str> {
    Some(id.rsplit_once('/')?.0)
}

fn is_only_demoted(restraint: &Restraint) -> bool {
    restraint.orders().map(|order| order.action).eq([Action::Demote])
}

impl Turnover {
    /// Whether a change at `id` leaves every other job's demotion where it is.
    fn is_confined(&self, id: &str, source: &CgroupSource) -> bool {
        let selection = source.selection();
        let is_job = selection.matches_revocable(id)
            && !(selection.is_production(id) || source.is_shielded(id) || is_system_group(id));
        match (is_job, source.revocable(id)) {
            (true, Some(_)) => parent(id).is_none_or(|parent| self.purity.contains_key(parent)),
            (true, None) => true,
            // Anything else spoils a cgroup above it by coming, and may have been all that spoilt it.
            (false, _) => {
                let mut above = lineage(id).filter_map(|id| self.purity.get(id));
                above.all(|&is_pure| !is_pure && source.is_production_candidate(id))
            }
        }
    }
}

impl Enforcer {
    /// Follows a round that has settled. `None` if it takes a whole round, which must then come.
    pub(super) fn follow_turnover(
        &mut self,
        tick: &Tick<'_>,
        source: &mut CgroupSource,
    ) -> Option<()> {
        let (settled, mut wanted_states) = (self.settled.as_mut()?, states(tick));
        let known = settled.states.len();
        wanted_states.by_ref().take(known).eq(settled.states.iter().copied()).then_some(())?;
        for (slot, state) in wanted_states {
            (state == State { demoted: true, ..State::default() }).then_some(())?;
            let mut restraint = Restraint::new(source.revocable_in(slot)?.clone());
            restraint.take_orders(state, true, tick.time());
            self.turnover.touched.insert(restraint.cgroup.id.clone());
            self.restraints.entry(slot).or_insert(restraint);
            settled.states.push((slot, state));
        }
        if self.turnover.touched.is_empty() && self.turnover.departed.is_empty() {
            return Some(());
        }
        let turnover = std::mem::take(&mut self.turnover);
        turnover.touched.iter().all(|id| turnover.is_confined(id, source)).then_some(())?;

        let mut undo = Vec::new();
        for gone in &turnover.departed {
            let is_sibling = |it: &Restraint| parent(&it.cgroup.id) == parent(&gone.cgroup.id);
            (is_only_demoted(gone) && self.restraints.values().any(is_sibling)).then_some(())?;
            let files = gone.orders().flat_map(Order::files);
            undo.extend(
                files
                    .filter(|(dir, _)| gone.cgroup.dirs.iter().flatten().any(|own| own == dir))
                    .cloned(),
            );
        }
        let mut demotions =
            Demotions::new(source, BTreeSet::new(), self.settings.demote_with, &mut self.vacancies);
        demotions.purity = turnover.purity;
        let mut wanted = Wanted::new();
        let slots: Vec<_> =
            turnover.touched.iter().filter_map(|id| source.revocable_slot(id)).collect();
        for slot in &slots {
            let restraint = self.restraints.get_mut(slot).filter(|it| is_only_demoted(it))?;
            let (cgroup, order) = restraint.limits().next()?;
            order.vet(tick.time(), || vet::vet(source, cgroup));
            order.is_vetted().then(|| order.place(&mut wanted, demotions.place(cgroup)))?;
        }
        self.turnover.purity = demotions.purity;

        undo.retain(|key| !wanted.contains_key(key));
        undo.iter().for_each(|key| _ = self.in_force.remove(key));
        let standings = self.ledger.adjust(&wanted, undo);
        self.in_force.extend(wanted);
        let mut is_settled = !self.ledger.is_stale()
            && !standings.values().any(|standing| matches!(standing, Standing::Failed(_)));
        for &slot in &slots {
            let order = self.restraints.get_mut(&slot)?.demotion.as_mut()?;
            self.results.extend(order.follow_up(slot, &standings, tick.time(), || false));
            is_settled &= order.is_done();
            source.restrain(slot);
        }
        is_settled.then_some(())
    }
}
