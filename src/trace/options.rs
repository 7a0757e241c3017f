//! What a user can say about a trace that it does not say itself.

use super::agent::Grants;
use super::{ColumnMapping, DecimalMark};
use crate::model::Cpus;

#[derive(Clone, Debug, Default)]
pub(crate) struct ReadOptions {
    /// Which executors are revocable.
    pub(crate) revocable: Vec<glob::Pattern>,
    /// What an agent's `/state` says of the executors in its captures.
    pub(crate) grants: Option<Grants>,
    pub(crate) columns: Vec<ColumnMapping>,
    pub(crate) decimal_mark: Option<DecimalMark>,
    /// The node's size.
    pub(crate) cpus: Option<Cpus>,
}
