//! The room under the memory limits that executors share.

use crate::pipeline::{Filter, filter_fn};

/// The built-in signal `parent_memory_available`.
pub(in crate::pipeline) fn parent_memory() -> Box<dyn Filter> {
    filter_fn(|frame, out| {
        if frame.sample.node.is_some() {
            out.clear();
        }
        for limit in &frame.sample.memory_limits {
            let share = limit.available_share();
            for subject in limit.executors.iter().filter_map(|&slot| frame.roster.holder(slot)) {
                out.set(subject, Some(out.get(subject).map_or(share, |outer| outer.min(share))));
            }
        }
    })
}
