//! Headless Chromium, driven by its DevTools protocol over a pipe. The benchmark uses it too.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(60);
const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
    --disable-background-networking --disable-component-update --remote-debugging-pipe \
    --no-proxy-server --window-size=1280,1000";
/// Chromium takes commands on descriptor 3 and answers on 4.
const LAUNCH: &str = r#"exec "$@" 3<&0 4>&1 </dev/null >/dev/null"#;

pub(crate) struct Chromium {
    child: Child,
    messages: Receiver<Value>,
    session: Option<Value>,
    calls: u64,
    /// Everything that it has said unasked since the page was opened.
    pub(crate) events: Vec<Value>,
    _profile: TempDir,
}

impl Chromium {
    /// Starts `$CHROMIUM`, or else `chromium`.
    pub(crate) fn start() -> Self {
        let profile = TempDir::new().unwrap();
        let mut command = Command::new("sh");
        command
            .args(["-c", LAUNCH, "sh"])
            .arg(std::env::var_os("CHROMIUM").unwrap_or("chromium".into()));
        command.args(FLAGS.split_whitespace()).arg("--host-resolver-rules=MAP * ~NOTFOUND");
        command.arg(format!("--user-data-dir={}", profile.path().display()));
        // As root it does not start otherwise.
        command.args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        command.env("TMPDIR", profile.path()).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        let (answers, (sender, messages)) = (child.stdout.take().unwrap(), mpsc::channel());
        thread::spawn(move || {
            let answers = BufReader::new(answers).split(0).map_while(Result::ok);
            let mut answers = answers.map_while(|text| serde_json::from_slice(&text).ok());
            answers.try_for_each(|message: Value| sender.send(message))
        });
        let mut browser = Self {
            child,
            messages,
            session: None,
            calls: 0,
            events: Vec::new(),
            _profile: profile,
        };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attach = json!({"targetId": target["targetId"], "flatten": true});
        browser.session = Some(browser.call("Target.attachToTarget", attach)["sessionId"].take());
        for domain in ["Page", "Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser
    }

    fn receive(&mut self) -> Value {
        let message = self.messages.recv_timeout(PATIENCE);
        message.expect("Chromium does not answer; .ci/install.d/browser installs it")
    }

    pub(crate) fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.calls += 1;
        let mut call = json!({"id": self.calls, "method": method, "params": parameters});
        if let Some(session) = &self.session {
            call["sessionId"] = session.clone();
        }
        // If it has gone, the wait for its answer says so.
        let _ = self.child.stdin.as_mut().unwrap().write_all(format!("{call}\0").as_bytes());
        loop {
            let mut message = self.receive();
            if message["id"] == self.calls {
                assert!(message["error"].is_null(), "{call} gave {message}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    /// Returns once the page's first plot is drawn.
    pub(crate) fn open(&mut self, page: &Path) {
        let url = format!("file://{}", page.display());
        self.events.clear();
        self.call("Page.navigate", json!({"url": url}));
        while !self.events.iter().any(|event| event["params"]["frame"]["url"] == url) {
            let event = self.receive();
            self.events.push(event);
        }
        self.wait_for("document.querySelector('canvas[data-drawn]')");
    }

    pub(crate) fn evaluate(&mut self, expression: &str) -> Value {
        let parameters =
            json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        let mut answer = self.call("Runtime.evaluate", parameters);
        assert!(answer["exceptionDetails"].is_null(), "{expression} gave {answer}");
        answer["result"]["value"].take()
    }

    pub(crate) fn wait_for(&mut self, condition: &str) {
        let deadline = Instant::now() + PATIENCE;
        while self.evaluate(&format!("!!({condition})")) != true {
            let faults = self.faults();
            assert!(
                faults.is_empty() && Instant::now() < deadline,
                "never {condition}: {faults:#?}"
            );
            thread::sleep(Duration::from_millis(10));
        }
    }

    /// Exceptions, dialogs, and what the page's policy refused.
    pub(crate) fn faults(&self) -> Vec<&Value> {
        let is_fault = |event: &&Value| match event["method"].as_str() {
            Some("Runtime.exceptionThrown" | "Page.javascriptDialogOpening") => true,
            Some("Log.entryAdded") => event["params"]["entry"]["level"] == "error",
            _ => false,
        };
        self.events.iter().filter(is_fault).collect()
    }
}

impl Drop for Chromium {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.child.id().cast_signed()), Signal::SIGKILL);
        let _ = self.child.wait();
    }
}
