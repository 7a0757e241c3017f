//! How a container comes into a node's charge: by a launch, by adoption, or as a stray.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Instant;

use tracing::{error, info};

use super::{Containers, LOOK_EVERY};
use crate::cluster::agent::container::{Ending, Identity, Launch, Size};
use crate::linux::ProcessId;
use crate::model::{Class, Executor};
use crate::serve::node::container::{Container, Origin, readable};
use crate::serve::node::notes::Note;
use crate::serve::node::spawn::spawn;
use crate::serve::node::users::Account;

fn executor(identity: &Identity) -> Executor {
    let container_id = Some(identity.container.as_str().into());
    Executor { id: identity.executor.clone(), class: identity.class, container_id }
}

impl Containers {
    pub(super) fn launch(&mut self, launch: &Launch) {
        let id = &launch.identity.container;
        if self.live.contains_key(id) {
            // An `Ended` would be taken for that of the container that has the id.
            return error!("container {id} is not launched a second time");
        }
        let account = match self.admit(launch) {
            Ok(account) => account,
            Err(why) => return self.report_end(id, Ending::LaunchFailed(why)),
        };
        let note =
            Note { is_revocable: launch.identity.class == Class::Revocable, ..Note::default() };
        let mut container = Container::new(Origin::Launched, note, launch.size);
        if let Err(why) = self.start(launch, &account, &mut container) {
            (container.failure, container.has_exited) = (Some(why), true);
        }
        self.live.insert(id.clone(), container);
    }

    /// Makes the sandbox, if the launch may go ahead.
    fn admit(&self, launch: &Launch) -> Result<Account, String> {
        let id = &launch.identity.container;
        id.check().map_err(|why| format!("the container's id {why}"))?;
        if id.as_str().starts_with('.') || self.leftovers.contains_key(id) {
            return Err(format!("the container's id `{id}` is taken"));
        }
        let account = self.users.account(&launch.user, launch.is_user_vouched_for)?;
        self.sandboxes.create(id, &account).map_err(|error| error.to_string())?;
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
        let sandbox = self.sandboxes.path(id);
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
            self.containerizer.take(&id, &note, &self.sandboxes.path(&id));
            let mut container = Container::new(Origin::Stray, note, Size::default());
            container.kill_by(Instant::now());
            self.live.insert(id, container);
        }
    }
}
