//! The benchmark's command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum};

use crate::arm::Arm;

/// A cache-bound service beside a memory streamer. The defaults take about ten minutes.
#[derive(Parser)]
pub(crate) struct Options {
    /// With no value, only the true slowdown is measured.
    #[arg(long, value_delimiter = ',', num_args = 0.., default_value = "measure,budget,koordlet,cpi2,cpi2-scaled")]
    arms: Vec<ArmName>,
    /// Each gives a budget arm.
    #[arg(long, value_delimiter = ',', default_value = "0.05,0.2")]
    budgets: Vec<f64>,
    /// How many times each arm runs. An interval takes at least two.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) rounds: u32,
    /// How long the default policy gets to settle before it is measured.
    #[arg(long, default_value = "15", value_parser = seconds)]
    pub(crate) settle_seconds: Duration,
    /// How long it is then measured. The other presets get a third of both times.
    #[arg(long, default_value = "18", value_parser = seconds)]
    pub(crate) seconds: Duration,
    /// The length of each run that measures the true slowdown.
    #[arg(long, default_value = "5", value_parser = seconds)]
    pub(crate) truth_seconds: Duration,
    /// How long the service runs alone before and after each arm.
    #[arg(long, default_value = "2", value_parser = seconds)]
    pub(crate) reference_seconds: Duration,
    /// How often in a round the service runs alone, beside the harmless jobs and beside all three.
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) cycles: u32,
    /// The service's working set. It should fit the shared cache, and not a core's own.
    #[arg(long, default_value_t = 4096, value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) working_set_kib: u32,
    /// What the streamer copies, over and over. It should be far more than the shared cache.
    #[arg(long, default_value_t = 256, value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) stream_mib: u32,
    /// A further setting for the arms that run the default policy.
    #[arg(long, value_name = "STAGE.KEY=VALUE")]
    pub(crate) set: Vec<String>,
    /// Keeps the sidecar's recording of each run in this directory.
    #[arg(long, value_name = "DIR")]
    pub(crate) record: Option<PathBuf>,
    /// Passed by `cargo bench`.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum ArmName {
    Measure,
    Budget,
    Koordlet,
    Cpi2,
    Cpi2Scaled,
}

impl Options {
    pub(crate) fn arms(&self) -> Vec<Arm> {
        let arms = self.arms.iter().flat_map(|name| match name {
            ArmName::Measure => vec![Arm::Measure],
            ArmName::Budget => self.budgets.iter().copied().map(Arm::Budget).collect(),
            ArmName::Koordlet => vec![Arm::Koordlet],
            ArmName::Cpi2 => vec![Arm::Cpi2],
            ArmName::Cpi2Scaled => vec![Arm::Cpi2Scaled],
        });
        arms.collect()
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let length = text.parse().ok().and_then(|secs| Duration::try_from_secs_f64(secs).ok());
    length.filter(|length| length.as_millis() >= 300).ok_or("expected at least 0.3 seconds")
}
