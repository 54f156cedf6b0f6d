//! A transport that counts bytes, loses sessions, and says when to kill a copy.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use adit_core::Result;
use adit_remote::transport::{
    Dialer, Launcher, Local, Process, ProcessEvent, ProcessInput, ProcessOutput, Terminal,
};
use adit_remote::{Context, InstanceId, Route, Target, Transport, Wait};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// What is to go wrong, and what has happened.
#[derive(Default)]
pub struct Faults {
    /// The next sessions are lost after so many bytes each, from the last number to the first.
    pub lose_after: Mutex<Vec<usize>>,
    /// After so many bytes in all, [`kill`](Self::kill) is cancelled.
    pub kill_after: Option<usize>,
    pub kill: CancellationToken,
    pub max_processes: Option<usize>,
    /// In both directions.
    pub bytes: AtomicUsize,
    pub started: AtomicUsize,
    pub lost: AtomicUsize,
}

/// This computer, behind [`Faults`].
#[derive(Clone)]
pub struct Faulty(pub Local, pub Arc<Faults>);

impl Transport for Faulty {
    fn resolve<'a>(
        &'a self,
        target: &'a Target,
        wait: Wait,
        context: &'a Context,
    ) -> BoxFuture<'a, Result<InstanceId>> {
        self.0.resolve(target, wait, context)
    }

    fn is_windows<'a>(&'a self, instance: &'a InstanceId) -> BoxFuture<'a, bool> {
        self.0.is_windows(instance)
    }

    fn dialer(&self, route: Route, context: Context) -> Arc<dyn Dialer> {
        self.0.dialer(route, context)
    }

    fn max_processes(&self, _: &InstanceId) -> Option<usize> {
        self.1.max_processes
    }

    fn launcher<'a>(&'a self, _: &'a InstanceId) -> BoxFuture<'a, Box<dyn Launcher>> {
        Box::pin(async { Box::new(self.clone()) as Box<dyn Launcher> })
    }
}

impl Launcher for Faulty {
    fn spawn<'a>(
        self: Box<Self>,
        program: Terminal<'a>,
        wait: Wait,
        context: &'a Context,
    ) -> BoxFuture<'a, Result<Process>> {
        let Self(local, faults) = *self;
        Box::pin(async move {
            let process = Box::new(local).spawn(program, wait, context).await?;
            faults.started.fetch_add(1, Ordering::Relaxed);
            let limit = faults.lose_after.lock().pop();
            let meter = Arc::new(Meter {
                faults,
                limit,
                bytes: AtomicUsize::new(0),
                is_lost: CancellationToken::new(),
            });
            Ok(Process {
                input: Box::new(Input(process.input, Arc::clone(&meter))),
                output: Box::new(Output(process.output, meter)),
                notice: process.notice,
            })
        })
    }
}

/// One session's count.
struct Meter {
    faults: Arc<Faults>,
    limit: Option<usize>,
    bytes: AtomicUsize,
    is_lost: CancellationToken,
}

impl Meter {
    fn count(&self, bytes: usize) {
        let faults = &self.faults;
        let in_all = faults.bytes.fetch_add(bytes, Ordering::Relaxed) + bytes;
        if faults.kill_after.is_some_and(|limit| in_all > limit) {
            faults.kill.cancel();
        }
        let here = self.bytes.fetch_add(bytes, Ordering::Relaxed) + bytes;
        if self.limit.is_some_and(|limit| here > limit) && !self.is_lost.is_cancelled() {
            faults.lost.fetch_add(1, Ordering::Relaxed);
            self.is_lost.cancel();
        }
    }
}

struct Input(Box<dyn ProcessInput>, Arc<Meter>);

impl ProcessInput for Input {
    fn send(&self, data: Bytes) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let length = data.len();
            if !self.1.is_lost.is_cancelled() {
                self.0.send(data).await;
                self.1.count(length);
            }
        })
    }

    fn resize(&self, columns: u16, rows: u16) -> BoxFuture<'_, ()> {
        self.0.resize(columns, rows)
    }
}

struct Output(Box<dyn ProcessOutput>, Arc<Meter>);

impl ProcessOutput for Output {
    fn next(&mut self) -> BoxFuture<'_, Result<ProcessEvent>> {
        Box::pin(async move {
            let event = self.1.is_lost.run_until_cancelled(self.0.next()).await;
            if let Some(Ok(ProcessEvent::Stdout(data))) = &event {
                self.1.count(data.len());
            }
            event.unwrap_or(Ok(ProcessEvent::Closed(String::new())))
        })
    }

    fn is_over(&self) -> bool {
        self.1.is_lost.is_cancelled() || self.0.is_over()
    }
}
