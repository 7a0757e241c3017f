//! Signals from windows of hardware counts.

use crate::model::PerfWindow;
use crate::pipeline::{Filter, PerExecutor, filter_fn};

/// Gives `derive` of each perf window once, however often the window is polled.
pub(in crate::pipeline) fn perf_rate(
    derive: impl Fn(&PerfWindow) -> Option<f64> + Send + 'static,
) -> Box<dyn Filter> {
    let mut last_window = PerExecutor::default();
    filter_fn(move |frame, out| {
        for (subject, reading) in frame.readings() {
            let value = reading.perf.as_ref().and_then(|window| {
                let last = last_window.entry(subject, || None).replace(window.time);
                derive(window).filter(|_| last != Some(window.time))
            });
            out.set(subject, value);
        }
    })
}

#[cfg(test)]
mod tests {
    use crate::model::{PerfWindow, Time};
    use crate::pipeline::filter::Valve;
    use crate::pipeline::testing::Node;

    #[test]
    fn a_window_counts_once_and_zero_cycles_give_no_ipc() {
        let (mut node, web) = Node::with_filter(Valve::new("ipc"));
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
