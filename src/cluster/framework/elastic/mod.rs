//! Elastic node capacity, after Myriad. A [`Guest`] scheduler's nodes start at zero, grow with
//! offers, hold what they use through placeholder tasks, and hand back the rest.

mod guest;
mod managers;
pub(crate) mod node_manager;
mod placeholders;
mod progress;
mod scaling;
mod scheduler;
mod shell_queue;
#[cfg(test)]
mod tests;

pub use guest::{Container, Ending, Guest, Size};
pub(crate) use progress::{Counts, Event};
pub(crate) use scheduler::{ElasticScheduler, Settings};
pub use shell_queue::ShellQueue;
