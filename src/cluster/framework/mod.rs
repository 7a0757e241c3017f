//! Frameworks: a scheduler of services and batch jobs, and one that lends capacity to a guest
//! scheduler. Both assume only what a real Mesos master does.

mod demand;
pub mod elastic;
pub(crate) mod jobs;
mod need;
pub(crate) mod offers;
mod outcome;
mod progress;
mod session;
#[cfg(test)]
mod testing;
mod transport;

pub(crate) use need::Need;
pub(crate) use progress::{Stamped, Subscription};
pub(crate) use session::Profile;
pub(crate) use transport::{Connection, Incoming, Scheduler, Transmit};
