//! `[[test]]`

#[derive(Clone, Debug)]
pub(crate) struct ConfigTest {}

impl super::Loader<'_> {
    pub(super) fn tests(&mut self) -> Vec<ConfigTest> {
        Vec::new()
    }
}

/// Adds the section to `docs/reference.md`.
#[cfg(test)]
pub(in crate::config) fn document(_page: &mut String) -> std::fmt::Result {
    Ok(())
}
