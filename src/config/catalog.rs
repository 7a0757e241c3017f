//! The stage types that a config can name.

use super::section::Reading;
use crate::pipeline::{
    Blueprint, Builder, Detector, Filter, Settings, Strategy, Trigger, detector, filter, strategy,
};

pub(super) struct StageType {
    pub(super) section: &'static str,
    pub(super) name: &'static str,
    /// Reads the stage's keys and adds it. `None` if a required key is missing or bad.
    pub(super) add: fn(&mut Reading<'_>, &mut Builder, &str) -> Option<()>,
    #[cfg(test)]
    pub(super) docs: fn() -> (&'static str, Vec<crate::pipeline::KeyDoc>),
}

const fn stage<T: Settings>(
    section: &'static str,
    name: &'static str,
    add: fn(&mut Reading<'_>, &mut Builder, &str) -> Option<()>,
) -> StageType {
    StageType {
        section,
        name,
        add,
        #[cfg(test)]
        docs: || (T::DOC, T::keys()),
    }
}

const fn filter<T: Settings + Blueprint<dyn Filter>>(name: &'static str) -> StageType {
    stage::<T>("filter", name, |keys, builder, name| {
        keys.settings::<T>().map(|settings| _ = builder.filter(name, settings))
    })
}

const fn detector<T: Settings + Blueprint<dyn Detector>>(name: &'static str) -> StageType {
    stage::<T>("detector", name, |keys, builder, name| {
        keys.settings::<T>().map(|settings| _ = builder.detector(name, settings))
    })
}

const fn strategy<T: Settings + Blueprint<dyn Strategy>>(name: &'static str) -> StageType {
    stage::<T>("strategy", name, |keys, builder, name| {
        let both = keys.settings::<Trigger>().zip(keys.settings::<T>());
        both.map(|(trigger, settings)| _ = builder.strategy(name, trigger, settings))
    })
}

pub(super) const STAGE_TYPES: &[StageType] = &[
    filter::<filter::Valve>("valve"),
    filter::<filter::ExecutorAge>("executor_age"),
    filter::<filter::Cumulative>("cumulative"),
    filter::<filter::Ema>("ema"),
    filter::<filter::IrregularEma>("irregular_ema"),
    filter::<filter::PeriodicMean>("periodic_mean"),
    filter::<filter::ProductionOnly>("production_only"),
    filter::<filter::TooLowUsage>("too_low_usage"),
    filter::<filter::IgnoreNew>("ignore_new"),
    filter::<filter::UtilizationThreshold>("utilization_threshold"),
    detector::<detector::MissedTarget>("missed_target"),
    detector::<detector::LowMemory>("low_memory"),
    detector::<detector::Rolling>("rolling"),
    detector::<detector::RollingFractional>("rolling_fractional"),
    detector::<detector::Assurance>("assurance"),
    detector::<detector::QuorumDrop>("quorum_drop"),
    detector::<detector::CpiOutlier>("cpi_outlier"),
    detector::<detector::TooHighCpu>("too_high_cpu"),
    detector::<detector::LoadAverage>("load_average"),
    strategy::<strategy::Demote>("demote"),
    strategy::<strategy::Ladder>("ladder"),
    strategy::<strategy::LargestMemory>("largest_memory"),
    strategy::<strategy::KillAll>("kill_all"),
    strategy::<strategy::Seniority>("seniority"),
    strategy::<strategy::SeverityBasedSeniority>("severity_based_seniority"),
    strategy::<strategy::SeverityBasedCpu>("severity_based_cpu"),
    strategy::<strategy::CpuContention>("cpu_contention"),
    strategy::<strategy::CacheOccupancy>("cache_occupancy"),
    strategy::<strategy::CpuSuppress>("cpu_suppress"),
    strategy::<strategy::Correlation>("correlation"),
];
