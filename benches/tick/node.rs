//! A busy node on which nothing is wrong, shared with the test that counts allocations.

use slackwater::model::{
    Arrival, Bytes, Class, Cpus, Executor, ExecutorId, Nanos, NodeReading, PerfWindow, Reading,
    Sample, Slot, Stall, Time,
};

/// Three quarters of the executors are production. Every one is read in every sample, with CPU
/// time, pressure, memory and a perf window whose IPC wavers by a few percent.
pub(crate) struct SteadyNode {
    pub(crate) sample: Sample,
    second: u64,
}

impl SteadyNode {
    /// The first sample, in which everybody arrives.
    pub(crate) fn new(executors: u16) -> Self {
        let mut sample = Sample::default();
        for number in 0..executors {
            let class = if number % 4 == 3 { Class::Revocable } else { Class::Production };
            let executor =
                Executor::new(ExecutorId::new(Some("fw"), &format!("executor-{number}")), class);
            sample.arrivals.push(Arrival::new(Slot(number), executor));
            sample.readings.push(Reading::failed(Slot(number)));
        }
        let mut node = NodeReading::default();
        node.cpus = Some(Cpus(2.0 * f64::from(executors)));
        (node.memory_total, node.memory_available) = (Some(Bytes(1 << 40)), Some(Bytes(1 << 39)));
        sample.node = Some(node);
        Self { sample, second: 0 }
    }

    /// From now on only so many executors are read, and the node is not, as between two sweeps.
    pub(crate) fn read_only(&mut self, executors: usize) {
        self.sample.readings.truncate(executors);
        self.sample.node = None;
    }

    /// Moves on to the next sample.
    pub(crate) fn advance(&mut self) {
        self.second += 1;
        let (second, time) = (self.second, Time::from_secs(1.7e9 + self.second as f64));
        self.sample.arrivals.clear();
        self.sample.time = time;
        for (number, reading) in (0..).zip(&mut self.sample.readings) {
            let mut perf = PerfWindow::default();
            (perf.time, perf.duration) = (time, Some(Nanos(1_000_000_000)));
            perf.cycles = Some(1_500_000_000);
            perf.instructions = Some(2_000_000_000 + (second * 7 + number * 13) % 11 * 10_000_000);
            (reading.time, reading.perf) = (Some(time), Some(perf));
            (reading.allocation, reading.memory) = (Some(Cpus(1.0)), Some(Bytes(1 << 28)));
            reading.cpu_time = Some(Nanos(second * 500_000_000));
            reading.cpu_pressure =
                Some(Stall { some: Nanos(second * 2000), full: Some(Nanos(second * 1000)) });
        }
    }
}
