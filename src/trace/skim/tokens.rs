//! The tokens of JSON, read eight bytes at a time.
//!
//! Each function takes the place at which to start, and gives the place at which it stops. Past the
//! end there seem to be NUL bytes, which no token holds.

const ONES: u64 = u64::from_le_bytes([1; 8]);
const HIGH_BITS: u64 = 0x80 * ONES;
/// No run of this many digits overflows a `u64`.
const MOST_DIGITS: usize = 19;
const TENS: [u64; MOST_DIGITS] = {
    let (mut tens, mut power) = ([1; MOST_DIGITS], 1);
    while power < MOST_DIGITS {
        tens[power] = 10 * tens[power - 1];
        power += 1;
    }
    tens
};

#[inline(always)]
pub(super) fn byte(text: &[u8], at: usize) -> u8 {
    text.get(at).copied().unwrap_or(0)
}

#[inline(always)]
fn word(text: &[u8], at: usize) -> u64 {
    match text.get(at..at + 8).and_then(<[u8]>::first_chunk) {
        Some(bytes) => u64::from_le_bytes(*bytes),
        None => last_word(text, at),
    }
}

#[cold]
fn last_word(text: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|offset| byte(text, at + offset)))
}

/// Sets the high bit of the first byte that is below `bound`, and of none before it.
#[inline(always)]
fn below(word: u64, bound: u8) -> u64 {
    word.wrapping_sub(ONES * u64::from(bound)) & !word
}

#[inline(always)]
fn equal(word: u64, byte: u8) -> u64 {
    below(word ^ (ONES * u64::from(byte)), 1)
}

#[inline(always)]
fn not_digit(word: u64) -> u64 {
    let values = word ^ (ONES * u64::from(b'0'));
    values.wrapping_add(ONES * (0x80 - 10)) | values
}

/// The first byte whose high bit `marks` sets. It must set that of a NUL.
#[inline(always)]
fn find(text: &[u8], mut at: usize, marks: impl Fn(u64) -> u64) -> usize {
    loop {
        match marks(word(text, at)) & HIGH_BITS {
            0 => at += 8,
            found => return at + found.trailing_zeros() as usize / 8,
        }
    }
}

#[inline(always)]
pub(super) fn pass_space(text: &[u8], mut at: usize) -> usize {
    while matches!(byte(text, at), b' ' | b'\n' | b'\t' | b'\r') {
        at += 1;
    }
    at
}

/// Passes lower-case letters and `_`, and little else. It stops at any capital, digit, quote,
/// backslash or control character, and at what is not ASCII.
#[inline(always)]
pub(super) fn pass_lower_case(text: &[u8], at: usize) -> usize {
    find(text, at, |word| below(word, b'\\' + 1) | word)
}

/// Stops at a quote, a backslash or a control character.
#[inline(always)]
pub(super) fn pass_plain(text: &[u8], at: usize) -> usize {
    // The flip of one bit puts the quote just above the control characters.
    find(text, at, |word| below(word ^ (2 * ONES), b' ' + 1) | equal(word, b'\\'))
}

/// Passes the rest of a string, with its closing quote. The error is where it goes wrong.
#[inline(always)]
pub(super) fn pass_string(text: &[u8], mut at: usize) -> Result<usize, usize> {
    loop {
        at = pass_plain(text, at);
        match byte(text, at) {
            b'"' => return Ok(at + 1),
            b'\\' => at = pass_escape(text, at + 1)?,
            _ => return Err(at),
        }
    }
}

fn pass_escape(text: &[u8], at: usize) -> Result<usize, usize> {
    match byte(text, at) {
        b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => Ok(at + 1),
        b'u' => {
            (at + 1..at + 5).find(|&at| !byte(text, at).is_ascii_hexdigit()).map_or(Ok(at + 5), Err)
        }
        _ => Err(at),
    }
}

#[inline(always)]
fn pass_digits(text: &[u8], at: usize) -> Result<usize, usize> {
    let end = find(text, at, not_digit);
    if end > at { Ok(end) } else { Err(at) }
}

#[inline(always)]
pub(super) fn pass_number(text: &[u8], mut at: usize) -> Result<usize, usize> {
    if byte(text, at) == b'-' {
        at += 1;
    }
    let first = at;
    at = pass_digits(text, at)?;
    if byte(text, first) == b'0' && at > first + 1 {
        return Err(first);
    }
    if byte(text, at) == b'.' {
        at = pass_digits(text, at + 1)?;
    }
    if matches!(byte(text, at), b'e' | b'E') {
        at = pass_digits(text, at + 1 + usize::from(matches!(byte(text, at + 1), b'+' | b'-')))?;
    }
    Ok(at)
}

/// Appends a run of digits to `number`, which wraps if it overflows.
#[inline(always)]
fn read_digits(text: &[u8], mut at: usize, mut number: u64) -> (u64, usize) {
    loop {
        let word = word(text, at);
        let count = (not_digit(word) & HIGH_BITS).trailing_zeros() / 8;
        // With zeros in front, neighbours are joined into numbers of two digits, four, and eight.
        let Some(digits) = (word & (0x0f * ONES)).checked_shl(64 - 8 * count) else {
            return (number, at);
        };
        let twos = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
        let fours = (twos * 100 + (twos >> 16)) & 0x0000_ffff_0000_ffff;
        let eight = (fours.wrapping_mul(10_000) + (fours >> 32)) & 0xffff_ffff;
        number = number.wrapping_mul(TENS[count as usize]).wrapping_add(eight);
        at += count as usize;
        if count < 8 {
            return (number, at);
        }
    }
}

pub(super) enum Number {
    Whole(u64),
    Decimal(f64),
}

/// Reads a number that has no sign, no exponent, and so few digits that no care is needed to round.
#[inline(always)]
pub(super) fn read_short_number(text: &[u8], start: usize) -> Option<(Number, usize)> {
    let (whole, point) = read_digits(text, start, 0);
    if !(1..=MOST_DIGITS).contains(&(point - start))
        || (byte(text, start) == b'0' && point > start + 1)
    {
        return None;
    }
    match byte(text, point) {
        b'e' | b'E' => None,
        b'.' => {
            let (digits, end) = read_digits(text, point + 1, whole);
            let is_short = end > point + 1 && end - start <= MOST_DIGITS && digits < 1 << 53;
            // Both parts are exact as floats, so their quotient is the nearest float.
            (is_short && !matches!(byte(text, end), b'e' | b'E')).then(|| {
                let scale = TENS[end - point - 1];
                (Number::Decimal(digits as i64 as f64 / scale as i64 as f64), end)
            })
        }
        _ => Some((Number::Whole(whole), point)),
    }
}
