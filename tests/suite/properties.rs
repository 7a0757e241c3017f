//! What holds for any trace.

use proptest::prelude::*;
use serde_json::Value;
use slackwater::config::Config;
use slackwater::model::{Class, Event, Sample};
use slackwater::sink::{JsonSink, Sink, TextSink};
use slackwater::source::{Replay, Source};

use crate::command::{executor, snapshot};

const PRESETS: [&str; 6] =
    ["default", "serenity", "serenity-assurance", "serenity-ips", "serenity-overload", "koordlet"];

/// Mostly a plausible number, and now and then an absurd one.
fn mostly(plausible: std::ops::Range<f64>) -> impl Strategy<Value = f64> {
    prop_oneof![40 => plausible, 1 => proptest::sample::select(vec![0.0, -1.0, 1e-300, 1e18, 1e300])]
}

/// Five names whose class may change, with steps of time, CPU use and IPC.
fn trace() -> impl Strategy<Value = String> {
    let entry =
        (prop::bool::weighted(0.9), prop::bool::weighted(0.02), mostly(0.0..4.0), mostly(0.1..2.0));
    prop::collection::vec((mostly(0.5..2.0), prop::collection::vec(entry, 5)), 0..60).prop_map(
        |steps| {
            let (mut now, mut totals) = (0.0, [0.0; 5]);
            let line = |(step, entries): (f64, Vec<(bool, bool, f64, f64)>)| {
                now += step;
                let listed = entries.into_iter().enumerate().filter(|(_, entry)| entry.0);
                let executors = listed.map(|(name, (_, is_flipped, usage, ipc))| {
                    totals[name] += usage;
                    executor(&name.to_string(), (name < 3) != is_flipped, now, totals[name], ipc)
                });
                format!("{}\n", snapshot(executors.collect()))
            };
            steps.into_iter().map(line).collect()
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_correction_is_aimed_at_production_and_every_number_is_finite(text in trace(), preset in prop::sample::select(&PRESETS[..])) {
        let mut pipeline = Config::preset(preset).unwrap().into_pipeline();
        let mut trace = Replay::from_reader("trace", std::io::Cursor::new(text)).unwrap();
        let (mut sample, mut json) = (Sample::default(), Vec::new());
        let (mut json_sink, mut text_sink) = (JsonSink::new(&mut json), TextSink::new(std::io::sink()));
        while trace.read(&mut sample).unwrap().is_continue() {
            sample.applied = true;
            let tick = pipeline.step(&sample).unwrap();
            for correction in tick.corrections() {
                let target = tick.executors().find(|view| view.slot() == correction.slot).unwrap();
                prop_assert_eq!(target.executor().class, Class::Revocable);
            }
            let is_sound = |event: &Event| !matches!(event, Event::Estimate { cpus } if !(0.0..=8.0).contains(&cpus.0));
            prop_assert!(tick.events().iter().all(is_sound));
            json_sink.emit(&tick).and(text_sink.emit(&tick)).unwrap();
        }
        // JSON has no NaN, so one would come out as null.
        for line in String::from_utf8(json).unwrap().lines() {
            let event: Value = serde_json::from_str(line).unwrap();
            let evidence = if event["evidence"].is_object() { &event["evidence"] } else { &event };
            let numbers = [event.get("time"), event.get("cpus"), evidence.get("baseline"), evidence.get("value")];
            prop_assert!(numbers.into_iter().flatten().all(Value::is_number), "{}", line);
        }
    }
}
