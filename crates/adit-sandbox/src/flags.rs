//! The flags that describe a sandbox, and the sandbox that they describe.

use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use adit_sandbox::{Config, Database, DatabaseKind, Fault, Function, Policy, Sandbox, SessionKind};
use clap::Args;
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_json::{Value, json};

/// Long enough that sessions which start together always meet in it.
const USER_CREATION: Duration = Duration::from_millis(500);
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
    /// How many instances there are
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u16).range(..=10_000))]
    instances: u16,
    /// Give every instance this tag. Repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    tag: Vec<(String, String)>,
    /// Add a function like `echo`. Repeatable
    #[arg(long, value_name = "NAME")]
    function: Vec<String>,
    /// Add an RDS instance like `db-1`, with a secret of this name. Repeatable
    #[arg(long, value_name = "ID=SECRET", value_parser = pair)]
    database: Vec<(String, String)>,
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
        let mut config = Config {
            round_trip: self.rtt,
            instances: self.instances.into(),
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
        config.tags.extend(self.tag);
        let sandbox = Sandbox::start(config)?;

        for name in self.function.iter().map(String::as_str).chain(["echo"]) {
            sandbox.add_function(name, Function::default());
        }
        add_database(&sandbox, "db-1", "db-1/master");
        for (id, secret) in &self.database {
            add_database(&sandbox, id, secret);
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
        for number in 1..=self.instances {
            sandbox
                .instance(number.into())
                .silence_agent(self.silent_sessions);
        }
        if let Some(bytes) = self.repeat_frame_after {
            sandbox.repeat_frame(SessionKind::Terminal, bytes);
        }
        Ok(sandbox)
    }
}

fn add_database(sandbox: &Sandbox, id: &str, secret: &str) {
    let database = Database::new(DatabaseKind::RdsInstance, "postgres", "postgres", "unknown");
    sandbox.add_database(id, database);
    let value = json!({"username": "postgres", "password": "ChangeMeViaScriptOrConsole", "dbInstanceIdentifier": id});
    sandbox.put_secret(secret, Some(("AWSCURRENT", &value.to_string())));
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
