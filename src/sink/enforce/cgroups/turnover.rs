//! Whether jobs that come and go leave every other job's demotion where it is.

use std::collections::BTreeMap;

use super::super::Turnover;
use super::kind::Key;
use crate::linux::Cgroup;
use crate::linux::selection::{is_system_group, lineage};
use crate::model::Slot;
use crate::sink::enforce::Isolation;
use crate::source::cgroups::CgroupSource;

fn parent(id: &str) -> Option<&str> {
    Some(id.rsplit_once('/')?.0)
}

/// A job that is demoted as it arrives does not change the `purity` of any cgroup.
fn is_confined(id: &str, source: &CgroupSource, purity: &BTreeMap<String, bool>) -> bool {
    let selection = source.selection();
    let is_job = selection.matches_revocable(id)
        && !(selection.is_production(id) || source.is_shielded(id) || is_system_group(id));
    match (is_job, source.revocable(id)) {
        (true, Some(_)) => parent(id).is_none_or(|parent| purity.contains_key(parent)),
        (true, None) => true,
        // Anything else spoils a cgroup above it by coming, and may have been all that spoilt it.
        (false, _) => {
            let mut above = lineage(id).filter_map(|id| purity.get(id));
            above.all(|&is_pure| !is_pure && source.is_production_candidate(id))
        }
    }
}

/// The executors to look at, and the files of the departed to undo. `None` if it takes a whole round.
pub(super) fn follow<I: Isolation<Target = Cgroup, Place = Key>>(
    Turnover { restraints, departures, has_changed }: Turnover<'_, I>,
    source: &CgroupSource,
    purity: &BTreeMap<String, bool>,
) -> Option<(Vec<Slot>, Vec<Key>)> {
    let present = has_changed.then(|| restraints.values()).into_iter().flatten();
    let arrived = present.filter(|it| it.is_new()).map(|it| &it.target.id);
    let (mut slots, mut undo) = (Vec::new(), Vec::new());
    for id in source.touched().iter().chain(arrived) {
        is_confined(id, source, purity).then_some(())?;
        if let Some(slot) = source.revocable_slot(id) {
            restraints.get(&slot)?.active_demotion().map(|_| slots.push(slot))?;
        }
    }
    for gone in departures {
        let has_sibling =
            restraints.values().any(|it| parent(&it.target.id) == parent(&gone.target.id));
        (gone.is_at_rest() && has_sibling).then_some(())?;
        let is_its_own = |(dir, _): &&Key| gone.target.dirs.iter().flatten().any(|own| own == dir);
        undo.extend(gone.orders.iter().flat_map(|order| &order.places).filter(is_its_own).cloned());
    }
    Some((slots, undo))
}
