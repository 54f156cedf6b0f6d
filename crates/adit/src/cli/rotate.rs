//! `adit rotate`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use adit_core::{Effect, Error, Result, secret};
use adit_password::{
    Check, DEFAULT_GRACE, DEFAULT_PLACEHOLDER, DEFAULT_TIMEOUT, Rotation, Strategy, Subject,
    Target, Wanted,
};
use clap::ArgGroup;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::exit::Exit;
use super::session_args::{OnSignal, SessionArgs, supervise};
use crate::console::{Console, Narrator};
use crate::os::signals::StopSignals;
use crate::verify;

/// Change a database's or cache's password and its secret together. Safe to kill and run again
#[derive(clap::Args)]
#[command(group(ArgGroup::new("login").multiple(true).args(["via", "strategy", "check"])))]
pub struct Args {
    /// The Secrets Manager secret, by name or ARN
    #[arg(long, visible_alias = "secret-id", value_name = "ID")]
    secret: String,

    #[command(flatten)]
    target: TargetArgs,

    /// Change the password of the database user that the secret names, by SQL
    #[arg(long, value_parser = strategies(), conflicts_with = "TargetArgs")]
    strategy: Option<Strategy>,

    /// With --strategy: the secret of a user who may change others' passwords [default: the secret's masterarn]
    #[arg(
        long,
        value_name = "ID",
        requires = "strategy",
        conflicts_with = "TargetArgs"
    )]
    admin_secret: Option<String>,

    #[command(flatten)]
    password: PasswordArgs,

    /// With --generate: keep a stored password that is younger than this
    #[arg(long, value_name = "DURATION", value_parser = super::duration, conflicts_with_all = ["password_stdin", "password_env", "check", "finish"])]
    rotate_after: Option<Duration>,

    /// Send the password to the server even if the secret already holds it
    #[arg(long, conflicts_with_all = ["check", "finish"])]
    force: bool,

    /// A value that stands for "no password yet", and is never sent
    #[arg(long, value_name = "TEXT", default_value = DEFAULT_PLACEHOLDER)]
    placeholder: String,

    /// Log in to the server over TLS through this instance: an instance id, a Name tag, tag:KEY=VALUE, a private address, asg:NAME or ecs:CLUSTER/SERVICE. Use `direct` to connect without one, which is the default with --strategy and --check
    #[arg(long, visible_alias = "verify-via", value_name = "TARGET")]
    via: Option<String>,

    /// Check the server's certificate against this PEM file instead of the system's roots
    #[arg(long, value_name = "FILE", requires = "login")]
    ca_bundle: Option<PathBuf>,

    /// How long a cache or MySQL accepts both passwords; with alternating users, the least time between rotations [default: 30s]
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
    /// The RDS instance. If you name no instance, cluster or cache, adit reads the database's identifier from the secret
    #[arg(long, value_name = "ID")]
    rds_instance: Option<String>,

    /// An Aurora, Multi-AZ or DocumentDB cluster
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
#[expect(
    clippy::struct_excessive_bools,
    reason = "they are flags, of which clap allows one"
)]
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

    /// Finish an interrupted rotation, and do not start a new one
    #[arg(long)]
    finish: bool,

    /// Log in with the secret and change nothing. Exits with 0 if the server accepts it, 1 if not, and 3 if adit cannot tell
    #[arg(long)]
    check: bool,
}

impl Args {
    pub async fn run(self, console: &Arc<Console>) -> Result<Exit> {
        let TargetArgs {
            rds_instance,
            rds_cluster,
            elasticache_group,
            elasticache_user,
        } = &self.target;
        let ids = [
            rds_instance,
            rds_cluster,
            elasticache_group,
            elasticache_user,
        ];
        let target = Target::first_of(ids.map(Option::as_deref))?;
        let via = self.via.as_deref().map(verify::parse).transpose()?;
        if self.password.check {
            return self.check(target, via.flatten(), console).await;
        }
        let rotation = Rotation {
            secret_id: self.secret.clone(),
            subject: match self.strategy {
                Some(strategy) => Subject::User {
                    strategy,
                    admin_secret_id: self.admin_secret.clone(),
                },
                None => Subject::Managed(target),
            },
            wanted: self.wanted()?,
            force: self.force,
            placeholder: self.placeholder.clone(),
            grace: self.grace.unwrap_or(DEFAULT_GRACE),
            timeout: self.timeout.unwrap_or(DEFAULT_TIMEOUT),
        };
        let via = via.or(self.strategy.map(|_| None));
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

    /// Reports whether the server accepts the secret.
    async fn check(
        &self,
        target: Option<Target>,
        via: Option<adit_remote::Target>,
        console: &Arc<Console>,
    ) -> Result<Exit> {
        let check = Check {
            secret_id: self.secret.clone(),
            target,
            placeholder: self.placeholder.clone(),
        };
        let no_verdict = |error: Error| {
            error
                .context("cannot tell whether the secret and its server agree")
                .with_effect(Effect::Unknown)
        };
        self.session.settings().validate()?;
        let account = self.session.account(console).await.map_err(no_verdict)?;
        supervise(account, console, OnSignal::Drop, async |account| {
            let verification = verify::verification(
                account.remote(),
                via,
                self.session.wait,
                self.ca_bundle.clone(),
            );
            let found = check
                .run(account.aws(), verification)
                .await
                .map_err(no_verdict)?;
            if self.json {
                console.json(&found)?;
            } else {
                console.data(adit_core::text::printable(&found.finding))?;
            }
            if found.pending_version_id.is_some() {
                console.note("To finish that rotation, run its command again, or with --finish in place of the password's flag.");
            }
            Ok(if found.agrees {
                Exit::Success
            } else {
                Exit::Failure
            })
        })
        .await
    }

    fn wanted(&self) -> Result<Wanted> {
        if self.password.finish {
            return Ok(Wanted::Nothing);
        }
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

/// Parses a strategy, and lists the choices in the help.
fn strategies() -> impl TypedValueParser<Value = Strategy> {
    let names = [Strategy::SingleUser, Strategy::AlternatingUsers].map(Strategy::name);
    PossibleValuesParser::new(names).try_map(|name| name.parse::<Strategy>())
}
