//! Slackwater.

pub mod model;
pub mod pipeline;
pub mod source;
mod linux;
mod trace;
