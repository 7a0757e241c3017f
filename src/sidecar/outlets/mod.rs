//! What the world outside sees of the sidecar.

/// What the command line asked for.
#[derive(Default)]
pub(crate) struct OutletOptions {}
