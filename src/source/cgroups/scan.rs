//! The cgroups that match, and the class of each. It is kept up to date one subtree at a time, so
//! that a job which comes or goes costs the same beside any number of others.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tracing::warn;

use crate::linux::Cgroup;
use crate::linux::selection::{Selection, is_system_group, is_within, lineage, within};
use crate::model::{Class, Text};

#[derive(Debug, Default)]
pub(super) struct Scan {
    matches: BTreeMap<String, Arc<Cgroup>>,
    /// Those that are executors whenever they have processes.
    pub(super) candidates: BTreeMap<String, (Class, Arc<Cgroup>)>,
    /// Those that match a revocable glob and are never a target.
    pub(super) shielded: BTreeSet<String>,
    pub(super) residents: Vec<(String, &'static str)>,
}

impl Scan {
    /// Takes `found` for all the matches at or below `top`. Adds each id whose entry in
    /// `candidates` is new, different or gone to `changed`.
    pub(super) fn replace(
        &mut self,
        selection: &Selection,
        (top, found): (&str, BTreeMap<String, Cgroup>),
        changed: &mut BTreeSet<String>,
    ) {
        let gone = within(&self.matches, top).filter(|(id, _)| !found.contains_key(*id));
        for id in gone.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.matches.remove(&id);
            self.shielded.remove(&id);
            changed.extend(self.candidates.remove(&id).map(|_| id));
        }
        self.matches.extend(found.into_iter().map(|(id, cgroup)| (id, cgroup.into())));
        // Production that comes or goes can change the class of a cgroup above, and so of all in that.
        let mut above = lineage(top).filter(|id| *id != top);
        let top = above.find(|id| self.classify(selection, id, changed)).unwrap_or(top);
        for id in within(&self.matches, top).map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.classify(selection, &id, changed);
        }
    }

    /// Leaves nobody revocable, until the whole tree is replaced.
    pub(super) fn drop_revocable(&mut self, changed: &mut BTreeSet<String>) {
        let revocable = self.candidates.extract_if(.., |_, (class, _)| *class == Class::Revocable);
        changed.extend(revocable.map(|(id, _)| id));
    }

    /// Returns whether that changes its entry in `candidates`. Those above it must come first.
    fn classify(
        &mut self,
        selection: &Selection,
        id: &str,
        changed: &mut BTreeSet<String>,
    ) -> bool {
        let Some(cgroup) = self.matches.get(id) else { return false };
        let shield = self.shield(selection, id);
        match &shield {
            Some(why) if self.shielded.insert(id.into()) => {
                let claim = match selection.listed.contains_key(id) {
                    true => "is listed as revocable",
                    false => "matches a revocable glob",
                };
                warn!("{} {claim}, but is never a target: {}", Text(id), Text(why));
            }
            Some(_) => {}
            None => drop(self.shielded.remove(id)),
        }
        let is_revocable = shield.is_none() && selection.matches_revocable(id);
        let class = match selection.is_production(id) {
            true => Some(Class::Production),
            false => is_revocable.then_some(Class::Revocable),
        };
        // A cgroup's figures include its children's, so only the outermost of a class counts.
        let is_inner = |class| {
            let mut above = lineage(id).filter(|ancestor| *ancestor != id);
            above
                .any(|ancestor| self.candidates.get(ancestor).is_some_and(|outer| outer.0 == class))
        };
        let candidate = class.filter(|&class| !is_inner(class)).map(|class| (class, cgroup));
        if candidate == self.candidates.get(id).map(|(class, cgroup)| (*class, cgroup)) {
            return false;
        }
        match candidate {
            Some((class, cgroup)) => self.candidates.insert(id.into(), (class, cgroup.clone())),
            None => self.candidates.remove(id),
        };
        changed.insert(id.into());
        true
    }

    /// Why a cgroup that is said to be revocable is never a target.
    fn shield(&self, selection: &Selection, id: &str) -> Option<String> {
        let held = || within(&self.matches, id).rfind(|(id, _)| selection.is_production(id));
        if !selection.matches_revocable(id) {
            None
        } else if selection.is_production(id) {
            Some("it matches a production glob too".into())
        } else if let Some((held, _)) = held() {
            Some(format!("it holds the production cgroup {held}"))
        } else if let Some((_, who)) = self.residents.iter().find(|(it, _)| is_within(it, id)) {
            Some(format!("it holds {who}"))
        } else {
            is_system_group(id).then(|| "it is a system slice as a whole".into())
        }
    }
}
