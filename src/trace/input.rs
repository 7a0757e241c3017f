//! From a file's bytes to UTF-8.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;
use std::rc::Rc;

use flate2::bufread::MultiGzDecoder;

use crate::model::encoding;

const MAGIC_BYTES: u64 = 4;
const BUFFER: usize = 64 << 10;

/// Undoes gzip or zstd compression, a byte-order mark and UTF-16. It waits for no more input than it
/// needs, so that a line from a pipe can be answered before the next is written.
pub(crate) fn decode(bytes: impl Read + 'static) -> io::Result<Box<dyn BufRead>> {
    let mut bytes = BufReader::with_capacity(BUFFER, bytes);
    let mut magic = Vec::new();
    // The shortest line of JSON is shorter than a magic number.
    if !bytes.fill_buf()?.starts_with(b"{") {
        bytes.by_ref().take(MAGIC_BYTES).read_to_end(&mut magic)?;
    }
    let bytes = Cursor::new(magic.clone()).chain(bytes);
    let plain: Box<dyn Read> = match magic[..] {
        // The second is a skippable frame, with which `pzstd` starts.
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            Box::new(Decompressor("zstd", zstd::Decoder::with_buffer(bytes)?))
        }
        [0x1f, 0x8b, ..] => Box::new(Decompressor("gzip", MultiGzDecoder::new(bytes))),
        _ => Box::new(bytes),
    };
    Ok(Box::new(BufReader::with_capacity(BUFFER, encoding::reader(plain))))
}

/// A decompressor whose errors name it. Alone they are as terse as "incomplete frame".
struct Decompressor<R>(&'static str, R);

impl<R: Read> Read for Decompressor<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.1.read(into).map_err(|error| {
            let cause = format!("its {} data is damaged or cut short ({error})", self.0);
            io::Error::new(error.kind(), cause)
        })
    }
}

/// How much of a trace has been read, before any decompression. Its clones share the count.
#[derive(Clone, Default)]
pub(crate) struct ByteCount(Rc<Cell<(u64, Option<u64>)>>);

impl ByteCount {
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
        CountingReader(self.clone(), bytes)
    }
}

struct CountingReader<R>(ByteCount, R);

impl<R: Read> Read for CountingReader<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.1.read(into)?;
        self.0.0.update(|(read, length)| (read + count as u64, length));
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn gzip(text: &str) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn compression_is_seen_when_a_pipe_gives_its_first_byte_alone() {
        let zstd = |text: &str| zstd::encode_all(text.as_bytes(), 1).unwrap();
        for members in [[gzip("one "), gzip("two")], [zstd("one "), zstd("two")]] {
            let mut first = members.concat();
            let rest = first.split_off(1);
            let text = decode(Cursor::new(first).chain(Cursor::new(rest))).unwrap();
            assert_eq!(io::read_to_string(text).unwrap(), "one two");
        }
    }

    #[test]
    fn a_cut_archive_is_an_error_and_not_a_short_trace() {
        let mut bytes = gzip("one two");
        bytes.pop();
        let error = decode(Cursor::new(bytes)).and_then(io::read_to_string).unwrap_err();
        assert!(error.to_string().contains("gzip data is damaged or cut short"), "{error}");
    }
}
