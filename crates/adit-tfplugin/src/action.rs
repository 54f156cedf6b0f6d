//! Actions: work that leaves no state, and whose progress Terraform shows as it happens.

use std::panic::AssertUnwindSafe;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream, stream};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::messages::InvokeActionEvent;
use crate::server::diagnostics;
use crate::value::Value;
use crate::{Block, Call, Diagnostic, Schema};

/// An action, which has arguments and no results. It needs Terraform 1.14 or later.
pub trait Action<P>: Block {
    /// The type's name in a configuration.
    const NAME: &str;

    /// Checks the arguments, of which any may still be unknown.
    fn validate(&self) -> Result<(), Diagnostic>;

    /// Does the work, and reports it to the call's [`Progress`].
    fn invoke(&self, call: &Call<P>) -> impl Future<Output = Result<(), Diagnostic>> + Send;
}

/// Takes the lines that Terraform shows while an action runs. Outside an action it drops them.
#[derive(Clone, Default)]
pub struct Progress(Option<mpsc::UnboundedSender<InvokeActionEvent>>);

impl Progress {
    /// Shows one line. Terraform prints it as it is, so it must be masked and free of escapes.
    pub fn show(&self, line: impl Into<String>) {
        if let Some(events) = &self.0 {
            // Nobody listens once the action has ended.
            let _ = events.send(InvokeActionEvent::progress(line.into()));
        }
    }
}

type Invoking<'a> = BoxFuture<'a, Result<(), Diagnostic>>;

/// An [`Action`] without its type.
pub(crate) struct AnyAction<P> {
    pub schema: fn() -> Schema,
    pub validate: fn(Value) -> Result<(), Diagnostic>,
    pub invoke: fn(Value, &Call<P>) -> Invoking<'_>,
}

impl<P: Send + Sync> AnyAction<P> {
    pub fn new<T: Action<P>>() -> Self {
        Self {
            schema: T::schema,
            validate: |config| T::from_value(config)?.validate(),
            invoke: |config, call| {
                Box::pin(async move {
                    let action = T::from_value(config)?;
                    action.validate()?;
                    action.invoke(call).await
                })
            },
        }
    }
}

/// Starts `work`, and returns its progress followed by its outcome. Dropping the stream ends it.
///
/// Terraform takes a stream that just ends for a success, so a panic gets an outcome too.
pub(crate) fn events<P, W, F>(mut call: Call<P>, work: W) -> impl Stream<Item = InvokeActionEvent>
where
    W: FnOnce(Call<P>) -> F,
    F: Future<Output = Result<(), Diagnostic>> + Send + 'static,
{
    let (sender, receiver) = mpsc::unbounded_channel();
    call.progress = Progress(Some(sender.clone()));
    let warnings = call.warnings.clone();
    let work = AssertUnwindSafe(work(call)).catch_unwind();
    let task = AbortOnDropHandle::new(tokio::spawn(async move {
        let outcome = work.await.unwrap_or_else(|_| {
            Err(Diagnostic::error(
                "The provider failed unexpectedly during the action",
                "It is unknown how much of the action ran. TF_LOG=debug shows the cause.",
            ))
        });
        let completed = InvokeActionEvent::completed(diagnostics(&warnings, outcome.err()));
        let _ = sender.send(completed);
    }));
    // The channel may never close: a session that outlives the action keeps its `Progress`.
    stream::unfold(Some((receiver, task)), |running| async {
        let (mut receiver, task) = running?;
        let event = receiver.recv().await?;
        let rest = event.completed.is_none().then_some((receiver, task));
        Some((event, rest))
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use futures_util::StreamExt;

    use super::*;
    use crate::Warnings;

    #[tokio::test]
    async fn every_path_ends_with_one_completed_event() {
        for (path, expected_diagnostics) in [("succeeds", 0), ("fails", 1), ("panics", 1)] {
            let call = Call {
                provider: Arc::new(()),
                warnings: Warnings::default(),
                progress: Progress::default(),
            };
            let work = |call: Call<()>| async move {
                call.progress.show("one");
                std::mem::forget(call);
                match path {
                    "succeeds" => Ok(()),
                    "fails" => Err(Diagnostic::error("It failed", "")),
                    _ => panic!("on purpose"),
                }
            };
            let all: Vec<_> = events(call, work).collect().await;
            assert_eq!(all.len(), 2, "{path}");
            assert_eq!(all[0].progress.as_ref().unwrap().message, "one");
            let completed = all[1].completed.as_ref().unwrap();
            assert_eq!(completed.diagnostics.len(), expected_diagnostics, "{path}");
        }
    }
}
