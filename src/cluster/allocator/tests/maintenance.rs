use super::*;
use crate::mesos::Nanoseconds;

const WINDOW: Unavailability =
    Unavailability { start: Nanoseconds { nanoseconds: 7 }, duration: None };

/// `f` runs a task on `x`, which is scheduled for maintenance.
fn scheduled() -> Cluster {
    let mut cluster = Cluster::new();
    cluster.join("f", "a").agent("x", "cpus:1");
    let used = parse("cpus:1").allocated_to(&role("a"));
    cluster.allocator.add_used(&framework("f"), &agent("x"), &used);
    cluster.allocator.set_unavailability(&agent("x"), Some(WINDOW));
    cluster
}

fn asked_after(cluster: &mut Cluster, seconds: f64) -> Vec<String> {
    let asked = cluster.round_after(seconds).inverse_grants;
    asked.iter().map(|grant| grant.framework.to_string()).collect()
}

fn close(cluster: &mut Cluster, seconds: f64) {
    cluster.allocator.close_inverse_offer(&framework("f"), &agent("x"), cluster.now, secs(seconds));
}

#[test]
fn those_who_use_or_are_offered_an_agent_are_asked_to_leave_once() {
    let mut cluster = scheduled();
    cluster.join("g", "a").join("h", "a").agent("x", "cpus:2");
    let asked =
        |id| InverseGrant { framework: framework(id), agent: agent("x"), unavailability: WINDOW };
    assert_eq!(cluster.round_after(0.0).inverse_grants, [asked("f"), asked("g")]);
    cluster.allocator.revive(&framework("f"), &roles("a"));
    assert_eq!(asked_after(&mut cluster, 60.0), NOTHING);
}

#[test]
fn an_inactive_framework_is_not_asked_but_a_suppressed_one_is() {
    let mut cluster = scheduled();
    cluster.allocator.set_framework_active(&framework("f"), false);
    assert_eq!(asked_after(&mut cluster, 1.0), NOTHING);
    cluster.join("f", "a").allocator.suppress(&framework("f"), &roles("a"));
    assert_eq!(asked_after(&mut cluster, 1.0), ["f"]);
}

#[test]
fn an_inverse_offer_returns_when_its_filter_ends_or_on_a_revive() {
    let mut cluster = scheduled();
    assert_eq!(asked_after(&mut cluster, 0.0), ["f"]);
    close(&mut cluster, 5.0);
    assert_eq!(asked_after(&mut cluster, 4.0), NOTHING);
    assert_eq!(asked_after(&mut cluster, 1.0), ["f"]);
    close(&mut cluster, 60.0);
    cluster.allocator.revive(&framework("f"), &roles("a"));
    assert_eq!(asked_after(&mut cluster, 0.0), ["f"]);
}

#[test]
fn a_new_schedule_asks_again_and_no_schedule_asks_nobody() {
    let mut cluster = scheduled();
    assert_eq!(asked_after(&mut cluster, 0.0), ["f"]);
    cluster.allocator.set_unavailability(&agent("x"), Some(WINDOW));
    assert_eq!(asked_after(&mut cluster, 0.0), ["f"]);
    cluster.allocator.set_unavailability(&agent("x"), None);
    assert_eq!(asked_after(&mut cluster, 0.0), NOTHING);
}

#[test]
fn a_new_framework_inherits_nothing_from_a_removed_one() {
    let mut cluster = scheduled();
    assert_eq!(asked_after(&mut cluster, 0.0), ["f"]);
    cluster.allocator.remove_framework(&framework("f"));
    assert_eq!(asked_after(cluster.join("g", "a"), 0.0), ["g"]);
}
