//! Real series with no known interference, on which every alarm counts as false.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::data;

/// Times in seconds, and values.
pub(crate) type Series = Vec<(f64, f64)>;

/// Pods with fewer values are too short-lived to have a baseline.
const LEAST_VALUES: usize = 100;

/// The IPC of each long-lived pod, in each of the two runs.
pub(crate) fn kepler_pods() -> Result<Vec<Series>> {
    let mut pods = BTreeMap::<_, Series>::new();
    for file in ["idle", "coremark"] {
        for row in data::rows(&format!("kepler-pods/{file}.csv"))? {
            let ipc = row.number("cpu_instr")? / row.number("cpu_cycles")?;
            let pod = row.text("pod_name")?;
            // That one is not a program, but whatever no pod accounts for.
            if ipc.is_finite() && pod != "system_processes" {
                pods.entry((file, pod.to_owned()))
                    .or_default()
                    .push((row.number("timestamp")?, ipc));
            }
        }
    }
    Ok(pods.into_values().filter(|series| series.len() >= LEAST_VALUES).collect())
}

/// The throughput of each benchmark on each virtual machine.
pub(crate) fn azure_vms() -> Result<Vec<Series>> {
    let mut machines = BTreeMap::<_, Series>::new();
    for file in ["redis_get_rps", "stressng_cache_ops", "mlc_read_bandwidth_mibs"] {
        for row in data::rows(&format!("azure-vm-noise/{file}.csv"))? {
            let point = (row.time("starttime")?, row.number("value")?);
            machines.entry((file, row.text("VM_id")?.to_owned())).or_default().push(point);
        }
    }
    machines.values_mut().for_each(|series| series.sort_by(|a, b| a.0.total_cmp(&b.0)));
    Ok(machines.into_values().collect())
}
