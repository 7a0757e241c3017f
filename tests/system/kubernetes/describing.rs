//! Pods that name their own figure and target.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};

use super::node::{BURSTABLE, GUARANTEED, Node, await_server, revocable};
use super::server::Server;
use crate::mesos::harm::{SOON, events, logged, outcome, presence};
use crate::rig::Signal;
use crate::scene::{assert_replays_equal, let_samples_pass};

/// An HTTP server on loopback, which gives the same answer to every request.
struct Exporter {
    port: u16,
    answer: Arc<Mutex<String>>,
    requests: Arc<AtomicUsize>,
}

impl Exporter {
    fn start(answer: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let exporter =
            Self { port, answer: Arc::new(Mutex::new(answer.into())), requests: Arc::default() };
        let (answer, requests) = (exporter.answer.clone(), exporter.requests.clone());
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                requests.fetch_add(1, Ordering::Relaxed);
                BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
                let _ = write!(stream, "HTTP/1.0 {}", answer.lock().unwrap());
            }
        });
        exporter
    }

    fn requests(&self) -> usize {
        self.requests.load(Ordering::Relaxed)
    }
}

pub(super) fn the_default_policy_reads_pods_figures_and_can_be_told_not_to(server: &Server) {
    let (node, exporter) =
        (Node::new(server, "defaulted"), Exporter::start("200 OK\r\n\r\nsold 5\n"));
    let shop = node.run(server, "shop", GUARANTEED, |pod| {
        pod["metadata"]["annotations"] = json!({
            "slackwater/figure-port": exporter.port.to_string(),
            "slackwater/figure-metric": "sold",
            "slackwater/figure-at-least": "10",
        });
    });
    server.ask(&format!("PATCH {}/status", shop.path), &json!({"status": {"podIP": "127.0.0.1"}}));
    let write = |pods: &str| {
        let policy = format!("{}\n[pods]\n{pods}", include_str!("../../../config/default.toml"));
        std::fs::write(node.harm.path("policy.toml"), policy).unwrap();
    };
    write("");
    let recording = node.harm.path("recording");
    let sidecar = node.start(&["--record", &recording]);
    logged(&sidecar, "pods.networks does not allow its address");
    assert_eq!(exporter.requests(), 0);
    write("networks = ['127.0.0.1/32']");
    sidecar.signal(Signal::SIGHUP);
    let harm = sidecar.wait_for(|it| it["detector"] == "pod_target", SOON);
    assert_eq!(harm["value"], 2.0);
    write("figures = false");
    sidecar.signal(Signal::SIGHUP);
    logged(&sidecar, "does not have pods.figures = true");
    assert_replays_equal(&sidecar, &recording);
}

pub(super) fn a_pods_own_target_is_defended_and_nothing_else_is_fetched(server: &Server) {
    let node = Node::new(server, "described");
    let [own, other] = [(); 2].map(|()| Exporter::start("200 OK\r\n\r\ndelay 0.01\n"));
    let elsewhere = format!("127.0.0.1:{}", other.port);
    let redirecting =
        Exporter::start(&format!("302 Found\r\nLocation: http://{elsewhere}/\r\n\r\n"));
    let run = |name: &str, port: u16, path: &str, is_on_host: bool| {
        let pod = node.run(server, name, GUARANTEED, |pod| {
            pod["spec"]["hostNetwork"] = is_on_host.into();
            pod["metadata"]["annotations"] = json!({
                "slackwater/budget": "0.1",
                "slackwater/figure-port": port.to_string(),
                "slackwater/figure-path": path,
                "slackwater/figure-metric": "delay",
                "slackwater/figure-at-most": "0.05",
            });
        });
        server
            .ask(&format!("PATCH {}/status", pod.path), &json!({"status": {"podIP": "127.0.0.1"}}));
        pod
    };
    let shop = run("shop", own.port, "/metrics", false);
    run("redirects", redirecting.port, "/metrics", false);
    run("on-host", other.port, "/metrics", true);
    run("odd-path", own.port, &format!("@{elsewhere}/"), false);
    node.run(server, "job", BURSTABLE, revocable);
    let recording = node.harm.path("recording");
    let settings = [
        "pods.figures=true",
        "pods.networks=['127.0.0.1/32']",
        "ladder.inputs=['slow','pod_target']",
    ];
    let arguments = settings.into_iter().flat_map(|it| ["--set", it]);
    let sidecar =
        node.start(&Vec::from_iter(arguments.chain(["--enforce", "--record", &recording])));
    sidecar.eventually("two good values", SOON, || own.requests() >= 2);
    assert!(events(&sidecar, "contention").is_empty());
    *own.answer.lock().unwrap() = "200 OK\r\n\r\ndelay 0.2\n".into();
    outcome(&sidecar, "throttle done", "job", "");
    let harm = events(&sidecar, "contention").remove(0);
    assert_eq!(
        (&harm["victim"]["executor_id"], &harm["signal"]),
        (&json!("shop"), &json!("pod_figure"))
    );

    for (reason, pod, words) in [
        ("BadAnnotation", "on-host", "hostNetwork"),
        ("BadAnnotation", "odd-path", "slackwater/figure-path is"),
        ("FigureUnreadable", "redirects", "302"),
    ] {
        logged(&sidecar, words);
        let is_it = |it: &Value| {
            it["involvedObject"]["name"] == pod && it["message"].as_str().unwrap().contains(words)
        };
        await_server(&sidecar, words, || node.events(server, reason).iter().any(is_it));
    }
    // Its address may be another pod's by the next read, whatever the API server still says.
    node.sandbox.remove(&shop.place);
    presence(&sidecar, "departure", "shop", "production");
    let_samples_pass(&sidecar, 2);
    let (before, clock) = (own.requests(), redirecting.requests());
    sidecar.eventually("two more rounds", SOON, || redirecting.requests() >= clock + 2);
    assert_eq!((own.requests(), other.requests()), (before, 0));
    assert_replays_equal(&sidecar, &recording);
    assert!(std::fs::read_to_string(&recording).unwrap().contains(r#""budget":0.1"#));
}
