//! The embedded cluster's state machines. They use no clock, file or socket: a driver hands in the
//! time and what happened, and carries out what they ask for.

pub(crate) mod agent;
#[doc(hidden)]
pub mod allocator;
pub mod framework;
pub(crate) mod master;
