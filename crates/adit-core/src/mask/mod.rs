//! Hiding known secrets in text that may repeat them.

mod decode;
mod lines;

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use memchr::memmem;

use self::decode::Decoded;
pub use self::lines::MaskedLines;
use crate::Error;

const MASK: &str = "***";

/// The length from which one line of a secret, or its base64, is masked by itself. A shorter one,
/// such as a lone brace, would blot out ordinary output.
const MIN_PART_LENGTH: usize = 6;

/// The length from which a form is also found across line breaks, which `base64` and PEM put in
/// after 64 or 76 characters.
const MIN_WRAPPED_LENGTH: usize = 16;

/// The length from which the start of a secret at the end of a line makes that line wait for the
/// next. Every tenth line would end in a shorter one.
const MIN_UNFINISHED_LENGTH: usize = 4;

/// The most bytes that escaping, a few levels deep, makes of one byte.
const MAX_ESCAPE_LENGTH: usize = 16;

/// The longest form that goes into the automaton. A long one that repeats itself would match at
/// every byte.
const MAX_AUTOMATON_FORM: usize = 1024;

/// The most bytes of forms that go into the automaton, which takes some 40 times as much memory.
/// Only the values of a large payload exceed it, and the rest of those are searched for one by one.
const MAX_AUTOMATON_SIZE: usize = 256 << 10;

/// Replaces secrets by `***`, also where they appear line by line, in hexadecimal or base64, or
/// escaped or quoted for JSON, a URL, a form, HTML or a shell.
#[derive(Clone, Default)]
pub struct Masker {
    /// Each secret, its lines, its base64 and its hexadecimal, all both as they are and decoded, with
    /// the shortest first.
    forms: Vec<Vec<u8>>,
    /// How many of `forms`, from the first, go into the automaton.
    automaton_forms: usize,
    /// Built at the first search, since most maskers never have an error to mask.
    automaton: Arc<OnceLock<AhoCorasick>>,
}

impl Masker {
    /// Adds a secret to hide. White space around it is ignored, and so is a blank secret.
    pub fn add(&mut self, secret: &str) {
        self.add_all([secret]);
    }

    /// Adds several secrets, which is faster than adding them one by one.
    pub fn add_all(&mut self, secrets: impl IntoIterator<Item = impl AsRef<str>>) {
        for secret in secrets {
            self.add_forms(secret.as_ref());
        }
        self.forms
            .sort_unstable_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
        self.forms.dedup();
        let mut size = 0;
        let fitting = self.forms.iter().take_while(|form| {
            size += form.len();
            form.len() <= MAX_AUTOMATON_FORM && size <= MAX_AUTOMATON_SIZE
        });
        self.automaton_forms = fitting.count();
        self.automaton = Arc::default();
    }

    fn add_forms(&mut self, secret: &str) {
        let trimmed = secret.trim();
        if trimmed.is_empty() {
            return;
        }
        self.add_form(trimmed);
        let lines = trimmed.lines().map(|line| line.trim().to_owned());
        let parts = lines
            .filter(|line| line != trimmed)
            .chain(base64_forms(secret))
            .chain(hex_forms(trimmed))
            .chain((!trimmed.is_ascii()).then(|| python_ascii(trimmed)));
        for part in parts.filter(|part| part.len() >= MIN_PART_LENGTH) {
            self.add_form(&part);
        }
    }

    fn add_form(&mut self, form: &str) {
        self.forms.push(form.into());
        let decoded = Decoded::new(form.as_bytes()).bytes;
        // Little is left of a secret that is mostly quotes, and that would match ordinary text.
        let is_telling = decoded.len() >= MIN_PART_LENGTH || decoded.len() * 2 >= form.len();
        if is_telling && decoded != form.as_bytes() {
            self.forms.push(decoded);
        }
    }

    /// Returns whether there is no secret to hide.
    pub fn is_empty(&self) -> bool {
        self.forms.is_empty()
    }

    /// Returns the most bytes that one secret can take up in a text. A caller that cuts a text
    /// keeps this many past the cut until it has masked them, so that no secret is cut in two.
    pub fn longest(&self) -> usize {
        let escaped_length = |byte: &u8| {
            if byte.is_ascii_alphanumeric() {
                1
            } else {
                MAX_ESCAPE_LENGTH
            }
        };
        let spelt_length = |form: &Vec<u8>| {
            let line_breaks = form.len() / MIN_WRAPPED_LENGTH * 2;
            form.iter().map(escaped_length).sum::<usize>() + line_breaks
        };
        self.forms.iter().map(spelt_length).max().unwrap_or(0)
    }

    /// Returns `text` with each secret replaced.
    pub fn mask(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.mask_bytes(text.as_bytes())).into_owned()
    }

    /// Returns `bytes`, which need not be text, with each secret replaced.
    pub fn mask_bytes(&self, bytes: &[u8]) -> Vec<u8> {
        self.mask_range(bytes, 0..bytes.len())
    }

    /// Returns the part of `bytes` in `keep`, masked. All of `bytes` is searched, so a secret that
    /// crosses an edge of the range is hidden too.
    pub fn mask_range(&self, bytes: &[u8], keep: Range<usize>) -> Vec<u8> {
        if self.is_empty() {
            return bytes[keep].to_vec();
        }
        let hidden = self.mark_secrets(bytes);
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

    /// Returns `error` with each secret replaced in all of its parts.
    pub fn mask_error(&self, error: Error) -> Error {
        error.map_text(|text| self.mask(text))
    }

    /// Returns for each byte whether it belongs to a secret. Marking before replacing lets secrets
    /// that overlap be hidden whole.
    fn mark_secrets(&self, bytes: &[u8]) -> Vec<bool> {
        let mut hidden = vec![false; bytes.len()];
        for found in self.find(bytes) {
            hidden[found].fill(true);
        }
        let decoded = Decoded::new(bytes);
        for found in self.find(&decoded.bytes) {
            let place = decoded.source(found.clone());
            let is_wrapped = memchr::memchr2(b'\r', b'\n', &bytes[place.clone()]).is_some();
            if !is_wrapped || found.len() >= MIN_WRAPPED_LENGTH {
                hidden[place].fill(true);
            }
        }
        hidden
    }

    /// Returns where a secret may begin that `bytes` end in the middle of.
    fn unfinished(&self, bytes: &[u8]) -> Option<usize> {
        if self.is_empty() {
            return None;
        }
        let decoded = Decoded::new(bytes);
        let text = &decoded.bytes;
        let start_of = |form: &Vec<u8>| {
            let first = (text.len() + 1).saturating_sub(form.len());
            let last = text.len().checked_sub(MIN_UNFINISHED_LENGTH)?;
            (first..=last).find(|&start| form.starts_with(&text[start..]))
        };
        let start = self.forms.iter().filter_map(start_of).min()?;
        Some(decoded.source(start..text.len()).start)
    }

    /// Returns the places where a form occurs in `text`.
    fn find<'a>(&'a self, text: &'a [u8]) -> impl Iterator<Item = Range<usize>> + 'a {
        let (short, long) = self.forms.split_at(self.automaton_forms);
        let automaton = self.automaton.get_or_init(|| {
            AhoCorasick::builder()
                .kind(Some(AhoCorasickKind::NoncontiguousNFA))
                .build(short)
                .expect("MAX_AUTOMATON_SIZE is far below the library's limit")
        });
        let in_short = automaton
            .find_overlapping_iter(text)
            .map(|found| found.range());
        let in_long = long.iter().flat_map(move |form| {
            memmem::find_iter(text, form).map(|start| start..start + form.len())
        });
        in_short.chain(in_long)
    }
}

impl fmt::Debug for Masker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Masker").finish_non_exhaustive()
    }
}

/// Returns the base64 characters that depend on the secret alone, for each of its three possible
/// offsets and in both alphabets.
fn base64_forms(secret: &str) -> impl Iterator<Item = String> {
    let standard = (0..3).filter_map(move |offset| {
        let shifted = [&[0; 2][..offset], secret.as_bytes()].concat();
        let own = (offset * 8).div_ceil(6)..shifted.len() * 8 / 6;
        STANDARD_NO_PAD.encode(shifted).get(own).map(str::to_owned)
    });
    standard.flat_map(|form| [form.replace('+', "-").replace('/', "_"), form])
}

/// Returns the secret's bytes in hexadecimal, as `xxd -p`, `od` and `openssl` write them.
fn hex_forms(secret: &str) -> Vec<String> {
    if secret.len() < MIN_PART_LENGTH {
        return Vec::new();
    }
    let pairs: Vec<String> = secret.bytes().map(|byte| format!("{byte:02x}")).collect();
    let [plain, spaced, with_colons] = ["", " ", ":"].map(|between| pairs.join(between));
    let upper_case = [plain.to_uppercase(), with_colons.to_uppercase()];
    [&[plain, spaced, with_colons][..], &upper_case].concat()
}

/// Returns the secret as Python's `ascii` writes it. There `\xNN` is a character, and not a byte as elsewhere.
fn python_ascii(secret: &str) -> String {
    let spell = |character: char| match u32::from(character) {
        ..0x80 => character.to_string(),
        code @ 0x80..0x100 => format!("\\x{code:02x}"),
        code @ 0x100..0x1_0000 => format!("\\u{code:04x}"),
        code => format!("\\U{code:08x}"),
    };
    secret.chars().map(spell).collect()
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
            ("Zq8!kT(3)/x@L", "=Zq8%21kT%283%29/x%40L&", "=***&"),
            ("Zq8!kT(3)/x@L", "=Zq8!kT(3)%2fx%40L&", "=***&"),
            ("correct horse/a+b", "p=correct+horse%2Fa%2Bb", "p=***"),
            ("100%41/sure", "p=100%252541%252Fsure", "p=***"),
            ("Zq8'kT3", r"+ false 'Zq8'\''kT3'", "+ false '***'"),
            ("Zq8'kT3", r#"'Zq8'"'"'kT3' 'Zq8''kT3'"#, "'***' '***'"),
            ("pä'ss\tword", r"$'p\303\244\'ss\tword'", "$'***'"),
            ("a<b&c'd\"e", "a&lt;b&amp;c&#39;d&#x22;e;", "***;"),
            ("hunter22", "68756e74657232320a", "***0a"),
            ("hunter22", " 68 75 6e 74\n 65 72 32 32 0a", " *** 0a"),
            ("hunter22", "68:75:6E:74:65:72:32:32", "***"),
            ("pä€😀word", r"'p\xe4\u20ac\U0001f600word'", "'***'"),
            ("hunter22", "hun\x1b[01;31m\x1b[Kter22", "***"),
            ("abc\\def\\", r#""abc\\def\\""#, r#""***\\""#),
            ("nice-day", r"CORP\nice-day", r"CORP\***"),
            ("abcd", "ab\ncd", "ab\ncd"),
            ("'''a", "a '''a", "a ***"),
        ] {
            assert_eq!(masker(&[secret]).mask(text), expected);
        }
    }

    #[test]
    fn hides_random_secrets_under_random_layers_of_escaping() {
        let percent = |text: &str| -> String {
            let spell = |byte: u8| match byte {
                b' ' => "+".to_owned(),
                _ if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
                _ => format!("%{byte:02x}"),
            };
            text.bytes().map(spell).collect()
        };
        let backslashes = |text: &str| text.as_bytes().escape_ascii().to_string();
        let shell = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
        let layers: [&dyn Fn(&str) -> String; 3] = [&percent, &backslashes, &shell];
        let alphabet: Vec<char> = "nxu041aF%\\'\"+ &;#/\té😀".chars().collect();
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..1500 {
            let middle: String = (0..8).filter_map(|_| random.choice(&alphabet)).collect();
            let secret = format!("KEY{middle}KEY");
            let mut text = secret.clone();
            for _ in 0..random.usize(1..=3) {
                text = layers[random.usize(..layers.len())](&text);
            }
            let masked = masker(&[&secret]).mask(&text);
            assert!(
                !masked.contains("KEY"),
                "{secret:?} as {text} gave {masked}"
            );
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
    fn a_secret_that_overlaps_itself_or_lies_inside_another_leaves_nothing() {
        assert_eq!(masker(&["abcabc"]).mask("<abcabcabc>"), "<***>");
        assert_eq!(masker(&["cd", "abcdef"]).mask("<abcdef>"), "<***>");
    }

    #[test]
    fn a_secret_that_is_added_after_a_search_is_hidden_by_that_clone_alone() {
        let first = masker(&["hunter2"]);
        assert_eq!(first.mask("hunter2 swordfish"), "*** swordfish");
        let mut second = first.clone();
        second.add("swordfish");
        assert_eq!(second.mask("hunter2 swordfish"), "*** ***");
        assert_eq!(first.mask("hunter2 swordfish"), "*** swordfish");
    }

    #[test]
    fn a_secret_too_long_for_the_automaton_is_hidden() {
        let long = format!("{}!", "k".repeat(MAX_AUTOMATON_FORM));
        let text = format!("<{long}> hunter2");
        assert_eq!(masker(&[&long]).mask(&text), "<***> hunter2");
        assert_eq!(masker(&[&long, "hunter2"]).mask(&text), "<***> ***");
    }

    #[test]
    fn secrets_too_many_for_the_automaton_are_hidden() {
        let mut masker = Masker::default();
        masker.add_all((0..10_000).map(|number| format!("{number:040}")));
        assert!(masker.automaton_forms < 10_000);
        let text = format!("<{:040}> <{:040}>", 1, 9_999);
        assert_eq!(masker.mask(&text), "<***> <***>");
    }

    #[test]
    fn overlapping_and_cut_secrets_leave_nothing() {
        let masker = masker(&["abcdef", "defghi"]);
        assert_eq!(masker.mask("<abcdefghi>"), "<***>");
        assert_eq!(masker.mask_range(b"<abcdef>", 0..4), b"<***");
        assert_eq!(masker.mask_range(b"<abcdef>", 4..8), b"***>");
    }
}
