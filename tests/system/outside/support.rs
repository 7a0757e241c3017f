//! Other people's programs, and plain HTTP.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::rig::{Daemon, Launch, Sidecar, holds_within};

pub(super) const PATIENCE: Duration = Duration::from_secs(60);
pub(super) const LISTEN: [&str; 2] = ["--listen", "127.0.0.1:0"];
/// A cgroup's name with all that a label or a tag must escape.
pub(super) const AWKWARD: &str = r#"batch/a "b",c=d\x2dé"#;

pub(super) fn shipped(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub(super) fn read_shipped(path: &str) -> String {
    fs::read_to_string(shipped(path)).unwrap()
}

/// The binary that the rig runs.
pub(super) fn binary() -> String {
    std::env::var("SLACKWATER_BIN").unwrap_or_else(|_| env!("CARGO_BIN_EXE_slackwater").into())
}

/// A program that `.ci/install.d/outside` has unpacked.
pub(super) fn tool(name: &str) -> Command {
    let cache = std::env::var_os("XDG_CACHE_HOME").filter(|directory| !directory.is_empty());
    let cache = cache.map_or_else(|| std::env::home_dir().unwrap().join(".cache"), PathBuf::from);
    let path = cache.join("slackwater/outside/bin").join(name);
    assert!(path.exists(), "{} is missing; run .ci/install", path.display());
    Command::new(path)
}

/// Runs a command that must succeed, and gives its output and then its errors.
#[track_caller]
pub(super) fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?}: {}\n{text}", output.status);
    text
}

/// The loopback address that a log gives on a whole line with `marker`.
fn address_in(log: &str, marker: &str) -> Option<SocketAddr> {
    let lines = log.split_inclusive('\n').filter(|it| it.contains(marker) && it.ends_with('\n'));
    let ports = lines.filter_map(|line| line.split_once("127.0.0.1:"));
    let mut ports = ports.filter_map(|it| it.1.split(|c: char| !c.is_ascii_digit()).next());
    ports.find_map(|port| Some(([127, 0, 0, 1], port.parse().ok().filter(|it| *it > 0)?).into()))
}

pub(crate) fn address_of(sidecar: &Sidecar) -> SocketAddr {
    let find = || address_in(&sidecar.stderr(), "listening on");
    sidecar.eventually("the address", PATIENCE, || find().is_some());
    find().unwrap()
}

/// Starts a server that picks its own port, and says which on a line with `marker`.
pub(super) fn serve(mut command: Command, log: &Path, marker: &str) -> (Daemon, SocketAddr) {
    let file = File::create(log).unwrap();
    command.stdout(file.try_clone().unwrap()).stderr(file);
    let (daemon, log) = (Daemon::spawn(command), || fs::read_to_string(log).unwrap());
    holds_within(PATIENCE, || address_in(&log(), marker).is_some() || !daemon.is_alive());
    (daemon, address_in(&log(), marker).unwrap_or_else(|| panic!("it does not listen:\n{}", log())))
}

/// Sends a request's first line and any headers, and gives the status and the body.
pub(super) fn exchange(mut stream: impl Read + Write, head: &str) -> (u16, String) {
    stream.write_all(format!("{head}\r\n\r\n").as_bytes()).unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    let (head, body) = reply.split_once("\r\n\r\n").unwrap_or_else(|| panic!("{reply:?}"));
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.into())
}

pub(super) fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

pub(super) fn get(address: SocketAddr, path: &str) -> (u16, String) {
    exchange(connect(address), &format!("GET {path} HTTP/1.0"))
}

/// The value of the series that `/metrics` spells so.
pub(crate) fn metric(address: SocketAddr, series: &str) -> Option<f64> {
    let page = get(address, "/metrics").1;
    page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

pub(super) fn encoded(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

/// Polls a server gently until it shows what is wanted.
#[track_caller]
pub(super) fn until(sidecar: &Sidecar, what: &str, mut condition: impl FnMut() -> bool) {
    sidecar.eventually(what, PATIENCE, || {
        condition() || {
            std::thread::sleep(Duration::from_millis(50));
            false
        }
    });
}

/// Starts `launch` with what `prepare` adds to its command.
pub(super) fn start_with(launch: &Launch, prepare: impl FnOnce(&mut Command)) -> Sidecar {
    Sidecar::start(|command| {
        *command = launch.command();
        prepare(command);
    })
}

/// Replaces a file in one step, with a mode that lets only its owner read it.
pub(super) fn write_secret(path: &Path, secret: &str) {
    let mut next = tempfile::NamedTempFile::new_in(path.parent().unwrap()).unwrap();
    writeln!(next, "{secret}").unwrap();
    next.persist(path).unwrap();
}
