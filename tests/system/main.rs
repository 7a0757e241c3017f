//! The system suite: real processes in real cgroups. It needs root and `.ci/install`.
//!
//! Run it with `cargo test --test system [FILTER]`. A missing prerequisite is a failure.

mod agent;
mod browser;
mod case;
mod churn;
mod confining;
mod counting;
mod disputes;
mod emulated;
mod killing;
#[cfg(feature = "kubernetes")]
mod kubernetes;
mod limits;
mod mesos;
mod operating;
mod outside;
mod pmu;
mod policy;
mod recovery;
mod resctrl;
mod restarting;
mod rig;
mod rig_checks;
mod scene;
mod sensing;
mod shared_data;
mod soak;
mod waiting;
mod watcher;

use std::process::ExitCode;

use case::{Case, Machine};
use libtest_mimic::Arguments;

/// Every module of cases, under the prefix that its cases' names get.
const GROUPS: &[(&str, &[Case])] = &[
    ("rig", rig_checks::CASES),
    ("shared_data", shared_data::CASES),
    ("killing", killing::CASES),
    ("limits", limits::CASES),
    ("recovery", recovery::CASES),
    ("restarting", restarting::CASES),
    ("operating", operating::CASES),
    ("policy", policy::CASES),
    ("counting", counting::CASES),
    ("waiting", waiting::CASES),
    ("confining", confining::CASES),
    ("disputes", disputes::CASES),
    ("resctrl", resctrl::CASES),
    ("churn", churn::CASES),
    ("soak", soak::CASES),
    ("watcher", watcher::CASES),
    ("agent", agent::CASES),
    ("browser", browser::CASES),
    #[cfg(feature = "kubernetes")]
    ("kubernetes", kubernetes::CASES),
    ("mesos", mesos::CASES),
    ("outside", outside::CASES),
    ("pmu", pmu::CASES),
    ("emulated", emulated::CASES),
];

fn main() -> ExitCode {
    rig::become_workload_if_asked();
    rig::clean_up_on_signals();

    let mut arguments = Arguments::from_args();
    // Cases measure CPU time and contention, so each needs the machine to itself.
    arguments.test_threads = Some(1);

    let machine = Machine::this_one();
    let trials = GROUPS
        .iter()
        .flat_map(|(group, cases)| cases.iter().filter_map(|case| case.trial(group, machine)))
        .collect();
    libtest_mimic::run(&arguments, trials).exit_code()
}
