//! Reading small kernel files, often.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::io::Errno;

use crate::model::Text;

/// A failed operation on a file.
#[derive(Debug, thiserror::Error)]
#[error("cannot {} {}: {cause}", Text(verb), Text(&path.to_string_lossy()))]
pub(crate) struct FileError {
    verb: String,
    path: PathBuf,
    cause: io::Error,
}

impl FileError {
    pub(crate) fn new(
        verb: impl Into<String>,
        path: impl Into<PathBuf>,
        cause: impl Into<io::Error>,
    ) -> Self {
        Self { verb: verb.into(), path: path.into(), cause: cause.into() }
    }

    /// Whether the file or its cgroup no longer exists.
    pub(crate) fn is_gone(&self) -> bool {
        self.is(Errno::NOENT) || self.is(Errno::NODEV)
    }

    /// Whether another process holds its lock.
    pub(crate) fn is_busy(&self) -> bool {
        self.cause.kind() == io::ErrorKind::ResourceBusy
    }

    pub(crate) fn is(&self, errno: Errno) -> bool {
        Errno::from_io_error(&self.cause) == Some(errno)
    }
}

/// For a file or a cgroup whose absence is no error.
pub(crate) fn default_if_gone<T: Default>(result: Result<T, FileError>) -> Result<T, FileError> {
    result.or_else(|error| if error.is_gone() { Ok(T::default()) } else { Err(error) })
}

/// A number of descriptors that may be held open. Each holder keeps a clone until it closes its own.
#[derive(Clone, Debug)]
pub(crate) struct DescriptorBudget(Arc<usize>);

impl DescriptorBudget {
    pub(crate) fn of(descriptors: usize) -> Self {
        Self(Arc::new(descriptors))
    }

    fn take(&self, is_modest: bool) -> Option<DescriptorBudget> {
        let most = if is_modest { *self.0 / 2 } else { *self.0 };
        (Arc::strong_count(&self.0) <= most).then(|| self.clone())
    }
}

/// A file that is read again and again. It stays open while the budget lasts, which saves the
/// path walk; beyond that it is opened each time.
#[derive(Debug)]
pub(crate) struct HotFile {
    dir: Arc<Path>,
    name: &'static str,
    open: Option<(File, DescriptorBudget)>,
    is_modest: bool,
}

impl HotFile {
    pub(crate) fn new(dir: Arc<Path>, name: &'static str) -> Self {
        Self { dir, name, open: None, is_modest: false }
    }

    /// One that leaves half of the budget to files that are read more often, or are fewer.
    pub(crate) fn modest(dir: Arc<Path>, name: &'static str) -> Self {
        Self { is_modest: true, ..Self::new(dir, name) }
    }

    pub(crate) fn dir(&self) -> &Arc<Path> {
        &self.dir
    }

    /// The file's text. `None` if it cannot be read, or is cut short: kernel files end in a newline.
    pub(crate) fn read<'b>(
        &mut self,
        budget: &DescriptorBudget,
        buffer: &'b mut [u8],
    ) -> Option<&'b str> {
        let (file, share) = match self.open.take() {
            Some((file, share)) => (file, Some(share)),
            None => (File::open(self.dir.join(self.name)).ok()?, budget.take(self.is_modest)),
        };
        let length = rustix::io::pread(&file, &mut *buffer, 0).ok()?;
        self.open = share.map(|share| (file, share));
        str::from_utf8(&buffer[..length]).ok().filter(|text| text.ends_with('\n'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_beyond_the_budget_are_read_but_not_kept_open() {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("cpu.stat"), "usage_usec 1\n").unwrap();
        let (budget, mut buffer) = (DescriptorBudget::of(2), [0; 64]);
        let mut files = [0; 3].map(|_| HotFile::new(directory.path().into(), "cpu.stat"));
        for file in &mut files {
            assert_eq!(file.read(&budget, &mut buffer), Some("usage_usec 1\n"));
        }
        assert_eq!(files.each_ref().map(|file| file.open.is_some()), [true, true, false]);
        drop(files);
        assert!(budget.take(false).is_some());
    }
}
