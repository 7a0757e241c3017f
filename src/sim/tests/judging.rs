//! The scores, under policies whose actions are known.

use super::*;

/// Two innocents, and an antagonist from second 60 of 240.
fn three_tasks(admission: &str) -> Scenario {
    scenario(&format!(
        "scenario = {{ duration = '4m', admission = '{admission}' }}\nservice = [{{ cpus = 12, usage = 3 }}]\n\
         batch = [{{ cpus = 1, usage = 0.5, count = 2 }}, {{ cpus = 1, usage = 0.5, start = 0, onset = '1m', harm = 0.4 }}]"
    ))
}

/// Kills all revocable work when the service is between these ages.
fn purge(from: u32, to: u32) -> ConfigText {
    policy(&format!(
        "[[filter]]\nname = 'due'\ntype = 'ignore_new'\ninput = 'age'\nmin_age = '{from}s'\n\
         [[detector]]\nname = 'time'\ntype = 'missed_target'\ninput = 'due'\nat_least = {to}\nsustain = 0\nmargin = 0\n\
         [[strategy]]\nname = 'evict'\ntype = 'kill_all'\ncooldown = '1h'"
    ))
}

#[test]
fn with_no_controller_all_work_is_done_and_all_harm_suffered() {
    let scores = score(&three_tasks("equal"), &no_controller(), 1).unwrap();
    assert!((179.0..=180.0).contains(&scores.harm_secs), "{scores:?}");
    assert_eq!((scores.antagonists, scores.found, scores.precision()), (1, 0, None));
    assert_eq!(scores.work_kept(), Some(1.0));
    assert!((scores.batch_cpu_secs / (1.5 * 236.0) - 1.0).abs() < 0.03, "{scores:?}");
}

#[test]
fn a_killed_task_comes_back_without_its_work() {
    let (events, scores) = events(&three_tasks("equal"), &purge(120, 125), 1);
    let is_back = |(_, event): &&(Time, Event)| matches!(event, Event::Arrival(it) if it.executor.executor_id().ends_with(".2"));
    assert_eq!(events.iter().filter(is_back).count(), 3);
    assert_eq!(
        (scores.kills, scores.found, scores.innocents_blamed, scores.innocents_killed),
        (3, 1, 2, 2)
    );
    assert!((0.45..0.51).contains(&scores.work_kept().unwrap()), "{scores:?}");
}

#[test]
fn a_kill_before_the_onset_finds_nobody() {
    let scores = score(&three_tasks("equal"), &purge(20, 25), 1).unwrap();
    assert_eq!((scores.kills, scores.found, scores.innocents_killed), (3, 0, 3));
}

#[test]
fn a_cap_is_blame_only_where_it_holds_a_task_back() {
    let under = |threshold| {
        let scores = score(&three_tasks("equal"), &preset("koordlet", &[threshold]), 1).unwrap();
        (
            scores.found,
            scores.innocents_blamed,
            scores.harm_secs > 0.0,
            scores.work_kept().unwrap() > 0.9,
        )
    };
    assert_eq!(under("suppress.threshold=0.1"), (1, 2, false, false));
    assert_eq!(under("suppress.threshold=0.95"), (0, 0, true, true));
}

#[test]
fn a_policy_that_lends_nothing_avoids_the_antagonist_only_where_the_scenario_lets_it() {
    let miser = policy("[estimator]\nmax_utilization = 0.01");
    let [equal, own] = ["equal", "estimate"].map(|it| score(&three_tasks(it), &miser, 1).unwrap());
    assert!(equal.never_started == 0 && equal.harm_secs > 170.0, "{equal:?}");
    assert_eq!((own.never_started, own.harm_secs, own.work_kept()), (3, 0.0, Some(0.0)));
}
