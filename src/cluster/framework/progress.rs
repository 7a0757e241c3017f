//! What every scheduler tells its user.

use derive_more::Display;
use serde::Serialize;

use crate::model::{Text, Time};

/// In JSON it is the event's own object, with `time` added. As text it is the event alone, made safe
/// to print.
#[derive(Clone, Debug, PartialEq, Display, Serialize)]
#[display("{}", Text(&event.to_string()))]
#[display(bound(E: std::fmt::Display))]
pub(crate) struct Stamped<E> {
    #[serde(flatten)]
    pub(crate) event: E,
    pub(crate) time: Time,
}

#[derive(Clone, Debug, PartialEq, Display, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(crate) enum Subscription {
    #[display("subscribed to {master} as {framework_id}")]
    Subscribed { framework_id: String, master: String },
    /// Every offer is void. Said once for each subscription that ends.
    #[display("lost the master: {reason}; reconnecting")]
    Disconnected { reason: String },
}
