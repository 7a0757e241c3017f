//! How a container comes into a node's charge: by a launch, by adoption, or as a stray.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Instant;

use tracing::{error, info};

use super::{Containers, LOOK_EVERY};
use crate::cluster::agent::container::{Ending, Identity, Launch, Nesting, Purpose, Size};
use crate::linux::{ProcessId, ProcessTree};
use crate::mesos::ContainerId;
use crate::model::{Class, Executor};
use crate::serve::node::container::{Container, Origin, Waiting, readable};
use crate::serve::node::fetch::{Fetcher, LIMITS};
use crate::serve::node::notes::Note;
use crate::serve::node::spawn::spawn;
use crate::serve::node::supervisor::marker;
use crate::serve::node::users::Account;

fn executor(identity: &Identity) -> Executor {
    let container_id = Some(identity.container.as_str().into());
    Executor { container_id, ..Executor::new(identity.executor.clone(), identity.class) }
}

/// The container whose sandbox it runs in.
fn sandbox_owner(launch: &Launch) -> &ContainerId {
    match &launch.nesting {
        Some(Nesting { purpose: Purpose::Check { of }, .. }) => of,
        _ => &launch.identity.container,
    }
}

impl Containers {
    /// It starts in `start_ready`.
    pub(super) fn launch(&mut self, launch: Launch) {
        let id = launch.identity.container.clone();
        if self.live.contains_key(&id) {
            // An `Ended` would be taken for that of the container that has the id.
            return error!("container {id} is not launched a second time");
        }
        let account = match self.admit(&launch) {
            Ok(account) => account,
            Err(why) => return self.report_end(&id, Ending::LaunchFailed(why)),
        };
        let is_revocable = launch.identity.class == Class::Revocable;
        let note = Note { is_revocable, is_nested: launch.nesting.is_some(), ..Note::default() };
        let mut container = Container::new(Origin::Launched, note, launch.size);
        container.parent = launch.nesting.as_ref().map(|nesting| nesting.parent.clone());
        let fetch = (!launch.uris.is_empty()).then(|| {
            let (uris, user) = (launch.uris.clone(), account.credentials.clone());
            Fetcher { uris, sandbox: self.sandboxes.path(&id), user, is_revocable, limits: LIMITS }
                .start()
        });
        container.waiting = Some(Box::new(Waiting { launch, account, fetch }));
        self.live.insert(id, container);
    }

    /// Starts those that have their files, their parent and the rest of their group.
    pub(super) fn start_ready(&mut self) {
        for id in self.ready() {
            let Some(mut container) = self.live.remove(&id) else { continue };
            if let Some(waiting) = container.waiting.take()
                && let Err(why) = self.start(&waiting.launch, &waiting.account, &mut container)
            {
                container.fail(why);
            }
            self.live.insert(id, container);
        }
    }

    fn ready(&self) -> Vec<ContainerId> {
        let has_started = |id| {
            self.live
                .get(id)
                .is_some_and(|it| it.is_running && !it.has_exited && it.teardown.is_none())
        };
        let waiting = self.live.values().filter_map(|container| container.waiting.as_ref());
        let (mut ready, mut groups) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for launch in waiting.filter(|it| it.fetch.is_none()).map(|it| &it.launch) {
            let id = launch.identity.container.clone();
            match &launch.nesting {
                Some(Nesting { parent, .. }) if !has_started(parent) => {}
                Some(Nesting { purpose: Purpose::Member { first, count }, .. }) => {
                    let members = groups.entry(first).or_default();
                    members.push(id);
                    if members.len() == *count {
                        ready.append(members);
                    }
                }
                _ => ready.push(id),
            }
        }
        ready
    }

    /// Makes the sandbox, if the launch may go ahead.
    fn admit(&self, launch: &Launch) -> Result<Account, String> {
        let id = &launch.identity.container;
        id.check().map_err(|why| format!("the container's id {why}"))?;
        if id.as_str().starts_with('.') || self.leftovers.contains_key(id) {
            return Err(format!("the container's id `{id}` is taken"));
        }
        let account = self.users.account(&launch.user, launch.is_user_vouched_for)?;
        if sandbox_owner(launch) == id {
            self.sandboxes.create(id, &account).map_err(|error| error.to_string())?;
        }
        Ok(account)
    }

    /// The gate opens last: nothing of the task's runs before the next run could find it.
    fn start(
        &mut self,
        launch: &Launch,
        account: &Account,
        container: &mut Container,
    ) -> Result<(), String> {
        let id = &launch.identity.container;
        let sandbox = self.sandboxes.path(sandbox_owner(launch));
        self.containerizer.make_room().map_err(|error| format!("{error:#}"))?;
        let status = self.notes.begin(id).map_err(|error| error.to_string())?;
        let (child, lifeline) = spawn(launch, account, &sandbox, status)?;
        let pid = container.child.insert(child).id().cast_signed();
        self.enclose(launch, pid, &sandbox, container).map_err(|error| error.to_string())?;
        let open_gate = |mut lifeline: UnixStream| {
            lifeline.set_nonblocking(true)?;
            lifeline.write_all(b"\n")?;
            readable(lifeline)
        };
        let opened =
            open_gate(lifeline).map_err(|error| format!("cannot reach its supervisor: {error}"));
        container.lifeline = Some(opened?);
        Ok(())
    }

    fn enclose(
        &mut self,
        launch: &Launch,
        pid: i32,
        sandbox: &Path,
        container: &mut Container,
    ) -> anyhow::Result<()> {
        let id = &launch.identity.container;
        container.note.supervisor = self.host.stat(pid)?.as_ref().map(ProcessId::from);
        anyhow::ensure!(
            self.watch_supervisor(container)?,
            "its supervisor, process {pid}, is not to be seen in procfs"
        );
        self.notes.write(id, &container.note)?;
        if let Some((nesting, supervisor)) = launch.nesting.as_ref().zip(container.note.supervisor)
        {
            container.tree = Some(ProcessTree::new(supervisor, Some(marker(sandbox))));
            self.containerizer.join(&nesting.parent, supervisor)?;
            self.are_limits_stale = true;
            if matches!(nesting.purpose, Purpose::Member { .. }) {
                self.containerizer.count_anew(&nesting.parent);
            }
            return Ok(());
        }
        self.containerizer.take(id, &container.note, sandbox);
        self.containerizer.enclose(id, launch.size)?;
        self.containerizer.watch(id, executor(&launch.identity), launch.size);
        Ok(())
    }

    /// Returns whether the supervisor is there.
    fn watch_supervisor(&self, container: &mut Container) -> io::Result<bool> {
        let Some(supervisor) = container.note.supervisor else { return Ok(false) };
        container.pidfd =
            self.host.open(supervisor).map_err(io::Error::other)?.map(readable).transpose()?;
        Ok(container.pidfd.is_some())
    }

    pub(super) fn adopt(&mut self, identity: &Identity, size: Size) {
        let id = &identity.container;
        if self.live.contains_key(id) {
            return error!("container {id} is not adopted a second time");
        }
        let Some(note) = self.leftovers.remove(id) else {
            return self.report_end(id, Ending::Vanished);
        };
        self.containerizer.take(id, &note, &self.sandboxes.path(id));
        let mut container = Container::new(Origin::Adopted, note, size);
        let is_alive = |supervisor: ProcessId| {
            let is_zombie =
                matches!(self.host.stat(supervisor.pid), Ok(Some(stat)) if stat.state == 'Z');
            // What cannot be checked is not taken for dead, since that would have it killed.
            self.host.has(supervisor).unwrap_or(true) && !is_zombie
        };
        if container.note.supervisor.is_some_and(is_alive) && self.notes.ending(id).is_none() {
            match self.watch_supervisor(&mut container) {
                Ok(is_there) => container.has_exited = !is_there,
                Err(error) => {
                    error!("container {id} is watched only through its status file: {error}")
                }
            }
            (container.is_running, container.next_look) = (true, Some(Instant::now() + LOOK_EVERY));
            // A kill that the earlier run did not finish is for this run's pipeline to decide.
            self.notes.set_preemption(id, &mut container.note, None);
            self.containerizer.watch(id, executor(identity), size);
            if let Err(error) = self.containerizer.resize(id, size) {
                error!("container {id} is not fully resized: {error}");
            }
        } else {
            container.has_exited = true;
        }
        self.live.insert(id.clone(), container);
    }

    pub(super) fn end_strays(&mut self) {
        for (id, note) in std::mem::take(&mut self.leftovers) {
            info!("ending container {id}: an earlier run left it, and the agent does not know it");
            let sandbox = self.sandboxes.path(&id);
            let mut container = Container::new(Origin::Stray, note, Size::default());
            match container.note.supervisor.filter(|_| container.note.is_nested) {
                Some(leader) => {
                    container.tree = Some(ProcessTree::new(leader, Some(marker(&sandbox))))
                }
                None => self.containerizer.take(&id, &container.note, &sandbox),
            }
            container.kill_by(Instant::now());
            self.live.insert(id, container);
        }
    }
}
