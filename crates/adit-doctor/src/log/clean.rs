//! From the bytes of a pasted log to plain text, a piece at a time.

use std::borrow::Cow;
use std::io::{self, Read};
use std::sync::LazyLock;

use adit_core::text::Encoding;
use regex::Regex;

pub(super) const PIECE: usize = 256 << 10;
const LONGEST_WRAPPER: usize = 200;

/// Colour codes, also as JSON, `cat -v` and some CI pages spell them.
static COLOUR: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?:\x1b|\\u001[bB]|\^\[|\u{fffd}|␛|←)\[[0-9;]{0,12}[mK]").expect("it is valid")
});

/// What CI systems and wrappers put before each line, which would land in the middle of a wrapped message.
static PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    let parts = [
        r"[^\t\n]{1,60}\t[^\t\n]{1,60}\t",
        r"\[?(?:[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}[T ])?[0-9]{2}:[0-9]{2}:[0-9]{2}[0-9.,]*(?:Z|[+-][0-9:]{4,5})?\]?",
        r"STD(?:ERR|OUT)(?: \[[^\]\n]{0,80}\])? [a-z0-9.-]{1,20}:",
        r"[A-Za-z0-9_.-]{1,40} +\| ",
        r"##\[[a-z]+\]|\[(?:ERROR|INFO|WARN|DEBUG|TRACE)\]",
        r"[^\x00-\x7f]|[>| \t]",
    ];
    Regex::new(&format!("(?m)^(?:{})+", parts.join("|"))).expect("it is valid")
});

pub(super) struct Pieces<R> {
    log: R,
    encoding: Encoding,
    /// Read, and not yet up to the end of a line.
    pending: Vec<u8>,
    wrapper: String,
}

impl<R: Read> Pieces<R> {
    pub fn new(mut log: R) -> io::Result<Self> {
        let mut pending = Vec::new();
        log.by_ref().take(4).read_to_end(&mut pending)?;
        match pending[..] {
            [] => {
                return Err(io::Error::other(
                    "it is empty. Terraform prints its errors to stderr, so add 2>&1",
                ));
            }
            [0x1f, 0x8b, ..] | [b'P', b'K', 3, 4] => {
                return Err(io::Error::other("it is compressed. Unpack it first"));
            }
            _ => {}
        }
        let (encoding, mark) = Encoding::detect(&pending);
        Ok(Self {
            log,
            encoding,
            pending: pending.split_off(mark),
            wrapper: String::new(),
        })
    }

    pub fn next(&mut self) -> io::Result<Option<String>> {
        let is_last = self
            .log
            .by_ref()
            .take(PIECE as u64)
            .read_to_end(&mut self.pending)?
            < PIECE;
        if self.pending.is_empty() {
            return Ok(None);
        }
        let newline: &[u8] = match self.encoding {
            Encoding::Utf8 => b"\n",
            Encoding::Utf16Le => b"\n\0",
            Encoding::Utf16Be => b"\0\n",
        };
        let whole_lines = self
            .pending
            .chunks_exact(newline.len())
            .rposition(|unit| unit == newline)
            .map(|last| (last + 1) * newline.len());
        let rest = self.pending.split_off(
            whole_lines
                .filter(|_| !is_last)
                .unwrap_or(self.pending.len()),
        );
        let bytes = std::mem::replace(&mut self.pending, rest);
        let utf16 = |unit: fn([u8; 2]) -> u16| {
            String::from_utf16_lossy(
                &bytes
                    .as_chunks()
                    .0
                    .iter()
                    .copied()
                    .map(unit)
                    .collect::<Vec<_>>(),
            )
        };
        let text = match self.encoding {
            Encoding::Utf8 => String::from_utf8_lossy(&bytes),
            Encoding::Utf16Le => utf16(u16::from_le_bytes).into(),
            Encoding::Utf16Be => utf16(u16::from_be_bytes).into(),
        };
        Ok(Some(clean(&text, &mut self.wrapper)))
    }
}

/// Whether `line` starts like `prefix`, but for the numbers in it, and if so the rest.
fn strip_like<'l>(mut line: &'l str, prefix: &str) -> Option<&'l str> {
    let is_varying = |c: char| c.is_ascii_digit() || c == ' ';
    for fixed in prefix.split(is_varying).filter(|fixed| !fixed.is_empty()) {
        line = line.trim_start_matches(is_varying).strip_prefix(fixed)?;
    }
    // A prefix that ends in a number takes one with it.
    Some(if prefix.trim_end().ends_with(is_varying) {
        line.trim_start_matches(' ')
            .trim_start_matches(|c: char| c.is_ascii_digit())
    } else {
        line
    })
}

/// `wrapper` is what stood before the last "Error: ". Terraform starts a line with that word, so
/// the same will stand before the lines that follow, whichever program put it there.
fn clean(text: &str, wrapper: &mut String) -> String {
    let mut text = COLOUR.replace_all(text, "");
    if !text.contains('\n') && text.matches('\r').nth(1).is_some() {
        text = text.replace('\r', "\n").into();
    }
    let mut plain = String::with_capacity(text.len());
    for line in text.split_inclusive('\n') {
        let mut line = Cow::from(strip_like(line, wrapper).unwrap_or(line));
        if let Some(end) = line
            .find("Error: ")
            .filter(|end| (1..LONGEST_WRAPPER).contains(end))
            && !line[..end].trim().is_empty()
        {
            line[..end].clone_into(wrapper);
        }
        if line.contains('\\') && line.contains("=\"") | line.contains("\":") {
            line = line
                .replace("\\\\", "\\ ")
                .replace("\\r", "")
                .replace("\\n", "\n")
                .replace("\\t", " ")
                .replace("\\\"", "\"")
                .replace("\\u0027", "'")
                .into();
        }
        // A carriage return elsewhere may be the very fault.
        match line.strip_suffix('\n') {
            Some(line) => plain.extend([line.trim_end_matches('\r'), "\n"]),
            None => plain += &line,
        }
    }
    PREFIX.replace_all(&plain, "").into_owned()
}
