//! CPU and memory under the default config.

use std::time::Duration;

use crate::crowd::{Crowd, Kind, READ_EVERYBODY, cpu_share, dismiss};
use crate::{CONTAINERS, print_row};

struct Cost {
    percent: f64,
    peak_mib: f64,
    contentions: usize,
}

fn cost(crowd: &Crowd, more: &[&str], span: Duration) -> Cost {
    let sidecar = crowd.watch(more);
    let percent = 100.0 * cpu_share(&sidecar, span);
    let process = procfs::process::Process::new(sidecar.pid().cast_signed());
    let peak_kib = process.and_then(|process| process.status()).expect("the sidecar").vmhwm;
    dismiss(&sidecar);
    let contentions =
        sidecar.events().iter().filter(|event| event["event"] == "contention").count();
    Cost { percent, peak_mib: peak_kib.expect("its peak RSS") as f64 / 1024.0, contentions }
}

pub(crate) fn measure(crowd: &Crowd, span: Duration) {
    let (ours, baseline) = (cost(crowd, &[], span), cost(crowd, &READ_EVERYBODY, span / 4));
    print_row(
        "CPU, 200 containers",
        &format!("{:.2}% of a core ({} contention lines)", ours.percent, ours.contentions),
        &format!("{:.2}% with `calm_below = 0`", baseline.percent),
        "1%; aim 0.5%",
        ours.percent <= 1.0,
    );
    print_row(
        "Peak memory, 200 containers",
        &format!("{:.1} MiB", ours.peak_mib),
        &format!("{:.1} MiB with `calm_below = 0`", baseline.peak_mib),
        "20 MiB",
        ours.peak_mib <= 20.0,
    );
}

pub(crate) fn measure_scale(crowd: Crowd, span: Duration, kind: Kind) {
    let small = cost(&crowd, &[], span);
    drop(crowd);
    let large = cost(&Crowd::gather(10 * CONTAINERS, kind), &[], span);
    let describe =
        |cost: &Cost| format!("{:.2}% of a core, {:.1} MiB", cost.percent, cost.peak_mib);
    let times = large.percent / small.percent;
    print_row(
        "CPU, 2,000 containers",
        &format!("{times:.1} times: {}", describe(&large)),
        &format!("200 containers: {}", describe(&small)),
        "11 times",
        times <= 11.0,
    );
}
