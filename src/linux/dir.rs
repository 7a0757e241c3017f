//! One cgroup's directory in one hierarchy.

use std::cmp::Ordering;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::{FileError, default_if_gone, parse};

/// A CPU quota, in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Quota {
    /// `None` for no limit.
    pub(crate) runtime: Option<u64>,
    pub(crate) period: u64,
}

impl Quota {
    /// From `cpu.max`, or from v1's quota and period joined by a space.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (runtime, period) = text.trim().split_once(' ')?;
        Some(Self {
            runtime: match runtime {
                "max" | "-1" => None,
                micros => Some(parse::number(micros)?),
            },
            period: parse::number(period).filter(|period| *period > 0)?,
        })
    }

    pub(crate) fn cpus(self) -> Option<f64> {
        Some(self.runtime? as f64 / self.period as f64)
    }
}

/// A cgroup's path with its inode, since a path can be removed and made again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Dir {
    /// Shared, since a host can have thousands, and each is known in many places.
    pub(crate) path: Arc<Path>,
    pub(crate) inode: u64,
}

/// By path, so parents come first. Splitting paths into their names is slow, and seldom needed.
impl Ord for Dir {
    fn cmp(&self, other: &Self) -> Ordering {
        let [own, others] = [self, other].map(|dir| dir.path.as_os_str().as_encoded_bytes());
        let by_path = match own.iter().zip(others).find(|(a, b)| a != b) {
            Some((a, b)) if !b"/.".contains(a) && !b"/.".contains(b) => a.cmp(b),
            None if own.len() == others.len() => Ordering::Equal,
            _ => self.path.cmp(&other.path),
        };
        by_path.then(self.inode.cmp(&other.inode))
    }
}

impl PartialOrd for Dir {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Dir {
    pub(crate) fn at(path: PathBuf) -> Result<Self, FileError> {
        match fs::symlink_metadata(&path) {
            Ok(metadata) if metadata.is_dir() => {
                Ok(Self { inode: metadata.ino(), path: path.into() })
            }
            Ok(_) => Err(FileError::new("open", path, Errno::NOENT)),
            Err(cause) => Err(FileError::new("open", path, cause)),
        }
    }

    /// `None` if there is none.
    pub(crate) fn existing(path: PathBuf) -> Result<Option<Self>, FileError> {
        default_if_gone(Self::at(path).map(Some))
    }

    /// Opens a file of this very cgroup. If the path now names another, it is gone.
    fn open(&self, file: &str, flags: OFlags) -> io::Result<File> {
        let as_handle = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let directory = rustix::fs::open(&*self.path, as_handle, Mode::empty())?;
        if rustix::fs::fstat(&directory)?.st_ino != self.inode {
            return Err(Errno::NOENT.into());
        }
        let flags = flags | OFlags::CLOEXEC | OFlags::NOFOLLOW;
        Ok(rustix::fs::openat(&directory, file, flags, Mode::empty())?.into())
    }

    pub(crate) fn exists(&self) -> bool {
        Self::at(self.path.to_path_buf()).is_ok_and(|dir| dir == *self)
    }

    /// Where it is now, if it or an ancestor has been renamed. Only v1 allows that, and only within
    /// one parent, so it keeps its depth.
    pub(crate) fn renamed(&self) -> Option<Dir> {
        if self.exists() {
            return None;
        }
        let cgroups = self.path.ancestors().filter(|path| path.join("cgroup.procs").exists());
        let root = cgroups.last().filter(|root| !root.join("cgroup.controllers").exists())?;
        let mut level = vec![Dir::at(root.into()).ok()?];
        for _ in self.path.strip_prefix(root).ok()? {
            level = level.iter().flat_map(|dir| dir.children().unwrap_or_default()).collect();
        }
        level.into_iter().find(|dir| dir.inode == self.inode)
    }

    pub(crate) fn has(&self, file: &str) -> bool {
        self.path.join(file).exists()
    }

    /// The file's text without its last newline. Text that lacks one has been cut short.
    pub(crate) fn read(&self, file: &str) -> Result<String, FileError> {
        let mut text = String::with_capacity(256);
        // `take` hides the file's size, which kernel files do not know, and saves asking for it.
        let read = self
            .open(file, OFlags::RDONLY)
            .and_then(|opened| opened.take(u64::MAX).read_to_string(&mut text));
        let whole = read.and_then(|_| match text.pop() {
            None | Some('\n') => Ok(text),
            Some(_) => Err(io::ErrorKind::UnexpectedEof.into()),
        });
        whole.map_err(|cause| FileError::new("read", self.path.join(file), cause))
    }

    pub(crate) fn number(&self, file: &str) -> Option<u64> {
        parse::number(&self.read(file).ok()?)
    }

    pub(crate) fn write(&self, file: &str, value: &str) -> Result<(), FileError> {
        self.open(file, OFlags::WRONLY | OFlags::TRUNC)
            .and_then(|mut opened| opened.write_all(format!("{value}\n").as_bytes()))
            .map_err(|cause| {
                FileError::new(format!("write \"{value}\" to"), self.path.join(file), cause)
            })
    }

    /// Whether the kernel is behind this directory, and not a fixture.
    pub(crate) fn is_real(&self) -> bool {
        const CGROUP_MAGICS: [i64; 2] = [0x0027_e0eb, 0x6367_7270];
        rustix::fs::statfs(&*self.path).is_ok_and(|stat| {
            CGROUP_MAGICS.iter().any(|&magic| i128::from(magic) == i128::from(stat.f_type))
        })
    }

    /// Whether it, or the nearest ancestor that still exists, is a cgroup.
    pub(crate) fn is_in_a_hierarchy(&self) -> bool {
        self.path
            .ancestors()
            .find(|path| path.exists())
            .is_some_and(|path| path.join("cgroup.procs").exists())
    }

    /// The child cgroups, by name. One that has been removed has none.
    pub(crate) fn children(&self) -> Result<Vec<Dir>, FileError> {
        let list = || -> io::Result<Vec<Dir>> {
            let mut children = Vec::new();
            // Each child adds a link. Most cgroups have none, and dozens of files to list.
            if fs::metadata(&self.path)?.nlink() == 2 {
                return Ok(children);
            }
            for entry in fs::read_dir(&self.path)? {
                let entry = entry?;
                if entry.file_type()?.is_dir() {
                    children.push(Dir { path: entry.path().into(), inode: entry.ino() });
                }
            }
            children.sort();
            Ok(children)
        };
        default_if_gone(list().map_err(|cause| FileError::new("list", &*self.path, cause)))
    }

    /// This cgroup and all below it, parents first.
    pub(crate) fn subtree(&self) -> Result<Vec<Dir>, FileError> {
        let mut found = vec![self.clone()];
        let mut next = 0;
        while let Some(dir) = found.get(next) {
            found.extend(dir.children()?);
            next += 1;
        }
        Ok(found)
    }

    /// The cgroups above this one, nearest first, up to and including `mount`.
    pub(crate) fn ancestors<'a>(&'a self, mount: &'a Path) -> impl Iterator<Item = Dir> + 'a {
        let paths = self.path.ancestors().skip(1).take_while(move |path| path.starts_with(mount));
        paths.filter_map(|path| Dir::at(path.into()).ok())
    }

    /// The ids in `file`. Those of another PID namespace are listed as 0.
    fn ids(&self, file: &str) -> Result<Vec<i32>, FileError> {
        match self.read(file) {
            // A threaded cgroup has no processes of its own to list.
            Err(error) if error.is(Errno::OPNOTSUPP) => Ok(Vec::new()),
            text => Ok(default_if_gone(text)?.lines().filter_map(|id| id.parse().ok()).collect()),
        }
    }

    /// The processes in this cgroup itself.
    pub(crate) fn processes(&self) -> Result<Vec<i32>, FileError> {
        self.ids("cgroup.procs")
    }

    /// The threads in this cgroup itself.
    pub(crate) fn threads(&self, is_v2: bool) -> Result<Vec<i32>, FileError> {
        self.ids(if is_v2 { "cgroup.threads" } else { "tasks" })
    }

    /// Whether any process is in it or below it. `None` if that cannot be told.
    pub(crate) fn is_populated(&self, is_v2: bool) -> Option<bool> {
        if is_v2 {
            let events = default_if_gone(self.read("cgroup.events").map(Some)).ok()?;
            return events
                .map_or(Some(false), |events| Some(parse::field(&events, "populated")? == 1));
        }
        if !self.processes().ok()?.is_empty() {
            return Some(true);
        }
        for child in self.children().ok()? {
            if child.is_populated(false)? {
                return Some(true);
            }
        }
        Some(false)
    }

    /// Its own quota. `None` where the CPU controller is off.
    pub(crate) fn quota(&self, is_v2: bool) -> Option<Quota> {
        if is_v2 {
            return Quota::parse(&self.read("cpu.max").ok()?);
        }
        let runtime = self.read("cpu.cfs_quota_us").ok()?;
        Quota::parse(&format!("{runtime} {}", self.read("cpu.cfs_period_us").ok()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn directories_sort_as_their_paths_do() {
        let paths = ["/a", "/a/", "/a/b", "/a-b", "/a.b", "/a/./b", "/a/.b", "/ab", "/b", "/a/c"];
        let dir = |path: &str| Dir { path: Path::new(path).into(), inode: 0 };
        for (a, b) in paths.iter().flat_map(|a| paths.map(|b| (*a, b))) {
            assert_eq!(dir(a).cmp(&dir(b)), Path::new(a).cmp(Path::new(b)), "{a} and {b}");
        }
    }

    #[test]
    fn a_path_that_was_made_again_is_not_written_to() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("job");
        fs::create_dir(&path).unwrap();
        let old = Dir::at(path.clone()).unwrap();
        fs::rename(&path, root.path().join("gone")).unwrap();
        fs::create_dir(&path).unwrap();
        fs::write(path.join("cpu.max"), "max 100000\n").unwrap();
        assert!(old.write("cpu.max", "1000 100000").unwrap_err().is_gone());
        assert_eq!(
            Dir::at(path).unwrap().quota(true),
            Some(Quota { runtime: None, period: 100_000 })
        );
    }

    #[test]
    fn a_period_of_zero_is_no_quota() {
        assert_eq!(Quota::parse("5000 0"), None);
        assert_eq!(Quota::parse("50000 100000").and_then(Quota::cpus), Some(0.5));
    }
}
