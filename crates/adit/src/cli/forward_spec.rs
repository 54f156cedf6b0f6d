//! `-L [[BIND:]PORT:][HOST:]REMOTE_PORT`

use std::str::FromStr;

use adit_core::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ForwardSpec {
    pub bind: Option<String>,
    pub local_port: u16,
    pub host: Option<String>,
    pub remote_port: u16,
}

impl FromStr for ForwardSpec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refuse = |why: &str| {
            Error::usage(why).hint("Write [[BIND:]PORT:][HOST:]REMOTE_PORT, as in 22, 2222:22 or 5432:db.internal:5432. IPv6 addresses go in brackets.")
        };
        let mut depth = 0;
        let is_separator = |c: char| {
            depth += i32::from(c == '[') - i32::from(c == ']');
            c == ':' && depth == 0
        };
        let parts: Vec<&str> = text.split(is_separator).collect();
        let is_number = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
        let (bind, local_port, host, remote_port) = match parts[..] {
            _ if parts.contains(&"") => return Err(refuse("a part of it is empty")),
            [remote] => (None, "0", None, remote),
            [local, remote] if is_number(local) => (None, local, None, remote),
            [host, remote] => (None, "0", Some(host), remote),
            [bind, local, remote] if is_number(local) && !is_number(bind) => {
                (Some(bind), local, None, remote)
            }
            [local, host, remote] => (None, local, Some(host), remote),
            [bind, local, host, remote] => (Some(bind), local, Some(host), remote),
            _ => return Err(refuse("it has too many parts")),
        };
        let port = |part: &str| {
            part.parse()
                .ok()
                .filter(|_| is_number(part))
                .ok_or_else(|| refuse(&format!("{part:?} is not a port")))
        };
        let address = |part: &str| match part
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'))
        {
            _ if is_number(part) => Err(refuse(&format!("{part:?} is not a host"))),
            inner => Ok(inner
                .unwrap_or(if part == "*" { "0.0.0.0" } else { part })
                .to_owned()),
        };
        Ok(Self {
            bind: bind.map(address).transpose()?,
            local_port: port(local_port)?,
            host: host.map(address).transpose()?,
            remote_port: port(remote_port)?,
        })
    }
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
            ("1:db:22", None, 1, Some("db")),
            ("*:1:22", Some("0.0.0.0"), 1, None),
            ("[::1]:0:[fd00::5]:22", Some("::1"), 0, Some("fd00::5")),
        ] {
            let expected = ForwardSpec {
                bind: bind.map(Into::into),
                local_port,
                host: host.map(Into::into),
                remote_port: 22,
            };
            assert_eq!(text.parse(), Ok(expected));
        }
        for text in [
            "",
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
