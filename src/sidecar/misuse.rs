//! The error that ends a command with the status of bad usage.

/// A mistake in the command line, as against a failure while running.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Misuse(pub(crate) String);
