//! The names under which perf prints the events that are read.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Clock,
    Cycles,
    Instructions,
    CacheMisses,
}

/// Whose code was counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Privilege {
    All,
    User,
    Kernel,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Event {
    pub(super) kind: Kind,
    pub(super) privilege: Privilege,
    /// The type of core on a hybrid machine, or empty for all cores.
    pub(super) core_type: String,
}

impl Event {
    /// Takes `cycles`, `cycles:u`, `cpu_core/cycles/u`, `cpu_core/cycles:u/` or `cycles [cpu_core]`.
    /// `None` for an event that is not read.
    pub(super) fn parse(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        let name = name.trim_end_matches(" (msec)");
        let (pmu, name, suffix) = match name.split('/').collect::<Vec<_>>()[..] {
            [pmu, name, suffix] => (pmu, name, suffix),
            [name] => match name.strip_suffix(']').and_then(|name| name.split_once(" [")) {
                Some((name, pmu)) => (pmu, name, ""),
                None => ("", name, ""),
            },
            _ => return None,
        };
        let core_type = match pmu {
            "" | "cpu" | "software" => "",
            _ if ["cpu_", "armv", "apple_"].iter().any(|core| pmu.starts_with(core)) => pmu,
            // Caches and buses have events named `cycles` too.
            _ => return None,
        };
        let (name, modifiers) = name.split_once(':').unwrap_or((name, suffix));
        let kind = match &*name.replace('_', "-") {
            "task-clock" | "cpu-clock" => Kind::Clock,
            "cycles"
            | "cpu-cycles"
            | "cpu-clk-unhalted.thread"
            | "cpu-clk-unhalted.thread-p"
            | "cpu-clk-unhalted.core" => Kind::Cycles,
            "instructions" | "inst-retired" | "inst-retired.any" | "inst-retired.any-p" => {
                Kind::Instructions
            }
            "cache-misses" | "longest-lat-cache.miss" => Kind::CacheMisses,
            _ => return None,
        };
        let privilege = match (modifiers.contains('u'), modifiers.contains('k')) {
            // The clocks count all of the time whatever they are asked for.
            _ if kind == Kind::Clock => Privilege::All,
            (true, false) => Privilege::User,
            (false, true) => Privilege::Kernel,
            _ => Privilege::All,
        };
        Some(Self { kind, privilege, core_type: core_type.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_hybrid_event_is_one_event() {
        for name in [
            "cpu_atom/cycles/u",
            "cpu_atom/cycles:u/",
            "cycles:up [cpu_atom]",
            "CPU_ATOM/CPU-CYCLES/U",
        ] {
            let core_type = "cpu_atom".into();
            let expected = Event { kind: Kind::Cycles, privilege: Privilege::User, core_type };
            assert_eq!(Event::parse(name), Some(expected), "{name}");
        }
    }

    #[test]
    fn look_alikes_are_not_read() {
        for name in
            ["ref-cycles", "stalled-cycles-frontend", "arm_dsu_0/cycles/", "cpu/cycles,cmask=1/"]
        {
            assert_eq!(Event::parse(name), None, "{name}");
        }
    }
}
