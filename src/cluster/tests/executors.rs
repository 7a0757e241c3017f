//! Custom executors.

use serde_json::{Value, json};

use super::scheduling::{estimate, revocable};
use super::script::*;
use super::world::World;
use crate::cluster::Rejection;
use crate::cluster::agent::Input;
use crate::cluster::agent::container::Ending;
use crate::cluster::view::merged;
use crate::mesos::executor::{Event, Request};
use crate::mesos::{ContainerId, Reason, TaskState, TaskState::*};

/// What makes a task one of the executor `e`, which has 32 MiB of its own.
pub(super) fn under_executor() -> Value {
    json!({"command": null, "executor": {"executor_id": {"value": "e"}, "command": {"value": "x"}, "resources": resources("mem:32")}})
}

impl World {
    pub(super) fn as_executor(
        &mut self,
        (host, container): &(usize, ContainerId),
        name: &str,
        payload: Value,
    ) -> Result<(), Rejection> {
        let stream = (name == "SUBSCRIBE").then(|| self.new_stream());
        let host = &mut self.hosts[*host];
        let process = host.processes.get_mut(container).unwrap();
        process.stream = stream.or(process.stream);
        let id = &process.launch.identity.executor;
        let sender = json!({"framework_id": {"value": id.framework_id()}, "executor_id": {"value": id.executor_id()}});
        let request =
            Box::new(Request::from_value(&merged(message(name, payload), sender)).unwrap());
        let proof = Some(container.clone());
        let result = host.agent.handle(self.now, Input::FromExecutor { stream, proof, request });
        host.drain();
        result
    }

    pub(super) fn update_from_executor(&mut self, task: &str, state: TaskState) -> Value {
        json!({"status": {"task_id": {"value": task}, "state": state, "source": "SOURCE_EXECUTOR", "uuid": self.new_stream()}})
    }

    fn heard_by(&mut self, (host, container): &(usize, ContainerId)) -> Vec<Value> {
        self.settle();
        let events = self.hosts[*host].processes.get_mut(container).unwrap().events.drain(..);
        events
            .filter(|event| *event != Event::Heartbeat)
            .map(|event| json!(event)["type"].take())
            .collect()
    }
}

#[test]
fn an_executor_takes_several_tasks_and_is_counted_once() {
    let (mut world, client) = small_world(json!({}));
    assert_eq!(world.run(&client, "a", "cpus:0.5", under_executor()), []);
    let e = (0, world.find("e").unwrap());
    let running = world.update_from_executor("a", Running);
    let early = world.as_executor(&e, "UPDATE", running.clone());
    assert!(matches!(early, Err(Rejection::Forbidden(_))));
    world.as_executor(&e, "SUBSCRIBE", json!({})).unwrap();
    world.run(&client, "b", "cpus:0.5", under_executor());
    (0..2).for_each(|_| world.as_executor(&e, "UPDATE", running.clone()).unwrap());
    assert_eq!(
        world.heard_by(&e),
        ["SUBSCRIBED", "LAUNCH", "LAUNCH", "ACKNOWLEDGED", "ACKNOWLEDGED"]
    );
    assert_eq!(states(&world.updates(&client)), [Running]);
    assert_eq!(offered(&world.offer(&client)), "cpus:1;mem:992");
    assert_eq!(world.hosts[0].processes[&e.1].launch.size.cpus.0, 1.0);

    world.call(&client, "KILL", json!({"task_id": {"value": "a"}})).unwrap();
    assert_eq!(world.heard_by(&e), ["KILL"]);
    let killed = world.update_from_executor("a", Killed);
    world.as_executor(&e, "UPDATE", killed).unwrap();
    world.end("e", Ending::Exited(2));
    assert_eq!(
        causes(&world.updates(&client)),
        [(Killed, None), (Failed, Some(Reason::ExecutorTerminated))]
    );
    let exits: Vec<i32> = world.take(&client, "failure", "/status");
    assert_eq!((exits, world.metric("master/mem_used")), (vec![2 << 8], Some(0.0)));
}

#[test]
fn messages_pass_both_ways_and_a_shutdown_is_enforced_after_its_grace() {
    let (mut world, client) = small_world(json!({}));
    world.run(&client, "a", "cpus:1", under_executor());
    let (e, agent) = ((0, world.find("e").unwrap()), world.offer(&client).agent_id);
    world.as_executor(&e, "SUBSCRIBE", json!({})).unwrap();
    world.as_executor(&e, "MESSAGE", json!({"data": "aGk="})).unwrap();
    assert_eq!(world.take::<String>(&client, "message", "/data"), ["aGk="]);
    let to = json!({"agent_id": agent, "executor_id": {"value": "e"}, "data": "aGk="});
    world.call(&client, "MESSAGE", to.clone()).unwrap();
    world.call(&client, "SHUTDOWN", to).unwrap();
    assert_eq!(world.heard_by(&e), ["SUBSCRIBED", "LAUNCH", "MESSAGE", "SHUTDOWN"]);
    world.hosts[0].processes.get_mut(&e.1).unwrap().is_doomed = false;
    world.wait(4.9);
    assert!(!world.is_doomed("e"));
    world.wait(0.2);
    assert!(world.is_doomed("e"));
}

#[test]
fn an_executor_that_never_subscribes_is_ended() {
    let (mut world, client) = small_world(json!({}));
    world.run(&client, "a", "cpus:1", under_executor());
    world.wait(61.0);
    assert!(world.is_doomed("e"));
    world.end("e", Ending::Signalled(9));
    assert_eq!(
        causes(&world.updates(&client)),
        [(Failed, Some(Reason::ExecutorRegistrationTimeout))]
    );
}

#[test]
fn production_work_never_shares_a_container_that_can_be_preempted() {
    let (mut world, client) = small_world(can(&["REVOCABLE_RESOURCES"]));
    world.call(&client, "SUPPRESS", json!(null)).unwrap();
    estimate(&mut world, 1.0);
    world.call(&client, "REVIVE", json!(null)).unwrap();
    let mut spare = under_executor();
    spare["resources"] = revocable(0.5)["resources"].take();
    assert_eq!(world.run(&client, "spare", "", spare), []);
    let [refusal] = world.run(&client, "ordinary", "cpus:1", under_executor()).try_into().unwrap();
    assert_eq!(refusal.state, Error);
    assert!(refusal.message.unwrap().contains("cannot share executor e"));
}
