//! What the next run makes of containers that a crash has left.

use std::io::{Read, Write};
use std::net::Ipv4Addr;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::rig::{LONG, Rig, eventually, identity, is_gone, is_stopped, options, size};
use crate::cluster::agent::container::{Ending, Order};
use crate::model::Action;
use crate::model::Class::{self, Production, Revocable};
use crate::serve::node::{Isolation, Node, Options};
use crate::serve::{Master, MasterOptions};
use crate::sidecar::{StateDir, restore};

fn adopt(rig: &Rig, name: &str, class: Class) {
    rig.node.order(Order::Adopt { identity: identity(name, class), size: size(0.5) });
}

/// A run that has crashed with a container frozen, and that container's command.
fn crashed_while_frozen() -> (Rig, i32) {
    let rig = Rig::new("");
    let pid = rig.start("job", Revocable, "sleep 600 & echo $! >child");
    rig.demand(&[Action::Freeze]);
    rig.done(Action::Freeze);
    let child = rig.pid("job", "child");
    eventually("the stop", || is_stopped(child).then_some(()));
    rig.crash();
    (rig, pid)
}

#[test]
fn an_adopted_container_is_thawed_and_measured_and_its_status_is_known() {
    let (first, pid) = crashed_while_frozen();
    let (rig, child) = (first.next_run(), first.pid("job", "child"));
    assert!(!is_stopped(pid) && !is_stopped(child));
    adopt(&rig, "job", Revocable);
    assert_eq!(rig.started("job"), first.started("job"));
    eventually("usage", || {
        rig.node.usage().into_values().find(|usage| usage["processes"].is_u64())
    });
    rig.go("job");
    assert_eq!(rig.ending("job"), Ending::Exited(7));
    assert!(is_gone(child));
}

#[test]
fn restore_thaws_what_a_dead_agent_had_stopped() {
    let (first, pid) = crashed_while_frozen();
    let lifted = restore::lift_holds(&StateDir::lock(Some(&first.path("state"))).unwrap()).unwrap();
    assert_eq!(lifted[0].to_string(), format!("released process group {}", first.started("job")));
    assert!(!is_stopped(pid) && !is_stopped(first.pid("job", "child")));
    first.next_run().node.order(Order::EndStrays);
}

#[test]
fn an_end_that_nobody_watched_is_reported_with_its_status_and_leaves_nothing() {
    let first = Rig::new("");
    let pid = first.start("job", Production, "(setsid sleep 600 & echo $! >daemon)");
    first.crash();
    first.go("job");
    let supervisor = first.started("job");
    eventually("the end", || (is_gone(pid) && is_stopped(supervisor)).then_some(()));
    let rig = first.next_run();
    adopt(&rig, "job", Production);
    assert_eq!(rig.ending("job"), Ending::Exited(7));
    assert!(is_gone(rig.pid("job", "daemon")) && is_gone(supervisor));
    assert_eq!(rig.reports.lock().unwrap().len(), 1);
}

#[test]
fn a_container_whose_supervisor_was_killed_has_vanished_and_its_orphans_are_found() {
    let first = Rig::new("");
    let pid = first.start("job", Production, "");
    first.crash();
    let supervisor = Pid::from_raw(first.started("job")).unwrap();
    kill_process(supervisor, Signal::KILL).unwrap();
    waitpid(Some(supervisor), WaitOptions::empty()).unwrap();
    let rig = first.next_run();
    for name in ["job", "unknown"] {
        adopt(&rig, name, Production);
        assert_eq!(rig.ending(name), Ending::Vanished);
    }
    assert!(is_gone(pid));
}

#[test]
fn strays_run_on_until_the_order_to_end_them_and_are_not_reported() {
    let first = Rig::new("");
    let pid = first.start("stray", Production, "");
    first.crash();
    first.next_run().node.shut_down().unwrap();
    let in_cgroups = Options { isolation: Isolation::Cgroups, ..options(&first.path(""), "") };
    let refusal = Node::start(in_cgroups, Box::new(drop)).err().unwrap().to_string();
    assert!(refusal.contains("has left containers in process groups"), "{refusal}");
    assert!(!is_gone(pid));

    let rig = first.next_run();
    rig.node.order(Order::EndStrays);
    eventually("the clean-up", || (!rig.path("containers/stray").exists()).then_some(()));
    assert!(is_gone(pid));
    assert_eq!(*rig.reports.lock().unwrap(), []);
}

#[test]
fn a_child_between_fork_and_exec_keeps_no_lock_and_no_port_from_the_next_run() {
    let first = Rig::new("");
    let mut options = MasterOptions::new(first.path("master"));
    // No other test's socket can take the port on this address.
    options.listen.set_ip(Ipv4Addr::new(127, 0, 13, 1).into());
    let master = Master::start(&options).unwrap();
    options.listen = master.address();

    let (mut gate, childs_end) = UnixStream::pair().unwrap();
    childs_end.set_read_timeout(Some(LONG)).unwrap();
    let mut command = Command::new("true");
    let wait =
        move || (&childs_end).write_all(b"f").and_then(|()| (&childs_end).read_exact(&mut [0]));
    #[allow(unsafe_code)]
    // SAFETY: `wait` makes two system calls, and neither allocates nor locks.
    unsafe {
        command.pre_exec(wait)
    };
    let child = thread::spawn(move || command.status());
    gate.read_exact(&mut [0]).unwrap();

    master.shut_down().unwrap();
    first.crash();
    let next_master = Master::start(&options).map(drop);
    let next_node = Node::start(self::options(&first.path(""), ""), Box::new(drop)).map(drop);
    gate.write_all(b"x").unwrap();
    assert!(child.join().unwrap().unwrap().success());
    next_master.unwrap();
    next_node.unwrap();
}
