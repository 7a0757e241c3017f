//! Finds the detectors whose contentions no strategy would act on.

use std::collections::BTreeSet;

use crate::config::catalog::{Harm, STAGE_TYPES, StageType};
use crate::config::section::Section;
use crate::pipeline::Value;

/// A sort of contention. A detector's own are of two: those of its [`Harm`], and those in its input.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Sort {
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
            let detectors = match value::<Vec<String>>(strategy, "inputs") {
                Some(names) => names.into_iter().map(Some).collect(),
                None => vec![None],
            };
            for sort in sorts(strategy) {
                answered.extend(detectors.iter().map(|name| (sort.clone(), name.clone())));
            }
        }
        for detector in self.all("detector") {
            let Some(name) = value::<String>(detector, "name") else { continue };
            let own = sorts(detector);
            let help = if own.contains(&Sort::Memory) {
                "add a `largest_memory` strategy that reads it, or remove it"
            } else {
                "add it to the `inputs` of a strategy such as `ladder`, or remove it"
            };
            let mut all = own.into_iter().chain(value(detector, "input").map(Sort::In));
            if !all.any(|sort| {
                answered.contains(&(sort.clone(), None))
                    || answered.contains(&(sort, Some(name.clone())))
            }) {
                let message = format!("no strategy acts on what `{name}` finds");
                self.errors.add(detector.place_of("name"), message, Some(help.into()));
            }
        }
    }
}

fn sorts(stage: &Section) -> Vec<Sort> {
    let name = value::<String>(stage, "type");
    let is_it = |it: &&StageType| it.section == stage.kind && Some(it.name) == name.as_deref();
    match STAGE_TYPES.iter().find(is_it).map_or(Harm::None, |it| it.harm) {
        Harm::None => Vec::new(),
        Harm::Memory => vec![Sort::Memory],
        Harm::Performance => vec![Sort::Performance],
        Harm::Any => vec![Sort::Memory, Sort::Performance],
        Harm::InItsInput => Vec::from_iter(value(stage, "input").map(Sort::In)),
    }
}

fn value<T: Value>(section: &Section, key: &str) -> Option<T> {
    T::parse(section.entry(key)?.value.as_ref()?)
}
