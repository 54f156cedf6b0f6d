//! The resource `adit_lambda_invocation`.

mod action;
mod request;

use adit_core::{Error, Reporter};
use adit_lambda::Ledger;
use adit_tfplugin::{Attr, CreateError, Diagnostic, Map, Outlook, Resource, block};

pub use self::action::LambdaAction;
use self::request::Arguments;
use super::Adit;
use super::support::{
    Call, Checked, Diagnose, announce, because_of, parse, reporter, warn_not_kept,
};

block! {
    /// Calls a Lambda function during apply, at most once. A call is repeated only where AWS's answer
    /// proves that the function did not start. A dropped connection, an unexplained 5xx or the
    /// deadline is reported as an unknown outcome.
    ///
    /// The next apply retries a failed resource, as Terraform always does, unless `ledger` forbids it.
    ///
    /// A `moved` block can convert an `aws_lambda_invocation` to this resource without calling the function.
    pub struct LambdaInvocation {
        /// The function's name or ARN. With an ARN, its region is used for the call and for `ledger`.
        function_name: String [required, redo],
        /// A version or an alias.
        qualifier: String [optional, redo],
        /// The JSON payload. It is kept in state, so put placeholders where secrets belong. Default `{}`.
        payload: String [optional, redo],
        /// Secret JSON, in place of `payload`. Change `triggers` to send it again. A variable that feeds it must be `ephemeral`, or a saved plan holds the value.
        payload_wo: String [optional, sensitive, write_only],
        /// Maps each placeholder in the payload to the name of a variable in Terraform's own environment. The variable's value replaces the placeholder, and is escaped for JSON, even inside a string that is itself JSON.
        secret_env: Map<String> [optional],
        /// Any values whose change should call the function again.
        triggers: Map<String> [optional, redo],
        /// A Parameter Store path under which adit records each call before making it. If there is already a record for the same function, qualifier and `triggers`, the function is not called again: the apply succeeds if that call succeeded, and fails otherwise.
        ledger: String [optional],
        /// Set this to `false` to create the resource without calling the function, for example because it has already been called.
        run_on_create: bool [optional],
        /// Whether `result` is kept in state. Default: yes, unless the payload holds a secret.
        keep_result: bool [optional],
        /// How long to wait for the function to be ready, and again for its reply. Default: `"5m"` to be ready, and the function's own timeout plus 30 seconds for the reply.
        timeout: String [optional],
        /// What the function returned, with known secrets masked.
        result: String [computed],
        /// The version that ran.
        executed_version: String [computed],
        /// The request id, for finding the call in the function's log.
        request_id: String [computed],
    }
}

pub type PayloadArguments = (Attr<String>, Attr<String>, Attr<Map<String>>);

impl LambdaInvocation {
    fn arguments(&self) -> Arguments<'_> {
        Arguments {
            function_name: &self.function_name,
            qualifier: &self.qualifier,
            payload: &self.payload,
            payload_wo: &self.payload_wo,
            secret_env: &self.secret_env,
            timeout: &self.timeout,
        }
    }

    /// Returns whether this state came from a `moved` block, and has no arguments yet.
    fn is_moved_in(&self) -> bool {
        !self.function_name.is_set()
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

    /// Returns the key of the call's record, if it has a ledger.
    fn ledger_key(&self) -> Checked<Option<String>> {
        let both = self.arguments().function()?.zip(self.ledger()?);
        Ok(both.map(|(function, ledger)| ledger.key(&function)))
    }

    async fn invoke(&mut self, prior: Option<&Self>, call: &Call) -> Checked {
        let (reply, payload) = self.arguments().invoke(self.ledger()?, call).await?;
        self.executed_version = reply.executed_version.into();
        self.request_id = reply.request_id.into();
        // The ledger holds no result, but the state may still have that of the call which it records.
        let earlier_result = prior
            .filter(|prior| prior.request_id == self.request_id)
            .and_then(|prior| prior.result.cloned());
        let result = reply.result.map(|result| payload.mask_result(&result));
        let keeps_result = self.keep_result.cloned().unwrap_or(!payload.is_secret());
        self.result = result.or(earlier_result).filter(|_| keeps_result).into();
        Ok(())
    }

    /// Says whether the apply calls the function for a resource that exists already, and why.
    fn announce(&self, prior: &Self, outlook: &Outlook<'_, Self, ()>, call: &Call) -> Checked {
        let function = self.arguments().function()?;
        let function = function.map_or("the function".to_owned(), |function| function.to_string());
        let key = self.ledger_key()?;
        let is_recorded = key.is_some() && key == prior.ledger_key()? && prior.request_id.is_set();
        if is_recorded && outlook.changed == ["payload"] {
            let why = "The ledger records a successful call with these triggers, and the payload is no part of \
                       that record. Change triggers too to have the function called, or delete the record.";
            announce(
                call,
                &format!("does not call {function}, although payload changes"),
                why,
            );
        } else {
            let mut why = because_of(outlook.changed, outlook.is_known);
            if self.ledger.is_set() {
                why += " It makes no call if the ledger already records one with these triggers, as after a rollback.";
            }
            announce(call, &format!("calls {function} again"), &why);
        }
        Ok(())
    }
}

impl Resource<Adit> for LambdaInvocation {
    const NAME: &str = "adit_lambda_invocation";
    type Private = ();

    fn validate(&self) -> Checked {
        self.ledger()?;
        self.arguments().validate()
    }

    /// The second resource would find the first one's success, and its own call would never be made.
    fn check_among_others(&self, provider: &Adit) -> Checked {
        let Some((function, ledger)) = self.arguments().function()?.zip(self.ledger()?) else {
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

    async fn plan(&mut self, outlook: &Outlook<'_, Self, ()>, call: &Call) -> Checked {
        match outlook.prior {
            Some(prior) if prior.is_moved_in() => {
                let why = "The resource was moved in, so its call counts as made. The old result is not carried \
                           over, since it may hold a secret, and result is null until the next call.";
                announce(call, "records the call and does not make it", why);
                self.result = Attr::Null;
                self.executed_version = Attr::Null;
                self.request_id = Attr::Null;
            }
            Some(prior) if outlook.has_work => self.announce(prior, outlook, call)?,
            // State of 0.1 may hold both, and has to open with an empty plan.
            Some(prior)
                if self.keep_result == Attr::Known(false)
                    && prior.keep_result != self.keep_result =>
            {
                self.result = Attr::Null;
            }
            _ => {}
        }
        if self.keep_result == Attr::Known(true) && !self.result.is_set() {
            warn_not_kept(call, "keep_result", "result", "call");
        }
        Ok(())
    }

    /// Nothing is carried over: `input`, `result` and `triggers` may each hold a password.
    fn moved_from(source_type: &str, state: &serde_json::Value, call: &Call) -> Checked<Self> {
        if source_type != "aws_lambda_invocation" {
            return Err(Diagnostic::error(
                format!("{source_type} cannot be moved to adit_lambda_invocation"),
                "Only aws_lambda_invocation can. For another type, use a `removed` block and run_on_create = false.",
            ));
        }
        if state["lifecycle_scope"] == "CRUD" {
            let warning = Error::failed("the function will no longer be called at destroy").detail(
                "The old resource had lifecycle_scope = \"CRUD\". adit_lambda_invocation makes no call \
                 at destroy, and adds no `tf` key to the payload.",
            );
            reporter(call).warn(&warning);
        }
        Ok(Self::default())
    }

    async fn create(&mut self, (): &mut (), call: &Call) -> Result<(), CreateError> {
        if self.run_on_create != Attr::Known(false) {
            self.invoke(None, call).await?;
        }
        Ok(())
    }

    async fn redo(&mut self, prior: &Self, (): &mut (), call: &Call) -> Checked {
        if prior.is_moved_in() {
            return Ok(());
        }
        self.invoke(Some(prior), call).await
    }
}
