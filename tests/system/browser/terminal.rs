//! `top` and progress bars, on a terminal that tmux provides.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::kill;
use nix::sys::stat::Mode;
use nix::unistd::{Pid, mkfifo};
use tempfile::TempDir;

use crate::rig::{Launch, Sandbox, Signal, eventually, holds_within};

const PATIENCE: Duration = Duration::from_secs(60);
const S3: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/scenarios/s3_assurance_two_kills.json");
const RECORDING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/recording-v1.jsonl");
/// Runs its arguments, and then says how they ended and whether the terminal's modes are as before.
const SHELL: &str = r#"before=$(stty -g); sh -c 'echo $$ >pid; exec "$@"' sh "$@"; status=$?
    [ "$(stty -g)" = "$before" ] && echo "status $status, modes kept"; read -r line"#;

/// A tmux server of its own, with one command in one window.
struct Terminal(TempDir);

impl Terminal {
    fn run(arguments: &[&str]) -> Self {
        let terminal = Self(TempDir::new().unwrap());
        let window = ["new-session", "-d", "-x", "120", "-y", "30", "sh", "-c", SHELL, "sh"];
        terminal.tmux(&[&window[..], &[env!("CARGO_BIN_EXE_slackwater")], arguments].concat());
        terminal
    }

    fn command(&self) -> Command {
        let mut command = Command::new("tmux");
        command.args(["-u", "-f", "/dev/null", "-S"]).arg(self.0.path().join("socket"));
        command.current_dir(self.0.path());
        command
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        let output = self.command().args(arguments).output();
        let output = output.expect("cannot run tmux; .ci/install.d/browser installs it");
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p"])
    }

    #[track_caller]
    fn wait_for(&self, text: &str) {
        let is_shown = holds_within(PATIENCE, || self.screen().contains(text));
        assert!(is_shown, "no {text:?} in\n{}", self.screen());
    }

    fn press(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat());
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(
            fs::read_to_string(self.0.path().join("pid")).unwrap().trim().parse().unwrap(),
        )
    }

    #[track_caller]
    fn assert_is_given_back(&self, status: u8) {
        self.wait_for(&format!("status {status}, modes kept"));
        assert_eq!(self.tmux(&["display", "-p", "#{alternate_on} #{cursor_flag}"]), "0 1\n");
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.command().arg("kill-server").output();
    }
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

pub(super) fn top_plays_a_trace_and_gives_the_terminal_back() {
    let play = || {
        let terminal = Terminal::run(&["top", S3, "--config", "serenity-assurance"]);
        terminal.wait_for("prod-a");
        terminal
    };
    let terminal = play();
    terminal.press(&[".", "r"]);
    terminal.wait_for("paused 1×");
    terminal.wait_for("#0 ");
    terminal.press(&["n"]);
    terminal.wait_for("would kill     batch-1");
    terminal.press(&["q"]);
    terminal.assert_is_given_back(0);

    let terminal = play();
    terminal.press(&["C-c"]);
    terminal.assert_is_given_back(0);
    for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGQUIT] {
        let terminal = play();
        kill(terminal.pid(), signal).unwrap();
        terminal.assert_is_given_back(0);
    }

    let directory = TempDir::new().unwrap();
    let damaged = directory.path().join("damaged.jsonl");
    let stray = "{\"sample\":{\"time\":1,\"departures\":[99]}}\n";
    fs::write(&damaged, fs::read_to_string(RECORDING).unwrap() + stray).unwrap();
    let terminal = Terminal::run(&["top", text(&damaged)]);
    terminal.wait_for("prod/web");
    terminal.press(&["+"; 7]);
    terminal.wait_for("no executor holds slot 99");
    terminal.press(&["Escape"]);
    terminal.assert_is_given_back(2);
}

pub(super) fn top_follows_a_sidecar_and_ends_with_its_terminal() {
    let sandbox = Sandbox::new();
    let _web = sandbox.spawn("web", {
        let mut sleep = Command::new("sleep");
        sleep.arg("600");
        sleep
    });
    let flags = ["--production", &sandbox.id("web"), "--config", "kernel-only"];
    let sidecar = Launch::new(flags).start();
    let socket = sidecar.state_dir().join("control.sock");
    sidecar.eventually("its socket", PATIENCE, || socket.exists());

    let terminal = Terminal::run(&["top", "--state-dir", text(sidecar.state_dir())]);
    terminal.wait_for("observing  sidecar ");
    terminal.wait_for("/web ");
    sidecar.stop();
    terminal.wait_for("no sidecar answers");

    let stat = PathBuf::from(format!("/proc/{}/stat", terminal.pid()));
    drop(terminal);
    let has_ended = || fs::read_to_string(&stat).map_or(true, |stat| stat.contains(") Z "));
    eventually("top to end", PATIENCE, has_ended);
}

pub(super) fn a_report_shows_its_progress_on_a_terminal() {
    let directory = TempDir::new().unwrap();
    let trace = directory.path().join("trace");
    mkfifo(&trace, Mode::S_IRWXU).unwrap();
    let terminal = Terminal::run(&["report", text(&trace), "--out", "page.html"]);
    // The work is not done while this is open. With reading too, opening it does not wait.
    let mut pipe = fs::File::options().read(true).write(true).open(&trace).unwrap();
    pipe.write_all(&fs::read(RECORDING).unwrap()).unwrap();
    terminal.wait_for("reading ");
    drop(pipe);
    terminal.assert_is_given_back(0);
    let screen = terminal.screen();
    assert!(screen.contains("wrote page.html") && !screen.contains("reading "), "{screen}");
}
