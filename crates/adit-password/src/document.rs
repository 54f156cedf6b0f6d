//! A secret's JSON, of which only the password is ever changed.

use adit_core::{Error, ExposeSecret, Result, SecretString};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::Target;
use crate::backend::Server;

/// The first of these that a secret has is its password.
const PASSWORD_KEYS: [&str; 3] = ["password", "auth_token", "authToken"];

/// The JSON object in a version of the secret.
#[derive(Clone, Default)]
pub(crate) struct Document {
    members: Map<String, Value>,
    text: String,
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

    /// Returns the JSON with another password. The other values are kept as they were written.
    pub fn with_password(&self, password: &str) -> SecretString {
        let written: std::collections::HashMap<String, &RawValue> =
            serde_json::from_str(&self.text).unwrap_or_default();
        let password_key = self.password_key();
        let added = (!self.members.contains_key(password_key)).then_some(password_key);
        let member = |key: &str| match written.get(key) {
            Some(value) if key != password_key => format!("{}:{value}", Value::from(key)),
            _ => format!("{}:{}", Value::from(key), Value::from(password)),
        };
        let members: Vec<String> = self
            .members
            .keys()
            .map(String::as_str)
            .chain(added)
            .map(member)
            .collect();
        format!("{{{}}}", members.join(",")).into()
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

    /// Returns the `host` and `port` of a cache, where the port defaults to Redis's.
    pub fn address(&self) -> Option<(String, u16)> {
        let port = self.spelling("port").map_or(Some(6379), |key| {
            self.members[key].to_string().trim_matches('"').parse().ok()
        });
        Some((self.text("host")?.to_owned(), port?))
    }

    /// Refuses a secret that is not this server's, or whose readers would not find the new password.
    pub fn check(&self, target: &Target, server: &Server) -> Result<()> {
        if let (Some(stored), Some(real)) = (self.text("username"), &server.user)
            && stored != real
        {
            return Err(Error::failed(format!("the secret is for the user {stored:?}, and this would change the password of {real:?} on {target}"))
                .hint("AWS's API changes only that user's password. Change an application's user with SQL."));
        }
        let names_it = |key| {
            let id = target.id().rsplit(':').next().unwrap_or_default();
            !target.is_cache()
                && self
                    .text(key)
                    .is_some_and(|named| named.eq_ignore_ascii_case(id))
        };
        let is_its_host = server
            .address
            .as_ref()
            .is_some_and(|(host, _)| self.text("host") == Some(host));
        if let Some(named) = self.target()
            && !(names_it("dbClusterIdentifier")
                || names_it("dbInstanceIdentifier")
                || is_its_host && !target.is_cache())
        {
            return Err(Error::failed(format!("the secret belongs to {named}, and this would fill it with the password of {target}"))
                .hint("Check both names. If the database was renamed or restored, correct the identifier in the secret first."));
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_password_changes() {
        let spelt = Document::parse(&r#"{"Host":"h","Port":6380}"#.into()).unwrap();
        assert_eq!(spelt.address(), Some(("h".to_owned(), 6380)));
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
                    .with_password("n\"w")
                    .expose_secret(),
                after
            );
        }
        for text in ["hunter22", "[]", "\"x\""] {
            assert!(Document::parse(&text.into()).is_err());
        }
    }
}
