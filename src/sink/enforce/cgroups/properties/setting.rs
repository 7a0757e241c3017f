//! Which properties of a unit stand for which of its cgroup's files.

use serde::{Deserialize, Serialize};

use crate::linux::Quota;
use crate::model::CpuSet;

/// `CPUWeight=idle`, which systemd has had since 252.
pub(super) const IDLE: Value = Value::Number(0);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Value {
    Flag(bool),
    Number(u64),
    Mask(Vec<u8>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Setting {
    Weight,
    Quota,
    Cpus,
    MemoryHigh,
    MemoryMax,
    /// Only the controller. systemd leaves alone the rules in `io.max` that are not its own, and would
    /// copy ours into the drop-in of an owner who adds one.
    Io,
}

impl Setting {
    /// That of a file, and what the file holds when its controller has just been turned on.
    pub(super) fn of(file: &str) -> Option<(Self, &'static str)> {
        match file {
            "cpu.idle" => Some((Self::Weight, "0")),
            "cpu.weight" => Some((Self::Weight, "100")),
            "cpu.max" => Some((Self::Quota, "max 100000")),
            "cpuset.cpus" => Some((Self::Cpus, "inherited")),
            "memory.high" => Some((Self::MemoryHigh, "max")),
            "memory.max" => Some((Self::MemoryMax, "max")),
            "io.max" => Some((Self::Io, "none")),
            _ => None,
        }
    }

    /// Each property's name on the bus, and in a unit's file. The limit itself is first.
    pub(super) fn properties(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Weight => &[("CPUWeight", "CPUWeight")],
            Self::Quota => {
                &[("CPUQuotaPerSecUSec", "CPUQuota"), ("CPUQuotaPeriodUSec", "CPUQuotaPeriodSec")]
            }
            Self::Cpus => &[("AllowedCPUs", "AllowedCPUs")],
            Self::MemoryHigh => &[("MemoryHigh", "MemoryHigh")],
            Self::MemoryMax => &[("MemoryMax", "MemoryMax")],
            Self::Io => &[("IOAccounting", "IOAccounting")],
        }
    }

    /// The values of those for which systemd writes `text` to `file`.
    pub(super) fn values(self, file: &str, text: &str) -> Option<Vec<Value>> {
        Some(match self {
            Self::Weight if file == "cpu.idle" => vec![IDLE],
            Self::Weight | Self::MemoryHigh | Self::MemoryMax => {
                vec![Value::Number(text.parse().ok()?)]
            }
            Self::Quota => {
                let Quota { runtime, period } = Quota::parse(text)?;
                // systemd rounds down on the way back.
                let per_second = runtime?.checked_mul(1_000_000)?.div_ceil(period);
                vec![Value::Number(per_second), Value::Number(period)]
            }
            Self::Cpus => {
                let cpus: CpuSet = text.parse().ok()?;
                let mut mask = vec![0; cpus.iter().last()? / 8 + 1];
                cpus.iter().for_each(|cpu| mask[cpu / 8] |= 1 << (cpu % 8));
                vec![Value::Mask(mask)]
            }
            Self::Io => vec![Value::Flag(true)],
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        /// Any other quota in the file would pass for its owner's.
        #[test]
        fn systemd_writes_the_very_quota_that_we_did(
            runtime in 1000..100_000_000u64,
            period in 1000..=1_000_000u64,
        ) {
            let values = Setting::Quota.values("cpu.max", &format!("{runtime} {period}")).unwrap();
            let [Value::Number(per_second), Value::Number(asked)] = values[..] else { panic!() };
            // It lengthens a period in which the quota would be under a millisecond.
            let used = asked.max(1_000_000_000 / per_second);
            prop_assert_eq!((per_second * used / 1_000_000, used), (runtime, period));
        }
    }

    #[test]
    fn cpus_become_a_mask_with_the_lowest_first() {
        let mask = Setting::Cpus.values("cpuset.cpus", "0,2-3,17");
        assert_eq!(mask, Some(vec![Value::Mask(vec![0b1101, 0, 0b10])]));
    }
}
