//! A buffered reader that can read on without letting go of what it holds.

use std::io::{self, BufRead, Read};

const LEAST_BYTES: usize = 128 << 10;
const MOST_BYTES: usize = 8 << 20;
/// There is room for this many values, since work on one that the end cuts off is done twice.
const VALUES: usize = 8;

pub(super) struct Window {
    input: Box<dyn Read>,
    bytes: Vec<u8>,
    start: usize,
    end: usize,
    /// The end of the input or a failure, met while reading ahead and kept until it is reached.
    ahead: Option<io::Result<()>>,
}

impl Window {
    pub(super) fn new(input: Box<dyn Read>) -> Self {
        Self { input, bytes: Vec::new(), start: 0, end: 0, ahead: None }
    }

    /// What has been read and not consumed.
    pub(super) fn held(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    /// Reads once more, which may wait. Returns whether it holds more now.
    pub(super) fn extend(&mut self) -> bool {
        let held = self.end - self.start;
        if self.ahead.is_some() || held == MOST_BYTES {
            return false;
        }
        if self.start > 0 {
            self.bytes.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, held);
        }
        let size = (VALUES * held).clamp(LEAST_BYTES, MOST_BYTES);
        if self.bytes.len() < size {
            self.bytes.resize(size, 0);
        }
        match self.input.read(&mut self.bytes[held..]) {
            Ok(count @ 1..) => self.end += count,
            other => self.ahead = Some(other.map(drop)),
        }
        self.ahead.is_none()
    }
}

impl BufRead for Window {
    #[inline]
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.start == self.end && !self.extend() {
            self.ahead.take().transpose()?;
        }
        Ok(self.held())
    }

    #[inline]
    fn consume(&mut self, count: usize) {
        self.start = (self.start + count).min(self.end);
    }
}

impl Read for Window {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(into)?;
        self.consume(count);
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fails once, and then has ended.
    struct Damaged(bool);

    impl Read for Damaged {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            if std::mem::take(&mut self.0) { Err(io::Error::other("damaged")) } else { Ok(0) }
        }
    }

    #[test]
    fn a_failure_that_is_met_ahead_comes_after_the_bytes_before_it() {
        let mut window = Window::new(Box::new(b"one ".chain(&b"two"[..]).chain(Damaged(true))));
        assert_eq!([(); 4].map(|()| window.extend()), [true, true, false, false]);
        assert_eq!(window.fill_buf().unwrap(), b"one two");
        window.consume(7);
        assert_eq!(window.fill_buf().unwrap_err().to_string(), "damaged");
    }

    #[test]
    fn it_grows_only_so_far() {
        let mut window = Window::new(Box::new(io::repeat(b' ')));
        while window.extend() {}
        assert_eq!(window.held().len(), MOST_BYTES);
    }
}
