//! The scoreboard as text, which is also Markdown.

use std::fmt;
use std::ops::Range;

use super::Scoreboard;
use super::row::{Row, Summary};
use crate::model::Text;
use crate::scoring::{row as line, table};
use crate::sim::scores::percent;

const SCORES: [&str; 8] = [
    "Harm, s",
    "Median, s",
    "Stalled, s",
    "Blamed rightly",
    "Found",
    "Innocents killed",
    "Work kept",
    "Batch, CPU s",
];

fn scores(summary: &Summary) -> [String; 8] {
    let total = &summary.total;
    [
        format!("{:.1}", summary.mean(total.harm_secs)),
        summary.median_harm_secs.map_or("-".into(), |secs| format!("{secs:.1}")),
        format!("{:.1}", summary.mean(total.stalled_secs)),
        format!("{} of {}", total.found, total.found + total.innocents_blamed),
        percent(total.recall()),
        total.innocents_killed.to_string(),
        percent(total.work_kept()),
        format!("{:.0}", summary.mean(total.batch_cpu_secs)),
    ]
}

fn seeds(range: &Range<u64>) -> String {
    format!("seeds {} to {}", range.start, range.end.saturating_sub(1))
}

impl fmt::Display for Scoreboard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(ours) = self.policies.last() else { return Ok(()) };

        let tuning = match self.tuning_seeds.is_empty() {
            true => "as shipped".into(),
            false => format!("tuned on {}", seeds(&self.tuning_seeds)),
        };
        let (seeds, config) = (seeds(&self.seeds), Text(&ours.config));
        writeln!(
            f,
            "Every figure is simulated: {seeds}, with baselines {tuning}. Ours is {config}."
        )?;
        writeln!(f, "Harm, stall and batch work are means for one node in one run.")?;

        let rows = self.policies.iter().map(|row| line(row.label(), scores(&row.all)));
        table(f, "Simulated, over all scenarios:", 1, &line("Policy", SCORES), rows)?;
        let rows = ours.scenarios.iter().map(|it| line(Text(&it.scenario), scores(&it.summary)));
        table(f, "Simulated, ours by scenario:", 1, &line("Scenario", SCORES), rows)?;

        let rows = ours.scenarios.iter().enumerate().map(|(at, it)| {
            let harm = |row: &Row| {
                let summary = &row.scenarios[at].summary;
                format!("{:.0}", summary.mean(summary.total.harm_secs))
            };
            line(Text(&it.scenario), self.policies.iter().map(harm))
        });
        let header = line("Scenario", self.policies.iter().map(Row::label));
        table(f, "Simulated seconds in harm, by scenario:", 1, &header, rows)?;

        let changed = || self.policies.iter().filter(|row| !row.settings.is_empty());
        if changed().next().is_some() {
            writeln!(f, "\nSettings that differ from the config's own:\n")?;
        }
        for row in changed() {
            writeln!(f, "- {}: `{}`", row.label(), Text(&row.settings.join(" ")))?;
        }

        let rows = self.targets.iter().map(|it| {
            let verdict = it.met.map_or("Not judged", |met| if met { "Met" } else { "MISSED" });
            line(it.target, [&it.simulated, verdict])
        });
        table(f, "Targets:", 3, &["Target", "Ours, simulated", ""], rows)
    }
}
