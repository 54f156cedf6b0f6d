//! A secret's JSON, of which only the password is ever changed.

use adit_core::{Error, ExposeSecret, Result, SecretString};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::Target;

/// The first of these that a secret has is its password.
const PASSWORD_KEYS: [&str; 3] = ["password", "auth_token", "authToken"];

#[derive(Clone, Default)]
pub(crate) struct Document {
    members: Map<String, Value>,
    text: String,
}

impl Document {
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

    pub fn text(&self, key: &str) -> Option<&str> {
        self.members
            .get(key)?
            .as_str()
            .filter(|text| !text.is_empty())
    }

    pub fn password(&self) -> Option<&str> {
        self.text(self.password_key())
    }

    /// The other values are kept as they were written.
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

    /// A secret that RDS's console made for a cluster names both, and the cluster is the one to change.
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

    pub fn address(&self) -> Option<(String, u16)> {
        let port = self.members.get("port").map_or(Some(6379), |port| {
            port.to_string().trim_matches('"').parse().ok()
        });
        Some((self.text("host")?.to_owned(), port?))
    }

    fn password_key(&self) -> &'static str {
        PASSWORD_KEYS
            .into_iter()
            .find(|key| self.members.contains_key(*key))
            .unwrap_or(PASSWORD_KEYS[0])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_password_changes() {
        for (before, after) in [
            (
                r#"{"z":1.10,"password":"old","a":[12345678901234567890123]}"#,
                r#"{"z":1.10,"password":"n\"w","a":[12345678901234567890123]}"#,
            ),
            (
                "\u{feff}{\"auth_token\": \"old\"}\r\n",
                r#"{"auth_token":"n\"w"}"#,
            ),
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
