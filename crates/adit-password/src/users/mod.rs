//! A database user as a [`Server`]: its password is changed by SQL.
//!
//! [`UserServer`] decides who logs in and in what order statements run. A [`Session`] knows what
//! they are for one engine. The statement that sets the password always comes last, so a login with
//! the new password proves that all the others have run.

mod grants;
mod locate;
mod mysql;
mod postgres;
mod real;

use std::fmt;

use adit_core::{Error, ExposeSecret, Result, SecretString};

pub(crate) use self::real::RealDatabases;
use crate::document::Document;
use crate::login::{Endpoint, StatementError};
use crate::server::{
    Change, Confirmation, Description, Intent, Login, Method, Overlap, SendOutcome, Server,
};
use crate::store::is_transient;
use crate::{Strategy, rules};

/// What AWS's rotation functions add to a user's name to get the name of the second user.
const CLONE_SUFFIX: &str = "_clone";

/// The database user that a secret names, rotated by one strategy.
pub(crate) struct UserServer<'a, D> {
    pub databases: &'a D,
    pub strategy: Strategy,
    /// Whether to warn if a server could keep two passwords and the user may not ask it to.
    pub wants_overlap: bool,
}

/// A user, and where to change its password.
pub(crate) struct User {
    pub name: String,
    pub engine: String,
    /// The server that takes changes. The secret itself may name one of its readers.
    pub endpoint: Endpoint,
    pub admin: Option<Admin>,
}

/// A user who may change the passwords of others.
pub(crate) struct Admin {
    pub name: String,
    pub password: SecretString,
    pub endpoint: Endpoint,
    /// Whether the caller chose it. Otherwise the secret's `masterarn` did, and whoever can write
    /// to the secret could aim it at any user.
    pub is_named: bool,
}

/// The way to a database: the real one, or a simulation.
pub(crate) trait Databases: Sync {
    type Session: Session;

    /// Works out the user, the server and the administrator from a secret.
    fn locate(
        &self,
        document: &Document,
        strategy: Strategy,
    ) -> impl Future<Output = Result<User>> + Send;
    /// Logs in, or returns `None` if the server says that the password is wrong.
    fn connect(
        &self,
        endpoint: &Endpoint,
        login: Login<'_>,
    ) -> impl Future<Output = Result<Option<Self::Session>>> + Send;
}

/// A connection to a database, with the knowledge of its SQL.
pub(crate) trait Session: Send {
    type Statement: Send + Sync;

    /// Reads what the task depends on, and returns its statements. It changes nothing.
    fn plan(
        &mut self,
        task: &Task<'_>,
    ) -> impl Future<Output = Result<Plan<Self::Statement>>> + Send;
    /// Refuses a task that the server would, as far as that can be found without a change.
    fn rehearse(&mut self, task: &Task<'_>) -> impl Future<Output = Result<Rehearsal>> + Send;
    /// Runs one statement of a plan.
    fn execute(
        &mut self,
        statement: &Self::Statement,
    ) -> impl Future<Output = Result<(), StatementError>> + Send;
    /// Logs out.
    fn close(self) -> impl Future<Output = ()> + Send;
}

/// What a session is to do.
#[derive(Clone, Copy)]
pub(crate) struct Task<'a> {
    /// Whose password changes.
    pub user: &'a str,
    /// The password that the session logged in with, if it is that user's own session.
    pub own_password: Option<&'a str>,
    /// With alternating users, the first one and its clone. `user` is one of them.
    pub pair: Option<(&'a str, &'a str)>,
    pub action: Action<'a>,
}

/// What happens to a user's passwords.
#[derive(Clone, Copy)]
pub(crate) enum Action<'a> {
    /// Sets the password.
    Replace(&'a str),
    /// Sets the password, and keeps the present one as a second.
    Add(&'a str),
    /// Drops the second password.
    DropSecond,
}

/// The statements of a task.
pub(crate) struct Plan<S> {
    /// These come first. They change no login that is in use, and are safe to repeat.
    pub setup: Vec<S>,
    /// This changes the password.
    pub change: S,
}

/// What a rehearsal found.
#[derive(Default)]
pub(crate) struct Rehearsal {
    pub second_password: SecondPassword,
    pub warnings: Vec<Error>,
}

/// Whether a session can give the user a second password.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum SecondPassword {
    /// The engine has no such thing.
    #[default]
    Unsupported,
    /// The engine has, and the session lacks the privilege.
    Forbidden,
    Allowed,
}

impl<D: Databases> Server for UserServer<'_, D> {
    type Target = User;

    async fn locate(&self, document: &Document) -> Result<(User, Description)> {
        let user = self.databases.locate(document, self.strategy).await?;
        let description = self.describe(&user).await?;
        Ok((user, description))
    }

    async fn describe(&self, user: &User) -> Result<Description> {
        Ok(Description {
            engine: user.engine.clone(),
            user: Some(user.name.clone()),
            address: Some((user.endpoint.host.clone(), user.endpoint.port)),
            overlap: match self.strategy {
                Strategy::SingleUser => Overlap::TwoPasswords,
                Strategy::AlternatingUsers => Overlap::TwoUsers,
            },
            confirmation: Confirmation::Reply,
            is_usable: true,
            ..Description::default()
        })
    }

    fn check_password(&self, user: &User, _: &Description, password: &str) -> Result<()> {
        rules::check_for_user(user, &user.engine, password)
    }

    async fn prepare(&self, user: &User, _: &Description, intent: Intent<'_>) -> Result<Method> {
        let alternates = self.strategy == Strategy::AlternatingUsers && intent.replaces_password;
        let partner = partner(&user.name);
        let name = if alternates { &partner } else { &user.name };
        // The real password is sent only once it is safe in the secret.
        let stand_in = rules::generate(rules::system_random);
        let task = user.task(name, Action::Replace(&stand_in), intent.working)?;
        let mut session = self.open(user, &task).await?;
        let rehearsal = session.rehearse(&task).await;
        session.close().await;
        let Rehearsal {
            second_password,
            mut warnings,
        } = rehearsal.map_err(|error| error.context(cannot_change(name)))?;
        let overlap = match second_password {
            _ if alternates => Overlap::TwoUsers,
            _ if !intent.replaces_password || intent.working.is_none() => Overlap::None,
            SecondPassword::Allowed => Overlap::TwoPasswords,
            SecondPassword::Forbidden if self.wants_overlap => {
                warnings.push(
                    Error::failed(format!("the old password of {user} stops working at once, and not after the grace time"))
                        .hint("Grant the user APPLICATION_PASSWORD_ADMIN, or give an admin secret. A grace time of 0s turns this warning off."),
                );
                Overlap::None
            }
            _ => Overlap::None,
        };
        Ok(Method {
            overlap,
            user: Some(name.clone()),
            warnings,
        })
    }

    async fn send(
        &self,
        user: &User,
        _: &Description,
        change: Change<'_>,
        may_send: &(dyn Fn() -> bool + Sync),
    ) -> SendOutcome {
        let task = match change {
            Change::Introduce { new, old, overlap } => {
                let action = match overlap {
                    Overlap::TwoPasswords if old.is_some() => Action::Add(new.password),
                    _ => Action::Replace(new.password),
                };
                user.task(new.user.unwrap_or_default(), action, old)
            }
            Change::Retire { keep } => user.task(&user.name, Action::DropSecond, Some(keep)),
        };
        let attempt = async {
            let task = task?;
            let mut session = self.open(user, &task).await?;
            let outcome = carry_out(&mut session, &task, may_send).await;
            session.close().await;
            outcome.map_err(|error| error.context(cannot_change(task.user)))
        };
        match attempt.await {
            Ok(outcome) => outcome,
            Err(error) if is_transient(&error) => SendOutcome::Busy(error),
            Err(error) => SendOutcome::Refused(error),
        }
    }

    fn can_log_in(&self) -> bool {
        true
    }

    async fn log_in(&self, user: &User, _: &Description, login: Login<'_>) -> Result<bool> {
        let Some(session) = self.databases.connect(&user.endpoint, login).await? else {
            return Ok(false);
        };
        session.close().await;
        Ok(true)
    }
}

impl<D: Databases> UserServer<'_, D> {
    /// Logs in as whoever carries out the task.
    async fn open(&self, user: &User, task: &Task<'_>) -> Result<D::Session> {
        let (endpoint, name, password) = match &user.admin {
            Some(admin) => (&admin.endpoint, &admin.name, admin.password.expose_secret()),
            None => (
                &user.endpoint,
                &user.name,
                task.own_password.unwrap_or_default(),
            ),
        };
        let login = Login {
            user: Some(name),
            password,
        };
        let session = self.databases.connect(endpoint, login).await?;
        session.ok_or_else(|| match user.admin {
            Some(_) => Error::failed(format!(
                "the server refuses the admin secret's password for {name:?}"
            ))
            .hint("Check that secret with `adit rotate --check`."),
            None => crate::drift(user, true),
        })
    }
}

impl User {
    /// Returns the task of changing the password of `name`, and refuses one that this run has no
    /// authority for. `working` is a password that this user is known to have.
    fn task<'a>(
        &'a self,
        name: &'a str,
        action: Action<'a>,
        working: Option<&'a str>,
    ) -> Result<Task<'a>> {
        let pair = match name.strip_suffix(CLONE_SUFFIX) {
            _ if name == self.name => None,
            _ if name != partner(&self.name) => {
                return Err(Error::failed(format!(
                    "the pending version is for {name:?}, which does not alternate with {self}"
                )));
            }
            Some(first) if first == self.name => Some((first, name)),
            _ => Some((name, self.name.as_str())),
        };
        match &self.admin {
            None if pair.is_some() => return Err(admin_needed()),
            Some(admin) if admin.name == name => {
                return Err(Error::failed(format!(
                    "{name:?} is the admin secret's own user"
                )));
            }
            Some(admin) if admin.is_named => {}
            admin if working.is_none() => {
                let error = Error::failed(format!("the secret holds no password that {self} can log in with"))
                    .hint("To set one, name an administrator's secret with --admin-secret or admin_secret_id.");
                return Err(match admin {
                    Some(_) => error.detail("adit does not use \"masterarn\" for this, since anyone who can write to the secret could then take over any user."),
                    None => error,
                });
            }
            _ => {}
        }
        Ok(Task {
            user: name,
            own_password: working.filter(|_| self.admin.is_none()),
            pair,
            action,
        })
    }
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "user {:?} on {}", self.name, self.endpoint.host)
    }
}

/// Plans a task and runs its statements. An error means that the password was not changed.
async fn carry_out<S: Session>(
    session: &mut S,
    task: &Task<'_>,
    may_send: &(dyn Fn() -> bool + Sync),
) -> Result<SendOutcome> {
    let plan = session.plan(task).await?;
    let too_late = || {
        Ok(SendOutcome::Busy(Error::failed(
            "it is too late to send the change",
        )))
    };
    for statement in &plan.setup {
        if !may_send() {
            return too_late();
        }
        session.execute(statement).await?;
    }
    if !may_send() {
        return too_late();
    }
    match session.execute(&plan.change).await {
        Ok(()) => Ok(SendOutcome::Accepted),
        Err(StatementError::Rejected(error)) => Err(error),
        Err(StatementError::Unanswered(error)) => Ok(SendOutcome::Unknown(error)),
    }
}

/// Returns the name of the user that takes turns with this one.
fn partner(name: &str) -> String {
    match name.strip_suffix(CLONE_SUFFIX) {
        Some(first) => first.to_owned(),
        None => format!("{name}{CLONE_SUFFIX}"),
    }
}

/// Returns the error for alternating users with no administrator.
fn admin_needed() -> Error {
    Error::usage("alternating users need an admin secret")
        .hint("Give --admin-secret or admin_secret_id, or put \"masterarn\" in the secret.")
}

fn cannot_change(name: &str) -> String {
    format!("cannot change the password of {name:?}")
}

/// Returns the error for a user that the server does not have.
fn no_such_user(name: &str) -> Error {
    Error::failed(format!("the server has no user {name:?}"))
        .hint("Create it and grant it its rights. adit then sets its password.")
}

/// Returns the error for a server that takes no changes.
fn read_only() -> Error {
    Error::failed("the server is read-only")
        .hint("Put the writer's host in the secret, or give an admin secret that names the writer.")
}

/// Refuses a clone's name that the server would cut short or reject.
fn check_clone_name(length: usize, max_length: usize) -> Result<()> {
    if length <= max_length {
        return Ok(());
    }
    Err(Error::failed(format!(
        "with {CLONE_SUFFIX} added, the user's name is longer than the server's limit of {max_length}"
    ))
    .hint("Give the user a shorter name, or use the single-user strategy."))
}
