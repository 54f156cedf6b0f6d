//! The patterns that limit where a proxy connects to.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use adit_core::{Error, Result};
use globset::{GlobBuilder, GlobMatcher};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

const MAX_LENGTH: usize = 300;

/// `HOST[:PORT]`, where the host is a name with `*` in it or without, an address or a network.
///
/// Names are resolved on the instance, so a pattern sees only what the client asked for: a network
/// matches no name, and a name no address.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    text: String,
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Clone, Debug)]
enum Hosts {
    All,
    Names(GlobMatcher),
    Network(IpNet),
}

impl Pattern {
    /// Returns whether it allows this destination.
    pub fn matches(&self, host: &str, port: u16) -> bool {
        let is_host = match (&self.hosts, host.parse::<IpAddr>()) {
            (Hosts::All, _) => true,
            (Hosts::Network(network), Ok(address)) => network.contains(&address.to_canonical()),
            (Hosts::Names(names), Err(_)) => names.is_match(without_root(host)),
            _ => false,
        };
        is_host && self.port.is_none_or(|own| own == port)
    }
}

impl FromStr for Pattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refuse = |why: &str| {
            let shown: String = text.chars().take(60).collect();
            Error::usage(format!("{shown:?} is not a pattern: {why}")).hint(
                "Write HOST or HOST:PORT, as in db.internal:5432, *.eks.amazonaws.com, 10.0.0.0/16 or [fd00::/8]:443.",
            )
        };
        if text.len() > MAX_LENGTH {
            return Err(refuse("it is too long"));
        }
        if text.contains("://") {
            return Err(refuse("it is a URL, so leave out its scheme"));
        }
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, port),
            _ => (text, "*"),
        };
        let port = match port.parse() {
            _ if port == "*" => None,
            Ok(port @ 1..) => Some(port),
            _ => return Err(refuse("its port is not between 1 and 65535")),
        };
        let host = host.trim_start_matches('[').trim_end_matches(']');
        Ok(Self {
            text: text.to_owned(),
            hosts: Hosts::parse(host).map_err(refuse)?,
            port,
        })
    }
}

impl Hosts {
    fn parse(host: &str) -> Result<Self, &'static str> {
        const NO_HOST: &str = "its host is not a name, an address or a network";
        let has_only = |allowed: fn(char) -> bool| host.chars().all(allowed);
        if host == "*" {
            return Ok(Self::All);
        }
        if let Ok(address) = host.parse::<IpAddr>() {
            return Ok(Self::Network(address.to_canonical().into()));
        }
        if let Ok(network) = host.parse() {
            return Ok(Self::Network(network));
        }
        if host.is_empty() || !has_only(|c| c.is_ascii_alphanumeric() || ".-_*".contains(c)) {
            return Err(NO_HOST);
        }
        // As a name, 10.0.* would let 10.0.example.com through.
        if has_only(|c| c.is_ascii_digit() || ".*".contains(c)) {
            return Err("a range of addresses is written as a network");
        }
        let glob = GlobBuilder::new(without_root(host))
            .case_insensitive(true)
            .build();
        Ok(Self::Names(glob.map_err(|_| NO_HOST)?.compile_matcher()))
    }
}

fn without_root(name: &str) -> &str {
    name.strip_suffix('.').unwrap_or(name)
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl TryFrom<String> for Pattern {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allows_what_it_names_and_no_more() {
        for (pattern, host, port, is_allowed) in [
            ("db.internal", "DB.internal.", 1, true),
            ("db.internal", "db.internal.example.com", 1, false),
            ("db.internal", "dbxinternal", 1, false),
            ("*.internal:5432", "a.b.internal", 5432, true),
            ("*.internal:5432", "a.internal", 22, false),
            ("*.internal", "internal", 1, false),
            ("*:443", "10.0.0.1", 443, true),
            ("10.0.0.0/16", "10.0.9.9", 1, true),
            ("10.0.0.0/16", "::ffff:10.0.9.9", 1, true),
            ("10.0.0.0/16", "10.1.0.0", 1, false),
            ("10.0.0.0/16", "10.0.0.1.example.com", 1, false),
            ("10.0.0.5:*", "10.0.0.5", 1, true),
            ("fd00::5", "fd00:0::5", 1, true),
            ("[fd00::/8]:443", "fd12::1", 443, true),
            ("[fd00::/8]:443", "fd12::1", 80, false),
        ] {
            let matches = pattern.parse::<Pattern>().unwrap().matches(host, port);
            assert_eq!(matches, is_allowed, "{pattern} and {host}:{port}");
        }
        for text in [
            "",
            ":80",
            "db:0",
            "db:http",
            "10.0.*",
            "10.0.0.0/33",
            "a,b",
            "https://db",
        ] {
            assert!(text.parse::<Pattern>().is_err(), "{text}");
        }
    }
}
