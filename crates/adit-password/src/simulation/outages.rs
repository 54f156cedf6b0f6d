//! Rotations during which AWS throttles or fails.

use std::time::Duration;

use adit_core::{Effect, ErrorKind};
use parking_lot::Mutex;

use super::world::{Api, OLD, Outage, START, World};
use super::{NEW, assert_in_step, finish, nothing_is_lost, process, rotation, run, targets};
use crate::store::{CURRENT, PENDING};
use crate::{DEFAULT_TIMEOUT, Evidence, Outcome, Rotation};

/// The sets of calls that fail together.
pub const FAILING_APIS: [&[Api]; 4] = [
    &[Api::Secrets],
    &[Api::Server, Api::Events],
    &[Api::Events],
    &[Api::Secrets, Api::Server, Api::Events],
];

/// A second by which every run has sent its password.
const AFTER_THE_SEND: u64 = 9;
const FOREVER: u64 = 1_000_000;

/// Returns a world whose `apis` fail from second `start` for `length` seconds.
fn world_with_outage(seed: u64, apis: &'static [Api], start: u64, length: u64) -> Mutex<World> {
    let world = World::new(seed, OLD);
    let start = START + Duration::from_secs(start);
    world.lock().outage = Some(Outage {
        apis,
        during: start..start + Duration::from_secs(length),
    });
    world
}

#[test]
fn an_outage_at_any_moment_only_delays_the_rotation() {
    for target in &targets() {
        for apis in FAILING_APIS {
            for start in 0..120 {
                // The longer outage outlasts a lease.
                let lengths = if start < 5 { &[8][..] } else { &[8, 200] };
                for &length in lengths {
                    let case = format!("{target}, {apis:?} from {start} s for {length} s");
                    let world = world_with_outage(start, apis, start, length);
                    let process = process(&world, start % 2 == 0);
                    let report = run(process, &rotation(target, NEW), nothing_is_lost(target))
                        .unwrap()
                        .unwrap_or_else(|error| panic!("{case}: {error:#}"));
                    assert_eq!(report.outcome, Outcome::Rotated, "{case}");
                    let sends = if target.is_cache() { 2 } else { 1 };
                    assert_eq!(world.lock().sends, sends, "{case}");
                    assert_in_step(&world, NEW);
                }
            }
        }
    }
}

#[test]
fn throttled_events_do_not_hide_a_late_rejection() {
    let world = world_with_outage(1, &[Api::Events], 0, 300);
    world.lock().rejects = Some(NEW);
    let error = finish(&world, false, &rotation(&targets()[0], NEW)).unwrap_err();
    assert_eq!(error.summary(), "RDS instance x rejected the password");
    assert_eq!(error.effect(), Effect::Started);
    assert_in_step(&world, OLD);
}

#[test]
fn other_evidence_serves_when_rds_never_recovers() {
    for (apis, can_log_in, evidence) in [
        (&[Api::Server, Api::Events][..], true, Evidence::Login),
        (&[Api::Events], false, Evidence::Status),
    ] {
        let world = world_with_outage(1, apis, AFTER_THE_SEND, FOREVER);
        let report = finish(&world, can_log_in, &rotation(&targets()[0], NEW)).unwrap();
        assert_eq!(report.evidence, evidence);
        assert_in_step(&world, NEW);
    }
}

#[test]
fn an_outage_after_the_send_is_waited_out_until_the_timeout() {
    for target in &targets() {
        let world = world_with_outage(1, FAILING_APIS[3], AFTER_THE_SEND, FOREVER);
        let rotation = rotation(target, NEW);
        let error = finish(&world, false, &rotation).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TimedOut, "{error:#}");
        assert_eq!(error.effect(), Effect::Unknown);
        assert!(error.details()[0].contains("throttling"), "{error:#}");
        let late_by = world.lock().now.checked_sub(START + rotation.timeout);
        assert!(late_by.unwrap() < Duration::from_secs(15));

        world.lock().outage = None;
        finish(&world, false, &rotation).unwrap();
        assert_in_step(&world, NEW);
    }
}

#[test]
fn a_lasting_outage_is_an_unknown_outcome_only_between_the_send_and_the_release() {
    let mut outcomes = Vec::new();
    for start in 0..60 {
        // The one seed makes every run the same until its outage begins.
        let world = world_with_outage(3, &[Api::Secrets], start, FOREVER);
        let outcome = finish(&world, false, &rotation(&targets()[0], NEW));
        outcomes.push(outcome.map(drop).map_err(|error| error.effect()));
    }
    outcomes.dedup();
    assert_eq!(outcomes, [Err(Effect::None), Err(Effect::Unknown), Ok(())]);
}

#[test]
fn a_retirement_that_was_taken_over_and_cannot_be_confirmed_is_an_unknown_outcome() {
    let world = World::new(1, OLD);
    let with_grace = |grace| Rotation {
        grace,
        ..rotation(&targets()[2], NEW)
    };
    let too_long = finish(&world, false, &with_grace(DEFAULT_TIMEOUT)).unwrap_err();
    assert_eq!((too_long.kind(), world.lock().sends), (ErrorKind::Usage, 0));
    // The timeout passes during the grace time.
    let almost_too_long = DEFAULT_TIMEOUT.saturating_sub(Duration::from_secs(1));
    finish(&world, false, &with_grace(almost_too_long)).unwrap_err();
    assert_eq!(world.lock().passwords, [OLD, NEW]);

    let start = world.lock().now + Duration::from_secs(12);
    world.lock().outage = Some(Outage {
        apis: &[Api::Server],
        during: start..Duration::MAX,
    });
    let error = finish(&world, false, &with_grace(Duration::ZERO)).unwrap_err();
    assert_eq!(world.lock().sends, 2);
    assert_eq!(error.effect(), Effect::Unknown, "{error:#}");
}

#[test]
fn an_outage_from_the_start_is_reported_within_a_minute() {
    let world = world_with_outage(1, &[Api::Server], 0, FOREVER);
    let error = finish(&world, false, &rotation(&targets()[0], NEW)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unreachable);
    assert_eq!(error.effect(), Effect::None);
    let world = world.lock();
    assert!(world.now < START + Duration::from_mins(1));
    assert_eq!(world.stored(CURRENT).unwrap(), OLD);
    assert_eq!(world.stored(PENDING), None);
}

#[test]
fn the_server_is_polled_every_two_seconds_or_slower() {
    for seed in 0..50 {
        let world = world_with_outage(seed, &[Api::Server], AFTER_THE_SEND, seed);
        finish(&world, false, &rotation(&targets()[0], NEW)).unwrap();
        // The first is the check before anything changes.
        let polls = world.lock().server_polls.split_off(1);
        for pair in polls.windows(2) {
            assert!(pair[0] + Duration::from_secs(2) <= pair[1], "{polls:?}");
        }
    }
}

#[test]
fn a_seed_decides_the_whole_run() {
    let polls = || {
        let world = world_with_outage(7, FAILING_APIS[3], AFTER_THE_SEND, 100);
        finish(&world, false, &rotation(&targets()[2], NEW)).unwrap();
        world.into_inner().server_polls
    };
    assert_eq!(polls(), polls());
}
