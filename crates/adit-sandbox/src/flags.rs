//! The flags that describe a sandbox, and the sandbox that they describe.

use std::io::{self, Read};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use adit_sandbox::{
    Config, Database, DatabaseKind, Fault, Function, Policy, Power, Sandbox, SessionKind, Task,
};
use clap::Args;
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_json::{Value, json};

use crate::own_server::OwnServer;

/// Long enough that sessions which start together always meet in it.
const USER_CREATION: Duration = Duration::from_millis(500);
const DEFAULT_INSTANCES: u16 = 2;
const PLACEHOLDER: &str = "ChangeMeViaScriptOrConsole";
const FAULTS: &str = "Faults";

#[derive(Args)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "the switches are independent"
)]
pub struct Flags {
    /// Delay the data channel's round trip, and each API call and websocket upgrade
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "0ms")]
    rtt: Duration,
    /// Pass the calls that the sandbox lacks to another emulator on loopback, and adopt its instances
    #[arg(long, value_name = "URL", value_parser = loopback_url)]
    forward_to: Option<SocketAddr>,
    /// How many instances there are at the start [default: 2, or 0 with --forward-to]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(..=10_000))]
    instances: Option<u16>,
    /// Give every instance this tag. Repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    tag: Vec<(String, String)>,
    /// Add a function like `echo`. Repeatable
    #[arg(long, value_name = "NAME")]
    function: Vec<String>,
    /// Add an RDS instance like `db-1`, with a secret of this name. Repeatable
    #[arg(long, value_name = "ID=SECRET", value_parser = pair)]
    database: Vec<(String, String)>,
    /// Put your own server behind an RDS instance: db-1=postgres://USER:PASSWORD@127.0.0.1:5432. Repeatable
    #[arg(long, value_name = "ID=URL", value_parser = own_server)]
    pub database_server: Vec<(String, OwnServer)>,
    /// Add an ElastiCache replication group, with a secret of this name for its token. Repeatable
    #[arg(long, value_name = "ID=SECRET", value_parser = pair)]
    cache: Vec<(String, String)>,
    /// Add an ECS service like `sandbox/app`, with one task. Give it again for another task
    #[arg(long, value_name = "CLUSTER/SERVICE", value_parser = service)]
    ecs_service: Vec<Task>,
    /// Add an EKS cluster whose API server is your own, on this loopback port and under this authority. Repeatable
    #[arg(long, value_name = "NAME=PORT,CA_FILE", value_parser = eks_cluster)]
    eks_cluster: Vec<(String, u16, String)>,
    /// Add a session document, whose content is this JSON file. Repeatable
    #[arg(long, value_name = "NAME=FILE", value_parser = document)]
    document: Vec<(String, Value)>,
    /// How long the instances take to boot
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "0s")]
    boot: Duration,
    /// Run this version of the agent, with its habits
    #[arg(long, value_name = "VERSION", value_parser = version, default_value_t = Config::default().agent_version)]
    agent_version: String,
    /// Require KMS encryption of terminal and command sessions
    #[arg(long)]
    kms: bool,
    /// Name an S3 bucket for session logs in the account's preferences
    #[arg(long)]
    session_logging: bool,
    /// Refuse this IAM action, such as ssm:StartSession or kms:*
    #[arg(long, value_name = "ACTION")]
    deny: Vec<String>,
    /// Allow only what the IAM policy in this JSON file allows. Repeatable
    #[arg(long, value_name = "FILE", value_parser = policy)]
    policy: Vec<Policy>,
    /// Serve HTTPS, under a private certificate authority that AWS_CA_BUNDLE names
    #[arg(long)]
    tls: bool,

    /// Have every instance be stopped at the start
    #[arg(long, help_heading = FAULTS)]
    stopped: bool,
    /// Drop the instances' connections to this port in silence, as a security group does. Repeatable
    #[arg(long, value_name = "PORT", help_heading = FAULTS)]
    block_port: Vec<u16>,
    /// Cut each websocket after this long
    #[arg(long, value_name = "DURATION", value_parser = duration, help_heading = FAULTS)]
    cut_every: Option<Duration>,
    /// After this long, cut every websocket and close each new one as soon as it opens
    #[arg(long, value_name = "DURATION", value_parser = duration, help_heading = FAULTS)]
    pub flap_after: Option<Duration>,
    /// Answer the first N websocket upgrades with HTTP 503
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = FAULTS)]
    refuse_upgrades: usize,
    /// Have each instance's agent stay silent in its first N sessions
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = FAULTS)]
    silent_sessions: usize,
    /// Have the agent hand on a frame twice, once terminal sessions have taken this much input
    #[arg(long, value_name = "BYTES", help_heading = FAULTS)]
    repeat_frame_after: Option<usize>,
    /// Stall or end sessions that send larger payloads than this in bulk
    #[arg(long, value_name = "BYTES", help_heading = FAULTS)]
    max_payload: Option<usize>,
    /// Have each agent's first call fail, so that it connects over five minutes late
    #[arg(long, help_heading = FAULTS)]
    late_agent: bool,
    /// Start without ssm-user. First terminal sessions that race to create it break its home
    #[arg(long, help_heading = FAULTS)]
    new_instances: bool,
}

impl Flags {
    /// Starts a sandbox, with its function, its database and all that the flags add.
    pub fn start(self) -> io::Result<Sandbox> {
        let default_instances = if self.forward_to.is_some() {
            0
        } else {
            DEFAULT_INSTANCES
        };
        let instances = self.instances.unwrap_or(default_instances);
        let mut config = Config {
            forward_to: self.forward_to,
            round_trip: self.rtt,
            instances: instances.into(),
            boot: self.boot,
            late_agent: self.late_agent,
            user_creation: self.new_instances.then_some(USER_CREATION),
            cut_every: self.cut_every,
            max_payload: self.max_payload,
            kms: self.kms,
            session_logging: self.session_logging,
            deny: self.deny,
            policies: self.policy,
            tls: self.tls,
            agent_version: self.agent_version,
            record: false,
            ..Config::default()
        };
        // A module's own instances have the tags that it gives them.
        if self.forward_to.is_some() {
            config.tags.clear();
        }
        config.tags.extend(self.tag);
        let sandbox = Sandbox::start(config)?;

        for name in self.function.iter().map(String::as_str).chain(["echo"]) {
            sandbox.add_function(name, Function::default());
        }
        add_databases(&sandbox, self.database, &self.database_server)?;
        for (id, secret) in &self.cache {
            let cache = Database::new(
                DatabaseKind::CacheGroup,
                "valkey",
                "default",
                "an-unknown-token",
            );
            sandbox.add_database(
                id,
                Database {
                    port: 6379,
                    ..cache
                },
            );
            let value = json!({"password": PLACEHOLDER});
            sandbox.put_secret(secret, Some(("AWSCURRENT", &value.to_string())));
        }
        let default_task = self
            .forward_to
            .is_none()
            .then(|| Task::new("sandbox", "app"));
        for task in default_task.into_iter().chain(self.ecs_service) {
            sandbox.add_task(task);
        }
        for (name, port, authority) in &self.eks_cluster {
            sandbox.add_eks_cluster(name, *port, authority);
        }
        for (name, content) in self.document {
            sandbox.add_document(&name, content);
        }

        let unavailable = Fault::Refuse(503, "ServiceUnavailable");
        sandbox.fail(
            "ssmmessages:OpenDataChannel",
            self.refuse_upgrades,
            unavailable,
        );
        for number in 1..=instances {
            let instance = sandbox.instance(number.into());
            instance.silence_agent(self.silent_sessions);
            self.block_port
                .iter()
                .for_each(|port| instance.block_port(*port));
            if self.stopped {
                instance.set_power(Power::Stopped);
            }
        }
        if let Some(bytes) = self.repeat_frame_after {
            sandbox.repeat_frame(SessionKind::Terminal, bytes);
        }
        Ok(sandbox)
    }
}

/// Adds `db-1` and the other RDS instances, each with its secret and any server of the user's.
fn add_databases(
    sandbox: &Sandbox,
    mut secrets: Vec<(String, String)>,
    servers: &[(String, OwnServer)],
) -> io::Result<()> {
    secrets.insert(0, ("db-1".to_owned(), "db-1/master".to_owned()));
    if let Some((id, _)) = servers
        .iter()
        .find(|(id, _)| secrets.iter().all(|(known, _)| known != id))
    {
        return Err(io::Error::other(format!(
            "--database-server names {id}: add it with --database {id}=SECRET"
        )));
    }
    for (id, secret) in &secrets {
        let mut database =
            Database::new(DatabaseKind::RdsInstance, "postgres", "postgres", "unknown");
        let mut password = PLACEHOLDER.to_owned();
        if let Some((_, server)) = servers.iter().find(|(served, _)| served == id) {
            database = server
                .database()
                .map_err(|why| io::Error::other(format!("cannot log in as {why}")))?;
            password.clone_from(&database.passwords[0]);
        }
        let value =
            json!({"username": database.user, "password": password, "dbInstanceIdentifier": id});
        sandbox.add_database(id, database);
        sandbox.put_secret(secret, Some(("AWSCURRENT", &value.to_string())));
    }
    Ok(())
}

fn own_server(text: &str) -> Result<(String, OwnServer), &'static str> {
    let (id, url) = pair(text)?;
    Ok((id, url.parse()?))
}

/// Reads an emulator's URL. No name is looked up, so that none can lead off this computer.
fn loopback_url(url: &str) -> Result<SocketAddr, &'static str> {
    let address = url
        .strip_prefix("http://")
        .unwrap_or_default()
        .trim_end_matches('/');
    let address = match address.strip_prefix("localhost:") {
        Some(port) => port
            .parse()
            .ok()
            .map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port))),
        None => address.parse().ok(),
    };
    address
        .filter(|address| address.ip().is_loopback())
        .ok_or("it needs a loopback URL with a port, such as http://127.0.0.1:5000")
}

fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration <= Duration::from_hours(24) => Ok(duration),
        Ok(_) => Err("the longest is 24h".to_owned()),
        Err(error) => Err(error.to_string()),
    }
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .filter(|(name, _)| !name.is_empty())
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or("it needs a name, = and a value")
}

fn service(text: &str) -> Result<Task, &'static str> {
    match text.split('/').collect::<Vec<_>>()[..] {
        [cluster, service] if !cluster.is_empty() && !service.is_empty() => {
            Ok(Task::new(cluster, service))
        }
        _ => Err("it needs a cluster, / and a service"),
    }
}

fn eks_cluster(text: &str) -> Result<(String, u16, String), String> {
    const FORM: &str = "it needs a name, a port and a file, as in main=6443,ca.pem";
    let (name, rest) = pair(text).map_err(|_| FORM)?;
    let (port, path) = rest.split_once(',').ok_or(FORM)?;
    Ok((
        name,
        port.parse().map_err(|_| FORM)?,
        read_text(Path::new(path))?,
    ))
}

fn version(text: &str) -> Result<String, &'static str> {
    let parts: Vec<&str> = text.split('.').collect();
    if parts.len() != 4 || parts.iter().any(|part| part.parse::<u32>().is_err()) {
        return Err("it needs four numbers, such as 3.2.985.0");
    }
    Ok(text.to_owned())
}

fn document(text: &str) -> Result<(String, Value), String> {
    let (name, path) = pair(text)?;
    let content: Value = serde_json::from_str(&read_text(Path::new(&path))?)
        .map_err(|error| format!("it is not JSON: {error}"))?;
    if !content["sessionType"].is_string() {
        return Err("it is not a session document, since it has no sessionType".to_owned());
    }
    Ok((name, content))
}

fn policy(path: &str) -> Result<Policy, String> {
    read_text(Path::new(path))?.parse()
}

/// Reads UTF-8, or the encoding that a byte-order mark names.
fn read_text(path: &Path) -> Result<String, String> {
    let mut text = String::new();
    std::fs::File::open(path)
        .and_then(|file| {
            let mut decoder = DecodeReaderBytesBuilder::new().strip_bom(true).build(file);
            decoder.read_to_string(&mut text)
        })
        .map_err(|error| format!("cannot read it: {error}"))?;
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_is_taken_for_an_emulator_or_a_server() {
        for url in [
            "http://127.0.0.1:5000",
            "http://localhost:5000/",
            "http://[::1]:5000",
        ] {
            assert_eq!(
                loopback_url(url).map(|address| address.port()),
                Ok(5000),
                "{url}"
            );
        }
        for url in [
            "http://192.0.2.1:5000",
            "http://localhost.example.test:5000",
            "http://localhost:5000@example.test",
            "https://127.0.0.1:5000",
            "127.0.0.1:5000",
        ] {
            assert!(loopback_url(url).is_err(), "{url}");
        }
        assert!(own_server("db-1=mysql://admin:p@ss@localhost:3306").is_ok());
        assert!(own_server("db-1=mysql://admin:pass@example.test:3306").is_err());
    }
}
