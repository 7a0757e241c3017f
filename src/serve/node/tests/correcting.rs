//! The pipeline's corrections and estimates.

use super::rig::{LONG, Rig, eventually, id, is_gone, is_stopped, options, size, stat};
use crate::cluster::agent::container::{Ending, Order, Report};
use crate::config::Config;
use crate::model::Class::{Production, Revocable};
use crate::model::{Action, Command, Cpus, Event, Sample};
use crate::playback::{Playback, Player};
use crate::sidecar::StateDir;
use crate::sidecar::control::{Request, ask};
use crate::source::{Replay, Source};

/// Production's allocation stands in for harm, so that a resize brings it about.
const KILL_ON_RESIZE: &str = "
[[detector]]
name = 'grown'
type = 'missed_target'
input = 'cpu_allocation'
at_most = 1
sustain = '1ms'

[[strategy]]
name = 'evict'
type = 'kill_all'
";
const SPIN: &str = "echo $$ >pid; while [ -e stdout ]; do :; done";

fn preempt(rig: &Rig) -> Ending {
    rig.start("web", Production, "");
    rig.node.order(Order::Resize { container: id("web"), size: size(2.0) });
    rig.ending("batch")
}

#[test]
fn a_kill_ends_as_a_preemption_and_the_recording_replays_to_the_same_reason() {
    let rig = Rig::new(KILL_ON_RESIZE);
    let batch = rig.start("batch", Revocable, "trap '' TERM");
    let ending = preempt(&rig);
    assert!(is_gone(batch));
    rig.done(Action::Kill);
    rig.go("web");
    assert_eq!(rig.ending("web"), Ending::Exited(7));
    rig.node.shut_down().unwrap();

    let config = Config::from_text(options(&rig.path(""), KILL_ON_RESIZE).config).unwrap();
    let (mut pipeline, mut sample, mut replayed) =
        (config.into_pipeline(), Sample::default(), Vec::new());
    let mut recording = Replay::open(rig.path("recording.jsonl")).unwrap();
    while recording.read(&mut sample).unwrap().is_continue() {
        let tick = pipeline.step(&sample).unwrap();
        replayed.extend(tick.corrections().map(|kill| Ending::Preempted(kill.reason.clone())));
    }
    assert_eq!(replayed, [ending]);
}

#[test]
fn an_exit_in_the_grace_period_is_still_a_preemption() {
    let rig = Rig::new(&format!("[enforce]\ngrace = '10m'\n{KILL_ON_RESIZE}"));
    rig.start("batch", Revocable, "trap 'echo saved >work; exit 0' TERM");
    assert!(
        matches!(preempt(&rig), Ending::Preempted(why) if why.contains("all revocable work goes"))
    );
    assert_eq!(rig.text("batch", "work"), "saved\n");
}

#[test]
fn a_freeze_stops_all_of_revocable_work_and_none_of_production() {
    let rig = Rig::new("");
    let web = rig.start("web", Production, SPIN);
    let batch =
        rig.start("batch", Revocable, &format!("(setsid sleep 600 & echo $! >daemon); {SPIN}"));
    let daemon = rig.pid("batch", "daemon");
    rig.demand(&[Action::Freeze]);
    rig.done(Action::Freeze);
    eventually("the stop", || (is_stopped(batch) && is_stopped(daemon)).then_some(()));
    assert!(!is_stopped(web));
    rig.demand(&[]);
    rig.done(Action::Release);
    assert!(!is_stopped(batch) && !is_stopped(daemon));
    assert!(!rig.path("state/holds.json").exists());
}

#[test]
fn a_throttle_alternates_until_a_pause_lifts_it() {
    let (rig, throttle) = (Rig::new(""), Action::Throttle { cpus: Cpus(0.05) });
    let batch = rig.start("batch", Revocable, SPIN);
    rig.demand(&[throttle]);
    rig.done(throttle);
    for is_wanted in [true, false, true] {
        eventually("the next phase", || (is_stopped(batch) == is_wanted).then_some(()));
    }
    let state_dir = StateDir::open(Some(&rig.path("state"))).unwrap();
    let status = ask(&state_dir, &Request::Status).unwrap();
    assert_eq!(status["limits"][0]["process_group"], rig.started("batch").to_string());
    let status = ask(&state_dir, &Request::Command(Command::Pause)).unwrap();
    assert_eq!(status["limits"], serde_json::json!([]));
    assert!(!is_stopped(batch));
}

#[test]
fn a_frozen_container_handles_a_signal_and_a_termination() {
    let rig = Rig::new("");
    rig.start("batch", Revocable, "trap 'echo heard >answer' USR1; trap 'exit 5' TERM");
    rig.demand(&[Action::Freeze]);
    rig.done(Action::Freeze);
    rig.node.order(Order::Signal { container: id("batch"), signal: 10 });
    assert_eq!(rig.text("batch", "answer"), "heard\n");
    rig.done(Action::Freeze);
    rig.terminate("batch", 10 * LONG);
    assert_eq!(rig.ending("batch"), Ending::Exited(5));
}

#[test]
fn a_demotion_is_the_lowest_priority_and_root_undoes_it() {
    let rig = Rig::new("");
    let (web, batch) = (rig.start("web", Production, ""), rig.start("batch", Revocable, ""));
    let nice = |pid| stat(pid).unwrap().nice;
    let before = nice(web);
    rig.demand(&[Action::Demote]);
    rig.done(Action::Demote);
    assert_eq!((nice(web), nice(batch)), (before, 19));
    rig.demand(&[]);
    eventually("the undoing", || (!rig.path("state/holds.json").exists()).then_some(()));
    assert!(nice(batch) == before || !rustix::process::geteuid().is_root());
}

const PREDICTING: &str = "[estimator]\nmax_utilization = 1\nmax_violated = 0.01";

fn first_offer(rig: &Rig, service: &str) -> f64 {
    rig.start(service, Production, "");
    let offer = rig.report("an offer", |report| match report {
        Report::Slack { more, .. } if more.0 > 0.0 => Some(more.0),
        _ => None,
    });
    rig.go(service);
    rig.ending(service);
    offer
}

#[test]
fn what_was_learned_of_the_slack_outlasts_restarts_and_is_in_the_recording() {
    let mut rig = Rig::new(PREDICTING);
    rig.node.shut_down().unwrap();
    let stored = include_str!("../../../../fixtures/slack-v1.json");
    std::fs::write(rig.path("state/slack.json"), stored).unwrap();
    for service in ["web", "db"] {
        rig = rig.next_run();
        // A first run offers 7 CPUs, and the stored history has a recent peak of 4.
        let offer = first_offer(&rig, service);
        assert!((2.0..=6.0).contains(&offer), "{offer}");
        rig.node.shut_down().unwrap();

        let source = Replay::open(rig.path("recording.jsonl")).unwrap();
        let mut playback = Playback::start(Player::choose(None, &[]).unwrap(), source).unwrap();
        let mut replayed = Vec::new();
        while let Some(played) = playback.step().unwrap() {
            replayed.extend_from_slice(played.tick.events());
        }
        assert_eq!(replayed, *rig.events.lock().unwrap());
    }
}

#[test]
fn a_history_of_the_slack_that_cannot_be_used_is_replaced() {
    let stored = include_str!("../../../../fixtures/slack-v1.json");
    let mut rig = Rig::new(PREDICTING);
    for (service, text) in [
        ("cut", &stored[..100]),
        ("newer", &stored.replace("\"slackwater_slack\": 1", "\"slackwater_slack\": 2")),
        ("negative", &stored.replace("\"peak\": 4", "\"peak\": -4")),
    ] {
        rig.node.shut_down().unwrap();
        std::fs::write(rig.path("state/slack.json"), text).unwrap();
        rig = rig.next_run();
        assert!(first_offer(&rig, service) > 6.0);
        rig.node.shut_down().unwrap();
        assert_ne!(std::fs::read_to_string(rig.path("state/slack.json")).unwrap(), text);
    }
}

#[test]
fn an_estimate_comes_with_what_revocable_work_was_granted() {
    let rig = Rig::new("[estimator]\n");
    rig.start("web", Production, "");
    rig.start("batch", Revocable, "");
    rig.node.order(Order::Resize { container: id("batch"), size: size(3.0) });
    // Four fifths of the node's ten CPUs, less the grant and the little that is used.
    rig.report("the slack", |report| {
        matches!(report, Report::Slack { more, granted: Cpus(3.0) } if (4.0..=5.0).contains(&more.0)).then_some(())
    });
    let events = rig.events.lock().unwrap();
    let is_batch = |event: &Event| matches!(event, Event::Arrival(who) if who.executor.to_string() == "batch (framework)");
    assert_eq!(events.iter().filter(|event| is_batch(event)).count(), 1);
}
