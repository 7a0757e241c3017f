//! Why a request was not carried out.

/// Each has an HTTP status, and its text is the reply's body.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Rejection {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Unsupported(String),
    /// A limit is reached, or the time is wrong. The same request may succeed later.
    #[error("{0}")]
    Unavailable(String),
    /// The fault is ours.
    #[error("internal error: {0}")]
    Internal(String),
}
