//! How a sandbox is set up.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Config {
    /// Added to the data channel's round trip, and once to each API call and websocket upgrade.
    pub round_trip: Duration,
    pub instances: usize,
    /// Every instance has these, beside or in place of its own Name.
    pub tags: BTreeMap<String, String>,
    /// How long the instances take to register, and to come back from a reboot.
    pub boot: Duration,
    /// How long each websocket lasts.
    pub cut_every: Option<Duration>,
    /// Whether the account requires KMS encryption of terminal and command sessions.
    pub kms: bool,
    /// IAM actions to refuse. One may end in `*`.
    pub deny: Vec<String>,
    /// Serves HTTPS, under a certificate authority made for the run.
    pub tls: bool,
    pub idle_timeout: Duration,
    pub agent_version: String,
    /// An instance's PATH, after the sandbox's own `reboot`, `shutdown` and `sudo`.
    pub path: OsString,
    /// A program and arguments that every command on an instance is started through.
    pub launcher: Vec<OsString>,
    /// Keeps requests and sessions' output for tests to read.
    pub record: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            round_trip: Duration::ZERO,
            instances: 2,
            tags: BTreeMap::from([("Role".to_owned(), "web".to_owned())]),
            boot: Duration::ZERO,
            cut_every: None,
            kms: false,
            deny: Vec::new(),
            tls: false,
            idle_timeout: Duration::from_mins(20),
            agent_version: "3.3.987.0".to_owned(),
            path: "/usr/local/bin:/usr/bin:/bin".into(),
            launcher: Vec::new(),
            record: true,
        }
    }
}
