//! What the agent asks for before a session's data, and what its version allows.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};

/// The version that adit reports to the agent. The agent switches features on by the official
/// plugin's version numbers, and given adit's own it would silently carry one connection a session.
pub const CLIENT_VERSION: &str = "1.2.764.0";

const SESSION_TYPE: &str = "SessionType";
const KMS_ENCRYPTION: &str = "KMSEncryption";

/// What is known of a session once data may flow. A terminal session without KMS has no handshake,
/// and then all of this is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Established {
    /// The agent's version, or all zeros if it is unknown.
    pub agent_version: Version,
    /// `Port`, `Standard_Stream`, `InteractiveCommands` or `NonInteractiveCommands`.
    pub session_type: String,
    /// The properties of the session's document, such as `portNumber`.
    pub properties: Value,
    /// Text that the agent wants the user to see.
    pub message: String,
}

impl Established {
    /// Returns how the session carries connections, or `None` unless it is a port session.
    pub fn port_mode(&self) -> Option<PortMode> {
        if self.session_type != "Port" {
            return None;
        }
        Some(if self.property("type") != Some("LocalPortForwarding") {
            PortMode::Stream
        } else if self.agent_version <= Version([3, 0, 196, 0]) {
            PortMode::Basic
        } else {
            PortMode::Mux {
                needs_keepalive: self.agent_version <= Version([3, 1, 1511, 0]),
            }
        })
    }

    /// Returns the property called `name`, if it is text.
    pub fn property(&self, name: &str) -> Option<&str> {
        self.properties[name].as_str()
    }

    /// Whether the agent is known to acknowledge a message that it has already handed on.
    pub(crate) fn acknowledges_duplicates(&self) -> bool {
        self.agent_version >= Version([3, 2, 1041, 0])
    }

    pub(crate) fn understands_terminate_flag(&self) -> bool {
        self.port_mode().is_some() && self.agent_version > Version([2, 3, 722, 0])
    }
}

/// How a port session carries connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortMode {
    /// The bytes of one connection, whose end is the session's end.
    Stream,
    /// An old agent's port forwarding: one connection at a time, whose end is not reported.
    Basic,
    /// Many connections, in [`crate::smux`] frames.
    Mux {
        /// Whether the agent closes the session unless it gets a frame every 30 seconds.
        needs_keepalive: bool,
    },
}

/// An agent's version. Parts that are not numbers count as 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub [u32; 4]);

impl From<&str> for Version {
    fn from(text: &str) -> Self {
        let mut parts = text.split('.').map(|part| part.parse().unwrap_or(0));
        Self(std::array::from_fn(|_| parts.next().unwrap_or(0)))
    }
}

/// The agent wants a data key from this KMS key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyRequest {
    /// The id, ARN or alias of the KMS key.
    pub key_id: String,
    /// A value that belongs in the encryption context, as `aws:ssm:RandomChallenge`.
    pub challenge: Option<String>,
}

/// The agent's first message, which lists what it wants of the client.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct HandshakeRequest {
    #[serde(default)]
    agent_version: String,
    requested_client_actions: Vec<Action>,
}

#[derive(Debug, Deserialize)]
struct Action {
    #[serde(rename = "ActionType")]
    name: String,
    #[serde(rename = "ActionParameters", default)]
    parameters: Value,
}

impl HandshakeRequest {
    /// Returns what the request says about the session.
    pub fn established(&self) -> Established {
        let parameters = self.parameters(SESSION_TYPE).unwrap_or(&Value::Null);
        Established {
            agent_version: self.agent_version.as_str().into(),
            session_type: parameters["SessionType"]
                .as_str()
                .unwrap_or_default()
                .to_owned(),
            properties: parameters["Properties"].clone(),
            message: String::new(),
        }
    }

    /// Returns the KMS key to use, if the agent wants encryption.
    pub fn key_request(&self) -> Option<KeyRequest> {
        let parameters = self.parameters(KMS_ENCRYPTION)?;
        let text = |name: &str| {
            parameters[name]
                .as_str()
                .filter(|text| !text.is_empty())
                .map(str::to_owned)
        };
        Some(KeyRequest {
            key_id: text("KMSKeyId").unwrap_or_default(),
            challenge: text("Challenge"),
        })
    }

    /// Returns the client's answer. `encrypted_key` is KMS's ciphertext of the data key, if one was
    /// asked for.
    pub(crate) fn response(&self, encrypted_key: &[u8]) -> Value {
        let answer = |action: &Action| {
            let (status, result, error) = match action.name.as_str() {
                SESSION_TYPE => (1, Value::Null, ""),
                KMS_ENCRYPTION => {
                    let challenged = self
                        .key_request()
                        .is_some_and(|key| key.challenge.is_some());
                    let key = STANDARD.encode(encrypted_key);
                    (
                        1,
                        json!({"KMSCipherTextKey": key, "ChallengeAcknowledgement": challenged}),
                        "",
                    )
                }
                _ => (3, Value::Null, "this client does not know the action"),
            };
            json!({"ActionType": action.name, "ActionStatus": status, "ActionResult": result, "Error": error})
        };
        let actions: Vec<Value> = self.requested_client_actions.iter().map(answer).collect();
        json!({"ClientVersion": CLIENT_VERSION, "ProcessedClientActions": actions, "Errors": null})
    }

    fn parameters(&self, name: &str) -> Option<&Value> {
        let mut actions = self.requested_client_actions.iter();
        actions
            .find(|action| action.name == name)
            .map(|action| &action.parameters)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_agents_version_decides_the_port_mode() {
        let mux = |needs_keepalive| PortMode::Mux { needs_keepalive };
        for (version, kind, mode) in [
            ("3.3.0.0", None, PortMode::Stream),
            ("3.0.196.0", Some("LocalPortForwarding"), PortMode::Basic),
            ("3.0.1000.0", Some("LocalPortForwarding"), mux(true)),
            ("3.1.1511.0", Some("LocalPortForwarding"), mux(true)),
            ("3.1.1575.0", Some("LocalPortForwarding"), mux(false)),
        ] {
            let established = Established {
                agent_version: version.into(),
                session_type: "Port".into(),
                properties: json!({"type": kind}),
                ..Established::default()
            };
            assert_eq!(established.port_mode(), Some(mode), "{version}");
        }
    }
}
