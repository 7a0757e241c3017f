use super::*;

fn consumed(cluster: &Cluster) -> Vec<String> {
    cluster.allocator.consumed().iter().map(|(role, sum)| format!("{role} {sum}")).collect()
}

#[test]
fn use_is_consumed_but_an_offer_is_not() {
    let mut cluster = Cluster::new();
    cluster.join("f", "*").agent("x", "cpus:2").offers();
    assert_eq!(consumed(&cluster), NOTHING);
    assert_eq!(cluster.allocator.offered_or_allocated(&role("*")), amounts("cpus:2"));
    let task = cluster.offers[0].resources.clone();
    cluster.decline_all(0.0).allocator.add_used(&framework("f"), &agent("x"), &task);
    assert_eq!(consumed(&cluster), ["* cpus:2"]);
    cluster.allocator.remove_used(&framework("f"), &agent("x"), &task);
    assert_eq!(consumed(&cluster), NOTHING);
}

#[test]
fn a_reservation_is_consumed_once_whether_used_or_not() {
    let mut cluster = Cluster::new();
    cluster.join("f", "a/b").agent("x", "cpus(a/b):2");
    assert_eq!(consumed(&cluster), ["a cpus:2", "a/b cpus:2"]);
    cluster.uses("f", "a/b", parse("cpus(a):1;mem:8") + &revocable("cpus:4"));
    assert_eq!(consumed(&cluster), ["a cpus:3;mem:8", "a/b cpus:2;mem:8"]);
    assert_eq!(cluster.allocator.offered_or_allocated(&role("a")), amounts("cpus:1;mem:8"));
}

#[test]
fn revocable_use_may_exceed_a_total_that_fell() {
    let mut cluster = Cluster::new();
    let task = revocable("cpus:2").allocated_to(&role("a"));
    cluster.join("f", "a").agent_with("x", revocable("cpus:4"));
    (0..2).for_each(|_| cluster.allocator.add_used(&framework("f"), &agent("x"), &task));
    cluster.allocator.set_agent_total(&agent("x"), revocable("cpus:2.5"));
    assert_eq!(cluster.allocator.available(&agent("x")), Resources::default());
    cluster.allocator.remove_used(&framework("f"), &agent("x"), &task);
    assert_eq!(cluster.allocator.available(&agent("x")), revocable("cpus:0.5"));
}

#[test]
fn the_same_ports_on_two_agents_are_kept_apart() {
    let mut cluster = Cluster::new();
    let ports = parse("ports:[1-9]");
    cluster.join("f", "a").uses("f", "a", ports.clone()).uses("f", "a", ports.clone());
    let used = ports.allocated_to(&role("a"));
    cluster.allocator.remove_used(&framework("f"), &agent("full-0"), &used);
    assert_eq!(cluster.allocator.available(&agent("full-0")), ports);
    assert_eq!(cluster.allocator.available(&agent("full-1")), Resources::default());
}

#[test]
fn removing_a_framework_frees_what_it_held_and_forgets_its_roles() {
    let mut cluster = Cluster::new();
    cluster.join("f", "a/b").uses("f", "left", parse("cpus:1")).agent("x", "cpus:1").offers();
    cluster.allocator.remove_framework(&framework("f"));
    assert!(cluster.allocator.totals.roles.is_empty());
    assert_eq!(cluster.join("g", "c").offers(), ["g cpus:1", "g cpus:1"]);
}

#[test]
fn returning_more_than_was_held_takes_nothing_from_others() {
    let mut cluster = Cluster::new();
    cluster.join("f", "a").uses("f", "a", parse("cpus:1")).uses("f", "a", parse("cpus:2"));
    let too_much = parse("cpus:9").allocated_to(&role("a"));
    cluster.allocator.remove_used(&framework("f"), &agent("full-0"), &too_much);
    cluster.allocator.withdraw_offer(&framework("f"), &agent("full-1"), &too_much);
    assert_eq!(consumed(&cluster), ["a cpus:2"]);
}

#[test]
fn sums_beyond_any_scalar_come_back_exactly() {
    let mut cluster = Cluster::new();
    let huge = Resources::scalar(crate::mesos::Key::plain("cpus"), Milli(u64::MAX));
    cluster.join("f", "a").uses("f", "a", huge.clone()).uses("f", "a", huge);
    assert_eq!(cluster.quota("a", "cpus:1", "").agent("x", "cpus:1").offers(), ["f cpus:1"]);
    ["full-0", "full-1"].iter().for_each(|id| cluster.allocator.remove_agent(&agent(id)));
    assert_eq!(cluster.allocator.offered_or_allocated(&role("a")), amounts("cpus:1"));
}

#[test]
fn unknown_ids_change_nothing() {
    let mut cluster = Cluster::new();
    let (cpu, now) = (parse("cpus:1").allocated_to(&role("a")), cluster.now);
    let allocator = &mut cluster.join("f", "a").agent("x", "cpus:1").allocator;
    let before = format!("{allocator:?}");
    let (nobody, nowhere) = (framework("?"), agent("?"));
    for (framework, agent) in [(&nobody, &agent("x")), (&framework("f"), &nowhere)] {
        allocator.add_used(framework, agent, &cpu);
        allocator.remove_used(framework, agent, &cpu);
        allocator.withdraw_offer(framework, agent, &cpu);
        allocator.refuse(framework, agent, &cpu, now, secs(9.0));
        allocator.close_inverse_offer(framework, agent, now, secs(9.0));
    }
    allocator.update_framework(&nobody, wanting("b"));
    allocator.set_framework_active(&nobody, true);
    allocator.suppress(&nobody, &roles("a"));
    allocator.revive(&nobody, &roles("a"));
    allocator.remove_framework(&nobody);
    allocator.set_agent_active(&nowhere, true);
    allocator.set_agent_total(&nowhere, parse("cpus:1"));
    allocator.set_unavailability(&nowhere, None);
    allocator.remove_agent(&nowhere);
    assert_eq!(format!("{allocator:?}"), before);
}

#[test]
#[should_panic(expected = "the cache of held in a")]
fn the_audit_finds_a_sum_that_has_drifted() {
    let mut cluster = Cluster::new();
    cluster.join("f", "a").agent("x", "cpus:1").offers();
    cluster.allocator.totals.roles[0].subtree.held.apply(Change::Add, &"cpus".into(), Milli(1));
    cluster.allocator.audit();
}
