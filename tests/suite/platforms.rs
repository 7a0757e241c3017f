//! The flags of the platforms. None of these runs gets as far as a connection.

use crate::command::{binary, run};

/// Nothing can listen on port 0.
const NOWHERE: &str = "--mesos=http://127.0.0.1:0";

/// The message of a run that is refused as bad usage, with nothing in its environment but `variables`.
#[track_caller]
fn refusal(arguments: &[&str], variables: &[(&str, &str)]) -> String {
    let state = tempfile::tempdir().unwrap();
    let mut command = binary(&["run", "--duration=1s", "--state-dir"]);
    command.arg(state.path()).args(arguments).env_clear().envs(variables.iter().copied());
    let output = command.output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(2), "{arguments:?}: {stderr}");
    stderr
}

#[test]
fn flags_that_do_not_go_together_are_refused() {
    for (arguments, words) in [
        (&[NOWHERE, "--kubernetes"][..], "cannot be used with"),
        (&["--kubeconfig=file"], "--kubernetes"),
        (&["--mesos-login=file"], "--mesos <URL>"),
        (&["--cgroup-root=kubepods", "--production=a"], "--kubernetes"),
        (&[NOWHERE, "--cgroup-root=a/../.."], "cannot be part of"),
        (&[NOWHERE, "--cgroup-root=/sys/fs/cgroup/mesos"], "without the mount point"),
        (&[NOWHERE, "--revocable=batch/*"], "only the orchestrator says who is revocable"),
        (&[NOWHERE, "--mesos-ca=ca.pem"], "write https://"),
        (&[NOWHERE, "--mesos-login=no-such-file"], "no-such-file: cannot read it"),
        (&["--mesos=127.0.0.1:0"], "--mesos: the address must be"),
    ] {
        let message = refusal(arguments, &[]);
        assert!(message.contains(words), "{arguments:?}: {message}");
    }
}

#[test]
fn a_bad_login_is_refused_without_being_shown() {
    let in_address = refusal(&["--mesos=http://ops:hunter2@127.0.0.1:0"], &[]);
    let in_variable = refusal(&[NOWHERE], &[("SLACKWATER_MESOS_LOGIN", "hunter2")]);
    assert!(in_variable.contains("SLACKWATER_MESOS_LOGIN: it must hold one line, NAME:SECRET"));
    assert!(!(in_address + &in_variable).contains("hunter2"));
}

#[test]
fn enforcing_from_a_private_cgroup_namespace_is_refused() {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().to_str().unwrap();
    std::fs::create_dir(root.path().join("self")).unwrap();
    let mount = format!("1 0 0:1 /../.. {path} rw - cgroup2 cgroup2 rw\n");
    std::fs::write(root.path().join("self/mountinfo"), mount).unwrap();
    let proc = format!("--set=source.proc={path}");
    let run = run(&["run", NOWHERE, "--enforce", "--duration=1s", "--state-dir", path, &proc], "");
    assert!(run.code == Some(1) && run.stderr.contains("private cgroup namespace"), "{run:?}");
}

#[cfg(feature = "kubernetes")]
#[test]
fn a_node_needs_a_name_that_selects_only_it() {
    assert!(refusal(&["--kubernetes"], &[]).contains("give --node-name, or set NODE_NAME"));
    for name in ["", "a,spec.nodeName=b", "Node", ".."] {
        assert!(
            refusal(&["--kubernetes"], &[("NODE_NAME", name)]).contains("is not a node's name")
        );
    }
    let hasty = refusal(&["--kubernetes", "--node-name=a", "--publish-every=0s"], &[]);
    assert!(hasty.contains("from 100ms to 1h"));
}

#[cfg(feature = "kubernetes")]
#[test]
fn no_kubeconfig_is_used_unless_it_is_named_and_a_bad_one_is_not_quoted() {
    use std::fs;

    let home = tempfile::tempdir().unwrap();
    let file = home.path().join(".kube/config");
    fs::create_dir(file.parent().unwrap()).unwrap();
    let (home, path) = (home.path().to_str().unwrap(), file.to_str().unwrap());
    let variables = [("NODE_NAME", "a"), ("HOME", home), ("KUBECONFIG", path)];
    let named = || refusal(&["--kubernetes", "--kubeconfig", path], &variables);
    assert!(named().contains("No such file"));

    let config =
        "current-context: c\ncontexts: [{name: c, context: {cluster: c}}]\nclusters:\n- name: c\n";
    fs::write(&file, format!("{config}  cluster: {{server: 'http://127.0.0.1:0'}}")).unwrap();
    assert!(refusal(&["--kubernetes"], &variables).contains("outside a pod, give --kubeconfig"));
    fs::write(&file, format!("{config}  cluster: {{}}")).unwrap();
    assert!(named().contains("cluster url is missing"));
    fs::write(&file, "kind: Config\nusers: [{token: hunter2").unwrap();
    let message = named();
    assert!(
        message.contains("not a valid kubeconfig at line 2") && !message.contains("hunter2"),
        "{message}"
    );
}

#[cfg(feature = "kubernetes")]
#[test]
fn a_fleet_needs_a_namespace_and_takes_no_other_policy() {
    for name in ["", "a/b", "a.b", "Fleet"] {
        let message = refusal(&["--kubernetes", "--node-name=a", "--fleet", name], &[]);
        assert!(message.contains("a namespace has only lower-case letters"), "{message}");
    }
    let both = refusal(&["--kubernetes", "--fleet=a", "--config=default"], &[]);
    assert!(both.contains("cannot be used with"), "{both}");
    assert!(refusal(&["--fleet=a"], &[]).contains("--kubernetes"));
}
