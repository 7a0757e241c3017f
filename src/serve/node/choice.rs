//! Chooses between cgroups and process groups.

use anyhow::{Context, bail};
use tracing::{info, warn};

use super::cgroups::{Cgroups, Tree};
use super::containerizer::{Containerizer, Environment};
use super::groups::Groups;
use super::options::Isolation;
use crate::sink::enforce::Holds;
use crate::sink::enforce::cgroups::LimitFiles;

const HOW_TO_GET_CGROUPS: &str = "For cgroups, start the agent alone in one that it may write to: \
    with Delegate=yes in its unit, or under `systemd-run --scope -p Delegate=yes`";

/// Containers that an earlier run has left can be reached only in the way that it held them.
pub(super) fn choose(
    isolation: Isolation,
    environment: Environment,
    files: LimitFiles,
    has_leftovers: bool,
) -> anyhow::Result<Box<dyn Containerizer>> {
    let bases = environment.notes.bases()?;
    // Those whose cgroups are gone have ended, which any containerizer can tell.
    let may_still_run = has_leftovers && bases.as_deref().is_none_or(Tree::stands);
    let tree = match (bases, may_still_run) {
        (Some(_), true) if isolation == Isolation::ProcessGroups => {
            bail!(held_otherwise("cgroups"))
        }
        (None, true) if isolation == Isolation::Cgroups => bail!(held_otherwise("process groups")),
        (Some(bases), true) => Some(Tree::reopen(&environment, &bases)?),
        (None, true) => {
            info!("containers run as process groups, as those of the earlier run do");
            None
        }
        (bases, false) => {
            Tree::remove(&bases.unwrap_or_default(), &environment.notes)?;
            new_tree(isolation, &environment)?
        }
    };
    Ok(match tree {
        Some(tree) => Box::new(Cgroups::new(tree, environment, files)),
        None => {
            let holds = Holds::open(&environment.state_dir, &environment.host)?;
            Box::new(Groups::new(environment, holds))
        }
    })
}

fn held_otherwise(how: &str) -> String {
    format!(
        "an earlier run has left containers in {how}; start with --isolation auto, which takes them over"
    )
}

fn new_tree(isolation: Isolation, environment: &Environment) -> anyhow::Result<Option<Tree>> {
    let create = || Tree::create(environment);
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
    Tree::remove(&environment.notes.bases()?.unwrap_or_default(), &environment.notes)?;
    info!("containers run as process groups, not in cgroups: {why_not}. {HOW_TO_GET_CGROUPS}");
    Ok(None)
}
