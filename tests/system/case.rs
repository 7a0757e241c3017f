//! A test case, and the machines on which it runs.

use libtest_mimic::Trial;
use perf_event::events::Hardware;

/// Set by the guest's init script to the name of its boot.
const BOOT_VARIABLE: &str = "SLACKWATER_GUEST_BOOT";

/// Lists a module's cases as `CASES`: `cases![Host: first, HostAndGuest: second];`.
macro_rules! cases {
    ($($place:ident: $function:ident),+ $(,)?) => {
        pub(crate) const CASES: &[$crate::case::Case] = &[$($crate::case::Case {
            name: stringify!($function),
            place: $crate::case::Place::$place,
            run: $function,
        }),+];
    };
}
pub(crate) use cases;

pub(crate) struct Case {
    pub(crate) name: &'static str,
    pub(crate) place: Place,
    pub(crate) run: fn(),
}

/// Where a case runs.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    Host,
    /// On the host, if its CPU controller is on cgroup v1.
    HostV1,
    /// On the host, and on pure cgroup v2 in the guest.
    HostAndGuest,
    Guest,
    /// In the guest that has a PMU, and on the host if it has one.
    Pmu,
    GuestPmu,
    /// On the host, and in the guest that has 32 CPUs.
    HostAndWide,
    /// On the host, and in the guests of 2 and of 32 CPUs.
    AnySize,
    Wide,
    /// On the host, with `--ignored`. It takes minutes, and may need `.ci/install-wide`.
    OnRequest,
}

/// Where this process is running.
#[derive(Clone, Copy)]
pub(crate) enum Machine {
    Host { has_pmu: bool, has_v1: bool },
    Guest(Boot),
}

/// The emulated machines.
#[derive(Clone, Copy)]
pub(crate) enum Boot {
    /// No PMU, and a clock that follows the host's.
    Portable,
    /// A PMU, and a clock that advances with the instructions executed.
    Pmu,
    /// An x86 with 32 CPUs, siblings and two L3 caches.
    Wide,
}

impl Boot {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Pmu => "pmu",
            Self::Wide => "wide",
        }
    }
}

impl Machine {
    pub(crate) fn this_one() -> Self {
        let named = std::env::var(BOOT_VARIABLE).unwrap_or_default();
        match [Boot::Portable, Boot::Pmu, Boot::Wide].into_iter().find(|boot| boot.name() == named)
        {
            Some(boot) => Self::Guest(boot),
            None => Self::Host {
                has_pmu: perf_event::Builder::new().kind(Hardware::INSTRUCTIONS).build().is_ok(),
                has_v1: crate::rig::has_cgroup_v1(),
            },
        }
    }
}

impl Case {
    /// `None` if the case belongs on another machine.
    pub(crate) fn trial(&self, group: &str, machine: Machine) -> Option<Trial> {
        let belongs = matches!(
            (machine, self.place),
            (
                Machine::Host { .. },
                Place::Host
                    | Place::HostAndGuest
                    | Place::HostAndWide
                    | Place::AnySize
                    | Place::OnRequest
            ) | (Machine::Guest(Boot::Wide), Place::HostAndWide | Place::AnySize | Place::Wide)
                | (Machine::Host { has_pmu: true, .. }, Place::Pmu)
                | (Machine::Host { has_v1: true, .. }, Place::HostV1)
                | (
                    Machine::Guest(Boot::Portable),
                    Place::HostAndGuest | Place::AnySize | Place::Guest
                )
                | (Machine::Guest(Boot::Pmu), Place::Pmu | Place::GuestPmu)
        );
        let run = self.run;
        belongs.then(|| {
            Trial::test(format!("{group}::{}", self.name), move || {
                run();
                Ok(())
            })
            .with_ignored_flag(matches!(self.place, Place::OnRequest))
        })
    }
}
