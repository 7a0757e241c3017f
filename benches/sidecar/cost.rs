//! CPU and memory under the default config, with counters and audits on.

use std::fs::File;
use std::time::Duration;

use crate::crowd::{Crowd, FREE_CPU, counters, cpu_share, dismiss};
use crate::rig::{Workload, watchers_of};
use crate::sweep::bare_loop;
use crate::{Spread, print_row};

struct Cost {
    percent: f64,
    /// As a multiple of the bare loop's.
    times: f64,
    peak_mib: f64,
    pauses: usize,
}

/// The bare loop reads two files of each container once a second.
fn cost(crowd: &Crowd, span: Duration) -> Cost {
    let sidecar = crowd.watch(&counters());
    let percent = 100.0 * cpu_share(&sidecar, span);
    let process = procfs::process::Process::new(sidecar.pid().cast_signed());
    let peak_kib = process.and_then(|process| process.status()).expect("the sidecar").vmhwm;
    // The watcher's other pages are the program's, which the two share.
    let own_kib = |watcher: &procfs::process::Process| watcher.status().ok()?.rssanon;
    let watcher_kib: u64 =
        watchers_of(sidecar.pid().cast_signed()).iter().filter_map(own_kib).sum();
    dismiss(&sidecar);
    let files: Vec<_> =
        crowd.counter_files().map(|path| File::open(path).expect("a counter")).collect();
    let bare = bare_loop(&files, Duration::from_secs(1), span / 15);
    let is_pause =
        |event: &&serde_json::Value| event["probe"] == true && event["action"] != "release";
    Cost {
        percent,
        times: percent / 100.0 / bare.as_secs_f64(),
        peak_mib: (peak_kib.expect("its peak RSS") + watcher_kib) as f64 / 1024.0,
        pauses: sidecar
            .events()
            .iter()
            .filter(|it| it["event"] == "correction")
            .filter(is_pause)
            .count(),
    }
}

/// The targets are a percentage of a core, and MiB.
pub(crate) fn measure(
    crowd: &Crowd,
    span: Duration,
    rounds: u64,
    (most_percent, most_mib): (f64, f64),
) {
    // Without a busy job there would be nothing to audit.
    crowd.sandbox.start_on(FREE_CPU, "batch/job-199", Workload::Spin { threads: 1 });
    let costs: Vec<_> = (0..rounds).map(|_| cost(crowd, span)).collect();
    let spread = |figure: fn(&Cost) -> f64| Spread::of(costs.iter().map(figure));
    let (percent, peak) = (spread(|it| it.percent), spread(|it| it.peak_mib));
    let pauses: usize = costs.iter().map(|it| it.pauses).sum();
    print_row(
        &format!("CPU, {} containers", crowd.size),
        &format!("{percent:.2}% of a core, with {pauses} pauses in {rounds} runs"),
        &format!("{:.1} times a bare loop", spread(|it| it.times)),
        &format!("{most_percent}%"),
        percent.median <= most_percent,
    );
    let figure = format!("Peak memory, {} containers", crowd.size);
    print_row(
        &figure,
        &format!("{peak:.1} MiB"),
        "",
        &format!("{most_mib} MiB"),
        peak.most <= most_mib,
    );
}
