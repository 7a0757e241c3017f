//! The two ways to hold, measure and restrain containers, and the choice between them.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, bail};
use rustix::process::Signal;
use tracing::{info, warn};

use super::cgroups::{Cgroups, Tree};
use super::groups::Groups;
use super::notes::{Note, Notes};
use super::statistics::Statistics;
use super::{Abilities, Isolation};
use crate::cluster::agent::container::Size;
use crate::config::HostSettings;
use crate::linux::{FileError, Host};
use crate::mesos::ContainerId;
use crate::model::{Cpus, Executor};
use crate::pipeline::{Need, Tick};
use crate::sidecar::{Machine, StateDir};
use crate::sink::enforce::{Holds, Ledger};

const HOW_TO_GET_CGROUPS: &str = "For cgroups, start the agent alone in one that it may write to: \
    with Delegate=yes in its unit, or under `systemd-run --scope -p Delegate=yes`";

/// A container goes through these in order: `take`, `enclose` if it is new, `watch` if it runs,
/// `kill` until it is empty, and `remove`.
pub(super) trait Keeper: Machine {
    fn abilities(&self) -> Abilities;

    /// Comes before a supervisor is started, which would be company in the agent's own cgroup.
    fn make_room(&mut self) -> anyhow::Result<()>;

    fn take(&mut self, container: &ContainerId, note: &Note, sandbox: &Path);

    /// Puts the supervisor, which is at its gate, where its offspring are to be.
    fn enclose(&mut self, container: &ContainerId, size: Size) -> Result<(), FileError>;

    /// Makes it an executor of the pipeline.
    fn watch(&mut self, container: &ContainerId, executor: Executor, size: Size);

    /// Limits may be off until the next `apply_limits`.
    fn resize(&mut self, container: &ContainerId, size: Size) -> Result<(), FileError>;

    /// Keeps it from being limited, from the next `apply_limits` on.
    fn keep_awake(&mut self, container: &ContainerId, is_kept_awake: bool);

    /// Brings the limits in line with the last tick, between samples.
    fn apply_limits(&mut self, tick: &Tick<'_>);

    /// Signals all of its processes but the supervisor.
    fn signal(&mut self, container: &ContainerId, signal: Signal) -> Result<(), FileError>;

    /// Sends SIGKILL, and returns whether nothing was left to get it.
    fn kill(&mut self, container: &ContainerId) -> Result<bool, FileError>;

    fn has_run_out_of_memory(&self, container: &ContainerId) -> bool;

    fn remove(&mut self, container: &ContainerId) -> Result<(), FileError>;

    /// Those that the keeper knows, without time and allocation.
    fn statistics(&self, container: &ContainerId) -> Statistics;

    /// When `handle_timeout` is next due.
    fn next_deadline(&self) -> Option<Instant>;

    fn handle_timeout(&mut self, now: Instant);

    fn lift_limits(&mut self) -> anyhow::Result<()>;

    /// Removes what held the containers, once none is left.
    fn dismantle(&mut self, notes: &Notes) -> Result<(), FileError>;
}

/// What a keeper is made from.
pub(super) struct Site<'a> {
    pub(super) host: &'a Host,
    pub(super) settings: &'a HostSettings,
    pub(super) needs: BTreeSet<Need>,
    pub(super) cpus: Cpus,
    pub(super) state_dir: &'a StateDir,
    pub(super) notes: &'a Notes,
}

/// Containers that an earlier run has left can be reached only in the way that it held them.
pub(super) fn choose(
    isolation: Isolation,
    site: Site<'_>,
    ledger: Ledger,
    has_leftovers: bool,
) -> anyhow::Result<Box<dyn Keeper>> {
    let bases = site.notes.bases()?;
    // Those whose cgroups are gone have ended, which any keeper can tell.
    let may_still_run = has_leftovers && bases.as_deref().is_none_or(Tree::stands);
    let tree = match (bases, may_still_run) {
        (Some(_), true) if isolation == Isolation::ProcessGroups => {
            bail!(held_otherwise("cgroups"))
        }
        (None, true) if isolation == Isolation::Cgroups => bail!(held_otherwise("process groups")),
        (Some(bases), true) => Some(Tree::reopen(site.host, &bases, site.cpus)?),
        (None, true) => {
            info!("containers run as process groups, as those of the earlier run do");
            None
        }
        (bases, false) => {
            Tree::remove(&bases.unwrap_or_default(), site.notes)?;
            new_tree(isolation, &site)?
        }
    };
    Ok(match tree {
        Some(tree) => Box::new(Cgroups::new(tree, site, ledger)),
        None => {
            let holds = Holds::open(&site.state_dir.path, site.host)?;
            Box::new(Groups::new(site, holds))
        }
    })
}

fn held_otherwise(how: &str) -> String {
    format!(
        "an earlier run has left containers in {how}; start with --isolation auto, which takes them over"
    )
}

fn new_tree(isolation: Isolation, site: &Site<'_>) -> anyhow::Result<Option<Tree>> {
    let create = || Tree::create(site.host, site.notes, site.cpus);
    let why_not = match isolation {
        Isolation::ProcessGroups => return Ok(None),
        Isolation::Cgroups => {
            let tree =
                create().context("cannot use cgroups; --isolation process-groups needs none")?;
            if let Some(why) = tree.lack_of_cpu_controller() {
                warn!(
                    "containers can be neither weighted nor throttled: {why}. {HOW_TO_GET_CGROUPS}"
                );
            }
            return Ok(Some(tree));
        }
        Isolation::Auto => match create() {
            Ok(tree) => match tree.lack_of_cpu_controller() {
                None => return Ok(Some(tree)),
                // Signals can at least throttle and demote.
                Some(why) => why,
            },
            Err(error) => format!("{error:#}"),
        },
    };
    Tree::remove(&site.notes.bases()?.unwrap_or_default(), site.notes)?;
    info!("containers run as process groups, not in cgroups: {why_not}. {HOW_TO_GET_CGROUPS}");
    Ok(None)
}
