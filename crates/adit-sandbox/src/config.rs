//! How a sandbox is set up.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::SocketAddr;
use std::time::Duration;

use crate::Policy;

/// The settings of a [`crate::Sandbox`]. The default is a healthy account with two instances.
#[derive(Clone, Debug)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "the switches are independent"
)]
pub struct Config {
    /// Added to the data channel's round trip, and once to each API call and websocket upgrade.
    pub round_trip: Duration,
    /// How many instances there are.
    pub instances: usize,
    /// Every instance has these tags, beside or in place of its own Name.
    pub tags: BTreeMap<String, String>,
    /// How long the instances take to register, and to come back from a reboot.
    pub boot: Duration,
    /// Whether each agent's first call fails, as it does when the instance boots before its route
    /// to AWS exists. The agent then sleeps for five minutes and a little more before it registers.
    pub late_agent: bool,
    /// How long an instance's first terminal session takes to create `ssm-user`. Another that starts
    /// meanwhile breaks that user's home for good. With `None`, the user already exists.
    pub user_creation: Option<Duration>,
    /// How long each websocket lasts.
    pub cut_every: Option<Duration>,
    /// The largest client payload that the service takes in bulk. A session may send eight larger
    /// ones. At the ninth, the first such session stalls, the second is ended, and so on in turn.
    pub max_payload: Option<usize>,
    /// Whether the account requires KMS encryption of terminal and command sessions.
    pub kms: bool,
    /// Whether the account's preferences send session logs to [`crate::LOG_BUCKET`].
    pub session_logging: bool,
    /// IAM actions to refuse. One may end in `*`.
    pub deny: Vec<String>,
    /// The IAM policies of every caller. With none, all that [`Self::deny`] leaves is allowed.
    pub policies: Vec<Policy>,
    /// Serves HTTPS, under a certificate authority made for the run.
    pub tls: bool,
    /// How long a session lasts without data in either direction.
    pub idle_timeout: Duration,
    /// The agent's version, which decides its habits. One before 3.2.1041.0 does not acknowledge a
    /// duplicate, and one up to 3.0.196.0 carries a single connection in each port session.
    pub agent_version: String,
    /// An instance's PATH, after the sandbox's own `reboot`, `shutdown` and `sudo`.
    pub path: OsString,
    /// A program and arguments that every command on an instance is started through.
    pub launcher: Vec<OsString>,
    /// Another emulator on loopback, which is passed the calls that the sandbox lacks. The EC2
    /// instances that are made there become the sandbox's.
    pub forward_to: Option<SocketAddr>,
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
            late_agent: false,
            user_creation: None,
            cut_every: None,
            max_payload: None,
            kms: false,
            session_logging: false,
            deny: Vec::new(),
            policies: Vec::new(),
            tls: false,
            idle_timeout: Duration::from_mins(20),
            agent_version: "3.3.987.0".to_owned(),
            path: "/usr/local/bin:/usr/bin:/bin".into(),
            launcher: Vec::new(),
            forward_to: None,
            record: true,
        }
    }
}
