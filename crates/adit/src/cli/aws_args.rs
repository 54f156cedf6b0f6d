//! The flags of every command that reaches AWS.

use std::io::{self, IsTerminal};
use std::sync::Arc;

use adit_aws::{AssumeRole, Aws, MfaPrompt, Options};
use adit_core::{Error, ErrorKind, Result};

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "AWS")]
pub struct AwsArgs {
    /// Use this profile, even if the environment has AWS keys
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,

    /// Use this region instead of AWS_REGION or the profile's
    #[arg(long)]
    region: Option<String>,

    /// Assume this role first; repeat it for a chain of roles
    #[arg(long, value_name = "ARN")]
    role_arn: Vec<String>,
}

impl AwsArgs {
    pub async fn load(&self) -> Result<Aws> {
        Aws::load(self.options()).await
    }

    /// Returns the flags that were given, each with its value.
    pub fn flags(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let profile = self.profile.iter().map(|name| ("--profile", name));
        let region = self.region.iter().map(|name| ("--region", name));
        let roles = self.role_arn.iter().map(|arn| ("--role-arn", arn));
        profile.chain(region).chain(roles)
    }

    pub fn options(&self) -> Options {
        let role = |role_arn: &String| AssumeRole {
            role_arn: role_arn.clone(),
            ..AssumeRole::default()
        };
        Options {
            profile: self.profile.clone(),
            region: self.region.clone(),
            assume_roles: self.role_arn.iter().map(role).collect(),
            mfa_prompt: io::stderr()
                .is_terminal()
                .then(|| MfaPrompt(Arc::new(ask_for_code))),
            ..Options::default()
        }
    }
}

fn ask_for_code(serial: &str) -> Result<String> {
    inquire::Password::new(&format!("MFA code for {serial}:"))
        .without_confirmation()
        .prompt()
        .map(|code| code.trim().to_owned())
        .map_err(|error| {
            Error::caused("no MFA code was given", &error).with_kind(ErrorKind::Credentials)
        })
}
