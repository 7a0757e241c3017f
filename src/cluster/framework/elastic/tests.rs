use super::node_manager::HEARTBEAT;
use super::*;
use crate::cluster::framework::Scheduler;
use crate::cluster::framework::testing::{
    Rig, at, down_from, inverse_offer, preempted, reconciled, resources, status, subscribed,
};
use crate::mesos::TaskState::{Failed, Finished, Gone, Killed, Running, Unreachable};
use crate::mesos::json::Blob;
use crate::mesos::scheduler::{self, Message};
use crate::mesos::{AgentId, ExecutorId, OfferId, Reason, Resources};
use crate::model::{Bytes, Cpus};

type Elastic = Rig<ElasticScheduler<Recorder>>;

const ROOM: &str = "cpus:4;slack:4;mem:4096";
const NODE: &str = "node-manager.1";

/// With 1024 MiB to a core.
pub(super) fn cores(count: u32) -> Size {
    Size::new(Cpus(count.into()), Bytes(u64::from(count) << 30))
}

/// A shell queue that notes what it is told.
#[derive(Debug, Default)]
pub(super) struct Recorder {
    pub(super) queue: ShellQueue,
    pub(super) capacities: Vec<Size>,
    starts_with: Size,
    nodes: Vec<String>,
    released: Vec<String>,
}

impl Recorder {
    pub(super) fn push(&mut self, count: usize) {
        (0..count).for_each(|_| _ = self.queue.push("work", cores(1)));
    }
}

impl Guest for Recorder {
    fn add_node(&mut self, node: &str) -> Size {
        self.nodes.push(node.into());
        self.queue.add_node(node) + self.starts_with
    }

    fn remove_node(&mut self, node: &str) {
        self.nodes.retain(|known| known != node);
        self.queue.remove_node(node);
    }

    fn set_capacity(&mut self, node: &str, capacity: Size) {
        self.capacities.push(capacity);
        self.queue.set_capacity(node, capacity);
    }

    fn schedule(&mut self, node: &str) -> Vec<Container> {
        self.queue.schedule(node)
    }

    fn container_ended(&mut self, container: &str, ending: Ending) {
        self.queue.container_ended(container, ending);
    }

    fn poll_released(&mut self) -> Option<String> {
        self.released.pop().inspect(|id| self.queue.container_ended(id, Ending::Finished))
    }

    fn waiting(&self) -> Box<dyn Iterator<Item = Size> + '_> {
        self.queue.waiting()
    }

    fn outcome(&self) -> Option<Result<(), String>> {
        self.queue.outcome()
    }
}

fn start(commands: usize, revocable: bool) -> Elastic {
    let mut guest = Recorder::default();
    guest.push(commands);
    let settings = Settings::new(vec!["/bin/slackwater".into(), "node-manager".into()], revocable);
    let mut rig = Rig::new(ElasticScheduler::new(at(0.0), "m:1", settings, guest, 3));
    rig.event(subscribed(None));
    rig
}

fn heartbeat(rig: &mut Elastic, node: &str, agent: &str) {
    let (agent_id, executor_id) = (AgentId::new(agent), ExecutorId::new(node));
    let data = Blob(HEARTBEAT.into());
    rig.event(scheduler::Event::Message(Message { agent_id, executor_id, data }));
}

/// Starts a node manager on the agent, and gives it one round.
fn grow(rig: &mut Elastic, node: &str, agent: &str) {
    rig.offer("start", agent, ROOM);
    rig.update(status(node, Running));
    rig.offer("grow", agent, ROOM);
    heartbeat(rig, node, agent);
}

fn working(commands: usize) -> Elastic {
    let mut rig = start(commands, true);
    grow(&mut rig, NODE, "a");
    rig.calls.clear();
    rig
}

#[test]
fn a_node_and_its_tasks_share_one_executor_and_one_class() {
    for (revocable, cpus) in [(false, "cpus"), (true, "slack")] {
        let mut rig = start(1, revocable);
        grow(&mut rig, NODE, "a");
        assert_eq!(rig.sent("accept"), ["accept start: node-manager.1", "accept grow: yarn_0.1"]);
        let executor = rig.tasks[0].executor.clone().unwrap();
        assert_eq!(rig.tasks[1].executor.as_ref(), Some(&executor));
        assert_eq!(
            [&executor.resources, &rig.tasks[0].resources, &rig.tasks[1].resources]
                .map(|list| Resources::from_wire(list).unwrap()),
            ["0.04;mem:32", "0.01;mem:1", "1;mem:1024"]
                .map(|rest| resources(&format!("{cpus}:{rest}")))
        );
        let command = executor.command.unwrap();
        assert_eq!(
            (command.value.as_deref(), command.shell),
            (Some("/bin/slackwater"), Some(false))
        );
        assert_eq!(command.arguments, ["/bin/slackwater", "node-manager"]);
    }
}

#[test]
fn y4_only_our_node_managers_take_part_and_they_start_at_zero() {
    let mut rig = start(1, false);
    rig.scheduler.guest.starts_with = cores(8);
    rig.offer("o", "a", ROOM);
    heartbeat(&mut rig, "stranger", "a");
    heartbeat(&mut rig, NODE, "a");
    assert_eq!(rig.scheduler.guest().nodes, [NODE]);
    assert_eq!(rig.scheduler.guest().capacities, [cores(0)]);
    assert_eq!(rig.sent("shutdown"), ["shutdown stranger"]);
}

#[test]
fn y5_offers_queue_by_host_and_one_for_a_host_with_no_node_is_declined() {
    let mut rig = start(1, false);
    rig.offer("start", "a", ROOM);
    for (id, agent) in [("o", "a"), ("elsewhere", "b"), ("p", "a"), ("gone", "a")] {
        rig.offer(id, agent, ROOM);
    }
    assert_eq!(rig.sent("decline"), ["decline elsewhere"]);
    rig.event(scheduler::Event::Rescind { offer_id: OfferId::new("gone") });
    heartbeat(&mut rig, NODE, "a");
    assert_eq!(rig.sent("accept decline suppress"), ["accept o p: yarn_0.1", "suppress"]);
}

#[test]
fn y12_a_released_container_frees_capacity_and_its_placeholder_is_killed() {
    let mut rig = working(2);
    rig.scheduler.change_guest(rig.now, |guest| guest.released.push("0.1".into()));
    assert_eq!(rig.scheduler.guest().capacities, [cores(4), cores(2), cores(1)]);
    rig.wait(5.0);
    rig.update(status("yarn_0.1", Killed));
    rig.wait(20.0);
    assert_eq!(rig.sent("kill"), ["kill yarn_0.1", "kill yarn_0.1"]);
    assert_eq!((rig.scheduler.guest().capacities.len(), rig.scheduler.counts().lost), (3, 0));
}

#[test]
fn when_the_guest_is_done_its_nodes_are_shut_down() {
    let mut rig = working(2);
    for (task, state) in [("yarn_0.1", Finished), ("yarn_0.1", Finished), ("yarn_1.1", Failed)] {
        rig.update(status(task, state));
    }
    assert_eq!(rig.sent("shutdown teardown"), ["shutdown node-manager.1"]);
    rig.update(status(NODE, Killed));
    rig.wait(3.0);
    assert_eq!(rig.sent("ack teardown"), ["ack node-manager.1", "teardown"]);
    assert_eq!(rig.scheduler.counts(), Counts { finished: 1, failed: 1, ..Counts::default() });
    assert_eq!(rig.scheduler.outcome(), Some(Err("1 of 2 commands failed".into())));
}

#[test]
fn a_preemption_requeues_only_what_had_not_finished() {
    let mut rig = working(2);
    rig.update(preempted(NODE));
    rig.update(status("yarn_0.1", Finished));
    assert_eq!(rig.scheduler.guest().nodes, [NODE]);
    rig.update(preempted("yarn_1.1"));
    assert!(rig.scheduler.guest().nodes.is_empty());
    rig.offer("early", "a", ROOM);
    rig.wait(1.0);
    grow(&mut rig, "node-manager.2", "a");
    assert_eq!(rig.sent("accept"), ["accept start: node-manager.2", "accept grow: yarn_1.2"]);
    rig.update(status("yarn_1.2", Finished));
    assert_eq!(
        rig.scheduler.counts(),
        Counts { nodes: 1, finished: 2, preempted: 1, ..Counts::default() }
    );
    let mut events = std::iter::from_fn(|| rig.scheduler.poll_event());
    let event = events.find(|it| matches!(it.event, Event::ContainerPreempted { .. })).unwrap();
    assert_eq!(event.to_string(), "container 1.1 on node-manager.1 was preempted: web stalls");
    assert_eq!(serde_json::to_value(event).unwrap()["event"], "container_preempted");
}

#[test]
fn a_node_that_returns_after_its_loss_is_shut_down_and_its_work_counts_once() {
    let mut rig = working(1);
    rig.update(reconciled("yarn_0.1", Unreachable));
    rig.update(reconciled(NODE, Unreachable));
    grow(&mut rig, "node-manager.2", "b");
    heartbeat(&mut rig, NODE, "a");
    rig.update(reconciled("yarn_0.1", Running));
    assert_eq!(rig.sent("shutdown kill"), ["shutdown node-manager.1", "kill yarn_0.1"]);
    rig.update(status("yarn_0.1", Finished));
    rig.update(status("yarn_0.2", Finished));
    assert_eq!(
        rig.scheduler.counts(),
        Counts { nodes: 1, finished: 1, lost: 1, ..Counts::default() }
    );
}

#[test]
fn a_lost_accept_is_requeued_and_old_offers_are_not_used() {
    let mut rig = working(5);
    rig.offer("void", "a", ROOM);
    rig.reconnect();
    rig.update(reconciled("yarn_0.1", Gone));
    rig.offer("p", "a", ROOM);
    heartbeat(&mut rig, NODE, "a");
    assert_eq!(rig.sent("accept"), ["accept p: yarn_0.2 yarn_4.1"]);
}

#[test]
fn the_death_of_a_node_manager_is_not_its_containers_failure() {
    let mut rig = working(1);
    rig.update(status("yarn_0.1", Failed).because(Reason::ExecutorTerminated, "gone"));
    assert_eq!(
        rig.scheduler.counts(),
        Counts { nodes: 1, queued: 1, lost: 1, ..Counts::default() }
    );
}

#[test]
fn without_heartbeats_offers_go_back_and_only_an_idle_node_is_replaced() {
    let mut rig = working(5);
    rig.offer("o", "a", ROOM);
    rig.wait(100.0);
    assert_eq!(rig.sent("decline shutdown"), ["decline o"]);
    (0..4).for_each(|nth| rig.update(status(&format!("yarn_{nth}.1"), Finished)));
    rig.wait(21.0);
    assert_eq!(rig.sent("shutdown"), ["shutdown node-manager.1"]);
}

#[test]
fn a_node_manager_that_never_starts_ends_the_run_with_its_reason() {
    let mut rig = start(1, false);
    for nth in 1..=5 {
        assert_eq!(rig.scheduler.outcome(), None);
        rig.offer("o", "a", ROOM);
        let failed = status(&format!("node-manager.{nth}"), Failed);
        rig.update(failed.because(Reason::ContainerLaunchFailed, "no such file"));
        rig.wait(60.0);
    }
    let message = "no node manager starts; on host-a: no such file";
    assert_eq!(rig.scheduler.outcome(), Some(Err(message.into())));
}

#[test]
fn no_node_starts_where_nothing_would_fit_and_that_is_said_once() {
    let mut rig = start(1, true);
    rig.offer("o", "a", "cpus:8;slack:1;mem:4096");
    rig.wait(60.0);
    assert_eq!(rig.sent("accept decline"), ["decline o"]);
    let told: Vec<_> = std::iter::from_fn(|| rig.scheduler.poll_event())
        .skip(1)
        .map(|it| it.to_string())
        .collect();
    let why = "a container is waiting: with a node manager it needs 1.05 revocable cpus, and the nearest offer had 1";
    assert_eq!(told, [why]);
}

#[test]
fn a_host_under_maintenance_is_given_up_once_idle() {
    let mut rig = working(5);
    rig.event(inverse_offer("a", down_from(0.0)));
    (0..4).for_each(|nth| rig.update(status(&format!("yarn_{nth}.1"), Finished)));
    rig.event(inverse_offer("a", down_from(0.0)));
    assert_eq!(
        rig.sent("accept_inverse_offers decline_inverse_offers shutdown"),
        ["decline_inverse_offers", "accept_inverse_offers", "shutdown node-manager.1"]
    );
}

#[test]
fn stop_shuts_nodes_down_and_does_not_wait_for_ever() {
    let mut rig = working(1);
    rig.stop();
    rig.wait(4.0);
    assert_eq!(rig.sent("shutdown teardown"), ["shutdown node-manager.1"]);
    rig.wait(9.0);
    assert_eq!(rig.sent("teardown"), ["teardown"]);
    assert_eq!(
        rig.scheduler.outcome(),
        Some(Err("stopped with 1 of its containers still to run".into()))
    );
}
