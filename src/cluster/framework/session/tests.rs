use super::*;
use crate::cluster::framework::testing::{Rig, at, reconciled, status, subscribed};
use crate::mesos::TaskState::Running;

fn seeded(seed: u64) -> Rig<Session> {
    Rig::new(Session::new(at(0.0), "m:1", Profile::named("test"), seed))
}

fn up() -> Rig<Session> {
    let mut rig = seeded(1);
    rig.event(subscribed(None));
    rig.calls.clear();
    rig.scheduler.outputs.clear();
    rig
}

fn refused(status: u16, location: Option<&str>) -> Incoming {
    Incoming::Refused { status, location: location.map(Into::into), body: "no\nway".into() }
}

fn error(message: &str) -> Event {
    Event::Error { message: message.into() }
}

#[test]
fn it_subscribes_again_under_its_id_and_ignores_the_old_connection() {
    let mut rig = up();
    rig.incoming(Incoming::Broken("reset".into()));
    let session = &mut rig.scheduler;
    let disconnected = Subscription::Disconnected { reason: "reset".into() };
    assert_eq!(session.poll_output(), Some(Output::Subscription(disconnected)));
    session.handle_timeout(at(1.0));
    let Some(Transmit::Subscribe { connection: Connection(2), request, .. }) =
        session.poll_transmit()
    else {
        panic!("no second subscription")
    };
    let Call::Subscribe(Subscribe { framework_info, .. }) = request.call else { panic!() };
    let id = Some(FrameworkId::new("F"));
    assert_eq!((&request.framework_id, &framework_info.id), (&id, &id));
    assert!(framework_info.has(Capability::PartitionAware));
    assert!(framework_info.failover_timeout > 0.0);

    session.handle(at(1.0), Connection(1), Incoming::Event(error("stale")));
    assert_eq!((session.poll_transmit(), session.outcome()), (None, None));
}

#[test]
fn five_missed_heartbeats_end_a_subscription() {
    let mut rig = seeded(1);
    rig.event(subscribed(Some(2.0)));
    rig.wait(9.0);
    rig.event(Event::Heartbeat);
    rig.wait(9.9);
    assert!(rig.scheduler.is_subscribed());
    rig.wait(0.5);
    assert_eq!(rig.masters, ["m:1", "m:1"]);
}

#[test]
fn no_heartbeat_interval_causes_a_panic_or_a_spin() {
    for interval in [f64::NAN, f64::INFINITY, -1.0, 0.0, 1e-300] {
        let mut rig = seeded(1);
        rig.event(subscribed(Some(interval)));
        rig.wait(0.9);
        assert!(rig.scheduler.is_subscribed(), "{interval}");
    }
}

#[test]
fn a_redirect_is_followed_at_once_and_both_addresses_are_tried_later() {
    let mut rig = seeded(1);
    rig.incoming(refused(307, Some("//[::1]:2/api/v1/scheduler")));
    rig.event(subscribed(None));
    for _ in 0..2 {
        rig.incoming(Incoming::Broken("down".into()));
        rig.wait(1.0);
    }
    assert_eq!(rig.masters, ["m:1", "[::1]:2", "[::1]:2", "m:1"]);
}

#[test]
fn a_loop_of_redirects_is_left_for_a_wait() {
    let mut rig = seeded(1);
    (0..20).for_each(|_| rig.incoming(refused(307, Some("//n:2/x"))));
    assert_eq!(rig.masters.len(), 1 + MOST_REDIRECTS as usize);
    rig.wait(1.0);
    assert_eq!(rig.masters.last().unwrap(), "m:1");
}

#[test]
fn a_location_that_is_no_address_is_not_followed() {
    for location in ["", "/x", "//", "//n/x", "//:1", "//u@n:1/", "//n\r\n:1", "https://n:1/"] {
        let mut rig = seeded(1);
        rig.incoming(refused(307, Some(location)));
        rig.wait(1.0);
        assert_eq!(rig.masters, ["m:1", "m:1"], "{location}");
    }
}

#[test]
fn waits_double_to_a_cap_and_follow_the_seed() {
    let waits = |seed| {
        let mut rig = seeded(seed);
        rig.event(subscribed(None));
        let wait = |_| {
            rig.incoming(refused(503, None));
            let wait = rig.scheduler.next_deadline().unwrap().secs_since(rig.now);
            rig.wait(wait + 0.001);
            wait
        };
        (0..40).map(wait).collect::<Vec<_>>()
    };
    for (wait, step) in waits(1).into_iter().zip(0..) {
        let longest = (0.2 * 2_f64.powi(step)).min(10.0);
        assert!((longest / 2.0..=longest).contains(&wait), "{wait} at {step}");
    }
    assert_eq!(waits(1), waits(1));
    assert_ne!(waits(1), waits(2));
}

#[test]
fn a_refused_subscription_and_an_error_are_fatal() {
    for status in [400, 401, 403, 405, 406, 415] {
        let mut rig = seeded(1);
        rig.incoming(refused(status, None));
        let message = format!("the master at m:1 refused the framework: status {status}: no\\nway");
        assert_eq!(rig.scheduler.outcome(), Some(Err(message)));
    }
    let mut rig = up();
    rig.event(error("Framework failed over"));
    let message = "the master at m:1 ended the framework: Framework failed over";
    assert_eq!(rig.scheduler.outcome(), Some(Err(message.into())));
    assert_eq!(rig.scheduler.next_deadline(), None);
}

#[test]
fn being_displaced_by_its_own_late_subscription_is_not_fatal() {
    let mut rig = seeded(1);
    rig.answer_next_subscription();
    rig.event(error("Framework failed over"));
    rig.answer_next_subscription();
    assert!(rig.scheduler.is_subscribed());
}

#[test]
fn a_refused_call_subscribes_again_unless_that_never_helps() {
    let mut rig = up();
    for status in [403, 400, 400, 400, 400] {
        rig.incoming(refused(status, None));
        rig.answer_next_subscription();
        assert!(rig.scheduler.is_subscribed());
    }
    rig.incoming(refused(400, None));
    assert!(rig.scheduler.outcome().unwrap().is_err());
}

#[test]
fn only_a_master_that_never_answered_is_given_up() {
    let (mut never, mut once) = (seeded(1), up());
    once.incoming(Incoming::Broken("down".into()));
    never.wait(3600.0);
    once.wait(3600.0);
    let message = "the master at m:1 cannot be reached: it did not answer";
    assert_eq!(never.scheduler.outcome(), Some(Err(message.into())));
    assert_eq!(once.scheduler.outcome(), None);
}

#[test]
fn an_update_is_acknowledged_only_when_handled_and_only_with_a_uuid() {
    let mut rig = up();
    rig.update(status("t", Running));
    assert_eq!(rig.calls, []);
    rig.scheduler.acknowledge(&reconciled("u", Running));
    rig.scheduler.acknowledge(&status("t", Running));
    rig.collect();
    assert_eq!(rig.sent("ack"), ["ack t"]);
}

#[test]
fn reconciliation_asks_until_all_are_answered_then_goes_implicit_and_recurs() {
    let mut rig = up();
    for task in ["s", "t"] {
        rig.scheduler.reconciler.track(rig.now, TaskId::new(task), AgentId::new("a"));
    }
    rig.reconnect();
    rig.update(reconciled("s", Running));
    rig.wait(2.0);
    assert_eq!(rig.sent("reconcile"), ["reconcile s t", "reconcile t"]);
    rig.update(reconciled("t", Running));
    rig.wait(290.0);
    assert_eq!(rig.sent("reconcile"), ["reconcile"]);
    rig.wait(8.5);
    assert_eq!(rig.sent("reconcile"), ["reconcile s t"]);
}

#[test]
fn a_teardown_is_repeated_until_the_master_refuses_the_framework() {
    let mut rig = up();
    rig.stop();
    rig.reconnect();
    assert_eq!(rig.sent("teardown reconcile"), ["teardown"; 2]);
    assert_eq!(rig.scheduler.outcome(), None);
    rig.incoming(Incoming::Broken("closed".into()));
    rig.wait(0.5);
    rig.event(error("Framework has been removed"));
    assert_eq!(rig.scheduler.outcome(), Some(Ok(())));
}

#[test]
fn there_is_no_outcome_while_something_is_left_to_send() {
    let mut rig = up();
    rig.stop();
    rig.scheduler.handle_timeout(at(3.0));
    assert_eq!(rig.scheduler.outcome(), None);
    rig.collect();
    assert_eq!(rig.scheduler.outcome(), Some(Ok(())));
}
