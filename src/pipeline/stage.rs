//! The three kinds of stage. Every stage runs on every sample, and reads no clock.

use super::{Column, Contention, Findings, Frame, Plan, Subject, Wiring};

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
        let victim: Subject = contention.victim;
        let fresh = frame.updated(contention.signal).contains(&victim);
        frame.value(contention.signal, victim).filter(|_| fresh)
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
}

/// Something that becomes a stage once the names of its inputs are resolved: the settings of a
/// built-in stage, or a closure `|wiring: &mut Wiring| MyStage { .. }`.
pub trait Blueprint<Stage: ?Sized> {
    /// Makes the stage. Faults go to `wiring`, and the stage is then never run.
    fn build(self, wiring: &mut Wiring<'_>) -> Box<Stage>;
}

macro_rules! closures_are_blueprints {
    ($($stage:ident),+) => {$(
        impl<F, S> Blueprint<dyn $stage> for F
        where
            F: FnOnce(&mut Wiring<'_>) -> S,
            S: $stage + 'static,
        {
            fn build(self, wiring: &mut Wiring<'_>) -> Box<dyn $stage> {
                Box::new(self(wiring))
            }
        }
    )+};
}
closures_are_blueprints!(Filter, Detector, Strategy);
