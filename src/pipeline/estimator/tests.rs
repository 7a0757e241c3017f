use std::ops::Range;

use crate::model::Figure;
use crate::pipeline::POD_FIGURE;
use approx::assert_abs_diff_eq;

use super::*;
use crate::config::Config;
use crate::model::{ContentionKind, Cpus, Limit, Slot};
use crate::pipeline::detector::MissedTarget;
use crate::pipeline::filter::{PeakSigma, ProtectedUsage};
use crate::pipeline::plan::Purpose;
use crate::pipeline::testing::{Node, build, severity_x};
use crate::pipeline::{Contention, Frame, NonNegative, Number, Plan, Trigger};
use crate::playback::{Playback, Player};
use crate::source::Replay;
use crate::trace::{Checkpoint, Run};

/// 8 CPUs, of which 6 may be used, and a service that is granted 4 and uses 1.
fn node(slack: Slack) -> (Node, Slot) {
    let slack = slack.max_utilization(Share(0.75));
    let mut node = Node::new(|stages| {
        stages.detector("harm", severity_x(ContentionKind::Drop)).estimator(slack)
    });
    let web = node.production("web");
    node.reading(web).allocation = Some(Cpus(4.0));
    assert_eq!(node.uses(web, 1.0).step().estimate, Some(0.0), "a first sample offers nothing");
    (node, web)
}

fn lending() -> Slack {
    Slack::new().input(SignalName::from("cpu_usage"))
}

#[test]
fn it_offers_unused_allocation_less_what_revocable_work_holds() {
    let (mut node, _) = node(lending());
    assert_eq!(node.step().estimate, Some(3.0));
    let job = node.revocable("job");
    node.reading(job).allocation = Some(Cpus(1.0));
    assert_eq!(node.step().estimate, Some(2.0));
}

#[test]
fn an_overloaded_node_offers_zero_and_not_less() {
    let (mut node, web) = node(lending());
    assert_eq!(node.uses(web, 7.0).step().estimate, Some(0.0));
}

#[test]
fn headroom_counts_work_outside_any_executor() {
    let (mut node, _) = node(Slack::new());
    let offers = [4.0; 2].map(|cpus| node.busy(cpus).step().estimate);
    assert_eq!(offers, [Some(0.0), Some(2.0)], "counters with no rate are not an idle node");
    assert_eq!(node.step().estimate, Some(2.0), "nor are counters that stand still");
}

#[test]
fn a_missing_value_never_raises_the_offer() {
    let (mut node, web) = node(Slack::new());
    node.production("idle");
    assert_eq!(node.step().estimate, Some(0.0), "a newcomer is not known to be idle");
    assert_eq!(node.uses(web, 5.5).step().estimate, Some(0.5));
    assert_eq!(node.uses(web, f64::NAN).step().estimate, Some(0.5));
    node.node().cpus = None;
    assert_eq!(node.step().estimate, Some(0.0));
}

#[test]
fn production_that_loses_its_reading_counts_as_it_last_was() {
    let (mut node, web) = node(Slack::new());
    let db = node.production("db");
    node.uses(db, 3.0).step();
    assert_eq!(node.step().estimate, Some(2.0));
    assert_eq!(node.uses(db, f64::NAN).uses(web, 2.5).step().estimate, Some(0.5));
}

#[test]
fn nothing_is_offered_beside_production_of_which_nothing_is_known() {
    let (mut node, web) = node(Slack::new());
    assert_eq!(node.uses(web, 2.0).step().estimate, Some(4.0));
    let db = node.production("db");
    node.uses(web, 1.0);
    let offers = [f64::NAN, f64::NAN, 3.0, 3.0].map(|used| node.uses(db, used).step().estimate);
    assert_eq!(offers, [4.0, 0.0, 0.0, 2.0].map(Some));
}

#[test]
fn an_allocation_that_goes_missing_still_counts() {
    let (mut node, _) = node(Slack::new());
    let job = node.revocable("job");
    let offers = [Some(Cpus(2.0)), None].map(|allocation| {
        node.reading(job).allocation = allocation;
        node.step().estimate
    });
    assert_eq!(offers, [Some(3.0); 2]);
}

#[test]
fn the_offer_falls_at_once_and_rises_only_by_a_step() {
    let (mut node, web) = node(Slack::new().min_rise(Fraction(0.1)));
    let offers = [2.0, 1.5, 2.1, 1.4, 1.2, 7.0, 5.9];
    let offers = offers.map(|used| node.uses(web, used).step().estimate);
    assert_eq!(offers, [4.0, 4.0, 3.9, 3.9, 4.8, 0.0, 0.1].map(Some));
}

#[test]
fn room_is_kept_for_a_predicted_peak_or_for_present_use_if_that_is_more() {
    let mut node = Node::new(|stages| {
        let mean = PeakSigma::new("protected").sigmas(NonNegative(0.0));
        stages.filter("protected", ProtectedUsage::new());
        stages.filter("peak", mean.warm_up(Duration::from_secs(2)));
        stages.estimator(Slack::new().max_utilization(Share(1.0)).peak(SignalName::from("peak")))
    });
    let web = node.production("web");
    let offers = [0.0, 1.0, 5.0, 1.0, 6.0].map(|used| node.uses(web, used).step().estimate);
    assert_eq!(offers, [0.0, 7.0, 3.0, 5.0, 2.0].map(Some));
}

#[test]
fn koordlets_formula_offers_60_percent_less_a_mean_although_it_always_throttles() {
    let mut node = Node::new(|stages| stages);
    node.pipeline = Config::preset("koordlet").unwrap().into_pipeline();
    let (web, job) = (node.production("web"), node.revocable("job"));
    node.reading(job).allocation = Some(Cpus(1.0));
    // The node's use is steady, and all of it is the service's.
    let steps = (0..=300).map(|_| node.busy(2.0).uses(web, 2.0).step());
    let last = steps.last().unwrap();
    assert_ne!(last.state(job).limit, Limit::Free);
    assert_eq!(last.estimate, Some(1.8));
}

#[test]
fn a_contention_holds_it_at_zero_until_the_hold_is_over() {
    let (mut node, web) = node(lending().hold(Duration::from_secs(2)));
    let offers = [None, Some(1.0), None, None].map(|harm| node.set(web, harm).step().estimate);
    assert_eq!(offers, [3.0, 0.0, 0.0, 3.0].map(Some));
}

#[test]
fn a_pod_that_misses_a_target_of_its_own_does_not_end_the_offer() {
    let mut node = Node::new(|stages| {
        stages.pod_figures();
        stages.estimator(Slack::new())
    });
    let web = node.production("web");
    let steps = (0..30).map(|_| {
        node.uses(web, 2.0).sample.figures.push(Figure::new(web, POD_FIGURE, 9.0));
        node.step()
    });
    let last = steps.last().unwrap();
    assert_eq!((last.report().is_some(), last.estimate), (true, Some(4.4)));
}

fn predicting() -> Slack {
    Slack::new().max_utilization(Share(1.0)).max_violated(Share(0.01))
}

fn predicting_node() -> (Node, Slot) {
    let mut node = Node::new(|stages| stages.estimator(predicting()));
    let web = node.production("web");
    (node, web)
}

fn offer_after(node: &mut Node, steps: usize) -> f64 {
    (0..steps).fold(None, |_, _| node.step().estimate).unwrap()
}

#[test]
fn a_predictor_offers_from_its_first_rate_and_more_as_it_proves_right() {
    for period in [0.04, 1.0, 300.0] {
        let (mut node, web) = predicting_node();
        assert_eq!(offer_after(node.every(period).uses(web, 2.0), 2), 3.6);
        assert!(offer_after(node.every(300.0), 288) > 5.4);
    }
}

#[test]
fn a_peak_is_remembered_although_it_came_while_nothing_was_on_offer() {
    let mut node = Node::new(|stages| {
        stages.detector("harm", severity_x(ContentionKind::Drop)).estimator(predicting())
    });
    let web = node.production("web");
    node.step();
    assert_eq!(node.uses(web, 5.0).set(web, 1.0).step().estimate, Some(0.0));
    assert_eq!(offer_after(node.uses(web, 1.0), 3000), 0.6);
}

#[test]
fn a_burst_too_short_to_be_a_peak_still_leaves_no_more_on_offer_than_is_idle() {
    let (mut node, web) = predicting_node();
    assert_eq!(offer_after(node.every(0.05), 25), 5.6);
    assert_eq!(offer_after(node.uses(web, 7.0), 1), 1.0);
    assert_eq!(offer_after(node.uses(web, 0.0), 25), 4.9);
}

#[test]
fn work_outside_any_executor_makes_peaks_and_jobs_that_come_and_go_make_none() {
    let (mut node, _) = predicting_node();
    let busy = |node: &mut Node, cpus: &[f64]| {
        cpus.iter().fold(None, |_, &cpus| node.busy(cpus).step().estimate)
    };
    assert_eq!(busy(&mut node, &[0.0, 1.0, 0.0]), Some(4.6));
    let job = node.revocable("job");
    assert_eq!(busy(node.uses(job, 4.0), &[4.0; 3]), Some(0.6));
    node.depart(job);
    assert_eq!(busy(&mut node, &[4.0, 0.0]), Some(4.6));
}

#[test]
fn a_reload_keeps_the_history() {
    let (mut node, web) = predicting_node();
    let learned = offer_after(node.every(300.0).uses(web, 2.0), 288);
    node.pipeline.reload(build(|stages| stages.estimator(predicting())));
    assert_abs_diff_eq!(offer_after(&mut node, 2), learned, epsilon = 0.01);
}

/// Holds every job for `purpose`, in each sample that has an `x`.
fn holding(stages: &mut Builder, purpose: Purpose) -> &mut Builder {
    stages.strategy("hold", Trigger::new(), move |wiring: &mut Wiring<'_>| {
        let x = wiring.signal("input", "x");
        move |frame: &Frame<'_>, _: &[Contention], plan: &mut Plan| {
            if frame.executors().iter().any(|&it| frame.value(x, it).is_some()) {
                plan.is_probing = purpose == Purpose::Probe;
                for job in frame.targets() {
                    plan.limit(job, (Limit::Throttled(Cpus(0.1)), purpose), None, format_args!(""));
                }
            }
        }
    })
}

#[test]
fn only_a_limit_for_harm_that_is_not_under_control_withdraws_the_offer() {
    let offers = [Purpose::Protection, Purpose::Budget, Purpose::Probe].map(|purpose| {
        let mut node = Node::new(|stages| holding(stages, purpose).estimator(predicting()));
        let (web, _) = (node.production("web"), node.revocable("job"));
        node.step();
        node.set(web, 1.0).step().estimate
    });
    assert_eq!(offers, [0.0, 5.6, 5.6].map(Some));
}

#[test]
fn probes_move_the_offer_neither_way_and_the_time_between_them_still_counts() {
    let mut node = Node::new(|stages| holding(stages, Purpose::Probe).estimator(predicting()));
    let (web, job) = (node.production("web"), node.revocable("job"));
    node.every(0.1).uses(web, 1.0);
    // A second, which ends with a reading of the node. The job's use is `probed` in those tenths.
    let mut second = |own: f64, tenths: Range<usize>, probed: f64| {
        let used = |tenth| if tenths.contains(&tenth) { probed } else { own };
        let reading = *node.busy(1.0 + (0..10).map(used).sum::<f64>() / 10.0).node();
        let steps = (0..10).map(|tenth| {
            node.sample.node = (tenth == 9).then_some(reading);
            let is_probing = tenths.contains(&tenth) || tenths.contains(&(tenth + 1));
            node.uses(job, used(tenth)).set(web, is_probing.then_some(1.0)).step().estimate
        });
        steps.fold(None, |_, offer| offer).unwrap()
    };
    assert_eq!([(); 2].map(|()| second(3.0, 0..0, 0.0)), [0.0, 1.6]);
    for probed in [0.0, 4.5] {
        let offers = [6..10, 0..10, 0..4, 0..0].map(|tenths| second(3.0, tenths, probed));
        assert_eq!(offers, [1.6; 4]);
    }
    for (own, offer) in [(2.0, 2.6), (4.0, 0.6)] {
        assert_eq!([(); 8].map(|()| second(own, 1..3, 0.0))[7], offer);
    }
}

/// `x` starts a hold for `purpose`, and `cpu_usage` above 2 is harm to a service.
fn harmed_by_its_use(purpose: Purpose) -> (Node, Slot) {
    let mut node = Node::new(|stages| {
        let target = MissedTarget::new("cpu_usage").at_most(Number(2.0)).margin(Fraction(0.5));
        stages.detector("harm", target.smoothing(Duration::from_millis(1)));
        holding(stages, purpose).estimator(predicting())
    });
    let (web, _) = (node.production("web"), node.revocable("job"));
    assert_eq!(offer_after(node.uses(web, 0.5), 5), 5.1);
    (node, web)
}

#[test]
fn harm_that_begins_in_a_probe_withdraws_the_offer_only_if_it_outlasts_it() {
    let (mut node, web) = harmed_by_its_use(Purpose::Probe);
    node.set(web, 1.0).step();
    node.uses(web, 3.0);
    let offers = [Some(1.0), Some(1.0), None, None, Some(1.0), Some(1.0)];
    let offers = offers.map(|probe| node.set(web, probe).step().estimate);
    assert_eq!(offers, [2.6, 2.6, 2.6, 0.0, 0.0, 0.0].map(Some));
}

#[test]
fn a_shortage_of_memory_is_never_put_down_to_a_probe() {
    let mut node = Node::new(|stages| {
        let probing = |_: &Frame<'_>, _: &[Contention], plan: &mut Plan| plan.is_probing = true;
        stages.detector("short", severity_x(ContentionKind::Memory));
        stages.strategy("probe", Trigger::new(), move |_: &mut Wiring<'_>| probing);
        stages.estimator(predicting())
    });
    let web = node.production("web");
    assert_eq!(offer_after(&mut node, 3), 5.6);
    assert_eq!(offer_after(node.set(web, 1.0), 1), 0.0);
}

#[test]
fn a_victim_that_a_limit_keeps_just_within_its_target_does_not_withdraw_the_offer() {
    let (mut node, web) = harmed_by_its_use(Purpose::Budget);
    assert_eq!(offer_after(node.uses(web, 3.0), 3), 0.0);
    assert_eq!(offer_after(node.uses(web, 1.9), 3), 0.0, "without a limit, it has to be clear");
    let offers = [1.9, 3.0].map(|used| node.uses(web, used).set(web, 1.0).step().estimate);
    assert_eq!(offers, [2.6, 0.0].map(Some));
}

#[test]
fn a_later_part_of_a_recording_replays_by_itself_to_the_same_estimates() {
    let config = Config::preset("default").unwrap();
    let (text, run) = (config.text.clone(), Run::starting_now(false));
    let mut node = Node::new(|stages| stages);
    node.pipeline = config.into_pipeline();
    let (mut rng, mut part, mut live) = (fastrand::Rng::with_seed(3), String::new(), Vec::new());
    for second in 0..20_000 {
        if second == 10_000 {
            part = serde_json::to_string(&Checkpoint::of(&run, &node.pipeline, &text)).unwrap();
            live.clear();
        }
        let level = 2.0 + libm::sin(f64::from(second) / 2000.0);
        live.push(node.busy(level + rng.f64()).step().estimate);
        part += &format!("\n{}", serde_json::json!({"sample": node.sample}));
    }
    let source = Replay::from_reader("part", std::io::Cursor::new(part)).unwrap();
    let mut playback = Playback::start(Player::choose(None, &[]).unwrap(), source).unwrap();
    let replayed = || Some(playback.step().unwrap()?.tick.estimate().map(|cpus| cpus.0));
    let replayed: Vec<_> = std::iter::from_fn(replayed).collect();
    assert!(replayed[1..] == live[1..], "all but the first, which has no rate");
    assert!(live.chunk_by(|a, b| a == b).count() > 10);
}

#[test]
fn neither_the_systems_reserve_nor_exclusive_cores_are_offered_and_their_use_counts_once() {
    let offer = |system: f64, pinned: f64| {
        let mut node =
            Node::new(|stages| stages.estimator(Slack::new().max_utilization(Share(1.0))));
        let (web, db) = (node.production("web"), node.production("db"));
        let (cpus, exclusive) = (Some(Cpus(7.0)), vec![(db, Cpus(2.0))]);
        node.sample.allocatable =
            Some(crate::model::Allocatable { cpus, exclusive, ..Default::default() });
        node.uses(web, 1.0).uses(db, pinned);
        (0..3).map(|_| node.busy(1.0 + system + pinned).step().estimate).last().unwrap().unwrap()
    };
    assert_eq!([offer(0.0, 0.0), offer(1.0, 2.0), offer(1.5, 0.5)], [4.0, 4.0, 3.5]);
}
