//! Slackwater.

pub mod model;
pub mod pipeline;
