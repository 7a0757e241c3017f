//! HTTP as the Mesos APIs use it.

pub(crate) mod client;
mod peer;
mod reply;
mod request;
mod server;
mod stall;
mod stream;

pub(super) use self::reply::{Refusal, Reply, json, status};
pub(super) use self::request::{LARGEST_BODY, Request};
pub(super) use self::server::{Listener, Routes, Server};
pub(super) use self::stream::{Outlets, Stream};

const STREAM_ID: &str = "mesos-stream-id";
const JSON: &str = "application/json";

/// Where agents reach the master. The protocol there is our own.
pub(super) const LINK_PATH: &str = "/slackwater/link";
pub(crate) const SCHEDULER_PATH: &str = "/api/v1/scheduler";
pub(crate) const EXECUTOR_PATH: &str = "/api/v1/executor";
