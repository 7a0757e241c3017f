//! The signals that every page has, whatever its config reads.

use crate::pipeline::{Column, ExecutorView, Filter, Frame, Pipeline, Tick, Wiring};

pub(super) const USAGE: &str = "cpu_usage";
pub(super) const STALL: &str = "cpu_stall";
pub(super) const NODE_CPUS: &str = "node_cpus";
pub(super) const NODE_USAGE: &str = "node_cpu_usage";

/// A built-in signal is computed only if some stage reads it.
struct Reader;

impl Filter for Reader {
    fn run(&mut self, _: &Frame<'_>, _: &mut Column) {}
}

/// A pipeline that computes them, and decides nothing.
pub(super) fn pipeline() -> Pipeline {
    let mut builder = Pipeline::builder();
    builder.filter("reader", |wiring: &mut Wiring<'_>| {
        for name in [USAGE, STALL, NODE_CPUS, NODE_USAGE] {
            wiring.signal("input", name);
        }
        Reader
    });
    builder.assemble()
}

pub(super) fn of_executor(view: ExecutorView<'_>, signal: &str) -> Option<f64> {
    view.signals().find_map(|(name, value)| (name == signal).then_some(value))
}

pub(super) fn of_node(tick: &Tick<'_>, signal: &str) -> Option<f64> {
    tick.node_signals().find_map(|(name, value)| (name == signal).then_some(value))
}
