//! The results of a search, for a person.

use std::fmt::{self, Formatter};

use super::Results;
use crate::model::{Approx, Text};
use crate::scoring::table;
use crate::tune::{Entry, Extent, Findings, Score};

/// A longer trade-off is thinned out. JSON has all of it.
const MOST_ROWS: usize = 8;

impl fmt::Display for Results<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Results { findings, failed_tests, out, .. } = self;
        let Findings { config, seed, trials, search, held_out, changes, .. } = findings;
        let simulated = if findings.simulated { " The data is simulated." } else { "" };
        writeln!(f, "Tried {trials} variants of {}, with seed {seed}.{simulated}", Text(config))?;
        writeln!(f, "Searched on: {}", self.extent(search))?;
        writeln!(f, "Held out:    {}", self.extent(held_out))?;
        self.trade_off(f)?;
        if !changes.is_empty() {
            writeln!(f, "\nThe winner:\n")?;
        }
        changes.iter().try_for_each(|change| writeln!(f, "  {change}"))?;
        scores(findings, f)?;
        writeln!(f)?;
        verdict(findings, f)?;
        for name in failed_tests {
            writeln!(f, "It FAILS the config's test \"{}\".", Text(name))?;
        }
        match out {
            Some(path) => writeln!(f, "Wrote {}.", Text(path)),
            None if findings.better => writeln!(f, "No file was written; --out FILE writes one."),
            None => Ok(()),
        }
    }
}

impl Results<'_> {
    fn extent(&self, extent: &Extent) -> String {
        let runs = extent.seeds.first().zip(extent.seeds.last()).map(|(first, last)| {
            let scenarios = match &self.space.scenarios[..] {
                [only] => Text(&only.name).to_string(),
                several => format!("{} scenarios", several.len()),
            };
            match first == last {
                true => format!("seed {first} of {scenarios}"),
                false => format!("seeds {first} to {last} of {scenarios}"),
            }
        });
        let traces = extent.traces.iter().map(|stretch| {
            let which = if stretch.skipped > 0 { "the last " } else { "" };
            format!("{which}{} samples of {}", stretch.samples, Text(&stretch.path))
        });
        Vec::from_iter(runs.into_iter().chain(traces)).join(", ")
    }

    fn trade_off(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Findings { trade_off: all, search, changes, .. } = self.findings;
        let is_kept =
            |at: usize| (0..MOST_ROWS).any(|row| row * (all.len() - 1) / (MOST_ROWS - 1) == at);
        let kept = all.iter().enumerate().filter(|(at, _)| is_kept(*at)).map(|(_, entry)| entry);
        let others =
            Vec::from_iter((1_u32..).zip(kept.filter(|it| !it.winner && !it.set.is_empty())));
        let mut points =
            Vec::from_iter(others.iter().map(|(number, it)| (number.to_string(), it.score)));
        points.push(("start".into(), search.start));
        points.extend((!changes.is_empty()).then(|| ("winner".into(), search.winner)));
        points.sort_by_key(|(_, score)| score.false_alarms);
        let row = |(name, score): (String, Score)| {
            let delay = amount(score.delay_with_misses_secs);
            vec![name, score.false_alarms.to_string(), delay, detected(&score), cost(&score)]
        };
        let header = ["Config", "False alarms", "Delay, s", "Detected", "Cost"];
        let title = format!(
            "Delay against false alarms, on the search's data. Here a miss counts as a delay of {}:",
            humantime::format_duration(self.space.alarm_rules.within)
        );
        table(f, &title, 1, &header, points.into_iter().map(row))?;
        for (number, Entry { set, .. }) in others {
            let gap = if number == 1 { "\n" } else { "" };
            writeln!(f, "{gap}{number}: {}", Text(&set.join(" ")))?;
        }
        Ok(())
    }
}

fn amount(amount: Option<f64>) -> String {
    amount.map_or("-".into(), |amount| format!("{amount:.1}"))
}

fn detected(score: &Score) -> String {
    format!("{} of {}", score.detected, score.incidents)
}

fn cost(score: &Score) -> String {
    format!("{:.2}", score.cost)
}

fn scores(findings: &Findings, f: &mut Formatter<'_>) -> fmt::Result {
    let header = [
        "Data",
        "Config",
        "Detected",
        "Delay, s",
        "False alarms",
        "Work lost, CPU h",
        "In harm, min",
        "Cost",
    ];
    let mut rows = Vec::new();
    for (data, extent) in [("search", &findings.search), ("held out", &findings.held_out)] {
        rows.extend([("start", extent.start), ("winner", extent.winner)].map(|(config, score)| {
            vec![
                data.into(),
                config.into(),
                detected(&score),
                amount(score.delay_secs),
                score.false_alarms.to_string(),
                format!("{:.2}", score.lost_cpu_secs / 3600.0),
                amount(score.harm_secs.map(|secs| secs / 60.0)),
                cost(&score),
            ]
        }));
    }
    table(f, if findings.simulated { "Simulated scores:" } else { "Scores:" }, 2, &header, rows)
}

fn verdict(findings: &Findings, f: &mut Formatter<'_>) -> fmt::Result {
    let Findings { wins, losses, held_out: Extent { start, winner, .. }, .. } = findings;
    if findings.changes.is_empty() {
        return writeln!(f, "No variant did better than the starting config.");
    }
    let saving = Approx(100.0 * (1.0 - winner.cost / start.cost));
    let outcome = match findings.better {
        true => format!(
            "costs {saving}% less. It does better in {wins} of the runs and traces, and worse in {losses}"
        ),
        false => "is NO BETTER than the starting config. Keep that, or search on more data".into(),
    };
    writeln!(f, "On the held-out data the winner {outcome}.")?;
    let caveat = if start.incidents == 0 {
        "That data holds no incident, so it does not show that harm is still detected."
    } else if winner.incidents - winner.detected > start.incidents - start.detected {
        "It misses more incidents there. A higher `missed_harm` would guard against that."
    } else {
        return Ok(());
    };
    writeln!(f, "{caveat}")
}
