//! Why an instance cannot be reached: each step of the way is checked, up to the first that fails.

use adit_aws::{Aws, Options};
use adit_core::{Cause, Error, ErrorKind, SharedReporter};
use adit_session::handshake::Version;

use crate::session::Request;
use crate::{InstanceId, Presence, Remote, Settings, Target, Wait};

/// The first that can forward to another host.
const OLDEST_GOOD_AGENT: &str = "3.1.1188.0";

pub struct Diagnosis {
    /// What was found to be in order.
    pub passed: Vec<String>,
    pub failure: Option<Failure>,
}

pub struct Failure {
    /// A stable id.
    pub cause: &'static str,
    pub error: Error,
}

pub async fn diagnose(
    options: Options,
    settings: Settings,
    target: &Target,
    reporter: SharedReporter,
) -> Diagnosis {
    let mut passed = Vec::new();
    let loaded = Aws::load(options)
        .await
        .and_then(|aws| Remote::new(aws, settings, reporter));
    let outcome = match loaded {
        Ok(remote) => {
            let outcome = Box::pin(remote.check_the_way(target, &mut passed)).await;
            remote.shutdown().await;
            outcome
        }
        Err(error) => Err(Failure {
            cause: match error.kind() {
                _ if error.cause() == Some(Cause::Region) => "aws-region",
                ErrorKind::Unreachable => "aws-network",
                _ => "aws-credentials",
            },
            error,
        }),
    };
    Diagnosis {
        passed,
        failure: outcome.err(),
    }
}

impl Remote {
    async fn check_the_way(
        &self,
        target: &Target,
        passed: &mut Vec<String>,
    ) -> Result<(), Failure> {
        let step = |cause| move |error: Error| Failure { cause, error };
        let identity = self.aws().identity().await.map_err(|error| {
            step(if error.kind() == ErrorKind::Unreachable {
                "aws-network"
            } else {
                "aws-credentials"
            })(error)
        })?;
        passed.push(format!("credentials: {}", identity.arn));
        passed.push(format!("region: {}", self.aws().region()));

        let id = self.resolve(target, Wait::none()).await.map_err(|error| {
            step(match error.kind() {
                ErrorKind::NotFound => "instance-not-registered",
                ErrorKind::Usage => "target-ambiguous",
                ErrorKind::Denied => "lookup-denied",
                _ => "aws-network",
            })(error)
        })?;
        if !id.is_container() {
            self.check_agent(&id, &identity.account, passed).await?;
        }

        // A port session dials nothing until it is used, so this disturbs nothing on the instance.
        let commands = self.terminal_request(&id, "echo ready; read -r line");
        let tunnels = Request {
            instance: id,
            document: Some(crate::forward::PORT_DOCUMENT.to_owned()),
            parameters: Vec::new(),
        };
        let mut denials = Vec::new();
        for (purpose, request) in [("tunnels", tunnels), ("commands", commands)] {
            let attempt = async {
                self.start_session(&request, Wait::none())
                    .await?
                    .receiver
                    .established()
                    .await
            };
            match Box::pin(attempt).await {
                Ok(_) => passed.push(format!(
                    "session: started for {purpose}, and the agent answered"
                )),
                Err(error) if error.kind() == ErrorKind::Denied => {
                    denials.push(error.context(format!("{purpose} are not allowed")))
                }
                // Its hint is to run this very check.
                Err(error) if error.cause() == Some(Cause::NotConnected) => {
                    return Err(step("session-failed")(
                        error
                            .without_hints()
                            .hint("If it is still booting, wait and check again."),
                    ));
                }
                Err(error) => return Err(step("session-failed")(error)),
            }
        }
        // A least policy allows only one of the two.
        match &denials[..] {
            [] => {}
            [denial] => self.reporter.warn(denial),
            [first, second, ..] => {
                let both = first.clone().hint(format!("Also, {}", second.one_line()));
                return Err(step("session-denied")(both));
            }
        }
        Ok(())
    }

    async fn check_agent(
        &self,
        id: &InstanceId,
        account: &str,
        passed: &mut Vec<String>,
    ) -> Result<(), Failure> {
        let fail = |cause, summary: String, hint: &str| {
            Err(Failure {
                cause,
                error: Error::failed(summary).hint(hint),
            })
        };
        let known = match self.instances(Some(&Target::Id(id.clone()))).await {
            Ok(known) => known,
            // Sessions do not need this permission.
            Err(error) => {
                self.reporter
                    .warn(&error.context("registration and the agent are not checked"));
                return Ok(());
            }
        };
        let Some(instance) = known.first() else {
            if self.presence(id).await == Ok(Presence::Stopped) {
                return fail("instance-stopped", format!("{id} is stopped"), "Start it.");
            }
            return fail(
                "instance-not-registered",
                format!(
                    "Systems Manager in {} of account {account} does not know {id}",
                    self.aws().region()
                ),
                "Check the id, the region and the account. The instance needs a running SSM agent, a role with \
                 AmazonSSMManagedInstanceCore, and a route to the ssm and ssmmessages endpoints on port 443.",
            );
        };
        passed.push(format!(
            "registration: {id}, {}",
            instance.platform.as_deref().unwrap_or("unknown platform")
        ));
        if !instance.is_online() {
            return fail(
                "agent-offline",
                format!(
                    "the agent on {id} is not calling in (status {})",
                    instance.agent_status
                ),
                "Check that the instance runs, that its disk is not full, and that it still has its role and its route to AWS.",
            );
        }
        let version = instance.agent_version.as_deref().unwrap_or_default();
        if Version::from(version) < Version::from(OLDEST_GOOD_AGENT) {
            let summary = format!(
                "the agent on {id} is version {version}, and forwarding to another host needs {OLDEST_GOOD_AGENT}"
            );
            return fail(
                "agent-too-old",
                summary,
                "Update it with the document AWS-UpdateSSMAgent.",
            );
        }
        passed.push(format!("agent: online, version {version}"));
        Ok(())
    }
}
