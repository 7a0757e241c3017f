//! A real `kube-apiserver` and `etcd` on loopback. There is no kubelet, scheduler or controller.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::thread::sleep;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::Request;
use kube::config::Kubeconfig;
use kube::{Client, Config};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};

use crate::mesos::harm::SOON;
use crate::mesos::issue_certificates;
use crate::rig::{Daemon, eventually, holds_within};

const ACCOUNT: &str = "system:serviceaccount:slackwater:slackwater";
pub(super) const ADMIN: &str = "test-administrator";
/// Notes each request of a service account, with its body.
const AUDIT_POLICY: &str = r#"{
    "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
    "rules": [{"level": "Request", "userGroups": ["system:serviceaccounts"]}]
}"#;

pub(super) struct Server {
    api: Mutex<Option<Daemon>>,
    _etcd: Daemon,
    api_port: u16,
    etcd_url: String,
    runtime: Runtime,
    files: TempDir,
}

/// Where `.ci/install.d/kubernetes` puts a program.
pub(super) fn installed(name: &str) -> PathBuf {
    let home = || PathBuf::from(std::env::var_os("HOME").expect("HOME")).join(".cache");
    let cache = std::env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from);
    cache.join("slackwater/kubernetes").join(name)
}

fn program(name: &str, log: &Path) -> Command {
    let mut command = Command::new(installed(name));
    let log = File::options().create(true).append(true).open(log).unwrap();
    command.stdout(log.try_clone().unwrap()).stderr(log);
    command
}

/// Below the range that the kernel hands out, so that no other test is given one while it is closed.
fn free_port() -> u16 {
    let mut ports = std::iter::repeat_with(|| fastrand::u16(20_000..32_000));
    ports.find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

impl Server {
    pub(super) fn start() -> Self {
        let files = tempfile::tempdir().unwrap();
        issue_certificates(files.path());
        fs::write(files.path().join("tokens"), format!("{ADMIN},admin,1,system:masters\n"))
            .unwrap();
        fs::write(files.path().join("audit.json"), AUDIT_POLICY).unwrap();
        let [etcd_url, peers] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let mut etcd = program("etcd", &files.path().join("log"));
        etcd.current_dir(&files).args(["--data-dir=etcd", "--unsafe-no-fsync"]);
        etcd.args(["--listen-client-urls", &etcd_url, "--advertise-client-urls", &etcd_url]);
        etcd.args(["--listen-peer-urls", &peers, "--initial-advertise-peer-urls", &peers]);
        etcd.args(["--initial-cluster", &format!("default={peers}"), "--election-timeout=500"]);
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let server = Self {
            api: Mutex::default(),
            _etcd: Daemon::spawn(etcd),
            api_port: free_port(),
            etcd_url,
            runtime,
            files,
        };
        server.bring_up();
        server
    }

    pub(super) fn bring_up(&self) {
        let mut api = program("kube-apiserver", &self.files.path().join("log"));
        api.current_dir(&self.files).args([
            &format!("--etcd-servers={}", self.etcd_url),
            &format!("--secure-port={}", self.api_port),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--tls-cert-file=server.pem",
            "--tls-private-key-file=server.key",
            "--token-auth-file=tokens",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://127.0.0.1",
            "--service-account-key-file=server.pem",
            "--service-account-signing-key-file=server.key",
            "--disable-admission-plugins=ServiceAccount",
            "--allow-privileged",
            "--audit-policy-file=audit.json",
            "--audit-log-path=audit.log",
        ]);
        // Collecting garbage is much of its start-up.
        api.env("GOGC", "400");
        let api = Daemon::spawn(api);
        let is_ready = || {
            sleep(Duration::from_millis(100));
            self.send(ADMIN, "GET /readyz", "", String::new()).0 == 200
        };
        let is_up = holds_within(2 * SOON, || !api.is_alive() || is_ready()) && api.is_alive();
        assert!(is_up, "{}", fs::read_to_string(self.files.path().join("log")).unwrap());
        *self.api.lock().unwrap() = Some(api);
    }

    /// Kills the API server, and leaves `etcd` running.
    pub(super) fn bring_down(&self) {
        self.api.lock().unwrap().take();
    }

    pub(super) fn kubeconfig(&self, token: &str) -> String {
        let server = format!("https://127.0.0.1:{}", self.api_port);
        let cluster =
            json!({"server": server, "certificate-authority": self.files.path().join("ca.pem")});
        let config = json!({
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        });
        config.to_string()
    }

    /// `line` is a method and a path. The status is 0 if there is no answer.
    fn send(&self, token: &str, line: &str, content_type: &str, body: String) -> (u16, Value) {
        let (method, path) = line.split_once(' ').unwrap();
        let request =
            Request::builder().method(method).uri(path).header("content-type", content_type);
        let exchange = async {
            let mut config =
                Config::try_from(Kubeconfig::from_yaml(&self.kubeconfig(token)).unwrap()).unwrap();
            (config.default_retry, config.read_timeout) = (false, Some(SOON));
            let client = Client::try_from(config).unwrap();
            let reply = client.send(request.body(body.into_bytes().into()).unwrap()).await.ok()?;
            let (head, body) = reply.into_parts();
            let body = body.collect().await.ok()?.to_bytes();
            Some((head.status.as_u16(), serde_json::from_slice(&body).unwrap_or_default()))
        };
        self.runtime.block_on(exchange).unwrap_or_default()
    }

    /// A request with this token. A patch is a merge patch.
    pub(super) fn try_as(&self, token: &str, line: &str, body: &Value) -> (u16, Value) {
        let kind = if line.starts_with("PATCH") {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        self.send(token, line, kind, if body.is_null() { String::new() } else { body.to_string() })
    }

    /// An administrator's request, which must succeed.
    #[track_caller]
    pub(super) fn ask(&self, line: &str, body: &Value) -> Value {
        let (status, reply) = self.try_as(ADMIN, line, body);
        assert!((200..300).contains(&status), "{line}: {status} {reply}");
        reply
    }

    #[track_caller]
    pub(super) fn get(&self, path: &str) -> Value {
        self.ask(&format!("GET {path}"), &Value::Null)
    }

    /// Creates what a manifest in the checkout holds. A field that the server does not know is an error.
    pub(super) fn create_from(&self, file: &str) {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(file);
        let create = |document: &str| {
            let field = |key| document.lines().find_map(|line| line.strip_prefix(key));
            let (version, kind) = (field("apiVersion: ").unwrap(), field("kind: ").unwrap());
            let root = if version == "v1" { "api" } else { "apis" };
            let scope = field("  namespace: ").map(|name| format!("namespaces/{name}/"));
            let plural = format!("{}s", kind.to_lowercase()).replace("policys", "policies");
            let line = format!(
                "POST /{root}/{version}/{}{plural}?fieldValidation=Strict",
                scope.unwrap_or_default()
            );
            let (status, reply) = self.send(ADMIN, &line, "application/yaml", document.into());
            assert_eq!(status, 201, "{file}: {reply}");
        };
        fs::read_to_string(path).unwrap().split("\n---\n").for_each(create);
    }

    /// Waits until the sidecar's account has a right, which comes a moment after its role.
    pub(super) fn await_right(&self, verb: &str) {
        let review = json!({"spec": {"user": ACCOUNT, "resourceAttributes": {"verb": verb, "resource": "pods"}}});
        let line = "POST /apis/authorization.k8s.io/v1/subjectaccessreviews";
        eventually(verb, SOON, || self.ask(line, &review)["status"]["allowed"] == true);
    }

    /// The requests so far with a token of this node's.
    pub(super) fn requests_from(&self, node: &str) -> Vec<Value> {
        let log = fs::read_to_string(self.files.path().join("audit.log")).unwrap_or_default();
        let entries = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        entries
            .filter(|it| it["user"]["extra"]["authentication.kubernetes.io/node-name"][0] == node)
            .collect()
    }
}
