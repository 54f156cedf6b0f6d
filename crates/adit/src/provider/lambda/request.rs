//! From arguments to a call, for the resource and for the action.

use adit_core::{Result, duration, secret};
use adit_lambda::{Function, Invocation, Ledger, Payload, Reply};
use adit_tfplugin::{Attr, Map};

use crate::provider::support::{
    Call, Checked, Diagnose, account, at_most_one, check_variable_names, parse, reporter, required,
};

/// The arguments that say which function is called, and with what.
pub struct Arguments<'a> {
    pub function_name: &'a Attr<String>,
    pub qualifier: &'a Attr<String>,
    pub payload: &'a Attr<String>,
    pub payload_wo: &'a Attr<String>,
    pub secret_env: &'a Attr<Map<String>>,
    pub timeout: &'a Attr<String>,
}

impl Arguments<'_> {
    /// Checks the arguments that are known.
    pub fn validate(&self) -> Checked {
        at_most_one(&[
            ("payload", self.payload.known().is_some()),
            ("payload_wo", self.payload_wo.known().is_some()),
        ])?;
        self.function()?;
        parse(self.timeout, "timeout", duration::parse)?;
        check_variable_names(
            self.secret_env.members().map(|(_, name)| name),
            "secret_env",
        )?;
        let template = self.template()?;
        if *self.payload == Attr::Unknown || self.payload_wo.is_set() {
            return Ok(());
        }
        // A mistyped placeholder shows in the plan, when the variables need not be set yet.
        let stand_ins: Vec<_> = self
            .secret_env
            .members()
            .map(|(placeholder, _)| (placeholder.clone(), "".into()))
            .collect();
        template.fill(&stand_ins).at("secret_env").map(drop)
    }

    /// Returns the function, if its name is known.
    pub fn function(&self) -> Checked<Option<Function>> {
        parse(self.function_name, "function_name", |name| {
            Function::new(name, self.qualifier.text())
        })
    }

    /// Makes the call. Returns its reply, and the payload that knows which secrets to mask in it.
    pub async fn invoke(&self, ledger: Option<Ledger>, call: &Call) -> Checked<(Reply, Payload)> {
        let secrets = self
            .secret_env
            .members()
            .map(|(placeholder, name)| Ok((placeholder.clone(), secret::from_env(name)?)));
        let secrets = secrets.collect::<Result<Vec<_>>>().at("secret_env")?;
        let invocation = Invocation {
            function: required(self.function()?, "function_name")?,
            payload: self.template()?.fill(&secrets).at("secret_env")?,
            timeout: parse(self.timeout, "timeout", duration::parse)?,
            ledger,
        };
        let account = account(call).await?;
        let reply = invocation
            .run(account.aws(), &*reporter(call), &call.provider.interrupted)
            .await
            .diagnose()?;
        Ok((reply, invocation.payload))
    }

    fn template(&self) -> Checked<Payload> {
        match parse(self.payload_wo, "payload_wo", Payload::new)? {
            Some(payload) => Ok(payload.all_secret()),
            None => Payload::new(self.payload.text().unwrap_or_default()).at("payload"),
        }
    }
}
