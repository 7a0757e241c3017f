//! A guest that runs a queue of shell commands.

use std::collections::{BTreeMap, BTreeSet};

use super::{Container, Ending, Guest, Size};
use crate::cluster::framework::offers::is_full;

#[derive(Debug)]
struct Command {
    text: String,
    size: Size,
    attempts: u64,
    result: Option<Result<(), String>>,
}

#[derive(Debug, Default)]
struct Node {
    capacity: Size,
    /// Each with its command's number.
    containers: BTreeMap<String, (usize, Container)>,
}

/// Runs each command to its end once, in order as far as they fit. One whose container is preempted
/// or lost goes back to its place in the queue. It is done when all have ended.
///
/// ```
/// use slackwater::cluster::framework::elastic::{Ending, Guest, ShellQueue, Size};
/// use slackwater::model::{Bytes, Cpus};
///
/// let size = Size::new(Cpus(0.5), Bytes(64 << 20));
/// let mut queue = ShellQueue::new();
/// let number = queue.push("gzip big.log", size);
///
/// queue.add_node("node");
/// queue.set_capacity("node", size);
/// let placed = queue.schedule("node");
/// queue.container_ended(&placed[0].id, Ending::Finished);
/// assert_eq!(queue.result(number), Some(Ok(())));
/// ```
#[derive(Debug, Default)]
pub struct ShellQueue {
    commands: Vec<Command>,
    queued: BTreeSet<usize>,
    nodes: BTreeMap<String, Node>,
    ended: usize,
    failed: usize,
}

impl ShellQueue {
    /// An empty queue.
    pub fn new() -> Self {
        Self::default()
    }

    /// Queues a command and gives its number, from 0. Its containers are `NUMBER.ATTEMPT`.
    pub fn push(&mut self, command: impl Into<String>, size: Size) -> usize {
        let number = self.commands.len();
        self.commands.push(Command { text: command.into(), size, attempts: 0, result: None });
        self.queued.insert(number);
        number
    }

    /// How a command ended, if it has.
    pub fn result(&self, number: usize) -> Option<Result<(), String>> {
        self.commands.get(number)?.result.clone()
    }
}

impl Guest for ShellQueue {
    fn add_node(&mut self, node: &str) -> Size {
        self.nodes.entry(node.into()).or_default().capacity
    }

    fn remove_node(&mut self, node: &str) {
        self.nodes.remove(node);
    }

    fn set_capacity(&mut self, node: &str, capacity: Size) {
        if let Some(node) = self.nodes.get_mut(node) {
            node.capacity = capacity;
        }
    }

    fn schedule(&mut self, node: &str) -> Vec<Container> {
        let Some(node) = self.nodes.get_mut(node) else { return Vec::new() };
        let mut free = node.capacity - node.containers.values().map(|(_, it)| it.size).sum();
        let (mut placed, mut bytes) = (0, 0);
        self.queued.retain(|number| {
            let command = &mut self.commands[*number];
            let fits = free.contains(command.size) && !is_full(placed, bytes);
            if fits {
                (placed, bytes) = (placed + 1, bytes + command.text.len());
                free = free - command.size;
                command.attempts += 1;
                let id = format!("{number}.{}", command.attempts);
                let container = Container::new(&id, command.size, &command.text);
                node.containers.insert(id, (*number, container));
            }
            !fits
        });
        node.containers.values().map(|(_, container)| container.clone()).collect()
    }

    fn container_ended(&mut self, container: &str, ending: Ending) {
        let found = self.nodes.values_mut().find_map(|node| node.containers.remove(container));
        let Some((number, _)) = found else { return };
        let result = match ending {
            Ending::Finished => Ok(()),
            Ending::Failed(reason) => Err(reason),
            Ending::Preempted(_) | Ending::Lost(_) => {
                self.queued.insert(number);
                return;
            }
        };
        self.ended += 1;
        self.failed += usize::from(result.is_err());
        self.commands[number].result = Some(result);
    }

    fn waiting(&self) -> Box<dyn Iterator<Item = Size> + '_> {
        Box::new(self.queued.iter().map(|number| self.commands[*number].size))
    }

    fn outcome(&self) -> Option<Result<(), String>> {
        (self.ended == self.commands.len()).then(|| match self.failed {
            0 => Ok(()),
            failed => Err(format!("{failed} of {} commands failed", self.ended)),
        })
    }
}
