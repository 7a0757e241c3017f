//! The embedded cluster over HTTP, with real processes. It runs on threads of its own, so it can be
//! started from any test.
//!
//! ```no_run
//! use slackwater::serve::{AgentOptions, Cluster, MasterOptions};
//!
//! let mut agent = AgentOptions::new("work");
//! agent.resources = Some("cpus:2;mem:1024".parse()?);
//! let cluster = Cluster::start(&MasterOptions::new("work"), &agent, 3)?;
//! println!("subscribe at http://{}/api/v1/scheduler", cluster.master().address());
//! cluster.shut_down()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod actor;
mod credentials;
mod http;
mod runtime;
mod store;
mod system;

mod node;

mod agent;
mod master;

mod cluster;

mod guest;
mod node_manager;
mod scheduler;

#[cfg(test)]
mod samples;

pub use self::agent::{Agent, AgentOptions};
pub use self::cluster::Cluster;
pub(crate) use self::credentials::Login;
pub use self::guest::{GuestOptions, run_guest};
pub(crate) use self::http::client::parse_address;
pub use self::master::{Master, MasterOptions};
pub(crate) use self::node::Isolation;
pub(crate) use self::node_manager::run_node_manager;
pub(crate) use self::runtime::{Runtime, seed};
pub(crate) use self::scheduler::Client;

/// Why a part of the cluster could not start, or had failed.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct ServeError(pub(crate) anyhow::Error);
