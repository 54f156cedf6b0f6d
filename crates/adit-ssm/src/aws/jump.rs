//! Instances that the user has not named exactly: those of a VPC, stopped ones, and near misses.

use std::time::Duration;

use adit_core::{Error, Result, duration};
use adit_remote::{Context, InstanceId, Target};
use tokio::time::{Instant, sleep};

use super::Client;
use super::ec2::Ec2Instance;
use super::inventory::filters;
use crate::{Instance, similar};

/// The tag, with any value, that marks an instance as the way into its VPC.
const JUMP_TAG: &str = "adit:jump";
/// How long an instance that is stopping has to stop, since EC2 cannot start it before.
const STOP_TIMEOUT: Duration = Duration::from_mins(5);
const STOP_POLL: Duration = Duration::from_secs(3);
const MAX_NAMED: usize = 5;

impl Client {
    /// Lists the registered instances of a VPC, with those tagged [`JUMP_TAG`] first.
    pub(super) async fn jump_hosts(&self, vpc: &str) -> Result<Vec<Instance>> {
        let in_vpc = self.describe_instances(vec![("vpc-id".to_owned(), vpc.to_owned())]);
        let (mut in_vpc, registered) = tokio::try_join!(in_vpc, self.registered(Vec::new()))
            .map_err(|error| {
                error
                    .context(format!("cannot choose an instance in {vpc}"))
                    .hint("Or name the instance to go through.")
            })?;
        in_vpc.retain(|instance| !instance.is_off());
        in_vpc.sort_by_key(|instance| !instance.tags.contains_key(JUMP_TAG));
        let with_name = |mut described: Ec2Instance| {
            let instance = registered.iter().find(|each| each.id == described.id)?;
            Some(Instance {
                name: described.tags.remove("Name"),
                ..instance.clone()
            })
        };
        Ok(in_vpc.into_iter().filter_map(with_name).collect())
    }

    /// Starts one stopped instance that matches, unless one of those meant is starting already.
    pub(super) async fn start_one(
        &self,
        target: &Target,
        context: &Context,
    ) -> Result<Option<InstanceId>> {
        let began = Instant::now();
        loop {
            let instances = self.ec2_instances(target).await?.unwrap_or_default();
            let is_booting =
                |each: &&Ec2Instance| !each.is_off() && self.started.lock().contains(&each.id);
            if let Some(booting) = instances.iter().find(is_booting) {
                return Ok(Some(booting.id.clone()));
            }
            let Some(chosen) = choose(&instances, target)? else {
                return Ok(None);
            };
            let label = chosen.label();
            if chosen.state == "stopping" {
                if began.elapsed() > STOP_TIMEOUT {
                    let waited = duration::format(STOP_TIMEOUT);
                    return Err(
                        Error::failed(format!("{label} is still stopping after {waited}"))
                            .hint("Try again once it has stopped."),
                    );
                }
                context.progress(&format!("waiting for {label} to stop, so as to start it"));
                sleep(STOP_POLL).await;
                continue;
            }
            if chosen.is_off() {
                self.started.lock().insert(chosen.id.clone());
                let started = self.start_instance(&chosen.id).await;
                started.map_err(|error| error.context(format!("cannot start {label}")))?;
                context.warn(
                    &Error::failed(format!("{label} was stopped, so adit has started it"))
                        .hint("It runs until you stop it."),
                );
            }
            return Ok(Some(chosen.id.clone()));
        }
    }

    /// Adds the stopped instances that do match, or else the names that nearly do. The calls are
    /// optional, so one that fails adds nothing.
    pub(super) async fn add_near_matches(&self, target: &Target, error: Error) -> Error {
        if let Target::Containers(name) = target {
            return error.detail(Box::pin(self.describe_unready(name)).await);
        }
        let known = self.ec2_instances(target).await.ok().flatten();
        let known = known.unwrap_or_default();
        if !known.is_empty() {
            let describe = |instance: &Ec2Instance| {
                let why = if instance.is_off() {
                    instance.state.as_str()
                } else {
                    "up, but its agent has not registered"
                };
                format!("{} is {why}.", instance.label())
            };
            let lines: Vec<String> = known.iter().take(MAX_NAMED).map(describe).collect();
            let error = error.detail(lines.join("\n"));
            if known.iter().any(Ec2Instance::is_off) {
                return error.hint("Start it. A tunnel does that with --start (in Terraform, `start_instance = true`).");
            }
            return error;
        }
        let wanted = filters(target);
        let [(key, value)] = &wanted[..] else {
            return error;
        };
        let key = key.strip_prefix("tag:").unwrap_or(key);
        let values: Vec<String> = if key == "Name" {
            let names = self.names(None).await.unwrap_or_default();
            names.into_values().collect()
        } else {
            let tagged = self.describe_instances(vec![("tag-key".to_owned(), key.to_owned())]);
            let tagged = tagged.await.unwrap_or_default().into_iter();
            tagged
                .filter_map(|mut each| each.tags.remove(key))
                .collect()
        };
        error.detail(similar::sentence(value, &values))
    }
}

/// Chooses the instance to start or to wait for.
///
/// A VPC may hold costly instances that were stopped for a reason. So where the user has named none,
/// it takes a tagged one, or the only one that is stopped.
fn choose<'a>(instances: &'a [Ec2Instance], target: &Target) -> Result<Option<&'a Ec2Instance>> {
    let is_tagged = |instance: &Ec2Instance| instance.tags.contains_key(JUMP_TAG);
    let is_search = matches!(target, Target::Vpc(_));
    let has_tagged = instances.iter().any(is_tagged);
    let mut meant: Vec<&Ec2Instance> = instances
        .iter()
        .filter(|instance| instance.state != "running")
        .filter(|instance| !is_search || !has_tagged || is_tagged(instance))
        .collect();
    if is_search && !has_tagged && meant.len() > 1 {
        let labels: Vec<String> = meant
            .iter()
            .take(MAX_NAMED)
            .map(|each| each.label())
            .collect();
        let summary = format!(
            "cannot tell which of {} stopped instances to start",
            meant.len()
        );
        return Err(Error::usage(summary)
            .detail(labels.join("\n"))
            .hint(format!(
                "Tag one with {JUMP_TAG}, or name it as the target."
            )));
    }
    meant.sort_by_key(|instance| {
        (
            instance.is_off(),
            !is_tagged(instance),
            instance.state == "stopping",
        )
    });
    Ok(meant.first().copied())
}
