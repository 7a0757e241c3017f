//! Roles, which form a tree: `eng/web` is a child of `eng`.

use std::sync::{Arc, LazyLock};

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::model::Text;

const LONGEST: usize = 255;
/// Whatever walks the tree may recurse this deep.
const DEEPEST: usize = 16;

/// A valid role.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display)]
#[serde(try_from = "String")]
#[display("{}", Text(_0))]
pub(crate) struct Role(Arc<str>);

/// `*`, the role of a framework that names none. Nothing can be reserved for it.
impl Default for Role {
    fn default() -> Self {
        static DEFAULT: LazyLock<Role> = LazyLock::new(|| Role("*".into()));
        DEFAULT.clone()
    }
}

impl Role {
    pub(crate) fn new(name: &str) -> Result<Self, String> {
        let is_bad = |part: &str| matches!(part, "" | "." | ".." | "*") || part.starts_with('-');
        let fault = if name == "*" {
            return Ok(Self::default());
        } else if name.len() > LONGEST {
            return Err(format!("a role has at most {LONGEST} bytes"));
        } else if name.chars().any(|c| c.is_whitespace() || c.is_control() || c == '\\') {
            "it holds a space, a backslash or a control character".into()
        } else if name.split('/').any(is_bad) {
            "one of its parts is empty, '.', '..' or '*', or starts with '-'".into()
        } else if name.split('/').count() > DEEPEST {
            format!("it has more than {DEEPEST} parts")
        } else {
            return Ok(Self(name.into()));
        };
        Err(format!("'{}' is not a role: {fault}", Text(name)))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn is_default(&self) -> bool {
        &*self.0 == "*"
    }

    pub(crate) fn parent(&self) -> Option<Role> {
        self.0.rsplit_once('/').map(|(parent, _)| Self(parent.into()))
    }

    /// Whether it is `ancestor` or lies below it.
    pub(crate) fn is_within(&self, ancestor: &Role) -> bool {
        self.0
            .strip_prefix(&*ancestor.0)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

impl TryFrom<String> for Role {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        Self::new(&name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_the_rules_of_mesos() {
        for bad in ["", "/a", "a/", "a//b", "a/..", "a/*", "-a", "a/-b", "a b", "a\\b"] {
            assert!(Role::new(bad).is_err(), "{bad:?}");
        }
        assert!(["*", "a", "a/b-c", "a.b"].iter().all(|good| Role::new(good).is_ok()));
    }

    #[test]
    fn a_prefix_is_not_an_ancestor() {
        let role = |name| Role::new(name).unwrap();
        assert!(role("eng/web").is_within(&role("eng")) && role("eng").is_within(&role("eng")));
        assert!(!role("engine").is_within(&role("eng")) && !role("eng").is_within(&role("*")));
        assert_eq!(role("a/b/c").parent(), Some(role("a/b")));
    }
}
