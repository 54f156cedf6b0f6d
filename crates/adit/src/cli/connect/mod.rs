//! `adit connect`.

mod client;
mod kubectl;
mod mysql;
mod psql;
mod valkey;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use adit_core::{Error, Result, SecretString};
use adit_remote::tunnel::Listen;
use adit_remote::{Forward, Route, Target, Tunnel, Wait};
use adit_ssm::Account;
use adit_ssm::destination::{Destination, Details, Kind, Server, token};

use self::client::{Client, Connection, Invocation};
use super::exit::Exit;
use super::session_args::SessionArgs;
use super::tunnel::run_child;
use crate::console::Console;
use crate::os::signals::StopSignals;

/// Start psql, mysql, valkey-cli or kubectl, logged in to a private server
#[derive(clap::Args)]
pub struct Args {
    /// rds:NAME, elasticache:NAME or eks:NAME
    #[arg(value_parser = super::parse::<Destination>)]
    destination: Destination,

    /// The instance to go through: an instance id, a Name tag, tag:KEY=VALUE, a private address, asg:NAME or ecs:CLUSTER/SERVICE [default: one in the destination's VPC]
    #[arg(long, value_name = "TARGET", value_parser = super::parse::<Target>)]
    via: Option<Target>,

    /// Log in with the username and password in this Secrets Manager secret
    #[arg(long, value_name = "ID", conflicts_with = "iam")]
    secret: Option<String>,

    /// Log in as this user, with an IAM token
    #[arg(long, value_name = "USER")]
    iam: Option<String>,

    /// Verify the server's certificate against the certificate authorities in this PEM file. For RDS, use its global-bundle.pem
    #[arg(long, value_name = "FILE")]
    ca_bundle: Option<PathBuf>,

    /// Start a stopped instance if no running one can be used. It is left running
    #[arg(long)]
    start: bool,

    /// More arguments for the client
    #[arg(last = true, value_name = "ARGUMENT")]
    arguments: Vec<OsString>,

    #[command(flatten)]
    session: SessionArgs,
}

impl Args {
    pub async fn run(self, console: &Arc<Console>) -> Result<Exit> {
        self.check()?;
        let account = self.session.account(console).await?;
        let mut signals = StopSignals::listen()?;
        let outcome = Box::pin(self.connect(&account, &mut signals, console)).await;
        account.shutdown().await;
        outcome
    }

    fn check(&self) -> Result<()> {
        let has_options = self.secret.is_some() || self.iam.is_some() || self.ca_bundle.is_some();
        if self.destination.kind == Kind::Eks && has_options {
            return Err(
                Error::usage("an EKS cluster takes no --secret, --iam or --ca-bundle").detail(
                    "kubectl logs in with your AWS identity, and EKS names its own authority.",
                ),
            );
        }
        if let Some(path) = &self.ca_bundle {
            fs_err::File::open(path)
                .map_err(|error| Error::usage(format!("cannot read --ca-bundle: {error}")))?;
        }
        Ok(())
    }

    async fn connect(
        &self,
        account: &Account,
        signals: &mut StopSignals,
        console: &Console,
    ) -> Result<Exit> {
        let (tunnel, invocation) = tokio::select! {
            prepared = Box::pin(self.prepare(account)) => prepared?,
            stop = signals.next() => return Ok(stop.into()),
        };
        console.clear_progress();
        let Invocation { mut command, file } = invocation;
        command.args(&self.arguments);
        let program = PathBuf::from(command.as_std().get_program());
        let outcome = run_child(command, signals).await;
        drop(file);
        let exit = outcome
            .map_err(|error| Error::caused(format!("cannot run {}", program.display()), &error))?;
        tokio::select! {
            closed = tunnel.close() => closed.map(|()| exit),
            stop = signals.next() => Ok(stop.into()),
        }
    }

    /// Opens the tunnel. What is likeliest to be wrong is checked first, before any instance is started.
    async fn prepare(&self, account: &Account) -> Result<(Tunnel, Invocation)> {
        let destination = &self.destination;
        let server = destination.find(account.aws()).await?;
        let client = Client::find(destination, &server)?;
        let stored = self.stored_login(account, &server).await?;

        let wait = self.session.wait;
        let route = Route {
            start_instance: self.start,
            ..destination
                .route(account, &server, self.via.clone(), wait)
                .await?
        };
        let forward = Forward::new(account.remote(), route)?;
        let tunnel = Tunnel::open(&Listen::default(), forward).await?;
        tunnel.forward().prepare(Wait::new(wait)).await?;
        if client.is_mysql() {
            mysql::require_tls(tunnel.forward()).await?;
        }

        // A token is made last, since it is good for 15 minutes.
        let (username, password) = match stored {
            Some((username, password)) => (username, Some(password)),
            None => (self.iam.clone(), self.token(account, &server).await?),
        };
        let connection = Connection {
            name: &destination.name,
            server: &server,
            local: tunnel.address(),
            username,
            password,
            is_token: self.iam.is_some(),
            ca_bundle: self.ca_bundle.as_deref(),
        };
        let invocation = client.invocation(&connection, account.context())?;
        Ok((tunnel, invocation))
    }

    /// Reads the secret, or refuses an IAM login that cannot work.
    async fn stored_login(
        &self,
        account: &Account,
        server: &Server,
    ) -> Result<Option<(Option<String>, SecretString)>> {
        if self.iam.is_some() {
            server
                .check_iam_login()
                .map_err(|error| error.context(&self.destination))?;
        }
        let Some(id) = &self.secret else {
            return Ok(None);
        };
        let (username, password) = adit_password::current_login(account.aws(), id, None).await?;
        let password = password.ok_or_else(|| {
            Error::failed(format!("the secret {id} holds no password"))
                .hint(r#"Store it as {"username": "…", "password": "…"}."#)
        })?;
        Ok(Some((username, password)))
    }

    async fn token(&self, account: &Account, server: &Server) -> Result<Option<SecretString>> {
        let aws = account.aws();
        let name = &self.destination.name;
        let token = match (&server.details, &self.iam) {
            (Details::Kubernetes { .. }, _) => token::eks(aws, name).await,
            (_, None) => return Ok(None),
            (Details::Database { .. }, Some(user)) => {
                token::rds(aws, &server.host, server.port, user).await
            }
            (Details::Cache { is_serverless, .. }, Some(user)) => {
                token::cache(aws, name, user, *is_serverless).await
            }
        };
        token.map(Some)
    }
}
