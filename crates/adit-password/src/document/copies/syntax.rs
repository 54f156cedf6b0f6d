//! How URLs and connection strings quote their values.

use std::borrow::Cow;
use std::sync::LazyLock;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use regex::Regex;

/// The characters that a URL has to encode. The others mean the same in every format.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

/// A value in quotes or braces.
static QUOTED: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"^(?:'(?:[^'\\]|\\.|'')*'|"(?:[^"]|"")*"|\{(?:[^}]|\}\})*\})"#));

/// How a string of settings separates and quotes its values.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Syntax {
    /// A URL's query, as JDBC has it.
    Query,
    /// libpq's `host=h password='p'`.
    Spaces,
    /// ADO.NET's `Host=h;Password="p"`.
    Semicolons,
    /// ODBC's `Driver=d;Pwd={p}`.
    Odbc,
    /// Anything else, such as the lines of a `.env` file.
    Unknown,
}

impl Syntax {
    /// Tells the syntax from the whole string and from the character before a setting.
    pub fn of(text: &str, lead: &str) -> Self {
        static SEMICOLONS: LazyLock<Regex> = LazyLock::new(|| regex(r"; *[A-Za-z][A-Za-z ]*="));
        static ODBC: LazyLock<Regex> =
            LazyLock::new(|| regex(r"(?i)(^|; *)(driver|dsn)=|^jdbc:sqlserver:"));
        static LIBPQ: LazyLock<Regex> =
            LazyLock::new(|| regex(r"^(.* )?(host|hostaddr|dbname|service) *=.*$"));
        match lead {
            "?" | "&" => Self::Query,
            _ if ODBC.is_match(text) => Self::Odbc,
            _ if lead != "," && LIBPQ.is_match(text) && !SEMICOLONS.is_match(text) => Self::Spaces,
            _ if SEMICOLONS.is_match(text) && !text.contains('\n') => Self::Semicolons,
            _ => Self::Unknown,
        }
    }

    /// Reads the value at the start of `text`, and returns its length there and what it means.
    pub fn read(self, text: &str) -> (usize, String) {
        if let Some(quoted) = QUOTED.find(text).filter(|_| self != Self::Query) {
            let inner = &text[1..quoted.end() - 1];
            let closing = &text[quoted.end() - 1..quoted.end()];
            let value = match self {
                Self::Spaces => unescape(inner),
                _ => inner.replace(&closing.repeat(2), closing),
            };
            return (quoted.end(), value);
        }
        let ends: &[char] = match self {
            Self::Query => &['&', ' ', '\r', '\n'],
            Self::Spaces => &[' '],
            Self::Semicolons | Self::Odbc => &[';'],
            Self::Unknown => &[' ', ',', ';', '\r', '\n'],
        };
        let bare = text.split(ends).next().unwrap_or_default().trim_end();
        let value = match self {
            Self::Query => decode(&bare.replace('+', " ")).into_owned(),
            Self::Spaces => unescape(bare),
            _ => bare.to_owned(),
        };
        (bare.len(), value)
    }

    /// Encodes a value that replaces `written`, or returns `None` if the way to do so is not known.
    pub fn write(self, value: &str, written: &str) -> Option<String> {
        Some(match self {
            Self::Query => encode(value),
            _ if is_plain(value) && QUOTED.is_match(written) => {
                format!("{}{value}{}", &written[..1], &written[written.len() - 1..])
            }
            _ if is_plain(value) => value.to_owned(),
            Self::Spaces => format!("'{}'", value.replace('\\', r"\\").replace('\'', r"\'")),
            Self::Semicolons => format!("\"{}\"", value.replace('"', "\"\"")),
            Self::Odbc => format!("{{{}}}", value.replace('}', "}}")),
            Self::Unknown => return None,
        })
    }
}

/// Returns whether a value is written the same in every format.
pub(super) fn is_plain(value: &str) -> bool {
    encode(value) == value
}

/// Encodes a value for a URL.
pub(super) fn encode(value: &str) -> String {
    utf8_percent_encode(value, RESERVED).to_string()
}

/// Decodes a part of a URL.
pub(super) fn decode(text: &str) -> Cow<'_, str> {
    percent_decode_str(text).decode_utf8_lossy()
}

/// Takes out libpq's backslashes.
fn unescape(text: &str) -> String {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| regex(r"\\(.)"));
    ESCAPE.replace_all(text, "$1").into_owned()
}

/// Compiles one of this module's patterns.
pub(super) fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns are constants")
}
