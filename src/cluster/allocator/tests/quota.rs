use super::*;

#[test]
fn a_role_short_of_its_guarantee_goes_before_a_lower_share() {
    let mut cluster = Cluster::new();
    cluster.join("f", "a").join("g", "b/x").uses("g", "b/x", parse("cpus:5"));
    cluster.quota("b", "cpus:6", "").agent("x", "cpus:4;mem:64");
    assert_eq!(cluster.offers(), ["g cpus:4;mem:64"]);
}

#[test]
fn the_first_pass_skips_an_agent_that_cannot_help_the_guarantee() {
    let mut cluster = Cluster::new();
    cluster.join("f", "a").join("g", "b").quota("b", "disk:9", "").agent("x", "cpus:4");
    assert_eq!(cluster.offers(), ["f cpus:4"]);
}

#[test]
fn one_agent_is_chopped_among_guarantees() {
    let mut cluster = Cluster::new();
    cluster.join("f", "a").join("g", "b").quota("a", "cpus:1", "").quota("b", "cpus:3", "");
    assert_eq!(cluster.agent("x", "cpus:4").offers(), ["f cpus:1", "g cpus:3"]);
}

#[test]
fn a_limit_charges_the_outstanding_offers_of_a_whole_subtree() {
    let mut cluster = Cluster::new();
    cluster.join("f", "a/x").join("g", "a/y").quota("a", "", "cpus:3");
    assert_eq!(cluster.agent("x", "cpus:2").offers(), ["f cpus:2"]);
    assert_eq!(cluster.agent("y", "cpus:2").offers(), ["g cpus:1"]);
    assert_eq!(cluster.offers(), NOTHING);
    assert_eq!(cluster.quota("a", "", "").offers(), ["g cpus:1"]);
}

#[test]
fn a_limit_of_zero_is_not_the_absence_of_one() {
    let mut cluster = Cluster::new();
    let limits = [("cpus".into(), Milli::ZERO)].into_iter().collect();
    cluster.allocator.set_quota(&role("a"), Quota { limits, ..Quota::default() });
    assert_eq!(cluster.join("f", "a").agent("x", "cpus:2;mem:64").offers(), ["f mem:64"]);
}

#[test]
fn headroom_is_left_for_a_role_with_no_framework() {
    let mut cluster = Cluster::new();
    cluster.join("f", "a").quota("absent", "cpus:3", "").agent("x", "cpus:4;mem:64");
    assert_eq!(cluster.offers(), ["f cpus:1;mem:64"]);
}

#[test]
fn an_unused_reservation_counts_towards_its_own_guarantee_and_no_other() {
    let mut cluster = Cluster::new();
    cluster.join("f", "a").quota("b", "cpus:3", "").agent("x", "cpus:4;cpus(b/x):2;cpus(c):9");
    assert_eq!(cluster.offers(), ["f cpus:3"]);
}

#[test]
fn ranges_sets_reservations_and_revocable_resources_are_never_cut() {
    let mut cluster = Cluster::new();
    cluster.join_with("f", FrameworkOptions { takes_revocable: true, ..wanting("a") });
    let total = parse("cpus:4;cpus(a):2;ports:[1-9];tags:{p,q}") + &revocable("cpus:8");
    cluster.quota("a", "", "cpus:1;ports:1;tags:1").agent_with("x", total);
    assert_eq!(cluster.offers(), ["f cpus(a):2;cpus{REV}:8;ports:[1-9];tags:{p,q}"]);
}

#[test]
fn revocable_resources_neither_use_up_a_limit_nor_serve_as_headroom() {
    let mut cluster = Cluster::new();
    cluster.join("f", "a").uses("f", "a", revocable("cpus:8")).quota("a", "", "cpus:3");
    cluster.quota("b", "cpus:2", "").agent_with("x", parse("cpus:4") + &revocable("cpus:8"));
    assert_eq!(cluster.offers(), ["f cpus:2"]);
}

#[test]
fn room_freed_on_one_agent_opens_another() {
    let mut cluster = Cluster::new();
    cluster.join("f", "a").quota("a", "", "cpus:2").uses("f", "a", parse("cpus:2"));
    assert_eq!(cluster.agent("x", "cpus:4").offers(), NOTHING);
    cluster.allocator.remove_agent(&agent("full-0"));
    assert_eq!(cluster.offers(), ["f cpus:2"]);
}

#[test]
fn a_nested_role_has_no_quota() {
    let mut cluster = Cluster::new();
    cluster.join("f", "a").quota("b/x", "cpus:3", "").agent("x", "cpus:4");
    assert_eq!(cluster.offers(), ["f cpus:4"]);
}
