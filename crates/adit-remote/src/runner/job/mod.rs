//! One command as a state machine, from its start to the last of its output.

use std::io;
use std::time::Duration;

use adit_core::{Effect, Error, ErrorKind, Result, duration, text};
use bytes::{Bytes, BytesMut};
use tokio::time::Instant;

use crate::runner::linger::{Linger, PROBE_INTERVAL};
use crate::runner::orders::Orders;
use crate::runner::outlet::Outlet;
use crate::runner::wire::{Report, Stream, damaged, damaged_input};

/// The most stdin that goes in one chunk.
pub(super) const INPUT_CHUNK: usize = 64 << 10;
/// The runner's relay and feeder each hold one chunk. So its dispatcher never blocks, however
/// small the instance's pipes are, and a signal is never stuck behind stdin.
const INPUT_WINDOW: usize = 2;
/// Few, because the agent repairs only ten lost messages a second after a reconnect.
const CREDITS: usize = 3;
/// Heartbeats also hold off the account's idle timeout while a command is silent.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(15);
/// Three minutes' worth. They are counted, and not timed, so that time for which this process
/// was suspended does not pass for the instance's silence.
const MAX_UNANSWERED: u32 = 12;
const TERM_TIMEOUT: Duration = Duration::from_secs(5);
const KILL_TIMEOUT: Duration = Duration::from_secs(15);
/// A timer that is this late shows that the process was suspended. It is then put off by as much,
/// so that what the instance said in the meantime is read first.
const SUSPENSION: Duration = Duration::from_secs(5);
/// What a shell reports for a command whose reader has gone.
const BROKEN_PIPE_STATUS: u8 = 141;
const SUDO_HINT: &str =
    "A command that uses sudo by itself cannot be signalled. Run it as root@ instead.";
const STREAMS: [Stream; 2] = [Stream::Stdout, Stream::Stderr];

/// A command whose shell has started on the instance. It owns no socket and no clock.
///
/// After any `handle_*` call, ask [`poll_outcome`](Self::poll_outcome). While that gives nothing,
/// act on the other `poll_*` methods, and come back at [`poll_timeout`](Self::poll_timeout).
pub(super) struct Job<'a> {
    number: u64,
    orders: &'a mut Orders,
    input: BytesMut,
    stdin: Stdin,
    chunks_in_flight: usize,
    outlets: [Outlet; 2],
    status: Option<u8>,
    phase: Phase,
    stop: Option<Stop>,
    time_limit: Option<(Duration, Instant)>,
    next_heartbeat: Instant,
    unanswered: u32,
    warning: Option<Error>,
}

enum Phase {
    Running,
    /// The command has exited and its own output has come, but something holds a stream open.
    Lingering(Linger),
    /// Nothing more is wanted from the instance. The last output is being written.
    Draining,
    /// The command was stopped, and the runner is to say what is left of it.
    Sweeping,
    /// The runner cannot be used again.
    Lost(Error),
}

#[derive(PartialEq, Eq)]
enum Stdin {
    Open,
    /// It has ended, and the instance is told once the rest is sent.
    Ending,
    Closed,
}

/// An early end that is under way.
struct Stop {
    /// `None` when the output's reader has gone, which is no failure.
    error: Option<Error>,
    since: Instant,
    is_killed: bool,
    /// When the last signal has had its time.
    deadline: Instant,
    /// The processes that could not be killed, once the runner has said.
    survivors: Option<String>,
    /// Whether the runner has said anything since.
    has_answered: bool,
    /// Whether a writer that had stalled was given up on.
    has_dropped_output: bool,
}

impl Stop {
    /// Returns the outcome of the job that it has ended.
    fn outcome(self) -> Result<u8> {
        let Some(error) = self.error else {
            return Ok(BROKEN_PIPE_STATUS);
        };
        let mut error = error
            .with_effect(Effect::Started)
            .detail("The command had started, and was ended.");
        if self.has_dropped_output {
            error =
                error.detail("The end of its output was dropped, because it was not being read.");
        }
        Err(
            match self.survivors.filter(|survivors| !survivors.is_empty()) {
                None => error,
                Some(survivors) => error
                    .detail(format!(
                        "These of its processes belong to another user, and live on: {}",
                        text::printable(&survivors)
                    ))
                    .hint(SUDO_HINT),
            },
        )
    }
}

impl<'a> Job<'a> {
    /// Takes over job `number`, whose shell has reported `pid` and is waiting for `text`.
    pub fn new(
        orders: &'a mut Orders,
        Started { number, mark, pid }: &Started,
        text: &[u8],
        time_limit: Option<Duration>,
        now: Instant,
    ) -> Self {
        orders.pid(*pid);
        for stream in STREAMS.repeat(CREDITS) {
            orders.credit(stream);
        }
        Self {
            number: *number,
            orders,
            input: text.into(),
            stdin: Stdin::Open,
            chunks_in_flight: 0,
            outlets: STREAMS.map(|_| Outlet::new(mark, now)),
            status: None,
            phase: Phase::Running,
            stop: None,
            time_limit: time_limit.and_then(|limit| Some((limit, now.checked_add(limit)?))),
            next_heartbeat: now + HEARTBEAT_INTERVAL,
            unanswered: 0,
            warning: None,
        }
    }

    /// Takes a line from the runner, or the error that ended its session.
    pub fn handle_line(&mut self, line: Result<Bytes>, now: Instant) {
        self.unanswered = 0;
        if let Some(stop) = &mut self.stop {
            stop.has_answered = true;
        }
        let handled = line.and_then(|line| match Report::parse(&line, self.number)? {
            Some(report) => self.handle_report(report, now),
            None => Ok(()),
        });
        match handled {
            Ok(()) => self.check_for_end(now),
            Err(error) => self.phase = Phase::Lost(error),
        }
    }

    /// Takes the result of reading at most [`poll_input_room`](Self::poll_input_room) bytes of stdin.
    pub fn handle_input(&mut self, read: io::Result<&[u8]>, now: Instant) {
        match read {
            Ok([]) => self.stdin = Stdin::Ending,
            Ok(data) => self.input.extend_from_slice(data),
            // No end of input is sent, since the command would take a part for the whole.
            Err(error) => {
                self.stdin = Stdin::Closed;
                self.stop(
                    Some(Error::caused("cannot read the command's input", &error)),
                    now,
                );
            }
        }
    }

    /// Takes the result of the write or flush that [`poll_output`](Self::poll_output) asked for.
    pub fn handle_written(&mut self, stream: Stream, written: io::Result<usize>, now: Instant) {
        let outlet = &mut self.outlets[stream as usize];
        let credits = match written {
            Ok(count) => outlet.advance(count, now),
            Err(error) => {
                let credits = outlet.abandon();
                let is_failure = error.kind() != io::ErrorKind::BrokenPipe;
                self.stop(is_failure.then(|| crate::runner::output_lost(&error)), now);
                credits
            }
        };
        self.grant(stream, credits);
    }

    /// Ends the command, with `error` as its outcome.
    pub fn handle_cancel(&mut self, error: Error, now: Instant) {
        self.stop(Some(error), now);
    }

    /// Acts on the timers that are due.
    pub fn handle_timeout(&mut self, now: Instant) {
        if now > self.poll_timeout() + SUSPENSION {
            tracing::debug!("this process was suspended");
            self.put_off_timers(now + SUSPENSION);
        }
        if self.next_heartbeat <= now {
            self.send_heartbeat(now);
        }
        if let Some((limit, _)) = self.time_limit.take_if(|(_, deadline)| *deadline <= now) {
            let summary = format!(
                "the command did not finish within {}",
                duration::format(limit)
            );
            let error = Error::new(ErrorKind::TimedOut, summary)
                .hint("If it needs longer, raise the timeout.");
            self.stop(Some(error), now);
        }
        for stream in STREAMS {
            if self
                .stall_deadline(stream)
                .is_some_and(|deadline| deadline <= now)
            {
                let credits = self.outlets[stream as usize].abandon();
                self.grant(stream, credits);
                if let Some(stop) = &mut self.stop {
                    stop.has_dropped_output = true;
                }
            }
        }
        if let Some(stop) = self.stop.as_mut().filter(|stop| stop.deadline <= now) {
            if stop.is_killed {
                let error = Error::failed("the command could not be ended");
                self.phase = Phase::Lost(if stop.has_answered {
                    error.hint(SUDO_HINT)
                } else {
                    error.detail(
                        "The instance has not answered since, so the connection is probably down.",
                    )
                });
            }
            tracing::debug!("sending KILL");
            stop.is_killed = true;
            stop.deadline = now + KILL_TIMEOUT;
            self.orders.signal("KILL");
        }
    }

    /// Returns the bytes to send to the runner next, which are empty if there are none.
    pub fn poll_transmit(&mut self) -> Bytes {
        let is_wanted = self.wants_lines() && self.stdin != Stdin::Closed;
        while is_wanted && self.chunks_in_flight < INPUT_WINDOW && !self.input.is_empty() {
            let chunk = self.input.split_to(self.input.len().min(INPUT_CHUNK));
            self.orders.input(&chunk);
            self.chunks_in_flight += 1;
        }
        if self.stdin == Stdin::Ending && self.input.is_empty() {
            self.stdin = Stdin::Closed;
            self.orders.end_input();
        }
        self.orders.take()
    }

    /// Returns whether the runner's lines should be read.
    pub fn wants_lines(&self) -> bool {
        matches!(
            self.phase,
            Phase::Running | Phase::Lingering(_) | Phase::Sweeping
        )
    }

    /// Returns how many bytes of stdin may be read now.
    pub fn poll_input_room(&self) -> usize {
        match self.stdin {
            Stdin::Open => INPUT_CHUNK.saturating_sub(self.input.len()),
            Stdin::Ending | Stdin::Closed => 0,
        }
    }

    /// Returns what to write to a local stream. Empty bytes ask for a flush.
    pub fn poll_output(&self, stream: Stream) -> Option<Bytes> {
        self.outlets[stream as usize].front()
    }

    /// Returns a warning for the user, once.
    pub fn poll_warning(&mut self) -> Option<Error> {
        self.warning.take()
    }

    /// Returns when [`handle_timeout`](Self::handle_timeout) must be called.
    pub fn poll_timeout(&self) -> Instant {
        let others = [
            self.time_limit.map(|(_, deadline)| deadline),
            self.stop.as_ref().map(|stop| stop.deadline),
            self.stall_deadline(Stream::Stdout),
            self.stall_deadline(Stream::Stderr),
        ];
        others
            .into_iter()
            .flatten()
            .fold(self.next_heartbeat, Instant::min)
    }

    /// Returns how the job ended, once it has. Its last orders are then waiting to be sent.
    pub fn poll_outcome(&mut self) -> Option<Outcome> {
        let status = match &self.phase {
            Phase::Lost(error) => return Some(Outcome::Lost(self.explain_loss(error.clone()))),
            Phase::Draining if self.is_all_written() => self.status?,
            _ => return None,
        };
        if self
            .stop
            .as_ref()
            .is_some_and(|stop| stop.survivors.is_none())
        {
            self.orders.sweep();
            self.phase = Phase::Sweeping;
            return None;
        }
        self.orders.done();
        Some(Outcome::Ended(
            self.stop.take().map_or(Ok(status), Stop::outcome),
        ))
    }

    fn handle_report(&mut self, report: Report, now: Instant) -> Result<()> {
        match report {
            Report::InputTaken => self.chunks_in_flight = self.chunks_in_flight.saturating_sub(1),
            Report::InputRefused => self.stdin = Stdin::Closed,
            Report::InputDamaged => return Err(damaged_input()),
            Report::Exited(status) => {
                tracing::debug!(status, "the command has exited");
                self.status = Some(status);
            }
            Report::Output {
                stream,
                count,
                data,
            } => {
                let outlet = &mut self.outlets[stream as usize];
                if outlet.waiting() >= CREDITS {
                    return Err(damaged());
                }
                let data = outlet.marked.accept(count, data, self.status.is_some())?;
                if let Phase::Lingering(linger) = &mut self.phase {
                    linger.handle_output(data.len());
                }
                let credits = outlet.push(data.into(), now);
                self.grant(stream, credits);
            }
            Report::OutputEnded(stream) => {
                let outlet = &mut self.outlets[stream as usize];
                if !outlet.marked.is_past_mark {
                    return Err(Error::failed(
                        "a part of the runner was killed on the instance",
                    ));
                }
                outlet.has_ended = true;
            }
            Report::Heartbeat => {
                let is_all_written = self.is_all_written();
                if let Phase::Lingering(linger) = &mut self.phase {
                    linger.handle_answer(is_all_written);
                    self.next_heartbeat = now + PROBE_INTERVAL;
                }
            }
            Report::Survivors(survivors) => {
                if let (Phase::Sweeping, Some(stop)) = (&self.phase, &mut self.stop) {
                    stop.survivors = Some(survivors);
                    self.phase = Phase::Draining;
                }
            }
            Report::Startup(_) | Report::Started { .. } | Report::Quit => {}
        }
        Ok(())
    }

    /// Moves on when the command has exited and both streams have ended, or [`Linger`] gives up on that.
    fn check_for_end(&mut self, now: Instant) {
        let is_past_marks = self.outlets.iter().all(|outlet| outlet.marked.is_past_mark);
        if matches!(self.phase, Phase::Running) && self.status.is_some() && is_past_marks {
            self.phase = Phase::Lingering(Linger::default());
            self.time_limit = None;
            self.next_heartbeat = now + PROBE_INTERVAL;
        }
        let Phase::Lingering(linger) = &self.phase else {
            return;
        };
        let have_ended = self.outlets.iter().all(|outlet| outlet.has_ended);
        if have_ended || linger.is_quiet() || self.stop.is_some() {
            self.phase = Phase::Draining;
        } else if linger.is_over() {
            self.phase = Phase::Draining;
            self.warning = Some(
                Error::failed("something that the command left running is still writing, and the rest of that is dropped")
                    .hint("End the command with `wait`, or redirect what it leaves running."),
            );
        }
    }

    fn stop(&mut self, error: Option<Error>, now: Instant) {
        if self.stop.is_some() {
            return;
        }
        tracing::debug!("sending TERM");
        self.orders.signal("TERM");
        self.time_limit = None;
        self.stop = Some(Stop {
            error,
            since: now,
            is_killed: false,
            deadline: now + TERM_TIMEOUT,
            survivors: None,
            has_answered: false,
            has_dropped_output: false,
        });
        self.check_for_end(now);
    }

    fn send_heartbeat(&mut self, now: Instant) {
        self.unanswered += u32::from(self.wants_lines());
        if self.unanswered >= MAX_UNANSWERED {
            self.phase = Phase::Lost(silent());
        }
        self.orders.heartbeat();
        self.next_heartbeat = now + HEARTBEAT_INTERVAL;
    }

    fn put_off_timers(&mut self, until: Instant) {
        if let Some((_, deadline)) = &mut self.time_limit {
            *deadline = until.max(*deadline);
        }
        if let Some(stop) = &mut self.stop {
            stop.deadline = until.max(stop.deadline);
        }
    }

    fn grant(&mut self, stream: Stream, credits: usize) {
        for _ in 0..credits {
            self.orders.credit(stream);
        }
    }

    /// After a stop, a stalled reader must not hold up the end.
    fn stall_deadline(&self, stream: Stream) -> Option<Instant> {
        self.outlets[stream as usize].stall_deadline(self.stop.as_ref()?.since)
    }

    fn is_all_written(&self) -> bool {
        self.outlets.iter().all(|outlet| outlet.waiting() == 0)
    }

    fn explain_loss(&self, mut error: Error) -> Error {
        if let Some(why) = self.stop.as_ref().and_then(|stop| stop.error.as_ref()) {
            error = error.context(why.summary());
        }
        let error = error.with_kind(ErrorKind::Failed);
        match self.status {
            Some(status) => error.with_effect(Effect::Started).detail(format!(
                "The command exited with code {status}, but its output is incomplete."
            )),
            None => error
                .with_effect(Effect::Unknown)
                .detail("The command's outcome is unknown: it was started, and may have finished or not.")
                .hint("Check the instance before you run it again."),
        }
    }
}

/// A job whose shell is waiting for its text.
pub(super) struct Started {
    pub number: u64,
    /// What the runner writes into both streams when the command exits.
    pub mark: String,
    pub pid: u32,
}

/// How a job ended.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    /// With this exit status or error, and the runner is fit for another job.
    Ended(Result<u8>),
    /// The runner must be dropped.
    Lost(Error),
}

/// Returns the error for a runner that does not answer.
pub(super) fn silent() -> Error {
    Error::new(ErrorKind::Unreachable, "the instance has stopped answering")
}

#[cfg(test)]
mod tests;
