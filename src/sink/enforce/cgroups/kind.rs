//! What every kind of limit says of itself. The journal, drift, `doctor` and `status` work from that.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use super::journal::Entry;
use super::properties::unset_value;
use super::subtrees::DemotedSubtrees;
use crate::linux::survey::{Finding, Survey};
use crate::linux::{Cgroup, Controller, Dir, FileError, Host, systemd};
use crate::model::{Action, Resource};
use crate::source::cgroups::CgroupSource;

/// One file. Parents sort before their children, which is the order for loosening on cgroup v1.
pub(super) type Key = (Dir, Knob);

/// The limit that a file carries.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct FileLimit {
    pub(super) action: Action,
    /// The period of a throttle, where it is to be shorter than the owner's.
    pub(super) period: Option<Duration>,
    /// Whether a cap on a disk holds writes too.
    pub(super) with_writes: bool,
}

impl From<Action> for FileLimit {
    fn from(action: Action) -> Self {
        Self { action, period: None, with_writes: false }
    }
}

/// The files to restrain.
pub(super) type Wanted = BTreeMap<Key, FileLimit>;

/// Files, each with the limit that it is to carry; or why there are none.
pub(super) type Placed = Result<Vec<(Key, FileLimit)>, String>;

/// What the placing of a limit goes by.
pub(super) struct Placing<'a> {
    pub(super) host: &'a Host,
    pub(super) source: &'a CgroupSource,
    pub(super) caps_shared_writes: bool,
    pub(super) demoted: DemotedSubtrees<'a>,
    pub(super) throttle_period: Option<Duration>,
    /// As the last round left it.
    pub(super) in_force: &'a Wanted,
}

/// What any file of the same cgroup would hold without us.
pub(super) type Owners<'a> = &'a dyn Fn(Knob) -> Result<String, FileError>;

pub(super) trait Kind: Sync {
    /// The verb of its action.
    fn name(&self) -> &'static str;

    /// Within one cgroup, lower ranks are undone first and set last.
    fn rank(&self) -> u8;

    /// Every file that it may write, in the order of undoing. They are set in the opposite order.
    fn files(&self) -> &'static [&'static str];

    /// A file's turn in the undoing of its cgroup's, where that depends on the value that it gets.
    fn turn(&self, file: &str, _value: &str) -> Option<usize> {
        self.files().iter().position(|&own| own == file)
    }

    /// Whether the host has it.
    fn probe(&self, survey: &Survey<'_>) -> Finding;

    /// Which files of which cgroups carry `action` for an executor.
    fn place(&self, action: Action, cgroup: &Cgroup, placing: &mut Placing<'_>) -> Placed;

    /// What a file must hold. `None` if its owner's value is as strict.
    fn value(
        &self,
        key: &Key,
        limit: FileLimit,
        owners: Owners<'_>,
    ) -> Result<Option<String>, FileError>;

    /// The value that was last written to a file, in the form in which it is written.
    fn read(&self, dir: &Dir, file: &str) -> Result<String, FileError> {
        dir.read(file)
    }

    /// Makes a file hold a value, ours or its owner's.
    fn write(&self, dir: &Dir, file: &str, value: &str) -> Result<(), FileError> {
        dir.write(file, value)
    }

    /// What a file that holds `current` would hold without us. `None` if nothing in it is ours.
    fn beneath_ours(&self, _dir: &Dir, held: &Entry, current: &str) -> Option<String> {
        held.ours.iter().any(|ours| ours == current).then(|| held.original.clone())
    }

    /// Undoes whatever has left the cgroup with the limit on it.
    fn follow_strays(&self, _held: &Entry) {}

    /// Whether a file goes with a demotion, and is looked at only now and then.
    fn is_background(&self, _file: &str) -> bool {
        false
    }

    /// Whether it is lifted before anything else is set, since no task can freeze or die under it.
    fn blocks_tasks(&self) -> bool {
        false
    }

    /// How much a value allows, if the kernel bounds a child's by its parent's. `None` is no limit.
    fn allowance(&self, _dir: &Dir, _file: &str, _value: &str) -> Option<f64> {
        None
    }

    /// Gets as near to an owner's value as the kernel allows, when it has refused that. `None` if
    /// there is no way.
    fn approach(&self, _key: &Key, _owners: Owners<'_>) -> Option<Result<(), FileError>> {
        None
    }

    /// Another file that the kernel resets when this one is undone, and the value that it then has.
    fn resets(&self, _dir: &Dir, _file: &str) -> Option<(Knob, &'static str)> {
        None
    }

    /// Whether a limit that has been written has also taken effect.
    fn is_complete(&self, _host: &Host, _cgroup: &Cgroup) -> bool {
        true
    }
}

/// A cgroup file that limits are written to.
#[derive(Clone, Copy)]
pub(crate) struct Knob {
    pub(super) kind: &'static dyn Kind,
    pub(crate) file: &'static str,
}

impl Knob {
    pub(super) fn read(self, dir: &Dir) -> Result<String, FileError> {
        let empty =
            || FileError::new("read", dir.path.join(self.file), std::io::ErrorKind::UnexpectedEof);
        let value = self.kind.read(dir, self.file).or_else(|error| {
            let unset = error.is_gone().then(|| unset_value(dir, self.file));
            unset.flatten().map(str::to_owned).ok_or(error)
        });
        Some(value?).filter(|value| !value.is_empty()).ok_or_else(empty)
    }

    pub(super) fn loosens(self, dir: &Dir, from: &str, to: &str) -> bool {
        let allowance = |value| self.kind.allowance(dir, self.file, value);
        allowance(from).is_some_and(|from| allowance(to).is_none_or(|to| to > from))
    }

    /// Writes the owner's value back. If the owner has meanwhile tightened a limit that bounds it,
    /// the kernel refuses that value, and the nearest that it allows is written.
    pub(super) fn put_back(self, dir: &Dir, owners: Owners<'_>) -> Result<(), FileError> {
        self.kind.write(dir, self.file, &owners(self)?).or_else(|error| {
            let is_refusal = error.is(rustix::io::Errno::INVAL);
            let approach = || self.kind.approach(&(dir.clone(), self), owners);
            is_refusal.then(approach).flatten().unwrap_or(Err(error))
        })
    }
}

impl Ord for Knob {
    fn cmp(&self, other: &Self) -> Ordering {
        let place =
            |it: &Self| (it.kind.rank(), it.kind.files().iter().position(|&f| f == it.file));
        place(self).cmp(&place(other))
    }
}

impl PartialOrd for Knob {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Knob {
    fn eq(&self, other: &Self) -> bool {
        self.file == other.file
    }
}

impl Eq for Knob {}

impl fmt::Debug for Knob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.file)
    }
}

impl Placing<'_> {
    /// The cgroups that carry an executor's limit on `resource`, and whether they are on v2. There it is
    /// the executor's own. On v1 it is each one with processes, none of which may be a stranger.
    pub(super) fn holders(
        &self,
        cgroup: &Cgroup,
        resource: Resource,
    ) -> Result<(Vec<Dir>, bool), String> {
        let verb = resource.words().0;
        let missing = || format!("it has no controller for {verb}; `slackwater doctor` says more");
        let (top, is_v2) =
            self.source.machine().dir(self.host, cgroup, resource).ok_or_else(missing)?;
        if is_v2 {
            return Ok((vec![top], true));
        }
        let list = || -> Result<_, FileError> {
            let (mut holders, mut held) = (Vec::new(), BTreeSet::new());
            let earlier = cgroup.processes(self.host)?;
            for dir in top.subtree()? {
                let processes = dir.processes()?;
                holders.extend((!processes.is_empty()).then_some(dir));
                held.extend(processes);
            }
            // One that has ended meanwhile is in no cgroup, and one that is new in the executor's.
            let unknown = &(&held - &earlier) - &cgroup.processes(self.host)?;
            let is_stranger = |pid: &i32| {
                let is_within = |id: &String| crate::linux::selection::is_within(id, &cgroup.id);
                self.host
                    .cgroups_of(&pid.to_string())
                    .map_or(true, |all| !(all.is_empty() || all.iter().any(is_within)))
            };
            Ok((holders, unknown.into_iter().find(is_stranger)))
        };
        match list().map_err(|error| error.to_string())? {
            (_, Some(pid)) => Err(format!(
                "refused: {} holds process {pid}, which is not its own",
                top.path.display()
            )),
            (holders, None) if holders.is_empty() => {
                Err(format!("it has no process in {}", top.path.display()))
            }
            (holders, None) => Ok((holders, false)),
        }
    }
}

/// For a limit that cannot be set as it is asked for.
pub(super) fn refusal(dir: &Dir, file: &str, why: impl Into<String>) -> FileError {
    FileError::new("change", dir.path.join(file), std::io::Error::other(why.into()))
}

/// A cgroup's directory for the cpu controller, and whether it is on v2.
pub(super) fn cpu_dir<'a>(host: &Host, cgroup: &'a Cgroup) -> Result<(&'a Dir, bool), String> {
    let missing = || "it has no process in the hierarchy of the cpu controller".into();
    cgroup.holding(host, Controller::Cpu).ok_or_else(missing)
}

pub(super) fn require_cpu_file(dir: &Dir, file: &str) -> Result<(), String> {
    let path = dir.path.display();
    systemd::can_have(dir, file).then_some(()).ok_or_else(|| {
        format!(
            "{path} has no {file}; enable the cpu controller in its parent's cgroup.subtree_control"
        )
    })
}
