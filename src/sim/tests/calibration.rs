//! The model beside what was measured on real machines.

use super::*;

/// The colocation benchmark's core: Redis at a quarter, and two CPU workers from second 5.
fn one_core(layout: &str) -> Scenario {
    scenario(&format!(
        "scenario.duration = '26s'\nnode = {{ cpus = 1, layout = '{layout}', pmu = false, sample_period = '100ms' }}\n\
         [[service]]\ncpus = 1\nusage = 0.25\nphase_depth = 0\n[[batch]]\ncpus = 1\nusage = 2\nstart = '5s'"
    ))
}

/// The real machine had a second core, for the load generator. Its use was not measured, so it is
/// taken from the arm at 0.35, which leaves that arm no test of the model.
fn koordlet(threshold: f64) -> ConfigText {
    const GENERATOR: f64 = 0.11;
    preset("koordlet", &[&format!("suppress.threshold={}", (2.0 * threshold - GENERATOR).min(1.0))])
}

#[test]
fn batch_work_and_protection_are_as_in_the_colocation_benchmark() {
    // The batch job's percentage of the idle CPU, and p99 against alone, by layout.
    let measured = [
        ("kernel-only", preset("kernel-only", &[]), [(100.0, 0.76), (100.0, 4.95)]),
        ("koordlet-0.2", koordlet(0.2), [(10.0, 3.46), (11.0, 3.80)]),
        ("koordlet-0.35", koordlet(0.35), [(49.0, 5.22), (49.0, 4.51)]),
        ("koordlet-0.65", koordlet(0.65), [(95.0, 5.40), (95.0, 4.77)]),
        ("ours", preset("default", &[]), [(100.0, 0.68), (3.0, 1.68)]),
    ];
    for (column, layout) in ["separate", "mixed"].into_iter().enumerate() {
        let rig = one_core(layout);
        let unmanaged = score(&rig, &no_controller(), 1).unwrap();
        assert!(unmanaged.stalled_secs >= 19.0, "{unmanaged:?}");
        for (arm, config, figures) in &measured {
            let (scores, (batch, p99)) = (score(&rig, config, 1).unwrap(), figures[column]);
            let simulated = 100.0 * scores.batch_cpu_secs / unmanaged.batch_cpu_secs;
            println!(
                "{layout} {arm}: batch {simulated:.1} against {batch}, stalled {}",
                scores.stalled_secs
            );
            assert!(
                (simulated - batch).abs() <= 4.0,
                "{layout} {arm}: {simulated} against {batch}"
            );
            // The model has no latency, and a quota's bursts are too short for it. Without a tight
            // quota it must agree on who is protected.
            if batch > 90.0 {
                assert_eq!(scores.stalled_secs > 10.0, p99 > 2.0, "{layout} {arm}: {scores:?}");
            }
        }
    }
}

fn variation(values: &[f64]) -> f64 {
    let centre = mean(values);
    mean(&Vec::from_iter(values.iter().map(|value| (value - centre).powi(2)))).sqrt() / centre
}

#[test]
fn ipc_varies_as_that_of_real_programs_does() {
    let alone = |usage| {
        scenario(&format!("scenario.duration = '4m'\n[[service]]\ncpus = 2\nusage = {usage}"))
    };
    let mut busy: Vec<_> =
        (0..9).map(|seed| variation(&signal(&alone(1.5), "ipc", seed))).collect();
    busy.sort_by(f64::total_cmp);
    let idle = variation(&signal(&alone(0.01), "ipc", 0));
    println!("median {:.3}, nearly idle {idle:.3}", busy[4]);
    assert!((0.035..0.065).contains(&busy[4]), "{busy:?}");
    assert!((0.3..0.44).contains(&idle), "{idle}");
}

#[test]
fn the_truth_is_the_ipc_that_the_same_moments_have_without_revocable_work() {
    let alone =
        "scenario.duration = '1m'\n[[service]]\ncpus = 4\nphase_depth = 0.4\nphase_length = '9s'\n";
    let harmed = scenario(&format!("{alone}[[batch]]\ncpus = 1\nusage = 0.8\nharm = 0.3"));
    // The same jobs in the same order, but the batch task is never submitted.
    let spared = scenario(&format!("{alone}[[batch]]\ncpus = 1\nstart = '1h'"));
    let (with, without) = (signal(&harmed, "ipc", 3), signal(&spared, "ipc", 3));
    let lost: Vec<_> =
        with.iter().zip(&without).map(|(with, without)| 1.0 - with / without).collect();
    let in_harm: Vec<_> = lost.into_iter().filter(|lost| *lost > 0.1).collect();
    let scores = score(&harmed, &no_controller(), 3).unwrap();
    assert!(
        in_harm.len() > 50 && (scores.harm_secs - in_harm.len() as f64).abs() <= 1.0,
        "{scores:?}"
    );
    assert!((scores.depth_of_harm().unwrap() - mean(&in_harm)).abs() < 0.005, "{scores:?}");
}

#[test]
fn the_truth_does_not_depend_on_the_sample_period() {
    for period in ["100ms", "700ms", "1s", "7s", "60s"] {
        let rig = scenario(&format!(
            "scenario.duration = '5m'\nnode.sample_period = '{period}'\n[[service]]\ncpus = 4\n\
             [[batch]]\ncpus = 1\nstart = 0\nonset = '4m'\nlasts = '30s'\nharm = 0.3"
        ));
        let mut samples = 0.0;
        let scores = watched(&rig, &no_controller(), 1, |_| samples += 1.0);
        assert_eq!(samples, (300.0 / rig.node.sample_period.0).floor(), "{period}");
        assert!((29.0..=32.0).contains(&scores.harm_secs), "{period}: {scores:?}");
    }
}
