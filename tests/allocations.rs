//! A steady tick allocates nothing. The counter replaces the allocator, so this has its own binary.

#[path = "../benches/tick/node.rs"]
mod node;

use slackwater::config::Config;
use slackwater::model::{Cpus, Event, Nanos, NodeReading, Sample, Time};

use node::SteadyNode;

/// Gives the allocations in 20 ticks after a warm-up, and the contentions in them.
fn steady_ticks(preset: &str) -> (u64, usize) {
    let mut pipeline = Config::preset(preset).unwrap().into_pipeline();
    let (mut node, mut allocations, mut contentions) = (SteadyNode::new(1000), 0, 0);
    for index in 0..40 {
        let counted = allocation_counter::measure(|| {
            let events = pipeline.step(&node.sample).unwrap().events();
            contentions +=
                events.iter().filter(|event| matches!(event, Event::Contention(_))).count();
        });
        assert!(index > 0 || counted.count_total > 0, "arrivals allocate, so the counter works");
        allocations += if index >= 20 { counted.count_total } else { 0 };
        node.advance();
    }
    (allocations, contentions)
}

#[test]
fn a_healthy_node_costs_no_allocation_under_any_preset() {
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/config")).unwrap() {
        let path = entry.unwrap().path();
        let preset = path.file_stem().unwrap().to_str().unwrap();
        assert_eq!(steady_ticks(preset), (0, 0), "{preset}");
    }
}

#[test]
fn nor_does_a_sample_that_reads_only_a_few() {
    let mut pipeline = Config::preset("default").unwrap().into_pipeline();
    let mut node = SteadyNode::new(1000);
    for _ in 0..5 {
        pipeline.step(&node.sample).unwrap();
        node.advance();
    }
    node.read_only(20);
    let counted = allocation_counter::measure(|| {
        assert_eq!(pipeline.step(&node.sample).unwrap().restrained().count(), 250);
    });
    assert_eq!(counted.count_total, 0);
}

#[test]
fn nor_does_the_slack_predictor_over_a_day() {
    let mut pipeline =
        Config::parse("test", "[estimator]\nmax_violated = 0.01").unwrap().into_pipeline();
    let (mut sample, mut node) = (Sample::default(), NodeReading::default());
    node.cpus = Some(Cpus(64.0));
    let mut step = |minute: u32| {
        let busy = f64::from(minute) / 30.0;
        node.busy_time.get_or_insert_default().0 += Nanos::from_secs(60.0 * busy).0;
        node.idle_time.get_or_insert_default().0 += Nanos::from_secs(60.0 * (64.0 - busy)).0;
        (sample.time, sample.node) = (Time::from_secs(60.0 * f64::from(minute)), Some(node));
        assert!(pipeline.step(&sample).unwrap().estimate().is_some());
    };
    (0..5).for_each(&mut step);
    assert_eq!(allocation_counter::measure(|| (5..1440).for_each(step)).count_total, 0);
}

#[test]
fn nor_does_reporting_a_lasting_contention() {
    let mut pipeline =
        Config::parse("test", "[[detector]]\nname = \"full\"\ntype = \"too_high_cpu\"")
            .unwrap()
            .into_pipeline();
    let mut node = SteadyNode::new(1000);
    node.sample.node.as_mut().unwrap().cpus = Some(Cpus(8.0));
    for _ in 0..5 {
        pipeline.step(&node.sample).unwrap();
        node.advance();
    }
    let counted = allocation_counter::measure(|| {
        assert!(matches!(pipeline.step(&node.sample).unwrap().events(), [Event::Contention(_)]));
    });
    assert_eq!(counted.count_total, 0);
}
