//! RDS and ElastiCache, as far as passwords go. A change is accepted at once and applied later.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::STALE_FOR;
use crate::api::{Refusal, iso_time};
use crate::cloud::Cloud;
use crate::{Request, Sandbox, VPC};

/// What a replication group's one member has after the group's id.
pub(super) const MEMBER_SUFFIX: &str = "-001";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DatabaseKind {
    RdsInstance,
    RdsCluster,
    CacheGroup,
    CacheUser,
}

type Apply = Arc<dyn Fn(&[String]) -> Result<(), String> + Send + Sync>;

#[derive(Clone)]
pub struct Database {
    pub kind: DatabaseKind,
    pub engine: &'static str,
    pub user: &'static str,
    pub host: &'static str,
    pub port: u16,
    pub passwords: Vec<String>,
    /// In place of `available`.
    pub status: Option<&'static str>,
    /// More fields for its description, such as `MasterUserSecret`.
    pub extra: Value,
    /// Whether a cache is described as a serverless one, in place of a replication group.
    pub is_serverless: bool,
    pub delay: Duration,
    /// Gives a real server these passwords. An error is a late rejection.
    pub apply: Apply,
}

impl Database {
    pub fn new(
        kind: DatabaseKind,
        engine: &'static str,
        user: &'static str,
        password: &str,
    ) -> Self {
        Self {
            kind,
            engine,
            user,
            host: "db.localhost",
            port: 5432,
            passwords: vec![password.to_owned()],
            status: None,
            extra: json!({}),
            is_serverless: false,
            delay: Duration::from_secs(1),
            apply: Arc::new(|_| Ok(())),
        }
    }
}

struct Running {
    database: Database,
    changing: Option<&'static str>,
    modified: Option<SystemTime>,
    events: Vec<(SystemTime, String)>,
}

#[derive(Default)]
pub(super) struct Databases(Mutex<BTreeMap<String, Running>>);

impl Sandbox {
    pub fn add_database(&self, id: &str, database: Database) {
        self.cloud.services.databases.0.lock().insert(
            id.to_owned(),
            Running {
                database,
                changing: None,
                modified: None,
                events: Vec::new(),
            },
        );
    }

    /// `None` while a change is pending.
    pub fn database_passwords(&self, id: &str) -> Option<Vec<String>> {
        let running = &self.cloud.services.databases.0.lock()[id];
        running
            .changing
            .is_none()
            .then(|| running.database.passwords.clone())
    }
}

/// Returns whether the sandbox has a database or a cache with this id.
pub(crate) fn exists(cloud: &Cloud, id: &str) -> bool {
    let all = cloud.services.databases.0.lock();
    all.contains_key(id) || all.contains_key(id.trim_end_matches(MEMBER_SUFFIX))
}

/// Returns every database and cache, by id.
pub(super) fn all(cloud: &Cloud) -> BTreeMap<String, Database> {
    let all = cloud.services.databases.0.lock();
    all.iter()
        .map(|(id, running)| (id.clone(), running.database.clone()))
        .collect()
}

/// Describes every database of one kind.
fn list(all: &BTreeMap<String, Running>, kind: DatabaseKind, now: SystemTime) -> Value {
    let (list, item) = match kind {
        DatabaseKind::RdsInstance => ("DBInstances", "DBInstance"),
        DatabaseKind::RdsCluster => ("DBClusters", "DBCluster"),
        _ => ("ReplicationGroups", "ReplicationGroup"),
    };
    let of_kind = all.iter().filter(|(_, running)| running.is(kind));
    let mut items: Vec<Value> = of_kind
        .map(|(id, running)| running.describe(id, now)[list][item].take())
        .collect();
    if kind == DatabaseKind::CacheGroup {
        // Each user has a group of its own.
        let users = all
            .iter()
            .filter(|(_, running)| running.is(DatabaseKind::CacheUser));
        items.extend(users.map(|(id, running)| json!({"UserGroupIds": {"member": id}, "ConfigurationEndpoint": running.endpoint()})));
    }
    json!({list: {item: items}})
}

pub(super) fn call(cloud: &Arc<Cloud>, request: &Request) -> Result<Value, Refusal> {
    use DatabaseKind::{CacheGroup, CacheUser, RdsCluster, RdsInstance};
    let (operation, now) = (request.split_action().1, cloud.now());
    let mut all = cloud.services.databases.0.lock();
    let (kind, parameter, missing, busy) = match operation {
        "DescribeEvents" => {
            return Ok(events(
                all.get(request.required("SourceIdentifier")?),
                request,
            ));
        }
        "DescribeDBInstances" | "ModifyDBInstance" => (
            RdsInstance,
            "DBInstanceIdentifier",
            "DBInstanceNotFound",
            "InvalidDBInstanceState",
        ),
        "DescribeDBClusters" | "ModifyDBCluster" => (
            RdsCluster,
            "DBClusterIdentifier",
            "DBClusterNotFoundFault",
            "InvalidDBClusterStateFault",
        ),
        "DescribeReplicationGroups" | "ModifyReplicationGroup" => (
            CacheGroup,
            "ReplicationGroupId",
            "ReplicationGroupNotFoundFault",
            "InvalidReplicationGroupState",
        ),
        "DescribeUsers" | "ModifyUser" => (CacheUser, "UserId", "UserNotFound", "InvalidUserState"),
        _ => return Err(Refusal::unknown(request)),
    };
    if operation.starts_with("Describe") && kind != CacheUser && request.text(parameter).is_none() {
        return Ok(list(&all, kind, now));
    }
    // RDS takes an ARN too.
    let id = request
        .required(parameter)?
        .rsplit(':')
        .next()
        .unwrap_or_default()
        .to_owned();
    let running = all.get_mut(&id).filter(|running| running.is(kind));
    let running =
        running.ok_or_else(|| Refusal::new(missing, format!("{id} was not found")).status(404))?;
    if operation.starts_with("Describe") {
        return Ok(running.describe(&id, now));
    }
    if running.changing.is_some() || running.database.status.is_some() {
        return Err(Refusal::new(busy, format!("{id} is not available")));
    }
    let (passwords, changing) = running.requested(request)?;
    (running.changing, running.modified) = (Some(changing), Some(now));
    if running.database.engine == "docdb" && request.text("ApplyImmediately") != Some("true") {
        // It waits for a maintenance window, which never comes here.
        return Ok(json!({}));
    }
    let (cloud, Database { delay, apply, .. }) = (Arc::clone(cloud), running.database.clone());
    tokio::task::spawn_blocking(move || {
        std::thread::sleep(delay);
        let outcome = apply(&passwords);
        if let Some(running) = cloud.services.databases.0.lock().get_mut(&id) {
            running.changing = None;
            let message = outcome
                .map(|()| running.database.passwords = passwords)
                .map_or_else(
                    |why| format!("Unable to reset your password. Error information: {why}"),
                    |()| "Reset master credentials".to_owned(),
                );
            running.events.push((cloud.now(), message));
        }
    });
    Ok(json!({}))
}

impl Running {
    fn is(&self, kind: DatabaseKind) -> bool {
        self.database.kind == kind && !self.database.is_serverless
    }

    fn requested(&self, request: &Request) -> Result<(Vec<String>, &'static str), Refusal> {
        let invalid = |why: &str| Err(Refusal::new("InvalidParameterValue", why));
        let held = &self.database.passwords;
        let (passwords, changing) = match self.database.kind {
            DatabaseKind::RdsInstance | DatabaseKind::RdsCluster => {
                (vec![request.required("MasterUserPassword")?], "****")
            }
            DatabaseKind::CacheUser => (
                ["Passwords.member.1", "Passwords.member.2"]
                    .iter()
                    .filter_map(|name| request.text(name))
                    .collect(),
                "modifying",
            ),
            DatabaseKind::CacheGroup => match (
                request.required("AuthTokenUpdateStrategy")?,
                request.required("AuthToken")?,
            ) {
                _ if request.text("ApplyImmediately") != Some("true") => {
                    return invalid("A token is changed with ApplyImmediately");
                }
                // The oldest goes, even if it is the one that clients use.
                ("ROTATE", token) => (
                    held.last()
                        .map(String::as_str)
                        .into_iter()
                        .chain([token])
                        .collect(),
                    "ROTATING",
                ),
                ("SET", token) if held.len() == 2 && held[1] == token => (vec![token], "SETTING"),
                _ => return invalid("SET must follow a ROTATE, and repeat its token"),
            },
        };
        if passwords.is_empty()
            || passwords
                .iter()
                .any(|password| password.len() < 8 || password.contains(['/', '"', '@']))
        {
            return invalid("The password is not valid");
        }
        Ok((passwords.into_iter().map(str::to_owned).collect(), changing))
    }

    fn endpoint(&self) -> Value {
        json!({"Address": self.database.host, "Port": self.database.port})
    }

    /// RDS's transient status never shows here, as it may not to a caller that polls.
    fn describe(&self, id: &str, now: SystemTime) -> Value {
        let Database {
            kind,
            engine,
            user,
            host,
            port,
            status,
            extra,
            ..
        } = &self.database;
        let changing = self.changing.filter(|_| {
            self.modified
                .is_some_and(|modified| modified + STALE_FOR <= now)
        });
        let (status, password) = (
            status.unwrap_or("available"),
            json!({"MasterUserPassword": changing}),
        );
        let (list, item, mut fields) = match kind {
            DatabaseKind::RdsInstance => (
                "DBInstances",
                "DBInstance",
                json!({
                    "DBInstanceIdentifier": id, "DBSubnetGroup": {"DBSubnetGroupName": id, "VpcId": VPC},
                    "DBInstanceStatus": status, "MasterUsername": user, "Endpoint": self.endpoint(), "PendingModifiedValues": password,
                }),
            ),
            DatabaseKind::RdsCluster => (
                "DBClusters",
                "DBCluster",
                json!({
                    "DBClusterIdentifier": id, "DBSubnetGroup": id,
                    "Status": status, "MasterUsername": user, "Endpoint": host, "Port": port, "PendingModifiedValues": password,
                }),
            ),
            DatabaseKind::CacheGroup => (
                "ReplicationGroups",
                "ReplicationGroup",
                json!({
                    "Status": changing.map_or(status, |_| "modifying"),
                    "ReplicationGroupId": id,
                    "MemberClusters": {"ClusterId": format!("{id}{MEMBER_SUFFIX}")},
                    "TransitEncryptionEnabled": true,
                    "NodeGroups": {"NodeGroup": {"PrimaryEndpoint": self.endpoint()}},
                    "PendingModifiedValues": {"AuthTokenStatus": changing},
                    "AuthTokenLastModifiedDate": self.modified.map(iso_time),
                }),
            ),
            DatabaseKind::CacheUser => (
                "Users",
                "member",
                json!({
                    "Status": changing.or(self.database.status).unwrap_or("active"), "UserName": user, "UserGroupIds": {"member": id},
                }),
            ),
        };
        fields["Engine"] = (*engine).into();
        for (name, value) in extra.as_object().into_iter().flatten() {
            fields[name] = value.clone();
        }
        json!({list: {item: fields}})
    }
}

fn events(running: Option<&Running>, request: &Request) -> Value {
    let since = request
        .text("StartTime")
        .and_then(|time| humantime::parse_rfc3339(time).ok());
    let recent = running
        .into_iter()
        .flat_map(|running| &running.events)
        .filter(|(at, _)| Some(*at) >= since);
    json!({"Events": {"Event": recent.map(|(at, message)| json!({"Date": iso_time(*at), "Message": message})).collect::<Vec<_>>()}})
}
