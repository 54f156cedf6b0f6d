use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use adit_core::{Error, Result, secret};
use adit_password::{
    DEFAULT_GRACE, DEFAULT_PLACEHOLDER, DEFAULT_TIMEOUT, Rotation, Target, Wanted,
};

use super::exit::Exit;
use super::session_args::SessionArgs;
use crate::console::{Console, Narrator};
use crate::os::signals::StopSignals;
use crate::verify;

/// Change a database's or cache's password and its secret together. Safe to kill and run again
#[derive(clap::Args)]
pub struct Args {
    /// The Secrets Manager secret, by name or ARN
    #[arg(long, visible_alias = "secret-id", value_name = "ID")]
    secret: String,

    #[command(flatten)]
    target: TargetArgs,

    #[command(flatten)]
    password: PasswordArgs,

    /// With --generate: keep a stored password that is younger than this
    #[arg(long, value_name = "DURATION", value_parser = super::duration, conflicts_with_all = ["password_stdin", "password_env"])]
    rotate_after: Option<Duration>,

    /// Send the password although the secret already holds it
    #[arg(long)]
    force: bool,

    /// A value that stands for "no password yet", and is never sent
    #[arg(long, value_name = "TEXT", default_value = DEFAULT_PLACEHOLDER)]
    placeholder: String,

    /// Confirm by a real TLS login, through this instance or `direct`
    #[arg(long, value_name = "TARGET")]
    verify_via: Option<String>,

    /// Check the server's certificate against this PEM file instead of the system's roots
    #[arg(long, value_name = "FILE", requires = "verify_via")]
    ca_bundle: Option<PathBuf>,

    /// How long a cache accepts both passwords [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = super::duration)]
    grace: Option<Duration>,

    /// Give up waiting after this long [default: 20m]
    #[arg(long, value_name = "DURATION", value_parser = super::duration)]
    timeout: Option<Duration>,

    /// Print the outcome, the evidence and the steps as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    session: SessionArgs,
}

#[derive(clap::Args)]
#[group(multiple = false)]
struct TargetArgs {
    /// An RDS instance. Without any of these four, the secret names the database
    #[arg(long, value_name = "ID")]
    rds_instance: Option<String>,

    /// An Aurora or Multi-AZ cluster
    #[arg(long, value_name = "ID")]
    rds_cluster: Option<String>,

    /// The ElastiCache replication group whose AUTH token it is
    #[arg(long, value_name = "ID")]
    elasticache_group: Option<String>,

    /// An ElastiCache user
    #[arg(long, value_name = "ID")]
    elasticache_user: Option<String>,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct PasswordArgs {
    /// Read the new password from stdin, without its line ending
    #[arg(long)]
    password_stdin: bool,

    /// Read the new password from this variable
    #[arg(long, value_name = "NAME")]
    password_env: Option<String>,

    /// Make a random password
    #[arg(long)]
    generate: bool,
}

impl Args {
    pub async fn run(self, console: &Arc<Console>) -> Result<Exit> {
        let TargetArgs {
            rds_instance,
            rds_cluster,
            elasticache_group,
            elasticache_user,
        } = &self.target;
        let rotation = Rotation {
            secret_id: self.secret.clone(),
            target: Target::first_of(
                [
                    rds_instance,
                    rds_cluster,
                    elasticache_group,
                    elasticache_user,
                ]
                .map(Option::as_deref),
            )?,
            wanted: self.wanted()?,
            force: self.force,
            placeholder: self.placeholder.clone(),
            grace: self.grace.unwrap_or(DEFAULT_GRACE),
            timeout: self.timeout.unwrap_or(DEFAULT_TIMEOUT),
        };
        let via = self.verify_via.as_deref().map(verify::parse).transpose()?;
        let account = self.session.account(console).await?;
        let verification = via.map(|via| {
            verify::verification(
                account.remote(),
                via,
                self.session.wait,
                self.ca_bundle.clone(),
            )
        });
        let report = rotation
            .run(
                account.aws(),
                verification,
                &Narrator::new(console),
                &StopSignals::listen()?.into_token(),
            )
            .await;
        account.shutdown().await;
        let report = report?;
        if self.json {
            return console.json(&report).map(|()| Exit::Success);
        }
        for step in &report.steps {
            console.note(step);
        }
        console
            .data(format!(
                "{} (evidence: {})",
                report.outcome.name(),
                report.evidence.name()
            ))
            .map(|()| Exit::Success)
    }

    fn wanted(&self) -> Result<Wanted> {
        if let Some(name) = &self.password.password_env {
            return secret::from_env(name).map(Wanted::Password);
        }
        if self.password.generate {
            return Ok(Wanted::Generated {
                unless_younger_than: self.rotate_after.unwrap_or_default(),
            });
        }
        match crate::console::stdin::read_text(Path::new("-"), "the password", 1024)?
            .trim_end_matches(['\r', '\n'])
        {
            "" => Err(Error::usage("stdin holds no password")),
            text if text.contains(['\r', '\n']) => {
                Err(Error::usage("stdin holds more than one line"))
            }
            // An editor or cmd.exe's echo leaves one unseen.
            text if text.trim() != text => Err(Error::usage(
                "the password on stdin starts or ends with white space",
            )
            .hint("If that is meant, give it with --password-env.")),
            password => Ok(Wanted::Password(password.into())),
        }
    }
}
