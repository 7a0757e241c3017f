//! Finds the detectors whose contentions no strategy would act on.

use std::collections::BTreeSet;

use crate::config::catalog::{Harm, STAGE_TYPES, StageType};
use crate::config::section::Section;
use crate::pipeline::POD_TARGET;

/// A kind of contention. A detector's own are of two: those of its [`Harm`], and those in its input.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum HarmKind {
    Memory,
    Performance,
    In(String),
}

impl super::Loader<'_> {
    /// A config with no strategy only watches, so none of its detectors is amiss.
    pub(super) fn refuse_unread_detectors(&mut self) {
        if self.all("strategy").next().is_none() {
            return;
        }
        // Each with the detector that it is answered for, or with none for every detector.
        let mut answered = BTreeSet::new();
        for strategy in self.all("strategy") {
            let detectors = match strategy.get::<Vec<String>>("inputs") {
                Some(names) => names.into_iter().map(Some).collect(),
                None => vec![None],
            };
            for kind in harm_kinds(strategy) {
                answered.extend(detectors.iter().map(|name| (kind.clone(), name.clone())));
            }
        }
        let is_heard = |name| answered.contains(&(HarmKind::Performance, name));
        let pods = self.all("pods").find(|pods| pods.get("figures") == Some(true));
        if let Some(pods) = pods.filter(|_| !(is_heard(None) || is_heard(Some(POD_TARGET.into()))))
        {
            let message = format!("no strategy acts on what `{POD_TARGET}` finds in pods' figures");
            let help =
                "add it to the `inputs` of a strategy such as `ladder`, or write `figures = false`";
            self.errors.add(pods.place_of("figures"), message, Some(help.into()));
        }
        for detector in self.all("detector") {
            let Some(name) = detector.get::<String>("name") else { continue };
            let own = harm_kinds(detector);
            let help = if own.contains(&HarmKind::Memory) {
                "add a `largest_memory` strategy that reads it, or remove it"
            } else {
                "add it to the `inputs` of a strategy such as `ladder`, or remove it"
            };
            let mut all = own.into_iter().chain(detector.get("input").map(HarmKind::In));
            if !all.any(|kind| {
                answered.contains(&(kind.clone(), None))
                    || answered.contains(&(kind, Some(name.clone())))
            }) {
                let message = format!("no strategy acts on what `{name}` finds");
                self.errors.add(detector.place_of("name"), message, Some(help.into()));
            }
        }
    }
}

fn harm_kinds(stage: &Section) -> Vec<HarmKind> {
    let name = stage.get::<String>("type");
    let is_it = |it: &&StageType| it.section == stage.kind && Some(it.name) == name.as_deref();
    match STAGE_TYPES.iter().find(is_it).map_or(Harm::None, |it| it.harm) {
        Harm::None => Vec::new(),
        Harm::Memory => vec![HarmKind::Memory],
        Harm::Performance => vec![HarmKind::Performance],
        Harm::Any => vec![HarmKind::Memory, HarmKind::Performance],
        Harm::InItsInput => Vec::from_iter(stage.get("input").map(HarmKind::In)),
    }
}
