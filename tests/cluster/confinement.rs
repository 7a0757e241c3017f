//! Whom a task runs as where no credentials are set, and where its ids can lead.

use std::fs;

use serde_json::{Value, json};

use crate::rig::wire::{id, task, text, with};
use crate::rig::{Api, Scheduler, Site};

/// Whether a framework of `user` can run a task as that user, or the cause if it cannot.
fn run_as(master: &Api, user: &str) -> Result<(), String> {
    let mut scheduler = Scheduler::subscribe(master, json!({"user": user}));
    let name = if user.is_empty() { "nobody" } else { user };
    scheduler
        .submit("whoami", &format!("test \"$(id -un) $(id -G)\" = \"{name} $(id -G {name})\""));
    let first = scheduler.status("whoami");
    scheduler.acknowledge(&first);
    if first["reason"] == "REASON_CONTAINER_LAUNCH_FAILED" {
        return Err(text(&first["message"]).into());
    }
    scheduler.await_state("whoami", "TASK_FINISHED");
    Ok(())
}

#[test]
fn a_root_agent_runs_tasks_only_as_nobody_and_listed_users() {
    let site = Site::new();
    let cluster = site.cluster(&["--allow-user", "daemon"]);
    for user in ["", "nobody", "daemon"] {
        assert_eq!(run_as(&cluster, user), Ok(()));
    }
    for (user, cause) in
        [("root", "--allow-root"), ("bin", "--allow-user bin"), ("ghost", "no user")]
    {
        assert!(run_as(&cluster, user).unwrap_err().contains(cause), "{user}");
    }
}

#[test]
fn allowing_root_allows_no_other_user() {
    let site = Site::new();
    let cluster = site.cluster(&["--allow-root"]);
    assert_eq!(run_as(&cluster, "root"), Ok(()));
    assert!(run_as(&cluster, "daemon").unwrap_err().contains("--allow-user daemon"));
}

#[test]
fn an_unprivileged_agent_runs_tasks_only_as_itself() {
    let site = Site::unprivileged();
    let cluster = site.cluster(&["--allow-root"]);
    assert_eq!(run_as(&cluster, "nobody"), Ok(()));
    assert!(run_as(&cluster, "root").unwrap_err().contains("is not root"));
}

#[test]
fn ids_with_path_characters_are_refused_and_others_never_name_a_directory() {
    let site = Site::new();
    let cluster = site.cluster(&[]);
    let mut scheduler = Scheduler::subscribe(&cluster, json!({}));
    for bad in ["..", ".", "../up", "back\\slash", "line\nfeed", "nul\0", &"x".repeat(256)] {
        assert!(Scheduler::refusal(&cluster, json!({"id": id(bad)})).contains("id"), "{bad:?}");
        let executor = json!({"executor_id": id(bad), "command": {"value": "true"}});
        for (name, change) in
            [(bad, json!({})), ("fine", json!({"command": Value::Null, "executor": executor}))]
        {
            let offer = scheduler.offer();
            scheduler.launch(&offer, with(task(&offer, name, "true"), change));
            assert_eq!(scheduler.await_state(name, "TASK_ERROR")["reason"], "REASON_TASK_INVALID");
        }
    }
    let odd = scheduler.run(&cluster.agents[0], "-rf ..%2f$(id) *", "sleep 600");
    let sandboxes = site.path().join("cluster/agent-1/sandboxes");
    let made: Vec<_> = fs::read_dir(&sandboxes).unwrap().map(|it| it.unwrap().path()).collect();
    assert_eq!(made, [sandboxes.join(odd.container)]);
}
