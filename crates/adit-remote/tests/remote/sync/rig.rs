//! Copies in either direction, each from a fresh start, and what they leave.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use adit_core::{Result, Silent};
use adit_remote::files::{self, Options, RemotePath, Report, Transfer};
use adit_remote::transport::Local;
use adit_remote::{Host, InstanceId, Remote, Wait};

use super::faults::{Faults, Faulty};
use crate::support::{Machine, Userland, within_deadline};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Up,
    Down,
}

/// A machine, and a direction in which to copy.
pub struct Rig {
    pub machine: Machine,
    pub way: Way,
    local: Local,
}

impl Rig {
    pub fn new(userland: Userland, way: Way) -> Self {
        let mut kept = Local::default();
        let machine = Machine::behind(userland, |local| {
            kept = local.clone();
            Arc::new(local)
        });
        Self {
            machine,
            way,
            local: kept,
        }
    }

    /// Returns a rig for each direction.
    pub fn both_ways() -> [Self; 2] {
        [Way::Up, Way::Down].map(|way| Self::new(Userland::Dash, way))
    }

    /// Starts the instance's shells through this line of shell, which ends by running `"$@"`.
    pub fn start_through(&mut self, line: &str) {
        let shell = self.local.shell.take().unwrap();
        let script = format!("#!/bin/sh\nset -- {} \"$@\"\n{line}\n", shell.display());
        let path = self.machine.local("../through");
        write(&path, script, 0o755);
        self.local.shell = Some(path);
    }

    /// Makes the instance's user the owner of all files, but not root, whoever runs the tests.
    pub fn without_privileges(mut self) -> Self {
        self.start_through(r#"exec /usr/bin/unshare --map-user=1000 --map-group=1000 "$@""#);
        self
    }

    /// Returns a path on the side that copies come from.
    pub fn from(&self, path: &str) -> PathBuf {
        match self.way {
            Way::Up => self.machine.local(path),
            Way::Down => self.machine.home(path),
        }
    }

    /// Returns a path on the side that copies go to.
    pub fn to(&self, path: &str) -> PathBuf {
        match self.way {
            Way::Up => self.machine.home(path),
            Way::Down => self.machine.local(path),
        }
    }

    pub fn copy(&self, sources: &[&str], destination: &str, options: &Options) -> Result<Report> {
        let outcome = self.copy_despite(&Arc::default(), sources, destination, options);
        outcome.unwrap()
    }

    /// Copies, and returns `None` if the faults have killed the copy.
    pub fn copy_despite(
        &self,
        faults: &Arc<Faults>,
        sources: &[&str],
        destination: &str,
        options: &Options,
    ) -> Option<Result<Report>> {
        let transfer = Transfer::new(3);
        let remote = |path: &str| RemotePath::new(path).unwrap();
        self.on_host(faults, async |host| {
            if self.way == Way::Up {
                let sources: Vec<_> = sources.iter().map(|path| self.from(path)).collect();
                files::send(host, &sources, &remote(destination), options, &transfer).await
            } else {
                let sources: Vec<_> = sources.iter().map(|path| remote(path)).collect();
                files::receive(host, &sources, &self.to(destination), options, &transfer).await
            }
        })
    }

    /// Does `work` as a process of its own would, so that nothing of it is left running here.
    pub fn on_host<T>(
        &self,
        faults: &Arc<Faults>,
        work: impl AsyncFnOnce(&Host) -> T,
    ) -> Option<T> {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.enable_all().build().unwrap().block_on(async {
            let transport = Faulty(self.local.clone(), Arc::clone(faults));
            let remote = Remote::new(Arc::new(transport), Arc::new(Silent));
            let host = remote.host_by_id(InstanceId::new("localhost"), None, Wait::none());
            within_deadline(faults.kill.run_until_cancelled(work(&host))).await
        })
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        open_up(&self.machine.home(".."));
    }
}

/// Lets the owner into every directory below `root`.
pub fn open_up(root: &Path) {
    let _ = Command::new("chmod")
        .args(["-Rf", "u+rwX"])
        .arg(root)
        .status();
}

/// Returns the options of `cp -r`.
pub fn recursive() -> Options {
    Options {
        recursive: true,
        ..Options::default()
    }
}

/// Writes a file, and makes the directories above it.
pub fn write(path: &Path, content: impl AsRef<[u8]>, mode: u32) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
    set_mode(path, mode);
}

pub fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

pub fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().mode() & 0o7777
}

/// Returns each path below `root` with its kind and mode, and its content's sum or its target.
pub fn snapshot(root: &Path) -> BTreeMap<PathBuf, String> {
    let describe = |found: walkdir::DirEntry| {
        let path = found.path();
        let content = match fs::read_link(path) {
            Ok(target) => target.as_os_str().as_bytes().escape_ascii().to_string(),
            Err(_) if found.file_type().is_file() => {
                files::sha256(fs::File::open(path).ok()?).ok()?
            }
            Err(_) => String::new(),
        };
        let relative = path.strip_prefix(root).unwrap().to_owned();
        Some((
            relative,
            format!("{:o} {content}", found.metadata().ok()?.mode()),
        ))
    };
    let walk = walkdir::WalkDir::new(root).into_iter();
    walk.flatten().filter_map(describe).collect()
}

/// Returns the paths below `root`.
pub fn names(root: &Path) -> Vec<String> {
    let paths = snapshot(root).into_keys().skip(1);
    paths.map(|path| path.display().to_string()).collect()
}
