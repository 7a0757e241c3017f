//! What a command is given, and how its end is told.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, symlink};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use procfs::process::Process;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Signal, geteuid, kill_process};

use super::rig::{LONG, Rig, UNTIL_GO, eventually, id, is_gone, options, shell, stat};
use crate::cluster::agent::container::{Ending, Launch, Order, Report};
use crate::model::Class::Production;
use crate::serve::node::Node;
use crate::serve::node::sandboxes::MOST_FINISHED;

fn program(name: &str, program: &str, arguments: &[&str]) -> Launch {
    let arguments = arguments.iter().map(|&argument| argument.into()).collect();
    Launch { program: program.into(), arguments, ..shell(name, Production, "") }
}

#[test]
fn a_command_starts_and_ends_once_with_its_output_in_a_private_sandbox() {
    let rig = Rig::new("");
    let ending = rig.run(shell("job", Production, "id -u; pwd -P >&2; cat; exit 3"));
    assert_eq!(ending, Ending::Exited(3));
    let sandbox = rig.node.sandbox(&id("job"));
    let uid: u32 = rig.text("job", "stdout").trim().parse().unwrap();
    assert!(uid != 0 && (geteuid().is_root() || uid == geteuid().as_raw()));
    assert_eq!(rig.text("job", "stderr").trim(), sandbox.to_str().unwrap());
    for path in [sandbox.join("stdout"), sandbox.join("stderr"), sandbox] {
        let metadata = path.metadata().unwrap();
        assert_eq!((metadata.uid(), metadata.mode() & 0o077), (uid, 0));
    }
    rig.node.shut_down().unwrap();
    let reports = rig.reports.lock().unwrap();
    assert!(matches!(reports[..], [Report::Started { .. }, Report::Ended { .. }]), "{reports:?}");
    assert!(!rig.path("containers/job").exists());
}

#[test]
fn arguments_and_variables_stay_text_and_nothing_of_the_agents_is_passed_on() {
    let (rig, tricky) = (Rig::new(""), "$(touch x) `y` 'z\" *");
    assert_eq!(rig.run(program("echo", "printf", &["%s|%s\n", tricky, ""])), Ending::Exited(0));
    assert_eq!(rig.text("echo", "stdout"), format!("{tricky}|\n"));

    let environment =
        [("gate", tricky), ("HOME", "/elsewhere")].map(|(name, value)| (name.into(), value.into()));
    rig.run(Launch { environment: environment.into(), ..program("env", "env", &[]) });
    let text = rig.text("env", "stdout");
    let mut found: BTreeMap<_, _> = text.lines().filter_map(|line| line.split_once('=')).collect();
    found.retain(|name, _| !["PWD", "SHLVL", "_"].contains(name));
    assert_eq!(
        Vec::from_iter(found.keys().copied()),
        ["HOME", "MESOS_DIRECTORY", "MESOS_SANDBOX", "PATH", "USER", "gate"]
    );
    assert_eq!((found["gate"], found["HOME"]), (tricky, "/elsewhere"));
    assert_eq!(found["MESOS_SANDBOX"], rig.node.sandbox(&id("env")).to_str().unwrap());
}

#[test]
fn a_command_has_its_own_session_default_signals_and_three_descriptors() {
    let (rig, leaky) = (Rig::new(""), File::open("/dev/null").unwrap());
    fcntl_setfd(&leaky, FdFlags::empty()).unwrap();
    let pid = rig.start("job", Production, "echo $$ >pid; exec sleep 600");
    eventually("the exec", || stat(pid).filter(|stat| stat.comm == "sleep" && stat.state == 'S'));
    let process = Process::new(pid).unwrap();
    assert_eq!(process.stat().unwrap().session, rig.started("job"));
    let status = process.status().unwrap();
    assert_eq!((status.sigblk, status.sigign & 0x7fff_ffff), (0, 0));
    let text = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    assert!(text.contains("NoNewPrivs:\t1"), "{text}");
    eventually("three descriptors", || (process.fd().unwrap().count() == 3).then_some(()));
}

#[test]
fn a_launch_that_cannot_work_says_why_and_starts_nothing() {
    let rig = Rig::new("");
    let plain = |name| shell(name, Production, "");
    let named =
        |name: &str| Launch { environment: vec![(name.into(), "1".into())], ..plain("variable") };
    for (launch, why) in [
        (program("missing", "no-such-program", &[]), "cannot run `no-such-program`: No such file"),
        (program("data", "./stdout", &[]), "cannot run `./stdout`: Permission denied"),
        (program("nul", "echo", &["a\0b"]), "nul byte"),
        (named("a;b"), "cannot set the variable `a;b`"),
        (plain("../out"), "no slash"),
        (Launch { user: "root".into(), is_user_vouched_for: true, ..plain("root") }, "root"),
    ] {
        let ending = rig.run(launch);
        assert!(matches!(&ending, Ending::LaunchFailed(said) if said.contains(why)), "{ending:?}");
    }
    assert!(
        rig.reports.lock().unwrap().iter().all(|report| matches!(report, Report::Ended { .. }))
    );
}

#[test]
fn a_fatal_signal_is_told_from_an_exit() {
    let rig = Rig::new("");
    assert_eq!(rig.run(shell("exit", Production, "exit 137")), Ending::Exited(137));
    assert_eq!(rig.run(shell("group", Production, "kill -TERM 0")), Ending::Signalled(15));
    for signal in [2, 9, 10] {
        let name = format!("signal-{signal}");
        rig.launch(program(&name, "sleep", &["600"]));
        rig.node.order(Order::Signal { container: id(&name), signal });
        assert_eq!(rig.ending(&name), Ending::Signalled(signal));
    }
}

#[test]
fn terminating_sends_sigterm_at_once_and_sigkill_at_the_nearest_deadline() {
    let rig = Rig::new("");
    rig.launch(program("early", "sleep", &["600"]));
    rig.terminate("early", Duration::MAX);
    assert_eq!(rig.ending("early"), Ending::Signalled(15));

    rig.start("stubborn", Production, "trap 'echo no >answer' TERM");
    rig.terminate("stubborn", 10 * LONG);
    assert_eq!(rig.text("stubborn", "answer"), "no\n");
    rig.terminate("stubborn", Duration::from_millis(50));
    rig.terminate("stubborn", 10 * LONG);
    assert_eq!(rig.ending("stubborn"), Ending::Signalled(9));
}

#[test]
fn even_a_daemon_is_gone_before_the_end_is_reported() {
    let rig = Rig::new("");
    let script = "(setsid env -i sleep 600 & echo $! >daemon); sleep 600 & echo $! >child";
    assert_eq!(rig.run(shell("job", Production, script)), Ending::Exited(0));
    assert!(is_gone(rig.pid("job", "daemon")) && is_gone(rig.pid("job", "child")));
    assert!(stat(rig.started("job")).is_none());
}

#[test]
fn a_container_ends_with_its_first_process() {
    let rig = Rig::new("");
    let command = rig.start("job", Production, "");
    kill_process(Pid::from_raw(rig.started("job")).unwrap(), Signal::KILL).unwrap();
    assert_eq!(rig.ending("job"), Ending::Signalled(9));
    assert!(is_gone(command));
}

#[test]
fn usage_keeps_the_time_of_children_that_have_exited() {
    let rig = Rig::new("");
    // The orphan spins until its limit of one second of CPU time kills it.
    let spin = "(sh -c 'ulimit -t 1; echo $$ >orphan; while :; do :; done' &)";
    rig.launch(shell("job", Production, &format!("{spin}; {UNTIL_GO}")));
    let orphan = rig.pid("job", "orphan");
    eventually("the orphan's end", || stat(orphan).is_none().then_some(()));
    let after = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() + 0.1;
    let usage = eventually("a sweep", || {
        let usage = rig.node.usage().remove(&id("job"));
        usage.filter(|usage| usage["timestamp"].as_f64() > Some(after))
    });
    let seconds = |key: &str| usage[key].as_f64().unwrap();
    assert!(seconds("cpus_user_time_secs") + seconds("cpus_system_time_secs") > 0.5, "{usage}");
    assert!(usage["mem_rss_bytes"].as_u64() > Some(0) && usage.get("cpus_limit").is_none());
    assert_eq!(usage["cpus_soft_limit"], 0.5);
    rig.go("job");
    rig.ending("job");
    assert!(rig.node.usage().is_empty());
}

#[test]
fn a_shutdown_ends_what_is_left_and_frees_the_work_directory() {
    let rig = Rig::new("");
    let pid = rig.start("job", Production, "trap '' TERM");
    let second = Node::start(options(&rig.path(""), ""), Box::new(drop));
    assert!(second.err().unwrap().to_string().contains("each agent needs its own"));
    rig.node.shut_down().unwrap();
    rig.node.shut_down().unwrap();
    assert_eq!(rig.ending("job"), Ending::Signalled(9));
    assert!(is_gone(pid));
    for directory in ["containers", "state"] {
        assert_eq!(fs::read_dir(rig.path(directory)).unwrap().count(), 0);
    }
    assert_eq!(rig.next_run().run(shell("next", Production, "")), Ending::Exited(0));
}

#[test]
fn the_oldest_sandbox_is_removed_without_following_its_links() {
    let directory = Arc::new(tempfile::tempdir().unwrap());
    let (sandboxes, precious) =
        (directory.path().join("sandboxes"), directory.path().join("precious"));
    fs::create_dir_all(precious.join("data")).unwrap();
    (0..MOST_FINISHED)
        .for_each(|number| fs::create_dir_all(sandboxes.join(number.to_string())).unwrap());
    symlink(&precious, sandboxes.join("7/link")).unwrap();
    File::open(sandboxes.join("7")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    let rig = Rig::within(directory, "");
    rig.run(shell("job", Production, ""));
    rig.node.shut_down().unwrap();
    assert_eq!(fs::read_dir(&sandboxes).unwrap().count(), MOST_FINISHED);
    assert!(!sandboxes.join("7").exists() && precious.join("data").exists());
}

#[test]
fn a_link_in_place_of_a_directory_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    symlink(directory.path(), directory.path().join("sandboxes")).unwrap();
    let error = Node::start(options(directory.path(), ""), Box::new(drop)).err().unwrap();
    assert!(error.to_string().contains("sandboxes: it is a link"), "{error}");
}
