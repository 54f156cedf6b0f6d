//! This computer as an instance, with a throwaway home and a PATH that has only the basic tools.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use adit_core::{Error, Reporter, Result};
use adit_remote::transport::Local;
use adit_remote::{Command, Host, InstanceId, Remote, Streams, Transport, Wait};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::io::AsyncRead;
use tokio::time::{sleep, timeout};

/// Far more than anything here needs on a loaded machine. It only turns a hang into a failure.
const DEADLINE: Duration = Duration::from_secs(100);
/// What an instance has on its PATH. There is no scp, SFTP server or sudo.
const PROGRAMS: &str = "sh stty dd base64 cat id setsid sleep gzip sha256sum stat chmod chown chgrp mv rm rmdir mkdir ln \
                        find readlink tee env seq wc head tr yes true false printf echo test ls touch od";

/// Whose shell and tools an instance has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Userland {
    Dash,
    Bash,
    Busybox,
}

impl Userland {
    /// Returns the file that serves as the program `name`.
    fn program(self, name: &str) -> PathBuf {
        static BUSYBOX: LazyLock<PathBuf> = LazyLock::new(|| tool("busybox", "busybox"));
        let name = match (self, name) {
            (Self::Busybox, _) => return BUSYBOX.clone(),
            (Self::Dash, "sh") => "dash",
            (Self::Bash, "sh") => "bash",
            _ => name,
        };
        find_program(Path::new("/"), name)
    }
}

/// Makes a test for each userland out of `async fn NAME(userland: Userland)`.
macro_rules! on_userlands {
    ($(#[$attribute:meta])* $test:ident) => {
        mod $test {
            use $crate::support::{Userland, within_deadline};
            #[tokio::test]
            $(#[$attribute])*
            async fn dash() {
                within_deadline(super::$test(Userland::Dash)).await;
            }
            #[tokio::test]
            $(#[$attribute])*
            async fn bash() {
                within_deadline(super::$test(Userland::Bash)).await;
            }
            #[tokio::test]
            $(#[$attribute])*
            async fn busybox() {
                within_deadline(super::$test(Userland::Busybox)).await;
            }
        }
    };
}
pub(crate) use on_userlands;

/// An instance that is this computer.
pub struct Machine {
    pub remote: Remote,
    pub host: Host,
    warnings: Arc<Warnings>,
    folder: TempDir,
}

impl Machine {
    pub fn new(userland: Userland) -> Self {
        Self::behind(userland, |local| Arc::new(local))
    }

    /// Creates a machine that is reached through the transport which `wrap` makes.
    pub fn behind(userland: Userland, wrap: impl FnOnce(Local) -> Arc<dyn Transport>) -> Self {
        let folder = TempDir::new().unwrap();
        let [bin, home, _] = ["bin", "home", "local"].map(|name| {
            let path = folder.path().join(name);
            fs::create_dir(&path).unwrap();
            path
        });
        for name in PROGRAMS.split_whitespace() {
            symlink(userland.program(name), bin.join(name)).unwrap();
        }
        let local = Local {
            shell: Some(bin.join("sh")),
            environment: vec![
                ("PATH".into(), bin.into()),
                ("HOME".into(), home.into()),
                ("AWS_EC2_METADATA_DISABLED".into(), "true".into()),
                ("CHECKPOINT_DISABLE".into(), "1".into()),
            ],
        };
        let warnings = Arc::new(Warnings::default());
        let remote = Remote::new(wrap(local), warnings.clone());
        Self {
            host: remote.host_by_id(InstanceId::new("localhost"), None, Wait::none()),
            remote,
            warnings,
            folder,
        }
    }

    /// Returns a path in the instance's home directory.
    pub fn home(&self, path: &str) -> PathBuf {
        self.folder.path().join("home").join(path)
    }

    /// Returns a path in a directory that stands for the user's own computer.
    pub fn local(&self, path: &str) -> PathBuf {
        self.folder.path().join("local").join(path)
    }

    /// Takes a program off the instance's PATH.
    pub fn uninstall(&self, name: &str) {
        fs::remove_file(self.folder.path().join("bin").join(name)).unwrap();
    }

    /// Returns the warnings so far.
    pub fn warnings(&self) -> Vec<Error> {
        self.warnings.0.lock().clone()
    }

    /// Runs a line of shell that has no input.
    pub async fn shell(&self, line: &str) -> Ran {
        self.run(&Command::shell(line), tokio::io::empty()).await
    }

    pub async fn run(&self, command: &Command, mut stdin: impl AsyncRead + Send + Unpin) -> Ran {
        let mut stdout = Vec::new();
        let mut stderr = Vec::new();
        let streams = Streams {
            stdin: &mut stdin,
            stdout: &mut stdout,
            stderr: &mut stderr,
        };
        Ran {
            outcome: self.host.run(command, streams).await,
            stdout,
            stderr,
        }
    }
}

/// How a command ended, and what it printed.
pub struct Ran {
    pub outcome: Result<u8>,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Ran {
    /// Returns the output of a command that must have succeeded.
    #[track_caller]
    pub fn text(self) -> String {
        let stderr = String::from_utf8_lossy(&self.stderr);
        assert_eq!(self.outcome, Ok(0), "{stderr}");
        String::from_utf8(self.stdout).unwrap()
    }
}

#[derive(Default)]
struct Warnings(Mutex<Vec<Error>>);

impl Reporter for Warnings {
    fn progress(&self, _: &str) {}

    fn warn(&self, warning: &Error) {
        self.0.lock().push(warning.clone());
    }
}

/// Runs `work`, and fails the test if it hangs.
pub async fn within_deadline<T>(work: impl Future<Output = T>) -> T {
    timeout(DEADLINE, Box::pin(work)).await.expect("it hangs")
}

/// Returns once `condition` holds.
pub async fn wait_until(mut condition: impl FnMut() -> bool) {
    within_deadline(async {
        while !condition() {
            sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

/// Returns bytes that do not compress, and are the same each time.
pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(7).fill(&mut bytes);
    bytes
}

/// Returns a program of a tool that `scripts/lib/tools.sh` lists, which installs it if need be.
pub fn tool(tool: &str, program: &str) -> PathBuf {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let installed = std::process::Command::new("bash")
        .args([
            "-c",
            r#". scripts/lib/tools.sh && install_tools "$0""#,
            tool,
        ])
        .current_dir(&repository)
        .status();
    assert!(installed.unwrap().success(), "cannot install {tool}");
    let folder = repository.join("target/tools").join(tool);
    find_program(&folder.canonicalize().unwrap(), program)
}

fn find_program(root: &Path, name: &str) -> PathBuf {
    let places = ["usr/bin", "bin", "usr/sbin", "sbin"].map(|place| root.join(place).join(name));
    let found = places.into_iter().find(|path| path.exists());
    found.unwrap_or_else(|| panic!("there is no program {name} under {}", root.display()))
}
