//! The start of sessions: their pace, and agents that are late or silent.

use std::time::Duration;

use adit_core::{Cause, ErrorKind};
use adit_remote::Wait;
use adit_remote::transport::Terminal;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::fake::Fault;
use super::{Connection, MINUTE, Run, SECOND, WEB_1, WEB_2, assert_says, failure};

const FAULTS: [Fault; 2] = [Fault::Unavailable, Fault::Silent];

#[tokio::test(start_paused = true)]
async fn a_session_that_never_answers_is_ended_and_tried_again_within_the_wait() {
    for fault in FAULTS {
        let run = Run::new();
        run.aws.fail(WEB_1, fault, 2);
        let _terminal = run.terminal(WEB_1, 5 * MINUTE).await.unwrap();
        run.aws.fail(WEB_1, fault, 2);
        let pool = run.pool(5 * MINUTE);
        let _connection = Connection::open(&pool).await.unwrap();
        sleep(SECOND).await;
        assert_eq!(run.aws.open_sessions(), [2, 5], "{fault:?}");
        assert!(run.was_told("to answer"));
    }
}

#[tokio::test(start_paused = true)]
async fn the_tries_end_with_the_wait_and_say_why_they_failed() {
    for (fault, why) in FAULTS.into_iter().zip(["503", "did not answer"]) {
        let run = Run::new();
        run.aws.fail(WEB_1, fault, 200);
        let began = Instant::now();
        let error = failure(run.terminal(WEB_1, 2 * MINUTE).await);
        assert!((2 * MINUTE..3 * MINUTE).contains(&began.elapsed()));
        assert_eq!(error.cause(), Some(Cause::NoAnswer));
        assert_says(&error, why);
        assert_says(&error, "Waited 2m");
        sleep(SECOND).await;
        assert_eq!(run.aws.open_sessions(), [0; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hop_that_never_answers_is_passed_over() {
    for fault in FAULTS {
        let run = Run::new();
        run.aws.fail(WEB_1, fault, 200);
        let pool = run.pool_with_hops(Duration::ZERO);
        let connection = Connection::open(&pool).await.unwrap();
        let hop = run.aws.session(connection.session).instance.clone();
        assert_eq!(hop.as_str(), WEB_2);
    }
}

#[tokio::test(start_paused = true)]
async fn when_every_hop_fails_each_is_tried_again() {
    for fault in FAULTS {
        let run = Run::new();
        run.aws.fail(WEB_1, fault, 200);
        run.aws.fail(WEB_2, fault, 2);
        let pool = run.pool_with_hops(10 * MINUTE);
        assert_eq!(Connection::open(&pool).await.unwrap().session, 5);
    }
}

#[tokio::test(start_paused = true)]
async fn a_document_that_may_have_run_is_not_started_again() {
    let run = Run::new();
    run.aws.fail(WEB_1, Fault::Silent, 1);
    let document = Terminal::Document("Deploy");
    failure(run.spawn(WEB_1, document, 10 * MINUTE).await);
    assert_eq!(run.aws.state().start_calls.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_crowd_behind_a_silent_agent_fails_together() {
    let run = Run::new();
    run.aws.fail(WEB_1, Fault::Silent, 200);
    let began = Instant::now();
    let terminals = join_all((0..10).map(|_| run.terminal(WEB_1, MINUTE))).await;
    assert!(began.elapsed() < 2 * MINUTE, "{:?}", began.elapsed());

    let pool = run.pool(MINUTE);
    let began = Instant::now();
    let connections = join_all((0..10).map(|_| Connection::open(&pool))).await;
    assert!(began.elapsed() < 2 * MINUTE, "{:?}", began.elapsed());
    let errors = terminals.into_iter().map(failure);
    for error in errors.chain(connections.into_iter().map(failure)) {
        assert_says(&error, "did not answer");
    }

    run.aws.fail(WEB_1, Fault::Silent, 0);
    Connection::open(&pool).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_agent_that_slept_is_reached_soon_after_it_wakes() {
    let run = Run::new();
    let wakes_at = Instant::now() + 6 * MINUTE;
    run.aws.state().absent_until = Some(wakes_at);
    let by_id = run.pool(10 * MINUTE);
    let by_tag = run.pool_with_hops(10 * MINUTE);
    tokio::try_join!(
        run.terminal(WEB_1, 10 * MINUTE),
        Connection::open(&by_id),
        Connection::open(&by_tag)
    )
    .unwrap();
    assert!(wakes_at.elapsed() < 5 * SECOND);
    // Waiting spends none of the account's starts.
    assert_eq!(run.aws.state().start_calls.len(), 5);
    assert!(run.was_told("to connect to Session Manager"));
    assert!(run.was_told("to register"));
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_a_sleeping_agent_outlasts_names_depends_on() {
    let run = Run::new();
    let began = Instant::now();
    run.aws.state().absent_until = Some(began + 6 * MINUTE);
    let error = failure(run.terminal(WEB_1, 5 * MINUTE).await);
    assert!((5 * MINUTE..5 * MINUTE + SECOND).contains(&began.elapsed()));
    assert_eq!(error.cause(), Some(Cause::NotConnected));
    assert_says(&error, "depends_on");
}

#[tokio::test(start_paused = true)]
async fn an_interruption_ends_the_wait_at_once() {
    let run = Run::new();
    let began = Instant::now();
    run.aws.state().absent_until = Some(began + 6 * MINUTE);
    let interrupt = async {
        sleep(MINUTE).await;
        run.context.interrupt();
    };
    let (outcome, ()) = tokio::join!(run.terminal(WEB_1, 10 * MINUTE), interrupt);
    assert_eq!(failure(outcome).kind(), ErrorKind::Interrupted);
    assert!(began.elapsed() < MINUTE + SECOND);
}

#[tokio::test(start_paused = true)]
async fn starts_keep_to_three_a_second_and_a_pause_saves_up_only_three() {
    let run = Run::new();
    for _ in 0..2 {
        let pools: Vec<_> = (0..30).map(|_| run.pool(MINUTE)).collect();
        let prepared = join_all(pools.iter().map(|pool| pool.prepare(Wait::none()))).await;
        assert!(prepared.iter().all(Result::is_ok));
        let calls = std::mem::take(&mut run.aws.state().start_calls);
        assert_eq!(calls[2], calls[0]);
        for (place, call) in (0_u32..).zip(&calls) {
            assert!(*call - calls[0] >= SECOND * place.saturating_sub(2) / 3);
        }
        assert!(calls[29] - calls[0] < 10 * SECOND);
        sleep(MINUTE).await;
    }
}

#[tokio::test(start_paused = true)]
async fn throttling_is_waited_out_for_two_minutes() {
    let run = Run::new();
    run.aws.state().is_throttling = true;
    let began = Instant::now();
    let error = failure(run.terminal(WEB_1, Duration::ZERO).await);
    assert!((2 * MINUTE..130 * SECOND).contains(&began.elapsed()));
    assert_says(&error, "ThrottlingException");
    assert!(run.aws.state().start_calls.len() <= 45);
    assert!(run.was_told("throttling"));

    let relent = async {
        sleep(MINUTE).await;
        run.aws.state().is_throttling = false;
    };
    let (outcome, ()) = tokio::join!(run.terminal(WEB_1, Duration::ZERO), relent);
    assert!(outcome.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_server_error_is_tried_twice_more() {
    let run = Run::new();
    run.aws.state().server_errors = 5;
    let error = failure(run.terminal(WEB_1, Duration::ZERO).await);
    assert_says(&error, "InternalServerError");
    assert!(run.terminal(WEB_1, Duration::ZERO).await.is_ok());
    assert_eq!(run.aws.state().start_calls.len(), 6);
}

#[tokio::test(start_paused = true)]
async fn the_first_terminal_of_each_instance_answers_before_the_next_starts() {
    let run = Run::new();
    // The gate must also hold through a first session that fails.
    run.aws.fail(WEB_2, Fault::Unavailable, 1);
    let instances = [WEB_1, WEB_2].repeat(4);
    let terminals = join_all(instances.iter().map(|id| run.terminal(id, MINUTE))).await;
    assert!(terminals.iter().all(Result::is_ok));

    let state = run.aws.state();
    let [first_1, first_2] = [WEB_1, WEB_2].map(|instance| {
        let sessions = state.sessions.iter();
        let mut own = sessions
            .filter(|session| session.instance.as_str() == instance && session.fault.is_none());
        let first = own.next().unwrap();
        let others: Vec<_> = own.collect();
        assert_eq!(others.len(), 3);
        for other in &others {
            assert!(other.started_at >= first.answered_at.unwrap());
        }
        assert!(
            others
                .windows(2)
                .any(|pair| Some(pair[1].started_at) < pair[0].answered_at),
            "the later ones should not wait for each other"
        );
        first
    });
    assert!(Some(first_2.started_at) < first_1.answered_at);
}
