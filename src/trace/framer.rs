//! Cuts a stream of JSON into single values, holding only one at a time.
//!
//! It follows brackets and strings and nothing else; `serde_json` judges each value. Readers of Mesos's
//! formats go by way of the [`Skimmer`] where they can, which gives the same and is much faster.

use std::io::{self, BufRead};

use serde::Deserialize;
use serde_json::error::Category;

use super::nesting::{MAX_DEPTH, MAX_OBJECTS, Nesting, Stop, opens_wrapper};
use super::problem::Quoted;
use super::skim::{GaveUp, Skimmer};
use super::window::Window;
use super::{Position, Problem};

/// About a hundred times a snapshot of 1,000 executors.
const MAX_VALUE_BYTES: usize = 64 << 20;
/// How often an object that has not all come yet is skimmed. A slow pipe must not make that quadratic.
const MAX_SKIMS: u8 = 4;
/// A list of an agent's replies, each a list itself, as `jq --slurp` makes.
const MAX_OPEN_LISTS: u8 = 2;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// What the values are held in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Layout {
    /// Nothing: they follow one another.
    Sequence,
    /// `[…]`
    Array,
    /// `{"resource_usage": […]}`
    Wrapped,
}

/// What comes next in the stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Piece<T = ()> {
    Object(T),
    ListEnd { is_empty: bool },
    End,
}

/// One object, which can be parsed as one type or another.
pub(super) trait Json<'a> {
    type Error;

    fn read<T: Deserialize<'a>>(&mut self) -> Result<T, Self::Error>;

    /// Its text, once it has been read.
    fn text(&self) -> &'a [u8];
}

impl<'a> Json<'a> for &'a Framer {
    type Error = Problem;

    fn read<T: Deserialize<'a>>(&mut self) -> Result<T, Problem> {
        self.parse()
    }

    fn text(&self) -> &'a [u8] {
        &self.value
    }
}

impl<'a> Json<'a> for Skimmer<'a> {
    type Error = GaveUp;

    fn read<T: Deserialize<'a>>(&mut self) -> Result<T, GaveUp> {
        self.parse()
    }

    fn text(&self) -> &'a [u8] {
        self.passed()
    }
}

/// What a reader makes of one object.
pub(super) trait FromJson: Sized {
    fn from_json<'a, J: Json<'a>>(json: &mut J) -> Result<Self, J::Error>;
}

pub(crate) struct Framer {
    input: Window,
    position: Position,
    layout: Layout,
    open_lists: u8,
    /// Whether the open list has had an item, so that a comma must come before the next.
    after_item: bool,
    /// Whether values stand one to a line, as the first did. A line that is cut short is then an
    /// error at once, where otherwise it would swallow the lines after it.
    one_a_line: Option<bool>,
    value: Vec<u8>,
    /// The bytes of the last object, as a guess at those of the next.
    last_length: usize,
    start: Position,
    at_end: bool,
    repeated: Option<Piece>,
    folds_keys: bool,
    follows_comment: bool,
}

impl Framer {
    pub(crate) fn new(input: Box<dyn BufRead>) -> Self {
        Self::from_line(input, 1)
    }

    /// For input whose earlier lines have been read.
    pub(super) fn from_line(input: Box<dyn BufRead>, line: u64) -> Self {
        let start = Position { line, column: 1 };
        Self {
            input: Window::new(input),
            position: start,
            layout: Layout::Sequence,
            open_lists: 0,
            after_item: false,
            one_a_line: None,
            value: Vec::new(),
            last_length: 0,
            start,
            at_end: false,
            repeated: None,
            folds_keys: false,
            follows_comment: false,
        }
    }

    /// Puts the keys of the current object, and of all that follow, into lower case.
    pub(super) fn fold_keys(&mut self) {
        self.folds_keys = true;
        lower_keys(&mut self.value);
    }

    /// For files whose objects come from several programs, of which some may pretty-print.
    pub(super) fn allow_mixed_styles(&mut self) {
        self.one_a_line = Some(false);
    }

    /// Has the piece that was read last come once more.
    pub(super) fn repeat(&mut self, piece: Piece) {
        self.repeated = Some(piece);
    }

    /// Whether a line that starts with `#` came just before the current piece.
    pub(super) fn follows_comment(&self) -> bool {
        self.follows_comment
    }

    pub(super) fn position(&self) -> Position {
        self.position
    }

    pub(super) fn layout(&self) -> Layout {
        self.layout
    }

    pub(crate) fn value(&self) -> &[u8] {
        &self.value
    }

    pub(crate) fn start(&self) -> Position {
        self.start
    }

    /// Whether the input ended in the middle of the current value's line.
    pub(crate) fn is_torn(&self) -> bool {
        self.at_end && self.position.line == self.start.line
    }

    /// Whether nothing but zeros is left, as where a crash came before a file's last blocks were
    /// written. It takes those that are there.
    pub(crate) fn ends_in_zeros(&mut self) -> bool {
        let mut has_zeros = false;
        while let Ok(bytes) = self.input.fill_buf() {
            match bytes.iter().take_while(|byte| **byte == 0).count() {
                0 => return has_zeros && bytes.is_empty(),
                zeros => self.input.consume(zeros),
            }
            has_zeros = true;
        }
        false
    }

    pub(crate) fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Problem> {
        serde_json::from_slice(&self.value).map_err(|error| {
            let (line, column) = (error.line().max(1) as u64, error.column().max(1) as u64);
            let message = error.to_string();
            let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
            let cause = match error.classify() {
                Category::Eof => "the JSON breaks off here".into(),
                Category::Syntax => format!("{cause} at {}", Quoted(&self.text_at(line, column))),
                Category::Data | Category::Io => cause.into(),
            };
            match line {
                1 => Problem::at(
                    Position { column: self.start.column + column - 1, ..self.start },
                    cause,
                ),
                _ => {
                    let position = Position { line: self.start.line + line - 1, column };
                    Problem::at(
                        position,
                        format_args!(
                            "{cause}, in the object that starts on line {}",
                            self.start.line
                        ),
                    )
                }
            }
        })
    }

    /// A few bytes from a place in the current value.
    fn text_at(&self, line: u64, column: u64) -> String {
        let line =
            self.value.split(|&byte| byte == b'\n').nth(line as usize - 1).unwrap_or_default();
        let rest = line.get(column as usize - 1..).unwrap_or_default();
        String::from_utf8_lossy(&rest[..rest.len().min(16)]).trim_end().into()
    }

    /// Moves to the next object. `false` at the end of the input.
    pub(crate) fn advance(&mut self) -> Result<bool, Problem> {
        loop {
            match self.next_piece()? {
                Piece::ListEnd { .. } => {}
                piece => return Ok(piece == Piece::Object(())),
            }
        }
    }

    /// The next piece, with an object made into a `T`. Its text is not kept.
    pub(super) fn next_as<T: FromJson>(&mut self) -> Result<Piece<T>, Problem> {
        if self.repeated.is_none() && self.folds_keys {
            match self.seek()? {
                Piece::Object(()) => {
                    if let Some(object) = self.skim() {
                        return Ok(Piece::Object(object));
                    }
                }
                other => self.repeat(other),
            }
        }
        Ok(match self.next_piece()? {
            Piece::Object(()) => Piece::Object(T::from_json(&mut &*self)?),
            Piece::ListEnd { is_empty } => Piece::ListEnd { is_empty },
            Piece::End => Piece::End,
        })
    }

    /// Takes the object that is next, or nothing. It waits for input only in the middle of that
    /// object or of its line, since the writer may be waiting for the answer.
    fn skim<T: FromJson>(&mut self) -> Option<T> {
        let one_line = self.layout == Layout::Sequence && self.one_a_line == Some(true);
        let (mut skims, mut searched) = (0, 0);
        loop {
            let held = self.input.held();
            let has_line_end = || memchr::memchr(b'\n', &held[searched..]).is_some();
            let is_half_a_line = one_line
                && held.len() < self.last_length
                && !matches!(held.last(), Some(b'}' | b' ' | b'\t' | b'\r'))
                && !has_line_end();
            if !is_half_a_line {
                let mut skimmer = Skimmer::new(held);
                if let Ok(object) = T::from_json(&mut skimmer) {
                    let (length, mut end) = (skimmer.passed().len(), self.position);
                    end.pass(skimmer.passed());
                    if one_line && end.line != self.position.line {
                        return None;
                    }
                    (self.start, self.position) = (self.position, end);
                    self.input.consume(length);
                    self.end_object(length);
                    return Some(object);
                }
                skims += 1;
                if !skimmer.is_cut_short() || skims == MAX_SKIMS || (one_line && has_line_end()) {
                    return None;
                }
            }
            searched = held.len();
            if !self.input.extend() {
                return None;
            }
        }
    }

    pub(super) fn next_piece(&mut self) -> Result<Piece, Problem> {
        if let Some(piece) = self.repeated.take() {
            return Ok(piece);
        }
        self.follows_comment = false;
        loop {
            let piece = self.seek()?;
            if piece != Piece::Object(()) || self.read_object()? {
                return Ok(piece);
            }
        }
    }

    /// Passes the end of a list, but stops before an object.
    fn seek(&mut self) -> Result<Piece, Problem> {
        loop {
            let in_list = self.layout != Layout::Sequence;
            match self.peek()? {
                None if in_list => {
                    return Err(Problem::at(
                        self.position,
                        "the JSON breaks off here: the list is not closed",
                    ));
                }
                None => return Ok(Piece::End),
                Some(b']') if in_list => {
                    let is_empty = !self.after_item;
                    self.close_list()?;
                    return Ok(Piece::ListEnd { is_empty });
                }
                Some(b',') if self.after_item => {
                    self.skip_byte();
                    if self.peek()? == Some(b']') {
                        return Err(Problem::at(
                            self.position,
                            "a comma comes before the end of the list",
                        ));
                    }
                    self.after_item = false;
                }
                Some(_) if self.after_item => {
                    return Err(Problem::at(
                        self.position,
                        "expected `,` or `]` after an item of the list",
                    ));
                }
                Some(b'[')
                    if self.layout != Layout::Wrapped && self.open_lists < MAX_OPEN_LISTS =>
                {
                    self.skip_byte();
                    (self.layout, self.open_lists) = (Layout::Array, self.open_lists + 1);
                }
                Some(b'#') if !in_list => self.skip_comment()?,
                // Files that were joined keep their marks.
                Some(0xef) if !in_list => self.skip_byte_order_mark()?,
                Some(b'{') => return Ok(Piece::Object(())),
                Some(_) => return Err(self.not_an_object()),
            }
        }
    }

    /// Stops before the line's end, which may be a lone carriage return.
    fn skip_comment(&mut self) -> Result<(), Problem> {
        self.follows_comment = true;
        loop {
            let bytes = self.input.fill_buf().map_err(|error| unreadable(error, self.position))?;
            let length = memchr::memchr2(b'\n', b'\r', bytes).unwrap_or(bytes.len());
            if length == 0 {
                return Ok(());
            }
            self.position.pass(&bytes[..length]);
            self.input.consume(length);
        }
    }

    fn not_an_object(&mut self) -> Problem {
        let rest = String::from_utf8_lossy(self.input.fill_buf().unwrap_or_default());
        let found = Quoted(rest.lines().next().unwrap_or_default());
        let cause = format_args!("expected an object, which starts with `{{`, and found {found}");
        Problem::at(self.position, cause)
    }

    fn skip_byte_order_mark(&mut self) -> Result<(), Problem> {
        for byte in BYTE_ORDER_MARK {
            if fill(&mut self.input, self.position)?.first() != Some(byte) {
                return Err(self.not_an_object());
            }
            self.skip_byte();
        }
        Ok(())
    }

    /// `false` if the object turns out to be the wrapper, whose list is then open.
    fn read_object(&mut self) -> Result<bool, Problem> {
        self.value.clear();
        self.start = self.position;
        let is_outermost = self.layout == Layout::Sequence;
        let mut nesting = Nesting::default();
        while self.scan(&mut nesting, is_outermost && self.one_a_line == Some(true))?
            == Stop::ListOpens
        {
            if is_outermost && opens_wrapper(&self.value) {
                self.value.extend(b"]}");
                self.parse::<serde::de::IgnoredAny>()?;
                (self.layout, self.open_lists) = (Layout::Wrapped, 1);
                return Ok(false);
            }
        }
        if self.folds_keys {
            lower_keys(&mut self.value);
        }
        self.end_object(self.value.len());
        Ok(true)
    }

    fn end_object(&mut self, length: usize) {
        self.last_length = length;
        self.after_item = self.layout != Layout::Sequence;
        if !self.after_item {
            self.one_a_line.get_or_insert(self.position.line == self.start.line);
        }
    }

    fn close_list(&mut self) -> Result<(), Problem> {
        self.skip_byte();
        if self.layout == Layout::Wrapped {
            // What is left of the wrapper is checked as the tail of a stand-in object.
            const STAND_IN: &[u8] = b"{\"\":[]";
            self.value.clear();
            self.value.extend(STAND_IN);
            self.start = Position {
                column: self.position.column.saturating_sub(STAND_IN.len() as u64).max(1),
                ..self.position
            };
            let mut nesting = Nesting::inside_object();
            while self.scan(&mut nesting, false)? == Stop::ListOpens {}
            self.parse::<serde::de::IgnoredAny>()?;
        }
        self.open_lists -= 1;
        self.after_item = self.open_lists > 0;
        if self.open_lists == 0 {
            self.layout = Layout::Sequence;
        }
        Ok(())
    }

    fn scan(&mut self, nesting: &mut Nesting, one_line: bool) -> Result<Stop, Problem> {
        loop {
            let bytes = fill(&mut self.input, self.position)?;
            self.at_end = bytes.is_empty();
            let (length, stop) = nesting.scan(bytes, one_line);
            self.value.extend_from_slice(&bytes[..length]);
            self.position.pass(&bytes[..length]);
            self.input.consume(length);
            if nesting.objects > MAX_OBJECTS {
                let cause = format_args!("this object holds more than {MAX_OBJECTS} others");
                return Err(Problem::at(self.start, cause));
            }
            if stop == Some(Stop::TooDeep) {
                let cause = format_args!("the JSON is nested more than {MAX_DEPTH} deep");
                return Err(Problem::at(self.position, cause));
            }
            if let Some(stop) = stop.or(self.at_end.then_some(Stop::Cut)) {
                return Ok(stop);
            }
            if self.value.len() > MAX_VALUE_BYTES {
                // A missing bracket is the likelier cause, and the parser can say where.
                let broken = serde_json::from_slice::<serde::de::IgnoredAny>(&self.value)
                    .is_err_and(|error| !error.is_eof());
                let too_large = Problem::at(
                    self.start,
                    format_args!("this object is larger than {} MiB", MAX_VALUE_BYTES >> 20),
                );
                return if broken { Ok(Stop::Cut) } else { Err(too_large) };
            }
        }
    }

    /// The next byte that is not white space.
    fn peek(&mut self) -> Result<Option<u8>, Problem> {
        loop {
            let bytes = fill(&mut self.input, self.position)?;
            let rest = bytes.trim_ascii_start();
            let (blank, next) = (bytes.len() - rest.len(), rest.first().copied());
            self.position.pass(&bytes[..blank]);
            self.input.consume(blank);
            if next.is_some() || blank == 0 {
                return Ok(next);
            }
        }
    }

    fn skip_byte(&mut self) {
        self.input.consume(1);
        self.position.column += 1;
    }
}

fn fill(input: &mut Window, position: Position) -> Result<&[u8], Problem> {
    input.fill_buf().map_err(|error| unreadable(error, position))
}

fn unreadable(error: io::Error, position: Position) -> Problem {
    Problem::at(position, Problem::from(error).cause)
}

/// Works in place, so that every position in a message stays true.
fn lower_keys(json: &mut [u8]) {
    let (mut next, mut opened) = (0, None);
    while let Some(offset) = json.get(next..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        let found = next + offset;
        next = found + 1;
        if json[found] == b'\\' {
            next += 1;
        } else if let Some(start) = opened.take() {
            if json[next..].trim_ascii_start().starts_with(b":") {
                json[start..found].make_ascii_lowercase();
            }
        } else {
            opened = Some(next);
        }
    }
}

impl Position {
    fn pass(&mut self, bytes: &[u8]) {
        match memchr::memrchr(b'\n', bytes) {
            Some(last) => {
                self.line += memchr::memchr_iter(b'\n', bytes).count() as u64;
                self.column = (bytes.len() - last) as u64;
            }
            None => self.column += bytes.len() as u64,
        }
    }
}

/// Gives so many bytes a read. With one, there is a boundary at every place.
#[cfg(test)]
pub(super) struct Trickle(io::Cursor<Vec<u8>>, usize);

#[cfg(test)]
impl Trickle {
    pub(super) fn boxed(text: &[u8], step: usize) -> Box<dyn BufRead> {
        Box::new(io::BufReader::new(Self(io::Cursor::new(text.into()), step)))
    }
}

#[cfg(test)]
impl io::Read for Trickle {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let most = self.1.min(into.len());
        self.0.read(&mut into[..most])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The `n` of each object, and the error that ended the stream, if one did.
    fn read(text: &str) -> (Vec<u64>, Option<(u64, String)>) {
        let mut framer = Framer::new(Trickle::boxed(text.as_bytes(), 1));
        let mut numbers = Vec::new();
        let mut read_all = || {
            while framer.advance()? {
                numbers.push(framer.parse::<serde_json::Value>()?["n"].as_u64().unwrap());
            }
            Ok(())
        };
        let problem =
            read_all().err().map(|problem: Problem| (problem.line.unwrap(), problem.cause));
        (numbers, problem)
    }

    #[test]
    fn every_layout_gives_the_same_values() {
        for text in [
            r#"{"resource_usage":[{"n":1,"a":[[]]},{"n":2,"s":"]}\"\\"}]}"#,
            "{\"note\": [0], \"resource_usage\" :\r\n [ {\"n\":1} , {\"n\":2} ], \"after\": [{}]}\n",
            r#"[{"n":1},{"n":2,"resource_usage":[]}]"#,
            "{\"n\":1}\r\n\n{\"n\":2}",
            "{\n\"n\":1\n}{\n\"n\":2\n}\n",
            "[{\"n\":1}]\n[]\n[{\"n\":2}]",
            r#"[[{"n":1}], [], [{"n":2}]]"#,
            r#"{"ResourceUsage":[{"n":1},{"n":2}]}"#,
            "# note\n{\"n\":1}\n\u{feff}{\"n\":2}",
        ] {
            assert_eq!(read(text), (vec![1, 2], None), "{text}");
        }
    }

    #[test]
    fn keys_are_lowered_and_values_are_not() {
        let mut json = *br#"{"Id" : "Web \"A\": B\\", "ALL":["X"]}"#;
        lower_keys(&mut json);
        assert_eq!(&json, br#"{"id" : "Web \"A\": B\\", "all":["X"]}"#);
    }

    #[test]
    fn an_error_names_its_line_after_the_good_values() {
        for (text, line, cause) in [
            ("{\"n\":1}\n{\"n\":2\n{\"n\":3}\n", 2, "breaks off"),
            ("{\"n\":1}\n\nnonsense\n", 3, "found `n`"),
            ("[\n{\"n\":1},\n{\"n\":\n,}]", 4, "starts on line 3"),
            ("[{\"n\":1}\n{\"n\":2}]", 2, "expected `,`"),
            ("[{\"n\":1},\n]", 2, "comma"),
            ("{\"resource_usage\":[\n{\"n\":1}\n", 3, "not closed"),
            ("{\"resource_usage\":[\n{\"n\":1}\n]", 3, "breaks off"),
        ] {
            let (numbers, problem) = read(text);
            let problem = problem.unwrap();
            assert_eq!((numbers, problem.0), (vec![1], line), "{text}");
            assert!(problem.1.contains(cause), "{text}: {}", problem.1);
        }
    }
}
