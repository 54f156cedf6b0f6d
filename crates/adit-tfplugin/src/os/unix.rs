//! A plugin's socket, signals and parent, on Linux and macOS.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::parent_id;
use std::path::PathBuf;
use std::{env, fs, io};

use tempfile::TempDir;
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// A socket that only this user can connect to.
pub struct PrivateSocket {
    listener: UnixListener,
    _folder: TempDir,
}

impl PrivateSocket {
    /// Listens, and returns the address for the handshake line.
    ///
    /// A socket's path holds about 100 bytes, which a CI job's TMPDIR often exceeds. Then /tmp is tried.
    pub fn bind() -> io::Result<(Self, String)> {
        let in_folder = |parent: PathBuf| -> io::Result<_> {
            let folder = tempfile::Builder::new()
                .prefix("adit-")
                .permissions(fs::Permissions::from_mode(0o700))
                .tempdir_in(parent)?;
            let path = folder.path().join("s");
            let address = path
                .to_str()
                .filter(|path| !path.contains(['|', '\n']))
                .ok_or(io::ErrorKind::InvalidFilename)?;
            let socket = Self {
                listener: UnixListener::bind(&path)?,
                _folder: folder,
            };
            Ok((socket, format!("unix|{address}")))
        };
        let preferred =
            env::var_os("PLUGIN_UNIX_SOCKET_DIR").map_or_else(env::temp_dir, PathBuf::from);
        in_folder(preferred).or_else(|_| in_folder("/tmp".into()))
    }

    /// Waits for a connection.
    pub async fn accept(&self) -> io::Result<UnixStream> {
        Ok(self.listener.accept().await?.0)
    }
}

/// The signals that would end the process, which are caught from its creation on.
pub struct Signals {
    _interrupt: Signal,
    terminate: Signal,
    hangup: Signal,
}

impl Signals {
    /// Starts to catch them.
    pub fn listen() -> io::Result<Self> {
        Ok(Self {
            _interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hangup: signal(SignalKind::hangup())?,
        })
    }

    /// Waits for one that is not Ctrl-C.
    pub async fn stop(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.hangup.recv() => {}
        }
    }
}

/// Returns a function that tells whether the process that started this one has ended.
pub fn orphan_detector() -> impl Fn() -> bool {
    let parent = parent_id();
    move || parent_id() != parent
}
