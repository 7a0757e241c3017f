//! Configs that are well formed, but cannot work.

use super::tests::{check, errors, text};
use super::*;

fn default_with(more: &str) -> String {
    format!("{}\n{more}", preset("default").unwrap().toml)
}

/// The one error, without its place.
fn refusal(toml: &str, overrides: &[&str]) -> String {
    let mut all = check(toml, overrides).err().expect("a refusal").diagnostics;
    assert_eq!(all.len(), 1, "{all:?}");
    let recorded = Config::as_recorded(text(toml, overrides));
    assert!(recorded.is_ok(), "a recording with this config must still play");
    all.remove(0).message
}

const FIGURE: &str = "figure = [{ name = 'p99', executor = 'web', file = 'p99' }]\n";

#[test]
fn a_bound_must_be_a_value_that_its_signal_can_take() {
    let default = default_with("");
    assert_eq!(
        refusal(&default, &["starved.at_most=8"]),
        "`at_most` is 8, but `cpu_stall` is a share from 0 to 1"
    );
    let smooth = "filter = [{ name = 'free', type = 'ema', input = 'memory_available' }]\n";
    for (keys, wanted) in [
        ("type = 'missed_target', input = 'free', at_least = 10", "`at_least` is 10, but `free`"),
        ("type = 'missed_target', input = 'memory', at_most = -1", "`at_most` is -1, but `memory`"),
        ("type = 'rolling', input = 'free'", "`threshold` is 20, but `free`"),
        ("type = 'quorum_drop', input = 'free', floor = 2", "`floor` is 2, but `free`"),
    ] {
        let found = refusal(&format!("{smooth}detector = [{{ name = 'it', {keys} }}]"), &[]);
        assert!(found.starts_with(wanted), "{found}");
    }
    assert!(check(&default, &["starved.input=run_queue_wait", "starved.at_most=8"]).is_ok());
}

#[test]
fn every_key_that_expects_a_unit_refuses_another_and_takes_a_figure() {
    let filters = "[[filter]]\nname = 'held'\ntype = 'valve'\ninput = 'memory'\n\
                   [[filter]]\nname = 'bytes'\ntype = 'ema'\ninput = 'held'\n";
    let (cpus, ipc, seconds) =
        ("a number of CPUs", "instructions per cycle", "a number of seconds");
    for (section, kind, key, unit) in [
        ("detector", "too_high_cpu", "input", cpus),
        ("detector", "cpi_outlier", "input", ipc),
        ("filter", "too_low_usage'\ninput = 'ipc", "usage", cpus),
        ("filter", "utilization_threshold'\ninput = 'ipc", "usage", cpus),
        ("strategy", "ladder", "usage", cpus),
        ("strategy", "cache_occupancy", "usage", cpus),
        ("strategy", "cpu_contention", "usage", cpus),
        ("strategy", "cpu_contention", "age", seconds),
        ("strategy", "seniority", "age", seconds),
        ("strategy", "severity_based_seniority", "age", seconds),
        ("strategy", "correlation", "input", ipc),
        ("strategy", "correlation'\ninput = 'ipc", "usage", cpus),
    ] {
        let toml = format!("{FIGURE}{filters}[[{section}]]\nname = 'it'\ntype = '{kind}'");
        assert_eq!(
            refusal(&toml, &[&format!("it.{key}=bytes")]),
            format!("`bytes` is a number of bytes, and `{key}` needs {unit}")
        );
        assert!(check(&toml, &[&format!("it.{key}=p99")]).is_ok(), "{kind}");
    }
    for (key, signal) in [
        ("input", "memory"),
        ("usage", "memory"),
        ("node_usage", "node_memory"),
        ("peak", "node_memory"),
    ] {
        assert_eq!(
            refusal("[estimator]", &[&format!("estimator.{key}={signal}")]),
            format!("`{signal}` is a number of bytes, and `{key}` needs {cpus}")
        );
    }
}

#[test]
fn a_filter_with_no_input_signal_has_its_own_unit() {
    let toml = "filter = [{ name = 'old', type = 'executor_age' }, { name = 'rate', type = 'cumulative', input = 'cpu_time' }]\n\
                detector = [{ name = 'full', type = 'too_high_cpu', input = 'rate' }]";
    assert!(check(toml, &[]).is_ok());
    assert!(refusal(toml, &["rate.input=cpu_pressure"]).starts_with("`rate` is a share"));
    assert!(refusal(toml, &["full.input=old"]).starts_with("`old` is a number of seconds"));
}

#[test]
fn a_detector_needs_a_strategy_that_acts_on_it_unless_there_are_none() {
    let default = default_with("");
    let cpi2 = preset("cpi2").unwrap().toml;
    for (toml, set, detector) in [
        // `demote` has no `inputs`, but acts on no contention.
        (&default, "ladder.inputs=['starved','disk_busy','cache_evicted']", "ipc_drop"),
        // The ladder sees a shortage of memory, and leaves it alone.
        (&default, "free_memory.inputs=['starved']", "memory_short"),
        (&cpi2, "cap.input=ipc", "outlier"),
    ] {
        assert_eq!(refusal(toml, &[set]), format!("no strategy acts on what `{detector}` finds"));
    }

    let watching = "[[detector]]\nname = 'full'\ntype = 'too_high_cpu'\n";
    assert!(check(watching, &[]).is_ok());
    let strategy = |kind| format!("{watching}[[strategy]]\nname = 'act'\ntype = '{kind}'");
    assert!(check(&strategy("kill_all"), &[]).is_ok());
    assert!(errors(&strategy("largest_memory"), &[])[0].starts_with("2:8 no strategy acts"));
}

#[test]
fn a_bound_on_waiting_must_not_be_below_what_samples_leave_out() {
    let default = default_with("[[filter]]\nname = 'waits'\ntype = 'ema'\ninput = 'cpu_pressure'");
    for input in ["cpu_stall", "run_queue_wait", "waits"] {
        let found = refusal(&default, &["starved.at_most=0.02", &format!("starved.input={input}")]);
        assert!(found.starts_with("`at_most` is 0.02") && found.contains("is 0.05"), "{found}");
    }
    assert!(check(&default, &["starved.at_most=0.02", "source.calm_below=0.01"]).is_ok());
    assert!(check(&default, &["starved.at_most=0.02", "starved.input=memory_stall"]).is_ok());
}

#[test]
fn max_age_must_cover_the_time_between_values() {
    let toml = format!(
        "{FIGURE}filter = [{{ name = 'mean', type = 'periodic_mean', input = 'cpu_usage' }}]\n\
         detector = [{{ name = 'slow', type = 'missed_target', input = 'p99', at_most = 1 }}]"
    );
    for (overrides, wanted) in [
        (&["p99.interval=10s"][..], "3s, but `p99` has a value only every 10s"),
        (&["slow.input=mean"], "3s, but `mean` has a value only every 1m"),
        (
            &["slow.input=ipc", "source.sweep_interval=5s"],
            "3s, but `ipc` has a value only every 5s",
        ),
        (
            &["slow.input=cpu_stall", "slow.max_age=500ms"],
            "500ms, but `cpu_stall` has a value only every 1s",
        ),
        (&["p99.max_age=500ms"], "500ms, but the figure is read only every 1s"),
    ] {
        let found = refusal(&toml, overrides);
        assert!(found.starts_with(&format!("`max_age` is {wanted}")), "{found}");
    }
    assert!(check(&toml, &["p99.interval=10s", "slow.max_age=30s"]).is_ok());
    assert!(check(&default_with(""), &["source.interval=1h"]).is_ok());
}

#[test]
fn pods_figures_need_a_strategy_that_hears_of_them() {
    let refusal = |inputs: &str| {
        let toml = format!(
            "pods = {{ figures = true }}
            detector = [{{ name = 'drop', type = 'cusum', input = 'ipc' }}]
            strategy = [{{ name = 'ladder', type = 'ladder', inputs = [{inputs}] }}]"
        );
        super::Config::parse("test", &toml).err().map(|error| error.to_string())
    };
    assert!(refusal("'drop'").unwrap().contains("pod_target"));
    assert_eq!(refusal("'drop', 'pod_target'"), None);
}
