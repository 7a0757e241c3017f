//! The runs: without a sidecar for the truth, and under each arm.

use std::fs;
use std::thread::sleep;

use serde_json::Value;

use crate::arm::Arm;
use crate::node::{Neighbours, Node, Rates, SERVICE};
use crate::options::Options;
use crate::rig::{Launch, Sidecar};

/// Three runs in a row, with no sidecar.
pub(crate) struct Cycle {
    pub(crate) alone: Rates,
    pub(crate) harmless: Rates,
    pub(crate) all: Rates,
}

/// One run of one arm.
pub(crate) struct Outcome {
    pub(crate) arm: Arm,
    /// Once it has had its time to settle.
    pub(crate) rates: Rates,
    /// Just before the run and just after it, since a shared machine's speed drifts.
    pub(crate) alone: [Rates; 2],
    /// All that the sidecar printed.
    pub(crate) events: Vec<Value>,
}

impl Outcome {
    /// The service's, as a share of its speed alone.
    pub(crate) fn speed(&self) -> f64 {
        let [before, after] = self.alone.map(|alone| alone.steps_per_second);
        self.rates.steps_per_second / before.midpoint(after)
    }
}

/// Every other cycle runs backwards, so that a steady drift cancels.
pub(crate) fn alternate(node: &Node, options: &Options) -> Vec<Cycle> {
    let batch = node.start_batch();
    let beside = |neighbours| {
        batch.let_run(neighbours);
        node.measure(options.truth_seconds)
    };
    let cycle = |number: u32| {
        let (all, harmless, alone) = (Neighbours::All, Neighbours::Harmless, Neighbours::None);
        if number.is_multiple_of(2) {
            Cycle { all: beside(all), harmless: beside(harmless), alone: beside(alone) }
        } else {
            Cycle { alone: beside(alone), harmless: beside(harmless), all: beside(all) }
        }
    };
    (0..options.cycles).map(cycle).collect()
}

/// `before` is the service alone, just now.
pub(crate) fn run(node: &Node, options: &Options, arm: Arm, round: u32, before: Rates) -> Outcome {
    let batch = node.start_batch();
    if !arm.head_start().is_zero() {
        batch.let_run(Neighbours::Harmless);
    }
    let sidecar = start_sidecar(node, options, arm, round);
    sleep(arm.head_start());
    batch.let_run(Neighbours::All);

    // The other presets have no search to make.
    let divisor = if arm.is_default_policy() { 1 } else { 3 };
    sleep(options.settle_seconds / divisor);
    let rates = node.measure(options.seconds / divisor);
    assert!(sidecar.is_alive() && sidecar.stop().success(), "{}", sidecar.transcript());
    drop(batch);
    let after = node.measure(options.reference_seconds);
    Outcome { arm, rates, alone: [before, after], events: sidecar.events() }
}

/// The sidecar is not pinned: it runs wherever the scheduler puts it, as it would in use.
fn start_sidecar(node: &Node, options: &Options, arm: Arm, round: u32) -> Sidecar {
    let (service, config) = (node.sandbox.id(SERVICE), node.scratch.path().join("config.toml"));
    fs::write(&config, arm.config(&service, &node.figure_file())).expect("to write the config");
    let mut arguments = vec!["--enforce".into(), "--config".into(), config.display().to_string()];
    arguments.extend(["--production".into(), service]);
    arguments.extend(["--revocable".into(), node.sandbox.id("batch/*")]);
    let own = options.set.iter().filter(|_| arm.is_default_policy()).cloned();
    arguments.extend(arm.overrides().into_iter().chain(own).flat_map(|it| ["--set".into(), it]));
    if let Some(directory) = &options.record {
        fs::create_dir_all(directory).expect("a directory for the recordings");
        let file = directory.join(format!("{arm}-{}.jsonl", round + 1));
        arguments.extend(["--record".into(), file.display().to_string()]);
    }
    Launch::new(arguments).start()
}
