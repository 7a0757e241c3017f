//! Figures from an endpoint that wants a token, and figures that fail.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

use super::support::{until, write_secret};
use crate::scene::{Scene, arrival, tell};

pub(super) fn a_figures_token_is_read_again_once_it_is_refused() {
    let (scene, _) = Scene::with_job();
    let service = TcpListener::bind("127.0.0.1:0").unwrap();
    scene.write_config(&format!(
        "[[figure]]\nname = 'wait'\nexecutor = '{}'\nurl = 'http://{}'\ntoken_file = '{}'\nmetric = 'wait'\ninterval = '100ms'",
        scene.sandbox.id("prod/web"),
        service.local_addr().unwrap(),
        scene.path("token"),
    ));
    thread::spawn(move || {
        for mut stream in service.incoming().map_while(Result::ok) {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join(" ");
            let _ = match head.contains("authorization: Bearer new-8675309") {
                true => write!(stream, "HTTP/1.1 200 OK\r\n\r\nwait 42\n"),
                false => write!(stream, "HTTP/1.1 401 No\r\n\r\nold-8675309 has expired"),
            };
        }
    });
    write_secret(&scene.file("token"), "old-8675309");
    let sidecar = scene.launch(&[]).start();
    until(&sidecar, "the refusal", || {
        sidecar.stderr().contains("401 Unauthorized: *** has expired")
    });
    write_secret(&scene.file("token"), "new-8675309");
    until(&sidecar, "the figure", || {
        tell(&sidecar, &["status"]).to_string().contains("\"wait\":42.0")
    });
    assert!(!sidecar.transcript().contains("8675309"));
}

pub(super) fn status_says_which_figure_is_broken_and_why() {
    let (scene, _) = Scene::with_job();
    let (web, file) = (scene.sandbox.id("prod/web"), scene.path("depth"));
    scene.write_config(&format!(
        "[[figure]]\nname = 'depth'\nexecutor = '{web}'\nfile = '{file}'\ninterval = '100ms'\nmax_age = '1h'"
    ));
    let sidecar = scene.launch(&[]).start();
    arrival(&sidecar, &web);
    let figure = || tell(&sidecar, &["status"])["figures"][1].clone();
    let is_missing = |figure: serde_json::Value| {
        let cause = figure["cause"].as_str().unwrap_or_default();
        figure["state"] == "broken" && cause.starts_with(&format!("{file}: No such file"))
    };
    until(&sidecar, "a figure that never came", || is_missing(figure()));
    std::fs::write(&file, "3").unwrap();
    until(&sidecar, "its value", || figure()["state"] == "working");
    std::fs::remove_file(&file).unwrap();
    until(&sidecar, "a figure that has stopped", || is_missing(figure()));
    assert!(figure()["last_value"].is_number());
}
