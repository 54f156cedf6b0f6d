//! The system that a program would start on: this one, an unpacked root, or an image.

use std::path::{Component, Path, PathBuf};

use adit_core::{Error, Result};

use crate::blob::Blob;
use crate::format::{Format, HEAD_LENGTH, Platform};
use crate::image::{Image, Node};

/// How many links one path may go through, as in Linux.
const MAX_LINKS: usize = 40;

/// The files and the platform that a program would start on.
pub struct System {
    files: Files,
    pub(crate) platform: Platform,
    pub(crate) is_host: bool,
}

enum Files {
    Directory(PathBuf),
    Image(Image),
}

impl System {
    /// Returns this computer.
    pub fn host() -> Self {
        Self {
            files: Files::Directory("/".into()),
            platform: Platform::host(),
            is_host: true,
        }
    }

    /// Opens another system: a directory, or a tar from `docker export` or `docker save`.
    pub fn at(root: &Path) -> Result<Self> {
        let read = || Image::read(&Blob::open(root)?);
        let files = if root.is_dir() {
            Ok(Files::Directory(root.to_owned()))
        } else {
            read().map(Files::Image)
        };
        let files = files.map_err(|error| {
            Error::caused(format!("cannot read the root {}", root.display()), &error)
                .hint("Give a directory, or a tar from `docker export` or `docker save`.")
        })?;
        let mut system = Self {
            files,
            platform: Platform {
                os: "linux",
                ..Platform::host()
            },
            is_host: false,
        };
        if system.resolve("/oci-layout".as_ref()).is_some() {
            return Err(Error::failed(format!(
                "{} is an OCI image layout, not a root",
                root.display()
            ))
            .hint("Give a tar from `docker export` or `docker save`."));
        }
        let witnesses = [
            "/bin/sh",
            "/usr/bin/env",
            "/bin/busybox",
            "/lib/ld-linux-aarch64.so.1",
            "/lib/ld-musl-aarch64.so.1",
            "/lib64/ld-linux-x86-64.so.2",
            "/lib/ld-musl-x86_64.so.1",
        ];
        let seen = witnesses.into_iter().find_map(|path| {
            Format::of(&system.open(path.as_ref())?.head(HEAD_LENGTH).ok()?).platform()
        });
        system.platform = seen.unwrap_or(system.platform);
        Ok(system)
    }

    /// Returns whether it lacks the usual folders, as an image made from scratch does, and a
    /// directory that was given by mistake.
    pub(crate) fn is_bare(&self) -> bool {
        let is_missing = |folder: &&str| self.resolve(folder.as_ref()).is_none();
        self.platform.os == "linux" && ["/bin", "/lib", "/usr"].iter().all(is_missing)
    }

    /// Returns the path without links, if it exists. Links never lead out of the root: `/` and `..`
    /// both stop at its top.
    pub(crate) fn resolve(&self, path: &Path) -> Option<PathBuf> {
        let parts = |path: &Path| {
            path.components()
                .rev()
                .map(|part| PathBuf::from(part.as_os_str()))
                .collect::<Vec<_>>()
        };
        let start = if self.is_host {
            std::path::absolute(path).ok()?
        } else {
            path.to_owned()
        };
        let mut resolved = PathBuf::from("/");
        let mut remaining = parts(&start);
        let mut links = 0;
        while let Some(part) = remaining.pop() {
            match part.components().next()? {
                Component::RootDir => resolved = "/".into(),
                Component::ParentDir => {
                    resolved.pop();
                }
                Component::Normal(name) => match self.link_at(&resolved.join(name)).ok()? {
                    Some(_) if links == MAX_LINKS => return None,
                    Some(target) => {
                        links += 1;
                        remaining.extend(parts(&target));
                    }
                    None => resolved.push(name),
                },
                _ => {}
            }
        }
        Some(resolved)
    }

    /// Opens a regular file in the system.
    pub(crate) fn open(&self, path: &Path) -> Option<Blob> {
        let path = self.resolve(path)?;
        match &self.files {
            Files::Directory(root) => Blob::open(&root.join(path.strip_prefix("/").ok()?)).ok(),
            Files::Image(image) => match image.get(&path)? {
                Node::File(blob) => Some(blob.clone()),
                _ => None,
            },
        }
    }

    /// Returns the first 16 MiB of a file in the system.
    pub(crate) fn read(&self, path: impl AsRef<Path>) -> Option<Vec<u8>> {
        self.open(path.as_ref())?.head(16 << 20).ok()
    }

    /// Returns whether a program is on PATH, or in the usual folders of another system.
    pub(crate) fn has_command(&self, name: &str) -> bool {
        if !self.is_host {
            let mut folders = [
                "/usr/local/sbin",
                "/usr/local/bin",
                "/usr/sbin",
                "/usr/bin",
                "/sbin",
                "/bin",
            ]
            .iter();
            return folders.any(|folder| self.resolve(&Path::new(folder).join(name)).is_some());
        }
        let path = std::env::var_os("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin".into());
        let name = [name, std::env::consts::EXE_SUFFIX].concat();
        std::env::split_paths(&path).any(|folder| folder.join(&name).exists())
    }

    /// Returns the family that `os-release` names.
    pub(crate) fn distribution(&self) -> Distribution {
        let release = self
            .read("/etc/os-release")
            .or_else(|| self.read("/usr/lib/os-release"))
            .unwrap_or_default();
        let release = String::from_utf8_lossy(&release);
        let ids: Vec<&str> = release
            .lines()
            .filter(|line| line.starts_with("ID=") || line.starts_with("ID_LIKE="))
            .collect();
        let is = |names: &[&str]| {
            names
                .iter()
                .any(|name| ids.iter().any(|line| line.contains(name)))
        };
        if is(&["alpine"]) || self.resolve("/etc/alpine-release".as_ref()).is_some() {
            Distribution::Alpine
        } else if is(&["debian", "ubuntu"]) {
            Distribution::Debian
        } else if is(&["fedora", "rhel", "amzn", "centos"]) {
            Distribution::RedHat
        } else if is(&["nixos"]) {
            Distribution::NixOs
        } else {
            Distribution::Other
        }
    }

    /// Returns a link's target, `None` for something that is no link, and an error if nothing is
    /// there.
    fn link_at(&self, path: &Path) -> Result<Option<PathBuf>, ()> {
        match &self.files {
            Files::Directory(root) => {
                let path = root.join(path.strip_prefix("/").map_err(drop)?);
                path.symlink_metadata()
                    .map(|_| std::fs::read_link(&path).ok())
                    .map_err(drop)
            }
            Files::Image(image) => match image.get(path).ok_or(())? {
                Node::Link(target) => Ok(Some(target.clone())),
                _ => Ok(None),
            },
        }
    }
}

/// A family of Linux distributions that install packages in the same way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Distribution {
    Alpine,
    Debian,
    RedHat,
    NixOs,
    Other,
}
