//! Which session a tunnel's connection gets, and when sessions come and go.

use std::time::Duration;

use adit_remote::transport::{MAX_SESSIONS, pipe_error};
use adit_remote::{Route, Wait};
use futures_util::future::join_all;
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{Connection, MINUTE, Run, SECOND, WEB_1, assert_says, failure};

/// Keeps a connection moving bulk data, until the handle is dropped.
async fn keep_busy(mut connection: Connection) -> AbortOnDropHandle<()> {
    let task = tokio::spawn(async move { while connection.echo(64 << 10).await.is_ok() {} });
    sleep(SECOND / 2).await;
    AbortOnDropHandle::new(task)
}

/// Has the connection's destination stop reading in the middle of an upload.
async fn stall(run: &Run, mut connection: Connection) -> AbortOnDropHandle<adit_core::Result<()>> {
    run.aws.session(connection.session).is_stalled = true;
    let task = tokio::spawn(async move { connection.echo(10_000).await });
    sleep(2 * SECOND).await;
    AbortOnDropHandle::new(task)
}

#[tokio::test(start_paused = true)]
async fn a_crowd_of_quiet_connections_shares_one_session() {
    let run = Run::new();
    let pool = run.pool(MINUTE);
    let connections = join_all((0..50).map(|_| Connection::open(&pool))).await;
    for connection in connections {
        connection.unwrap().echo(100).await.unwrap();
    }
    assert_eq!(run.aws.state().start_calls.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_busy_session_is_shared_after_a_second_while_starts_are_throttled() {
    let run = Run::new();
    let pool = run.pool(MINUTE);
    let _busy = keep_busy(Connection::open(&pool).await.unwrap()).await;
    run.aws.state().is_throttling = true;
    for _ in 0..2 {
        let began = Instant::now();
        assert_eq!(Connection::open(&pool).await.unwrap().session, 0);
        assert!((SECOND..2 * SECOND).contains(&began.elapsed()));
    }

    // The start has gone on without its caller.
    run.aws.state().is_throttling = false;
    while run.aws.state().sessions.len() < 2 {
        sleep(SECOND / 10).await;
    }
    assert_eq!(Connection::open(&pool).await.unwrap().session, 1);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_session_gets_no_new_connection_until_it_moves_again() {
    let run = Run::new();
    let pool = run.pool(MINUTE);
    let upload = stall(&run, Connection::open(&pool).await.unwrap()).await;
    let began = Instant::now();
    let mut others = Vec::new();
    for _ in 0..5 {
        others.push(Connection::open(&pool).await.unwrap());
    }
    assert!(others.iter().all(|other| other.session == 1));
    assert!(began.elapsed() < SECOND);

    run.aws.session(0).is_stalled = false;
    upload.await.unwrap().unwrap();
    assert_eq!(Connection::open(&pool).await.unwrap().session, 0);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_session_is_not_shared_even_while_starts_are_throttled() {
    let run = Run::new();
    let pool = run.pool(MINUTE);
    let _upload = stall(&run, Connection::open(&pool).await.unwrap()).await;
    run.aws.state().is_throttling = true;
    let relent = async {
        sleep(20 * SECOND).await;
        run.aws.state().is_throttling = false;
    };
    let (connection, ()) = tokio::join!(Connection::open(&pool), relent);
    assert_eq!(connection.unwrap().session, 1);
}

#[tokio::test(start_paused = true)]
async fn a_stall_that_never_ends_fails_its_connection_and_frees_its_session() {
    let run = Run::new();
    let pool = run.pool(MINUTE);
    let upload = stall(&run, Connection::open(&pool).await.unwrap()).await;
    assert_says(&failure(upload.await.unwrap()), "five minutes");
    sleep(SECOND).await;
    assert_eq!(run.aws.open_sessions(), [0; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_pool_stops_growing_at_its_limit() {
    let run = Run::new();
    let pool = run.pool(MINUTE);
    let mut uploads = Vec::new();
    for _ in 0..MAX_SESSIONS {
        uploads.push(stall(&run, Connection::open(&pool).await.unwrap()).await);
    }
    assert!(pool.dial().await.is_ok());
    assert_eq!(run.aws.state().start_calls.len(), MAX_SESSIONS);
}

#[tokio::test(start_paused = true)]
async fn a_session_that_was_added_under_load_closes_when_it_is_idle() {
    let run = Run::new();
    let pool = run.pool(MINUTE);
    let mut first = Connection::open(&pool).await.unwrap();
    let busy = keep_busy(Connection::open(&pool).await.unwrap()).await;
    let mut second = Connection::open(&pool).await.unwrap();
    assert_eq!(second.session, 1);
    drop(busy);

    // A connection that is merely quiet keeps its session.
    sleep(5 * MINUTE).await;
    assert_eq!(run.aws.open_sessions(), [0, 1]);
    second.echo(10).await.unwrap();
    drop(second);
    sleep(50 * SECOND).await;
    assert_eq!(run.aws.open_sessions(), [0, 1]);
    sleep(30 * SECOND).await;
    assert_eq!(run.aws.open_sessions(), [0]);
    first.echo(10).await.unwrap();

    drop(first);
    sleep(5 * MINUTE).await;
    assert_eq!(run.aws.open_sessions(), [0]);
    drop(pool);
    sleep(SECOND).await;
    assert_eq!(run.aws.open_sessions(), [0; 0]);
}

#[tokio::test(start_paused = true)]
async fn the_sessions_that_were_asked_for_are_kept() {
    let run = Run::new();
    let pool = run.pool_for(Route {
        sessions: 3,
        ..Route::new(WEB_1.parse().unwrap(), None, 80, Duration::ZERO)
    });
    pool.prepare(Wait::none()).await.unwrap();
    sleep(10 * MINUTE).await;
    assert_eq!(run.aws.open_sessions(), [0, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_tunnel_works_after_an_idle_hour_in_which_aws_ended_its_session() {
    let run = Run::new();
    let pool = run.pool(MINUTE);
    let mut forgotten = Connection::open(&pool).await.unwrap();
    sleep(60 * MINUTE).await;
    assert_eq!(run.aws.open_sessions(), [0; 0]);
    assert_eq!(run.aws.state().start_calls.len(), 1);
    assert!(!pool.is_ready());

    Connection::open(&pool)
        .await
        .unwrap()
        .echo(10)
        .await
        .unwrap();
    let read = forgotten.pipe.read_u8().await;
    let error = pipe_error(read.unwrap_err());
    assert_says(&error, "timed out due to inactivity");
    assert_eq!(run.warnings(), []);
}
