//! The policies that ours is compared with, and the settings that each is tried at.

use crate::config::{self, ConfigError};
use crate::trace::ConfigText;

/// A config must have a stage. This one decides nothing.
const INERT: &str = "[[filter]]\nname = 'unread'\ntype = 'valve'\ninput = 'cpu_usage'";

/// Keys that take the same value, and the values to try.
type Axis = (&'static [&'static str], &'static [&'static str]);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub(crate) enum Baseline {
    /// No controller
    None,
    KernelOnly,
    Serenity,
    MesosLoad,
    Koordlet,
    Cpi2,
}

impl Baseline {
    /// But for the first, that of its preset.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::KernelOnly => "kernel-only",
            Self::Serenity => "serenity",
            Self::MesosLoad => "mesos-load",
            Self::Koordlet => "koordlet",
            Self::Cpi2 => "cpi2",
        }
    }

    fn axes(self) -> &'static [Axis] {
        match self {
            Self::None | Self::KernelOnly => &[],
            Self::Serenity => &[
                (&["ipc_drop.fraction"], &["0.1", "0.15", "0.2", "0.3", "0.5"]),
                (&["overload.threshold"], &["0.72", "1"]),
                // At an hour it lends nothing within a run, so whatever it kills stays away.
                (&["settled.min_age"], &["5m", "1h"]),
            ],
            Self::MesosLoad => &[(
                &["load.five_minutes", "load.fifteen_minutes"],
                &["0.3", "0.4", "0.5", "0.6", "0.8", "1"],
            )],
            Self::Koordlet => &[(
                &["suppress.threshold"],
                &["0.2", "0.3", "0.4", "0.5", "0.6", "0.65", "0.8", "0.95"],
            )],
            // The preset would still be learning when a run ends, so its clock is sped up.
            Self::Cpi2 => &[
                (
                    &[
                        "sampled_ipc.every",
                        "sampled_ipc.window",
                        "sampled_usage.every",
                        "sampled_usage.window",
                    ],
                    &["1s", "3s"],
                ),
                (&["outlier.min_samples"], &["60"]),
                (&["outlier.sigmas"], &["2", "3"]),
                (&["cap.window"], &["10s", "1m"]),
                (&["cap.threshold"], &["0.05", "0.15", "0.25", "0.35", "0.5"]),
                (&["cap.hold"], &["5m", "1h"]),
            ],
        }
    }

    pub(in crate::sim) fn as_shipped(self) -> Result<ConfigText, ConfigError> {
        match self {
            Self::None => Ok(ConfigText {
                name: "no controller".into(),
                toml: INERT.into(),
                overrides: Vec::new(),
            }),
            _ => config::preset(self.name()),
        }
    }

    /// The preset as it is, and then at every combination of its axes.
    pub(super) fn sweep(self) -> Result<Vec<ConfigText>, ConfigError> {
        let shipped = self.as_shipped()?;
        let mut points = vec![shipped.clone()];
        for (keys, values) in self.axes() {
            let with = |point: &ConfigText, value| {
                let mut point = point.clone();
                point.overrides.extend(keys.iter().map(|key| format!("{key}={value}")));
                point
            };
            let each = points.iter().flat_map(|it| values.iter().map(|value| with(it, value)));
            points = each.collect();
        }
        if !self.axes().is_empty() {
            points.insert(0, shipped);
        }
        Ok(points)
    }
}
