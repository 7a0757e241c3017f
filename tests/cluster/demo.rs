//! `slackwater demo`. Its story needs about one CPU, so `.ci/run` gives these cases a run of their own.

use std::fs;
use std::path::Path;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::rig::wire::{list, text};
use crate::rig::{Program, Site, until};

fn start(site: &Site) -> Program {
    site.slackwater(&["demo", "--output", "json"])
}

fn await_chapter(demo: &Program, name: &str) {
    until(name, || demo.events("chapter").into_iter().find(|it| it["chapter"] == name));
}

/// Nothing but the recordings.
fn assert_nothing_is_left(site: &Site, summary: &Value) {
    assert_eq!((site.processes(), site.inner_cgroups()), (vec![], vec![]));
    let recordings = list(&summary["recordings"]);
    let directory = Path::new(text(&recordings[0])).parent().unwrap();
    assert_eq!((recordings.len(), fs::read_dir(directory).unwrap().count()), (2, 2));
}

fn tells_the_whole_story(site: &Site, isolation: &str) {
    let demo = start(site);
    await_chapter(&demo, "load_falls");
    assert_eq!((demo.exit_code(), demo.stderr()), (Some(0), String::new()));
    assert_eq!(demo.event("host")["isolation"], isolation);
    let chapters = demo.events("chapter");
    let chapters: Vec<_> = chapters.iter().map(|chapter| text(&chapter["chapter"])).collect();
    let story = "production_starts slack_is_found batch_moves_in slowdown_is_measured load_rises \
        batch_is_restrained batch_is_preempted production_recovers load_falls batch_finishes";
    assert_eq!(chapters.join(" "), story);
    // The service is nearly idle then, so it has little to lose.
    let slowdown = demo.event("slowdown");
    assert!(text(&slowdown["victim"]["executor_id"]).starts_with("web"), "{slowdown}");
    assert!(
        slowdown["signal"] == "cpu_stall" && slowdown["low"].as_f64() < Some(0.05),
        "{slowdown}"
    );

    let summary = demo.event("summary");
    assert_eq!([&summary["finished"], &summary["production_lost"]], [4, 0]);
    assert!(summary["preempted"].as_u64() > Some(0));
    let share = |name: &str| summary["utilization"][name].as_f64().unwrap();
    assert!(
        0.0 < share("without_revocable") && share("without_revocable") < share("with_revocable"),
        "{summary}"
    );
    assert_nothing_is_left(site, &summary);

    for (agent, recording) in
        ["agent-1.localhost", "agent-2.localhost"].iter().zip(list(&summary["recordings"]))
    {
        let mut live = demo.events("correction");
        live.retain_mut(|line| line.as_object_mut().unwrap().remove("agent").unwrap() == *agent);
        assert!(live.iter().all(|line| !text(&line["target"]["executor_id"]).starts_with("web")));
        let replay = site.slackwater(&["replay", text(recording), "--output", "json"]);
        assert_eq!((replay.exit_code(), replay.events("correction")), (Some(0), live));
    }
}

#[test]
fn as_root_it_tells_the_whole_story_in_cgroups() {
    tells_the_whole_story(&Site::new(), "cgroups");
}

#[test]
fn as_an_ordinary_user_it_tells_the_whole_story_with_signals() {
    tells_the_whole_story(&Site::unprivileged(), "process-groups");
}

#[test]
fn an_interrupt_leaves_nothing_behind_even_while_work_is_restrained() {
    for site in [Site::new(), Site::unprivileged()] {
        let demo = start(&site);
        await_chapter(&demo, "batch_is_restrained");
        demo.signal(Signal::SIGINT);
        assert_eq!(demo.exit_code(), Some(1));
        let summary = demo.event("summary");
        assert_eq!(summary["complete"], false);
        assert_nothing_is_left(&site, &summary);
        assert!(std::net::TcpStream::connect(text(&demo.event("host")["master"])).is_err());
    }
}
