//! The other copies of a login inside its secret: under further keys, in URLs and in connection
//! strings. Each is updated in its own encoding, or reported.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

use adit_core::Masker;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use regex::{Captures, Regex};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::{Document, Known, Rewritten, is_same_host};
use crate::server::Login;

/// The keys that say where the server is. They hold no copy, even if one equals a weak password.
const ADDRESS_KEYS: [&str; 7] = [
    "engine",
    "host",
    "dbname",
    "database",
    "dbinstanceidentifier",
    "dbclusteridentifier",
    "masterarn",
];
/// The characters that a URL has to encode. The others mean the same in every format.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

/// The login in `scheme://user:password@host`.
static URL_LOGIN: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"://(?<user>[^:/?#@\s]*)(?::(?<password>[^/\s]*))?@(?<host>[^:/?,@\s]*)")
});
/// The start of a setting that holds a user or a password, up to its value.
static SETTING: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?i)(?<lead>^|[?&;,\s])[a-z_.-]*?(?:(?<password>password|passwd|pwd|pass)|user ?id|user ?name|user|uid) *= *",
    )
});
/// A value in quotes or braces.
static QUOTED: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"^(?:'(?:[^'\\]|\\.|'')*'|"(?:[^"]|"")*"|\{(?:[^}]|\}\})*\})"#));

/// Writes a document again with another login.
pub(super) struct Rewriter<'a> {
    document: &'a Document,
    /// The stored password, which may be the placeholder.
    old_password: Option<&'a str>,
    new_password: &'a str,
    old_user: Option<&'a str>,
    /// The user's new name, if it changes.
    new_user: Option<&'a str>,
    known: Known<'a>,
    stale_keys: Vec<String>,
}

/// A part of a string, and what replaces it.
type Edit = (Range<usize>, String);

/// How a string of settings separates and quotes its values.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Syntax {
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

impl<'a> Rewriter<'a> {
    /// Prepares to put `new` in place of the document's login.
    pub fn new(document: &'a Document, new: Login<'a>, known: Known<'a>) -> Self {
        let old_user = document.username().or(known.user);
        Self {
            document,
            old_password: document.password(),
            new_password: new.password,
            old_user,
            new_user: new
                .user
                .filter(|user| old_user.is_some_and(|old| old != *user)),
            known,
            stale_keys: Vec::new(),
        }
    }

    /// Returns the new value of the secret.
    pub fn rewrite(mut self) -> Rewritten {
        let document = self.document;
        let text = self.object(&document.text, "", Some(document.password_key()));
        Rewritten {
            text: text.into(),
            stale_keys: self.stale_keys,
        }
    }

    /// Rewrites a JSON object. The secret's own has a `password_key`, which is added if need be.
    fn object(&mut self, json: &str, path: &str, password_key: Option<&str>) -> String {
        let ordered: Map<String, Value> = serde_json::from_str(json).unwrap_or_default();
        let written: HashMap<String, &RawValue> = serde_json::from_str(json).unwrap_or_default();
        // Beside another user's name, the same password may be that user's.
        let is_shared = ordered.iter().any(|(key, value)| {
            is_user_key(key) && value.as_str().is_some_and(|user| !self.is_this_user(user))
        });
        let added = password_key.filter(|key| !ordered.contains_key(*key));
        let mut members = Vec::new();
        for key in ordered.keys().map(String::as_str).chain(added) {
            let text = ordered.get(key).and_then(Value::as_str);
            let is_copy = !is_shared
                && is_password_key(key)
                && text.is_some()
                && text == self.document.real_password(self.known.placeholder);
            let value = match self.new_user {
                _ if is_copy || password_key == Some(key) => {
                    Value::from(self.new_password).to_string()
                }
                Some(user) if is_user_key(key) && text == self.old_user => {
                    Value::from(user).to_string()
                }
                _ if ADDRESS_KEYS.contains(&key.to_lowercase().as_str()) => {
                    written[key].to_string()
                }
                _ if path.is_empty() => self.value(written[key].get(), key),
                _ => self.value(written[key].get(), &format!("{path}.{key}")),
            };
            members.push(format!("{}:{value}", Value::from(key)));
        }
        format!("{{{}}}", members.join(","))
    }

    /// Rewrites any JSON value. One in which nothing changes keeps its spelling.
    fn value(&mut self, json: &str, path: &str) -> String {
        let Ok(before) = serde_json::from_str::<Value>(json) else {
            return json.to_owned();
        };
        let after = match &before {
            Value::Object(_) => self.object(json, path, None),
            Value::Array(_) => {
                let items: Vec<&RawValue> = serde_json::from_str(json).unwrap_or_default();
                let items: Vec<_> = items
                    .iter()
                    .map(|item| self.value(item.get(), path))
                    .collect();
                format!("[{}]", items.join(","))
            }
            Value::String(text) if serde_json::from_str::<Map<String, Value>>(text).is_ok() => {
                Value::from(self.value(text, path)).to_string()
            }
            Value::String(text) => Value::from(self.text(text, path)).to_string(),
            _ => return json.to_owned(),
        };
        if serde_json::from_str::<Value>(&after).is_ok_and(|after| after == before) {
            return json.to_owned();
        }
        after
    }

    /// Rewrites the logins in a string, and reports its key if an old password would be left.
    fn text(&mut self, text: &str, path: &str) -> String {
        let mut edits = Vec::new();
        let mut is_stale = false;
        for url in URL_LOGIN.captures_iter(text) {
            is_stale |= !self.edit_url(&url, &mut edits);
        }
        is_stale |= !self.edit_settings(text, &mut edits);
        self.edit_pairs(text, &mut edits);
        edits.sort_by_key(|(range, _)| range.start);

        let mut rewritten = String::new();
        let mut untouched = String::new();
        let mut position = 0;
        for (range, replacement) in edits {
            // Two readings of the same text agree, so the first one serves.
            if let Some(before) = text.get(position..range.start) {
                rewritten.extend([before, &replacement]);
                untouched.extend([before, " "]);
                position = range.end;
            }
        }
        rewritten.push_str(&text[position..]);
        untouched.push_str(&text[position..]);
        is_stale |= self.holds_old_password(&untouched);
        if is_stale && !self.stale_keys.iter().any(|key| key == path) {
            self.stale_keys.push(path.to_owned());
        }
        rewritten
    }

    /// Returns whether the old password is in the text, in any encoding. One that could be there by
    /// chance is not looked for.
    fn holds_old_password(&self, text: &str) -> bool {
        let Some(old) = self.document.real_password(self.known.placeholder) else {
            return false;
        };
        let is_word = old.len() < 16 && old.bytes().all(|byte| byte.is_ascii_lowercase());
        if old.len() < 8 || text.len() < old.len() || is_word || Some(old) == self.old_user {
            return false;
        }
        let mut masker = Masker::default();
        masker.add(old);
        masker.mask(text) != text
    }

    /// Edits a URL's login if it is this one. Returns `false` if it may be, and has to stay.
    fn edit_url(&self, url: &Captures<'_>, edits: &mut Vec<Edit>) -> bool {
        let Some(user) = url.name("user") else {
            return true;
        };
        if !self.is_this_user(&decode(user.as_str())) {
            return true;
        }
        if let Some(password) = url.name("password").filter(|found| !found.is_empty()) {
            let is_old = [password.as_str(), &decode(password.as_str())]
                .into_iter()
                .any(|written| Some(written) == self.old_password);
            // This user's password on this host is a copy even if it is out of date already.
            let is_this_host = [self.known.host, self.document.host()]
                .into_iter()
                .flatten()
                .any(|host| is_same_host(host, &url["host"]));
            if !is_old && !is_this_host {
                return self.old_password.is_some();
            }
            edits.push((password.range(), encode(self.new_password)));
        }
        if let Some(new_user) = self.new_user.filter(|_| !user.is_empty()) {
            edits.push((user.range(), encode(new_user)));
        }
        true
    }

    /// Edits `user=` and `password=` if they are this login. Returns `false` if they may be, and
    /// have to stay.
    fn edit_settings(&self, text: &str, edits: &mut Vec<Edit>) -> bool {
        let mut found = Vec::new();
        let mut position = 0;
        while let Some(setting) = SETTING.captures_at(text, position) {
            let syntax = Syntax::of(text, &setting["lead"]);
            let start = setting.get_match().end();
            let (length, value) = syntax.read(&text[start..]);
            position = start + length;
            found.push((
                setting.name("password").is_some(),
                start..position,
                value,
                syntax,
            ));
        }
        if found
            .iter()
            .any(|(is_password, _, value, _)| !is_password && !self.is_this_user(value))
        {
            return true;
        }
        let mut new_edits = Vec::new();
        for (is_password, range, value, syntax) in found {
            let written = &text[range.clone()];
            let new = match self.new_user {
                _ if value.is_empty() => continue,
                _ if is_password
                    && [&value, written].contains(&self.old_password.unwrap_or_default()) =>
                {
                    self.new_password
                }
                _ if is_password => return self.old_password.is_some() && self.new_user.is_none(),
                Some(user) => user,
                None => continue,
            };
            match syntax.write(new, written) {
                Some(replacement) => new_edits.push((range, replacement)),
                None => return false,
            }
        }
        edits.append(&mut new_edits);
        true
    }

    /// Edits `user:password` outside a URL, as Go's MySQL driver and `.pgpass` have it. They encode
    /// differently, so the new login must need no encoding.
    fn edit_pairs(&self, text: &str, edits: &mut Vec<Edit>) {
        let (Some(user), Some(password)) = (self.old_user, self.old_password) else {
            return;
        };
        let new_user = self.new_user.unwrap_or(user);
        if !is_plain(new_user) || !is_plain(self.new_password) {
            return;
        }
        for (start, pair) in text.match_indices(&format!("{user}:{password}")) {
            let end = start + pair.len();
            let starts_field = text[..start]
                .chars()
                .next_back()
                .is_none_or(|c| ":\n".contains(c));
            let ends_field = text[end..]
                .chars()
                .next()
                .is_none_or(|c| "@\r\n".contains(c));
            if starts_field && ends_field {
                edits.push((start..end, format!("{new_user}:{}", self.new_password)));
            }
        }
    }

    /// Returns whether a name can be that of the secret's user. A cache's URL may have none.
    fn is_this_user(&self, name: &str) -> bool {
        name.is_empty() || self.old_user.is_none_or(|user| user == name)
    }
}

impl Syntax {
    /// Tells the syntax from the whole string and from the character before a setting.
    fn of(text: &str, lead: &str) -> Self {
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
    fn read(self, text: &str) -> (usize, String) {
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
    fn write(self, value: &str, written: &str) -> Option<String> {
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

fn is_password_key(key: &str) -> bool {
    let key = key.to_lowercase();
    ["pass", "pwd", "token", "secret", "auth"]
        .iter()
        .any(|part| key.contains(part))
}

fn is_user_key(key: &str) -> bool {
    let key = key.to_lowercase();
    ["user", "username", "user_name", "uid", "login"]
        .iter()
        .any(|end| key.ends_with(end))
}

/// Returns whether a value is written the same in every format.
fn is_plain(value: &str) -> bool {
    encode(value) == value
}

fn encode(value: &str) -> String {
    utf8_percent_encode(value, RESERVED).to_string()
}

fn decode(text: &str) -> Cow<'_, str> {
    percent_decode_str(text).decode_utf8_lossy()
}

/// Takes out libpq's backslashes.
fn unescape(text: &str) -> String {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| regex(r"\\(.)"));
    ESCAPE.replace_all(text, "$1").into_owned()
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns are constants")
}

#[cfg(test)]
mod tests;
