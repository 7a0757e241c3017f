//! The sidecar against a real Kubernetes API server, as the shipped service account.
//!
//! The server is slow to start, so one case runs every scenario, each on a node of its own.

mod admission;
mod calls;
mod chart;
mod describing;
mod evicting;
mod fleet;
mod node;
mod pods;
mod publishing;
mod server;
mod watching;

use std::thread;
use std::time::Instant;

use self::calls::count as each_node_makes_few_calls;
use self::chart::Chart;
use self::server::Server;
use crate::case::cases;
use crate::rig::Sandbox;

cases![
    Host: every_scenario_holds_against_a_real_api_server,
    OnRequest: the_charts_slow_scenarios_hold,
    OnRequest: each_node_makes_few_calls,
];

/// Narrows the scenarios to those whose names contain a part of its value, split at commas.
const FILTER_VARIABLE: &str = "SLACKWATER_SCENARIO";

type Scenario = (&'static str, fn(&Server));

macro_rules! scenarios {
    ($($function:path),+ $(,)?) => { &[$((stringify!($function), $function)),+] };
}

/// The released manifests that each round adds, a right on pods that they give, and the scenarios that then
/// run side by side. In the first the account has no right to change anything.
const ROUNDS: &[(&[&str], &str, &[Scenario])] = &[
    (
        &["fixtures/released-manifests/account.yaml", "fixtures/released-manifests/daemonset.yaml"],
        "watch",
        scenarios![
            describing::the_default_policy_reads_pods_figures_and_can_be_told_not_to,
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
            pods::only_production_is_a_victim_and_a_best_effort_job_is_not_demoted,
            pods::starting_exec_probes_and_stopping_get_through_a_throttle,
            pods::a_shortage_at_the_limit_of_all_pods_is_met_without_a_grace_period,
            pods::a_refusal_costs_no_kill_and_a_restart_gives_none_back,
            pods::slack_comes_from_what_is_allocatable_and_a_pod_is_held_to_its_part,
            describing::a_pods_own_target_is_defended_and_nothing_else_is_fetched,
        ],
    ),
    (&[], "get", scenarios![evicting::protection_outlasts_the_api_server]),
];

type ChartScenario = (&'static str, fn(&Chart<'_>));

/// These follow, on the chart. What reaches every node, as the pause does, has a round to itself.
const CHART_ROUNDS: &[&[ChartScenario]] = &[
    scenarios![
        admission::a_pod_that_asks_for_slack_must_be_revocable,
        admission::the_account_is_confined_to_its_node_and_to_revocable_pods,
        fleet::a_label_changes_the_mode_in_place,
        fleet::the_janitor_undoes_the_limits_and_the_offer_of_a_killed_sidecar,
        fleet::an_offer_lapses_with_its_lease,
        fleet::it_enforces_from_a_private_cgroup_namespace,
    ],
    scenarios![fleet::one_object_pauses_the_fleet],
];

const SLOW_CHART_ROUNDS: &[&[ChartScenario]] = &[
    scenarios![
        chart::bad_values_are_refused_and_monitoring_has_one_source,
        fleet::a_restart_without_the_api_server_keeps_the_mode_and_says_so,
        fleet::a_node_that_hears_late_observes_until_it_does,
    ],
    scenarios![fleet::a_changed_policy_is_loaded_and_a_bad_one_never],
    scenarios![chart::an_upgrade_keeps_the_mode_and_the_policy_and_can_be_rolled_back],
    scenarios![chart::an_uninstall_leaves_nothing_behind],
];

/// Runs scenarios side by side, and says of each whether it has held.
fn run_round<T: Sync>(
    scenarios: &[(&'static str, impl Fn(&T) + Sync)],
    subject: &T,
) -> Vec<(&'static str, bool)> {
    let filter = std::env::var(FILTER_VARIABLE).unwrap_or_default();
    let chosen = scenarios.iter().filter(|it| filter.split(',').any(|part| it.0.contains(part)));
    thread::scope(|scope| {
        let running = Vec::from_iter(chosen.map(|(name, scenario)| {
            let run = move || {
                let began = Instant::now();
                scenario(subject);
                eprint!("\n    {name}: {:.1?}", began.elapsed());
            };
            (*name, thread::Builder::new().name((*name).into()).spawn_scoped(scope, run).unwrap())
        }));
        running.into_iter().map(|(name, thread)| (name, thread.join().is_ok())).collect()
    })
}

fn every_scenario_holds_against_a_real_api_server() {
    // On cgroup v2 the first sandbox takes the controllers, and they must outlast all the others.
    let _controllers = Sandbox::new();
    let (server, mut results) = (&Server::start(), Vec::new());
    for (manifests, right, scenarios) in ROUNDS {
        manifests.iter().for_each(|manifest| server.create_from(manifest));
        server.await_right(right);
        results.extend(run_round(scenarios, server));
    }
    finish_on_the_chart(server, CHART_ROUNDS, results);
}

fn the_charts_slow_scenarios_hold() {
    let _controllers = Sandbox::new();
    finish_on_the_chart(&Server::start(), SLOW_CHART_ROUNDS, Vec::new());
}

fn finish_on_the_chart(
    server: &Server,
    rounds: &[&[ChartScenario]],
    mut results: Vec<(&str, bool)>,
) {
    let began = Instant::now();
    let chart = Chart::install(server);
    results.extend(rounds.iter().flat_map(|scenarios| run_round(scenarios, &chart)));
    eprint!("\n    the chart in all: {:.1?}", began.elapsed());
    assert!(!results.is_empty() && results.iter().all(|(_, has_held)| *has_held), "{results:#?}");
}
