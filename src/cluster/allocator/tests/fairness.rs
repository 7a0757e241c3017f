use super::*;

fn wins_of_equal_agents(cluster: &mut Cluster, agents: usize, ids: &[&str]) -> Vec<usize> {
    for index in 0..agents {
        cluster.agent(&format!("a{index}"), "cpus:1");
    }
    let winners = cluster.winners();
    ids.iter().map(|id| winners.iter().filter(|winner| winner == id).count()).collect()
}

#[test]
fn the_lowest_dominant_share_is_offered_everything() {
    let mut cluster = Cluster::new();
    cluster.join("f", "a").join("g", "b").agent("x", "cpus:4;mem:400;ports:[1-9]");
    cluster.uses("f", "a", parse("cpus:1;mem:500")).uses("g", "b", parse("cpus:3;mem:100"));
    assert_eq!(cluster.offers(), ["g cpus:4;mem:400;ports:[1-9]"]);
}

#[test]
fn a_share_sums_revocable_and_ordinary_amounts() {
    let mut cluster = Cluster::new();
    cluster.join("f", "a").join("g", "b").agent("x", "cpus:1");
    cluster.uses("f", "a", parse("cpus:2") + &revocable("cpus:2")).uses("g", "b", parse("cpus:3"));
    assert_eq!(cluster.winners(), ["g"]);
}

#[test]
fn ties_go_to_fewer_past_offers_and_then_to_the_name() {
    for (first, second) in [("a", "b"), ("a", "a")] {
        let mut cluster = Cluster::new();
        cluster.join("g", second).join("f", first).agent("x", "cpus:1");
        let turns: Vec<_> = (0..4).flat_map(|_| cluster.decline_all(0.0).winners()).collect();
        assert_eq!(turns, ["f", "g", "f", "g"]);
    }
}

#[test]
fn roles_share_by_weight() {
    let mut cluster = Cluster::new();
    cluster.join("f", "a").join("g", "b").allocator.set_weight(&role("b"), 3.0);
    assert_eq!(wins_of_equal_agents(&mut cluster, 12, &["f", "g"]), [3, 9]);
}

#[test]
fn a_weight_that_makes_no_sense_is_ignored() {
    for weight in [f64::NAN, f64::INFINITY, 0.0, -1.0] {
        let mut cluster = Cluster::new();
        cluster.join("f", "a").join("g", "b").allocator.set_weight(&role("b"), weight);
        assert_eq!(wins_of_equal_agents(&mut cluster, 6, &["f", "g"]), [3, 3]);
    }
}

#[test]
fn siblings_are_compared_by_their_whole_subtrees() {
    let mut cluster = Cluster::new();
    cluster.join("f", "a/x").join("g", "a/y").join("h", "b");
    assert_eq!(wins_of_equal_agents(&mut cluster, 12, &["f", "g", "h"]), [3, 3, 6]);
}

#[test]
fn a_parents_own_frameworks_are_one_more_child_of_weight_one() {
    let mut cluster = Cluster::new();
    cluster.join("f", "a").join("g", "a").join("h", "a/x").join("i", "a/y");
    cluster.allocator.set_weight(&role("a"), 5.0);
    assert_eq!(wins_of_equal_agents(&mut cluster, 12, &["f", "g", "h", "i"]), [2, 2, 4, 4]);
}

#[test]
fn within_a_role_only_what_is_held_in_that_role_counts() {
    let mut cluster = Cluster::new();
    cluster.join("f", "a").join("g", "a").agent("x", "cpus:1");
    cluster.uses("f", "a", parse("cpus:1")).uses("g", "b", parse("cpus:9"));
    assert_eq!(cluster.winners(), ["g"]);
}

#[test]
fn an_inactive_framework_is_skipped_but_still_weighs_on_its_role() {
    let mut cluster = Cluster::new();
    cluster.join("f", "a").join("g", "b").allocator.add_framework(&framework("e"), wanting("a b"));
    cluster.uses("e", "a", parse("cpus:2"));
    assert_eq!(wins_of_equal_agents(&mut cluster, 6, &["e", "f", "g"]), [0, 2, 4]);
}
