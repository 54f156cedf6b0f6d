use adit_core::{Error, Result, duration, secret};
use adit_lambda::{Function, Invocation, Ledger, Payload};
use adit_tfplugin::{Attr, CreateError, Map, Resource, block};

use super::Adit;
use super::support::{
    Call, Checked, Diagnose, account, at_most_one, check_variable_names, parse, reporter, required,
};

block! {
    /// Calls a Lambda function during apply, at most once. A call is repeated only where AWS's answer
    /// proves that the function did not start. A dropped connection, an unexplained 5xx or the
    /// deadline is reported as an unknown outcome.
    ///
    /// The next apply retries a failed resource, as Terraform always does, unless `ledger` forbids it.
    pub struct LambdaInvocation {
        /// A name or an ARN.
        function_name: String [required, redo],
        /// A version or an alias.
        qualifier: String [optional, redo],
        /// JSON. It is kept in state, so put placeholders where secrets belong. Default `{}`.
        payload: String [optional, redo],
        /// Secret JSON, in place of `payload`. Change `triggers` to send it again. A variable that feeds it must be `ephemeral`, or a saved plan holds the value.
        payload_wo: String [optional, sensitive, write_only],
        /// From a placeholder in the payload to the name of a variable in Terraform's own environment. Its value is escaped rightly, also inside a string that is itself JSON.
        secret_env: Map<String> [optional],
        /// Any values whose change should call the function again.
        triggers: Map<String> [optional, redo],
        /// A Parameter Store path under which the attempt is recorded first. With the same function, qualifier and `triggers`, a recorded success is not repeated and any other record blocks.
        ledger: String [optional],
        /// With `false`, creating the resource only records it, to adopt a call that was already made.
        run_on_create: bool [optional],
        /// Whether `result` is kept in state. Default: yes, unless the payload holds a secret.
        keep_result: bool [optional],
        /// How long to wait for the function to be ready, and again for its reply. Default: `"5m"`, and the function's own timeout plus 30 seconds.
        timeout: String [optional],
        /// What the function returned, with known secrets masked.
        result: String [computed],
        /// The version that ran.
        executed_version: String [computed],
        /// For finding the call in the function's log.
        request_id: String [computed],
    }
}

pub type PayloadArguments = (Attr<String>, Attr<String>, Attr<Map<String>>);

impl LambdaInvocation {
    fn function(&self) -> Checked<Option<Function>> {
        parse(&self.function_name, "function_name", |name| {
            Function::new(name, self.qualifier.text())
        })
    }

    fn template(&self) -> Checked<Payload> {
        match parse(&self.payload_wo, "payload_wo", Payload::new)? {
            Some(payload) => Ok(payload.all_secret()),
            None => Payload::new(self.payload.text().unwrap_or_default()).at("payload"),
        }
    }

    fn ledger(&self) -> Checked<Option<Ledger>> {
        let triggers = self
            .triggers
            .members()
            .map(|(name, value)| (name.clone(), value.clone()));
        parse(&self.ledger, "ledger", |path| {
            Ledger::new(path, triggers.collect())
        })
    }

    async fn invoke(&mut self, call: &Call) -> Checked {
        let secrets = self
            .secret_env
            .members()
            .map(|(placeholder, name)| Ok((placeholder.clone(), secret::from_env(name)?)));
        let payload = secrets.collect::<Result<Vec<_>>>().at("secret_env")?;
        let invocation = Invocation {
            function: required(self.function()?, "function_name")?,
            payload: self.template()?.fill(&payload).at("secret_env")?,
            timeout: parse(&self.timeout, "timeout", duration::parse)?,
            ledger: self.ledger()?,
        };
        let reply = invocation
            .run(
                account(call).await?.aws(),
                &*reporter(call),
                &call.provider.interrupted,
            )
            .await
            .diagnose()?;
        let keeps_result = self
            .keep_result
            .cloned()
            .unwrap_or(!invocation.payload.is_secret());
        self.result = reply
            .result
            .filter(|_| keeps_result)
            .map(|result| invocation.payload.mask_result(&result))
            .into();
        (self.executed_version, self.request_id) =
            (reply.executed_version.into(), reply.request_id.into());
        Ok(())
    }
}

impl Resource<Adit> for LambdaInvocation {
    const NAME: &str = "adit_lambda_invocation";
    type Private = ();

    fn validate(&self) -> Checked {
        at_most_one(&[
            ("payload", self.payload.known().is_some()),
            ("payload_wo", self.payload_wo.known().is_some()),
        ])?;
        self.function()?;
        self.ledger()?;
        parse(&self.timeout, "timeout", duration::parse)?;
        check_variable_names(
            self.secret_env.members().map(|(_, name)| name),
            "secret_env",
        )?;
        let template = self.template()?;
        // A mistyped placeholder shows in the plan, when the variables need not be set yet.
        let stand_ins: Vec<_> = self
            .secret_env
            .members()
            .map(|(placeholder, _)| (placeholder.clone(), "".into()))
            .collect();
        if self.payload == Attr::Unknown || self.payload_wo.is_set() {
            Ok(())
        } else {
            template.fill(&stand_ins).at("secret_env").map(drop)
        }
    }

    /// The second resource would find the first one's success, and its own call would never be made.
    fn check_among_others(&self, provider: &Adit) -> Checked {
        let Some((function, ledger)) = self.function()?.zip(self.ledger()?) else {
            return Ok(());
        };
        let own = (
            self.payload.clone(),
            self.payload_wo.clone(),
            self.secret_env.clone(),
        );
        let mut planned = provider.ledger_payloads.lock();
        if *planned.entry(ledger.key(&function)).or_insert(own.clone()) == own {
            return Ok(());
        }
        Err(Error::usage(format!(
            "another resource calls {function} with the same ledger and triggers"
        ))
        .detail("The payload is no part of the ledger's key, so only one of them would be called.")
        .hint("Give each its own triggers, such as { key = each.key }."))
        .at("triggers")
    }

    async fn create(&mut self, (): &mut (), call: &Call) -> Result<(), CreateError> {
        if self.run_on_create != Attr::Known(false) {
            self.invoke(call).await?;
        }
        Ok(())
    }

    async fn redo(&mut self, _: &Self, (): &mut (), call: &Call) -> Checked {
        self.invoke(call).await
    }
}
