use super::*;

#[test]
fn a_reservation_goes_to_its_role_or_a_descendant() {
    for (name, is_offered) in [("a/b", true), ("a/b/c", true), ("a", false), ("a/bc", false)] {
        let mut cluster = Cluster::new();
        cluster.join("f", name).agent("x", "cpus(a/b):2");
        assert_eq!(cluster.offers().len(), usize::from(is_offered), "{name}");
    }
}

#[test]
fn what_the_winner_may_not_have_goes_to_the_next() {
    let mut cluster = Cluster::new();
    cluster.join("f", "a").join("g", "b").agent("x", "cpus:1;cpus(b):2");
    assert_eq!(cluster.offers(), ["f cpus:1", "g cpus(b):2"]);
    assert_eq!(cluster.offers[1].resources, parse("cpus(b):2").allocated_to(&role("b")));
}

#[test]
fn a_refined_reservation_needs_the_capability() {
    let mut cluster = Cluster::new();
    cluster.join("f", "a/b").agent_with("x", refined("cpus(a):2", "a/b") + &parse("mem(a):64"));
    assert_eq!(cluster.offers(), ["f mem(a):64"]);
    cluster.join_with("g", FrameworkOptions { takes_refined: true, ..wanting("a/b") });
    assert_eq!(cluster.offers(), ["g cpus(a/b, dynamic):2"]);
}

#[test]
fn an_agent_with_gpus_needs_the_capability_even_when_they_are_in_use() {
    let mut cluster = Cluster::new();
    cluster.join("f", "a").agent("x", "cpus:2;gpus:1");
    cluster.allocator.add_used(
        &framework("f"),
        &agent("x"),
        &parse("gpus:1").allocated_to(&role("a")),
    );
    assert_eq!(cluster.offers(), NOTHING);
    cluster.join_with("g", FrameworkOptions { takes_gpus: true, ..wanting("a") });
    assert_eq!(cluster.offers(), ["g cpus:2"]);
}

#[test]
fn revocable_resources_go_only_to_those_who_ask() {
    let mut cluster = Cluster::new();
    cluster.join("f", "a").agent_with("x", parse("cpus:2") + &revocable("cpus:1"));
    assert_eq!(cluster.offers(), ["f cpus:2"]);
    cluster.join_with("g", FrameworkOptions { takes_revocable: true, ..wanting("a") });
    assert_eq!(cluster.offers(), ["g cpus{REV}:1"]);
}

#[test]
fn an_offer_reaches_one_of_the_least_offers() {
    let cases = [("cpus:0.009;mem:31;disk:900;ports:[1-9]", 0), ("cpus:0.01", 1), ("mem:32", 1)];
    for (total, offers) in cases {
        assert_eq!(
            Cluster::new().join("f", "a").agent("x", total).offers().len(),
            offers,
            "{total}"
        );
    }
}

#[test]
fn a_framework_replaces_the_least_offers_in_one_role() {
    let role_offered = |least: &[&str], total| {
        let least_offers = [(role("a"), least.iter().copied().map(amounts).collect())].into();
        let mut cluster = Cluster::new();
        cluster
            .join_with("f", FrameworkOptions { least_offers, ..wanting("a b") })
            .agent("x", total);
        cluster.round_after(0.0).grants[0].role.to_string()
    };
    assert_eq!(role_offered(&["cpus:2;mem:64"], "cpus:2;mem:63"), "b");
    assert_eq!(role_offered(&["cpus:2;mem:64"], "cpus:1;cpus(a):1;mem:64"), "a");
    assert_eq!(role_offered(&["ports:3"], "cpus:1;ports:[1-2]"), "b");
    assert_eq!(role_offered(&["ports:3"], "cpus:1;ports:[0-18446744073709551615]"), "a");
    assert_eq!(role_offered(&[], "disk:1"), "a");
}

#[test]
fn an_inactive_agent_is_not_offered() {
    let mut cluster = Cluster::new();
    cluster.join("f", "a").agent("x", "cpus:1").allocator.set_agent_active(&agent("x"), false);
    assert_eq!(cluster.offers(), NOTHING);
    cluster.allocator.set_agent_active(&agent("x"), true);
    assert_eq!(cluster.offers(), ["f cpus:1"]);
}

#[test]
fn suppressing_stops_new_offers_in_a_role_and_keeps_the_old() {
    let mut cluster = Cluster::new();
    assert_eq!(cluster.join("f", "a b").agent("x", "cpus(a):1").offers().len(), 1);
    cluster.allocator.suppress(&framework("f"), &roles("a"));
    assert_eq!(cluster.agent("y", "cpus(a):2;cpus(b):3").offers(), ["f cpus(b):3"]);
    cluster.allocator.revive(&framework("f"), &roles("a"));
    assert_eq!(cluster.offers(), ["f cpus(a):2"]);
}

#[test]
fn naming_no_role_suppresses_and_revives_them_all() {
    let mut cluster = Cluster::new();
    cluster.join("f", "a b").agent("x", "cpus(a):2;cpus(b):3");
    cluster.allocator.suppress(&framework("f"), &roles(""));
    assert_eq!(cluster.offers(), NOTHING);
    cluster.allocator.revive(&framework("f"), &roles(""));
    assert_eq!(cluster.offers().len(), 2);
}
