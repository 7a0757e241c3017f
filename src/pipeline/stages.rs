//! A pipeline's stages, once they are wired.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::estimator::Estimator;
use super::metadata::{DeclaredFigure, Metadata};
use super::names::Names;
use super::{Detector, Filter, Guard, Need, Strategy};
use crate::model::Time;

/// The columns of the built-in signals that a stage reads, directly or through filters.
pub(super) type Sources = BTreeSet<usize>;

pub(super) struct StrategyStage {
    pub(super) stage: Box<dyn Strategy>,
    /// Indices of detectors; `None` for all.
    pub(super) inputs: Option<Vec<usize>>,
    pub(super) cooldown: Duration,
    pub(super) last_kill: Option<Time>,
}

/// The stages of a pipeline. Filter n writes column n.
#[derive(Default)]
pub(super) struct Stages {
    pub(super) names: Names,
    pub(super) filters: Vec<Box<dyn Filter>>,
    pub(super) metadata: Vec<Metadata>,
    pub(super) detectors: Vec<Box<dyn Detector>>,
    pub(super) strategies: Vec<StrategyStage>,
    pub(super) guard: Guard,
    pub(super) estimator: Option<Estimator>,
    /// Every named stage, with its sources.
    pub(super) readers: Vec<(Arc<str>, Sources)>,
    pub(super) needs: Vec<(usize, Need)>,
    pub(super) figures: Vec<DeclaredFigure>,
    /// Each valve, and whether it starts open.
    pub(super) valves: Vec<(String, bool)>,
}
