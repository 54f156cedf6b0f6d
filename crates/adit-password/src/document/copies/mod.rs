//! The other copies of a login inside its secret: under further keys, in URLs and in connection
//! strings. Each is updated in its own encoding, or reported.

mod syntax;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

use adit_core::Masker;
use regex::{Captures, Regex};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use self::syntax::{Syntax, decode, encode, is_plain, regex};
use super::{Document, Known, Rewritten, is_same_host};
use crate::login::Protocol;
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

/// The login in `scheme://user:password@host`.
static URL_LOGIN: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?<scheme>[a-zA-Z0-9+]*)://(?<user>[^:/?#@\s]*)(?::(?<password>[^/\s]*))?@(?<host>[^:/?,@\s]*)",
    )
});
/// The start of a setting that holds a user or a password, up to its value.
static SETTING: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?i)(?<lead>^|[?&;,\s])(?:(?<prefix>[a-z_.-]*?)(?<password>password|passwd|pwd|pass)|(?:[a-z_.-]*[_.-]|pg|db)?(?:user ?id|user ?name|user|uid)) *= *",
    )
});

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

/// A `user=` or `password=` in a string.
struct Setting {
    kind: SettingKind,
    /// Where its value is written.
    range: Range<usize>,
    value: String,
    syntax: Syntax,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum SettingKind {
    User,
    Password,
    /// A name such as `DB_PASSWORD` or `sslpassword`, which is the login's only if its value says so.
    SomePassword,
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
        let added = password_key.filter(|key| !ordered.contains_key(*key));
        let mut members = Vec::new();
        for key in ordered.keys().map(String::as_str).chain(added) {
            let inner_path = if path.is_empty() {
                key.to_owned()
            } else {
                format!("{path}.{key}")
            };
            let is_own_user_key = password_key.is_some()
                && user_key_prefix(key).is_some_and(|prefix| prefix.is_empty());
            let names_old_user = user_key_prefix(key).is_some()
                && ordered.get(key).and_then(Value::as_str) == self.old_user;
            let value = match self.new_user {
                _ if password_key == Some(key) || self.is_copy(&ordered, key) => {
                    Value::from(self.new_password).to_string()
                }
                Some(user) if names_old_user => {
                    let prefix = user_key_prefix(key);
                    let mut passwords = ordered
                        .keys()
                        .filter(|other| password_key_prefix(other) == prefix)
                        .peekable();
                    // With no password of its own beside it, the name may or may not be this login's.
                    if !is_own_user_key && passwords.peek().is_none() {
                        self.report(&inner_path);
                    }
                    if is_own_user_key || passwords.any(|other| self.is_copy(&ordered, other)) {
                        Value::from(user).to_string()
                    } else {
                        written[key].to_string()
                    }
                }
                _ if ADDRESS_KEYS.contains(&key.to_lowercase().as_str()) => {
                    written[key].to_string()
                }
                _ => self.value(written[key].get(), &inner_path),
            };
            members.push(format!("{}:{value}", Value::from(key)));
        }
        format!("{{{}}}", members.join(","))
    }

    /// Returns whether a member such as `db_password` is a copy of the password. If the `db_user`
    /// beside it is another user, the password is that user's, though it be the same.
    fn is_copy(&self, object: &Map<String, Value>, key: &str) -> bool {
        let Some(prefix) = password_key_prefix(key) else {
            return false;
        };
        let old = self.document.real_password(self.known.placeholder);
        let names_other_service = Protocol::of(&prefix).is_some() && self.is_other_service(&prefix);
        old.is_some_and(|old| object[key] == old)
            && !names_other_service
            && object
                .iter()
                .filter(|(other, _)| user_key_prefix(other).is_some_and(|other| other == prefix))
                .filter_map(|(_, user)| user.as_str())
                .all(|user| self.is_this_user(user))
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
        if is_stale {
            self.report(path);
        }
        rewritten
    }

    fn report(&mut self, path: &str) {
        if !self.stale_keys.iter().any(|key| key == path) {
            self.stale_keys.push(path.to_owned());
        }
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
        let is_this_host = self.is_this_host(&url["host"]);
        if let Some(password) = url.name("password").filter(|found| !found.is_empty()) {
            let is_old = [password.as_str(), &decode(password.as_str())]
                .into_iter()
                .any(|written| Some(written) == self.old_password);
            // This user's password on this host is a copy even if it is out of date already.
            if !is_old && !is_this_host {
                return self.old_password.is_some();
            }
            if !is_this_host && self.is_other_service(&url["scheme"]) {
                return false;
            }
            edits.push((password.range(), encode(self.new_password)));
        } else if !is_this_host {
            return true;
        }
        if let Some(new_user) = self.new_user.filter(|_| !user.is_empty()) {
            edits.push((user.range(), encode(new_user)));
        }
        true
    }

    /// Edits `user=` and `password=` if they are this login. Returns `false` if they may be, and
    /// have to stay.
    fn edit_settings(&self, text: &str, edits: &mut Vec<Edit>) -> bool {
        let settings = Setting::find_all(text);
        let of_kind = |kind| settings.iter().filter(move |setting| setting.kind == kind);
        if of_kind(SettingKind::User).any(|user| !self.is_this_user(&user.value)) {
            return true;
        }
        let mut passwords: Vec<&Setting> = settings
            .iter()
            .filter(|setting| setting.kind != SettingKind::User)
            .filter(|setting| {
                let spellings = [&setting.value, &text[setting.range.clone()]];
                self.old_password
                    .is_some_and(|old| spellings.contains(&old))
            })
            .collect();
        if passwords.is_empty() {
            let mut words = text.split(|c: char| !c.is_ascii_alphanumeric() && !".-_".contains(c));
            let is_this_login = of_kind(SettingKind::User).next().is_some()
                && words.any(|word| self.is_this_host(word));
            passwords.extend(of_kind(SettingKind::Password));
            if !is_this_login {
                return self.old_password.is_some() || passwords.is_empty();
            }
        }
        let new_users = of_kind(SettingKind::User).filter_map(|user| Some((user, self.new_user?)));
        let new_passwords = passwords
            .into_iter()
            .map(|password| (password, self.new_password));
        for (setting, new) in new_users.chain(new_passwords) {
            let Some(replacement) = setting.syntax.write(new, &text[setting.range.clone()]) else {
                return false;
            };
            edits.push((setting.range.clone(), replacement));
        }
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

    /// Returns whether a URL's scheme, or a word such as `redis`, is not this server's. That service
    /// keeps the old password, even if it is the same.
    fn is_other_service(&self, name: &str) -> bool {
        self.known
            .protocol
            .is_some_and(|own| Protocol::of(name) != Some(own))
    }

    fn is_this_host(&self, name: &str) -> bool {
        let mut hosts = [self.known.host, self.document.host()]
            .into_iter()
            .flatten();
        hosts.any(|host| is_same_host(host, name))
    }

    /// Returns whether a name can be that of the secret's user. A cache's URL may have none.
    fn is_this_user(&self, name: &str) -> bool {
        name.is_empty() || self.old_user.is_none_or(|user| user == name)
    }
}

impl Setting {
    /// Returns each one in `text` that has a value.
    fn find_all(text: &str) -> Vec<Self> {
        let mut settings = Vec::new();
        let mut position = 0;
        while let Some(found) = SETTING.captures_at(text, position) {
            let syntax = Syntax::of(text, &found["lead"]);
            let start = found.get_match().end();
            let (length, value) = syntax.read(&text[start..]);
            position = start + length;
            let kind = match found.name("prefix") {
                None => SettingKind::User,
                Some(prefix) if prefix.is_empty() => SettingKind::Password,
                Some(_) => SettingKind::SomePassword,
            };
            if !value.is_empty() {
                settings.push(Self {
                    kind,
                    range: start..position,
                    value,
                    syntax,
                });
            }
        }
        settings
    }
}

/// Returns the `db` of `db_password`, or `None` for a key that is not a password's.
fn password_key_prefix(key: &str) -> Option<String> {
    let key = key.to_lowercase();
    let words = ["pass", "pwd", "token", "secret", "auth"];
    let start = words.iter().filter_map(|word| key.find(word)).min()?;
    Some(key[..start].trim_end_matches(['_', '-', '.']).to_owned())
}

/// Returns the `db` of `db_user`, or `None` for a key that is not a user's.
fn user_key_prefix(key: &str) -> Option<String> {
    let key = key.to_lowercase();
    let words = ["user", "username", "user_name", "login"];
    let prefix = words.iter().find_map(|word| key.strip_suffix(word))?;
    Some(prefix.trim_end_matches(['_', '-', '.']).to_owned())
}

#[cfg(test)]
mod tests;
