//! Why an instance cannot be reached: each step of the way is checked, up to the first that fails.

mod container;

use adit_aws::{Aws, Options};
use adit_core::{Cause, Error, ErrorKind, SharedReporter};
use adit_remote::{InstanceId, Target, Wait, posix};
use adit_session::handshake::Version;

use crate::port::PORT_DOCUMENT;
use crate::session::StartRequest;
use crate::{Account, Presence, Settings, terminal};

/// The first agent that can forward to another host.
const MIN_AGENT_VERSION: &str = "3.1.1188.0";

/// The result of checking the way to an instance.
pub struct Diagnosis {
    /// What was found to be in order.
    pub passed: Vec<String>,
    pub obstacle: Option<Obstacle>,
}

/// The first thing that is in the way.
pub struct Obstacle {
    /// A stable id.
    pub cause: &'static str,
    pub error: Error,
}

/// Checks the credentials, the instance's registration, its agent, and that sessions start.
pub async fn diagnose(
    options: Options,
    settings: Settings,
    target: &Target,
    reporter: SharedReporter,
) -> Diagnosis {
    let mut passed = Vec::new();
    let loaded = Aws::load(options)
        .await
        .and_then(|aws| Account::new(aws, settings, reporter));
    let outcome = match loaded {
        Ok(account) => {
            let outcome = Box::pin(check(&account, target, &mut passed)).await;
            account.shutdown().await;
            outcome
        }
        Err(error) => Err(no_access(error)),
    };
    Diagnosis {
        passed,
        obstacle: outcome.err(),
    }
}

fn no_access(error: Error) -> Obstacle {
    let cause = match error.cause() {
        Some(Cause::Region) => "aws-region",
        _ if adit_aws::is_about_network(&error) => "aws-network",
        _ => "aws-credentials",
    };
    Obstacle { cause, error }
}

async fn check(
    account: &Account,
    target: &Target,
    passed: &mut Vec<String>,
) -> Result<(), Obstacle> {
    let identity = account.aws().identity().await.map_err(no_access)?;
    passed.push(format!("credentials: {}", identity.arn));
    passed.push(format!("region: {}", account.aws().region()));

    if let Some(name) = target.container_name() {
        let instance = Box::pin(container::check(account, &name, passed)).await?;
        let outcome = check_sessions(account, instance, passed).await;
        return outcome.map_err(container::explain_session_failure);
    }
    let instance = account
        .remote()
        .resolve(target, Wait::none())
        .await
        .map_err(|error| {
            let cause = match error.kind() {
                ErrorKind::NotFound => "instance-not-registered",
                ErrorKind::Usage => "target-ambiguous",
                ErrorKind::Denied => "lookup-denied",
                _ => "aws-network",
            };
            Obstacle { cause, error }
        })?;
    if !instance.is_container() {
        check_agent(account, &instance, &identity.account, passed).await?;
    }
    check_sessions(account, instance, passed).await
}

async fn check_agent(
    account: &Account,
    id: &InstanceId,
    account_id: &str,
    passed: &mut Vec<String>,
) -> Result<(), Obstacle> {
    let fail = |cause, summary: String, hint: &str| {
        Err(Obstacle {
            cause,
            error: Error::failed(summary).hint(hint),
        })
    };
    let known = match account.instances(Some(&Target::Id(id.clone()))).await {
        Ok(known) => known,
        // Sessions do not need this permission.
        Err(error) => {
            account
                .context()
                .warn(&error.context("registration and the agent are not checked"));
            return Ok(());
        }
    };
    let Some(instance) = known.first() else {
        if account.presence(id).await == Ok(Presence::Stopped) {
            return fail("instance-stopped", format!("{id} is stopped"), "Start it.");
        }
        let region = account.aws().region();
        return fail(
            "instance-not-registered",
            format!("Systems Manager in {region} of account {account_id} does not know {id}"),
            "Check the id, the region and the account. The instance needs a running SSM agent, a role with \
             AmazonSSMManagedInstanceCore, and a route to the ssm and ssmmessages endpoints on port 443.",
        );
    };
    let platform = instance.platform.as_deref().unwrap_or("unknown platform");
    passed.push(format!("registration: {id}, {platform}"));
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
    if Version::from(version) < Version::from(MIN_AGENT_VERSION) {
        return fail(
            "agent-too-old",
            format!(
                "the agent on {id} is version {version}, and forwarding to another host needs {MIN_AGENT_VERSION}"
            ),
            "Update it with the document AWS-UpdateSSMAgent.",
        );
    }
    passed.push(format!("agent: online, version {version}"));
    Ok(())
}

/// Starts a session of each kind. A port session dials nothing until it is used, so this disturbs
/// nothing on the instance.
async fn check_sessions(
    account: &Account,
    instance: InstanceId,
    passed: &mut Vec<String>,
) -> Result<(), Obstacle> {
    let sessions = account.sessions();
    let commands = terminal::request(sessions.settings(), &instance, &posix::probe());
    let tunnels = StartRequest::new(instance, Some(PORT_DOCUMENT));
    let mut denials = Vec::new();
    for (purpose, request) in [("tunnels", tunnels), ("commands", commands)] {
        let Err(mut error) = Box::pin(sessions.start(&request, account.context())).await else {
            passed.push(format!(
                "session: started for {purpose}, and the agent answered"
            ));
            continue;
        };
        if error.kind() == ErrorKind::Denied {
            denials.push(error.context(format!("{purpose} are not allowed")));
            continue;
        }
        // Its hint is to run this very check.
        if error.cause() == Some(Cause::NotConnected) {
            error = error
                .without_hints()
                .hint("If it is still booting, wait and check again.");
        }
        return Err(Obstacle {
            cause: "session-failed",
            error,
        });
    }
    // A least policy allows only one of the two.
    match &denials[..] {
        [] => {}
        [denial] => account.context().warn(denial),
        [first, second, ..] => {
            let error = first.clone().hint(format!("Also, {}", second.one_line()));
            return Err(Obstacle {
                cause: "session-denied",
                error,
            });
        }
    }
    Ok(())
}
