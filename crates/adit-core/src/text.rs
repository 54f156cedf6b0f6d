//! Text as editors and shells save it.

use std::borrow::Cow;

use crate::{Error, Result};

/// Decodes UTF-8 or UTF-16 and drops a byte-order mark. Line endings stay as they are.
///
/// `what` names the input in the error.
pub fn decode<'a>(bytes: &'a [u8], what: &str) -> Result<Cow<'a, str>> {
    let refuse = |why: String| {
        Error::usage(format!("{what} is not valid text: {why}")).hint("Save it as UTF-8.")
    };
    let (encoding, mark_length) = Encoding::detect(bytes);
    let body = &bytes[mark_length..];
    let to_unit = match encoding {
        Encoding::Utf8 => {
            return str::from_utf8(body).map(Cow::Borrowed).map_err(|error| {
                let line = memchr::memchr_iter(b'\n', &body[..error.valid_up_to()]).count() + 1;
                refuse(format!("line {line} is not UTF-8"))
            });
        }
        Encoding::Utf16Le => u16::from_le_bytes,
        Encoding::Utf16Be => u16::from_be_bytes,
    };
    let (pairs, rest) = body.as_chunks();
    char::decode_utf16(pairs.iter().copied().map(to_unit))
        .collect::<Result<String, _>>()
        .ok()
        .filter(|_| rest.is_empty())
        .map(Cow::Owned)
        .ok_or_else(|| refuse("it starts as UTF-16 and is damaged".into()))
}

/// A script as a POSIX shell needs it: no byte-order mark, and LF for CRLF.
pub fn unix_script(script: &str) -> String {
    script.trim_start_matches('\u{feff}').replace("\r\n", "\n")
}

/// Text from elsewhere, made safe to print: control characters cannot move the cursor or start a
/// terminal command. Newlines and tabs stay.
pub fn printable(text: &str) -> String {
    text.replace("\r\n", "\n")
        .chars()
        .map(|c| match c {
            '\n' | '\t' => c,
            _ if c.is_control() => char::REPLACEMENT_CHARACTER,
            _ => c,
        })
        .collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Utf8,
    Utf16Le,
    Utf16Be,
}

impl Encoding {
    /// The encoding of text that starts with these bytes, and the length of its byte-order mark.
    pub fn detect(start: &[u8]) -> (Self, usize) {
        match start {
            [0xef, 0xbb, 0xbf, ..] => (Self::Utf8, 3),
            [0xff, 0xfe, ..] => (Self::Utf16Le, 2),
            [0xfe, 0xff, ..] => (Self::Utf16Be, 2),
            // Without a mark, UTF-16 shows as a NUL beside each ASCII character.
            [1..0x80, 0, 1..0x80, 0, ..] => (Self::Utf16Le, 0),
            [0, 1..0x80, 0, 1..0x80, ..] => (Self::Utf16Be, 0),
            _ => (Self::Utf8, 0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_saved_form_reads_alike() {
        let clean = "key = välue 🔑\n";
        for text in [clean.to_owned(), format!("\u{feff}{clean}")] {
            let little: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for bytes in [text.as_bytes(), &little, &big] {
                assert_eq!(decode(bytes, "it").unwrap(), clean);
            }
        }
    }

    #[test]
    fn damaged_text_is_refused_with_its_place() {
        let error = decode(b"a\ncaf\xe9\n", "config").unwrap_err();
        assert_eq!(
            error.summary(),
            "config is not valid text: line 2 is not UTF-8"
        );
        assert!(decode(b"\xff\xfea\0b", "config").is_err());
    }

    #[test]
    fn escape_sequences_are_disarmed() {
        assert_eq!(printable("a\x1b[2Jb\r\n\tc"), "a\u{fffd}[2Jb\n\tc");
    }
}
