//! Hiding known secrets in text that may repeat them.

use std::fmt;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use memchr::memmem;

use crate::Error;

pub const MASK: &str = "***";

/// A line of a secret, or an encoded form, is masked by itself only from this length. Shorter ones,
/// such as a lone brace, would blot out ordinary output.
const SHORTEST_PART: usize = 6;

/// Replaces secrets by [`MASK`], also where they appear line by line, JSON-escaped (once or twice),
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
        let escaped = json_escaped(trimmed);
        let ascii_escaped = ascii_only(&escaped);
        let mut whole = vec![
            trimmed.to_owned(),
            json_escaped(&escaped),
            json_escaped(&ascii_escaped),
            percent_encoded(trimmed),
        ];
        whole.extend([escaped, ascii_escaped]);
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
        self.forms.iter().map(Vec::len).max().unwrap_or(0)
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
        for form in &self.forms {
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

fn json_escaped(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// As Python's JSON writer spells text outside ASCII.
fn ascii_only(text: &str) -> String {
    let spell = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    text.encode_utf16().map(spell).collect()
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
            ("p@ss/word", "db://u:p%40ss%2Fword@h", "db://u:***@h"),
            ("{\n  key-line-one\n}", "{ key-line-one }", "{ *** }"),
            ("", "anything", "anything"),
        ] {
            assert_eq!(masker(&[secret]).mask(text), expected);
        }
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
