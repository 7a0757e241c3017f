//! The treatments that are compared.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use crate::work::THROUGHPUT;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Arm {
    /// The default policy's audits, and nothing else.
    Measure,
    Budget(f64),
    Koordlet,
    /// As it is, which is blind without a PMU, and for its first 100 minutes.
    Cpi2,
    Cpi2Scaled,
}

/// CPI2 with the service's figure in place of its IPC, times 120 times shorter, and a fifth of the
/// samples to learn from.
const CPI2_SCALED: [&str; 11] = [
    "source.interval=100ms",
    "source.sweep_interval=100ms",
    "sampled_ipc.input=throughput",
    "sampled_ipc.every=500ms",
    "sampled_ipc.window=83ms",
    "sampled_usage.every=500ms",
    "sampled_usage.window=83ms",
    "outlier.within=2500ms",
    "outlier.min_samples=20",
    "cap.window=5s",
    "cap.hold=2500ms",
];

/// It gives the figure its direction, and calls for an audit when the figure falls.
const DETECTOR: &str = r#"
[[detector]]
name = "throughput_drop"
type = "cusum"
input = "throughput"
"#;

impl Arm {
    pub(crate) fn is_default_policy(self) -> bool {
        matches!(self, Self::Measure | Self::Budget(_))
    }

    /// Its preset, with the figure of the executor `service` where the arm reads that.
    pub(crate) fn config(self, service: &str, figure_file: &Path) -> String {
        let figure = format!(
            "\n[[figure]]\nname = \"throughput\"\nexecutor = {service:?}\nfile = {figure_file:?}\n\
             metric = \"{THROUGHPUT}\"\ninterval = \"100ms\"\n"
        );
        match self {
            Self::Measure | Self::Budget(_) => {
                [include_str!("../../config/default.toml"), &figure, DETECTOR].concat()
            }
            Self::Koordlet => include_str!("../../config/koordlet.toml").into(),
            Self::Cpi2 => include_str!("../../config/cpi2.toml").into(),
            Self::Cpi2Scaled => [include_str!("../../config/cpi2.toml"), &figure].concat(),
        }
    }

    /// The arguments of `--set`.
    pub(crate) fn overrides(self) -> Vec<String> {
        match self {
            Self::Measure => vec!["guard.only_measure=true".into()],
            Self::Budget(budget) => vec![format!("ladder.budget={budget}")],
            Self::Koordlet | Self::Cpi2 => Vec::new(),
            Self::Cpi2Scaled => CPI2_SCALED.map(String::from).into(),
        }
    }

    /// How long it sees the service before the streamer starts. CPI2 can only find a change.
    pub(crate) fn head_start(self) -> Duration {
        if self == Self::Cpi2Scaled { Duration::from_secs(11) } else { Duration::ZERO }
    }
}

impl fmt::Display for Arm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Measure => f.write_str("measure"),
            Self::Budget(budget) => write!(f, "budget-{budget}"),
            Self::Koordlet => f.write_str("koordlet"),
            Self::Cpi2 => f.write_str("cpi2"),
            Self::Cpi2Scaled => f.write_str("cpi2-scaled"),
        }
    }
}
