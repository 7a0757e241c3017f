//! How much of a trace has been read.

use std::cell::Cell;
use std::io::{self, Read};
use std::path::Path;
use std::rc::Rc;

/// Counts bytes as they are stored, before any decompression. Its clones share the count.
#[derive(Clone, Default)]
pub(crate) struct Meter(Rc<Cell<(u64, Option<u64>)>>);

impl Meter {
    /// Starts again, with these files to be read.
    pub(crate) fn expect(&self, files: impl IntoIterator<Item = impl AsRef<Path>>) {
        let length = |path: &Path| Some(path.metadata().ok().filter(|it| it.is_file())?.len());
        self.0.set((0, files.into_iter().map(|path| length(path.as_ref())).sum()));
    }

    /// The bytes so far, and how many there are in all. A pipe does not say.
    pub(crate) fn get(&self) -> (u64, Option<u64>) {
        self.0.get()
    }

    pub(crate) fn count<R: Read>(&self, bytes: R) -> impl Read + use<R> {
        Counted(self.clone(), bytes)
    }
}

struct Counted<R>(Meter, R);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.1.read(into)?;
        self.0.0.update(|(read, length)| (read + count as u64, length));
        Ok(count)
    }
}
