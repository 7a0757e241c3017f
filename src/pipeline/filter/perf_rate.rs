//! Signals from windows of hardware counts.

use crate::model::{PerfWindow, Time};
use crate::pipeline::{Column, Filter, Frame, PerExecutor};

/// Gives `derive` of each perf window once, however often the window is polled.
pub(in crate::pipeline) struct PerfRate<F> {
    derive: F,
    last_window: PerExecutor<Option<Time>>,
}

impl<F: Fn(&PerfWindow) -> Option<f64>> PerfRate<F> {
    pub(in crate::pipeline) fn of(derive: F) -> Self {
        Self { derive, last_window: PerExecutor::default() }
    }
}

impl<F: Fn(&PerfWindow) -> Option<f64> + Send> Filter for PerfRate<F> {
    fn run(&mut self, frame: &Frame<'_>, out: &mut Column) {
        for (subject, reading) in frame.readings() {
            let value = reading.perf.as_ref().and_then(|window| {
                let last = self.last_window.entry(subject, || None).replace(window.time);
                (self.derive)(window).filter(|_| last != Some(window.time))
            });
            out.set(subject, value);
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::model::{PerfWindow, Time};
    use crate::pipeline::filter::Valve;
    use crate::pipeline::testing::Node;

    #[test]
    fn a_window_counts_once_and_zero_cycles_give_no_ipc() {
        let mut node = Node::new(|stages| stages.filter("out", Valve::new("ipc")));
        let web = node.production("web");
        let ipcs = [(1.0, 10), (1.0, 10), (2.0, 0), (3.0, 40)].map(|(time, cycles)| {
            node.reading(web).perf = Some(PerfWindow {
                time: Time::from_secs(time),
                cycles: Some(cycles),
                instructions: Some(20),
                ..PerfWindow::default()
            });
            node.step().value(web, "out")
        });
        assert_eq!(ipcs, [Some(2.0), None, None, Some(0.5)]);
    }
}
