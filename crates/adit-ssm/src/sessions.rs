//! All the sessions of one run.

use std::sync::Arc;
use std::time::Duration;

use adit_core::{Backoff, Cause, Error, ErrorKind, Result};
use adit_remote::transport::{Dialer, Launcher, MAX_CONTAINER_SESSIONS};
use adit_remote::{Context, InstanceId, Retries, Route, Target, Transport, Wait};
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::api::{Api, Refusal};
use crate::session::{
    Driver, FrameSize, Pace, Place, Places, Purpose, Session, Slot, StartRequest, Ticket,
};
use crate::terminal::{self, Gates};
use crate::{Settings, lookup, port};

const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(20);
const THROTTLING_TIMEOUT: Duration = Duration::from_mins(2);
/// How often StartSession is sent again after the service has failed or was not reached.
const MAX_RETRIES: u32 = 2;

/// Starts sessions at the pace that AWS allows, and sees that each is ended. Clones share them.
#[derive(Clone)]
pub struct Sessions(Arc<Shared>);

struct Shared {
    api: Arc<dyn Api>,
    settings: Settings,
    frame_size: FrameSize,
    pace: Pace,
    places: Places,
    gates: Gates,
    tasks: TaskTracker,
    closing: CancellationToken,
}

impl Sessions {
    pub(crate) fn new(api: Arc<dyn Api>, settings: Settings) -> Self {
        Self(Arc::new(Shared {
            api,
            frame_size: FrameSize::new(settings.frame_size),
            settings,
            pace: Pace::default(),
            places: Places::default(),
            gates: Gates::default(),
            tasks: TaskTracker::new(),
            closing: CancellationToken::new(),
        }))
    }

    /// Returns the choices that apply to every session.
    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// Starts a session, and returns it once its agent has answered.
    ///
    /// It waits out throttling, but not a booting instance. The error's cause says whether another
    /// try could succeed: [`Cause::NotConnected`] or [`Cause::NoAnswer`].
    pub async fn start(&self, request: &StartRequest, context: &Context) -> Result<Session> {
        let place = self.place(&request.instance, Purpose::Other).await?;
        let slot = self.slot().await;
        self.start_in(place, slot, request, context).await
    }

    /// Takes over a session that another program started. Its agent has not answered yet.
    pub fn adopt(&self, instance: InstanceId, ticket: Ticket, context: &Context) -> Session {
        let (session, driver) =
            Driver::new(self, &StartRequest::new(instance, None), &ticket, context);
        self.0.tasks.spawn(driver.run(ticket));
        session
    }

    /// Calls TerminateSession now. Dropping a session does that too, but tells nobody how it went.
    pub async fn terminate(&self, session_id: &str) -> Result<()> {
        self.api().terminate(session_id).await
    }

    /// Waits until the instance has room for another session.
    pub(crate) async fn place(&self, instance: &InstanceId, purpose: Purpose) -> Result<Place> {
        self.0.places.take(instance, purpose).await
    }

    /// Waits until the account's quota allows another start.
    pub(crate) async fn slot(&self) -> Slot {
        self.0.pace.slot().await
    }

    /// Like [`start`](Self::start), for a caller that has waited for its place and slot.
    pub(crate) async fn start_in(
        &self,
        place: Place,
        mut slot: Slot,
        request: &StartRequest,
        context: &Context,
    ) -> Result<Session> {
        let mut failures = 0;
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(8));
        let began = Instant::now();
        let mut session = loop {
            match self.call_start(place.clone(), slot, request, context).await {
                Ok(session) => break session,
                Err(Refusal::NotConnected) => return Err(self.not_connected(&request.instance)),
                Err(Refusal::Throttled(_)) if began.elapsed() < THROTTLING_TIMEOUT => {
                    context.progress("waiting for AWS, which is throttling new sessions");
                    sleep(backoff.next_delay()).await;
                }
                Err(Refusal::Transient(_)) if failures < MAX_RETRIES => {
                    failures += 1;
                    sleep(backoff.next_delay()).await;
                }
                Err(
                    Refusal::Throttled(error)
                    | Refusal::Transient(error)
                    | Refusal::Permanent(error),
                ) => return Err(error),
            }
            slot = self.slot().await;
        };
        context.progress_done();
        tracing::debug!(session = session.id, "waiting for the agent");
        session.await_answer().await?;
        Ok(session)
    }

    /// Makes the call in the session's own task, which ends the session if the caller has gone.
    async fn call_start(
        &self,
        place: Place,
        _: Slot,
        request: &StartRequest,
        context: &Context,
    ) -> Result<Session, Refusal> {
        let interrupted = || Refusal::Permanent(Error::new(ErrorKind::Interrupted, "interrupted"));
        if self.0.closing.is_cancelled() {
            return Err(interrupted());
        }
        let (reply, replied) = oneshot::channel();
        let sessions = self.clone();
        let request = request.clone();
        let context = context.clone();
        self.0.tasks.spawn(async move {
            let reason = sessions.settings().reason.as_deref();
            match sessions.api().start(&request, reason).await {
                Ok(ticket) => {
                    let (session, driver) = Driver::new(&sessions, &request, &ticket, &context);
                    drop(reply.send(Ok(session)));
                    driver.run(ticket).await;
                    drop(place);
                }
                Err(refusal) => drop(reply.send(Err(refusal))),
            }
        });
        replied.await.map_err(|_| interrupted())?
    }

    /// Pauses after a start on `instances` has failed, if another could succeed within the wait.
    /// Otherwise it gives the error back.
    pub(crate) async fn pause(
        &self,
        instances: &[InstanceId],
        error: Error,
        retries: &mut Retries<'_>,
    ) -> Result<()> {
        let Some(first) = instances.first() else {
            return Err(error);
        };
        match error.cause() {
            Some(Cause::NoAnswer) => {
                retries
                    .pause(&format!("the agent on {first} to answer"), error)
                    .await
            }
            Some(Cause::NotConnected) => loop {
                let awaited = format!("{first} to connect to Session Manager");
                retries.pause(&awaited, error.clone()).await?;
                // Asking does not spend the account's session starts.
                for instance in instances {
                    if retries.is_last() || !self.api().is_disconnected(instance).await {
                        return Ok(());
                    }
                }
            },
            _ => Err(error),
        }
    }

    /// Waits until AWS no longer says that all of `instances` are disconnected.
    pub(crate) async fn await_connected(
        &self,
        instances: &[InstanceId],
        wait: Wait,
        context: &Context,
    ) -> Result<()> {
        let mut retries = wait.retries(context);
        while let Some(first) = instances.first() {
            for instance in instances {
                if !self.api().is_disconnected(instance).await {
                    context.progress_done();
                    return Ok(());
                }
            }
            self.pause(instances, self.not_connected(first), &mut retries)
                .await?;
        }
        Ok(())
    }

    /// Ends every session, and returns when AWS has been told.
    pub(crate) async fn shutdown(&self, context: &Context) {
        self.0.closing.cancel();
        self.0.tasks.close();
        if timeout(SHUTDOWN_TIMEOUT, self.0.tasks.wait())
            .await
            .is_err()
        {
            let warning = Error::failed("AWS did not confirm the end of every session");
            context.warn(&warning.hint("They will end at the account's idle timeout."));
        }
    }

    pub(crate) fn api(&self) -> &dyn Api {
        &*self.0.api
    }

    pub(crate) fn frame_size(&self) -> &FrameSize {
        &self.0.frame_size
    }

    pub(crate) fn gates(&self) -> &Gates {
        &self.0.gates
    }

    /// Returns the token that is cancelled when every session is to end.
    pub(crate) fn closing(&self) -> &CancellationToken {
        &self.0.closing
    }

    fn not_connected(&self, instance: &InstanceId) -> Error {
        let region = self.api().region();
        let summary = format!(
            "{instance} is not connected to Session Manager in {region} (TargetNotConnected)"
        );
        let detail = if instance.is_container() {
            "AWS says this of a task that is starting or has stopped, and of one whose role or network keeps it from ssmmessages."
        } else {
            "AWS says this of an instance that is booting or stopped, and also of a wrong id, region or account."
        };
        Error::new(ErrorKind::Unreachable, summary)
            .with_cause(Cause::NotConnected)
            .detail(detail)
            .hint(format!("Run `adit doctor --target {instance}`."))
    }
}

impl Transport for Sessions {
    fn resolve<'a>(
        &'a self,
        target: &'a Target,
        wait: Wait,
        context: &'a Context,
    ) -> BoxFuture<'a, Result<InstanceId>> {
        Box::pin(lookup::one(self.api(), target, wait, context))
    }

    fn is_windows<'a>(&'a self, instance: &'a InstanceId) -> BoxFuture<'a, bool> {
        Box::pin(async move {
            if instance.is_container() {
                return false;
            }
            let known = self.api().instances(&Target::Id(instance.clone())).await;
            known.is_ok_and(|known| known.iter().any(|instance| instance.is_windows))
        })
    }

    fn dialer(&self, route: Route, context: Context) -> Arc<dyn Dialer> {
        Arc::new(port::Pool::new(self.clone(), route, context))
    }

    fn max_processes(&self, instance: &InstanceId) -> Option<usize> {
        instance.is_container().then_some(MAX_CONTAINER_SESSIONS)
    }

    fn launcher<'a>(&'a self, instance: &'a InstanceId) -> BoxFuture<'a, Box<dyn Launcher>> {
        Box::pin(terminal::launcher(self, instance))
    }
}
