//! The sidecar against a real Kubernetes API server, as the shipped service account.
//!
//! The server is slow to start, so one case runs every scenario, each on a node of its own.

mod evicting;
mod node;
mod publishing;
mod server;
mod watching;

use std::thread;
use std::time::Instant;

use self::server::Server;
use crate::case::cases;
use crate::rig::Sandbox;

cases![Host: every_scenario_holds_against_a_real_api_server];

/// Narrows the scenarios to those whose names contain its value.
const FILTER_VARIABLE: &str = "SLACKWATER_SCENARIO";

type Scenario = (&'static str, fn(&Server));

macro_rules! scenarios {
    ($($function:path),+ $(,)?) => { &[$((stringify!($function), $function)),+] };
}

/// The manifests that each round adds, a right on pods that they give, and the scenarios that then
/// run side by side. In the first the account has no right to change anything.
const ROUNDS: &[(&[&str], &str, &[Scenario])] = &[
    (
        &["fixtures/released-manifests/account.yaml", "fixtures/released-manifests/daemonset.yaml"],
        "watch",
        scenarios![
            watching::pods_are_found_and_classed_and_nothing_is_changed,
            watching::the_pod_is_alive_but_not_ready_until_it_finds_a_workload,
        ],
    ),
    (
        &["fixtures/released-manifests/enforce.yaml", "deploy/kubernetes/example-job.yaml"],
        "get",
        scenarios![
            watching::the_kubelets_writes_succeed_under_each_limit,
            watching::the_janitor_undoes_what_a_lost_sidecar_left,
            evicting::a_disruption_budget_holds_and_one_pod_goes_at_a_time,
            publishing::slack_is_published_and_never_below_what_pods_hold,
            publishing::the_account_may_do_no_more_than_it_needs,
        ],
    ),
    (&[], "get", scenarios![evicting::protection_outlasts_the_api_server]),
];

fn every_scenario_holds_against_a_real_api_server() {
    let filter = std::env::var(FILTER_VARIABLE).unwrap_or_default();
    // On cgroup v2 the first sandbox takes the controllers, and they must outlast all the others.
    let _controllers = Sandbox::new();
    let (server, mut results) = (&Server::start(), Vec::new());
    for (manifests, right, scenarios) in ROUNDS {
        manifests.iter().for_each(|manifest| server.create_from(manifest));
        server.await_right(right);
        thread::scope(|scope| {
            let start = |&(name, scenario): &Scenario| {
                let run = move || {
                    let began = Instant::now();
                    scenario(server);
                    eprint!("\n    {name}: {:.1?}", began.elapsed());
                };
                (name, thread::Builder::new().name(name.into()).spawn_scoped(scope, run).unwrap())
            };
            let running: Vec<_> =
                scenarios.iter().filter(|it| it.0.contains(&filter)).map(start).collect();
            results.extend(running.into_iter().map(|(name, thread)| (name, thread.join().is_ok())));
        });
    }
    assert!(!results.is_empty() && results.iter().all(|(_, has_held)| *has_held), "{results:#?}");
}
