//! What is said of good and bad search spaces.

use std::collections::BTreeSet;

use super::*;
use crate::config::tests::{assert_errors, text};

fn space(toml: &str) -> Result<Space, ConfigError> {
    Space::from_text(text(toml, &[]), Path::new(""), &crate::config::preset("serenity").unwrap())
}

/// All that a parameter can be, from one end to the other.
fn values(keys: &str) -> Vec<String> {
    let toml = format!("search.scenarios = 'decoy'\n[[parameter]]\n{keys}");
    let parameter = &space(&toml).unwrap_or_else(|error| panic!("{error}")).parameters[0];
    let at = |step| parameter.assignment(&parameter.value_at(f64::from(step) / 1000.0));
    let mut values = Vec::from_iter((0..=1000).map(at));
    values.dedup();
    values.iter().map(|it| it.split_once('=').unwrap().1.into()).collect()
}

#[test]
fn a_range_gives_round_values_of_the_kind_that_its_key_takes() {
    assert_eq!(values("key = 'ipc_drop.checkpoints'\nrange = [1, 4]"), ["1", "2", "3", "4"]);
    let fractions = values("key = 'ipc_drop.fraction'\nrange = [0, 1]");
    assert_eq!((fractions.len(), &*fractions[7], &*fractions[100]), (101, "0.07", "1"));
    let spans = values("key = 'evict.cooldown'\nrange = ['1s', '10m']\nscale = 'log'");
    assert_eq!([&spans[0], &spans[1], &spans[spans.len() - 1]], ["1s", "1s100ms", "10m"]);
    assert_eq!(values("key = 'evict.fallback'\nvalues = [true, false]"), ["true", "false"]);
}

#[test]
fn every_error_comes_at_once_with_its_line() {
    let toml = "\
[search]
scenarios = ['decoi']
seeds = 5000
[objective]
false_alarms = 1
[[parameter]]
key = 'ipc_drop.fractoin'
range = [0.1, 0.5]
[[parameter]]
key = 'overload.threshold'
range = [0.5, 1.5]
[[parameter]]
key = 'smooth_ipc.alpha'
range = [0.9, 0.1]
[[trace]]
path = 'x.jsonl'
harm = [
  { from = '5m', to = '6m' },
  { from = 300, to = '6m' },
]";
    let wanted = [
        (2, "decoi: no file or scenario has this name"),
        (3, "`seeds` must be at most 1000"),
        (5, "unknown key `false_alarms`"),
        (7, "unknown key `fractoin`"),
        (11, "`threshold` must be a number above 0 and at most 1, not 1.5"),
        (14, "`range` must be two numbers or two durations, the least first"),
        (19, "`from` must be a sample"),
    ];
    assert_errors(space(toml).err().unwrap(), &wanted);
}

#[test]
fn a_value_may_depend_on_another_parameter() {
    let votes =
        "search.scenarios = 'decoy'\n[[parameter]]\nkey = 'ipc_drop.votes'\nrange = [1, 4]\n";
    assert!(space(votes).err().unwrap().to_string().contains("only 3 checkpoints"));
    let voters = "[[parameter]]\nkey = 'ipc_drop.checkpoints'\nvalues = [3, 4]";
    let both = space(&format!("{votes}{voters}")).unwrap_or_else(|error| panic!("{error}"));
    let drawn = (0..100).map(|step| both.parameters[0].value_at(f64::from(step) / 100.0));
    assert_eq!(BTreeSet::from_iter(drawn.map(|it| it.to_string())).len(), 4);
}
