//! Hiding known secrets in text that may repeat them.

use std::fmt;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use memchr::memmem;

use crate::Error;

const MASK: &str = "***";

/// A line of a secret, or its base64, is masked by itself only from this length. Shorter ones,
/// such as a lone brace, would blot out ordinary output.
const SHORTEST_PART: usize = 6;

/// `base64` and PEM break their lines at 64 or 76 characters. Forms from this length are found across breaks.
const SHORTEST_WRAPPED: usize = 16;

/// The most that escaping, a few levels deep, makes of one byte.
const LONGEST_ESCAPE: usize = 16;

/// Replaces secrets by `***`, also where they appear line by line, escaped with backslashes,
/// percent-encoded or inside base64.
#[derive(Clone, Default)]
pub struct Masker {
    forms: Vec<Vec<u8>>,
}

impl Masker {
    pub fn add(&mut self, secret: &str) {
        self.add_all([secret]);
    }

    pub fn add_all(&mut self, secrets: impl IntoIterator<Item = impl AsRef<str>>) {
        for secret in secrets {
            self.add_forms(secret.as_ref());
        }
        self.forms.sort_unstable();
        self.forms.dedup();
    }

    fn add_forms(&mut self, secret: &str) {
        let trimmed = secret.trim();
        if trimmed.is_empty() {
            return;
        }
        let whole = [trimmed.to_owned(), percent_encoded(trimmed)];
        self.forms
            .extend(Some(unescaped(trimmed.as_bytes()).0).filter(|plain| !plain.is_empty()));
        let lines = trimmed.lines().map(|line| line.trim().to_owned());
        let parts = lines
            .chain(base64_forms(secret))
            .filter(|part| part.len() >= SHORTEST_PART);
        self.forms
            .extend(whole.into_iter().chain(parts).map(String::into_bytes));
    }

    pub fn is_empty(&self) -> bool {
        self.forms.is_empty()
    }

    /// How many bytes past a cut must be kept until after masking, so that no secret is cut in two.
    pub fn longest(&self) -> usize {
        let escaped = |byte: &u8| {
            if byte.is_ascii_alphanumeric() {
                1
            } else {
                LONGEST_ESCAPE
            }
        };
        self.forms
            .iter()
            .map(|form| form.iter().map(escaped).sum::<usize>() + form.len() / SHORTEST_WRAPPED * 2)
            .max()
            .unwrap_or(0)
    }

    pub fn mask(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.mask_bytes(text.as_bytes())).into_owned()
    }

    pub fn mask_bytes(&self, bytes: &[u8]) -> Vec<u8> {
        self.mask_range(bytes, 0..bytes.len())
    }

    /// Masks the part of `bytes` in `keep`, knowing the rest: a secret that crosses an edge is hidden.
    pub fn mask_range(&self, bytes: &[u8], keep: std::ops::Range<usize>) -> Vec<u8> {
        // Marking first lets overlapping secrets hide each other whole.
        let mut hidden = vec![false; bytes.len()];
        let (plain, starts) = if !self.is_empty() && bytes.contains(&b'\\') {
            unescaped(bytes)
        } else {
            Default::default()
        };
        let is_wrapped = |form: &Vec<u8>| form.len() >= SHORTEST_WRAPPED;
        let (places, joined): (Vec<usize>, Vec<u8>) = if self.forms.iter().any(is_wrapped) {
            bytes
                .iter()
                .copied()
                .enumerate()
                .filter(|(_, byte)| !b"\r\n".contains(byte))
                .unzip()
        } else {
            Default::default()
        };
        for form in self.forms.iter().filter(|form| is_wrapped(form)) {
            for start in memmem::find_iter(&joined, form) {
                hidden[places[start]..=places[start + form.len() - 1]].fill(true);
            }
        }
        for form in &self.forms {
            for start in memmem::find_iter(&plain, form) {
                hidden[starts[start]..starts[start + form.len()]].fill(true);
            }
            for start in memmem::find_iter(bytes, form) {
                hidden[start..start + form.len()].fill(true);
            }
        }
        let mut masked = Vec::with_capacity(keep.len());
        for index in keep.clone() {
            if !hidden[index] {
                masked.push(bytes[index]);
            } else if index == keep.start || !hidden[index - 1] {
                masked.extend_from_slice(MASK.as_bytes());
            }
        }
        masked
    }

    pub fn mask_error(&self, error: Error) -> Error {
        error.map_text(|text| self.mask(text))
    }
}

impl fmt::Debug for Masker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Masker").finish_non_exhaustive()
    }
}

/// The bytes without backslash escapes, however many levels deep, and where each began. JSON
/// writers and Python each escape other characters, so no list of spellings would be complete.
fn unescaped(bytes: &[u8]) -> (Vec<u8>, Vec<usize>) {
    let (mut plain, mut starts, mut at) = (Vec::new(), Vec::new(), 0);
    let hex = |from: usize, digits: usize| {
        u16::from_str_radix(str::from_utf8(bytes.get(from..from + digits)?).ok()?, 16).ok()
    };
    let after_backslashes = |from: usize| {
        from + bytes[from..]
            .iter()
            .take_while(|&&byte| byte == b'\\')
            .count()
    };
    while let Some(&letter) = bytes.get(after_backslashes(at)) {
        let (start, next) = (at, after_backslashes(at) + 1);
        at = next;
        match (letter, hex(next, 2), hex(next, 4)) {
            _ if next == start + 1 => plain.push(letter),
            (b'n', ..) => plain.push(b'\n'),
            (b'r', ..) => plain.push(b'\r'),
            (b't', ..) => plain.push(b'\t'),
            (b'x', Some(byte), _) => {
                plain.push(byte.to_le_bytes()[0]);
                at += 2;
            }
            (b'u', _, Some(unit)) => {
                let mut units = vec![unit];
                at += 4;
                if let Some(low) =
                    hex(after_backslashes(at) + 1, 4).filter(|_| (0xd800..0xdc00).contains(&unit))
                {
                    units.push(low);
                    at = after_backslashes(at) + 5;
                }
                plain.extend(String::from_utf16_lossy(&units).bytes());
            }
            _ => plain.push(letter),
        }
        starts.resize(plain.len(), start);
    }
    starts.push(at);
    (plain, starts)
}

fn percent_encoded(text: &str) -> String {
    let spell = |byte: u8| {
        if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
            char::from(byte).to_string()
        } else {
            format!("%{byte:02X}")
        }
    };
    text.bytes().map(spell).collect()
}

/// The base64 characters that depend on the secret alone, for each of its three possible offsets.
fn base64_forms(secret: &str) -> impl Iterator<Item = String> {
    (0..3).filter_map(move |offset| {
        let shifted = [&[0; 2][..offset], secret.as_bytes()].concat();
        let own = (offset * 8).div_ceil(6)..shifted.len() * 8 / 6;
        STANDARD_NO_PAD.encode(shifted).get(own).map(str::to_owned)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masker(secrets: &[&str]) -> Masker {
        let mut masker = Masker::default();
        for secret in secrets {
            masker.add(secret);
        }
        masker
    }

    #[test]
    fn hides_each_spelling_and_nothing_else() {
        for (secret, text, expected) in [
            ("hunter2\n", "use hunter2 now", "use *** now"),
            ("a\"b\\cdef", r#"{"p":"a\"b\\cdef"}"#, r#"{"p":"***"}"#),
            (
                "a\"bcdef",
                r#""{\"p\":\"a\\\"bcdef\"}""#,
                r#""{\"p\":\"***\"}""#,
            ),
            ("pässword", r#""p\u00e4ssword""#, r#""***""#),
            (
                "Xk2&f<jq'8",
                r#"{'s': '{"p":"Xk2\\u0026f\\u003cjq\'8"}'}"#,
                r#"{'s': '{"p":"***"}'}"#,
            ),
            ("a\\nb\n/é😀", r"<a\\nb\n\/\u00E9\ud83d\ude00>", "<***>"),
            ("pässword", r"b'p\xc3\xa4ssword' \", r"b'***' \"),
            ("p@ss/word", "db://u:p%40ss%2Fword@h", "db://u:***@h"),
            ("{\n  key-line-one\n}", "{ key-line-one }", "{ *** }"),
            ("", "anything", "anything"),
        ] {
            assert_eq!(masker(&[secret]).mask(text), expected);
        }
    }

    #[test]
    fn hides_base64_whose_lines_are_broken() {
        let secret = "0123456789".repeat(9);
        let encoded = STANDARD_NO_PAD.encode(&secret);
        let wrapped = format!("{}\r\n{}\n", &encoded[..76], &encoded[76..]);
        assert_eq!(masker(&[&secret]).mask(&wrapped), "***\n");
    }

    #[test]
    fn hides_base64_at_any_offset() {
        for prefix in ["", "u", "u:"] {
            let encoded = STANDARD_NO_PAD.encode(format!("{prefix}correct horse!"));
            let masked = masker(&["correct horse"]).mask(&encoded);
            assert!(masked.contains(MASK) && masked.len() <= 9, "{masked}");
        }
    }

    #[test]
    fn overlapping_and_cut_secrets_leave_nothing() {
        let masker = masker(&["abcdef", "defghi"]);
        assert_eq!(masker.mask("<abcdefghi>"), "<***>");
        assert_eq!(masker.mask_range(b"<abcdef>", 0..4), b"<***");
        assert_eq!(masker.mask_range(b"<abcdef>", 4..8), b"***>");
    }
}
