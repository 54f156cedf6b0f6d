//! The ways to name an instance.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use adit_core::{Error, Result};
use serde::{Deserialize, Serialize};

const MAX_LENGTH: usize = 400;

/// The id of one machine: `i-…` or `mi-…`, or for a container `ecs:CLUSTER/TASK/CONTAINER` or the
/// agent's own `ecs:CLUSTER_TASK_RUNTIME`.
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

    /// Returns the cluster, task and container of an id that is written with slashes.
    pub fn container_parts(&self) -> Option<[&str; 3]> {
        let parts: Vec<&str> = self.0.strip_prefix("ecs:")?.split('/').collect();
        parts.try_into().ok()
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
    Tag {
        key: String,
        value: String,
    },
    /// Several tags, as keys and values, which must all match.
    Tags(Vec<(String, String)>),
    /// The instance that has this private address.
    Address(IpAddr),
    /// The instances of this Auto Scaling group.
    Group(String),
    /// The containers of a service or a task.
    Containers(ContainerName),
    /// Any instance in this VPC. Users do not write it: it stands in where they name no target.
    Vpc(String),
}

/// What follows `ecs:` in `ecs:CLUSTER/SERVICE[/CONTAINER]`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainerName {
    pub cluster: String,
    /// The name of a service, or the id of a task.
    pub service: String,
    pub container: Option<String>,
}

impl ContainerName {
    /// Returns the task's id, if that stands in place of a service.
    pub fn task(&self) -> Option<&str> {
        let is_id = self.service.len() == 32 && is_hexadecimal(&self.service);
        is_id.then_some(&self.service)
    }
}

impl Target {
    /// Returns whether this names containers rather than instances.
    pub fn is_container(&self) -> bool {
        match self {
            Self::Id(id) => id.is_container(),
            other => matches!(other, Self::Containers(_)),
        }
    }

    /// Returns the parts of a container's name, unless that is the agent's own.
    pub fn container_name(&self) -> Option<ContainerName> {
        match self {
            Self::Containers(name) => Some(name.clone()),
            Self::Id(id) => id
                .container_parts()
                .map(|[cluster, task, container]| ContainerName {
                    cluster: cluster.to_owned(),
                    service: task.to_owned(),
                    container: Some(container.to_owned()),
                }),
            _ => None,
        }
    }

    /// Returns the one tag that this text could also be, such as a Name that looks like an address
    /// or a value that holds `,tag:`. Where that tag matches an instance, it is what is meant.
    pub fn as_one_tag(&self) -> Option<Self> {
        match self {
            Self::Tags(_) | Self::Address(_) | Self::Group(_) => one_tag(&self.to_string()),
            _ => None,
        }
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refuse = |why: &str| {
            let shown: String = text.chars().take(60).collect();
            Error::usage(format!("{shown:?} is not a target: {why}")).hint(
                "Give an id (i-…, mi-…), a Name tag, tag:Key=Value, a private address, asg:NAME or ecs:CLUSTER/SERVICE.",
            )
        };
        if text.trim().is_empty() {
            return Err(refuse("it is empty"));
        }
        if text.len() > MAX_LENGTH || text.contains(char::is_control) {
            return Err(refuse("it is too long or holds a control character"));
        }
        let digits = text.strip_prefix("i-").or(text.strip_prefix("mi-"));
        if digits.is_some_and(|digits| digits.len() >= 8 && is_hexadecimal(digits)) {
            return Ok(Self::Id(InstanceId::new(text)));
        }
        if text.starts_with("ecs:") {
            return containers(text).ok_or_else(|| {
                refuse("a container is ecs:CLUSTER/SERVICE or ecs:CLUSTER/SERVICE/CONTAINER")
            });
        }
        if let Some(group) = text.strip_prefix("asg:").filter(|group| !group.is_empty()) {
            return Ok(Self::Group(group.to_owned()));
        }
        if let Ok(address) = text.parse() {
            return Ok(Self::Address(address));
        }
        several_tags(text)
            .or_else(|| one_tag(text))
            .ok_or_else(|| refuse("a tag needs a key, = and a value"))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => id.fmt(f),
            Self::Tag { key, value } if key == "Name" => f.write_str(value),
            Self::Tag { key, value } => write!(f, "tag:{key}={value}"),
            Self::Tags(tags) => {
                let tags = tags.iter().map(|(key, value)| format!("tag:{key}={value}"));
                f.write_str(&tags.collect::<Vec<_>>().join(","))
            }
            Self::Address(address) => address.fmt(f),
            Self::Group(name) => write!(f, "asg:{name}"),
            Self::Containers(name) => {
                write!(f, "ecs:{}/{}", name.cluster, name.service)?;
                let mut container = name.container.iter();
                container.try_for_each(|container| write!(f, "/{container}"))
            }
            Self::Vpc(id) => write!(f, "an instance in {id}"),
        }
    }
}

fn is_hexadecimal(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn containers(text: &str) -> Option<Target> {
    let parts: Vec<&str> = text.strip_prefix("ecs:")?.split('/').collect();
    let (cluster, service, container) = match parts[..] {
        _ if parts.contains(&"") => return None,
        // The agent's own name for a container is CLUSTER_TASK_RUNTIME.
        [agent] if agent.matches('_').count() >= 2 => {
            return Some(Target::Id(InstanceId::new(text)));
        }
        [cluster, service] => (cluster, service, None),
        [cluster, service, container] => (cluster, service, Some(container.to_owned())),
        _ => return None,
    };
    let name = ContainerName {
        cluster: cluster.to_owned(),
        service: service.to_owned(),
        container,
    };
    if name.task().is_some() && name.container.is_some() {
        return Some(Target::Id(InstanceId::new(text)));
    }
    Some(Target::Containers(name))
}

/// Reads `tag:A=1,tag:B=2`. A comma that no `tag:` follows belongs to a value.
fn several_tags(text: &str) -> Option<Target> {
    let tags = text.strip_prefix("tag:")?.split(",tag:").map(key_and_value);
    let tags: Vec<_> = tags.collect::<Option<_>>()?;
    (tags.len() > 1).then_some(Target::Tags(tags))
}

fn one_tag(text: &str) -> Option<Target> {
    let (key, value) = match text.strip_prefix("tag:") {
        Some(tag) => key_and_value(tag)?,
        None => ("Name".to_owned(), text.to_owned()),
    };
    Some(Target::Tag { key, value })
}

fn key_and_value(tag: &str) -> Option<(String, String)> {
    let (key, value) = tag.split_once('=')?;
    (!key.is_empty() && !value.is_empty()).then(|| (key.to_owned(), value.to_owned()))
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
    fn tells_the_kinds_apart() {
        let tag = |key: &str, value: &str| Target::Tag {
            key: key.into(),
            value: value.into(),
        };
        let parse = |text: &str| {
            let target: Target = text.parse().unwrap();
            assert_eq!(target.to_string(), text);
            target
        };
        assert_eq!(parse("tag:Roles=web,db"), tag("Roles", "web,db"));
        assert_eq!(parse("tag:A=1,tag:B"), tag("A", "1,tag:B"));
        let both = parse("tag:A=1,2,tag:B=3");
        let pairs = [("A", "1,2"), ("B", "3")].map(|(key, value)| (key.into(), value.into()));
        assert_eq!(both, Target::Tags(pairs.into()));
        assert_eq!(both.as_one_tag(), Some(tag("A", "1,2,tag:B=3")));
        assert_eq!(
            parse("10.0.0.5").as_one_tag(),
            Some(tag("Name", "10.0.0.5"))
        );
        assert_eq!(parse("asg:web"), Target::Group("web".into()));

        let task = "0123456789abcdef".repeat(2);
        for text in ["ecs:a/b", "ecs:a/b/c", &format!("ecs:a/{task}")] {
            assert!(matches!(parse(text), Target::Containers(_)), "{text}");
        }
        let Target::Id(id) = parse(&format!("ecs:a_b/{task}/c")) else {
            panic!("a task with its container is an id");
        };
        assert_eq!(id.container_parts(), Some(["a_b", &task, "c"]));
        for text in ["ecs:", "ecs:a", "ecs:a/", "ecs:a//c", "ecs:a/b/c/d"] {
            assert!(text.parse::<Target>().is_err(), "{text}");
        }
    }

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
