//! Real CPU use, as the load of one service that is granted a whole node.

use anyhow::Result;

use crate::data::{self, Row};

/// Every series is scaled to a node of this size.
pub(crate) const NODE_CPUS: f64 = 16.0;

/// NAB's series of CPU use, in the order of their names.
const NAB: [&str; 11] = [
    "realKnownCause/cpu_utilization_asg_misconfiguration",
    "realAWSCloudwatch/ec2_cpu_utilization_24ae8d",
    "realAWSCloudwatch/ec2_cpu_utilization_53ea38",
    "realAWSCloudwatch/ec2_cpu_utilization_5f5533",
    "realAWSCloudwatch/ec2_cpu_utilization_77c1ca",
    "realAWSCloudwatch/ec2_cpu_utilization_825cc2",
    "realAWSCloudwatch/ec2_cpu_utilization_ac20cd",
    "realAWSCloudwatch/ec2_cpu_utilization_c6585a",
    "realAWSCloudwatch/ec2_cpu_utilization_fe7f93",
    "realAWSCloudwatch/rds_cpu_utilization_cc0c53",
    "realAWSCloudwatch/rds_cpu_utilization_e47b3b",
];
/// The period of the fleets' series, and the horizons for the slow series and the fast ones.
const FLEET_PERIOD: f64 = 300.0;
const HOUR: f64 = 3600.0;
const FIVE_MINUTES: f64 = 300.0;
/// Azure's series has no capacity, so its highest value is taken to be this share of the node.
const AZURE_PEAK: f64 = 0.8;
/// Nor have the two services, whose highest values add up to just under 12 CPUs.
const PRM_PERCENT: f64 = 1200.0;

pub(crate) struct Point {
    pub(crate) time: f64,
    /// The mean CPUs used since the point before.
    pub(crate) used: f64,
    /// The most that is used within the horizon. `None` where that reaches past the end.
    pub(crate) coming_peak: Option<f64>,
}

pub(crate) struct Series {
    pub(crate) name: String,
    pub(crate) points: Vec<Point>,
}

impl Series {
    /// `shares` are times, and use as a share of the node.
    fn new(name: &str, horizon: f64, shares: &[(f64, f64)]) -> Self {
        let end = shares.last().map_or(0.0, |last| last.0);
        let point = |(index, &(time, share)): (usize, &(f64, f64))| {
            let coming = shares[index + 1..].iter().take_while(|later| later.0 <= time + horizon);
            let peak = coming.map(|later| NODE_CPUS * later.1).reduce(f64::max);
            let coming_peak = peak.filter(|_| time + horizon <= end);
            Point { time, used: NODE_CPUS * share, coming_peak }
        };
        Self { name: name.into(), points: shares.iter().enumerate().map(point).collect() }
    }
}

fn shares(file: &str, read: impl Fn(usize, &Row) -> Result<(f64, f64)>) -> Result<Vec<(f64, f64)>> {
    data::rows(file)?.iter().enumerate().map(|(index, row)| read(index, row)).collect()
}

pub(crate) fn nab() -> Result<Vec<Series>> {
    let mut all = Vec::new();
    for file in NAB {
        let read = |_, row: &Row| Ok((row.time("timestamp")?, row.number("value")? / 100.0));
        let name = file.rsplit('/').next().unwrap_or(file);
        all.push(Series::new(name, HOUR, &shares(&format!("nab/{file}.csv"), read)?));
    }
    Ok(all)
}

pub(crate) fn fleets() -> Result<Vec<Series>> {
    let fleet = |file: &str, column| {
        let read = |index, row: &Row| Ok((index as f64 * FLEET_PERIOD, row.number(column)?));
        shares(&format!("datacenter-cpu/{file}_month_300s.csv"), read)
    };
    let mut azure = fleet("azure2019", "cpu_usage")?;
    let highest = azure.iter().map(|point| point.1).fold(0.0, f64::max);
    azure.iter_mut().for_each(|point| point.1 *= AZURE_PEAK / highest);
    let google = fleet("google2019", "avg_cpu")?;
    Ok(vec![Series::new("azure2019", HOUR, &azure), Series::new("google2019", HOUR, &google)])
}

/// Each is over within an hour, so they are judged on a shorter horizon.
pub(crate) fn short_runs() -> Result<Vec<Series>> {
    let services = shares("prm-cpu-cycles/example.csv", |_, row| {
        Ok((row.time("")?, (row.number("Memcache")? + row.number("Cassandra")?) / PRM_PERCENT))
    })?;
    let runs = (1..).zip(services.chunk_by(|a, b| b.0 - a.0 < HOUR));
    Ok(runs.map(|(nth, run)| Series::new(&format!("prm_run_{nth}"), FIVE_MINUTES, run)).collect())
}
