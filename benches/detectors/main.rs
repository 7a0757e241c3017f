//! Scores the detectors on public data: anomalies found, false alarms, and the delay to a drop.

mod data;
mod nab;
mod quiet;
mod run;

use anyhow::Result;

use quiet::Series;
use run::{Contender, alarms};

/// A drop is put into a quiet series after this many values, and lasts for this many.
const BEFORE_DROP: usize = 100;
const DROP_LASTS: usize = 30;
/// The fractions lost in those drops.
const DROPS: [f64; 2] = [0.2, 0.5];

/// The older detectors have the settings of the presets that they are named after.
fn serenitys() -> [Contender; 3] {
    [
        Contender::smoothed("serenity", 0.9, "quorum_drop", "fraction = 0.3\ndrift_window = 100"),
        Contender::smoothed("serenity-assurance", 0.9, "assurance", "fraction = 0.3\ncooldown = 4"),
        Contender::smoothed("serenity-ips", 0.4, "rolling_fractional", "fraction = 0.5"),
    ]
}

fn score_nab() -> Result<()> {
    let corpus = nab::Corpus::load()?;
    println!("## NAB, realAWSCloudwatch, standard profile\n");
    println!(
        "| Detector | Settings | Score | Found, of {} | False alarms | In the median file |",
        corpus.windows()
    );
    println!("|---|---|--:|--:|--:|--:|");
    let print = |contender: &Contender, settings: &str| {
        let tally = corpus.run(contender)?;
        let (name, score) = (contender.name, corpus.score(tally));
        let nab::Tally { found, false_alarms, in_median_file, .. } = tally;
        println!(
            "| {name} | {settings} | {score:.1} | {found} | {false_alarms} | {in_median_file} |"
        );
        anyhow::Ok(())
    };
    // NAB gives each published detector its best threshold, so these get a sweep too.
    let sweeps = [
        ("cusum", ["", "threshold = 24", "threshold = 48"]),
        ("bayesian_change", ["", "confidence = 0.9999", "confidence = 0.999999"]),
    ];
    for (kind, sweep) in sweeps {
        for key in sweep {
            let contender = Contender::plain(kind, &format!("worse = 'either'\n{key}"));
            print(&contender, if key.is_empty() { "defaults" } else { key })?;
        }
    }
    serenitys().iter().try_for_each(|contender| print(contender, "the preset's"))?;
    for (name, score, false_alarms) in corpus.published()? {
        println!("| {name} | published | {score:.1} | | {false_alarms} | |");
    }
    Ok(())
}

/// The share of drops that raise an alarm, and the median number of values that this takes.
fn catch_drops(contender: &Contender, all: &[Series], lost: f64) -> Result<String> {
    let (mut delays, mut drops) = (Vec::new(), 0);
    for stretch in all.iter().flat_map(|series| series.chunks_exact(BEFORE_DROP + DROP_LASTS)) {
        let mut stretch = stretch.to_vec();
        stretch[BEFORE_DROP..].iter_mut().for_each(|point| point.1 *= 1.0 - lost);
        let reports = contender.reports(&stretch)?;
        delays.extend(alarms(&reports).find_map(|index| (index + 1).checked_sub(BEFORE_DROP + 1)));
        drops += 1;
    }
    delays.sort_unstable();
    let share = 100.0 * delays.len() as f64 / f64::from(drops);
    Ok(match delays.get(delays.len() / 2) {
        Some(delay) => format!("{share:.0}% in {}", delay + 1),
        None => "0%".into(),
    })
}

fn count_false_alarms(name: &str, all: &[Series]) -> Result<()> {
    let values: usize = all.iter().map(Vec::len).sum();
    println!("\n## {name}: {} series, {values} values\n", all.len());
    let drops = DROPS.map(|lost| format!("Drops of {:.0}% caught", 100.0 * lost)).join(" | ");
    println!("| Detector | False alarms | Values reported | {drops} |\n|---|--:|--:|--:|--:|");
    let ours = ["cusum", "bayesian_change"].map(|kind| Contender::plain(kind, ""));
    for contender in ours.iter().chain(&serenitys()) {
        let (mut count, mut reported) = (0, 0);
        for series in all {
            let reports = contender.reports(series)?;
            count += alarms(&reports).count();
            reported += reports.iter().filter(|&&is_reported| is_reported).count();
        }
        let share = 100.0 * reported as f64 / values as f64;
        let caught = DROPS.iter().map(|&lost| catch_drops(contender, all, lost));
        let caught = caught.collect::<Result<Vec<_>>>()?.join(" | ");
        println!("| {} | {count} | {share:.2}% | {caught} |", contender.name);
    }
    Ok(())
}

fn main() -> Result<()> {
    score_nab()?;
    count_false_alarms("kepler-pods", &quiet::kepler_pods()?)?;
    count_false_alarms("azure-vm-noise", &quiet::azure_vms()?)
}
