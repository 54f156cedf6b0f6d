//! The session documents that AWS owns.

use crate::Request;
use crate::api::Refusal;

pub(crate) enum Document {
    /// One connection, to this port.
    Ssh(u16),
    PortForwarding {
        host: Option<String>,
        port: u16,
        local_port: String,
    },
    /// A command, or else a shell, on a terminal.
    Terminal(Option<String>),
    Command {
        line: String,
        separate_output: bool,
    },
}

impl Document {
    pub fn read(request: &Request) -> Result<Self, Refusal> {
        let given = &request.parameters["Parameters"];
        let text = |name: &str| given[name][0].as_str().map(str::to_owned);
        let invalid = |name: &str| {
            Refusal::new(
                "InvalidParameters",
                format!("The parameter {name} is missing, unknown or not valid"),
            )
        };
        let required = |name| text(name).ok_or_else(|| invalid(name));
        let port = |usual| {
            text("portNumber")
                .map_or(Ok(usual), |port| port.parse())
                .map_err(|_| invalid("portNumber"))
        };
        let forwarding = |host| {
            Ok(Self::PortForwarding {
                host,
                port: port(80)?,
                local_port: text("localPortNumber").unwrap_or("0".into()),
            })
        };
        let (document, known): (Self, &[&str]) = match request.text("DocumentName") {
            None | Some("SSM-SessionManagerRunShell") => (Self::Terminal(None), &[]),
            Some("AWS-StartSSHSession") => (Self::Ssh(port(22)?), &["portNumber"]),
            Some("AWS-StartPortForwardingSession") => {
                (forwarding(None)?, &["portNumber", "localPortNumber"])
            }
            Some("AWS-StartPortForwardingSessionToRemoteHost") => (
                forwarding(Some(required("host")?))?,
                &["host", "portNumber", "localPortNumber"],
            ),
            Some("AWS-StartInteractiveCommand") => {
                (Self::Terminal(Some(required("command")?)), &["command"])
            }
            Some("AWS-StartNonInteractiveCommand") => {
                let separate_output = text("separateOutputStream").as_deref() == Some("true");
                (
                    Self::Command {
                        line: required("command")?,
                        separate_output,
                    },
                    &["command", "separateOutputStream"],
                )
            }
            Some(name) => {
                return Err(Refusal::new(
                    "InvalidDocument",
                    format!("The document {name} does not exist"),
                ));
            }
        };
        let mut names = given
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, _)| name.as_str());
        names
            .find(|name| !known.contains(name))
            .map_or(Ok(document), |name| Err(invalid(name)))
    }
}
