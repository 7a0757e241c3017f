#[path = "../../../../benches/offers/workload.rs"]
mod workload;

use self::workload::Workload;
use super::*;
use crate::cluster::framework::testing::{at, brief, down_from, offer};
use crate::mesos::TaskId;

const DAY: f64 = 86_400.0;
const GROUP: Group = Group(0);
const NOTHING: [&str; 0] = [];

fn pool() -> OfferPool {
    OfferPool::new(Duration::from_secs_f64(DAY), Duration::ZERO)
}

fn id(name: &str) -> OfferId {
    OfferId::new(name)
}

/// From the agent of the same name.
fn add(pool: &mut OfferPool, name: &str, mode: Mode) {
    pool.add(at(0.0), offer(name, name, "cpus:1"), mode);
}

fn holding(names: &[&str]) -> OfferPool {
    let mut pool = pool();
    names.iter().for_each(|name| add(&mut pool, name, Mode::None));
    pool
}

fn names<'a>(offers: impl Iterator<Item = &'a HeldOffer>) -> Vec<&'a str> {
    offers.map(|held| held.id.as_str()).collect()
}

/// Outstanding and banned.
fn counts(pool: &OfferPool) -> (usize, usize) {
    (pool.metrics().outstanding_offers, pool.metrics().statically_banned_offers_size)
}

fn declined(pool: &mut OfferPool) -> Vec<String> {
    let each = |call| match call {
        Call::Decline(Decline { offer_ids, filters }) if offer_ids.len() == 1 => {
            assert_eq!(Filters::refusal(filters), Duration::ZERO);
            offer_ids[0].to_string()
        }
        other => panic!("{other:?}"),
    };
    std::iter::from_fn(|| pool.poll_output()).map(each).collect()
}

/// Gives what is declined by the end of the hold, after which nothing may be left.
fn end_hold(pool: &mut OfferPool) -> Vec<String> {
    pool.handle_timeout(at(DAY));
    assert_eq!((pool.next_deadline(), counts(pool)), (None, (0, 0)));
    declined(pool)
}

fn task() -> Vec<TaskInfo> {
    vec![TaskInfo::new(TaskId::new("t"), AgentId::new("B"), Vec::new())]
}

#[test]
fn o1_the_later_a_host_goes_away_the_better() {
    let mut pool = pool();
    for (name, start) in [("B", Some(0.0)), ("A", None), ("C", Some(3600.0))] {
        let offer = Offer { unavailability: start.map(down_from), ..offer(name, name, "cpus:1") };
        pool.add(at(0.0), offer, Mode::None);
    }
    assert_eq!(names(pool.all()), ["A", "C", "B"]);
    assert_eq!(end_hold(&mut pool), ["A", "B", "C"]);
}

#[test]
fn o2_draining_hosts_come_last_and_a_used_offer_is_not_declined() {
    let mut pool = pool();
    let offers = [("A", Mode::Draining), ("B", Mode::None), ("C", Mode::Draining)];
    for ((name, mode), outstanding) in offers.into_iter().zip(1..) {
        add(&mut pool, name, mode);
        assert_eq!(counts(&pool), (outstanding, 0));
    }
    assert_eq!(names(pool.all()), ["B", "A", "C"]);
    let mut sent = Vec::new();
    let send = |call| {
        sent.push(brief(&call));
        Ok(())
    };
    assert_eq!(pool.launch(&id("B"), task(), send), Ok(()));
    assert_eq!((sent, counts(&pool)), (vec!["accept B: t".into()], (2, 0)));
    assert_eq!(end_hold(&mut pool), ["A", "C"]);
}

#[test]
fn o3_a_held_offer_takes_its_hosts_new_mode() {
    let (mut pool, [a, b]) = (pool(), ["A", "B"].map(AgentId::new));
    pool.set_mode(&a, Mode::Drained);
    assert_eq!(counts(&pool), (0, 0));
    add(&mut pool, "A", Mode::None);
    add(&mut pool, "B", Mode::None);
    assert_eq!(names(pool.all()), ["A", "B"]);
    pool.set_mode(&a, Mode::Draining);
    assert_eq!(names(pool.all()), ["B", "A"]);
    pool.set_mode(&a, Mode::None);
    pool.set_mode(&b, Mode::Draining);
    assert_eq!(names(pool.all()), ["A", "B"]);
    assert_eq!(end_hold(&mut pool), ["A", "B"]);
}

#[test]
fn o4_mode_counts_before_unavailability() {
    let mut pool = pool();
    for (name, mode, start) in [
        ("drained", Mode::Drained, 9.0),
        ("draining", Mode::Draining, 8.0),
        ("soon", Mode::Scheduled, 2.0),
        ("later", Mode::Scheduled, 3.0),
        ("none", Mode::None, 1.0),
    ] {
        let offer = Offer { unavailability: Some(down_from(start)), ..offer(name, name, "cpus:1") };
        pool.add(at(0.0), offer, mode);
    }
    let order = ["none", "later", "soon", "draining", "drained"];
    assert_eq!(names(pool.all()), order);
    assert_eq!(pool.matching(GROUP, 9, |_| true), order.map(id));
}

#[test]
fn o5_two_offers_of_one_agent_go_back_to_be_merged() {
    let mut pool = OfferPool { refusal: Duration::from_secs(5), ..holding(&["A"]) };
    assert_eq!(counts(&pool), (1, 0));
    pool.add(at(0.0), offer("A2", "A", "mem:64"), Mode::None);
    assert_eq!(declined(&mut pool), ["A", "A2"]);
    assert_eq!(counts(&pool), (0, 0));
    assert_eq!(end_hold(&mut pool), NOTHING);
}

#[test]
fn o6_a_cancelled_offer_is_never_declined() {
    let mut pool = holding(&["A"]);
    assert_eq!((names(pool.all()), counts(&pool)), (vec!["A"], (1, 0)));
    pool.cancel(&id("A"));
    assert_eq!((names(pool.all()), counts(&pool)), (vec![], (0, 0)));
    assert_eq!(end_hold(&mut pool), NOTHING);
}

#[test]
fn o7_a_ban_needs_its_offer() {
    let mut pool = pool();
    pool.ban(&id("A"), GROUP);
    assert_eq!(counts(&pool), (0, 0));
    add(&mut pool, "A", Mode::None);
    assert_eq!(names(pool.open_to(GROUP)), ["A"]);
}

#[test]
fn o8_a_ban_hides_an_offer_from_its_group_alone() {
    let mut pool = holding(&["A"]);
    pool.ban(&id("A"), GROUP);
    assert_eq!((names(pool.open_to(GROUP)), counts(&pool)), (vec![], (1, 1)));
    assert_eq!([names(pool.all()), names(pool.open_to(Group(1)))], [["A"], ["A"]]);
    assert_eq!(end_hold(&mut pool), ["A"]);
}

#[test]
fn o9_a_ban_ends_with_its_offer() {
    let mut pool = holding(&["A"]);
    pool.ban(&id("A"), GROUP);
    assert_eq!(end_hold(&mut pool), ["A"]);
    add(&mut pool, "A", Mode::None);
    assert_eq!((names(pool.open_to(GROUP)), counts(&pool)), (vec!["A"], (1, 0)));
    assert_eq!(end_hold(&mut pool), ["A"]);
}

#[test]
fn o10_a_ban_ends_on_disconnect() {
    let mut pool = holding(&["A"]);
    pool.ban(&id("A"), GROUP);
    assert_eq!(counts(&pool), (1, 1));
    pool.disconnect();
    assert_eq!(counts(&pool), (0, 0));
    add(&mut pool, "A", Mode::None);
    assert_eq!(names(pool.open_to(GROUP)), ["A"]);
    assert_eq!(end_hold(&mut pool), ["A"]);
}

#[test]
fn o11_an_offer_is_found_by_its_agent() {
    let mut pool = holding(&["A"]);
    let found = ["A", "B"].map(|agent| names(pool.of_agent(&AgentId::new(agent)).into_iter()));
    assert_eq!((found, counts(&pool)), ([vec!["A"], vec![]], (1, 0)));
    assert_eq!(end_hold(&mut pool), ["A"]);
}

#[test]
fn o12_an_accept_that_fails_uses_up_the_offer() {
    let mut pool = holding(&["B"]);
    assert_eq!(pool.launch(&id("B"), task(), |_| Err(NotSubscribed)), Err(LaunchError::NotSent));
    assert_eq!(pool.metrics(), OfferMetrics::default());
    assert_eq!(end_hold(&mut pool), NOTHING);
}

#[test]
fn o13_a_launch_on_an_offer_that_is_not_held_is_a_race() {
    let mut pool = pool();
    let result = pool.launch(&id("B"), task(), |call| panic!("sent {call:?}"));
    assert_eq!((result, pool.metrics().offer_accept_races), (Err(LaunchError::NotHeld), 1));
    assert_eq!(end_hold(&mut pool), NOTHING);
}

#[test]
fn o14_a_disconnect_drops_offers_silently() {
    let mut pool = holding(&["A", "B"]);
    assert_eq!(counts(&pool), (2, 0));
    pool.disconnect();
    assert_eq!(counts(&pool), (0, 0));
    assert_eq!(end_hold(&mut pool), NOTHING);
}

#[test]
fn o15_an_unused_offer_is_declined_once_when_its_hold_ends() {
    let mut pool = holding(&["A"]);
    pool.handle_timeout(at(DAY - 1.0));
    assert_eq!((pool.next_deadline(), counts(&pool)), (Some(at(DAY)), (1, 0)));
    assert_eq!(end_hold(&mut pool), ["A"]);
    assert_eq!(end_hold(&mut pool), NOTHING);
}

#[test]
fn o16_bans_count_by_offer_and_group_and_end_with_a_host_change() {
    let mut pool = holding(&["A", "B"]);
    for (name, group) in [("A", 0), ("A", 0), ("A", 1), ("B", 0)] {
        pool.ban(&id(name), Group(group));
    }
    assert_eq!(counts(&pool), (2, 3));
    pool.set_mode(&AgentId::new("A"), Mode::Scheduled);
    assert_eq!((names(pool.open_to(GROUP)), counts(&pool)), (vec!["A"], (2, 1)));
    assert_eq!(end_hold(&mut pool), ["A", "B"]);
}

#[test]
fn a_match_examines_only_offers_that_are_new_to_its_group() {
    let mut workload = Workload::new(1000, 3);
    assert_eq!([workload.match_with_bans(), workload.match_with_bans()], [3000, 0]);
    workload.renew(5);
    assert_eq!([workload.match_with_bans(), workload.match_by_rescan()], [15, 3000]);
}
