//! Undoing escapes and quotes, so that all spellings of a secret come out the same.
//!
//! Each program escapes other characters, and their layers nest, so no list of spellings would be
//! complete. Secrets and text are both decoded instead. The result need not be what the writer
//! meant: it only has to be the same for a text and for that text escaped once more.

use std::ops::Range;

/// The length of the longest escape that is recognised, which is a colour's.
const MAX_ESCAPE: usize = 24;

/// A text with its escapes decoded to any depth, `+` as a space, and without quotes, line breaks,
/// colours and other backslashes.
pub(super) struct Decoded {
    pub bytes: Vec<u8>,
    /// For each of `bytes`, where it stood in the text.
    sources: Vec<Range<usize>>,
}

impl Decoded {
    /// Decodes `text` in one pass.
    pub fn new(text: &[u8]) -> Self {
        let mut decoded = Self {
            bytes: Vec::with_capacity(text.len()),
            sources: Vec::with_capacity(text.len()),
        };
        for (at, &byte) in text.iter().enumerate() {
            decoded.push(byte, at..at + 1);
        }
        if decoded.bytes.last() == Some(&b'\\') {
            decoded.remove_last(1);
        }
        decoded
    }

    /// Returns the part of the text that a range of `bytes`, which is not empty, came from.
    pub fn source(&self, range: Range<usize>) -> Range<usize> {
        self.sources[range.start].start..self.sources[range.end - 1].end
    }

    /// Adds a byte. If that completes an escape, its meaning is added in the escape's place, and may
    /// in turn complete one of the layer below.
    fn push(&mut self, mut byte: u8, mut source: Range<usize>) {
        loop {
            if self.bytes.last() == Some(&b'\\') && !matches!(byte, b'x' | b'u' | b'0'..=b'3') {
                source.start = self.remove_last(1);
                byte = after_backslash(byte);
            }
            match byte {
                b'\'' | b'"' | b'\r' | b'\n' => return,
                b'+' => byte = b' ',
                _ => {}
            }
            self.bytes.push(byte);
            self.sources.push(source.clone());
            let tail = &self.bytes[self.bytes.len().saturating_sub(MAX_ESCAPE)..];
            let Some((length, meaning)) = escape_at_end(tail) else {
                return;
            };
            source.start = self.remove_last(length);
            match meaning {
                Meaning::Byte(next) => byte = next,
                Meaning::Character(character) => match u8::try_from(character) {
                    Ok(next) if next.is_ascii() => byte = next,
                    _ => {
                        for next in character.encode_utf8(&mut [0; 4]).bytes() {
                            self.push(next, source.clone());
                        }
                        return;
                    }
                },
                Meaning::Nothing => return,
            }
        }
    }

    /// Removes the last `count` bytes, and returns where the first of them stood.
    fn remove_last(&mut self, count: usize) -> usize {
        let kept = self.bytes.len() - count;
        let start = self.sources[kept].start;
        self.bytes.truncate(kept);
        self.sources.truncate(kept);
        start
    }
}

/// What an escape stands for.
enum Meaning {
    Byte(u8),
    Character(char),
    Nothing,
}

fn after_backslash(letter: u8) -> u8 {
    match letter {
        b'a' => 0x07,
        b'b' => 0x08,
        b'E' => 0x1b,
        b'f' => 0x0c,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'v' => 0x0b,
        other => other,
    }
}

/// Returns the length and the meaning of the escape that `tail` ends in.
fn escape_at_end(tail: &[u8]) -> Option<(usize, Meaning)> {
    let byte = |digits: &[u8], radix| Some(Meaning::Byte(number(digits, radix)?.try_into().ok()?));
    match tail {
        [.., b';'] => entity_at_end(tail),
        [.., b'm' | b'K'] => {
            let escape = &tail[memchr::memrchr(0x1b, tail)?..];
            (colour_length(escape)? == escape.len()).then_some((escape.len(), Meaning::Nothing))
        }
        [.., b'%', a, b] => Some((3, byte(&[*a, *b], 16)?)),
        [.., b'\\', b'x', a, b] => Some((4, byte(&[*a, *b], 16)?)),
        [.., b'\\', a, b, c] => Some((4, byte(&[*a, *b, *c], 8)?)),
        [.., b'\\', b'u', _, _, _, _] => utf16_at_end(tail),
        _ => None,
    }
}

/// Reads `\uXXXX`, or two that make a pair. Half of a pair stays as it is.
fn utf16_at_end(tail: &[u8]) -> Option<(usize, Meaning)> {
    let unit = |escape: &[u8]| u16::try_from(number(escape.strip_prefix(b"\\u")?, 16)?).ok();
    let (before, last) = tail.split_last_chunk::<6>()?;
    let last = unit(last)?;
    if let Some(character) = char::from_u32(last.into()) {
        return Some((6, Meaning::Character(character)));
    }
    let first = unit(before.last_chunk::<6>()?)?;
    let character = char::decode_utf16([first, last]).next()?.ok()?;
    Some((12, Meaning::Character(character)))
}

/// Reads one of HTML's and XML's, such as `&amp;` or `&#39;`.
fn entity_at_end(tail: &[u8]) -> Option<(usize, Meaning)> {
    let entity = &tail[memchr::memrchr(b'&', tail)?..];
    let character = match &entity[1..entity.len() - 1] {
        b"amp" => '&',
        b"apos" => '\'',
        b"gt" => '>',
        b"lt" => '<',
        b"quot" => '"',
        [b'#', b'x', digits @ ..] => char::from_u32(number(digits, 16)?)?,
        [b'#', digits @ ..] => char::from_u32(number(digits, 10)?)?,
        _ => return None,
    };
    Some((entity.len(), Meaning::Character(character)))
}

/// Returns the length of the sequence that `bytes` start with, if it sets a colour or clears the
/// rest of the line.
pub(super) fn colour_length(bytes: &[u8]) -> Option<usize> {
    let rest = bytes.strip_prefix(b"\x1b[")?;
    let end = rest
        .iter()
        .position(|byte| !byte.is_ascii_digit() && *byte != b';')?;
    (matches!(rest[end], b'm' | b'K') && end + 3 <= MAX_ESCAPE).then_some(end + 3)
}

fn number(digits: &[u8], radix: u32) -> Option<u32> {
    u32::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
}
