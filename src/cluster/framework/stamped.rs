//! A progress event with its time.

use std::fmt;

use serde::Serialize;

use crate::model::Time;

/// In JSON it is the event's own object, with `time` added. As text it is the event alone.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Stamped<E> {
    #[serde(flatten)]
    pub(crate) event: E,
    pub(crate) time: Time,
}

impl<E: fmt::Display> fmt::Display for Stamped<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.event.fmt(f)
    }
}
