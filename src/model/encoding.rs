//! Where bytes become text: UTF-8 with or without a byte-order mark, or UTF-16 with one.

use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line} is not UTF-8; save it as UTF-8")]
pub(crate) struct NotUtf8 {
    line: usize,
    /// The text with U+FFFD for each byte at fault, for a reader that may have no need of those.
    pub(crate) lossy: String,
}

/// Gives UTF-8 without the mark. Bytes that are no UTF-8 pass, for the caller to place.
pub(crate) fn reader(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

pub(crate) fn decode(bytes: &[u8]) -> Result<String, NotUtf8> {
    let mut text = Vec::with_capacity(bytes.len());
    // Reading from memory cannot fail.
    let _ = reader(bytes).read_to_end(&mut text);
    String::from_utf8(text).map_err(|error| NotUtf8 {
        line: error.as_bytes()[..error.utf8_error().valid_up_to()].split(|it| *it == b'\n').count(),
        lossy: String::from_utf8_lossy(error.as_bytes()).into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_gives_the_encoding_and_a_stray_byte_its_line() {
        for bytes in
            [&b"\xc3\xa9"[..], b"\xef\xbb\xbf\xc3\xa9", b"\xff\xfe\xe9\0", b"\xfe\xff\0\xe9"]
        {
            assert_eq!(decode(bytes).as_deref(), Ok("é"));
        }
        let error = NotUtf8 { line: 2, lossy: "a\n\u{fffd}".into() };
        assert_eq!(decode(b"\xef\xbb\xbfa\n\xe9"), Err(error));
    }
}
