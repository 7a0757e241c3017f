//! What the tests of the enforcer, of evictions and of the node share.

use std::sync::{Arc, Mutex};

use crate::model::{Action, ContentionKind};
use crate::pipeline::{
    Contention, Frame, Pipeline, Plan, Signal, Strategy, Subject, Trigger, Wiring,
};

/// A strategy that asks for whatever a test has last set, even of production.
#[derive(Clone, Default)]
pub(crate) struct Script {
    actions: Arc<Mutex<Vec<Action>>>,
    /// The name of the one executor to ask it of.
    only: Arc<Mutex<Option<&'static str>>>,
    /// Whether its kills are for memory.
    blames_memory: Arc<Mutex<bool>>,
    signal: Option<Signal>,
}

impl Script {
    pub(crate) fn ask(&self, actions: &[Action]) {
        *self.actions.lock().unwrap() = actions.into();
    }

    /// A demotion is still everybody's.
    pub(crate) fn aim_at(&self, name: &'static str) {
        *self.only.lock().unwrap() = Some(name);
    }

    pub(crate) fn blame_memory(&self) {
        *self.blames_memory.lock().unwrap() = true;
    }

    /// One with no other stage.
    pub(crate) fn pipeline(&self) -> Pipeline {
        let script = self.clone();
        let build = |wiring: &mut Wiring<'_>| Self {
            signal: Some(wiring.signal("input", "memory_available")),
            ..script
        };
        Pipeline::builder().strategy("script", Trigger::new(), build).build().unwrap()
    }
}

impl Strategy for Script {
    fn run(&mut self, frame: &Frame<'_>, _: &[Contention], plan: &mut Plan) {
        let (only, why) = (*self.only.lock().unwrap(), format_args!("the test says so"));
        let shortage =
            |signal| Contention::new(ContentionKind::Memory, Subject::NODE, signal, 1.0, 0.0);
        let cause = self.signal.filter(|_| *self.blames_memory.lock().unwrap()).map(shortage);
        for &target in frame.executors() {
            let is_meant =
                only.is_none_or(|name| name == frame.executor(target).unwrap().id.executor_id());
            for action in self.actions.lock().unwrap().iter() {
                match *action {
                    Action::Demote => plan.demote(target, None, why),
                    _ if !is_meant => {}
                    Action::Throttle { cpus } => plan.throttle(target, cpus, None, why),
                    Action::Freeze => plan.freeze(target, None, why),
                    Action::Confine(it) => plan.confine(target, it, None, why),
                    Action::Kill => plan.kill(target, cause.as_ref(), why),
                    Action::Release => plan.release(target, why),
                }
            }
        }
    }
}
