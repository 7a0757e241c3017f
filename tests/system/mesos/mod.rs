//! The sidecar beside a Mesos agent: our own in another process, and a stand-in for what that
//! cannot show. The policy and the certificates also serve the Kubernetes cases.

mod certificate;
pub(crate) mod harm;
mod own_agent;
mod replies;
mod stand_in;

pub(crate) use certificate::issue_certificates;
use own_agent::*;
use replies::*;

use crate::case::cases;

cases![
    Host: captures_of_real_agents_are_joined_over_tls_with_a_login,
    Host: a_wrong_login_or_an_unknown_authority_gives_no_data,
    Host: missing_data_is_never_an_idle_agent_and_a_perf_window_counts_once,
    Host: a_docker_container_is_killed_in_its_cgroup_but_only_while_it_is_revocable,
    Host: our_agents_task_is_throttled_in_its_cgroup_and_killed_by_the_agent,
    Host: without_its_cgroup_a_task_is_measured_and_killed_and_limits_fail,
];
