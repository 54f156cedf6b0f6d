//! From a target to the instances that it names.

use adit_core::{Cause, Error, ErrorKind, Result};
use adit_remote::{Context, InstanceId, Target, Wait};

use crate::Instance;
use crate::api::Api;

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
    if found.len() == 1 {
        return Ok(found.remove(0).id);
    }
    let mut listed: Vec<String> = found
        .iter()
        .take(MAX_NAMED_IN_ERRORS)
        .map(|instance| format!("{} ({})", instance.id, instance.agent_status))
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
async fn matches(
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
        let summary = format!("no instance in {} matches {target}", api.region());
        let error = Error::new(ErrorKind::NotFound, summary)
            .with_cause(Cause::NotConnected)
            .hint("`adit ls` lists those that Systems Manager knows. Check the region and the account.");
        retries
            .pause(&format!("{target} to register"), error)
            .await?;
    }
}
