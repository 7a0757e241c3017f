//! Patterns over executor ids, which are cgroup paths or plain names.

mod part;
mod systemd;

use std::str::FromStr;

use self::part::Part;
use super::Text;

/// A pattern for paths below a hierarchy's root. `*`, `?` and `[…]` stay within one level.
/// In place of a level it can have one of [`systemd`]'s names.
#[derive(Clone, Debug, PartialEq, derive_more::Display)]
#[display("{}", Text(text))]
pub(crate) struct Glob {
    pub(crate) text: String,
    parts: Vec<Part>,
}

impl FromStr for Glob {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.starts_with("/sys/fs/cgroup") {
            return Err(
                "give the path below the hierarchy's root, such as prod/*, without the mount point"
                    .into(),
            );
        }
        let part = |name: &str| match name {
            "." | ".." => Err(format!("`{name}` cannot be part of a cgroup's path")),
            "**" => Ok(Part::AnyDepth),
            _ => glob::Pattern::new(name).map(Part::Name).map_err(|error| error.msg.to_owned()),
        };
        let mut parts = Vec::new();
        for level in text.split('/').filter(|level| !level.is_empty()) {
            match systemd::expand(level) {
                Some(expanded) => parts.extend(expanded?),
                None => parts.push(part(level)?),
            }
        }
        match parts.len() {
            0 => Err("the root cgroup cannot be an executor".into()),
            64.. => Err("it has 64 levels or more".into()),
            _ => Ok(Self { text: text.into(), parts }),
        }
    }
}

impl Glob {
    pub(crate) fn any() -> Self {
        Self { text: "**".into(), parts: vec![Part::AnyDepth] }
    }

    /// Bit n is set if the first n parts can match all of `id`.
    fn progress(&self, id: &str) -> u64 {
        // A last `**` needs a level of its own, so that `batch/**` does not match `batch`.
        let skip_empty = |mut reached: u64| {
            for (index, part) in self.parts[..self.parts.len() - 1].iter().enumerate() {
                reached |= u64::from(part.repeats() && reached >> index & 1 == 1) << (index + 1);
            }
            reached
        };
        id.split('/').filter(|name| !name.is_empty()).fold(skip_empty(1), |reached, name| {
            let live = self.parts.iter().enumerate().filter(|(index, _)| reached >> index & 1 == 1);
            let matching = live.filter(|(_, part)| part.matches(name));
            let advance =
                |(index, part): (usize, &Part)| (0b10 | u64::from(part.repeats())) << index;
            skip_empty(matching.map(advance).fold(0, |next, bits| next | bits))
        })
    }

    pub(crate) fn matches(&self, id: &str) -> bool {
        self.progress(id) >> self.parts.len() & 1 == 1
    }

    pub(crate) fn may_match_below(&self, id: &str) -> bool {
        self.progress(id) & !(1 << self.parts.len()) != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdicts(glob: &str, id: &str) -> (bool, bool) {
        let glob: Glob = glob.parse().unwrap();
        (glob.matches(id), glob.may_match_below(id))
    }

    #[test]
    fn a_star_stays_within_its_level() {
        assert_eq!(verdicts("/prod/*/", "prod"), (false, true));
        assert_eq!(verdicts("prod/*", "prod/web"), (true, false));
        assert_eq!(verdicts("prod/*", "prod/web/worker"), (false, false));
        assert_eq!(verdicts("prod/*", "production/web"), (false, false));
    }

    #[test]
    fn two_stars_span_levels() {
        assert_eq!(verdicts("batch/**", "batch"), (false, true));
        assert_eq!(verdicts("batch/**", "batch/a/b"), (true, true));
        assert_eq!(verdicts("**/job-?", "job-1"), (true, true));
        assert_eq!(verdicts("a/**/job", "a/b/c/job"), (true, true));
        assert_eq!(verdicts("a/**/job", "b/job"), (false, false));
    }

    #[test]
    fn nothing_outside_the_hierarchy_can_be_named() {
        for bad in ["", "/", "a/../b", "/sys/fs/cgroup/batch/*", "a[", "a**"] {
            assert!(bad.parse::<Glob>().is_err(), "{bad}");
        }
    }
}
