//! `adit ls`.

use std::sync::Arc;

use adit_core::{Error, Result};
use adit_remote::Target;
use adit_ssm::{Account, Container, Instance, Settings};

use super::aws_args::AwsArgs;
use super::exit::Exit;
use crate::console::{Console, table};

/// List the instances that are registered with Systems Manager, or ECS containers
#[derive(clap::Args)]
pub struct Args {
    /// List only those that match this instance id, Name tag, tag:KEY=VALUE, private address, asg:NAME or ecs:CLUSTER/SERVICE
    #[arg(value_parser = super::parse::<Target>)]
    target: Option<Target>,

    /// List containers, and whether ECS Exec works in each
    #[arg(long)]
    ecs: bool,

    /// Print one JSON array
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    aws: AwsArgs,
}

impl Args {
    pub async fn run(self, console: &Arc<Console>) -> Result<Exit> {
        let name = self.target.as_ref().and_then(Target::container_name);
        if self.ecs && self.target.is_some() && name.is_none() {
            return Err(Error::usage(
                "with --ecs, the target must be ecs:CLUSTER/SERVICE[/CONTAINER]",
            ));
        }
        let account = Account::new(self.aws.load().await?, Settings::default(), console.clone())?;
        if self.ecs || name.is_some() {
            let containers = account.containers(name.as_ref()).await?;
            let heading = ["TARGET", "SERVICE", "ADDRESS", "STATUS", "EXEC"];
            self.print(&containers, heading, container_row, console)?;
            if containers.is_empty() && !self.json {
                console.note(self.why_none("containers", &account).await);
            }
            return Ok(Exit::Success);
        }
        let instances = account.named_instances(self.target.as_ref()).await?;
        let heading = ["ID", "NAME", "ADDRESS", "PLATFORM", "AGENT", "STATUS"];
        self.print(&instances, heading, row, console)?;
        if instances.is_empty() && !self.json {
            console.note(self.why_none("instances", &account).await);
        }
        Ok(Exit::Success)
    }

    fn print<T: serde::Serialize, const COLUMNS: usize>(
        &self,
        items: &[T],
        heading: [&str; COLUMNS],
        row: fn(&T) -> [String; COLUMNS],
        console: &Console,
    ) -> Result<()> {
        if self.json {
            return console.json(&items);
        }
        if items.is_empty() {
            return Ok(());
        }
        let heading = std::iter::once(heading.map(str::to_owned));
        console.data(table(
            &heading.chain(items.iter().map(row)).collect::<Vec<_>>(),
        ))
    }

    async fn why_none(&self, things: &str, account: &Account) -> String {
        let region = account.aws().region();
        let Some(target) = &self.target else {
            return format!("No {things} in {region}.");
        };
        let error = Box::pin(account.no_match(target)).await;
        let first = format!("Nothing in {region} matches {target}.");
        [&[first], error.details()].concat().join("\n")
    }
}

fn container_row(container: &Container) -> [String; 5] {
    let container = container.clone();
    [
        Some(container.id.to_string()),
        container.service,
        container.address,
        Some(container.task_status),
        Some(container.exec_status),
    ]
    .map(|cell| cell.unwrap_or_else(|| "-".to_owned()))
}

/// Returns an instance's cells in the table.
pub fn row(instance: &Instance) -> [String; 6] {
    let Instance {
        id,
        name,
        address,
        platform,
        agent_version,
        agent_status,
        ..
    } = instance.clone();
    [
        Some(id.to_string()),
        name,
        address,
        platform,
        agent_version,
        Some(agent_status),
    ]
    .map(|cell| cell.unwrap_or_else(|| "-".to_owned()))
}
