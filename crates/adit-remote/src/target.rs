//! The ways to name an instance.

use std::fmt;
use std::str::FromStr;

use adit_core::{Error, Result};
use serde::{Deserialize, Serialize};

const MAX_LENGTH: usize = 400;

/// The id of one machine: `i-…`, `mi-…` or `ecs:…`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct InstanceId(String);

impl InstanceId {
    /// Takes an id as a transport reports it. What users type is parsed as a [`Target`].
    pub fn new(id: impl Into<String>) -> Self {
        Self(id.into())
    }

    /// Returns the id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns whether this names a container rather than an instance.
    pub fn is_container(&self) -> bool {
        self.0.starts_with("ecs:")
    }
}

impl fmt::Display for InstanceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// How the user names one machine or several.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    Id(InstanceId),
    Tag { key: String, value: String },
}

impl Target {
    /// Returns whether this names containers rather than instances.
    pub fn is_container(&self) -> bool {
        matches!(self, Self::Id(id) if id.is_container())
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refuse = |why: &str| {
            Err(Error::usage(format!(
                "{:?} is not a target: {why}",
                text.chars().take(60).collect::<String>()
            ))
            .hint("Give an id (i-…, mi-…, ecs:…), a Name tag, or tag:Key=Value."))
        };
        if text.trim().is_empty() {
            return refuse("it is empty");
        }
        if text.len() > MAX_LENGTH || text.contains(char::is_control) {
            return refuse("it is too long or holds a control character");
        }
        let digits = text.strip_prefix("i-").or(text.strip_prefix("mi-"));
        let is_id = digits.is_some_and(|digits| {
            digits.len() >= 8 && digits.bytes().all(|byte| byte.is_ascii_hexdigit())
        });
        if is_id || text.starts_with("ecs:") {
            return Ok(Self::Id(InstanceId(text.to_owned())));
        }
        match text
            .strip_prefix("tag:")
            .map_or(Some(("Name", text)), |tag| tag.split_once('='))
        {
            Some((key, value)) if !key.is_empty() && !value.is_empty() => Ok(Self::Tag {
                key: key.into(),
                value: value.into(),
            }),
            _ => refuse("a tag needs a key, = and a value"),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => id.fmt(f),
            Self::Tag { key, value } if key == "Name" => f.write_str(value),
            Self::Tag { key, value } => write!(f, "tag:{key}={value}"),
        }
    }
}

/// A target with the user that commands run as, written `[USER@]TARGET`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Login {
    pub user: Option<String>,
    pub target: Target,
}

impl Login {
    /// Adds a user who was named apart from the target.
    pub fn with_user(mut self, user: Option<&str>) -> Result<Self> {
        match (&self.user, user) {
            (_, None) => {}
            (Some(first), Some(second)) if first != second => {
                return Err(Error::usage(format!(
                    "the target names the user {first:?}, and `user` names {second:?}"
                ))
                .hint("Keep one of them."));
            }
            (_, Some(user)) if user.is_empty() || user.len() > 256 || user.contains('\0') => {
                return Err(Error::usage(
                    "the user name is empty, too long or holds a NUL",
                ));
            }
            (_, Some(user)) => self.user = Some(user.to_owned()),
        }
        Ok(self)
    }
}

impl FromStr for Login {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // A directory's user name may hold an @, and so may a tag's value.
        let before_tag = if text.starts_with("tag:") {
            ""
        } else {
            text.find("@tag:").map_or(text, |at| &text[..=at])
        };
        let (user, target) = before_tag
            .rfind('@')
            .map_or((None, text), |at| (Some(&text[..at]), &text[at + 1..]));
        Self {
            user: None,
            target: target.parse()?,
        }
        .with_user(user)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_form() {
        for (text, user, target, is_id) in [
            ("i-0123456789abcdef0", None, "i-0123456789abcdef0", true),
            (
                "ubuntu@mi-0123456789abcdef0",
                Some("ubuntu"),
                "mi-0123456789abcdef0",
                true,
            ),
            (
                "ecs:cluster_task_runtime",
                None,
                "ecs:cluster_task_runtime",
                true,
            ),
            ("i-am-a-name", None, "i-am-a-name", false),
            ("a@corp.test@web 1", Some("a@corp.test"), "web 1", false),
            (
                "tag:Owner=a@corp.test",
                None,
                "tag:Owner=a@corp.test",
                false,
            ),
            (
                "root@tag:Owner=a@b=c",
                Some("root"),
                "tag:Owner=a@b=c",
                false,
            ),
        ] {
            let login: Login = text.parse().unwrap();
            assert_eq!(
                (login.user.as_deref(), login.target.to_string().as_str()),
                (user, target)
            );
            assert_eq!(matches!(login.target, Target::Id(_)), is_id, "{text}");
        }
        for text in [
            "",
            "@web",
            "root@",
            "tag:Role",
            "tag:=web",
            "web\n",
            &"x".repeat(401),
        ] {
            assert!(text.parse::<Login>().is_err(), "{text:?}");
        }
    }
}
