//! What the state machine asks of the server whose password it changes.

use std::fmt::Display;
use std::time::SystemTime;

use adit_core::{Error, Result};

use crate::document::Document;

/// A way to change a password: AWS's API, SQL, or a simulation of either.
pub(crate) trait Server: Sync {
    /// Whose password is changed.
    type Target: Display + Send + Sync;

    /// Finds and describes the target of a secret, and refuses a secret that is not its own. This
    /// is polled, so it never tries a password.
    fn locate(
        &self,
        document: &Document,
    ) -> impl Future<Output = Result<(Self::Target, Description)>> + Send;
    /// Describes the target again. One whose password cannot be changed is an error.
    fn describe(&self, target: &Self::Target) -> impl Future<Output = Result<Description>> + Send;
    /// Refuses a password that the server would not take. The error never shows the password.
    fn check_password(
        &self,
        target: &Self::Target,
        server: &Description,
        password: &str,
    ) -> Result<()>;
    /// Works out how a change would be made, and refuses one that cannot work. It changes nothing.
    fn prepare(
        &self,
        target: &Self::Target,
        server: &Description,
        intent: Intent<'_>,
    ) -> impl Future<Output = Result<Method>> + Send;
    /// Makes one attempt at a change. Whatever takes time before the change itself is followed by a
    /// call of `may_send`, and the attempt ends as [`SendOutcome::Busy`] if that gives `false`.
    fn send(
        &self,
        target: &Self::Target,
        server: &Description,
        change: Change<'_>,
        may_send: &(dyn Fn() -> bool + Sync),
    ) -> impl Future<Output = SendOutcome> + Send;
    /// Returns the password resets that have been logged from `since` on.
    fn resets(
        &self,
        _target: &Self::Target,
        _since: SystemTime,
    ) -> impl Future<Output = Result<Vec<Reset>>> + Send {
        async { Ok(Vec::new()) }
    }

    /// Returns whether the user gave a way to reach the server.
    fn can_log_in(&self) -> bool;
    /// Returns whether the server accepts the login. An error means that it gave no verdict.
    fn log_in(
        &self,
        target: &Self::Target,
        server: &Description,
        login: Login<'_>,
    ) -> impl Future<Output = Result<bool>> + Send;
}

/// What keeps the old login working while clients move to the new one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Overlap {
    /// Nothing: the new password replaces the old one.
    #[default]
    None,
    /// The user has both passwords, until the old one is retired.
    TwoPasswords,
    /// The new password is another user's, and the old login lasts until the next rotation.
    TwoUsers,
}

/// How a server shows that it has applied a change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Confirmation {
    /// It applies the change later, and logs an event. This is RDS.
    #[default]
    Event,
    /// Its nodes apply the change one by one, and only its status shows the end. This is a cache.
    Status,
    /// It has applied the change when it replies. This is SQL.
    Reply,
}

/// What is known of a database or a cache without logging in.
#[derive(Clone, Debug, Default)]
pub(crate) struct Description {
    pub engine: String,
    pub user: Option<String>,
    pub address: Option<(String, u16)>,
    /// Its other host names, and the identifiers of its replicas and members.
    pub aliases: Vec<String>,
    /// The most that it offers. [`Server::prepare`] may find less.
    pub overlap: Overlap,
    pub confirmation: Confirmation,
    pub status: String,
    /// Whether it is in a state that takes a new password.
    pub is_usable: bool,
    /// Whether a password change has been accepted and not yet applied.
    pub is_changing: bool,
    /// Whether other changes wait for its maintenance window.
    pub has_queued_changes: bool,
    /// When a replication group's AUTH token was last changed.
    pub token_modified: Option<SystemTime>,
}

/// A user name and a password. A cache's AUTH token has no user.
#[derive(Clone, Copy)]
pub(crate) struct Login<'a> {
    pub user: Option<&'a str>,
    pub password: &'a str,
}

/// What a run is about to ask of the server.
#[derive(Clone, Copy)]
pub(crate) struct Intent<'a> {
    /// The secret's current version.
    pub document: &'a Document,
    /// A password of the secret's user that has just logged in.
    pub working: Option<&'a str>,
    /// Whether clients have a password that the change replaces. If not, no overlap is wanted.
    pub replaces_password: bool,
}

/// How a change will be made.
pub(crate) struct Method {
    pub overlap: Overlap,
    /// Who gets the new password.
    pub user: Option<String>,
    pub warnings: Vec<Error>,
}

/// A change of the server's passwords.
#[derive(Clone, Copy)]
pub(crate) enum Change<'a> {
    /// Sets a new password. `old` is the one that the secret's user has now, if that is known.
    Introduce {
        new: Login<'a>,
        old: Option<&'a str>,
        overlap: Overlap,
    },
    /// Makes this the only password, where there were two.
    Retire { keep: &'a str },
}

/// What the reply to a [`Change`] proves.
pub(crate) enum SendOutcome {
    /// It was accepted. AWS may yet reject it when it applies it.
    Accepted,
    /// It was not applied, and is worth another try.
    Busy(Error),
    /// It was not applied, and would be refused again.
    Refused(Error),
    /// It may have been applied.
    Unknown(Error),
}

/// An event in which RDS reports the result of a password reset.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Reset {
    Done,
    Failed(String),
}

impl Description {
    /// Returns the login of the server's own user with this password.
    pub fn login<'a>(&'a self, password: &'a str) -> Login<'a> {
        Login {
            user: self.user.as_deref(),
            password,
        }
    }
}

impl Method {
    /// Returns the method of a server that always offers all that its description says.
    pub fn of(server: &Description) -> Self {
        Self {
            overlap: server.overlap,
            user: server.user.clone(),
            warnings: Vec::new(),
        }
    }
}
