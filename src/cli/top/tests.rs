use std::sync::mpsc;

use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::KeyCode;
use serde_json::{Value, json};

use super::message::PlayState;
use super::*;
use crate::source::Replay;

fn executor(name: &str, class: &str, limit: Value, signals: Value) -> Value {
    let mut state = json!({"demoted": class == "revocable", "killed": false, "limit": "free"});
    if !limit.is_null() {
        (state["limit"], state["cpus"]) = ("throttled".into(), limit);
    }
    let id = json!({"framework_id": null, "executor_id": name});
    json!({"executor": id, "class": class, "state": state, "signals": signals})
}

fn answer(index: u64, executors: Vec<Value>) -> Update {
    let answer = json!({
        "index": index, "time": 1_700_000_000, "pid": 77, "config": "policy.toml", "enforcing": true,
        "paused": false, "valves": {}, "estimate": 1.5, "node": {"node_cpus": 8},
        "executors": executors, "counts": {"failures": 0},
        "limits": [{"cgroup": "job", "file": "cpu.max", "value": "25000", "original": "max"}],
        "recent": [{"event": "correction", "text": "2023-11-14T22:13:20.000Z  throttle  job: web waits"}],
    });
    Update { overview: Overview::parse(answer).unwrap(), playback: None }
}

fn web_and_job(index: u64, stall: Option<f64>) -> Update {
    let mut signals = json!({"cpu_usage": 2});
    if let Some(stall) = stall {
        signals["cpu_stall"] = stall.into();
    }
    let job = executor("job", "revocable", json!(0.25), json!({"cpu_usage": 0.25}));
    answer(index, vec![executor("web", "production", Value::Null, signals), job])
}

fn screen(board: &Board, width: u16, height: u16) -> Vec<String> {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    let drawn = terminal.draw(|frame| draw::draw(frame, board)).unwrap();
    let rows = drawn.buffer.content.chunks(usize::from(width).max(1));
    let text = rows.map(|row| row.iter().map(|cell| cell.symbol()).collect::<String>());
    text.map(|row| row.trim_end_matches([' ', '─']).replace('─', " ")).collect()
}

#[test]
fn a_sidecar_is_drawn_with_its_executors_signals_limits_and_decisions() {
    let mut board = Board::new(web_and_job(1, Some(0.0)));
    board.show(web_and_job(2, None));
    board.show(web_and_job(3, Some(0.4)));
    let expected = [
        " enforcing  sidecar 77, policy.toml",
        "2023-11-14T22:13:20.000Z  #3  slack 1.5 CPUs",
        "node node_cpus=8",
        "Executors: 2",
        "executor state           cpu_usage cpu_stall",
        "job      throttled 0.25       0.25         -",
        "web      production              2       0.4",
        "Signals of web                           Limits in force: 1",
        "cpu_usage         2 ▇▇▇                  job/cpu.max is 25000, and was max",
        "cpu_stall       0.4 ▁ ▇",
        "",
        "Recent decisions, newest first",
        "22:13:20.000Z  throttle  job: web waits",
        "",
        "",
        "",
        "",
        "q quit  ↑↓ executor  ←→ signals",
    ];
    assert_eq!(screen(&board, 80, 18), expected);
}

#[test]
fn production_has_its_slowdown_or_a_reason_and_a_probe_moves_no_row() {
    let with = |mut executor: Value, key: &str, value: Value| {
        executor[key] = value;
        executor
    };
    let service = |name, slowdown| {
        with(executor(name, "production", Value::Null, json!({})), "slowdown", slowdown)
    };
    let measured = json!({"signal": "ipc", "value": 0.021, "low": 0.013, "high": 0.028, "budget": 0.05, "meets_target": false});
    let board = Board::new(answer(
        1,
        vec![
            with(executor("job", "revocable", json!(0.01), json!({})), "probed", true.into()),
            service("api", measured),
            service("db", json!({"unmeasured": "no_signal", "reason": "it has no signal"})),
        ],
    ));
    let expected = [
        "api loses 2.1% (1.3 to 2.8%) to batch work, against a budget of 5% [ipc]",
        "Executors: 3",
        "executor state                slowdown budget",
        "api      production         2.1% ± 0.8     5%",
        "db       production          no signal      -",
        "job      paused briefly",
    ];
    assert_eq!(screen(&board, 80, 24)[3..9], expected);
}

#[test]
fn a_name_cannot_drive_the_terminal_and_no_size_is_too_small() {
    let name = format!("a\x1b[2J\n\u{202e}{}z", "界".repeat(200));
    let signals = json!({"x\x1b]0;\x07": 1e308, "y": -1e308});
    let board = Board::new(answer(1, vec![executor(&name, "production", Value::Null, signals)]));
    let text = screen(&board, 100, 24).concat();
    assert!(text.contains("a\\u{1b}[2J\\n\\u{202e}") && text.contains("x\\u{1b}]0;"), "{text}");
    assert!(text.contains("界 z"), "a long name keeps its end: {text}");
    for (width, height) in [(0, 0), (1, 1), (3, 30), (200, 2), (13, 9), (100, 24)] {
        let text = screen(&board, width, height).concat();
        assert!(!text.contains(char::is_control), "{text:?}");
    }
}

#[test]
fn the_selection_scrolls_the_list_and_stays_with_its_executor() {
    let crowd = |from: u32| {
        let one =
            |number| executor(&format!("e{number:03}"), "production", Value::Null, json!({"x": 1}));
        answer(from.into(), (from..200).map(one).collect())
    };
    let mut board = Board::new(crowd(0));
    for key in [KeyCode::End, KeyCode::PageUp, KeyCode::Up] {
        board.press(key.into());
    }
    board.show(crowd(50));
    let rows = screen(&board, 80, 24);
    assert!(rows.iter().any(|row| row.starts_with("e188 ")), "{rows:#?}");
    assert!(rows.iter().any(|row| row.starts_with("Signals of e188")), "{rows:#?}");
}

#[test]
fn a_sidecar_that_stops_answering_is_said_to_until_it_answers_again() {
    let mut board = Board::new(web_and_job(1, None));
    board.error = Some(anyhow::anyhow!("no sidecar answers"));
    assert_eq!(screen(&board, 80, 24)[3], "no sidecar answers");
    board.show(web_and_job(2, None));
    assert!(!screen(&board, 80, 24).concat().contains("no sidecar"));
}

#[test]
fn a_trace_is_paused_stepped_sought_restarted_and_played_to_its_end() {
    let ((controls, received), (sender, messages)) = (mpsc::channel(), mpsc::sync_channel(4));
    // It waits in the queue, so the trace is paused before its second sample.
    controls.send(Control::PlayOrPause).unwrap();
    thread::spawn(move || {
        let open = || {
            let player = Player::of(crate::config::preset("serenity-assurance")?)?;
            let source = Replay::open("fixtures/scenarios/s3_assurance_two_kills.json")?;
            Ok(TraceFeed::new(Playback::start(player, source)?))
        };
        Controls::new("s3".into(), true, Warnings::default()).run(open, &received, &sender);
    });
    let mut board = Board::default();
    let mut after = |keys: &str, play_state: PlayState| {
        for key in keys.chars() {
            let Response::Control(control) = board.press(KeyCode::Char(key).into()) else {
                panic!()
            };
            controls.send(control).unwrap();
        }
        let index = board.playback.is_some().then_some(board.overview.index);
        while board.playback.as_ref().is_none_or(|it| it.play_state != play_state)
            || Some(board.overview.index) == index
        {
            match messages.recv_timeout(Duration::from_secs(60)).unwrap() {
                Message::Update(update) => board.show(*update),
                _ => panic!("the trace is sound"),
            }
        }
        (board.overview.index, screen(&board, 160, 30).join("\n"))
    };
    assert_eq!(after("", PlayState::Paused).0, 0);
    assert_eq!(after(".", PlayState::Paused).0, 1);
    let (index, text) = after("n", PlayState::Paused);
    assert_eq!(index, 12);
    for part in
        [" paused 1×  observing ", "would kill     batch-1", "kill pending", "not applied: 1"]
    {
        assert!(text.contains(part), "no {part:?} in\n{text}");
    }
    assert_eq!(after("r", PlayState::Paused).0, 0);
    assert!(after("++++++++- ", PlayState::Ended).1.starts_with(" ended 1000× "));
}
