//! The three kinds of stage. Every stage runs on every sample, and reads no clock.

use super::{Column, Contention, Findings, Frame, Plan};
use crate::model::Carryover;

/// Derives one signal from others.
pub trait Filter: Send {
    /// Sets `out` for every subject in [`Frame::updated`], to `None` where there is no value.
    fn run(&mut self, frame: &Frame<'_>, out: &mut Column);
}

/// Finds harm.
pub trait Detector: Send {
    /// Reports the contentions of this sample.
    fn run(&mut self, frame: &Frame<'_>, out: &mut Findings);

    /// The present level of what `contention` measured, by which corrections are judged.
    /// By default it is the victim's new value of the contention's signal.
    fn level(&self, frame: &Frame<'_>, contention: &Contention) -> Option<f64> {
        frame.new_value(contention.signal, contention.victim)
    }

    /// A strategy has shown that revocable work does not cause `contention`, which this detector
    /// reported. It may take the change as normal, and say so with [`Findings::notice`].
    /// By default nothing happens.
    fn acquit(&mut self, _contention: &Contention, _out: &mut Findings) {}
}

/// Decides what to do about harm.
pub trait Strategy: Send {
    /// States what it wants. A demotion, throttle or freeze lasts only while it is asked for on
    /// every sample; a kill is asked for once.
    fn run(&mut self, frame: &Frame<'_>, found: &[Contention], plan: &mut Plan);

    /// Adds what it holds against jobs, for the run after this one. Only the ladder does.
    #[doc(hidden)]
    fn hand_on(&self, _frame: &Frame<'_>, _carryover: &mut Carryover) {}
}

// A stage may be a closure over its inputs and its history.

pub(super) fn filter_fn(
    run: impl FnMut(&Frame<'_>, &mut Column) + Send + 'static,
) -> Box<dyn Filter> {
    Box::new(run)
}

pub(super) fn detector_fn(
    run: impl FnMut(&Frame<'_>, &mut Findings) + Send + 'static,
) -> Box<dyn Detector> {
    Box::new(run)
}

pub(super) fn strategy_fn(
    run: impl FnMut(&Frame<'_>, &[Contention], &mut Plan) + Send + 'static,
) -> Box<dyn Strategy> {
    Box::new(run)
}

impl<F: FnMut(&Frame<'_>, &mut Column) + Send> Filter for F {
    fn run(&mut self, frame: &Frame<'_>, out: &mut Column) {
        self(frame, out);
    }
}

impl<F: FnMut(&Frame<'_>, &mut Findings) + Send> Detector for F {
    fn run(&mut self, frame: &Frame<'_>, out: &mut Findings) {
        self(frame, out);
    }
}

impl<F: FnMut(&Frame<'_>, &[Contention], &mut Plan) + Send> Strategy for F {
    fn run(&mut self, frame: &Frame<'_>, found: &[Contention], plan: &mut Plan) {
        self(frame, found, plan);
    }
}
