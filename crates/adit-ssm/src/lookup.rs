//! From a target to the instances that it names.

use adit_core::{Cause, Error, ErrorKind, Result};
use adit_remote::{Context, InstanceId, Target, Wait};

use crate::Instance;
use crate::api::Api;
use crate::destination::Destination;
use crate::instance::label;

const MAX_NAMED_IN_ERRORS: usize = 20;

/// Finds the one instance that `target` names.
pub(crate) async fn one(
    api: &dyn Api,
    target: &Target,
    wait: Wait,
    context: &Context,
) -> Result<InstanceId> {
    if let Target::Id(id) = target {
        return Ok(id.clone());
    }
    let mut found = matches(api, target, wait, context).await?;
    // A service's tasks are alike. The oldest is the one that the next command will find too.
    if found.len() > 1 && target.is_container() {
        context.note(&format!(
            "{target} has {} tasks. Using the oldest, {}.",
            found.len(),
            found[0].id
        ));
    }
    if found.len() == 1 || target.is_container() {
        return Ok(found.remove(0).id);
    }
    let names = api.names().await;
    let describe = |instance: &Instance| {
        let name = names.get(instance.id.as_str()).map(String::as_str);
        format!("{}, {}", label(&instance.id, name), instance.agent_status)
    };
    let mut listed: Vec<String> = found
        .iter()
        .take(MAX_NAMED_IN_ERRORS)
        .map(describe)
        .collect();
    if found.len() > listed.len() {
        listed.push("…".to_owned());
    }
    Err(
        Error::usage(format!("{target} matches {} instances", found.len()))
            .detail(listed.join("\n"))
            .hint(
                "Name one of them by its id. To run a command on them all, use `adit exec --all`.",
            ),
    )
}

/// Finds every instance that `target` names, with those that are online first.
pub(crate) async fn all(
    api: &dyn Api,
    target: &Target,
    wait: Wait,
    context: &Context,
) -> Result<Vec<InstanceId>> {
    if let Target::Id(id) = target {
        return Ok(vec![id.clone()]);
    }
    let mut instances = matches(api, target, wait, context).await?;
    instances.sort_by_key(|instance| !instance.is_online());
    Ok(instances.into_iter().map(|instance| instance.id).collect())
}

/// Waits until at least one instance matches.
pub(crate) async fn matches(
    api: &dyn Api,
    target: &Target,
    wait: Wait,
    context: &Context,
) -> Result<Vec<Instance>> {
    let mut retries = wait.retries(context);
    loop {
        let instances = context.interruptible(api.instances(target)).await?;
        if !instances.is_empty() {
            context.progress_done();
            return Ok(instances);
        }
        let error = no_match(api.region(), target);
        let awaited = format!("{target} to register");
        match retries.pause(&awaited, error).await {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
            Err(error) => {
                let explained = async { Err(api.explain_no_match(target, error).await) };
                return context.interruptible(explained).await;
            }
        }
    }
}

/// Returns the error for a target that matches nothing.
pub(crate) fn no_match(region: &str, target: &Target) -> Error {
    let error = |summary| Error::new(ErrorKind::NotFound, summary);
    match target {
        Target::Containers(_) => error(format!("no container of {target} is ready for a session"))
            .hint(format!("Run `adit doctor --target {target}`.")),
        Target::Vpc(id) => error(format!("no instance in {id} is connected to Session Manager"))
            .with_cause(Cause::NotConnected)
            .hint("Run one there with an SSM agent, or name an instance that reaches that VPC as the target (for `adit connect`, with --via)."),
        _ if target.to_string().parse::<Destination>().is_ok() => {
            error(format!("no instance in {region} matches {target}"))
                .with_cause(Cause::NotConnected)
                .hint(format!("That is a destination, and not a target. Use `adit connect {target}` or `adit tunnel -L {target}`."))
        }
        _ if target.to_string().contains('@') => {
            error(format!("no instance in {region} matches {target}"))
                .with_cause(Cause::NotConnected)
                .hint("Only commands, copies and shells take USER@ before a target. Leave it out here.")
        }
        _ => error(format!("no instance in {region} matches {target}"))
            .with_cause(Cause::NotConnected)
            .hint("`adit ls` lists those that Systems Manager knows. Check the region and the account."),
    }
}
