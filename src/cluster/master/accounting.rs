//! The state that the master shares with its record of each framework.

use super::outbox::Outbox;
use super::roles::Roles;
use crate::cluster::allocator::Allocator;

/// What a framework's record changes along with itself.
pub(super) struct Accounting {
    pub(super) roles: Roles,
    pub(super) allocator: Allocator,
    pub(super) out: Outbox,
}
