//! The user that a session runs as, and the agent's race to create `ssm-user`.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use tokio::process::Command;
use tokio::time::{Instant, sleep_until};

use super::Instance;

/// The users that every instance has. `sudo.sh` lists the same.
const USERS: [&str; 5] = ["root", "ubuntu", "ec2-user", "admin", "ssm-user"];

/// The state of an instance's `ssm-user`.
#[derive(Default)]
pub(super) struct DefaultUser {
    /// When the first session's `useradd` ends.
    created_at: Option<Instant>,
    is_home_broken: bool,
}

impl Instance {
    /// Leaves `ssm-user` unable to enter its home for good, as a wrong owner does.
    ///
    /// This holds even where root runs the sandbox.
    pub fn break_home(&self) {
        fs::set_permissions(self.home(), Permissions::from_mode(0o000))
            .expect("the sandbox's folder is writable");
        self.default_user.lock().is_home_broken = true;
    }

    /// Whether [`Self::break_home`] was called, or sessions raced to create the user.
    /// See [`crate::Config::user_creation`].
    pub fn is_home_broken(&self) -> bool {
        self.default_user.lock().is_home_broken
    }

    /// Opens a broken home again, so that its files can be deleted.
    pub(crate) fn unlock_home(&self) {
        if self.is_home_broken() {
            let _ = fs::set_permissions(self.home(), Permissions::from_mode(0o700));
        }
    }

    /// A session's process, with the home of the user `run_as` or else of `ssm-user`.
    pub(crate) async fn session_command(
        self: &Arc<Self>,
        words: &[impl AsRef<OsStr>],
        run_as: Option<&str>,
    ) -> io::Result<Command> {
        let Some(user) = run_as else {
            self.create_default_user().await;
            return self.command(words);
        };
        if user.is_empty() {
            return Err(io::Error::other("please set the RunAs default user"));
        }
        if !USERS.contains(&user) {
            return Err(io::Error::other(format!(
                "failed to start pty since RunAs user {user} does not exist"
            )));
        }
        let mut command = self.command(words)?;
        let home = self.folder.join("home").join(user);
        fs::create_dir_all(&home)?;
        command.env("HOME", home);
        Ok(command)
    }

    /// Each session's worker runs `useradd -m` if it finds no user, and none takes a lock.
    async fn create_default_user(&self) {
        let Some(duration) = self.config.user_creation else {
            return;
        };
        let (created_at, is_first) = {
            let mut user = self.default_user.lock();
            let is_first = user.created_at.is_none();
            let created_at = *user.created_at.get_or_insert(Instant::now() + duration);
            (created_at, is_first)
        };
        if !is_first && Instant::now() < created_at {
            self.break_home();
        }
        sleep_until(created_at).await;
    }
}
