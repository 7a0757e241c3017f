//! From a file's bytes to UTF-8.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

const ZSTD_MAGIC: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];
const BUFFER: usize = 64 << 10;

/// Undoes zstd compression, a byte-order mark and UTF-16. It waits for no more input than it needs,
/// so that a line from a pipe can be answered before the next is written.
pub(crate) fn decode(bytes: impl Read + 'static) -> io::Result<Box<dyn BufRead>> {
    let mut bytes = BufReader::with_capacity(BUFFER, bytes);
    let plain: Box<dyn Read> = if bytes.fill_buf()?.starts_with(ZSTD_MAGIC) {
        Box::new(zstd::Decoder::with_buffer(bytes)?)
    } else {
        Box::new(bytes)
    };
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(plain);
    Ok(Box::new(BufReader::with_capacity(BUFFER, text)))
}
