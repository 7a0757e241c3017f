//! Frameworks: a scheduler of services and batch jobs, and one that lends capacity to a guest
//! scheduler. Both assume only what a real Mesos master does.

mod appetite;
mod backoff;
pub mod elastic;
mod fate;
pub(crate) mod jobs;
mod need;
mod offers;
mod session;
mod stamped;
#[cfg(test)]
mod testing;
mod transport;
mod window;
#[doc(hidden)]
pub mod workload;

pub(crate) use need::Need;
pub(crate) use session::Profile;
pub(crate) use stamped::Stamped;
pub(crate) use transport::{Connection, News, Scheduler, Transmit};
