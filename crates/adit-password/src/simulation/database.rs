//! A database with users of its own, one statement at a time. It is as harsh as MySQL: a password
//! that is added twice pushes the old one out, and an account locks.

use std::collections::BTreeMap;
use std::time::Duration;

use adit_core::{Error, ErrorKind, Result};

use super::world::{Process, World};
use crate::Strategy;
use crate::document::Document;
use crate::login::{Endpoint, Protocol, StatementError};
use crate::server::Login;
use crate::store::Clock;
use crate::users::{
    Action, Admin, Databases, Plan, Rehearsal, SecondPassword, Session, Task, User,
};

/// How many rights the first user has, each of which a clone is granted by one statement.
pub const RIGHTS: usize = 3;
const ADMIN: &str = "admin";

/// The server's users.
#[derive(Default)]
pub struct Accounts {
    pub users: BTreeMap<String, Account>,
    /// Whether a user can have two passwords.
    pub has_second_passwords: bool,
    /// The longest run of wrong passwords that any one user has met.
    pub most_wrong_logins: usize,
    /// The user whose logins get an error, whatever the password.
    pub unreachable_user: Option<&'static str>,
}

#[derive(Clone, Default)]
pub struct Account {
    /// The main password, and then the second.
    pub passwords: Vec<String>,
    pub rights: usize,
    pub wrong_logins: usize,
}

impl Accounts {
    /// Returns whether an application could log in, with all the rights that it needs.
    pub fn admits(&self, document: &Document) -> bool {
        let account = document.username().and_then(|name| self.users.get(name));
        account.is_some_and(|account| {
            account.rights == RIGHTS
                && account
                    .passwords
                    .iter()
                    .any(|held| Some(held.as_str()) == document.password())
        })
    }

    fn log_in(&mut self, login: Login<'_>) -> Result<bool> {
        if login.user == self.unreachable_user {
            return Err(Error::failed("no entry for this user"));
        }
        let Some(account) = login.user.and_then(|name| self.users.get_mut(name)) else {
            return Ok(login.user == Some(ADMIN));
        };
        let works = account.passwords.iter().any(|held| held == login.password);
        account.wrong_logins = if works { 0 } else { account.wrong_logins + 1 };
        self.most_wrong_logins = self.most_wrong_logins.max(account.wrong_logins);
        Ok(works)
    }

    fn execute(&mut self, Statement { user, effect }: &Statement) {
        let account = self.users.entry(user.clone()).or_default();
        match effect {
            Effect::Create => {}
            Effect::Grant(rights) => account.rights = account.rights.max(*rights),
            // A plain change leaves the second password as it is.
            Effect::Replace(password) => drop(
                account
                    .passwords
                    .splice(..account.passwords.len().min(1), [password.clone()]),
            ),
            Effect::Add(password) => {
                account.passwords.insert(0, password.clone());
                account.passwords.truncate(2);
            }
            Effect::DropSecond => account.passwords.truncate(1),
        }
    }
}

pub struct Statement {
    user: String,
    effect: Effect,
}

enum Effect {
    Create,
    Grant(usize),
    Replace(String),
    Add(String),
    DropSecond,
}

/// A process's way to the database, and each of its sessions.
#[derive(Clone, Copy)]
pub struct Client<'p, 'w> {
    pub process: &'p Process<'w>,
    pub has_admin: bool,
}

impl Databases for Client<'_, '_> {
    type Session = Self;

    async fn locate(&self, document: &Document, _: Strategy) -> Result<User> {
        let endpoint = Endpoint {
            protocol: Protocol::Mysql,
            host: "db".to_owned(),
            port: 3306,
            database: None,
        };
        Ok(User {
            name: document.username().unwrap().to_owned(),
            engine: "mysql".to_owned(),
            admin: self.has_admin.then(|| Admin {
                name: ADMIN.to_owned(),
                password: "".into(),
                endpoint: endpoint.clone(),
                is_named: true,
            }),
            endpoint,
        })
    }

    async fn connect(&self, _: &Endpoint, login: Login<'_>) -> Result<Option<Self>> {
        let works = self
            .process
            .call(|world| world.accounts.log_in(login))
            .await?;
        Ok(works.then_some(*self))
    }
}

impl Session for Client<'_, '_> {
    type Statement = Statement;

    async fn plan(&mut self, task: &Task<'_>) -> Result<Plan<Statement>> {
        let statement = |user: &str, effect| Statement {
            user: user.to_owned(),
            effect,
        };
        let mut setup = Vec::new();
        if let Some((_, clone)) = task.pair {
            let read = |world: &mut World| Some(world.accounts.users.get(clone)?.rights);
            let rights = self.process.call(read).await;
            setup.extend(rights.is_none().then(|| statement(clone, Effect::Create)));
            setup.extend(
                (rights.unwrap_or(0)..RIGHTS).map(|held| statement(clone, Effect::Grant(held + 1))),
            );
        }
        let effect = match task.action {
            Action::Replace(password) => Effect::Replace(password.to_owned()),
            Action::Add(password) => Effect::Add(password.to_owned()),
            Action::DropSecond => Effect::DropSecond,
        };
        let change = statement(task.user, effect);
        Ok(Plan { setup, change })
    }

    async fn rehearse(&mut self, _: &Task<'_>) -> Result<Rehearsal> {
        let mut rehearsal = Rehearsal::default();
        if self
            .process
            .call(|world| world.accounts.has_second_passwords)
            .await
        {
            rehearsal.second_password = SecondPassword::Allowed;
        }
        Ok(rehearsal)
    }

    /// A process that loses replies loses every second one, and half of those statements too.
    async fn execute(&mut self, statement: &Statement) -> Result<(), StatementError> {
        let is_answered = self.process.call(|world| {
            let is_answered = !self.process.loses_replies || world.random.bool();
            if is_answered || world.random.bool() {
                world.accounts.execute(statement);
            }
            is_answered
        });
        if is_answered.await {
            return Ok(());
        }
        self.process.sleep(Duration::from_secs(1)).await;
        Err(StatementError::Unanswered(Error::new(
            ErrorKind::Unreachable,
            "reset",
        )))
    }

    async fn close(self) {}
}
