//! Websockets that do not last, and the end of sessions.

use adit_core::ErrorKind;
use adit_remote::Wait;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::agent::FLAP;
use super::fake::Fault;
use super::{Connection, MINUTE, Run, SECOND, WEB_1, WEB_2, assert_says, failure};

#[tokio::test(start_paused = true)]
async fn a_socket_that_flaps_is_tried_with_pauses_and_given_up_with_its_reason() {
    let run = Run::new();
    let pool = run.pool(MINUTE);
    let mut connection = Connection::open(&pool).await.unwrap();
    run.aws.state().flaps = usize::MAX;
    let began = Instant::now();
    let error = failure(connection.echo(10).await);

    let taken = began.elapsed();
    assert!((110 * SECOND..=121 * SECOND).contains(&taken), "{taken:?}");
    assert_says(&error, &format!("code {} {:?}", FLAP.0, FLAP.1));
    let resumes = run.aws.state().resume_calls.clone();
    assert!((10..=45).contains(&resumes.len()), "{}", resumes.len());
    assert!(resumes[resumes.len() - 1] - resumes[resumes.len() - 2] >= 3 * SECOND);
    let warnings = run.warnings();
    assert_eq!(warnings.len(), 1, "{warnings:?}");
    assert_says(&warnings[0], FLAP.1);
    sleep(SECOND).await;
    assert_eq!(run.aws.open_sessions(), [0; 0]);

    run.aws.state().flaps = 0;
    assert_eq!(Connection::open(&pool).await.unwrap().session, 1);
}

#[tokio::test(start_paused = true)]
async fn a_socket_that_flaps_from_the_first_is_not_blamed_on_the_agent() {
    let run = Run::new();
    run.aws.state().flaps = usize::MAX;
    let began = Instant::now();
    let error = failure(run.terminal(WEB_1, MINUTE).await);
    assert!(began.elapsed() <= 2 * MINUTE);
    assert_says(&error, FLAP.1);
    assert!(run.aws.state().sessions.len() > 1, "it was not tried again");
}

#[tokio::test(start_paused = true)]
async fn each_outage_has_its_own_two_minutes() {
    let run = Run::new();
    let pool = run.pool(MINUTE);
    let mut connection = Connection::open(&pool).await.unwrap();
    for _ in 0..4 {
        run.aws.state().flaps = usize::MAX;
        let recover = async {
            sleep(90 * SECOND).await;
            run.aws.state().flaps = 0;
        };
        let (echoed, ()) = tokio::join!(connection.echo(20_000), recover);
        echoed.unwrap();
    }
    assert_eq!(run.aws.state().sessions.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_quiet_connection_outlives_the_sockets_that_the_service_closes_each_hour() {
    let run = Run::new();
    let pool = run.pool(MINUTE);
    let mut connection = Connection::open(&pool).await.unwrap();
    run.aws.session(0).idle_timeout = 60 * MINUTE;
    for _ in 0..3 {
        connection.echo(10).await.unwrap();
        sleep(59 * MINUTE).await;
    }
    connection.echo(10).await.unwrap();
    assert_eq!(run.aws.state().sessions.len(), 1);
    assert_eq!(run.aws.state().resume_calls.len(), 3);
    assert_eq!(run.warnings(), []);
}

#[tokio::test(start_paused = true)]
async fn shutdown_terminates_every_session_whatever_it_is_doing() {
    let run = Run::new();
    let _terminal = run.terminal(WEB_1, MINUTE).await.unwrap();
    let pools = [run.pool(MINUTE), run.pool(MINUTE), run.pool(MINUTE)];
    let mut connections = Vec::new();
    for pool in &pools {
        connections.push(Connection::open(pool).await.unwrap());
    }
    // One is stalled with an upload, one awaits its agent, and one call of StartSession is on its way.
    run.aws.session(1).is_stalled = true;
    run.aws.fail(WEB_2, Fault::Silent, 1);
    let late_pool = run.pool(MINUTE);
    let late = async {
        sleep(10 * SECOND).await;
        late_pool.prepare(Wait::new(MINUTE)).await
    };
    let shut_down = async {
        sleep(10 * SECOND + SECOND / 100).await;
        assert_eq!(run.aws.state().start_calls.len(), 6);
        assert_eq!(run.aws.open_sessions().len(), 5);
        run.sessions.shutdown(&run.context).await;
        assert_eq!(run.aws.state().sessions.len(), 6);
        assert_eq!(run.aws.open_sessions(), [0; 0]);
    };
    let (stalled, silent, late, ()) = tokio::join!(
        connections[0].echo(1 << 20),
        run.terminal(WEB_2, 10 * MINUTE),
        late,
        shut_down
    );
    failure(stalled);
    assert_eq!(failure(silent).kind(), ErrorKind::Interrupted);
    assert_eq!(failure(late).kind(), ErrorKind::Interrupted);

    for outcome in join_all(pools.iter().map(Connection::open)).await {
        assert_eq!(failure(outcome).kind(), ErrorKind::Interrupted);
    }
    assert_eq!(run.aws.state().start_calls.len(), 6);
    assert_eq!(run.warnings(), []);
}

#[tokio::test(start_paused = true)]
async fn shutdown_warns_and_returns_when_aws_does_not_answer() {
    let run = Run::new();
    let _terminal = run.terminal(WEB_1, MINUTE).await.unwrap();
    run.aws.state().terminate_hangs = true;
    let began = Instant::now();
    run.sessions.shutdown(&run.context).await;
    assert!(began.elapsed() <= 30 * SECOND);
    assert_says(&run.warnings()[0], "did not confirm");
}
