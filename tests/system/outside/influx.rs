//! The InfluxDB sink, and https, against Debian's InfluxDB.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use super::support::*;
use crate::rig::{Daemon, Sandbox, Signal, Workload};
use crate::scene::{LADDER, Scene, assert_replays_equal, outcome};

const PASSWORD: &str = "right-8675309";
const OLD_PASSWORD: &str = "wrong-8675309";

/// It wants a login, and speaks https on its port and plain HTTP on its socket.
struct Influx {
    _server: Daemon,
    address: SocketAddr,
    socket: PathBuf,
}

/// Makes `NAME.pem` and `NAME.key`.
fn certify(scene: &Scene, name: &str, more: &str) {
    let arguments = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name} -out {name}.pem -keyout {name}.key {more}"
    );
    printed(Command::new("openssl").args(arguments.split_whitespace()).current_dir(scene.file("")));
}

impl Influx {
    fn start(scene: &Scene) -> Self {
        certify(scene, "ca", "");
        let leaf = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
        certify(scene, "server", &format!("-CA ca.pem -CAkey ca.key {leaf}"));
        let config = "
            reporting-enabled = false
            bind-address = '127.0.0.1:0'
            [meta]
            dir = 'meta'
            [data]
            dir = 'data'
            wal-dir = 'wal'
            [monitor]
            store-enabled = false
            [http]
            bind-address = '127.0.0.1:0'
            auth-enabled = true
            https-enabled = true
            https-certificate = 'server.pem'
            https-private-key = 'server.key'
            unix-socket-enabled = true
            bind-socket = 'influx.sock'
        ";
        fs::write(scene.file("influx.toml"), config).unwrap();
        let mut command = tool("influxd");
        command.args(["run", "-config", "influx.toml"]).current_dir(scene.file(""));
        let (server, address) = serve(command, &scene.file("influx.log"), "Listening on HTTP");
        let influx = Self { _server: server, address, socket: scene.file("influx.sock") };
        crate::rig::eventually("its socket", PATIENCE, || {
            UnixStream::connect(&influx.socket).is_ok()
        });
        influx.rows(&format!("CREATE USER me WITH PASSWORD '{PASSWORD}' WITH ALL PRIVILEGES"));
        influx.rows("CREATE DATABASE slackwater");
        influx
    }

    fn rows(&self, query: &str) -> Vec<Value> {
        let login = format!("u=me&p={PASSWORD}&db=slackwater&epoch=u");
        let head =
            format!("POST /query?{login}&q={} HTTP/1.0\r\nContent-Length: 0", encoded(query));
        let (code, body) = exchange(UnixStream::connect(&self.socket).unwrap(), &head);
        assert!(code == 200 && !body.contains("\"error\""), "{query}: {code} {body}");
        let answer: Value = serde_json::from_str(&body).unwrap();
        answer["results"][0]["series"][0]["values"].as_array().cloned().unwrap_or_default()
    }
}

pub(super) fn influxdb_gets_every_point_over_tls_and_no_secret_is_shown() {
    let scene = Scene::new(Sandbox::new(), LADDER);
    let trailing = r"batch/ends in\";
    for name in [AWKWARD, trailing] {
        scene.sandbox.start(name, Workload::DutyCycle { busy_ms: 2, sleep_ms: 8 });
    }
    let influx = Influx::start(&scene);
    certify(&scene, "stranger", "");
    let set_password = |password| write_secret(&scene.file("password"), password);
    let sink = |name: &str, more: String| {
        let address = influx.address;
        format!(
            "[[sink]]\nname = '{name}'\ntype = 'influx'\nurl = 'https://{address}'\n\
             node = '{name}'\ninterval = '250ms'\nuser = 'me'\n{more}\n"
        )
    };
    let figure = format!(
        "[[figure]]\nname = 'routines'\nexecutor = '{}'\nurl = 'https://{}/metrics'\nca_file = '{}'\nmetric = 'go_goroutines'\n",
        scene.sandbox.id("prod/web"),
        influx.address,
        scene.path("ca.pem"),
    );
    let by_file = sink("first", format!("password_file = '{}'", scene.path("password")));
    let by_variable = |ca| {
        sink(
            "second",
            format!("password_variable = 'INFLUXDB_PASSWORD'\nca_file = '{}'", scene.path(ca)),
        )
    };
    let common = format!("{LADDER}[estimator]\n{figure}");

    set_password(OLD_PASSWORD);
    scene.write_config(&format!("{common}{by_file}{}", by_variable("stranger.pem")));
    scene.set_harm(true);
    let recording = scene.path("recording");
    let launch = scene.launch(&[LISTEN[0], LISTEN[1], "--record", &recording]);
    let sidecar = start_with(&launch, |command| {
        // The first sink trusts the system's roots, which are these. The second must not.
        command.env("SSL_CERT_FILE", scene.file("ca.pem")).env_remove("SSL_CERT_DIR");
        command.env("INFLUXDB_PASSWORD", PASSWORD);
        // No point would arrive if it were used.
        command.env("HTTPS_PROXY", "http://127.0.0.1:0").env("NO_PROXY", "");
    });
    outcome(&sidecar, "throttle", "done");
    for cause in ["it answers 401 Unauthorized", "invalid peer certificate"] {
        until(&sidecar, cause, || sidecar.stderr().contains(cause));
    }
    until(&sidecar, "both throttles", || sidecar.corrections("throttle").len() >= 2);
    assert!(influx.rows("SHOW MEASUREMENTS").is_empty());

    // One sink is mended by its file and the other by a reload. Both have kept their points.
    set_password(PASSWORD);
    scene.write_config(&format!("{common}{by_file}{}", by_variable("ca.pem")));
    sidecar.signal(Signal::SIGHUP);
    for node in ["first", "second"] {
        for (name, tag) in [(AWKWARD, AWKWARD), (trailing, r"batch/ends in\x5c")] {
            let mut throttles = sidecar.corrections("throttle").into_iter();
            let made = throttles.find(|it| it["target"]["executor_id"] == scene.sandbox.id(name));
            let made = made.unwrap();
            let micros = (made["time"].as_f64().unwrap() * 1e6).round() as u64;
            let wanted = json!([micros, scene.sandbox.id(tag), 0.1, made["reason"], true]);
            let query = format!(
                "SELECT executorId, cpus, reason, enforcing FROM correction WHERE node = '{node}'"
            );
            until(&sidecar, &format!("{wanted} from {node}"), || {
                influx.rows(&query).contains(&wanted)
            });
        }
    }
    for series in ["cpu_time", "cpu_allocation", "slack_resources", "node_cpus", "routines"] {
        until(&sidecar, series, || !influx.rows(&format!("SELECT value FROM {series}")).is_empty());
    }
    let points = |sink: &str, result: &str| {
        let series = format!("slackwater_sink_points_total{{sink=\"{sink}\",result=\"{result}\"}}");
        metric(address_of(&sidecar), &series)
    };
    until(&sidecar, "the count of points", || points("first", "written") > Some(0.0));
    assert_eq!([points("first", "dropped"), points("second", "dropped")], [Some(0.0); 2]);

    scene.write_config(&format!("{common}{by_file}"));
    sidecar.signal(Signal::SIGHUP);
    until(&sidecar, "the second sink to go", || points("second", "written").is_none());
    assert_replays_equal(&sidecar, &recording);
    if !sidecar.stderr().contains("its last points may be lost") {
        let releases = influx.rows("SELECT reason FROM correction WHERE action = 'release'");
        assert!(json!(releases).to_string().contains("the run is ending"), "{releases:?}");
    }
    let all = sidecar.transcript() + &fs::read_to_string(&recording).unwrap();
    assert!(all.contains("INFLUXDB_PASSWORD") && !all.contains("8675309"));
}
