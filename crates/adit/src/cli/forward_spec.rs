//! `-L [[BIND:]PORT:][HOST:]REMOTE_PORT`, `-L [[BIND:]PORT:]DESTINATION` and `-D [BIND:]PORT`.

use std::str::FromStr;

use adit_core::{Error, Result};
use adit_remote::tunnel::Listen;
use adit_ssm::destination::{Destination, Kind};

const FORWARD_HINT: &str = "Write [[BIND:]PORT:][HOST:]REMOTE_PORT, as in 22, 2222:22 or 5432:db.internal:5432, or \
                            [[BIND:]PORT:]DESTINATION, as in 5432:rds:orders. IPv6 addresses go in brackets.";

/// The value of `-L`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ForwardSpec {
    pub near: NearEnd,
    pub far: FarEnd,
}

/// Where to listen. It is the value of `-D`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NearEnd {
    pub bind: Option<String>,
    pub port: u16,
}

/// Where a forward leads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FarEnd {
    /// A port of this host, or else of the instance.
    Port(Option<String>, u16),
    Named(Destination),
}

impl FromStr for ForwardSpec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text).map_err(|error| error.hint(FORWARD_HINT))
    }
}

impl ForwardSpec {
    fn parse(text: &str) -> Result<Self> {
        let parts = split(text)?;
        let (near, host, port) = match &parts[..] {
            // With a number after it, `rds` is a host like any other.
            [near @ .., kind, name] if Kind::from_prefix(kind).is_some() && !is_number(name) => {
                return Ok(Self {
                    near: NearEnd::from_parts(near)?,
                    far: FarEnd::Named(format!("{kind}:{name}").parse()?),
                });
            }
            [_] => (&parts[..0], None, parts[0]),
            [local, remote] if is_number(local) => (&parts[..1], None, *remote),
            [bind, local, remote] if is_number(local) && !is_number(bind) => {
                (&parts[..2], None, *remote)
            }
            [near @ .., host, remote] => (near, Some(*host), *remote),
            [] => return Err(Error::usage("it is empty")),
        };
        Ok(Self {
            near: NearEnd::from_parts(near)?,
            far: FarEnd::Port(host.map(parse_host).transpose()?, parse_port(port)?),
        })
    }
}

impl NearEnd {
    /// Returns the address to listen on.
    pub fn listen(&self, any_user: bool) -> Listen {
        Listen {
            host: self.bind.clone().unwrap_or(Listen::default().host),
            port: self.port,
            any_user,
        }
    }

    fn from_parts(parts: &[&str]) -> Result<Self> {
        let (bind, port) = match *parts {
            [] => (None, "0"),
            [port] => (None, port),
            [bind, port] => (Some(bind), port),
            _ => return Err(Error::usage("it has too many parts")),
        };
        Ok(Self {
            bind: bind.map(parse_host).transpose()?,
            port: parse_port(port)?,
        })
    }
}

impl FromStr for NearEnd {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parsed = split(text).and_then(|parts| Self::from_parts(&parts));
        parsed.map_err(|error| {
            error.hint("Write the target first, as in `adit tunnel TARGET -D [[BIND:]PORT]`.")
        })
    }
}

/// Splits at the colons that stand outside brackets.
fn split(text: &str) -> Result<Vec<&str>> {
    let mut depth = 0;
    let is_separator = |c: char| {
        depth += i32::from(c == '[') - i32::from(c == ']');
        c == ':' && depth == 0
    };
    let parts: Vec<&str> = text.split(is_separator).collect();
    if parts.contains(&"") {
        return Err(Error::usage("a part of it is empty"));
    }
    Ok(parts)
}

fn is_number(part: &str) -> bool {
    part.bytes().all(|byte| byte.is_ascii_digit())
}

fn parse_port(part: &str) -> Result<u16> {
    let port = part.parse().ok().filter(|_| is_number(part));
    port.ok_or_else(|| Error::usage(format!("{part:?} is not a port")))
}

fn parse_host(part: &str) -> Result<String> {
    if is_number(part) {
        return Err(Error::usage(format!("{part:?} is not a host")));
    }
    let inner = part
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    let host = inner.unwrap_or(if part == "*" { "0.0.0.0" } else { part });
    Ok(host.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_form() {
        for (text, bind, local_port, host) in [
            ("22", None, 0, None),
            ("2222:22", None, 2222, None),
            ("db:22", None, 0, Some("db")),
            ("rds:22", None, 0, Some("rds")),
            ("1:db:22", None, 1, Some("db")),
            ("*:1:22", Some("0.0.0.0"), 1, None),
            ("[::1]:0:[fd00::5]:22", Some("::1"), 0, Some("fd00::5")),
        ] {
            let expected = ForwardSpec {
                near: NearEnd {
                    bind: bind.map(Into::into),
                    port: local_port,
                },
                far: FarEnd::Port(host.map(Into::into), 22),
            };
            assert_eq!(text.parse(), Ok(expected));
        }
        for (text, port) in [
            ("rds:orders", 0),
            ("1:rds:orders", 1),
            ("*:2:rds:orders", 2),
        ] {
            let spec: ForwardSpec = text.parse().unwrap();
            assert_eq!(spec.far, FarEnd::Named("rds:orders".parse().unwrap()));
            assert_eq!(spec.near.port, port);
        }
        for text in [
            "",
            "rds:",
            "rds:db.example.com",
            "x:eks:main",
            "db",
            "22:",
            ":22",
            "70000",
            "+22",
            "1:2:3",
            "a:b:22",
            "a:1:b:2:3",
            "::1:22",
            "[::1:22",
        ] {
            assert!(text.parse::<ForwardSpec>().is_err(), "{text}");
        }
    }
}
