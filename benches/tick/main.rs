//! One tick of a pipeline over 1,000 executors, beside a bare loop over the same sample. Then one
//! that reads only a few executors, on a large node beside a small one.

mod node;

use std::hint::black_box;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use criterion::Criterion;
use slackwater::config::Config;
use slackwater::model::Sample;

use node::SteadyNode;

const EXECUTORS: u16 = 1000;
const MOST_MICROS: f64 = 100.0;
/// Past the five minutes for which Serenity's estimator ignores a new executor.
const WARM_UP_SAMPLES: u32 = 400;

/// The least that any controller does: one CPU rate and one IPC for each executor, each smoothed.
fn bare_loop() -> impl FnMut(&Sample) {
    let mut history = vec![(0, 0.0, 0.0); EXECUTORS.into()];
    move |sample| {
        for (reading, (cpu_time, usage, ipc)) in sample.readings.iter().zip(&mut history) {
            let (Some(now), Some(perf)) = (reading.cpu_time, reading.perf) else { continue };
            *usage = 0.9 * (now.0 - std::mem::replace(cpu_time, now.0)) as f64 / 1e9 + 0.1 * *usage;
            *ipc = 0.9 * perf.instructions.unwrap_or(0) as f64 / perf.cycles.unwrap_or(1) as f64
                + 0.1 * *ipc;
        }
        black_box(&history);
    }
}

fn preset(name: &str) -> impl FnMut(&Sample) + use<> {
    let mut pipeline = Config::preset(name).expect("a preset").into_pipeline();
    move |sample| _ = black_box(pipeline.step(sample).expect("a sound sample").events())
}

/// Gives the mean time of a tick, and the allocations in one. Making the sample is not timed.
fn measure(
    criterion: &mut Criterion,
    name: &str,
    (executors, read): (u16, u16),
    mut tick: impl FnMut(&Sample),
) -> Option<(f64, u64)> {
    let mut node = SteadyNode::new(executors);
    for index in 0..WARM_UP_SAMPLES {
        if read < executors && index == WARM_UP_SAMPLES / 2 {
            node.read_only(read.into());
        }
        tick(&node.sample);
        node.advance();
    }
    let allocations = allocation_counter::measure(|| tick(&node.sample)).count_total;
    let (mut total, mut ticks) = (Duration::ZERO, 0);
    criterion.bench_function(&format!("tick/{name}"), |bencher| {
        bencher.iter_custom(|iterations| {
            let before = total;
            for _ in 0..iterations {
                node.advance();
                let start = Instant::now();
                tick(&node.sample);
                total += start.elapsed();
            }
            ticks += iterations;
            total - before
        });
    });
    (ticks > 0).then(|| (total.as_secs_f64() * 1e6 / ticks as f64, allocations))
}

fn main() -> ExitCode {
    let mut criterion = Criterion::default().configure_from_args();
    let all = (EXECUTORS, EXECUTORS);
    let bare = measure(&mut criterion, "bare-loop", all, bare_loop());
    let presets = ["serenity", "default"]
        .map(|name| (name, measure(&mut criterion, name, all, preset(name))));
    let partial = [0, 20].map(|read| {
        let measured = [200, 2000].map(|executors| {
            let name = format!("{read}-of-{executors}");
            measure(&mut criterion, &name, (executors, read), preset("default"))
        });
        (read, measured)
    });
    criterion.final_summary();
    let mut has_missed = false;
    for (name, measured) in presets {
        if let Some(((micros, allocations), (bare, _))) = measured.zip(bare) {
            let (ratio, is_met) = (micros / bare, micros <= MOST_MICROS && allocations == 0);
            let verdict = if is_met { "met" } else { "MISSED" };
            has_missed |= !is_met;
            println!(
                "{name}.toml: {micros:.1} µs a tick, {ratio:.1} times the bare loop's {bare:.1} µs, {allocations} allocations: {verdict}"
            );
        }
    }
    for (read, [small, large]) in partial {
        if let Some(((small, _), (large, allocations))) = small.zip(large) {
            let ratio = large / small;
            println!(
                "default.toml, {read} read of 2000: {large:.2} µs a tick, {ratio:.2} times the {small:.2} µs of {read} of 200, {allocations} allocations"
            );
        }
    }
    ExitCode::from(u8::from(has_missed))
}
