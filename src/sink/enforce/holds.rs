//! The undo journal of process groups, which are held back by signals and not by cgroup files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, fs, thread};

use rustix::io::Errno;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use crate::linux::{FileError, Host, ProcessId, ProcessTree, stored};

const FORMAT: &str = "slackwater_holds";
/// How long the kernel makes an unprivileged process wait between changes of a session's rank.
const SESSION_WRITE_GAP: Duration = Duration::from_millis(110);
const SESSION_WRITE_TRIES: u32 = 10;

/// What may have been done to the process tree of one leader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Hold {
    pub(crate) is_stopped: bool,
    /// Its nice value before it was demoted.
    pub(crate) niceness: Option<i32>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    boot_id: String,
    holds: Vec<(ProcessId, Hold)>,
}

/// What undoing one hold came to.
pub(crate) struct Lifted {
    pub(crate) leader: ProcessId,
    pub(crate) error: Option<String>,
    /// Its nice value could not be lowered again, for lack of privilege.
    stays_nice: bool,
}

impl fmt::Display for Lifted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let group = self.leader.pid;
        match &self.error {
            Some(error) => write!(f, "not restored: {error}"),
            None if self.stays_nice => write!(
                f,
                "released process group {group}, whose threads stay at nice 19: only root can lower that"
            ),
            None => write!(f, "released process group {group}"),
        }
    }
}

/// The caller holds the state directory's lock.
pub(crate) struct Holds {
    path: PathBuf,
    boot_id: String,
    held: BTreeMap<ProcessId, Hold>,
}

impl Holds {
    pub(crate) const FILE: &str = "holds.json";

    /// Takes over what an earlier run in this boot has left.
    pub(crate) fn open(state_dir: &Path, host: &Host) -> Result<Self, FileError> {
        Self::at(state_dir.join(Self::FILE), host)
    }

    pub(crate) fn at(path: PathBuf, host: &Host) -> Result<Self, FileError> {
        let boot_id = host.boot_id();
        let stored =
            stored::read::<Stored>(&path, FORMAT)?.filter(|stored| stored.boot_id == boot_id);
        let held = stored.into_iter().flat_map(|stored| stored.holds).collect();
        Ok(Self { path, boot_id, held })
    }

    pub(crate) fn get(&self, leader: ProcessId) -> Hold {
        self.held.get(&leader).copied().unwrap_or_default()
    }

    /// Comes before a hold is put on, and after it is lifted.
    pub(crate) fn set(&mut self, leader: ProcessId, hold: Hold) -> Result<(), FileError> {
        if self.get(leader) == hold {
            return Ok(());
        }
        let mut next = self.held.clone();
        next.insert(leader, hold);
        next.retain(|_, hold| *hold != Hold::default());
        self.replace(next)
    }

    fn replace(&mut self, next: BTreeMap<ProcessId, Hold>) -> Result<(), FileError> {
        if !next.is_empty() {
            let holds = next.clone().into_iter().collect();
            stored::write(&self.path, FORMAT, &Stored { boot_id: self.boot_id.clone(), holds })?;
        } else if self.path.exists() {
            fs::remove_file(&self.path)
                .map_err(|cause| FileError::new("remove", &self.path, cause))?;
        }
        self.held = next;
        Ok(())
    }

    /// Writes the journal again if somebody has removed it.
    pub(crate) fn mend(&mut self) {
        if !self.held.is_empty() && !self.path.exists() {
            let _ = self.replace(self.held.clone());
        }
    }

    /// Undoes every hold and leaves the journal as it is, for one who does not hold the lock.
    pub(crate) fn let_go(&self, host: &Host) -> Vec<Lifted> {
        let let_go = |(&leader, &hold)| {
            let result = lift(host, leader, hold);
            let error = result.as_ref().err().map(ToString::to_string);
            Lifted { leader, error, stays_nice: matches!(result, Ok(false)) }
        };
        self.held.iter().map(let_go).collect()
    }

    /// Undoes every hold in a state directory. One that fails stays in the journal.
    pub(crate) fn lift_all(state_dir: &Path, host: &Host) -> Result<Vec<Lifted>, FileError> {
        let mut holds = Self::open(state_dir, host)?;
        let (all, mut left) = (holds.let_go(host), holds.held.clone());
        left.retain(|leader, _| all.iter().any(|it| it.leader == *leader && it.error.is_some()));
        // A stale entry costs only a needless SIGCONT.
        let _ = holds.replace(left);
        Ok(all)
    }

    /// Undoes a demotion, and returns whether the threads have their nice value back as well.
    pub(crate) fn undemote(
        host: &Host,
        leader: ProcessId,
        niceness: i32,
    ) -> Result<bool, FileError> {
        host.set_session_niceness(leader, 0)?;
        match host.set_group_niceness(leader, niceness) {
            Err(error) if error.is(Errno::ACCESS) => Ok(false),
            other => other.map(|()| true),
        }
    }
}

fn lift(host: &Host, leader: ProcessId, hold: Hold) -> Result<bool, FileError> {
    if hold.is_stopped {
        let mut tree = ProcessTree::new(leader, None);
        tree.search(host)?;
        tree.signal(host, Signal::CONT)?;
    }
    let Some(niceness) = hold.niceness else { return Ok(true) };
    for _ in 1..SESSION_WRITE_TRIES {
        match Holds::undemote(host, leader, niceness) {
            Err(error) if error.is(Errno::AGAIN) => thread::sleep(SESSION_WRITE_GAP),
            other => return other,
        }
    }
    Holds::undemote(host, leader, niceness)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_and_holds_of_another_boot_are_not_acted_on() {
        let state = tempfile::tempdir().unwrap();
        let path = state.path().join(Holds::FILE);
        fs::write(&path, include_str!("../../../fixtures/holds-v1.json")).unwrap();
        let stored = stored::read::<Stored>(&path, FORMAT).unwrap().unwrap();
        let leader = ProcessId { pid: 4021, start_time: 77_000 };
        assert_eq!(stored.holds, [(leader, Hold { is_stopped: true, niceness: Some(0) })]);
        let host = Host { proc: "/proc".into(), hierarchies: Vec::new() };
        assert!(Holds::lift_all(state.path(), &host).unwrap().is_empty());
        assert!(!path.exists());
    }

    #[test]
    fn a_newer_version_is_refused_by_name_and_kept() {
        let state = tempfile::tempdir().unwrap();
        let path = state.path().join(Holds::FILE);
        fs::write(&path, r#"{"slackwater_holds": 2}"#).unwrap();
        let host = Host { proc: "/proc".into(), hierarchies: Vec::new() };
        let error = Holds::lift_all(state.path(), &host).err().unwrap().to_string();
        assert!(error.contains("holds.json: it has format version 2") && path.exists(), "{error}");
    }
}
