//! A throwaway home folder, and an environment from which nothing real can be reached.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;

use super::command::Command;
use super::ports::ClosedPort;
use super::processes::{self, Process};
use super::{poll, tools};

/// Dropping it ends every process that was started through it, and deletes its files.
pub struct Home {
    folder: TempDir,
    environment: BTreeMap<OsString, OsString>,
    _no_aws: ClosedPort,
}

impl Home {
    /// There are no credentials and no region, and the AWS endpoint refuses connections.
    pub fn new() -> Self {
        let folder = TempDir::with_prefix("adit-test-").unwrap();
        let root = folder.path().to_owned();
        for name in ["bin", "tmp"] {
            fs::create_dir(root.join(name)).unwrap();
        }
        std::os::unix::fs::symlink(tools::ADIT, root.join("bin/adit")).unwrap();

        let no_aws = ClosedPort::new();
        let endpoint = format!("http://127.0.0.1:{}", no_aws.port());
        let mut home = Self {
            folder,
            environment: BTreeMap::new(),
            _no_aws: no_aws,
        };
        home.set_env("HOME", &root)
            .set_env(processes::MARK, &root)
            .set_env("TMPDIR", root.join("tmp"))
            .set_env("PATH", format!("{}/bin:/usr/bin:/bin", root.display()))
            .set_env("LANG", "C.UTF-8")
            .set_env("AWS_ENDPOINT_URL", endpoint)
            .set_env("AWS_EC2_METADATA_DISABLED", "true")
            .set_env("CHECKPOINT_DISABLE", "1");
        home
    }

    /// For every command made from now on.
    pub fn set_env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        self.environment
            .insert(name.as_ref().into(), value.as_ref().into());
        self
    }

    pub fn remove_env(&mut self, name: impl AsRef<OsStr>) -> &mut Self {
        self.environment.remove(name.as_ref());
        self
    }

    /// Puts a program on PATH under `name`. adit is there already.
    pub fn link_program(&self, name: &str, program: impl AsRef<Path>) {
        std::os::unix::fs::symlink(program, self.join("bin").join(name)).unwrap();
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn join(&self, path: impl AsRef<Path>) -> PathBuf {
        self.path().join(path)
    }

    /// Writes a file, making the folders above it.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn write_executable(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.write(path, content);
        fs::set_permissions(&path, Permissions::from_mode(0o755)).unwrap();
        path
    }

    pub fn adit(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        self.command(tools::ADIT).args(arguments)
    }

    /// A command that runs in this folder, with this environment and no other.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = std::process::Command::new(program);
        command
            .env_clear()
            .envs(&self.environment)
            .current_dir(self.path());
        Command::new(command)
    }

    /// The running processes that descend from this home's commands, detached ones included.
    pub fn processes(&self) -> Vec<Process> {
        processes::marked(self.path())
    }

    /// Those of [`Self::processes`] that are adit, as a provider or otherwise.
    pub fn adit_processes(&self) -> Vec<Process> {
        let mut found = self.processes();
        found.retain(Process::is_adit);
        found
    }

    /// A process whose parent was killed is given time to notice.
    #[track_caller]
    pub fn assert_no_adit_left(&self) {
        let gone = poll(Duration::from_mins(1), || {
            self.adit_processes().is_empty().then_some(())
        });
        assert!(gone.is_some(), "left over: {:#?}", self.adit_processes());
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        for process in self.processes() {
            process.kill();
        }
    }
}

/// A folder for a server that root has to run as another user.
pub fn server_folder() -> TempDir {
    let folder = TempDir::with_prefix_in("adit-test-server-", "/tmp").unwrap();
    fs::set_permissions(folder.path(), Permissions::from_mode(0o755)).unwrap();
    folder
}
