//! What ours has to achieve.

use serde::Serialize;

use super::row::Row;
use crate::sim::scores::percent;

/// A baseline gets as much batch work done as ours if it comes this near, which favours it.
pub(super) const AS_MUCH_WORK: f64 = 0.99;

#[derive(Serialize)]
pub(super) struct Target {
    pub(super) target: &'static str,
    pub(super) simulated: String,
    /// `None` if these runs cannot tell.
    pub(super) met: Option<bool>,
}

pub(super) fn judge(ours: &Row, baselines: &[Row]) -> Vec<Target> {
    let all = &ours.all.total;
    let blamed = all.found + all.innocents_blamed;
    // Apart, so that the easy scenarios of one kind cannot make up for the other.
    let kept = [&ours.with_antagonist, &ours.nobody_guilty].map(|runs| runs.total.work_kept());
    let median = ours.all.median_harm_secs;
    vec![
        Target {
            target: "At least 98% of those blamed are guilty",
            simulated: format!("{} of {blamed}", percent(all.precision())),
            met: all.precision().map(|share| share >= 0.98),
        },
        Target {
            target: "At least 95% of antagonists are found",
            simulated: format!("{} of {}", percent(all.recall()), all.antagonists),
            met: all.recall().map(|share| share >= 0.95),
        },
        Target {
            target: "No innocent executor is killed",
            simulated: format!("{} killed", all.innocents_killed),
            met: Some(all.innocents_killed == 0),
        },
        Target {
            target: "Innocents keep at least 97% of their work",
            simulated: format!(
                "{} beside an antagonist, {} with none",
                percent(kept[0]),
                percent(kept[1])
            ),
            met: kept.into_iter().flatten().reduce(f64::min).map(|share| share >= 0.97),
        },
        Target {
            target: "The median time in harm is at most 10 s",
            simulated: median
                .map_or("no run has an antagonist".into(), |secs| format!("{secs:.1} s")),
            met: median.map(|secs| secs <= 10.0),
        },
        against_baselines(ours, baselines),
    ]
}

fn against_baselines(ours: &Row, baselines: &[Row]) -> Target {
    let target = "At most a fifth of the harm of the best baseline that does as much work";
    let harm = |row: &Row| row.all.total.harm_secs;
    let least_work = AS_MUCH_WORK * ours.all.total.batch_cpu_secs;
    let rivals = baselines.iter().filter(|row| row.all.total.batch_cpu_secs >= least_work);
    let (simulated, met) = match rivals.min_by(|a, b| harm(a).total_cmp(&harm(b))) {
        None => ("no baseline that ran does as much work".into(), None),
        Some(best) if harm(best) == 0.0 && harm(ours) == 0.0 => {
            ("neither meets any harm".into(), None)
        }
        Some(best) => {
            let (our_secs, its_secs) = (ours.all.mean(harm(ours)), best.all.mean(harm(best)));
            let figures =
                format!("{our_secs:.1} s a run, against {its_secs:.1} s under {}", best.label());
            (figures, Some(5.0 * harm(ours) <= harm(best)))
        }
    };
    Target { target, simulated, met }
}
