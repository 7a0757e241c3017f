//! `[[sink]]`

#[derive(Clone, Debug)]
pub(crate) struct SinkSettings {}

impl super::Loader<'_> {
    pub(super) fn sinks(&mut self) -> Vec<SinkSettings> {
        Vec::new()
    }
}

/// Adds the section to `docs/reference.md`.
#[cfg(test)]
pub(in crate::config) fn document(_page: &mut String) -> std::fmt::Result {
    Ok(())
}
