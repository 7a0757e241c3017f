//! Launches and follows the tasks that hold Mesos's resources for a guest's containers.

use std::time::Duration;

use super::scaling::placeholder_id;
use super::scheduler::{Placeholder, Timer};
use super::{ElasticScheduler, Ending, Event, Guest, Size};
use crate::cluster::framework::outcome::{self, TaskOutcome};
use crate::mesos::{ExecutorId, Reason, TaskId, TaskState, TaskStatus};
use crate::model::Time;

const KILL_AGAIN_AFTER: Duration = Duration::from_secs(5);

fn ending(status: &TaskStatus) -> Ending {
    let reason = outcome::reason(status);
    let manager_died = matches!(
        status.reason,
        Some(
            Reason::ExecutorTerminated
                | Reason::ExecutorRegistrationTimeout
                | Reason::ContainerLaunchFailed
        )
    );
    match TaskOutcome::of(status) {
        TaskOutcome::Finished => Ending::Finished,
        TaskOutcome::Failed if !manager_died => Ending::Failed(reason),
        TaskOutcome::Preempted => Ending::Preempted(reason),
        // A placeholder is invalid only if its node manager ended while it was on its way.
        TaskOutcome::Failed | TaskOutcome::Invalid | TaskOutcome::Lost => Ending::Lost(reason),
    }
}

impl<G: Guest> ElasticScheduler<G> {
    pub(super) fn run_round(&mut self, now: Time, id: &ExecutorId) {
        let Some(node) = self.managers.get_mut(id).map(|it| &mut it.node) else { return };
        node.begin_round(&mut self.guest, self.settings.largest_node);
        let result = node.end_round(&mut self.guest);
        let name = || id.as_str().to_owned();
        let (agent, used) = (node.agent.clone(), node.used());
        result.calls.into_iter().for_each(|call| self.session.call(call));
        for (container, reason) in result.refused {
            self.totals.failed += 1;
            self.emit(now, Event::ContainerFailed { container, node: name(), reason });
        }
        if result.launched.is_empty() {
            return;
        }
        for launched in result.launched {
            let (container, command) = (launched.id, launched.command);
            let task = placeholder_id(&container);
            self.session.reconciler.track(now, task.clone(), agent.clone());
            let placeholder = Placeholder {
                manager: id.clone(),
                container: container.clone(),
                is_running: false,
                is_released: false,
            };
            self.placeholders.insert(task, placeholder);
            self.emit(now, Event::ContainerLaunched { container, node: name(), command });
        }
        self.shortfall = None;
        self.timers.cancel(&Timer::Explain);
        self.emit_capacity(now, id, used);
    }

    pub(super) fn on_placeholder_update(&mut self, now: Time, status: &TaskStatus) {
        let task = &status.task_id;
        let Some(placeholder) = self.placeholders.get_mut(task) else { return };
        let (id, container) = (placeholder.manager.clone(), placeholder.container.clone());
        let node = id.as_str().to_owned();
        if status.state.holds_resources() {
            if status.state == TaskState::Running && !placeholder.is_running {
                placeholder.is_running = true;
                self.emit(now, Event::ContainerRunning { container, node });
            }
            return;
        }
        let is_released = placeholder.is_released;
        self.placeholders.remove(task);
        self.session.reconciler.forget(task);
        self.timers.cancel(&Timer::KillAgain(task.clone()));
        if is_released {
            self.emit(now, Event::ContainerKilled { container, node });
        } else {
            let ending = ending(status);
            self.guest.container_ended(&container, ending.clone());
            let event = self.count(container.clone(), node, ending);
            self.emit(now, event);
            self.shrink(now, &id, &container);
            self.session.demand.revive_soon();
        }
        self.drop_if_gone(&id);
    }

    fn count(&mut self, container: String, node: String, ending: Ending) -> Event {
        let totals = &mut self.totals;
        let (total, event) = match ending {
            Ending::Finished => {
                (&mut totals.finished, Event::ContainerFinished { container, node })
            }
            Ending::Failed(reason) => {
                (&mut totals.failed, Event::ContainerFailed { container, node, reason })
            }
            Ending::Preempted(reason) => {
                (&mut totals.preempted, Event::ContainerPreempted { container, node, reason })
            }
            Ending::Lost(_) if self.closing.is_some() => {
                return Event::ContainerKilled { container, node };
            }
            Ending::Lost(reason) => {
                (&mut totals.lost, Event::ContainerLost { container, node, reason })
            }
        };
        *total += 1;
        event
    }

    pub(super) fn release(&mut self, now: Time, container: &str) {
        let task = placeholder_id(container);
        if let Some(placeholder) = self.placeholders.get_mut(&task).filter(|it| !it.is_released) {
            placeholder.is_released = true;
            let id = placeholder.manager.clone();
            self.send_kill(now, &task);
            self.shrink(now, &id, container);
        }
    }

    /// Mesos does not retry a kill.
    pub(super) fn send_kill(&mut self, now: Time, task: &TaskId) {
        let manager = self.placeholders.get(task).and_then(|it| self.managers.get(&it.manager));
        if let Some(manager) = manager {
            self.session.kill(task, Some(&manager.node.agent));
            self.timers.set(Timer::KillAgain(task.clone()), now + KILL_AGAIN_AFTER);
        }
    }

    fn shrink(&mut self, now: Time, id: &ExecutorId, container: &str) {
        if let Some(manager) = self.managers.get_mut(id) {
            manager.node.remove(&mut self.guest, container);
            let used = manager.node.used();
            self.emit_capacity(now, id, used);
        }
    }

    fn emit_capacity(&mut self, now: Time, id: &ExecutorId, Size { cpus, mem }: Size) {
        let node = id.as_str().into();
        self.emit(now, Event::Capacity { node, cpus: cpus.as_f64(), mem: mem.as_f64() });
    }
}
