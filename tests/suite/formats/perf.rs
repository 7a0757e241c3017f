//! The output of `perf stat`.

use serde_json::Value;

use super::{BATCH, assert_refused, fixture, signal, ticks};

/// The fixture with `change` applied to each line of counts.
fn rewritten(name: &str, change: impl Fn(&str) -> String) -> String {
    fixture(name).lines().skip(2).map(|line| change(line) + "\n").collect()
}

/// Two lines that have half of the count each.
fn halves(line: &str, write: impl Fn(usize, &str, f64, &str) -> String) -> String {
    let [time, count, rest] = line.splitn(3, ',').collect::<Vec<_>>()[..] else { panic!("{line}") };
    [0, 1].map(|half| write(half, time, count.parse::<f64>().unwrap() / 2.0, rest)).join("\n")
}

#[test]
fn every_way_to_run_perf_gives_the_same_result() {
    let (csv, reference) = (fixture("perf.csv"), ticks(fixture("perf.csv"), &BATCH).stdout);
    let hybrid = |line: &str| {
        halves(line, |half, time, count, rest| {
            let event = rest.split(',').nth(1).unwrap();
            let named = format!("{}/{event}/u", ["cpu_core", "cpu_atom"][half]);
            format!("{time},{count},{}", rest.replace(event, &named))
        })
    };
    let per_cpu = |line: &str| {
        halves(line, |cpu, time, count, rest| format!("{time},CPU{cpu},{count},{rest}"))
    };
    for (way, text) in [
        ("-j", fixture("perf.jsonl")),
        (
            "-j through jq",
            rewritten("perf.jsonl", |line| format!("{:#}", line.parse::<Value>().unwrap())),
        ),
        (
            "-j with decimal commas",
            fixture("perf.jsonl").replace("100.00,", "100,00,").replace(".000000\"", ",000000\""),
        ),
        (
            "-j with a metric that is no number",
            fixture("perf.jsonl").replace(": 0.000000", ": -nan"),
        ),
        ("tabs", csv.replace(',', "\t")),
        ("decimal commas", csv.replace(',', ";").replace(".00;", ",00;")),
        ("decimal commas between commas", csv.replace(".00,", ",00,")),
        ("a warning first", format!("WARNING: events were regrouped to match PMUs\n{csv}")),
        ("multiplexed", csv.replace("100.00", "24.90")),
        ("a hybrid machine", rewritten("perf.csv", hybrid)),
        ("-A", rewritten("perf.csv", per_cpu)),
        ("leading slashes", csv.replace(",prod", ",/prod")),
        (
            "--summary",
            format!("{csv}  summary,7000.00,msec,task-clock,prod/web,7000000000,100.00,,\n"),
        ),
        (
            "more metrics",
            rewritten("perf.csv", |line| {
                format!("{line}\n{},,,,,,1.29,stalled cycles", &line[..16])
            }),
        ),
    ] {
        let replay = ticks(text, &BATCH);
        assert!(replay.stdout == reference, "{way}: {}", replay.stderr);
    }
}

#[test]
fn a_count_that_is_missing_is_no_drop() {
    for missing in [
        "<not counted>,,instructions,prod/web,0,0.00",
        "<not supported>,,instructions,prod/web,0,100.00",
    ] {
        let text = fixture("perf.csv")
            .replace("1000000000,,instructions,prod/web,500000000,100.00", missing);
        let replay = ticks(text, &BATCH);
        assert_eq!(signal(&replay, "prod/web", "ipc")[11..], [Some(1.0), None, None]);
        assert_eq!(replay.events("contention").len(), 0);
    }
}

#[test]
fn a_cgroup_that_did_not_run_used_no_cpu() {
    let text = fixture("perf.csv").replace(
        "250.00,msec,task-clock,batch/job,250000000",
        "<not counted>,msec,task-clock,batch/job,0",
    );
    assert_eq!(
        signal(&ticks(text, &BATCH), "batch/job", "cpu_usage")[11..13],
        [Some(0.0), Some(1.5)]
    );
}

#[test]
fn a_clock_that_stays_at_zero_while_the_cgroup_runs_is_not_believed() {
    let with_clocks = |write: fn(&str, String) -> String| {
        let change = |line: &str| match line.splitn(3, ',').collect::<Vec<_>>()[..] {
            [time, _, rest] if rest.contains("task-clock") => {
                write(line, format!("{time},0.00,{}", rest.replace("task-clock", "cpu-clock")))
            }
            _ => line.into(),
        };
        ticks(rewritten("perf.csv", change), &BATCH)
    };
    let reference = ticks(fixture("perf.csv"), &BATCH).stdout;
    assert_eq!(with_clocks(|sound, dead| format!("{dead}\n{sound}")).stdout, reference);
    assert_eq!(with_clocks(|sound, dead| format!("{sound}\n{dead}")).stdout, reference);
    let alone = with_clocks(|_, dead| dead);
    assert_eq!(signal(&alone, "prod/web", "cpu_usage"), [None; 14]);
    assert!(alone.stderr.contains("its clock counts 0"), "{}", alone.stderr);
}

#[test]
fn the_first_interval_of_a_files_tail_has_no_rate() {
    let tail: String =
        fixture("perf.csv").lines().skip(2 + 6 * 5).map(|line| format!("{line}\n")).collect();
    assert_eq!(signal(&ticks(tail, &BATCH), "prod/web", "ips")[..2], [None, Some(2e9)]);
}

#[test]
fn an_appended_run_follows_the_one_before() {
    for name in ["perf.csv", "perf.jsonl"] {
        let replay = ticks(fixture(name).repeat(2), &BATCH);
        assert_eq!(signal(&replay, "batch/job", "cpu_usage")[13..15], [Some(1.5), Some(0.25)]);
        assert_eq!(replay.events("tick")[14]["time"], 15.0);
        assert!(replay.stderr.contains("line 89: another run"), "{}", replay.stderr);
    }
}

#[test]
fn other_output_of_perf_is_refused_with_the_flag_that_it_lacks() {
    let unmarked_runs = rewritten("perf.csv", str::to_owned).repeat(2);
    for (text, cause) in [
        ("500.00,msec,task-clock,web,500000000,100.00,,\n", "such as -I 1000"),
        ("<not counted>,,cycles,web,0,100.00,,\n", "such as -I 1000"),
        (
            "{\"counter-value\" : \"5\", \"event\" : \"cycles\", \"cgroup\" : \"web\"}\n",
            "such as -I 1000",
        ),
        ("1.000000000,500.00,msec,task-clock,500000000,100.00,,\n", "--for-each-cgroup"),
        ("#           time             counts unit events\n", "with `-x,` or -j"),
        (" time,\n     0.200266713,,\n", "without --metric-only"),
        (&(fixture("perf.csv") + "15.000000000,20"), "line 87: `15.000000000,20` is cut short"),
        (
            &fixture("perf.csv").replace("3.000000000,500.00", "3.000000000,NaN"),
            "line 15: `3.000000000,NaN",
        ),
        (
            &fixture("perf.csv").replace("3.000000000,500.00", "500.00"),
            "line 15: this count from perf has no time",
        ),
        (&unmarked_runs, "line 85: time goes back from 14 to 1"),
    ] {
        assert_refused(&ticks(text, &BATCH), cause);
    }
}
