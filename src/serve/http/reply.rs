//! Responses.

use bytes::Bytes;
use hyper::StatusCode;
use hyper::header::{self, HeaderName, HeaderValue};
use serde::Serialize;

use super::JSON;
use crate::cluster::Rejection;
use crate::mesos;
pub(in crate::serve) use crate::sink::http::Reply;
use crate::sink::http::{PLAIN_TEXT, whole};

/// With no body.
pub(in crate::serve) fn status(code: StatusCode) -> Reply {
    whole(code, None, Bytes::new())
}

pub(in crate::serve) fn json(value: &impl Serialize) -> Reply {
    whole(StatusCode::OK, Some(JSON), mesos::json::encode(value))
}

/// An error status, with its cause in plain text.
#[derive(Debug)]
pub(in crate::serve) struct Refusal {
    code: StatusCode,
    cause: String,
    header: Option<(HeaderName, &'static str)>,
}

impl Refusal {
    pub(in crate::serve) fn new(code: StatusCode, cause: impl Into<String>) -> Self {
        Self { code, cause: cause.into(), header: None }
    }

    pub(in crate::serve) fn bad_request(cause: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }

    pub(in crate::serve) fn not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, "there is no such endpoint")
    }

    pub(in crate::serve) fn unauthorized(challenge: &'static str) -> Self {
        let refusal = Self::new(StatusCode::UNAUTHORIZED, "credentials are missing or wrong");
        Self { header: Some((header::WWW_AUTHENTICATE, challenge)), ..refusal }
    }

    pub(super) fn wrong_method(allowed: &'static str) -> Self {
        let refusal = Self::new(
            StatusCode::METHOD_NOT_ALLOWED,
            format!("this endpoint takes only {allowed}"),
        );
        Self { header: Some((header::ALLOW, allowed)), ..refusal }
    }

    pub(super) fn into_reply(self) -> Reply {
        let mut reply = whole(self.code, Some(PLAIN_TEXT), self.cause);
        reply
            .headers_mut()
            .extend(self.header.map(|(name, value)| (name, HeaderValue::from_static(value))));
        reply
    }
}

impl From<Rejection> for Refusal {
    fn from(rejection: Rejection) -> Self {
        let code = match rejection {
            Rejection::Invalid(_) => StatusCode::BAD_REQUEST,
            Rejection::Forbidden(_) => StatusCode::FORBIDDEN,
            Rejection::NotFound(_) => StatusCode::NOT_FOUND,
            Rejection::Conflict(_) => StatusCode::CONFLICT,
            Rejection::Unsupported(_) => StatusCode::NOT_IMPLEMENTED,
            Rejection::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            Rejection::Internal(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(code, rejection.to_string())
    }
}
