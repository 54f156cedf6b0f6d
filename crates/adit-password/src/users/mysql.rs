//! MySQL's and MariaDB's statements.
//!
//! MySQL hides a password from its logs, but only in a statement that it can parse, so the syntax
//! is chosen by the server's version and never by trial. MariaDB hides nothing, so it gets a hash.

use std::fmt::{self, Write as _};

use adit_core::{Error, Result};
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use mysql_async::{Row, Value};

use super::grants::{self, Grant};
use super::{
    Action, Plan, Rehearsal, SecondPassword, Task, check_clone_name, no_such_user, read_only,
};
use crate::login::StatementError;
use crate::login::mysql::Connection;
use crate::rules;

/// The first MySQL that has both `REPLACE` and a second password.
const DUAL_PASSWORDS_SINCE: [u32; 3] = [8, 0, 14];
/// Each limit's column in `mysql.user`, and its word in `CREATE USER`.
const LIMITS: [(&str, &str); 5] = [
    ("max_questions", "MAX_QUERIES_PER_HOUR"),
    ("max_updates", "MAX_UPDATES_PER_HOUR"),
    ("max_connections", "MAX_CONNECTIONS_PER_HOUR"),
    ("max_user_connections", "MAX_USER_CONNECTIONS"),
    ("max_statement_time", "MAX_STATEMENT_TIME"),
];

/// Which statements a server knows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Dialect {
    /// MySQL from 8.0.14 on.
    Mysql,
    /// An older MySQL, such as Aurora's version 2.
    OldMysql,
    Mariadb,
}

/// A user at one host pattern. It displays as SQL.
struct Account {
    user: String,
    host: String,
    /// Its row in `mysql.user`.
    row: Row,
}

/// Returns a task's statements, and what the user should know about it.
pub(super) async fn plan(
    connection: &mut Connection,
    task: &Task<'_>,
) -> Result<(Plan<String>, Rehearsal)> {
    // The mode fixes how literals and names are quoted. A statement that waits for a lock must not
    // go through after adit has given it up.
    connection
        .query("SET SESSION sql_mode = '', lock_wait_timeout = 20")
        .await?;
    connection.query("SET NAMES utf8mb4").await?;
    let facts = connection
        .query("SELECT VERSION() AS version, @@read_only OR @@innodb_read_only AS read_only")
        .await?;
    if facts.iter().any(|row| text(row, "read_only") == "1") {
        return Err(read_only());
    }
    let dialect = Dialect::of(
        &facts
            .first()
            .map(|row| text(row, "version"))
            .unwrap_or_default(),
    );
    if dialect == Dialect::Mariadb {
        // Otherwise a grant to a clone that has just been dropped would create it, with no password.
        connection
            .query("SET SESSION sql_mode = 'NO_AUTO_CREATE_USER'")
            .await?;
    }
    match task.own_password {
        Some(present) => plan_own(connection, dialect, task.action, present).await,
        None => plan_as_admin(connection, dialect, task).await,
    }
}

/// Runs a statement of a plan. A grant holds no password, so its failure can show it.
pub(super) async fn execute(
    connection: &mut Connection,
    statement: &str,
) -> Result<(), StatementError> {
    match connection.query(statement).await {
        Err(StatementError::Rejected(error)) if statement.starts_with("GRANT ") => {
            let hint = "Run that statement yourself, or give the admin secret's user that right with the grant option.";
            Err(StatementError::Rejected(error.detail(statement).hint(hint)))
        }
        result => result.map(drop),
    }
}

/// Plans a change of the session's own password, whatever its account's host is.
async fn plan_own(
    connection: &mut Connection,
    dialect: Dialect,
    action: Action<'_>,
    present: &str,
) -> Result<(Plan<String>, Rehearsal)> {
    let change = match (dialect, action) {
        (Dialect::Mariadb, Action::Replace(password)) => {
            format!("SET PASSWORD = {}", native_hash(password))
        }
        // Only an account with PASSWORD REQUIRE CURRENT needs the clause, and every account takes it.
        (Dialect::Mysql, _) => format!(
            "ALTER USER USER() {}",
            dialect.clause(action, Some(present))?
        ),
        _ => format!("ALTER USER USER() {}", dialect.clause(action, None)?),
    };
    let mut rehearsal = Rehearsal::default();
    if dialect == Dialect::Mysql {
        rehearsal.second_password =
            if has_any(connection, &["APPLICATION_PASSWORD_ADMIN", "CREATE USER"]).await? {
                SecondPassword::Allowed
            } else {
                SecondPassword::Forbidden
            };
    }
    Ok((
        Plan {
            setup: Vec::new(),
            change,
        },
        rehearsal,
    ))
}

/// Plans a change of every account that has the user's name.
async fn plan_as_admin(
    connection: &mut Connection,
    dialect: Dialect,
    task: &Task<'_>,
) -> Result<(Plan<String>, Rehearsal)> {
    if !has_any(connection, &["CREATE USER"]).await? {
        return Err(Error::failed(
            "the admin secret's user lacks the privilege CREATE USER",
        ));
    }
    let mut rehearsal = Rehearsal::default();
    let mut setup = Vec::new();
    let existing = read_accounts(connection, dialect, task.user).await?;
    let mut names: Vec<String> = existing.iter().map(Account::to_string).collect();
    if let Some((first, clone)) = task.pair {
        check_clone_name(clone.chars().count(), dialect.max_name_length())?;
        let originals = read_accounts(connection, dialect, first).await?;
        if originals.is_empty() {
            return Err(no_such_user(first));
        }
        let clones = read_accounts(connection, dialect, clone).await?;
        for original in &originals {
            let name = quote_account(clone, &original.host);
            let twin = clones.iter().find(|twin| twin.host == original.host);
            if twin.is_none() && task.user == clone {
                setup.push(create_clone(dialect, original, &name)?);
                names.push(name.clone());
            } else if twin.is_none() {
                continue;
            }
            let warnings = &mut rehearsal.warnings;
            setup.extend(copy_rights(connection, dialect, original, twin, &name, warnings).await?);
        }
    }
    if names.is_empty() {
        return Err(no_such_user(task.user));
    }
    let alter = |action| -> Result<String> {
        let clause = dialect.clause(action, None)?;
        let changes: Vec<_> = names
            .iter()
            .map(|name| format!("{name} {clause}"))
            .collect();
        Ok(format!("ALTER USER {}", changes.join(", ")))
    };
    if dialect == Dialect::Mysql {
        rehearsal.second_password = SecondPassword::Allowed;
        // A second password from an earlier single-user rotation would outlive every later one.
        if task.pair.is_some() {
            setup.push(alter(Action::DropSecond)?);
        }
    }
    let change = alter(task.action)?;
    Ok((Plan { setup, change }, rehearsal))
}

/// Returns the statement that creates an account with the original's demands and limits. Its
/// password is one that nobody knows, until it has its rights.
fn create_clone(dialect: Dialect, original: &Account, name: &str) -> Result<String> {
    let column = |name| text(&original.row, name);
    let unknown = rules::generate(rules::system_random);
    let mut statement = match dialect {
        Dialect::Mariadb => format!(
            "CREATE USER {name} IDENTIFIED BY PASSWORD {}",
            native_hash(&unknown)
        ),
        _ => format!(
            "CREATE USER {name} IDENTIFIED WITH {} BY {}",
            literal(&column("plugin")),
            literal(&unknown)
        ),
    };
    if column("ssl_type") == "ANY" {
        statement.push_str(" REQUIRE SSL");
    }
    let limits: Vec<String> = LIMITS
        .iter()
        .filter_map(|(name, word)| {
            let limit = column(name)
                .parse::<f64>()
                .ok()
                .filter(|limit| *limit != 0.0)?;
            Some(format!("{word} {limit}"))
        })
        .collect();
    if !limits.is_empty() {
        let _ = write!(statement, " WITH {}", limits.join(" "));
    }
    let attributes: serde_json::Value =
        serde_json::from_str(&column("User_attributes")).unwrap_or_default();
    let locking = &attributes["Password_locking"];
    if let Some(attempts) = locking["failed_login_attempts"].as_u64() {
        let days = locking["password_lock_time_days"].as_u64();
        let days = days.map_or("UNBOUNDED".to_owned(), |days| days.to_string());
        let _ = write!(
            statement,
            " FAILED_LOGIN_ATTEMPTS {attempts} PASSWORD_LOCK_TIME {days}"
        );
    }
    if !attributes["multi_factor_authentication"].is_null() {
        return Err(Error::failed(format!(
            "{original} has a second factor, which a clone would lack"
        )));
    }
    Ok(statement)
}

/// Returns the statements that give the clone what the original has and it lacks. Nothing is revoked,
/// since the clone may be the user's own work; a surplus becomes a warning.
async fn copy_rights(
    connection: &mut Connection,
    dialect: Dialect,
    original: &Account,
    twin: Option<&Account>,
    name: &str,
    warnings: &mut Vec<Error>,
) -> Result<Vec<String>> {
    let wanted = read_grants(connection, original).await?;
    let held = match twin {
        Some(twin) => read_grants(connection, twin).await?,
        None => Vec::new(),
    };
    let mut statements = Vec::new();
    for grant in &wanted {
        // A global grant lifts the partial revokes that follow it.
        if !held.contains(grant) || grant.is_revoke() && !statements.is_empty() {
            statements.push(grant.statement(name));
        }
    }
    if dialect == Dialect::Mysql {
        let roles = read_default_roles(connection, original).await?;
        let is_set = match twin {
            Some(twin) => read_default_roles(connection, twin).await? == roles,
            None => false,
        };
        if !roles.is_empty() && !is_set {
            statements.push(format!(
                "ALTER USER {name} DEFAULT ROLE {}",
                roles.join(", ")
            ));
        }
    }
    let surplus = grants::surplus(&held, &wanted);
    if !surplus.is_empty() {
        warnings.push(
            Error::failed(format!("{name} has rights that {original} lacks: {}", surplus.join(", ")))
                .hint("Revoke them, or grant them to both, so that the application's rights do not change with each rotation."),
        );
    }
    Ok(statements)
}

/// Returns the accounts of one name, and refuses any that a password alone does not open.
async fn read_accounts(
    connection: &mut Connection,
    dialect: Dialect,
    user: &str,
) -> Result<Vec<Account>> {
    let query = format!(
        "SELECT * FROM mysql.user WHERE User = {} ORDER BY Host",
        literal(user)
    );
    let mut accounts = Vec::new();
    for row in connection.query(&query).await? {
        if text(&row, "is_role") == "Y" {
            continue;
        }
        let account = Account {
            user: user.to_owned(),
            host: text(&row, "Host"),
            row,
        };
        let plugin = text(&account.row, "plugin");
        if !dialect.password_plugins().contains(&plugin.as_str()) {
            return Err(Error::failed(format!(
                "{account} logs in with {plugin}, whose passwords adit cannot set"
            )));
        }
        if text(&account.row, "account_locked") == "Y" {
            return Err(Error::failed(format!("{account} is locked")));
        }
        if !["", "ANY"].contains(&text(&account.row, "ssl_type").as_str()) {
            return Err(Error::failed(format!(
                "{account} needs a client certificate, and adit has none to log in with"
            )));
        }
        accounts.push(account);
    }
    Ok(accounts)
}

async fn read_grants(connection: &mut Connection, account: &Account) -> Result<Vec<Grant>> {
    let mut grants = Vec::new();
    for line in show(connection, &format!("SHOW GRANTS FOR {account}")).await? {
        match Grant::parse(&line, &account.user, &account.host) {
            Some(grant) => grants.extend((!grant.is_empty()).then_some(grant)),
            None if line.ends_with(" TO PUBLIC") => {}
            // The line is not shown, since it can hold a password's hash.
            None => {
                return Err(Error::failed(format!(
                    "adit cannot read one of the grants of {account}"
                )));
            }
        }
    }
    Ok(grants)
}

async fn read_default_roles(connection: &mut Connection, account: &Account) -> Result<Vec<String>> {
    let query = format!(
        "SELECT DEFAULT_ROLE_USER AS name, DEFAULT_ROLE_HOST AS host FROM mysql.default_roles \
         WHERE USER = {} AND HOST = {} ORDER BY 1, 2",
        literal(&account.user),
        literal(&account.host)
    );
    let rows = connection.query(&query).await?;
    Ok(rows
        .iter()
        .map(|row| quote_account(&text(row, "name"), &text(row, "host")))
        .collect())
}

/// Returns whether the session has any of these global privileges, itself or through a role.
async fn has_any(connection: &mut Connection, privileges: &[&str]) -> Result<bool> {
    let lines = show(connection, "SHOW GRANTS").await?;
    let mut held = lines
        .iter()
        .filter_map(|line| Some(line.strip_prefix("GRANT ")?.split_once(" ON *.* TO ")?.0))
        .flat_map(|list| list.split(',').map(str::trim));
    Ok(held.any(|held| held == "ALL PRIVILEGES" || privileges.contains(&held)))
}

/// Runs a statement whose result is one column.
async fn show(connection: &mut Connection, statement: &str) -> Result<Vec<String>> {
    let rows = connection.query(statement).await?;
    Ok(rows.iter().map(|row| value_text(row.as_ref(0))).collect())
}

impl Dialect {
    fn of(version: &str) -> Self {
        let numbers = version.split(|c: char| !c.is_ascii_digit());
        let numbers: Vec<u32> = numbers
            .map_while(|part| part.parse().ok())
            .take(3)
            .collect();
        if version.contains("MariaDB") {
            Self::Mariadb
        } else if numbers[..] >= DUAL_PASSWORDS_SINCE[..] {
            Self::Mysql
        } else {
            Self::OldMysql
        }
    }

    /// Returns what follows an account in `ALTER USER`.
    fn clause(self, action: Action<'_>, present: Option<&str>) -> Result<String> {
        let replace = present.map_or(String::new(), |present| {
            format!(" REPLACE {}", literal(present))
        });
        Ok(match (self, action) {
            (Self::Mariadb, Action::Replace(password)) => {
                format!("IDENTIFIED BY PASSWORD {}", native_hash(password))
            }
            (_, Action::Replace(password)) => {
                format!("IDENTIFIED BY {}{replace}", literal(password))
            }
            (Self::Mysql, Action::Add(password)) => {
                format!(
                    "IDENTIFIED BY {}{replace} RETAIN CURRENT PASSWORD",
                    literal(password)
                )
            }
            (Self::Mysql, Action::DropSecond) => "DISCARD OLD PASSWORD".to_owned(),
            _ => return Err(Error::failed("this server has no second password")),
        })
    }

    fn password_plugins(self) -> &'static [&'static str] {
        match self {
            Self::Mariadb => &["", "mysql_native_password"],
            _ => &[
                "mysql_native_password",
                "caching_sha2_password",
                "sha256_password",
            ],
        }
    }

    fn max_name_length(self) -> usize {
        match self {
            Self::Mariadb => 80,
            _ => 32,
        }
    }
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&quote_account(&self.user, &self.host))
    }
}

fn quote_account(user: &str, host: &str) -> String {
    format!("{}@{}", literal(user), literal(host))
}

fn literal(text: &str) -> String {
    Value::from(text).as_sql(false)
}

/// Returns the literal that `mysql_native_password` stores for a password.
fn native_hash(password: &str) -> String {
    let once = digest(&SHA1_FOR_LEGACY_USE_ONLY, password.as_bytes());
    let twice = digest(&SHA1_FOR_LEGACY_USE_ONLY, once.as_ref());
    format!("'*{}'", hex::encode_upper(twice))
}

/// Returns a column as text. It is empty if it is null, or if this server has no such column.
fn text(row: &Row, column: &str) -> String {
    let mut columns = row.columns_ref().iter();
    let index = columns.position(|found| found.name_str().eq_ignore_ascii_case(column));
    value_text(index.and_then(|index| row.as_ref(index)))
}

fn value_text(value: Option<&Value>) -> String {
    match value {
        Some(Value::Bytes(bytes)) => String::from_utf8_lossy(bytes).into_owned(),
        _ => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_decides_the_dialect() {
        for (version, dialect) in [
            ("9.6.0", Dialect::Mysql),
            ("8.0.14-log", Dialect::Mysql),
            ("8.0.13", Dialect::OldMysql),
            ("5.7.12", Dialect::OldMysql),
            ("10.11.14-MariaDB-0+deb12u2", Dialect::Mariadb),
        ] {
            assert!(Dialect::of(version) == dialect, "{version}");
        }
    }
}
