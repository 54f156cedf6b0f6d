//! The Terraform and OpenTofu provider: one module per type.

mod config;
mod directory;
mod exec;
mod file;
mod file_content;
mod lambda;
mod password;
mod proxy;
mod rds_token;
mod rotation;
mod ssh;
mod support;
mod tunnel;
mod user_password;

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

use adit_aws::{Aws, Options};
use adit_core::{Error, Result, Silent};
use adit_ssm::{Account, Settings};
use adit_tfplugin::{Diagnostic, Provider, Server, Typed};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

pub use self::config::Config;

/// Returns the provider with all its types.
pub fn server() -> Server<Adit> {
    Server::new(Adit::default())
        .ephemeral::<tunnel::Tunnel>()
        .data_source::<tunnel::Tunnel>()
        .ephemeral::<proxy::Proxy>()
        .ephemeral::<rds_token::RdsToken>()
        .ephemeral::<ssh::Ssh>()
        .resource::<exec::Exec>()
        .action::<exec::ExecAction>()
        .resource::<file::File>()
        .resource::<directory::Directory>()
        .data_source::<file_content::Content>()
        .ephemeral::<file_content::SecretContent>()
        .resource::<lambda::LambdaInvocation>()
        .action::<lambda::LambdaAction>()
        .resource::<password::Password>()
        .ephemeral::<password::CurrentPassword>()
        .resource::<user_password::UserPassword>()
}

/// Serves Terraform.
pub fn main() -> ExitCode {
    let variable = ["ADIT_LOG", "TF_LOG_PROVIDER"]
        .into_iter()
        .find(|name| std::env::var_os(name).is_some());
    crate::logging::start(variable.unwrap_or("TF_LOG"));
    crate::os::allow_many_connections();
    match crate::runtime::block_on(async {
        server()
            .serve()
            .await
            .map_err(|error| Error::caused("cannot serve Terraform", &error))
    }) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // Terraform shows what stands on stdout in place of the handshake, and hides stderr.
            let _ = crate::console::Console::new().data(format!("adit: {}", error.one_line()));
            ExitCode::FAILURE
        }
    }
}

/// What the provider's types share during one run.
#[derive(Default)]
pub struct Adit {
    /// Unset while a part of the provider block is not known yet.
    setup: OnceLock<(Options, Settings)>,
    /// Made on first use, so that a plan which needs no AWS needs no credentials either.
    account: OnceCell<Account>,
    interrupted: CancellationToken,
    rotations: Mutex<rotation::Memory>,
    /// From each ledger key that has been planned to the payload that it was planned with.
    ledger_payloads: Mutex<BTreeMap<String, lambda::PayloadArguments>>,
    names: support::Names,
    claims: support::Claims,
    refreshed: support::Refreshed,
}

impl Adit {
    fn is_configured(&self) -> bool {
        self.setup.get().is_some()
    }

    async fn account(&self) -> Result<&Account> {
        let (options, settings) = self.setup.get().cloned().ok_or_else(not_configured)?;
        let load = || async { Account::new(Aws::load(options).await?, settings, Arc::new(Silent)) };
        let account = self.account.get_or_try_init(load).await?;
        if self.interrupted.is_cancelled() {
            account.context().interrupt();
        }
        Ok(account)
    }
}

impl Provider for Adit {
    type Config = Config;

    fn validate(config: &Config) -> Result<(), Diagnostic> {
        if config.to_value().has_unknown() {
            Ok(())
        } else {
            config.read().map(drop)
        }
    }

    fn configure(&self, config: Config) -> Result<(), Diagnostic> {
        if !config.to_value().has_unknown() {
            let _ = self.setup.set(config.read()?);
        }
        Ok(())
    }

    /// OpenTofu would call an unknown result a bug in the provider. Nothing in the protocol tells it
    /// from Terraform, which takes one, so the process's name has to.
    fn check_unknown_results(&self) -> Result<(), Diagnostic> {
        let core = crate::detach::terraform_above();
        if core.is_some_and(|core| core.names[0].starts_with("tofu")) {
            return Err(support::diagnostic(&not_configured()));
        }
        Ok(())
    }

    fn stop(&self) {
        self.interrupted.cancel();
        self.account
            .get()
            .inspect(|account| account.context().interrupt());
    }

    async fn shutdown(&self) {
        self.interrupted.cancel();
        if let Some(account) = self.account.get() {
            account.shutdown().await;
        }
    }
}

fn not_configured() -> Error {
    Error::usage("the adit provider block depends on values that are not known until apply").hint(
        "Add depends_on to this block, with the resources that those values come from, so that it is read during the apply.",
    )
}
