//! Identifiers. On the wire each is `{"value":"..."}`.

use std::fmt;
use std::sync::Arc;

use derive_more::{Display, From};
use rand::Rng;
use serde::{Deserialize, Serialize};

use super::json::Blob;
use crate::model::Text;

/// The longest name of a file, which is what Mesos makes of an id.
const LONGEST: usize = 255;

macro_rules! ids {
    ($($name:ident),+) => {$(
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub(crate) struct $name {
            value: Arc<str>,
        }

        #[allow(dead_code, reason = "not every kind of id is made, read and checked here")]
        impl $name {
            pub(crate) fn new(value: impl Into<Arc<str>>) -> Self {
                Self { value: value.into() }
            }

            pub(crate) fn as_str(&self) -> &str {
                &self.value
            }

            /// For an id that a client made up. The error reads on from the id's description.
            pub(crate) fn check(&self) -> Result<(), String> {
                check(&self.value)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                // One that was never checked may be megabytes long, and be quoted many times.
 Text(&self.value[..self.value.floor_char_boundary(LONGEST + 1)]).fmt(f)
            }
        }
    )+};
}

ids!(AgentId, ContainerId, ExecutorId, FrameworkId, OfferId, OperationId, TaskId);

fn check(id: &str) -> Result<(), String> {
    if id.is_empty() || id.len() > LONGEST {
        Err(format!("must have 1 to {LONGEST} bytes"))
    } else if id == "." || id == ".." {
        Err(format!("may not be '{id}'"))
    } else if id.chars().any(|c| c == '/' || c == '\\' || c.is_control()) {
        Err("may hold no slash, backslash or control character".into())
    } else {
        Ok(())
    }
}

/// The 16 bytes that tell one status update from another.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, From,
)]
#[serde(try_from = "Blob", into = "Blob")]
pub(crate) struct Uuid(uuid::Uuid);

impl Uuid {
    /// From its usual form, with hyphens.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        text.parse().ok().map(Self)
    }

    pub(crate) fn random(random: &mut impl Rng) -> Self {
        let mut bytes = [0; 16];
        random.fill_bytes(&mut bytes);
        Self(uuid::Builder::from_random_bytes(bytes).into_uuid())
    }
}

impl TryFrom<Blob> for Uuid {
    type Error = String;

    fn try_from(Blob(bytes): Blob) -> Result<Self, String> {
        uuid::Uuid::from_slice(&bytes)
            .map(Self)
            .map_err(|_| format!("a UUID has 16 bytes, not {}", bytes.len()))
    }
}

impl From<Uuid> for Blob {
    fn from(uuid: Uuid) -> Blob {
        Blob(uuid.0.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_never_a_path() {
        for bad in ["", ".", "..", "../x", "a\\b", "a\nb", "a\0", &"x".repeat(256)] {
            assert!(TaskId::new(bad).check().is_err(), "{bad:?}");
        }
        assert_eq!(TaskId::new("web.1 ü...").check(), Ok(()));
    }
}
