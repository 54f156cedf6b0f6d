//! A path on an instance.

use std::fmt;

use adit_core::{Error, Result};

use super::name;

/// A path on an instance. It starts with `/`, or with `./` for the user's home, so that it cannot pass for an option.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RemotePath(Vec<u8>);

impl RemotePath {
    /// Checks a path as the user wrote it. `~` is the only thing that is expanded.
    pub fn new(path: impl AsRef<[u8]>) -> Result<Self> {
        let path = path.as_ref();
        if path.contains(&0) || path.len() > 4096 {
            return Err(Error::usage(
                "the path holds a NUL byte or is longer than 4096 bytes",
            ));
        }
        Ok(Self(match path {
            b"" | b"~" | b"." => b"./.".to_vec(),
            [b'~', b'/', rest @ ..] => [b"./", rest].concat(),
            [b'/', ..] | [b'.', b'/', ..] => path.to_vec(),
            _ => [b"./", path].concat(),
        }))
    }

    /// Takes a path that a copy has made from one that was checked.
    pub(super) fn derived(path: &[u8]) -> Self {
        Self(path.to_vec())
    }

    /// Returns the path as the instance is given it.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Returns the path of `name` under this one. An empty name gives the path itself.
    pub fn join(&self, name: &[u8]) -> Self {
        if name.is_empty() {
            self.clone()
        } else {
            Self([self.0.strip_suffix(b"/").unwrap_or(&self.0), name].join(&b'/'))
        }
    }

    /// Returns the directory that holds it.
    pub fn parent(&self) -> Self {
        Self(self.0[..=memchr::memrchr(b'/', &self.0).unwrap_or(0)].to_vec())
    }

    /// Returns its last part, or `None` for a path that ends in `.` or `..`, or is the root.
    pub fn name(&self) -> Option<&[u8]> {
        Some(name::of_source(&self.0)).filter(|name| !name.is_empty())
    }

    /// Returns whether it is relative to the user's home.
    pub fn is_in_home(&self) -> bool {
        self.0.starts_with(b"./")
    }

    /// Returns whether it can only name a directory.
    pub fn ends_in_slash(&self) -> bool {
        self.0.ends_with(b"/")
    }
}

impl fmt::Display for RemotePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&name::shown(&self.0))
    }
}
