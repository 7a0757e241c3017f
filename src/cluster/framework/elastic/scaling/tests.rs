use super::*;
use crate::cluster::framework::elastic::tests::{Recorder, cores};
use crate::cluster::framework::testing::{brief, launched, offer, resources};
use crate::mesos::ExecutorId;
use crate::model::{Bytes, Cpus};

fn unjoined() -> Node {
    let executor = ExecutorInfo { executor_id: ExecutorId::new("node"), ..ExecutorInfo::default() };
    Node::new(AgentId::new("a"), executor, false)
}

fn empty() -> (Node, Recorder) {
    let (mut node, mut guest) = (unjoined(), Recorder::default());
    node.join(&mut guest);
    (node, guest)
}

/// It runs two containers of a core, and has an offer of four cores queued.
fn busy() -> (Node, Recorder) {
    let (mut node, mut guest) = empty();
    guest.push(2);
    node.queue(&offer("first", "a", "cpus:2;mem:2048"));
    node.begin_round(&mut guest, None);
    node.end_round(&mut guest);
    node.queue(&offer("o", "a", "cpus:4;mem:4096"));
    guest.capacities.clear();
    (node, guest)
}

fn round(node: &mut Node, guest: &mut Recorder, most: Option<Size>) -> Vec<String> {
    node.begin_round(guest, most);
    node.end_round(guest).calls.iter().map(brief).collect()
}

#[test]
fn y1_with_nothing_placed_the_offer_is_declined() {
    let (mut node, mut guest) = busy();
    assert_eq!(round(&mut node, &mut guest, None), ["decline o"]);
    assert_eq!(guest.capacities, [cores(6), cores(2)]);
    assert_eq!((guest.schedule("node").len(), node.snapshot), (2, None));
}

#[test]
fn y2_two_more_containers_make_one_launch() {
    let (mut node, mut guest) = busy();
    guest.push(2);
    assert_eq!(round(&mut node, &mut guest, None), ["accept o: yarn_2.1 yarn_3.1"]);
    assert_eq!(guest.capacities, [cores(6), cores(4)]);
    assert_eq!((guest.schedule("node").len(), node.snapshot), (4, None));
}

#[test]
fn y3_setting_capacity_sends_one_event() {
    let (mut node, mut guest) = empty();
    node.set_capacity(&mut guest, cores(2));
    assert_eq!((node.capacity, guest.capacities), (Some(cores(2)), vec![cores(2)]));
}

#[test]
fn y6_a_heartbeat_snapshots_consumes_and_raises() {
    let (mut node, mut guest) = busy();
    node.queue(&offer("p", "a", "cpus(eng):1;slack:7;mem:1024"));
    node.begin_round(&mut guest, None);
    assert_eq!(node.snapshot, Some(["0.1".into(), "1.1".into()].into()));
    assert_eq!((node.queued.len(), node.consumed.len()), (0, 2));
    assert_eq!(guest.capacities, [cores(7)]);
}

#[test]
fn y7_past_the_maximum_capacity_neither_rises_nor_falls() {
    let (mut node, mut guest) = busy();
    guest.push(1);
    assert_eq!(round(&mut node, &mut guest, Some(cores(5))), ["decline o"]);
    assert_eq!((node.capacity, guest.capacities.len()), (Some(cores(2)), 0));
    node.queue(&offer("p", "a", "cpus:3;mem:3072"));
    assert_eq!(round(&mut node, &mut guest, Some(cores(5))), ["accept p: yarn_2.1"]);
}

#[test]
fn y8_with_no_snapshot_all_are_new_and_with_no_offer_nothing_happens() {
    let (mut node, mut guest) = empty();
    guest.push(2);
    assert!(round(&mut node, &mut guest, None).is_empty());
    assert_eq!((guest.waiting().count(), guest.capacities.len()), (2, 0));
    node.queue(&offer("o", "a", "cpus:4;mem:4096"));
    node.begin_round(&mut guest, None);
    node.snapshot = None;
    assert_eq!(brief(&node.end_round(&mut guest).calls[0]), "accept o: yarn_0.1 yarn_1.1");
}

#[test]
fn y9_with_no_new_container_every_offer_is_declined() {
    let (mut node, mut guest) = busy();
    node.queue(&offer("p", "a", "cpus:1;mem:1024"));
    assert_eq!(round(&mut node, &mut guest, None), ["decline o", "decline p"]);
    assert_eq!(guest.capacities, [cores(7), cores(2)]);
}

#[test]
fn y10_one_launch_covers_all_offers_with_a_placeholder_a_container() {
    let (mut node, mut guest) = empty();
    guest.push(1);
    node.queue(&offer("o", "a", "cpus(eng):0.5;mem:4096"));
    node.queue(&offer("p", "a", "cpus:3.5"));
    node.begin_round(&mut guest, None);
    let calls = node.end_round(&mut guest).calls;
    assert_eq!(calls.iter().map(brief).collect::<Vec<_>>(), ["accept o p: yarn_0.1"]);
    let task = &launched(&calls[0])[0];
    assert_eq!(
        Resources::from_wire(&task.resources),
        Ok(resources("cpus(eng):0.5;cpus:0.5;mem:1024"))
    );
    assert_eq!((&task.executor, &task.command), (&Some(node.executor), &None));
    assert_eq!(task.data, Some(Blob(b"work".into())));
    assert_eq!(guest.capacities, [cores(4), cores(1)]);
}

#[test]
fn y13_no_change_and_no_node_send_no_event_and_negatives_are_zero() {
    let (mut node, mut guest) = busy();
    node.set_capacity(&mut guest, cores(2));
    unjoined().set_capacity(&mut guest, cores(3));
    assert_eq!(guest.capacities, []);
    node.set_capacity(&mut guest, cores(1) - cores(2));
    assert_eq!(guest.capacities, [cores(0)]);
    assert_eq!(Size::new(Cpus(-1.0), Bytes(0)), cores(0));
}

#[test]
fn y14_between_rounds_capacity_is_what_runs_and_each_offer_is_answered_once() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut node, mut guest) = empty();
    let mut launches = 0;
    for nth in 0..300 {
        guest.push(random.usize(0..2));
        let ids: Vec<_> =
            (0..random.usize(0..3)).map(|k| OfferId::new(format!("{nth}-{k}"))).collect();
        for id in &ids {
            let text = format!("cpus:{};mem:{}", random.u32(0..3), random.u32(0..3000));
            node.queue(&offer(id.as_str(), "a", &text));
        }
        node.begin_round(&mut guest, Some(cores(6)));
        let result = node.end_round(&mut guest);
        launches += result.launched.len();
        let answered = result.calls.into_iter().flat_map(|call| match call {
            Call::Accept(accept) => accept.offer_ids,
            Call::Decline(decline) => decline.offer_ids,
            other => panic!("{other:?}"),
        });
        assert_eq!(answered.collect::<Vec<_>>(), ids);
        if let Some(ended) = guest.schedule("node").pop().filter(|_| random.bool()) {
            guest.container_ended(&ended.id, Ending::Finished);
            node.remove(&mut guest, &ended.id);
        }
        let live: Size = guest.schedule("node").iter().map(|container| container.size).sum();
        assert_eq!(guest.capacities.last().copied().unwrap_or_default(), live);
    }
    assert!(launches > 50);
}

#[test]
fn a_container_that_cannot_be_run_fails_alone() {
    let (mut node, mut guest) = empty();
    guest.queue.push("nothing", Size::default());
    guest.push(2);
    node.queue(&offer("o", "a", "cpus:1;mem:1024"));
    node.begin_round(&mut guest, None);
    guest.queue.set_capacity("node", cores(9));
    let result = node.end_round(&mut guest);
    assert_eq!(brief(&result.calls[0]), "accept o: yarn_1.1");
    assert_eq!(
        guest.queue.result(0),
        Some(Err("a container needs some cpus and some memory".into()))
    );
    assert!(guest.queue.result(2).unwrap().unwrap_err().contains("beyond its node's capacity"));
}
