use super::workload::Workload;
use super::*;

#[test]
fn the_seed_decides_the_order_of_agents_and_each_round_has_its_own() {
    let orders = |seed| {
        let mut cluster = Cluster::with(Settings { seed, ..Settings::default() });
        for cpus in 1..=12 {
            cluster.agent(&format!("a{cpus}"), &format!("cpus:{cpus}"));
        }
        [cluster.join("f", "a").offers(), cluster.decline_all(0.0).offers()]
    };
    assert_eq!(orders(1), orders(1));
    assert_ne!(orders(1)[0], orders(2)[0]);
    assert_ne!(orders(1)[0], orders(1)[1]);
}

#[test]
fn a_decline_waits_for_the_periodic_round() {
    let mut cluster = Cluster::new();
    assert_eq!(cluster.allocator.next_deadline(), None);
    cluster.join("f", "a").agent("x", "cpus:1").offers();
    assert_eq!(cluster.decline_all(0.0).allocator.next_deadline(), Some(cluster.now + secs(1.0)));
}

#[test]
fn news_starts_a_round_at_once_without_putting_off_the_periodic_one() {
    let news: [fn(&mut Allocator); 7] = [
        |allocator| allocator.add_agent(&agent("y"), parse("cpus:1")),
        |allocator| allocator.set_agent_active(&agent("x"), true),
        |allocator| allocator.set_agent_total(&agent("x"), parse("cpus:2")),
        |allocator| allocator.set_framework_active(&framework("f"), true),
        |allocator| allocator.revive(&framework("f"), &roles("a")),
        |allocator| allocator.set_quota(&role("a"), Quota::default()),
        |allocator| allocator.set_weight(&role("a"), 2.0),
    ];
    for tell in news {
        let mut cluster = Cluster::new();
        cluster.join("f", "a").agent("x", "cpus:1").offers();
        let periodic = cluster.now + secs(1.0);
        tell(&mut cluster.allocator);
        assert_eq!(cluster.allocator.next_deadline(), Some(Time::default()));
        cluster.round_after(0.4);
        assert_eq!(cluster.allocator.next_deadline(), Some(periodic));
    }
}

#[test]
fn the_next_round_is_always_ahead_and_within_an_interval() {
    let mut cluster = Cluster::with(Settings { interval: Duration::ZERO, ..Settings::default() });
    cluster.agent("x", "cpus:1");
    for now in [50.0, 10.0].map(Time::from_secs) {
        cluster.allocator.allocate(now);
        assert_eq!(cluster.allocator.next_deadline(), Some(now + Duration::from_millis(1)));
    }
}

#[test]
fn a_round_with_nothing_new_to_offer_allocates_no_memory() {
    let mut cluster = Cluster::new();
    cluster.join("f", "a").join("g", "b").quota("b", "", "cpus:1").uses("g", "b", parse("cpus:1"));
    cluster.agent("x", "cpus:1").agent("y", "cpus(c):1").agent("z", "disk:1");
    assert_eq!(cluster.winners(), ["f"]);
    assert_eq!(cluster.decline_all(60.0).offers(), NOTHING);
    let count = allocation_counter::measure(|| drop(cluster.allocator.allocate(cluster.now)));
    assert_eq!(count.count_total, 0);
}

#[test]
fn the_benchmarks_clusters_are_offered_whole_or_not_at_all() {
    let cases = [
        (Workload::new(40, 4, 1), 40),
        (Workload::new(20, 20, 20).with_quota(), 20),
        (Workload::new(10, 4, 1).with_all_refused(), 0),
    ];
    for (workload, agents) in cases {
        let offers = workload.allocator()();
        assert_eq!(offers.cpus_by_agent(), vec![Workload::FREE_CPUS; agents]);
        assert_eq!(offers, workload.naive_allocator()());
    }
}
