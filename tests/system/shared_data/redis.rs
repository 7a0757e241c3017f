//! Recordings of Redis beside batch work, whose bound on waiting is 0.08.

use serde_json::Value;

use super::shared;
use crate::rig::slackwater;

fn replay(name: &str, kind: &str, flags: &[&str]) -> Vec<Value> {
    let recording = shared(&format!("../cases/redis-{name}.jsonl.gz"));
    let replay =
        slackwater([&["replay", recording.to_str().unwrap(), "--output", "json"], flags].concat());
    assert!(replay.status.success(), "{}", replay.stderr);
    let events = replay.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    events.filter(|event| event["event"] == kind).collect()
}

pub(super) fn no_limit_answers_a_level_within_the_bound_and_none_helps_by_making_it_worse() {
    let before = |event: &Value| event["evidence"]["value"].as_f64();
    // The experiment soon parts from the recorded run, so the plain ladder gives more to check.
    let busy = ["--set", "ladder.blame=busy"];
    for (flags, least) in [(&[][..], 2), (&busy, 4)] {
        let corrections = replay("enforced", "correction", flags);
        let levels: Vec<_> = corrections.iter().filter_map(before).collect();
        assert!(levels.len() >= least && levels.iter().all(|&level| level > 0.08), "{levels:?}");
    }
    let mut worse = replay("enforced", "verdict", &busy);
    worse.retain(|verdict| verdict["value_after"].as_f64() >= before(verdict));
    assert!(!worse.is_empty() && worse.iter().all(|it| it["helped"] == false), "{worse:?}");
}

pub(super) fn an_observed_run_would_throttle_in_each_bout_and_claims_nothing_more() {
    let mut limits = replay("observed", "correction", &[]);
    limits.retain(|correction| correction["action"] != "demote");
    // Redis is harmed from the first sample to the last, and batch work comes twice.
    for limit in &limits {
        assert!(limit["action"] == "throttle" && limit["cpus"] == 0.01, "{limit}");
        assert!(limit["evidence"].is_object(), "{limit}");
    }
    let within = |bout: std::ops::Range<u64>| {
        limits.iter().filter(|limit| bout.contains(&limit["index"].as_u64().unwrap())).count()
    };
    assert_eq!([within(492..1141), within(1423..1816)], [3, 2]);
}
