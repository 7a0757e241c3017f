//! A shortcut through JSON that is sound and plain, as nearly all of a trace is.
//!
//! In one pass it finds an object's end, puts its keys into lower case and parses it. It knows no
//! errors: at anything wrong or odd it gives up, and the framer and `serde_json` take that object.
//! So whatever it accepts must come out just as they would have it.

#[cfg(test)]
mod tests;
mod tokens;

use serde::de::value::{BorrowedBytesDeserializer, BytesDeserializer};
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, forward_to_deserialize_any};

use self::tokens::{Number, byte, pass_space};
use super::nesting::{MAX_DEPTH, MAX_OBJECTS, opens_wrapper};

/// Longer than any key that is read.
const LONGEST_KEY: usize = 64;

#[derive(Debug, thiserror::Error)]
#[error("the JSON is not plain")]
pub(super) struct GaveUp;

impl de::Error for GaveUp {
    fn custom<T>(_: T) -> Self {
        GaveUp
    }
}

type Result<T> = std::result::Result<T, GaveUp>;

/// Reads the object with which a text starts.
pub(super) struct Skimmer<'a> {
    text: &'a [u8],
    at: usize,
    depth: usize,
    objects: usize,
}

impl<'a> Skimmer<'a> {
    pub(super) fn new(text: &'a [u8]) -> Self {
        Self { text, at: 0, depth: 0, objects: 0 }
    }

    /// Starts at the beginning each time.
    #[inline]
    pub(super) fn parse<T: Deserialize<'a>>(&mut self) -> Result<T> {
        *self = Self::new(self.text);
        T::deserialize(self)
    }

    /// After a success, the object.
    pub(super) fn passed(&self) -> &'a [u8] {
        self.text.get(..self.at).unwrap_or(self.text)
    }

    /// Whether it gave up only because the text ends before the object does.
    pub(super) fn is_cut_short(&self) -> bool {
        self.at >= self.text.len() && self.depth > 0
    }

    /// The next byte that is not white space.
    #[inline(always)]
    fn peek(&mut self) -> u8 {
        match byte(self.text, self.at) {
            ..=b' ' => {
                self.at = pass_space(self.text, self.at);
                byte(self.text, self.at)
            }
            next => next,
        }
    }

    #[inline(always)]
    fn take(&mut self, wanted: u8) -> Result<()> {
        if byte(self.text, self.at) != wanted && self.peek() != wanted {
            return Err(GaveUp);
        }
        self.at += 1;
        Ok(())
    }

    #[inline(always)]
    fn move_to(&mut self, end: std::result::Result<usize, usize>) -> Result<()> {
        let (Ok(at) | Err(at)) = end;
        self.at = at;
        end.map(drop).map_err(|_| GaveUp)
    }

    fn take_word(&mut self, word: &[u8]) -> Result<()> {
        let mut places = (self.at..).zip(word);
        let wrong = places.find(|&(at, &wanted)| byte(self.text, at) != wanted);
        self.move_to(wrong.map_or(Ok(self.at + word.len()), |(at, _)| Err(at)))
    }

    /// What comes near a limit is left to the framer, which reports it.
    #[inline(always)]
    fn open(&mut self, bracket: u8) -> Result<()> {
        self.take(bracket)?;
        self.depth += 1;
        self.objects += usize::from(bracket == b'{');
        let is_wrapper = bracket == b'[' && self.depth == 2 && opens_wrapper(self.passed());
        if self.depth > MAX_DEPTH / 2 || self.objects > MAX_OBJECTS || is_wrapper {
            return Err(GaveUp);
        }
        Ok(())
    }

    #[inline(always)]
    fn close(&mut self, bracket: u8) -> Result<()> {
        self.take(bracket)?;
        self.depth -= 1;
        Ok(())
    }

    /// Whether another item comes before `bracket`. It passes the comma.
    #[inline(always)]
    fn has_item(&mut self, is_first: &mut bool, bracket: u8) -> Result<bool> {
        let next = self.peek();
        if next == bracket {
            return Ok(false);
        }
        if !std::mem::take(is_first) {
            if next != b',' {
                return Err(GaveUp);
            }
            self.at += 1;
        }
        Ok(true)
    }

    #[inline(always)]
    fn skip_string(&mut self) -> Result<()> {
        self.take(b'"')?;
        self.move_to(tokens::pass_string(self.text, self.at))
    }

    #[inline(always)]
    fn skip_value(&mut self) -> Result<()> {
        match self.peek() {
            b'"' => self.skip_string(),
            b'0'..=b'9' | b'-' => self.move_to(tokens::pass_number(self.text, self.at)),
            _ => self.skip_other(),
        }
    }

    fn skip_other(&mut self) -> Result<()> {
        let mut is_first = true;
        match self.peek() {
            b'{' => {
                self.open(b'{')?;
                while self.has_item(&mut is_first, b'}')? {
                    self.skip_string()?;
                    self.take(b':')?;
                    self.skip_value()?;
                }
                self.close(b'}')
            }
            b'[' => {
                self.open(b'[')?;
                while self.has_item(&mut is_first, b']')? {
                    self.skip_value()?;
                }
                self.close(b']')
            }
            b't' => self.take_word(b"true"),
            b'f' => self.take_word(b"false"),
            _ => self.take_word(b"null"),
        }
    }

    /// Has `serde_json` work out a string with escapes or an awkward number.
    #[cold]
    fn delegate<T: Deserialize<'a>>(&mut self) -> Result<T> {
        let start = self.at;
        self.skip_value()?;
        serde_json::from_slice(self.text.get(start..self.at).ok_or(GaveUp)?).map_err(|_| GaveUp)
    }

    /// The text from here to `end`, if a closing quote is there.
    #[inline(always)]
    fn up_to_quote(&mut self, end: usize) -> Option<&'a [u8]> {
        let (b'"', inside) = self.text.get(self.at..=end)?.split_last()? else { return None };
        self.at = end + 1;
        Some(inside)
    }

    fn lowered_key<'k>(&mut self, room: &'k mut [u8; LONGEST_KEY]) -> Result<&'k [u8]> {
        let end = tokens::pass_plain(self.text, self.at);
        let Some(key) = self.up_to_quote(end) else {
            self.at = end;
            return Err(GaveUp);
        };
        let lowered = room.get_mut(..key.len()).filter(|_| key.is_ascii()).ok_or(GaveUp)?;
        lowered.copy_from_slice(key);
        lowered.make_ascii_lowercase();
        Ok(lowered)
    }
}

impl<'a> Deserializer<'a> for &mut Skimmer<'a> {
    type Error = GaveUp;

    #[inline]
    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        match self.peek() {
            b'0'..=b'9' | b'-' => {}
            b'"' => return self.deserialize_str(visitor),
            b'{' => return self.deserialize_map(visitor),
            b'[' => return self.deserialize_seq(visitor),
            _ => return Err(GaveUp),
        }
        if let Some((number, end)) = tokens::read_short_number(self.text, self.at) {
            self.at = end;
            return match number {
                Number::Whole(number) => visitor.visit_u64(number),
                Number::Decimal(number) => visitor.visit_f64(number),
            };
        }
        self.delegate::<serde_json::Number>()?.deserialize_any(visitor).map_err(|_| GaveUp)
    }

    #[inline]
    fn deserialize_str<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        self.take(b'"')?;
        match self.up_to_quote(tokens::pass_plain(self.text, self.at)) {
            Some(text) => visitor.visit_borrowed_str(str::from_utf8(text).map_err(|_| GaveUp)?),
            None => {
                self.at -= 1;
                visitor.visit_string(self.delegate()?)
            }
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        if self.peek() != b'n' {
            return visitor.visit_some(self);
        }
        self.take_word(b"null")?;
        visitor.visit_none()
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        self.open(b'[')?;
        visitor.visit_seq(Items { skimmer: self, is_first: true })
    }

    #[inline]
    fn deserialize_map<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        self.open(b'{')?;
        visitor.visit_map(Items { skimmer: self, is_first: true })
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value> {
        self.deserialize_map(visitor)
    }

    #[inline]
    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        self.skip_value()?;
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char string bytes byte_buf unit unit_struct
        newtype_struct tuple tuple_struct enum identifier
    }
}

/// The members of an object or the items of a list. A visitor must ask until there are no more, as
/// those of structs, maps and vectors do.
struct Items<'s, 'a> {
    skimmer: &'s mut Skimmer<'a>,
    is_first: bool,
}

impl<'a> SeqAccess<'a> for Items<'_, 'a> {
    type Error = GaveUp;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        match self.skimmer.has_item(&mut self.is_first, b']')? {
            true => seed.deserialize(&mut *self.skimmer).map(Some),
            false => self.skimmer.close(b']').map(|()| None),
        }
    }
}

impl<'a> MapAccess<'a> for Items<'_, 'a> {
    type Error = GaveUp;

    #[inline(always)]
    fn next_key_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let skimmer = &mut *self.skimmer;
        if !skimmer.has_item(&mut self.is_first, b'}')? {
            return skimmer.close(b'}').map(|()| None);
        }
        skimmer.take(b'"')?;
        let key = match skimmer.up_to_quote(tokens::pass_lower_case(skimmer.text, skimmer.at)) {
            Some(key) => seed.deserialize(BorrowedBytesDeserializer::new(key)),
            None => seed.deserialize(BytesDeserializer::new(skimmer.lowered_key(&mut [0; _])?)),
        };
        key.map(Some)
    }

    #[inline(always)]
    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value> {
        self.skimmer.take(b':')?;
        seed.deserialize(&mut *self.skimmer)
    }
}
