//! Finds where a JSON value ends, by its brackets and strings alone.

/// An object takes a hundred times more room once it is parsed than `{}` does.
pub(super) const MAX_OBJECTS: usize = 1 << 20;
/// As deep as `serde_json` goes. An agent's `/state` is about fifteen deep.
pub(super) const MAX_DEPTH: usize = 128;
const WRAPPER_KEYS: [&[u8]; 2] = [b"\"resource_usage\"", b"\"resourceusage\""];

/// Where a scan is within one value.
#[derive(Default)]
pub(super) struct Nesting {
    depth: usize,
    pub(super) objects: usize,
    in_string: bool,
    escaped: bool,
}

/// Why a scan stopped.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stop {
    Closed,
    /// A list opens directly inside the value.
    ListOpens,
    /// The input, or a line that had to hold all of it, ended first.
    Cut,
    TooDeep,
}

impl Nesting {
    /// Between two members of the outermost object.
    pub(super) fn inside_object() -> Self {
        Self { depth: 1, ..Self::default() }
    }

    /// Takes bytes up to the first stop, and gives how many.
    pub(super) fn scan(&mut self, bytes: &[u8], one_line: bool) -> (usize, Option<Stop>) {
        for (index, &byte) in bytes.iter().enumerate() {
            match byte {
                b'\n' if one_line || self.in_string => return (index, Some(Stop::Cut)),
                _ if self.escaped => self.escaped = false,
                b'"' => self.in_string = !self.in_string,
                b'\\' => self.escaped = self.in_string,
                _ if self.in_string => {}
                b'{' | b'[' => {
                    self.depth += 1;
                    self.objects += usize::from(byte == b'{');
                    if self.depth > MAX_DEPTH {
                        return (index, Some(Stop::TooDeep));
                    }
                    if byte == b'[' && self.depth == 2 {
                        return (index + 1, Some(Stop::ListOpens));
                    }
                }
                b'}' | b']' if self.depth <= 1 => return (index + 1, Some(Stop::Closed)),
                b'}' | b']' => self.depth -= 1,
                _ => {}
            }
        }
        (bytes.len(), None)
    }
}

/// Whether the `[` with which `text` ends opens the list of `{"resource_usage": […]}`.
pub(super) fn opens_wrapper(text: &[u8]) -> bool {
    let before = text.strip_suffix(b"[").unwrap_or_default().trim_ascii_end();
    let key = before.strip_suffix(b":").unwrap_or_default().trim_ascii_end();
    let ends_with =
        |name: &&[u8]| key[key.len().saturating_sub(name.len())..].eq_ignore_ascii_case(name);
    WRAPPER_KEYS.iter().any(ends_with)
}
