use super::*;
use crate::cluster::framework::testing::at;
use crate::mesos::AgentId;
use crate::mesos::executor::Kill;

fn fresh() -> NodeManager {
    NodeManager::new(at(0.0), FrameworkId::new("F"), ExecutorId::new("node"), 1)
}

fn outputs(manager: &mut NodeManager) -> Vec<String> {
    let brief = |output| match output {
        Output::Call(Request { call: Call::Update(update), .. }) => {
            let status = update.status;
            assert!(status.uuid.is_some() && status.source == Some(Source::Executor));
            format!("{} {}", status.task_id, status.state)
        }
        Output::Call(Request { call: Call::Message { data }, .. }) => {
            String::from_utf8(data.0).unwrap()
        }
        Output::Call(Request { call: Call::Subscribe(_), .. }) => "subscribe".into(),
        Output::Call(other) => panic!("{other:?}"),
        Output::Start { task, command } => format!("start {task}: {command}"),
        Output::Terminate { task } => format!("terminate {task}"),
        Output::Kill { task } => format!("kill {task}"),
        Output::Exit(result) => format!("exit {result:?}"),
    };
    std::iter::from_fn(|| manager.poll_output()).map(brief).collect()
}

fn give(manager: &mut NodeManager, input: Input) -> Vec<String> {
    manager.handle(at(0.0), input);
    outputs(manager)
}

fn after(manager: &mut NodeManager, seconds: f64) -> Vec<String> {
    manager.handle_timeout(at(seconds));
    outputs(manager)
}

fn launch(task: &str, data: Option<&[u8]>) -> Input {
    let bare = TaskInfo::new(TaskId::new(task), AgentId::new("a"), Vec::new());
    let task = Box::new(TaskInfo { data: data.map(|bytes| Blob(bytes.into())), ..bare });
    Input::Event(Event::Launch { task })
}

fn exited(exit: Exit) -> Input {
    Input::Exited { task: TaskId::new("c"), exit }
}

fn kill(task: &str) -> Input {
    Input::Event(Event::Kill(Kill { task_id: TaskId::new(task), kill_policy: None }))
}

/// With its first task, and the container `c`.
fn working() -> NodeManager {
    let mut manager = fresh();
    assert_eq!(outputs(&mut manager), ["subscribe"]);
    assert_eq!(give(&mut manager, Input::Event(Event::Subscribed(Box::default()))), ["heartbeat"]);
    assert_eq!(give(&mut manager, launch("node", None)), ["node TASK_RUNNING"]);
    assert_eq!(give(&mut manager, launch("c", Some(b"true"))), ["start c: true", "c TASK_RUNNING"]);
    manager
}

#[test]
fn y11_a_placeholder_ends_when_and_as_its_container_does() {
    for (exit, update) in [
        (Exit::Code(0), "c TASK_FINISHED"),
        (Exit::Code(3), "c TASK_FAILED"),
        (Exit::Signal(9), "c TASK_FAILED"),
        (Exit::NotStarted("no sh".into()), "c TASK_FAILED"),
    ] {
        let mut manager = working();
        assert_eq!(after(&mut manager, 3600.0), ["heartbeat"]);
        (0..2).for_each(|_| manager.handle(at(3600.0), exited(exit.clone())));
        let mut updates = after(&mut manager, 3600.5);
        updates.retain(|output| output != "heartbeat");
        assert_eq!(updates, [update]);
    }
}

#[test]
fn a_signal_that_reaches_the_container_first_is_not_its_failure() {
    let mut manager = working();
    assert!(give(&mut manager, exited(Exit::Signal(15))).is_empty());
    assert_eq!(give(&mut manager, Input::Stop), ["c TASK_KILLED", "node TASK_KILLED"]);
    assert!(after(&mut manager, 1.0).is_empty());
}

#[test]
fn a_repeated_or_unreadable_launch_starts_nothing() {
    let mut manager = working();
    assert!(give(&mut manager, launch("c", Some(b"true"))).is_empty());
    assert_eq!(give(&mut manager, launch("d", Some(b"\xff"))), ["d TASK_FAILED"]);
    assert_eq!(give(&mut manager, launch("e", None)), ["e TASK_FAILED"]);
}

#[test]
fn a_kill_escalates_and_never_reads_as_success() {
    let mut manager = working();
    assert_eq!(give(&mut manager, kill("c")), ["terminate c"]);
    assert!(give(&mut manager, kill("c")).is_empty());
    assert_eq!(after(&mut manager, 2.0), ["heartbeat", "kill c"]);
    assert_eq!(give(&mut manager, exited(Exit::Code(0))), ["c TASK_KILLED"]);
}

#[test]
fn told_to_stop_it_ends_its_containers_and_exits_once_acknowledged() {
    for order in [Input::Event(Event::Shutdown), kill("node"), Input::Stop] {
        let mut manager = working();
        assert_eq!(give(&mut manager, order), ["terminate c"]);
        assert_eq!(give(&mut manager, launch("d", Some(b"true"))), ["d TASK_KILLED"]);
        let updates = give(&mut manager, exited(Exit::Signal(15)));
        assert_eq!(updates, ["c TASK_KILLED", "node TASK_KILLED"]);
        let acknowledge =
            |uuid| Input::Event(Event::Acknowledged { task_id: TaskId::new("c"), uuid });
        let pending = manager.unacknowledged.clone().into_iter();
        let answers: Vec<_> = pending.map(|uuid| give(&mut manager, acknowledge(uuid))).collect();
        assert_eq!(answers, [vec![], vec![], vec![], vec![], vec!["exit Ok(())"]]);
    }
}

#[test]
fn with_its_stream_broken_it_leaves_no_container_behind() {
    let mut manager = working();
    assert_eq!(give(&mut manager, Input::Broken("reset".into())), ["terminate c"]);
    assert_eq!(after(&mut manager, 2.0), ["kill c"]);
    assert_eq!(after(&mut manager, 4.0), ["kill c", r#"exit Err("lost the agent: reset")"#]);
    assert_eq!(manager.next_deadline(), None);
}

#[test]
fn it_does_not_wait_for_ever_to_subscribe() {
    let exit = r#"exit Err("lost the agent: it did not answer")"#;
    assert_eq!(after(&mut fresh(), 10.0), ["subscribe", exit]);
}
