//! One line of JSON output, which is as safe on a terminal as text output is.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{CompactFormatter, Formatter, Serializer};

use crate::model::{Text, plain_zero};

pub(crate) fn write_json_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    value.serialize(&mut Serializer::with_formatter(&mut *out, Plain))?;
    out.write_all(b"\n")
}

struct Plain;

impl Formatter for Plain {
    fn write_f64<W: ?Sized + Write>(&mut self, out: &mut W, value: f64) -> io::Result<()> {
        CompactFormatter.write_f64(out, plain_zero(value))
    }

    /// JSON itself escapes only the characters below the space.
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        if text.bytes().all(|byte| byte < 0x7f) {
            return out.write_all(text.as_bytes());
        }
        text.chars().try_for_each(|c| match Text::is_unsafe(c) {
            true => write!(out, "\\u{:04x}", u32::from(c)),
            false => write!(out, "{c}"),
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn zero_has_no_sign_and_no_control_character_is_left_raw() {
        let mut line = Vec::new();
        super::write_json_line(&mut line, &(-0.0, -0.5, "é\x1b\x7f\u{9b}\u{202e}")).unwrap();
        assert_eq!(
            String::from_utf8(line).unwrap(),
            "[0.0,-0.5,\"é\\u001b\\u007f\\u009b\\u202e\"]\n"
        );
    }
}
