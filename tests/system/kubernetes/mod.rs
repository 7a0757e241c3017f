//! The sidecar against a real Kubernetes API server, as the shipped service account.
//!
//! The server is slow to start, so one case runs every scenario, each on a node of its own.

mod evicting;
mod node;
mod publishing;
mod server;
mod watching;

use std::panic::{AssertUnwindSafe, catch_unwind};

use self::server::Server;
use crate::case::cases;

cases![Host: every_scenario_holds_against_a_real_api_server];

/// Narrows the scenarios to those whose names contain its value.
const FILTER_VARIABLE: &str = "SLACKWATER_SCENARIO";

type Scenario = (&'static str, fn(&mut Server));

macro_rules! scenarios {
    ($($function:path),+ $(,)?) => { &[$((stringify!($function), $function)),+] };
}

/// These run before the account has the right to change anything.
const OBSERVING: &[Scenario] =
    scenarios![watching::pods_are_found_and_classed_and_nothing_is_changed];

/// The last one may leave the server down if it fails.
const ENFORCING: &[Scenario] = scenarios![
    watching::the_kubelets_writes_succeed_under_each_limit,
    watching::the_janitor_undoes_what_a_lost_sidecar_left,
    evicting::a_disruption_budget_holds_and_one_pod_goes_at_a_time,
    publishing::slack_is_published_and_never_below_what_pods_hold,
    publishing::the_account_may_do_no_more_than_it_needs,
    evicting::protection_outlasts_the_api_server,
];

fn every_scenario_holds_against_a_real_api_server() {
    let filter = std::env::var(FILTER_VARIABLE).unwrap_or_default();
    let (mut server, mut failed, mut ran) = (Server::start(), Vec::new(), 0);
    for (manifests, scenarios) in [
        (["account.yaml", "daemonset.yaml"], OBSERVING),
        (["enforce.yaml", "example-job.yaml"], ENFORCING),
    ] {
        manifests.into_iter().for_each(|manifest| server.create_from(manifest));
        for (name, scenario) in scenarios.iter().filter(|(name, _)| name.contains(&filter)) {
            ran += 1;
            if catch_unwind(AssertUnwindSafe(|| scenario(&mut server))).is_err() {
                failed.push(name);
            }
        }
    }
    assert!(ran > 0 && failed.is_empty(), "of {ran} scenarios, these failed: {failed:#?}");
}
