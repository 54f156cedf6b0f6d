//! The job's timers, on a pretend clock.

use super::*;

const SECOND: Duration = Duration::from_secs(1);
/// The lines of a command that exits with 7 and prints nothing. The mark is `MARK`.
const EXIT: [&str; 5] = [
    "1 x 7",
    "1 o 0 TUFSSw== .",
    "1 e 0 TUFSSw== .",
    "1 o",
    "1 e",
];

fn start(orders: &mut Orders, time_limit: Option<Duration>, now: Instant) -> Job<'_> {
    let started = Started {
        number: 1,
        mark: "MARK".into(),
        pid: 99,
    };
    let mut job = Job::new(orders, &started, b"true", time_limit, now);
    job.poll_transmit();
    job
}

fn hear(job: &mut Job, lines: &[&str], now: Instant) {
    for line in lines {
        job.handle_line(Ok(line.to_string().into()), now);
    }
}

fn write_all(job: &mut Job, now: Instant) {
    for stream in STREAMS {
        while let Some(bytes) = job.poll_output(stream) {
            job.handle_written(stream, Ok(bytes.len()), now);
        }
    }
}

/// Returns the verb and value of each line that is waiting to be sent.
fn sent(job: &mut Job) -> Vec<String> {
    let text = String::from_utf8(job.poll_transmit().to_vec()).unwrap();
    let fields = |line: &str| line.split(',').skip(1).take(2).collect();
    text.lines().map(fields).collect()
}

/// Lets timers fire until the job ends, with the runner saying `answer` after each.
fn run_out(job: &mut Job, answer: &[&str]) -> (Outcome, Instant) {
    loop {
        let now = job.poll_timeout();
        job.handle_timeout(now);
        if let Some(outcome) = job.poll_outcome() {
            return (outcome, now);
        }
        hear(job, answer, now);
        if let Some(outcome) = job.poll_outcome() {
            return (outcome, now);
        }
    }
}

#[test]
fn a_quiet_command_may_run_for_a_day_while_heartbeats_are_answered() {
    let mut orders = Orders::new();
    let start_time = Instant::now();
    let mut job = start(&mut orders, None, start_time);
    let mut now = start_time;
    while now - start_time < Duration::from_hours(24) {
        now = job.poll_timeout();
        job.handle_timeout(now);
        assert_eq!(sent(&mut job), ["h"]);
        hear(&mut job, &["1 h"], now);
    }
    hear(&mut job, &EXIT, now);
    write_all(&mut job, now);
    assert_eq!(job.poll_outcome(), Some(Outcome::Ended(Ok(7))));
}

#[test]
fn three_minutes_of_silence_are_an_unknown_outcome() {
    let mut orders = Orders::new();
    let start_time = Instant::now();
    let (outcome, now) = run_out(&mut start(&mut orders, None, start_time), &[]);
    assert_eq!(now - start_time, Duration::from_mins(3));
    assert!(matches!(outcome, Outcome::Lost(error) if error.effect() == Effect::Unknown));
}

#[test]
fn a_command_that_finished_while_adit_was_suspended_gives_its_own_status() {
    for time_limit in [None, Some(20 * SECOND)] {
        let mut orders = Orders::new();
        let start_time = Instant::now();
        let mut job = start(&mut orders, time_limit, start_time);
        let now = start_time + 190 * SECOND;
        job.handle_timeout(now);
        assert_eq!(job.poll_outcome(), None);
        hear(&mut job, &EXIT, now);
        write_all(&mut job, now);
        assert_eq!(job.poll_outcome(), Some(Outcome::Ended(Ok(7))));
    }
}

#[test]
fn a_time_limit_sends_term_then_kill_and_then_gives_up() {
    let mut orders = Orders::new();
    let start_time = Instant::now();
    let mut job = start(&mut orders, Some(SECOND), start_time);
    job.handle_timeout(job.poll_timeout());
    assert_eq!(sent(&mut job), ["kTERM"]);
    job.handle_timeout(job.poll_timeout());
    assert_eq!(sent(&mut job), ["kKILL"]);
    let (outcome, now) = run_out(&mut job, &["1 h"]);
    assert_eq!(now - start_time, 21 * SECOND);
    assert!(matches!(outcome, Outcome::Lost(error) if error.effect() == Effect::Unknown));
}

#[test]
fn a_stalled_reader_holds_up_an_ordinary_end_and_not_a_cancelled_one() {
    let mut orders = Orders::new();
    let start_time = Instant::now();
    let mut job = start(&mut orders, Some(SECOND), start_time);
    hear(&mut job, &EXIT, start_time);
    let mut now = start_time;
    while now - start_time < Duration::from_hours(1) {
        now = job.poll_timeout();
        job.handle_timeout(now);
        assert_eq!(job.poll_outcome(), None);
    }
    job.handle_cancel(Error::new(ErrorKind::Interrupted, "stop"), now);
    let (outcome, end) = run_out(&mut job, &["1 l"]);
    assert!(end - now <= SECOND);
    assert!(matches!(outcome, Outcome::Ended(Err(error)) if error.effect() == Effect::Started));
}

#[test]
fn a_stopped_job_ends_only_when_the_runner_has_said_what_lives_on() {
    let mut orders = Orders::new();
    let now = Instant::now();
    let mut job = start(&mut orders, None, now);
    job.handle_cancel(Error::new(ErrorKind::Interrupted, "stop"), now);
    hear(&mut job, &EXIT, now);
    write_all(&mut job, now);
    assert_eq!(job.poll_outcome(), None);
    assert_eq!(sent(&mut job).last().unwrap(), "s");
    hear(&mut job, &["1 l 12 (apt-get)"], now);
    let Some(Outcome::Ended(Err(error))) = job.poll_outcome() else {
        panic!("it has not ended");
    };
    assert!(
        error.one_line().contains("live on: 12 (apt-get)"),
        "{error:#}"
    );
}

#[test]
fn no_more_than_two_chunks_of_input_are_on_their_way() {
    let mut orders = Orders::new();
    let now = Instant::now();
    let mut job = start(&mut orders, None, now);
    hear(&mut job, &["1 i"], now);
    let mut chunks = 0;
    while job.poll_input_room() > 0 {
        job.handle_input(Ok(&vec![0; job.poll_input_room()]), now);
        chunks += sent(&mut job)
            .iter()
            .filter(|line| line.starts_with('i'))
            .count();
    }
    assert_eq!(chunks, 2);
}
