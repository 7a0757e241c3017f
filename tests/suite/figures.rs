//! Applications' own figures, as a recording shows them.

use serde_json::{Value, json};

use crate::command::run;

const CONFIG: &str = "figure = [
    { name = 'steady', executor = 'web', file = 'unread' },
    { name = 'stopped', executor = 'web', file = 'unread' },
    { name = 'absent', executor = 'web', file = 'unread' },
]
detector = [{ name = 'slow', type = 'missed_target', input = 'steady', at_least = 5 }]";

/// A minute in which `steady` is always 0, and `stopped` has its last value at 20 s.
fn recording() -> String {
    let web = json!({"id": {"framework_id": null, "executor_id": "web"}, "class": "production"});
    let start = json!({
        "slackwater_recording": 1, "observing": true, "config": {"name": "test", "toml": CONFIG},
        "executors": [{"slot": 0, "executor": web, "age": 0}],
    });
    let samples = (0..=60).map(|second| {
        let names = if second <= 20 { &["steady", "stopped"][..] } else { &["steady"] };
        let figures =
            Vec::from_iter(names.iter().map(|name| json!({"slot": 0, "name": name, "value": 0})));
        let readings = [json!({"slot": 0, "time": second})];
        json!({"sample": {"time": second, "readings": readings, "figures": figures}})
    });
    [start].into_iter().chain(samples).map(|line| format!("{line}\n")).collect()
}

#[test]
fn a_report_names_the_figures_that_stopped_or_never_came() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("page.html");
    let report = run(&["report", "-", "--out", path.to_str().unwrap()], recording());
    assert_eq!(report.code, Some(0), "{report:?}");
    let page = std::fs::read_to_string(path).unwrap();
    let data = page.split_once(r#"id="data">"#).unwrap().1.split_once("</script>").unwrap().0;
    assert_eq!(
        serde_json::from_str::<Value>(data).unwrap()["broken_figures"],
        json!([
            {"name": "absent", "has_had_value": false, "secs": 60.0},
            {"name": "stopped", "has_had_value": true, "secs": 40.0},
        ])
    );
}

#[cfg(feature = "top")]
#[test]
fn top_names_them_too() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("run.jsonl");
    std::fs::write(&path, recording()).unwrap();
    let top = run(&["top", path.to_str().unwrap()], "");
    assert_eq!(
        Vec::from_iter(top.stdout.lines().filter(|line| line.starts_with("Figure"))),
        [
            "Figure stopped is BROKEN: it has had no value since 1970-01-01T00:00:20.000Z",
            "Figure absent is BROKEN: it has never had a value",
        ]
    );
}

#[test]
fn a_figure_of_zero_under_its_target_is_printed_without_a_sign() {
    for (output, wanted) in [("text", "is 0 against 5"), ("json", "\"value\":0.0,")] {
        let replay = run(&["replay", "-", "--output", output], recording());
        let first = replay.stdout.lines().find(|line| line.contains("contention"));
        assert!(first.is_some_and(|line| line.contains(wanted)), "{replay:?}");
    }
}
