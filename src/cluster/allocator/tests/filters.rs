use super::*;
use crate::cluster::allocator::filters::MOST_PER_OWNER;

/// `f` has just refused all of agent `x`, in role `a`.
fn refused_for(seconds: f64) -> Cluster {
    let mut cluster = Cluster::new();
    assert_eq!(cluster.join("f", "a").agent("x", "cpus:2;ports:[1-9]").winners(), ["f"]);
    cluster.decline_all(seconds);
    cluster
}

fn offers_after(cluster: &mut Cluster, seconds: f64) -> usize {
    cluster.round_after(seconds).grants.len()
}

#[test]
fn a_filter_lasts_for_its_span() {
    let mut cluster = refused_for(5.0);
    assert_eq!([4.9, 0.1].map(|wait| offers_after(&mut cluster, wait)), [0, 1]);
}

#[test]
fn a_span_of_zero_is_no_filter() {
    assert_eq!(offers_after(&mut refused_for(0.0), 0.0), 1);
}

#[test]
fn a_short_filter_outlasts_the_next_periodic_round_even_a_late_one() {
    let mut cluster = refused_for(0.001);
    assert_eq!([0.5, 0.6, 1.0].map(|wait| offers_after(&mut cluster, wait)), [0, 0, 1]);
}

#[test]
fn a_filter_lasts_a_year_at_most() {
    let mut cluster = refused_for(1e18);
    assert_eq!([364.0, 1.0].map(|days| offers_after(&mut cluster, days * 86_400.0)), [0, 1]);
}

#[test]
fn only_an_offer_within_what_was_refused_is_blocked() {
    assert_eq!(refused_for(60.0).agent("x", "cpus:1;ports:[2-3]").offers(), NOTHING);
    for larger in ["cpus:2.001", "cpus:1;ports:[9-10]", "cpus:1;mem:1"] {
        assert_eq!(refused_for(60.0).agent("x", larger).offers(), [format!("f {larger}")]);
    }
}

#[test]
fn a_filter_belongs_to_one_framework_role_and_agent() {
    assert_eq!(refused_for(60.0).join("g", "a").winners(), ["g"]);
    assert_eq!(refused_for(60.0).agent("y", "cpus:1").offers(), ["f cpus:1"]);
    assert_eq!(refused_for(60.0).join("f", "a b").round_after(1.0).grants[0].role, role("b"));
}

#[test]
fn reviving_clears_the_filters_of_those_roles_alone() {
    let mut cluster = refused_for(60.0);
    assert_eq!(cluster.join("f", "a b").winners(), ["f"]);
    cluster.decline_all(60.0).allocator.revive(&framework("f"), &roles("b"));
    assert_eq!(cluster.round_after(0.0).grants[0].role, role("b"));
    assert_eq!(cluster.decline_all(60.0).offers(), NOTHING);
}

#[test]
fn a_filter_goes_with_whatever_it_was_about() {
    let changes: [fn(&mut Allocator, &FrameworkId); 4] = [
        |allocator, f| allocator.set_framework_active(f, false),
        |allocator, f| allocator.update_framework(f, wanting("b")),
        |allocator, f| allocator.suppress(f, &roles("a")),
        |allocator, _| allocator.set_unavailability(&agent("x"), None),
    ];
    for change in changes {
        let mut cluster = refused_for(60.0);
        assert_eq!(cluster.join("f", "a").offers(), NOTHING);
        change(&mut cluster.allocator, &framework("f"));
        assert_eq!(cluster.join("f", "a").winners(), ["f"]);
    }
}

#[test]
fn filters_take_bounded_memory_and_are_dropped_when_they_end() {
    let mut cluster = refused_for(60.0);
    let held =
        |cluster: &Cluster| cluster.allocator.agents[0].filters.by_owner.values().flatten().count();
    let refuse = |cluster: &mut Cluster, text: &str, seconds| {
        let (refused, now) = (parse(text).allocated_to(&role("a")), cluster.now);
        cluster.allocator.refuse(&framework("f"), &agent("x"), &refused, now, secs(seconds));
    };
    refuse(&mut cluster, "cpus:1", 30.0);
    refuse(&mut cluster, "cpus:3;ports:[1-9]", 90.0);
    assert_eq!(held(&cluster), 1);
    (100..200).for_each(|port| refuse(&mut cluster, &format!("ports:[{port}-{port}]"), 60.0));
    assert_eq!(held(&cluster), MOST_PER_OWNER);
    assert_eq!(cluster.offers(), NOTHING);
    cluster.round_after(90.0);
    assert_eq!(held(&cluster), 0);
}
