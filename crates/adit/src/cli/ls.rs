//! `adit ls`.

use std::sync::Arc;

use adit_core::Result;
use adit_remote::Target;
use adit_ssm::{Account, Instance, Settings};

use super::aws_args::AwsArgs;
use super::exit::Exit;
use crate::console::{Console, table};

/// List the instances that Systems Manager knows
#[derive(clap::Args)]
pub struct Args {
    /// List only those that match
    #[arg(value_parser = super::parse::<Target>)]
    target: Option<Target>,

    /// Print one JSON array
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    aws: AwsArgs,
}

impl Args {
    pub async fn run(self, console: &Arc<Console>) -> Result<Exit> {
        let account = Account::new(self.aws.load().await?, Settings::default(), console.clone())?;
        let instances = account.named_instances(self.target.as_ref()).await?;
        if self.json {
            console.json(&instances)?;
        } else if instances.is_empty() {
            console.note(format!("No instances in {}.", account.aws().region()));
        } else {
            let heading =
                ["ID", "NAME", "ADDRESS", "PLATFORM", "AGENT", "STATUS"].map(str::to_owned);
            console.data(table(
                &std::iter::once(heading)
                    .chain(instances.iter().map(row))
                    .collect::<Vec<_>>(),
            ))?;
        }
        Ok(Exit::Success)
    }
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
