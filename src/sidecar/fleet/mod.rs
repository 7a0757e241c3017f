//! A sidecar that takes its mode, its pause and its policy from the cluster.
//!
//! A new mode stops the sidecar as a signal would, and starts another in the same process. So
//! leaving a mode undoes exactly what an exit does.

mod choice;
mod saved;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use serde_json::json;
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tracing::{error, info, warn};

use self::choice::{Choice, choose, mode_of};
use self::saved::Saved;
use super::control::{Call, Request};
use super::platform::{KubernetesOptions, Platform};
use super::wakeups::{Wakeup, Wakeups};
use super::{MakeSink, Misuse, Options, Sidecar, StateDir, restore};
use crate::config::{self, Config};
use crate::http::Runtime;
use crate::linux::Host;
use crate::model::Command;
use crate::pipeline::Mode;
use crate::sink::kubernetes::{OfferLease, RolloutEvent};
use crate::source::kubernetes::{self, PAUSE, POLICY, POLICY_KEY, Rollout};
use crate::trace::ConfigText;

/// How long a start waits for the API server before it goes by what it last heard.
const RECALL_AFTER: Duration = Duration::from_secs(5);

struct Fleet {
    client: Client,
    node: String,
    namespace: String,
    /// For a node without the label.
    default_mode: Mode,
    rollouts: watch::Receiver<Option<Rollout>>,
    state_dir: PathBuf,
    saved: Saved,
    /// The warnings that stand, each of which is given once.
    warnings: Vec<RolloutEvent>,
    /// It outlasts each sidecar's own.
    runtime: Handle,
}

pub(super) fn run(
    mut options: Options,
    mut cluster: KubernetesOptions,
    namespace: &str,
    make_sink: MakeSink<'_>,
) -> anyhow::Result<()> {
    // The API server may take a while, and an earlier run's limits must not wait for it.
    restore::ahead_of_start(options.state_dir.as_deref());
    let runtime = Runtime::start(1)?;
    let _context = runtime.handle.enter();
    let mut wakeups = Wakeups::listen(options.duration).context("cannot listen for signals")?;
    let mut fleet = Fleet::join(&options, &mut cluster, namespace, &wakeups)?;
    options.platform = Platform::Kubernetes(cluster);
    let mut choice = fleet.choose(&options)?;
    loop {
        if std::mem::replace(&mut options.mode, choice.mode) != choice.mode {
            info!("the node's mode is now {}", choice.mode);
        }
        match fleet.run_in_mode(&options, choice, &mut wakeups, make_sink)? {
            Some(next) => choice = next,
            None => return Ok(()),
        }
    }
}

/// Also checks what would fail the next start, so that no policy can put a fleet in a crash loop.
fn load(options: &Options, mode: Mode, toml: &str) -> anyhow::Result<Config> {
    let text = match toml.trim() {
        "" => config::preset("default")?,
        _ => ConfigText { name: POLICY.into(), toml: toml.into(), overrides: Vec::new() },
    };
    let config = options.config_from(text, mode)?;
    for sink in &config.settings.sinks {
        if let Err(error) = sink.influx.client() {
            bail!("sink {}: {error}", sink.name);
        }
    }
    options.platform.check_host(&Host::discover(&config.settings.source.proc)?, mode)?;
    Ok(config)
}

/// Without the command line's overrides, which may name stages that only the operator's policy has.
fn fallback(options: &Options) -> anyhow::Result<Config> {
    let mut config = Config::preset("default")?;
    config.settings.source.production.extend_from_slice(&options.production);
    options.platform.adapt(&mut config.settings)?;
    Ok(config)
}

fn policy_text(rollout: &Rollout) -> Result<String, String> {
    let map = rollout.maps.policy.as_ref().ok_or(format!("there is no ConfigMap {POLICY}"))?;
    let bytes = map.bytes.as_ref().ok_or(format!("{POLICY} has no key {POLICY_KEY}"))?;
    config::decode(POLICY.into(), bytes).map(|text| text.toml).map_err(|error| error.to_string())
}

impl Fleet {
    fn join(
        options: &Options,
        cluster: &mut KubernetesOptions,
        namespace: &str,
        wakeups: &Wakeups,
    ) -> Result<Self, Misuse> {
        let client = kubernetes::connect(cluster.kubeconfig.as_deref()).map_err(Misuse)?;
        let nodes = cluster.nodes.insert(kubernetes::watch_node(client.clone(), &cluster.node));
        let mut rollouts = kubernetes::watch_rollout(&client, namespace, nodes.clone());
        let runtime = Handle::current();
        let listed = tokio::time::timeout(RECALL_AFTER, rollouts.wait_for(Option::is_some));
        if runtime.block_on(listed).is_err() {
            warn!("the API server has not answered yet; the last mode and policy serve, if any");
        }
        let (mut changes, reloader) = (rollouts.clone(), wakeups.reloader.clone());
        runtime.spawn(async move {
            while changes.changed().await.is_ok() {
                // If the queue is full, the loop has yet to look.
                let _ = reloader.try_send(());
            }
        });
        let state_dir = StateDir::resolve(options.state_dir.as_deref());
        Ok(Self {
            client,
            node: cluster.node.clone(),
            namespace: namespace.into(),
            default_mode: options.mode,
            rollouts,
            saved: Saved::load(&state_dir),
            state_dir,
            warnings: Vec::new(),
            runtime,
        })
    }

    /// Reads the latest rollout, and says what is wrong with it.
    fn choose(&mut self, options: &Options) -> anyhow::Result<Choice<Config>> {
        let rollout = self.rollouts.borrow().clone();
        let new = match &rollout {
            Some(rollout) => {
                self.saved.label.clone_from(&rollout.node.mode);
                self.saved.is_fleet_paused = rollout.maps.is_paused;
                policy_text(rollout)
            }
            None => self.saved.policy.clone().ok_or("none has been read yet".into()),
        };
        let wanted = mode_of(self.saved.label.as_deref(), self.default_mode);
        let kept = self.saved.policy.as_deref();
        let choice = choose(
            wanted,
            new,
            kept,
            |mode, toml| load(options, mode, toml),
            || fallback(options),
        )?;
        if let Some(rollout) = &rollout {
            self.announce(rollout, &choice);
        }
        self.saved.policy = choice.policy.clone().or(self.saved.policy.take());
        Ok(choice)
    }

    fn announce(&mut self, rollout: &Rollout, choice: &Choice<Config>) {
        let reference = |kind: &str, name: &str| ObjectReference {
            api_version: Some("v1".into()),
            kind: Some(kind.into()),
            name: Some(name.into()),
            ..ObjectReference::default()
        };
        let map = rollout.maps.policy.as_ref();
        let policy = ObjectReference {
            namespace: Some(self.namespace.clone()),
            uid: map.and_then(|map| map.uid.clone()),
            resource_version: map.and_then(|map| map.version.clone()),
            ..reference("ConfigMap", POLICY)
        };
        let node =
            ObjectReference { uid: rollout.node.uid.clone(), ..reference("Node", &self.node) };
        let warning =
            |about, reason, message| RolloutEvent { about, reason, is_warning: true, message };
        let outlook = match choice.policy {
            Some(_) => "the old policy stays in force, since the new one is bad",
            None => "a node that has no older policy only observes, since this one is bad",
        };
        let mut warnings = Vec::new();
        if let Some(fault) = &choice.policy_fault {
            warnings.push(warning(policy, "PolicyRefused", format!("{outlook}:\n{fault}")));
        } else if self.saved.policy.is_some()
            && (self.saved.policy != choice.policy
                || self.warnings.iter().any(|it| it.about.kind == policy.kind))
        {
            let (reason, message) = ("PolicyLoaded", "this policy is in force".into());
            self.post(RolloutEvent { about: policy, reason, is_warning: false, message });
        }
        if let Some(fault) = &choice.mode_fault {
            warnings.push(warning(node, "ModeRefused", format!("the node only observes: {fault}")));
        }
        for warning in warnings.iter().filter(|it| !self.warnings.contains(it)) {
            error!("{}", warning.message);
            self.post(warning.clone());
        }
        self.warnings = warnings;
    }

    fn post(&self, event: RolloutEvent) {
        self.runtime.spawn(event.post(self.client.clone(), self.node.clone()));
    }

    /// Runs one sidecar. Gives the choice for the next, or `None` if the process is to end.
    fn run_in_mode(
        &mut self,
        options: &Options,
        choice: Choice<Config>,
        wakeups: &mut Wakeups,
        make_sink: MakeSink<'_>,
    ) -> anyhow::Result<Option<Choice<Config>>> {
        // Its watches and its figures end with its runtime.
        let runtime = Runtime::start(1)?;
        let _context = runtime.handle.enter();
        let is_refused = choice.is_refused();
        let mut sidecar = Sidecar::start(options, choice.config, make_sink, wakeups)?;
        sidecar.note_refusal(is_refused);
        let offer = OfferLease::new(&self.client, &self.node, Some(&self.namespace));
        let samples = Arc::new(Notify::new());
        let lease = match options.mode {
            Mode::Enforcing => tokio::spawn(offer.keep(Arc::clone(&samples))),
            // An earlier run may have been killed, or cut off, while it was offering.
            _ => tokio::spawn(async move { offer.withdraw_while(|| true).await }),
        };
        let served = self.serve(&mut sidecar, &samples);
        lease.abort();
        sidecar.end(served, &runtime)
    }

    fn serve(
        &mut self,
        sidecar: &mut Sidecar<'_>,
        samples: &Notify,
    ) -> anyhow::Result<Option<Choice<Config>>> {
        self.follow_pause(sidecar)?;
        sidecar.begin()?;
        loop {
            samples.notify_one();
            match sidecar.wakeups.wait() {
                Wakeup::Reload => {
                    let choice = self.choose(sidecar.options)?;
                    self.follow_pause(sidecar)?;
                    if choice.mode != sidecar.options.mode
                        || sidecar.needs_restart_for(&choice.config.settings)
                    {
                        return Ok(Some(choice));
                    }
                    sidecar.note_refusal(choice.is_refused());
                    if choice.config.text != sidecar.control_loop.config {
                        sidecar.apply(choice.config);
                    }
                }
                Wakeup::Call(call) => self.answer(sidecar, call)?,
                other => {
                    if !sidecar.take(other)? {
                        return Ok(None);
                    }
                }
            }
        }
    }

    /// Pauses or resumes with the fleet, and leaves alone a pause that is the node's own.
    fn follow_pause(&mut self, sidecar: &mut Sidecar<'_>) -> anyhow::Result<()> {
        let Sidecar { control_loop, node, .. } = sidecar;
        if self.saved.is_fleet_paused && !control_loop.is_paused() {
            // Saved first, or a crash would leave a pause that looks like the node's own.
            self.saved.owns_pause = true;
            self.saved.store(&self.state_dir);
            info!("paused with the fleet, while the ConfigMap {PAUSE} exists");
            return control_loop.switch(node, Command::Pause);
        }
        if !self.saved.is_fleet_paused && std::mem::take(&mut self.saved.owns_pause) {
            info!("the fleet's pause is over");
            control_loop.switch(node, Command::Resume)?;
        }
        self.saved.store(&self.state_dir);
        Ok(())
    }

    fn answer(&mut self, sidecar: &mut Sidecar<'_>, call: Call) -> anyhow::Result<()> {
        match call.request {
            Request::Command(Command::Resume) if self.saved.is_fleet_paused => {
                let refusal = format!(
                    "the whole fleet is paused; to end that, delete the ConfigMap {PAUSE} in {}",
                    self.namespace
                );
                let _ = call.reply.send(json!({"error": refusal}));
                return Ok(());
            }
            Request::Command(Command::Pause) if !call.is_abandoned() => {
                self.saved.owns_pause = false;
                self.saved.store(&self.state_dir);
            }
            _ => {}
        }
        sidecar.control_loop.answer(&mut sidecar.node, call)
    }
}
