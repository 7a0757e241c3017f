//! The flags of `run` that choose where executors come from and how they are evicted.

use std::env;
use std::path::PathBuf;
use std::sync::Arc;

use crate::http::{Client, ClientOptions, Login, Secret, SetupError, Url};
use crate::sidecar::Misuse;
use crate::sidecar::platform::{MesosOptions, Platform};
use crate::source::mesos::Agent;

const LOGIN_VARIABLE: &str = "SLACKWATER_MESOS_LOGIN";
/// A state holds the history of finished frameworks too.
const LARGEST_REPLY: usize = 64 << 20;

#[derive(clap::Args)]
#[command(next_help_heading = "Platforms")]
pub(super) struct PlatformArguments {
    /// Watch this node's pods. Those labelled slackwater/revocable=true may be corrected
    #[arg(long, group = "orchestrator")]
    kubernetes: bool,
    /// This node's name in the cluster [default: $NODE_NAME]
    #[arg(long, value_name = "NAME", requires = "kubernetes")]
    node_name: Option<String>,
    /// Take the mode from the node's label slackwater/mode, where it has one, and the policy and the
    /// pause from this namespace's ConfigMaps
    #[arg(long, value_name = "NAMESPACE", requires = "kubernetes", conflicts_with = "config", value_parser = namespace)]
    fleet: Option<String>,
    /// Where the API server is, and how to log in [default: the pod's service account]
    #[arg(long, value_name = "FILE", requires = "kubernetes")]
    kubeconfig: Option<PathBuf>,
    /// How often the slack on the node may change, apart from being withdrawn [default: 30s]
    #[arg(long, value_name = "TIME", requires = "kubernetes")]
    publish_every: Option<humantime::Duration>,
    /// Watch the containers of this Mesos agent, such as http://localhost:5051
    #[arg(long, value_name = "URL", group = "orchestrator")]
    mesos: Option<String>,
    /// A file with the NAME:SECRET to give the agent [default: $SLACKWATER_MESOS_LOGIN, if set]
    #[arg(long, value_name = "FILE", requires = "mesos")]
    mesos_login: Option<PathBuf>,
    /// PEM certificates to trust for the agent [default: the system's]
    #[arg(long, value_name = "FILE", requires = "mesos")]
    mesos_ca: Option<PathBuf>,
    /// Docker's data directory, which tells its containers' cgroups [default: /var/lib/docker]
    #[arg(long, value_name = "DIR", requires = "mesos")]
    docker_root: Option<PathBuf>,
    /// Look for pods or containers only beneath this cgroup [default: everywhere]
    #[arg(long, value_name = "CGROUP", requires = "orchestrator", value_parser = cgroup_path)]
    cgroup_root: Option<String>,
}

fn cgroup_path(text: &str) -> Result<String, &'static str> {
    let names: Vec<_> = text.split('/').filter(|name| !name.is_empty()).collect();
    if names.starts_with(&["sys", "fs", "cgroup"]) {
        Err(
            "give the path below the hierarchy's root, such as kubepods.slice, without the mount point",
        )
    } else if names.iter().any(|name| matches!(*name, "." | "..")) {
        Err("`.` and `..` cannot be part of a cgroup's path")
    } else {
        Ok(names.join("/"))
    }
}

/// Such a name goes into a path, or into a field selector, where an empty one would select the pods
/// that have no node.
fn is_object_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
}

pub(super) fn namespace(text: &str) -> Result<String, &'static str> {
    let is_valid = is_object_name(text) && !text.contains('.');
    is_valid.then(|| text.into()).ok_or("a namespace has only lower-case letters, digits and `-`")
}

#[cfg(feature = "kubernetes")]
pub(super) fn node_name(given: Option<String>) -> Result<String, String> {
    let node = given.or_else(|| env::var("NODE_NAME").ok());
    let node = node.ok_or("this node's name is needed: give --node-name, or set NODE_NAME")?;
    if !is_object_name(&node) {
        return Err(format!(
            "\"{}\" is not a node's name, which has only lower-case letters, digits, `-` and `.`",
            crate::model::Text(&node)
        ));
    }
    Ok(node)
}

impl PlatformArguments {
    pub(super) fn choose(mut self) -> anyhow::Result<Platform> {
        let platform = match self.mesos.take() {
            Some(address) => self.beside_mesos(&address),
            None if self.kubernetes => self.on_kubernetes(),
            None => Ok(Platform::Cgroups),
        };
        Ok(platform.map_err(Misuse)?)
    }

    fn beside_mesos(self, address: &str) -> Result<Platform, String> {
        let url: Url = address.parse().map_err(|fault| format!("--mesos: {fault}"))?;
        // An error about a file would repeat its name, and so the secret.
        let is_pair = |file: &PathBuf| file.to_string_lossy().contains(':') && !file.exists();
        if self.mesos_login.as_ref().is_some_and(is_pair) {
            return Err(
                "--mesos-login: no such file; it takes a file that holds NAME:SECRET".into()
            );
        }
        let client = || -> Result<Client, SetupError> {
            let secret = match &self.mesos_login {
                Some(file) => Some(Secret::from_file(file)?),
                None => env::var_os(LOGIN_VARIABLE)
                    .map(|_| Secret::from_variable(LOGIN_VARIABLE))
                    .transpose()?,
            };
            let options = ClientOptions {
                ca_file: self.mesos_ca.clone(),
                login: secret.map(Login::basic_pair).transpose()?,
                largest_body: LARGEST_REPLY,
                ..ClientOptions::default()
            };
            Client::new(url.clone(), options)
        };
        Ok(Platform::Mesos(MesosOptions {
            agent: Arc::new(Agent(client().map_err(|error| error.to_string())?)),
            address: url.to_string(),
            docker_root: self.docker_root.unwrap_or("/var/lib/docker".into()),
            cgroup_root: self.cgroup_root.unwrap_or_default(),
        }))
    }

    #[cfg(feature = "kubernetes")]
    fn on_kubernetes(self) -> Result<Platform, String> {
        use std::time::Duration;

        let node = node_name(self.node_name)?;
        let publish_every = self.publish_every.map_or(Duration::from_secs(30), Into::into);
        if !(Duration::from_millis(100)..=Duration::from_secs(3600)).contains(&publish_every) {
            return Err("--publish-every must be from 100ms to 1h".into());
        }
        Ok(Platform::Kubernetes(crate::sidecar::platform::KubernetesOptions {
            node,
            fleet: self.fleet,
            nodes: None,
            kubeconfig: self.kubeconfig,
            publish_every,
            cgroup_root: self.cgroup_root.unwrap_or_default(),
        }))
    }

    #[cfg(not(feature = "kubernetes"))]
    fn on_kubernetes(self) -> Result<Platform, String> {
        Err("this build lacks --kubernetes; build it with the cargo feature `kubernetes`".into())
    }
}
