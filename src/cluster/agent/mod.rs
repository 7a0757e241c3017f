//! The agent.

pub(crate) mod container;
