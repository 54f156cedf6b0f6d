use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use adit_core::{Error, Result, secret};
use adit_lambda::{Function, Invocation, Ledger, Payload};

use super::aws_args::AwsArgs;
use super::exit::Exit;
use crate::console::Console;
use crate::os::signals::StopSignals;

/// Call a Lambda function at most once, and print its result
#[derive(clap::Args)]
pub struct Args {
    /// The function's name or ARN
    function: String,

    /// A version or an alias
    #[arg(long)]
    qualifier: Option<String>,

    /// Read the JSON payload from this file, or from stdin for -. Its values are masked in errors
    #[arg(long, value_name = "FILE")]
    payload_file: Option<PathBuf>,

    /// The JSON payload, if it holds no secret
    #[arg(long, value_name = "JSON", conflicts_with = "payload_file")]
    payload: Option<String>,

    /// Replace PLACEHOLDER in the payload with the value of the environment variable NAME. Repeatable
    #[arg(long, value_name = "PLACEHOLDER=NAME", value_parser = super::key_value)]
    secret_env: Vec<(String, String)>,

    /// How long to wait for the function to be ready, and again for its reply [default: 5m to be ready, and the function's timeout plus 30s for the reply]
    #[arg(long, value_name = "DURATION", value_parser = super::duration)]
    timeout: Option<Duration>,

    /// Record the call under this Parameter Store path, so that no later run repeats it
    #[arg(long, value_name = "NAME")]
    ledger: Option<String>,

    /// A value that identifies the call in the ledger. Change it to allow another call. Repeatable
    #[arg(long = "trigger", visible_alias = "triggers", value_name = "NAME=VALUE", value_parser = super::key_value, requires = "ledger")]
    triggers: Vec<(String, String)>,

    /// Print the result, the version that ran and the request id as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    aws: AwsArgs,
}

impl Args {
    pub async fn run(self, console: &Arc<Console>) -> Result<Exit> {
        let payload = self.payload()?;
        let secrets = self
            .secret_env
            .into_iter()
            .map(|(placeholder, name)| Ok((placeholder, secret::from_env(&name)?)));
        let invocation = Invocation {
            function: Function::new(&self.function, self.qualifier.as_deref())?,
            payload: payload.fill(&secrets.collect::<Result<Vec<_>>>()?)?,
            timeout: self.timeout,
            ledger: self
                .ledger
                .map(|path| Ledger::new(&path, self.triggers.into_iter().collect()))
                .transpose()?,
        };
        let aws = self.aws.load().await?;
        let reply = invocation
            .run(&aws, &**console, &StopSignals::listen()?.into_token())
            .await?;
        if self.json {
            console.json(&serde_json::json!({
                "called": reply.result.is_some(), "result": reply.result, "executed_version": reply.executed_version, "request_id": reply.request_id,
            }))?;
        } else if let Some(result) = reply.result {
            console.data(result)?;
        }
        Ok(Exit::Success)
    }

    fn payload(&self) -> Result<Payload> {
        // Whatever should have made it has most likely failed, and the call cannot be taken back.
        let given = |text: &str| match text.trim() {
            "" => Err(Error::usage("the payload is empty")
                .hint("To send nothing, give no payload, or {}.")),
            _ => Payload::new(text),
        };
        match &self.payload_file {
            Some(path) => {
                let text =
                    crate::console::stdin::read_text(path, "the payload", Payload::MAX_SIZE)?;
                given(&text).map(Payload::all_secret)
            }
            None => given(self.payload.as_deref().unwrap_or("{}")),
        }
    }
}
