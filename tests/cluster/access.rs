//! Who may reach the cluster, and what each principal may do.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::rig::wire::{call, id, reserved_cpus, task, text, with};
use crate::rig::{Api, Events, Running, SCHEDULER, Scheduler, Site};

const LINK: &str = "/slackwater/link";
const EXECUTOR: &str = "/api/v1/executor";
const PERMISSIONS: [&str; 5] = ["read", "schedule", "reserve", "operate", "agent"];

/// One principal for each permission, named after it, and `tenant`, which is held to a role.
fn credentials(site: &Site) -> String {
    let entry = |name, rest: &str| {
        format!("[[principal]]\nname = '{name}'\nsecret = '{name}-secret'\n{rest}\n")
    };
    let single = PERMISSIONS.map(|name| entry(name, &format!("may = ['{name}']"))).concat();
    let tenant =
        "may = ['schedule', 'reserve', 'operate']\nroles = ['web']\nusers = ['daemon', 'root']";
    site.write("credentials.toml", &(single + &entry("tenant", tenant)))
}

fn login(api: &Api, name: &str) -> Api {
    api.login(&format!("{name}:{name}-secret"))
}

#[test]
fn an_address_beyond_loopback_without_credentials_is_refused_before_binding() {
    let site = Site::new();
    // With the port taken, an attempt to bind would fail with status 1, and never listen.
    let taken = TcpListener::bind((site.ip, 0)).unwrap();
    let own = taken.local_addr().unwrap();
    let everywhere = format!("0.0.0.0:{}", own.port());
    for command in [&["cluster"][..], &["master"], &["agent", "--master", &own.to_string()]] {
        let refused =
            site.slackwater(&[command, &["--listen", &everywhere, "--work-dir", "work"]].concat());
        assert_eq!(refused.exit_code(), Some(2));
        assert!(refused.stderr().contains("give --credentials"));
        assert!(!site.path().join("work").exists());
    }
}

#[test]
fn a_foreign_host_header_is_refused_on_loopback() {
    let site = Site::new();
    let cluster = site.cluster(&[]);
    for api in [&*cluster, &cluster.agents[0]] {
        let status = |host| api.request("GET", "/state").header("Host", host).status();
        assert_eq!(["rebound.example", "localhost.example:5050"].map(status), [403, 403]);
        assert_eq!(["localhost:5050", "agent-1.localhost"].map(status), [200, 200]);
    }
    assert_eq!(
        Scheduler::subscription(&cluster, json!({})).header("Host", "rebound.example").status(),
        403
    );
}

/// Neither root, nor the user of any server or task.
const STRANGER: u32 = 54_321;
const NOBODY: u32 = 65_534;

/// The status that a process of `user` gets. It does not wait for the end of a stream.
fn status_for(site: &Site, user: u32, api: &Api, path: &str, body: Option<&Value>) -> u16 {
    const CLIENT: &str = "import http.client, sys
host, port, path, *body = sys.argv[1:]
server = http.client.HTTPConnection(host, int(port))
server.request('POST' if body else 'GET', path, ''.join(body), {'Content-Type': 'application/json'})
print(server.getresponse().status)";
    let mut client = site.command("setpriv");
    client.args([format!("--reuid={user}"), format!("--regid={user}")]);
    client.args(["--clear-groups", "/usr/bin/python3", "-c", CLIENT]);
    client.args([&api.address.ip().to_string(), &api.address.port().to_string(), path]);
    let client = site.start(client.args(body.map(Value::to_string)));
    assert_eq!(client.exit_code(), Some(0));
    client.stdout().trim().parse().unwrap()
}

#[test]
fn without_credentials_only_root_and_the_servers_own_user_are_served() {
    for (site, of_nobody) in [(Site::new(), false), (Site::unprivileged(), true)] {
        let cluster = site.cluster(&[]);
        let (master, agent) = (&*cluster, &cluster.agents[0]);
        let subscribe = call("SUBSCRIBE", json!({"framework_info": {"name": "n", "user": ""}}));
        let kill = call("KILL_CONTAINER", json!({"container_id": id("none")}));
        for (api, path, body, served) in [
            (master, SCHEDULER, Some(subscribe), 200),
            (master, "/api/v1", Some(call("GET_STATE", Value::Null)), 200),
            (master, LINK, Some(json!({})), 400),
            (master, "/state", None, 200),
            (agent, "/api/v1", Some(kill), 404),
            (agent, "/state", None, 200),
        ] {
            let found =
                [0, NOBODY, STRANGER].map(|it| status_for(&site, it, api, path, body.as_ref()));
            assert_eq!(found, [served, if of_nobody { served } else { 403 }, 403], "{path}");
        }
        assert_eq!(status_for(&site, STRANGER, master, "/health", None), 200);
    }
}

#[test]
fn with_credentials_any_user_is_asked_for_them() {
    let site = Site::new();
    let master = site.master(&["--credentials", &credentials(&site)]);
    assert_eq!(status_for(&site, STRANGER, &master, "/state", None), 401);
}

#[test]
fn without_credentials_an_executors_user_speaks_for_that_executor_alone() {
    let site = Site::new();
    let cluster = site.cluster(&["--allow-user", "daemon"]);
    let (agent, mut scheduler) = (&cluster.agents[0], Scheduler::subscribe(&cluster, json!({})));
    for (count, user) in [(1.0, "nobody"), (2.0, "daemon")] {
        let offer = scheduler.offer();
        let command = json!({"value": Running::command("sleep 600"), "user": user});
        let executor =
            json!({"command": null, "executor": {"executor_id": id(user), "command": command}});
        scheduler.launch(&offer, with(task(&offer, user, ""), executor));
        agent.await_metric("slave/executors_running", count);
        Running::find(agent, user);
    }
    let subscribe = |user, executor| {
        let ids = json!({"framework_id": id(&scheduler.id), "executor_id": id(executor)});
        status_for(&site, user, agent, EXECUTOR, Some(&with(call("SUBSCRIBE", json!({})), ids)))
    };
    assert_eq!(subscribe(STRANGER, "nobody"), 403);
    assert_eq!([subscribe(NOBODY, "daemon"), subscribe(NOBODY, "none")], [403; 2]);
    assert_eq!(status_for(&site, NOBODY, agent, "/state", None), 403);
    assert_eq!(subscribe(NOBODY, "nobody"), 200);
}

#[test]
fn with_credentials_only_health_and_version_answer_a_stranger() {
    let site = Site::new();
    let cluster = site.cluster(&["--credentials", &credentials(&site)]);
    let of_master = ["/slaves", "/frameworks", "/tasks", SCHEDULER, LINK];
    let of_agent = ["/containers", "/monitor/statistics"];
    for (api, own) in [(&*cluster, &of_master[..]), (&cluster.agents[0], &of_agent)] {
        for path in own.iter().chain(&["/state", "/metrics/snapshot", "/api/v1"]) {
            for caller in [api.clone(), api.login("read:agent-secret"), api.login("read:")] {
                let refusal = caller.request("GET", path).send().expect(401);
                assert!(refusal.header("WWW-Authenticate").unwrap().starts_with("Basic realm="));
            }
        }
        assert_eq!(["/health", "/version"].map(|path| api.request("GET", path).status()), [200; 2]);
    }
    assert!(!cluster.program.stderr().contains("-secret"));
}

#[test]
fn each_permission_opens_its_own_routes_and_no_others() {
    let site = Site::new();
    let cluster = site.cluster(&["--credentials", &credentials(&site)]);
    let (master, agent) = (&*cluster, &cluster.agents[0]);
    login(master, "read").await_metric("master/slaves_active", 1.0);
    let agent_id = id(text(&login(agent, "read").get("/state")["id"]));
    let mut cpus = reserved_cpus("web", 1.0);
    cpus["reservations"][0]["principal"] = json!("reserve");
    let reservation = json!({"agent_id": agent_id, "resources": [cpus]});
    let subscribe = call("SUBSCRIBE", json!({"framework_info": {"name": "n", "user": ""}}));
    let weights = json!({"weight_infos": [{"role": "web", "weight": 2}]});
    let v1 = |kind, payload| ("/api/v1", Some(call(kind, payload)));
    for (needed, api, (path, body), success) in [
        ("read", master, ("/state", None), 200),
        ("read", master, v1("GET_STATE", Value::Null), 200),
        ("read", master, v1("SUBSCRIBE", Value::Null), 200),
        ("read", agent, ("/containers", None), 200),
        ("read", agent, v1("GET_STATE", Value::Null), 200),
        ("schedule", master, (SCHEDULER, Some(subscribe)), 200),
        ("reserve", master, v1("RESERVE_RESOURCES", reservation.clone()), 202),
        ("reserve", master, v1("UNRESERVE_RESOURCES", reservation), 202),
        ("operate", master, v1("UPDATE_WEIGHTS", weights), 200),
        ("operate", master, v1("UPDATE_MAINTENANCE_SCHEDULE", json!({"schedule": {}})), 200),
        ("operate", agent, v1("KILL_CONTAINER", json!({"container_id": id("none")})), 404),
        ("agent", master, (LINK, Some(json!({}))), 400),
    ] {
        for name in PERMISSIONS {
            let caller = login(api, name);
            let request =
                body.as_ref().map_or(caller.request("GET", path), |body| caller.post(path, body));
            let expected = if name == needed { success } else { 403 };
            assert_eq!(request.status(), expected, "{name} at {path} with {body:?}");
        }
    }
}

#[test]
fn a_principal_is_held_to_its_roles_and_to_its_own_frameworks() {
    let site = Site::new();
    let master = site.master(&["--credentials", &credentials(&site)]);
    let (tenant, rival) = (login(&master, "tenant"), login(&master, "schedule"));
    assert!(
        Scheduler::refusal(&tenant, json!({"role": "webs"}))
            .contains("may not use the role 'webs'")
    );
    let weigh = |role| {
        tenant.call("UPDATE_WEIGHTS", json!({"weight_infos": [{"role": role, "weight": 2}]})).status
    };
    assert_eq!(["web", "db"].map(weigh), [200, 403]);
    let foreign = Scheduler::subscribe(&rival, json!({"role": "db"}));
    tenant.call("TEARDOWN", json!({"framework_id": id(&foreign.id)})).expect(403);

    let own = Scheduler::subscribe(&tenant, json!({"role": "web/front"}));
    assert_eq!(Scheduler::subscription(&rival, json!({"principal": "tenant"})).status(), 400);
    assert!(Scheduler::refusal(&rival, own.info.clone()).contains("principal"));
    let teardown = json!({"type": "TEARDOWN", "framework_id": id(&own.id)});
    assert_eq!(
        rival.post(SCHEDULER, &teardown).header("Mesos-Stream-Id", &own.events.stream_id).status(),
        403
    );
    own.call("REVIVE", Value::Null);
}

#[test]
fn a_principal_runs_tasks_as_its_own_users_but_never_as_root() {
    let site = Site::new();
    let cluster = site.cluster(&["--credentials", &credentials(&site)]);
    let mut scheduler = Scheduler::subscribe(&login(&cluster, "tenant"), json!({"role": "web"}));
    for (user, state, reason) in [
        ("daemon", "TASK_FINISHED", Value::Null),
        ("bin", "TASK_ERROR", json!("REASON_TASK_UNAUTHORIZED")),
        ("root", "TASK_FAILED", json!("REASON_CONTAINER_LAUNCH_FAILED")),
    ] {
        let offer = scheduler.offer_of_cpus(2.0);
        let mut check = task(&offer, user, &format!("test $(id -un) = {user}"));
        check["command"]["user"] = json!(user);
        scheduler.launch(&offer, check);
        assert_eq!(scheduler.await_state(user, state)["reason"], reason);
    }
}

#[test]
fn an_agent_joins_only_with_a_login_that_may() {
    let site = Site::new();
    let master = site.master(&["--credentials", &credentials(&site)]);
    let [wrong, reader, right] =
        [("wrong", "agent:guess"), ("reader", "read:read-secret"), ("right", "agent:agent-secret")]
            .map(|(file, pair)| site.write(file, pair));
    for (flags, cause) in
        [(&[][..], "401"), (&["--login", &wrong], "401"), (&["--login", &reader], "403")]
    {
        let refused = site.agent(&master, flags);
        assert_eq!(refused.program.exit_code(), Some(1));
        assert!(refused.program.stderr().contains(&format!("refuses this agent: {cause}")));
    }
    assert_eq!(login(&master, "read").get("/slaves")["slaves"], json!([]));
    let _agent = site.agent(&master, &["--login", &right]);
    login(&master, "read").await_metric("master/slaves_active", 1.0);
}

#[test]
fn an_executor_speaks_only_for_itself_and_only_with_its_token() {
    let site = Site::new();
    let cluster = site.cluster(&["--credentials", &credentials(&site)]);
    let (agent, reader) = (&cluster.agents[0], login(&cluster.agents[0], "read"));
    let mut scheduler = Scheduler::subscribe(&login(&cluster, "schedule"), json!({}));
    let command = Running::command("echo $MESOS_EXECUTOR_AUTHENTICATION_TOKEN >token; sleep 600");
    let [own, other] = ["own", "other"].map(|name| {
        let offer = scheduler.offer();
        let executor = json!({"executor_id": id(name), "command": {"value": command}});
        scheduler.launch(
            &offer,
            with(task(&offer, name, ""), json!({"command": null, "executor": executor})),
        );
        reader.await_metric("slave/executors_running", if name == "own" { 1.0 } else { 2.0 });
        format!("Bearer {}", Running::find(&reader, name).line("token"))
    });
    let ids = json!({"framework_id": id(&scheduler.id), "executor_id": id("own")});
    let subscribe = with(call("SUBSCRIBE", json!({})), ids);
    let with_token = |token: &str| agent.post(EXECUTOR, &subscribe).header("Authorization", token);
    assert_eq!(agent.post(EXECUTOR, &subscribe).status(), 401);
    assert_eq!(login(agent, "operate").post(EXECUTOR, &subscribe).status(), 401);
    assert_eq!([with_token("Bearer guess").status(), with_token(&other).status()], [401, 403]);
    assert_eq!(Events::open(&with_token(&own)).next("LAUNCH")["task"]["task_id"], id("own"));
    assert_eq!(agent.request("GET", "/state").header("Authorization", &own).status(), 401);
}
