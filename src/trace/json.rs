//! Walks a JSON document of any size, and hands its small inner values to serde one at a time.
//!
//! serde's own reader would hold a string or a nest of any size, and is several times slower than on a slice.

use std::io::{ErrorKind, Read};

use anyhow::{anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::error::Category;

/// The size limit for one event, with all its strings. The longest kernel signatures take a few thousand bytes.
const LARGEST_VALUE: usize = 4 << 20;
/// The limit on the unpacked document. A minute of eight busy GPUs takes a few gigabytes.
const LARGEST_DOCUMENT: usize = 64 << 30;
const CUT_SHORT: &str = "it is cut short. Let the profiler finish writing, or copy it again";

pub struct JsonStream<R> {
    input: R,
    /// Holds [`LARGEST_VALUE`] bytes from `at` on, unless the input ends sooner.
    window: Vec<u8>,
    at: usize,
    bytes_before_window: usize,
    is_last_window: bool,
}

impl<R: Read> JsonStream<R> {
    pub fn new(input: R) -> Self {
        Self { input, window: Vec::new(), at: 0, bytes_before_window: 0, is_last_window: false }
    }

    /// The next byte that is not white space.
    pub fn peek(&mut self) -> anyhow::Result<Option<u8>> {
        for _ in 0..LARGEST_VALUE {
            self.fill()?;
            match self.window.get(self.at) {
                Some(byte) if byte.is_ascii_whitespace() => self.at += 1,
                next => return Ok(next.copied()),
            }
        }
        bail!("it is blank for over {} MiB, which no profiler writes", LARGEST_VALUE >> 20)
    }

    pub fn value<'a, T: Deserialize<'a>>(&'a mut self) -> anyhow::Result<T> {
        self.peek()?;
        let (offset, rest) = (self.offset(), &self.window[self.at..]);
        let mut values =
            serde_json::Deserializer::from_slice(&rest[..rest.len().min(LARGEST_VALUE)]).into_iter();
        match values.next().map(|value| value.map_err(|error| error.classify())) {
            Some(Ok(value)) => {
                self.at += values.byte_offset();
                Ok(value)
            }
            None | Some(Err(Category::Eof)) if rest.len() < LARGEST_VALUE => bail!(CUT_SHORT),
            None | Some(Err(Category::Eof)) => {
                bail!(
                    "the entry at byte {offset} is over {} MiB, which no profiler writes",
                    LARGEST_VALUE >> 20
                )
            }
            Some(Err(_)) => Err(unexpected(offset)),
        }
    }

    /// `element` must consume one value.
    pub fn array(&mut self, element: impl FnMut(&mut Self) -> anyhow::Result<()>) -> anyhow::Result<()> {
        self.sequence(*b"[]", element)
    }

    /// `member` gets a key, and must consume its value.
    pub fn object(
        &mut self,
        mut member: impl FnMut(&mut Self, &str) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.sequence(*b"{}", |stream| {
            let key: String = stream.value()?;
            stream.expect(b':')?;
            member(stream, &key)
        })
    }

    fn sequence(
        &mut self,
        [open, close]: [u8; 2],
        mut item: impl FnMut(&mut Self) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.expect(open)?;
        // The trace format allows a comma after the last event.
        while self.peek()? != Some(close) {
            item(self)?;
            if self.peek()? != Some(close) {
                self.expect(b',')?;
            }
        }
        self.expect(close)
    }

    fn expect(&mut self, expected: u8) -> anyhow::Result<()> {
        match self.peek()? {
            Some(byte) if byte == expected => self.at += 1,
            Some(_) => return Err(unexpected(self.offset())),
            None => bail!(CUT_SHORT),
        }
        Ok(())
    }

    fn offset(&self) -> usize {
        self.bytes_before_window + self.at
    }

    fn fill(&mut self) -> anyhow::Result<()> {
        if self.is_last_window || self.window.len() - self.at >= LARGEST_VALUE {
            return Ok(());
        }
        ensure!(
            self.offset() < LARGEST_DOCUMENT,
            "it is over {} GiB. Trace for less long",
            LARGEST_DOCUMENT >> 30
        );
        self.window.drain(..self.at);
        self.bytes_before_window += std::mem::take(&mut self.at);
        match self.input.by_ref().take(LARGEST_VALUE as u64).read_to_end(&mut self.window) {
            Ok(length) => self.is_last_window = length < LARGEST_VALUE,
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => bail!(CUT_SHORT),
            Err(error) => bail!(error),
        }
        Ok(())
    }
}

fn unexpected(offset: usize) -> anyhow::Error {
    anyhow!("it is damaged or no PyTorch profiler trace: the entry at byte {offset} makes no sense")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_that_straddle_two_windows_are_whole() {
        let numbers: Vec<u64> = (0..700_000).map(|n| 1_000_000_000_000 + n).collect();
        let text = serde_json::to_vec(&numbers).unwrap();
        assert!(text.len() > 2 * LARGEST_VALUE);
        let (mut stream, mut read) = (JsonStream::new(text.as_slice()), Vec::<u64>::new());
        stream.array(|stream| stream.value().map(|number| read.push(number))).unwrap();
        assert!(read == numbers && stream.window.len() < 2 * LARGEST_VALUE);
    }

    #[test]
    fn a_document_has_an_end() {
        let mut stream =
            JsonStream { bytes_before_window: LARGEST_DOCUMENT, ..JsonStream::new(b"0".as_slice()) };
        assert!(stream.peek().unwrap_err().to_string().contains("over 64 GiB"));
    }

    #[test]
    fn an_endless_string_or_nest_is_refused() {
        for (opening, filling) in [("\"", b'a'), ("", b'[')] {
            let mut stream = JsonStream::new(opening.as_bytes().chain(std::io::repeat(filling)));
            let error = stream.value::<serde::de::IgnoredAny>().unwrap_err();
            assert!(error.to_string().contains("over 4 MiB"), "{error}");
        }
    }
}
