//! PostgreSQL's statements.
//!
//! The server logs a statement as it was sent, so it gets a SCRAM verifier and never the password.

use adit_core::{Error, Result};
use postgres_protocol::escape::{escape_identifier as identifier, escape_literal as literal};
use postgres_protocol::password::scram_sha_256;

use super::{Action, Plan, Rehearsal, Task, check_clone_name, no_such_user, read_only};
use crate::login::StatementError;
use crate::login::postgres::Connection;

const MAX_NAME_BYTES: usize = 63;
/// The settings whose value is a list of names, which a literal would turn into one name.
const LIST_SETTINGS: [&str; 4] = [
    "search_path",
    "temp_tablespaces",
    "local_preload_libraries",
    "session_preload_libraries",
];

/// What the catalog says of a role.
struct Role {
    can_log_in: bool,
    has_expired: bool,
    /// Whether it has an attribute that belongs to the login itself, and no membership passes on.
    is_special: bool,
    connection_limit: i32,
    valid_until: Option<String>,
    settings: Vec<Setting>,
}

/// A role's default for a setting, in one database or in all.
#[derive(PartialEq, Eq)]
struct Setting {
    database: Option<String>,
    name: String,
    value: String,
}

/// Returns a task's statements, and what the user should know about it.
pub(super) async fn plan(
    connection: &Connection,
    task: &Task<'_>,
) -> Result<(Plan<String>, Rehearsal)> {
    // A statement that waits for a lock must not go through after adit has given it up.
    connection
        .execute("SET search_path = pg_catalog; SET statement_timeout = '20s'")
        .await?;
    if connection.query("SELECT pg_is_in_recovery()", &[]).await?[0].get(0) {
        return Err(read_only());
    }
    connection
        .execute("SET default_transaction_read_only = off")
        .await?;
    if task.own_password.is_some() {
        // A clone acts as the first user, who has no right to the clone's password.
        connection.execute("SET ROLE NONE").await?;
    }
    let mut role = read_role(connection, task.user).await?;
    // A clone is about to get the first user's expiry.
    if let (Some(role), Some((first, clone))) = (&mut role, task.pair)
        && task.user == clone
        && is_member(connection, clone, first).await?
    {
        role.has_expired = read_role(connection, first)
            .await?
            .is_some_and(|it| it.has_expired);
    }
    match &role {
        None if task.pair.is_none() => return Err(no_such_user(task.user)),
        Some(role) if !role.can_log_in || role.has_expired => {
            let why = if role.can_log_in {
                "its VALID UNTIL has passed"
            } else {
                "it is NOLOGIN"
            };
            return Err(Error::failed(format!(
                "it could not log in with a new password, because {why}"
            )));
        }
        _ => {}
    }
    let mut rehearsal = Rehearsal::default();
    let mut setup = Vec::new();
    if let Some((first, clone)) = task.pair {
        let statements = equip_clone(connection, first, clone, &mut rehearsal.warnings).await?;
        // Sent together, they are one transaction.
        setup.extend((!statements.is_empty()).then(|| statements.join("; ")));
    }
    let Action::Replace(password) = task.action else {
        return Err(Error::failed("PostgreSQL has no second password"));
    };
    let verifier = scram_sha_256(password.as_bytes());
    let change = format!(
        "ALTER ROLE {} PASSWORD {}",
        identifier(task.user),
        literal(&verifier)
    );
    Ok((Plan { setup, change }, rehearsal))
}

/// Runs a task in a transaction that is rolled back.
pub(super) async fn rehearse(connection: &Connection, task: &Task<'_>) -> Result<Rehearsal> {
    let (Plan { mut setup, change }, rehearsal) = plan(connection, task).await?;
    setup.push(change);
    match connection.execute(&format!("BEGIN; {}; ROLLBACK", setup.join("; "))).await {
        Ok(()) => Ok(rehearsal),
        Err(StatementError::Rejected(error)) if !error.hints().is_empty() => Err(error),
        Err(StatementError::Rejected(error)) if task.own_password.is_some() => Err(error
            .hint("Where rds.restrict_password_commands is on, give an admin secret, or grant the user rds_password.")),
        Err(StatementError::Rejected(error)) => Err(error
            .hint("The admin secret's user needs CREATEROLE, and the ADMIN option on the users whose passwords it changes.")),
        Err(StatementError::Unanswered(error)) => Err(error),
    }
}

/// Returns the statements that make the clone exist and act as the first user does.
async fn equip_clone(
    connection: &Connection,
    first_name: &str,
    clone_name: &str,
    warnings: &mut Vec<Error>,
) -> Result<Vec<String>> {
    check_clone_name(clone_name.len(), MAX_NAME_BYTES)?;
    let first = read_role(connection, first_name).await?;
    let first = first.ok_or_else(|| no_such_user(first_name))?;
    let owner = first.acts_as().unwrap_or(first_name);
    let clone_id = identifier(clone_name);
    let act_as_owner = format!("ALTER ROLE {clone_id} SET role = {}", literal(owner));

    let Some(clone) = read_role(connection, clone_name).await? else {
        if first.is_special {
            return Err(Error::failed(format!(
                "{first_name:?} has SUPERUSER or REPLICATION, which adit gives to no clone"
            ))
            .hint(format!(
                "Create {clone_name:?} yourself, or use the single-user strategy."
            )));
        }
        let mut statements = vec![
            format!(
                "CREATE ROLE {clone_id} LOGIN {} IN ROLE {}",
                first.limits(),
                identifier(first_name),
            ),
            act_as_owner,
        ];
        statements.extend(copy_settings(&first.settings, &[], &clone_id));
        return Ok(statements);
    };

    let mut statements = Vec::new();
    if clone.acts_as() != Some(owner) {
        if clone.acts_as().is_some() || !is_member(connection, clone_name, owner).await? {
            warnings.push(
                Error::failed(format!(
                    "what {first_name:?} or {clone_name:?} creates does not belong to the other"
                ))
                .hint(format!(
                    "Have both act as one role: GRANT {} TO {clone_id}; {act_as_owner}.",
                    identifier(owner)
                )),
            );
            return Ok(statements);
        }
        // This is the clone that AWS's function makes.
        check_owns_nothing(connection, clone_name, owner).await?;
        statements.push(act_as_owner);
    }
    if is_member(connection, clone_name, first_name).await? {
        if clone.limits() != first.limits() {
            statements.push(format!("ALTER ROLE {clone_id} {}", first.limits()));
        }
        statements.extend(copy_settings(&first.settings, &clone.settings, &clone_id));
    }
    Ok(statements)
}

/// Returns the statements that make the clone's settings those of the first user.
fn copy_settings(wanted: &[Setting], present: &[Setting], clone_id: &str) -> Vec<String> {
    let alter = |setting: &Setting| match &setting.database {
        Some(database) => format!("ALTER ROLE {clone_id} IN DATABASE {}", identifier(database)),
        None => format!("ALTER ROLE {clone_id}"),
    };
    let mut statements = Vec::new();
    for setting in present
        .iter()
        .filter(|it| !it.is_role() && !wanted.contains(it))
    {
        statements.push(format!(
            "{} RESET {}",
            alter(setting),
            identifier(&setting.name)
        ));
    }
    for setting in wanted
        .iter()
        .filter(|it| !it.is_role() && !present.contains(it))
    {
        let set = format!("{} SET {}", alter(setting), identifier(&setting.name));
        let value = literal(&setting.value);
        statements.push(if LIST_SETTINGS.contains(&setting.name.as_str()) {
            let name = literal(&setting.name);
            format!("SELECT pg_catalog.set_config({name}, {value}, true); {set} FROM CURRENT")
        } else {
            format!("{set} = {value}")
        });
    }
    statements
}

/// Refuses a clone that would lose the use of its own objects once it acts as `owner`.
async fn check_owns_nothing(connection: &Connection, clone: &str, owner: &str) -> Result<()> {
    let query = "SELECT DISTINCT coalesce(datname::text, current_database()::text) FROM pg_shdepend \
        LEFT JOIN pg_database ON pg_database.oid = dbid \
        WHERE deptype = 'o' AND classid NOT IN ('pg_default_acl'::regclass, 'pg_user_mapping'::regclass) \
        AND refobjid = (SELECT oid FROM pg_roles WHERE rolname::text = $1) ORDER BY 1";
    let rows = connection.query(query, &[clone]).await?;
    if rows.is_empty() {
        return Ok(());
    }
    let databases: Vec<String> = rows.iter().map(|row| row.get(0)).collect();
    Err(Error::failed(format!("{clone:?} owns objects that {owner:?} cannot alter"))
        .hint(format!(
            "Run this in each of these databases ({}), and then rotate again: REASSIGN OWNED BY {} TO {}",
            databases.join(", "),
            identifier(clone),
            identifier(owner)
        )))
}

async fn is_member(connection: &Connection, member: &str, role: &str) -> Result<bool> {
    let query =
        "SELECT 1 FROM pg_roles WHERE rolname::text = $2 AND pg_has_role($1::name, oid, 'MEMBER')";
    Ok(!connection.query(query, &[member, role]).await?.is_empty())
}

async fn read_role(connection: &Connection, name: &str) -> Result<Option<Role>> {
    let query = "SELECT rolcanlogin, coalesce(rolvaliduntil < now(), false), rolsuper OR rolreplication, \
        rolconnlimit, rolvaliduntil::text FROM pg_roles WHERE rolname::text = $1";
    let rows = connection.query(query, &[name]).await?;
    let Some(row) = rows.first() else {
        return Ok(None);
    };
    let query = "SELECT datname::text, unnest(setconfig) FROM pg_db_role_setting \
        JOIN pg_roles ON pg_roles.oid = setrole LEFT JOIN pg_database ON pg_database.oid = setdatabase \
        WHERE rolname::text = $1";
    let settings = connection.query(query, &[name]).await?;
    let settings = settings.iter().filter_map(|row| {
        let (name, value) = row.get::<_, &str>(1).split_once('=')?;
        Some(Setting {
            database: row.get(0),
            name: name.to_owned(),
            value: value.to_owned(),
        })
    });
    Ok(Some(Role {
        can_log_in: row.get(0),
        has_expired: row.get(1),
        is_special: row.get(2),
        connection_limit: row.get(3),
        valid_until: row.get(4),
        settings: settings.collect(),
    }))
}

impl Setting {
    /// Returns whether it names the role that sessions switch to in every database.
    fn is_role(&self) -> bool {
        self.name == "role" && self.database.is_none()
    }
}

impl Role {
    /// Returns the clauses that give its connection limit and its expiry.
    fn limits(&self) -> String {
        let expiry = literal(self.valid_until.as_deref().unwrap_or("infinity"));
        format!(
            "CONNECTION LIMIT {} VALID UNTIL {expiry}",
            self.connection_limit
        )
    }

    /// Returns the role that its sessions switch to, and that therefore owns what they create.
    fn acts_as(&self) -> Option<&str> {
        self.settings
            .iter()
            .find(|setting| setting.is_role())
            .map(|setting| setting.value.as_str())
            .filter(|role| *role != "none")
    }
}
