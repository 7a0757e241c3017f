//! What a glob asks of one level of a path, or of several.

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Part {
    Name(glob::Pattern),
    /// `**`: any number of levels.
    AnyDepth,
    /// A systemd unit with one of these names.
    Unit(Vec<glob::Pattern>),
    /// Any number of levels that are slices.
    AnySlices,
}

impl Part {
    pub(super) fn repeats(&self) -> bool {
        matches!(self, Part::AnyDepth | Part::AnySlices)
    }

    pub(super) fn matches(&self, name: &str) -> bool {
        // systemd puts `_` before a name that could clash with a kernel file, as `cpu.service`
        // could, and before one that starts with `_`.
        let unit = name.strip_prefix('_').unwrap_or(name);
        match self {
            Part::Name(pattern) => pattern.matches(name),
            Part::AnyDepth => true,
            Part::Unit(names) => names.iter().any(|it| it.matches(unit)),
            Part::AnySlices => name.ends_with(".slice"),
        }
    }
}
