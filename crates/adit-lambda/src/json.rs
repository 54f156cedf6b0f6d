//! The strings and numbers in a JSON text, with their places in it.
//!
//! A parser's values would not do. It refuses half of a surrogate pair and a number such as `1e999`,
//! and drops the first of two equal keys, although a function is sent all of these.

use std::ops::Range;

use serde::de::IgnoredAny;

/// A string or a number in a JSON text.
pub(crate) struct Literal {
    /// Its value. Half of a surrogate pair is U+FFFD.
    pub text: String,
    pub is_string: bool,
    /// Whether it names an object's member.
    pub is_key: bool,
    /// Where `text` starts in the JSON text.
    start: usize,
    /// For the end of each escape, its offset in `text` and in the JSON text.
    escapes: Vec<(usize, usize)>,
}

impl Literal {
    /// Returns where a part of `text` stands in the JSON text.
    pub fn source(&self, part: Range<usize>) -> Range<usize> {
        let offset = |at: usize| {
            let before = self.escapes.partition_point(|(end, _)| *end <= at);
            let last_escape = self.escapes[..before].last().copied();
            let (in_text, in_json) = last_escape.unwrap_or((0, self.start));
            in_json + (at - in_text)
        };
        offset(part.start)..offset(part.end)
    }

    /// Returns whether it is a string that holds a JSON object or array.
    pub fn is_nested_json(&self) -> bool {
        self.text.trim_start().starts_with(['{', '['])
            && serde_json::from_str::<IgnoredAny>(&self.text).is_ok()
    }
}

/// Returns the literals of a text that has been checked to be JSON.
pub(crate) fn literals(json: &str) -> impl Iterator<Item = Literal> {
    let mut at = 0;
    std::iter::from_fn(move || {
        at += json[at..].find(|c: char| c == '"' || c == '-' || c.is_ascii_digit())?;
        if json[at..].starts_with('"') {
            at += 1;
            return string(json, &mut at);
        }
        let start = at;
        let length = json[at..].find(|c: char| !c.is_ascii_digit() && !"+-.eE".contains(c));
        at = length.map_or(json.len(), |length| at + length);
        Some(Literal {
            text: json[start..at].to_owned(),
            is_string: false,
            is_key: false,
            start,
            escapes: Vec::new(),
        })
    })
}

/// Reads the string whose text starts at `at`, and moves that past its closing quote.
fn string(json: &str, at: &mut usize) -> Option<Literal> {
    let start = *at;
    let mut text = String::new();
    let mut escapes = Vec::new();
    loop {
        let plain_length = json[*at..].find(['"', '\\'])?;
        text += &json[*at..*at + plain_length];
        *at += plain_length;
        if json[*at..].starts_with('"') {
            *at += 1;
            let is_key = json[*at..].trim_start().starts_with(':');
            return Some(Literal {
                text,
                is_string: true,
                is_key,
                start,
                escapes,
            });
        }
        let (character, length) = escape(&json[*at..])?;
        text.push(character);
        *at += length;
        escapes.push((text.len(), *at));
    }
}

/// Returns the meaning and the length of the escape that `json` starts with.
fn escape(json: &str) -> Option<(char, usize)> {
    let unit = |at: usize| u16::from_str_radix(json.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let character = match json.as_bytes().get(1)? {
        b'u' => {
            let decoded = char::decode_utf16([0, 6].into_iter().map_while(unit)).next()?;
            let character = decoded.unwrap_or(char::REPLACEMENT_CHARACTER);
            return Some((character, 6 * character.len_utf16()));
        }
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        other => char::from(*other),
    };
    Some((character, 2))
}
