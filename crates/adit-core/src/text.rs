//! Text as editors and shells save it.

use std::borrow::Cow;
use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::{Error, Result};

/// Wraps `source` so that it gives UTF-8 without a byte-order mark.
///
/// UTF-16 is recognised by its mark alone, and its damaged parts become U+FFFD. Any other input
/// passes through unchanged and unchecked. Use [`decode`] where damage must be refused.
pub fn reader(source: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(source)
}

/// Decodes UTF-8, or UTF-16 with a byte-order mark, and refuses anything else.
///
/// The mark is dropped, and line endings stay as they are. `what` names the input in the error.
pub fn decode<'a>(bytes: &'a [u8], what: &str) -> Result<Cow<'a, str>> {
    let refuse = |why: &str| {
        Error::usage(format!("{what} is not valid text: {why}")).hint("Save it as UTF-8.")
    };
    let mut decoded = Vec::new();
    reader(bytes)
        .read_to_end(&mut decoded)
        .map_err(|error| refuse(&error.to_string()))?;
    let line_at = |offset: usize| memchr::memchr_iter(b'\n', &decoded[..offset]).count() + 1;
    if let Some(offset) = memchr::memchr(0, &decoded) {
        return Err(refuse(&format!(
            "line {} holds a NUL byte, as UTF-16 without a byte-order mark does",
            line_at(offset)
        )));
    }
    let text = str::from_utf8(&decoded).map_err(|error| {
        let line = line_at(error.valid_up_to());
        refuse(&format!("line {line} is not UTF-8"))
    })?;
    // UTF-8 has passed through, so any replacement character in it is the author's own.
    if text.contains(char::REPLACEMENT_CHARACTER) && !bytes.ends_with(&decoded) {
        return Err(refuse("it starts as UTF-16 and is damaged"));
    }
    Ok(Cow::Owned(text.to_owned()))
}

/// Returns whether `bytes` start with the byte-order mark of UTF-8 or UTF-16.
pub fn has_byte_order_mark(bytes: &[u8]) -> bool {
    encoding_rs::Encoding::for_bom(bytes).is_some()
}

/// Returns a script as a POSIX shell needs it: without a byte-order mark, and with LF for CRLF.
pub fn unix_script(script: &str) -> String {
    script.trim_start_matches('\u{feff}').replace("\r\n", "\n")
}

/// Replaces control characters, so that text from elsewhere cannot move the cursor or start a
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

#[cfg(test)]
mod tests {
    use super::*;

    fn as_utf16(text: &str) -> [Vec<u8>; 2] {
        [u16::to_le_bytes, u16::to_be_bytes]
            .map(|to_bytes| text.encode_utf16().flat_map(to_bytes).collect())
    }

    #[test]
    fn a_file_with_a_mark_reads_like_a_clean_one() {
        for clean in [String::new(), "key = välue 🔑\n".repeat(2000)] {
            let marked = format!("\u{feff}{clean}");
            let [little, big] = as_utf16(&marked);
            for bytes in [clean.as_bytes(), marked.as_bytes(), &little, &big] {
                assert_eq!(decode(bytes, "it").unwrap(), clean);
            }
        }
    }

    #[test]
    fn utf16_without_a_mark_is_refused_by_name() {
        for bytes in as_utf16("key = välue\n") {
            assert_eq!(
                decode(&bytes, "it").unwrap_err().summary(),
                "it is not valid text: line 1 holds a NUL byte, as UTF-16 without a byte-order mark does"
            );
        }
    }

    #[test]
    fn a_replacement_character_in_utf8_is_kept() {
        let marked = "\u{feff}a\u{fffd}".as_bytes();
        assert_eq!(decode(marked, "it").unwrap(), "a\u{fffd}");
    }

    #[test]
    fn damaged_text_is_refused_with_its_place() {
        let error = decode(b"a\ncaf\xe9\n", "config").unwrap_err();
        assert_eq!(
            error.summary(),
            "config is not valid text: line 2 is not UTF-8"
        );
        let marked_latin1 = b"\xef\xbb\xbfcaf\xe9";
        let odd_length = b"\xff\xfea\0b";
        let lone_surrogate = b"\xff\xfe\x00\xd8a\0";
        for bytes in [&marked_latin1[..], odd_length, lone_surrogate] {
            assert!(decode(bytes, "config").is_err(), "{bytes:?}");
        }
    }

    #[test]
    fn escape_sequences_are_disarmed() {
        assert_eq!(printable("a\x1b[2Jb\r\n\tc"), "a\u{fffd}[2Jb\n\tc");
    }
}
