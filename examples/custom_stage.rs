//! Adds stages of your own to a preset: a detector for a service that uses most of its allocation,
//! and a strategy that makes room for it.
//!
//!     cargo run --example custom_stage -- fixtures/scenarios/s5_too_high_cpu.json

use std::error::Error;
use std::io;

use slackwater::config::Config;
use slackwater::model::{ContentionKind, Cpus, Sample};
use slackwater::pipeline::{
    Contention, Detector, Findings, Frame, PerExecutor, Plan, Signal, Strategy, Trigger, Wiring,
};
use slackwater::sink::{Sink, TextSink};
use slackwater::source::{Replay, Source};

/// Reports production that has used 70% of its allocation for five samples in a row.
struct NearAllocation {
    usage: Signal,
    allocation: Signal,
    streaks: PerExecutor<u32>,
}

impl Detector for NearAllocation {
    fn run(&mut self, frame: &Frame<'_>, out: &mut Findings) {
        for &executor in frame.updated(self.usage).iter().filter(|&&e| !frame.is_revocable(e)) {
            // No value is not zero: it neither lengthens a streak nor ends one.
            let Some(used) = frame.value(self.usage, executor) else { continue };
            let Some(granted) = frame.value(self.allocation, executor) else { continue };
            let (comfortable, streak) = (0.7 * granted, self.streaks.entry(executor, || 0));
            *streak = if used > comfortable { *streak + 1 } else { 0 };
            if *streak >= 5 {
                let found =
                    Contention::new(ContentionKind::Cpu, executor, self.usage, comfortable, used);
                out.report(found.with_severity(used - comfortable));
            }
        }
    }
}

/// Caps every revocable executor for as long as there is a contention.
struct MakeRoom;

impl Strategy for MakeRoom {
    fn run(&mut self, frame: &Frame<'_>, found: &[Contention], plan: &mut Plan) {
        let Some(cause) = found.first() else { return };
        for target in frame.targets() {
            plan.throttle(target, Cpus(0.5), Some(cause), format_args!("production needs room"));
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args().nth(1).ok_or("give the path of a trace")?;
    let mut pipeline = Config::preset("serenity-overload")?
        .into_builder()
        .detector("near_allocation", |wiring: &mut Wiring<'_>| NearAllocation {
            // A filter of the preset, and a built-in signal.
            usage: wiring.executor_signal("usage", "smooth_cpu"),
            allocation: wiring.executor_signal("allocation", "cpu_allocation"),
            streaks: PerExecutor::default(),
        })
        .strategy(
            "make_room",
            Trigger::new().inputs(vec!["near_allocation".to_owned()]),
            |_: &mut Wiring<'_>| MakeRoom,
        )
        .build()?;

    let (mut trace, mut sink) = (Replay::open(path)?, TextSink::new(io::stdout()));
    let mut sample = Sample::default();
    while trace.read(&mut sample)?.is_continue() {
        sink.emit(&pipeline.step(&sample)?)?;
    }
    Ok(sink.finish()?)
}
