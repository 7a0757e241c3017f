//! What a user can say about a trace that it does not say itself.

use std::path::Path;

use super::agent::Grants;
use super::{ColumnMapping, DecimalMark, TraceError, read_states};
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

impl ReadOptions {
    /// Reads files that hold an agent's `/state`.
    pub(crate) fn with_states(
        mut self,
        files: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Result<Self, TraceError> {
        for file in files {
            read_states(file.as_ref(), self.grants.get_or_insert_default())?;
        }
        Ok(self)
    }
}
