//! Why a request was not carried out.

/// Its text is the reply's body.
#[derive(Clone, Debug, PartialEq, derive_more::Display, thiserror::Error)]
pub(crate) enum Rejection {
    Invalid(String),
    Forbidden(String),
    NotFound(String),
    Conflict(String),
    Unsupported(String),
    /// A limit is reached, or the time is wrong. The same request may succeed later.
    Unavailable(String),
    /// The fault is ours.
    #[display("internal error: {_0}")]
    Internal(String),
}

pub(crate) fn invalid(cause: impl Into<String>) -> Rejection {
    Rejection::Invalid(cause.into())
}

impl Rejection {
    pub(crate) fn http_status(&self) -> u16 {
        match self {
            Self::Invalid(_) => 400,
            Self::Forbidden(_) => 403,
            Self::NotFound(_) => 404,
            Self::Conflict(_) => 409,
            Self::Unsupported(_) => 501,
            Self::Unavailable(_) => 503,
            Self::Internal(_) => 500,
        }
    }
}
