//! `--listen`

use std::io::{Read, Write};
use std::net::TcpListener;

use serde_json::Value;

use super::support::{LISTEN, PATIENCE, address_of, connect, exchange, get, until};
use crate::rig::{Sandbox, Workload};
use crate::scene::{LADDER, Scene, outcome, tell};

pub(super) fn readiness_follows_the_executors_and_bad_clients_harm_nobody() {
    let scene = Scene::new(Sandbox::new(), LADDER);
    scene.sandbox.remove("prod/web");
    let sidecar = scene.launch(&LISTEN).start();
    let address = address_of(&sidecar);
    until(&sidecar, "a first sample", || get(address, "/status").0 == 200);
    assert_eq!(get(address, "/readyz"), (503, "no executor is watched\n".into()));
    scene.sandbox.start("prod/web", Workload::Sleep);
    scene.sandbox.start("batch/job", Workload::DutyCycle { busy_ms: 2, sleep_ms: 8 });
    until(&sidecar, "readiness", || get(address, "/readyz").0 == 200);

    for (head, code) in [
        ("POST /status HTTP/1.1\r\nContent-Length: 99999999999", 405),
        ("DELETE /metrics HTTP/1.0", 405),
        ("GET /pause HTTP/1.0", 404),
        ("GET /status HTTP/1.1\r\nHost: rebound.example", 403),
        ("\u{1}rubbish", 400),
        (&format!("GET / HTTP/1.1\r\nCookie: {}", "x".repeat(40_000)), 431),
    ] {
        assert_eq!(exchange(connect(address), head).0, code, "{head:.40}");
    }
    assert_eq!(exchange(connect(address), "HEAD /metrics HTTP/1.0"), (200, String::new()));

    let before = sidecar.descriptors();
    let stall = |_| {
        let mut stream = connect(address);
        stream.write_all(b"GET /metrics HT").map(|()| stream).unwrap()
    };
    let mut stalled: Vec<_> = (0..300).map(stall).collect();
    until(&sidecar, "health among stalled clients", || get(address, "/healthz").0 == 200);
    assert!(sidecar.descriptors() < before + 100, "{} from {before}", sidecar.descriptors());
    assert_eq!(stalled[0].read(&mut [0]).unwrap_or(0), 0, "the oldest is closed");
    scene.set_harm(true);
    outcome(&sidecar, "throttle", "done");

    let status = || serde_json::from_str::<Value>(&get(address, "/status").1).unwrap();
    until(&sidecar, "the limits", || status()["limits"] == tell(&sidecar, &["status"])["limits"]);
    // Most samples have no figure, and the last one stands in.
    until(&sidecar, "the figure", || status()["executors"].to_string().contains("\"latency\":9.0"));

    ["prod/web", "batch/job"].into_iter().for_each(|name| scene.sandbox.remove(name));
    until(&sidecar, "the end of readiness", || get(address, "/readyz").0 == 503);
    assert!(sidecar.stop().success(), "{}", sidecar.transcript());
}

pub(super) fn what_cannot_be_opened_stops_the_start() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let scene = Scene::new(Sandbox::new(), LADDER);
    let fails = |arguments: &[&str], code, cause: &str| {
        let sidecar = scene.launch(arguments).start();
        assert_eq!(sidecar.wait_for_exit(PATIENCE).code(), Some(code), "{}", sidecar.transcript());
        assert!(sidecar.stderr().contains(cause), "{}", sidecar.transcript());
    };
    fails(
        &["--listen", &address],
        1,
        &format!("cannot listen on {address}: Address already in use"),
    );
    scene.write_config(&format!(
        "{LADDER}[[sink]]\nname = 'db'\ntype = 'influx'\nurl = 'http://{address}'\nuser = 'me'\npassword_variable = 'NOT_SET'"
    ));
    fails(&[], 2, "sink db: the environment variable NOT_SET: it is not set");
}
