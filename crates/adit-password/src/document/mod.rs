//! A secret's JSON, of which only the login is ever changed.

mod copies;

use adit_core::{Error, ExposeSecret, Result, SecretString};
use serde_json::{Map, Value};

use self::copies::Rewriter;
use crate::Target;
use crate::login::Protocol;
use crate::server::Login;

/// The first of these that a secret has is its password.
const PASSWORD_KEYS: [&str; 3] = ["password", "auth_token", "authToken"];
/// The first of these that a secret has is its user's name.
const USER_KEYS: [&str; 2] = ["username", "user"];

/// The JSON object in a version of the secret.
#[derive(Clone, Default)]
pub(crate) struct Document {
    members: Map<String, Value>,
    text: String,
}

/// A secret's value with another login.
pub(crate) struct Rewritten {
    pub text: SecretString,
    /// The keys that still hold the old password, in a form that adit cannot change.
    pub stale_keys: Vec<String>,
}

/// What is known of a secret's login from outside the secret.
#[derive(Clone, Copy, Default)]
pub(crate) struct Known<'a> {
    pub user: Option<&'a str>,
    pub host: Option<&'a str>,
    /// What the server speaks, if adit knows that.
    pub protocol: Option<Protocol>,
    pub placeholder: &'a str,
}

impl Document {
    /// Parses a secret's value. The error never quotes it.
    pub fn parse(text: &SecretString) -> Result<Self> {
        let text = text.expose_secret().trim_start_matches('\u{feff}');
        let members = serde_json::from_str(text).map_err(|_| {
            Error::failed("the secret's value is not a JSON object")
                .hint(r#"Store it as {"username": "…", "password": "…"}."#)
        })?;
        Ok(Self {
            members,
            text: text.to_owned(),
        })
    }

    /// Returns the string under a key in any case, unless it is empty.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.members[self.spelling(key)?]
            .as_str()
            .filter(|text| !text.is_empty())
    }

    /// Returns the stored password, which may be the placeholder.
    pub fn password(&self) -> Option<&str> {
        self.text(self.password_key())
    }

    /// Returns the stored password, unless it is the placeholder.
    pub fn real_password(&self, placeholder: &str) -> Option<&str> {
        self.password().filter(|password| *password != placeholder)
    }

    /// Returns the user's name.
    pub fn username(&self) -> Option<&str> {
        self.usernames().next()
    }

    /// Returns the name under each key that can hold the user's.
    pub fn usernames(&self) -> impl Iterator<Item = &str> {
        USER_KEYS.into_iter().filter_map(|key| self.text(key))
    }

    /// Returns the JSON with another login, also in every URL and connection string that holds the
    /// present one. The other values are kept as they were written.
    pub fn with_login(&self, new: Login<'_>, known: Known<'_>) -> Rewritten {
        Rewriter::new(self, new, known).rewrite()
    }

    /// Returns the database that the secret names. One that RDS's console made for a cluster names
    /// an instance too, and the cluster is the one to change.
    pub fn target(&self) -> Option<Target> {
        let cluster = self
            .text("dbClusterIdentifier")
            .map(|id| Target::RdsCluster(id.to_owned()));
        cluster.or_else(|| {
            Some(Target::RdsInstance(
                self.text("dbInstanceIdentifier")?.to_owned(),
            ))
        })
    }

    /// Returns the `host`, without the port that Terraform's `endpoint` attribute adds to it.
    pub fn host(&self) -> Option<&str> {
        self.text("host").map(|host| split_port(host).0)
    }

    /// Returns the port from `port`, where it is a number or a string, or else from `host`.
    pub fn port(&self) -> Result<Option<u16>> {
        let written = match self.spelling("port").map(|key| &self.members[key]) {
            None | Some(Value::Null) => String::new(),
            Some(Value::String(text)) => text.trim().to_owned(),
            Some(other) => other.to_string(),
        };
        if written.is_empty() {
            return Ok(self.text("host").and_then(|host| split_port(host).1));
        }
        match written.parse() {
            Ok(port @ 1..) => Ok(Some(port)),
            _ => Err(Error::failed(
                "the secret's \"port\" is not a number from 1 to 65535",
            )),
        }
    }

    /// Refuses a secret whose readers would not find the new password.
    pub fn check_password_key(&self) -> Result<()> {
        let looks_like_one = |key: &&String| {
            ["pass", "pwd", "token"]
                .iter()
                .any(|part| key.to_lowercase().contains(part))
        };
        match self.members.keys().find(looks_like_one) {
            Some(key) if !self.members.contains_key(self.password_key()) => {
                Err(Error::failed(format!(
                    "the secret has no key \"password\", and its {key:?} would be left as it is"
                ))
                .hint("Rename that key. If it is not this password, add an empty \"password\"."))
            }
            _ => Ok(()),
        }
    }

    fn password_key(&self) -> &str {
        PASSWORD_KEYS
            .into_iter()
            .find_map(|key| self.spelling(key))
            .unwrap_or(PASSWORD_KEYS[0])
    }

    /// Returns the key as the secret writes it, in whatever case.
    fn spelling(&self, key: &str) -> Option<&str> {
        let spellings = self
            .members
            .keys()
            .filter(|written| written.eq_ignore_ascii_case(key));
        spellings
            .min_by_key(|written| *written != key)
            .map(String::as_str)
    }
}

/// Returns whether two host names are the same, whatever their case and final dot.
pub(crate) fn is_same_host(one: &str, other: &str) -> bool {
    one.trim_end_matches('.')
        .eq_ignore_ascii_case(other.trim_end_matches('.'))
}

fn split_port(host: &str) -> (&str, Option<u16>) {
    match host
        .split_once(':')
        .map(|(name, port)| (name, port.parse()))
    {
        Some((name, Ok(port))) => (name, Some(port)),
        _ => (host, None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_read_as_people_write_it() {
        for (text, port) in [
            (r#"{"Host":"h","Port":6380}"#, Some(6380)),
            (r#"{"host":"h","port":"6380"}"#, Some(6380)),
            (r#"{"host":"h:6380"}"#, Some(6380)),
            (r#"{"host":"h","port":null}"#, None),
        ] {
            let document = Document::parse(&text.into()).unwrap();
            assert_eq!((document.host(), document.port()), (Some("h"), Ok(port)));
        }
        for text in [r#"{"port":70000}"#, r#"{"port":"x"}"#, r#"{"port":0}"#] {
            assert!(Document::parse(&text.into()).unwrap().port().is_err());
        }
    }

    #[test]
    fn only_the_password_changes() {
        let new = Login {
            user: None,
            password: "n\"w",
        };
        for (before, after) in [
            (
                r#"{"z":1.10,"password":"old","a":[12345678901234567890123]}"#,
                r#"{"z":1.10,"password":"n\"w","a":[12345678901234567890123]}"#,
            ),
            (
                "\u{feff}{\"auth_token\": \"old\"}\r\n",
                r#"{"auth_token":"n\"w"}"#,
            ),
            (r#"{"Password":"old"}"#, r#"{"Password":"n\"w"}"#),
            ("{}", r#"{"password":"n\"w"}"#),
        ] {
            assert_eq!(
                Document::parse(&before.into())
                    .unwrap()
                    .with_login(new, Known::default())
                    .text
                    .expose_secret(),
                after
            );
        }
        for text in ["hunter22", "[]", "\"x\""] {
            assert!(Document::parse(&text.into()).is_err());
        }
    }
}
