//! The state machine against [`world`]: the decision table, every kill point, races and
//! [`outages`]. [`users`] does the same for a database's own users.

mod database;
mod interrupts;
mod outages;
mod users;
mod world;

use std::time::Duration;

use adit_core::{Masker, Result, Silent};
use parking_lot::Mutex;

use self::world::{Managed, OLD, Outage, Process, START, World, run_all};
use crate::interrupt::Interrupt;
use crate::machine::Machine;
use crate::store::{CURRENT, Clock, PENDING};
use crate::users::UserServer;
use crate::{
    DEFAULT_GRACE, DEFAULT_PLACEHOLDER, DEFAULT_TIMEOUT, Evidence, Outcome, Report, Rotation,
    Subject, Target, Wanted,
};

const NEW: &str = "the-new-password";
const OTHER: &str = "another-password";
/// More steps than any undisturbed rotation takes.
const MAX_LIFE: usize = 250;

fn targets() -> [Target; 4] {
    [
        Target::RdsInstance,
        Target::RdsCluster,
        Target::CacheGroup,
        Target::CacheUser,
    ]
    .map(|kind| kind("x".to_owned()))
}

fn rotation(target: &Target, password: &str) -> Rotation {
    Rotation {
        secret_id: "s".to_owned(),
        subject: Subject::Managed(Some(target.clone())),
        wanted: Wanted::Password(password.into()),
        force: false,
        placeholder: DEFAULT_PLACEHOLDER.to_owned(),
        grace: DEFAULT_GRACE,
        timeout: DEFAULT_TIMEOUT,
    }
}

fn process(world: &Mutex<World>, can_log_in: bool) -> Process<'_> {
    Process {
        world,
        can_log_in,
        life: Mutex::new(usize::MAX),
        send_delay: Duration::ZERO,
        loses_replies: false,
    }
}

async fn rotate(process: Process<'_>, rotation: Rotation, after: Duration) -> Result<Report> {
    process.sleep(after).await;
    rotate_until(&process, &rotation, &Interrupt::default()).await
}

async fn rotate_until(
    process: &Process<'_>,
    rotation: &Rotation,
    interrupt: &Interrupt,
) -> Result<Report> {
    let steps = &mut Vec::new();
    let masker = &mut Masker::default();
    match &rotation.subject {
        Subject::Managed(target) => {
            let target = target.clone().unwrap();
            let server = Managed { process, target };
            Machine::run(
                process, &server, rotation, &Silent, interrupt, steps, masker,
            )
            .await
        }
        Subject::User {
            strategy,
            admin_secret_id,
        } => {
            let server = UserServer {
                databases: &database::Client {
                    process,
                    has_admin: admin_secret_id.is_some(),
                },
                strategy: *strategy,
                wants_overlap: true,
            };
            Machine::run(
                process, &server, rotation, &Silent, interrupt, steps, masker,
            )
            .await
        }
    }
}

/// `None` if it was killed.
fn run(
    process: Process<'_>,
    rotation: &Rotation,
    check: impl Fn(&World),
) -> Option<Result<Report>> {
    run_all(
        process.world,
        vec![Box::pin(rotate(
            process,
            rotation.clone(),
            Duration::from_secs(1),
        ))],
        check,
    )
    .pop()?
}

fn finish(world: &Mutex<World>, can_log_in: bool, rotation: &Rotation) -> Result<Report> {
    run(process(world, can_log_in), rotation, |_| {}).unwrap()
}

/// At every moment the secret holds a password that works, and for a cache that is the current one.
fn nothing_is_lost(target: &Target) -> impl Fn(&World) {
    let labels = if target.is_cache() {
        &[CURRENT][..]
    } else {
        &[CURRENT, PENDING]
    };
    move |world| {
        assert!(
            labels
                .iter()
                .filter_map(|label| world.stored(label))
                .any(|stored| world.passwords.contains(&stored))
        )
    }
}

#[track_caller]
fn assert_in_step(world: &Mutex<World>, password: &str) {
    let mut world = world.lock();
    world.pass(Duration::from_hours(1));
    assert_eq!(
        (world.stored(CURRENT).as_deref(), world.stored(PENDING)),
        (Some(password), None)
    );
    assert_eq!(world.passwords, [password]);
    assert_eq!(world.labelled(CURRENT).unwrap().text("kept"), Some("yes"));
}

#[test]
fn the_decision_table() {
    let given = |password: &str| Wanted::Password(password.into());
    let generated = |seconds| Wanted::Generated {
        unless_younger_than: Duration::from_secs(seconds),
    };
    let cases = [
        (given(DEFAULT_PLACEHOLDER), OLD, true, Outcome::Unchanged),
        (Wanted::Nothing, OLD, true, Outcome::Unchanged),
        (
            given(DEFAULT_PLACEHOLDER),
            DEFAULT_PLACEHOLDER,
            true,
            Outcome::Unchanged,
        ),
        (given(OLD), OLD, false, Outcome::Unchanged),
        (given(OLD), OLD, true, Outcome::Resent),
        (given(NEW), OLD, false, Outcome::Rotated),
        (given(NEW), DEFAULT_PLACEHOLDER, false, Outcome::Rotated),
        (given(NEW), "", true, Outcome::Rotated),
        (
            generated(u64::MAX),
            DEFAULT_PLACEHOLDER,
            false,
            Outcome::Rotated,
        ),
        (generated(5000), OLD, false, Outcome::Unchanged),
        (generated(5000), OLD, true, Outcome::Resent),
        (generated(500), OLD, false, Outcome::Rotated),
    ];
    for (target, can_log_in) in targets()
        .iter()
        .flat_map(|target| [(target, false), (target, true)])
    {
        for (number, (wanted, stored, force, outcome)) in cases.iter().cloned().enumerate() {
            let world = World::new(1, stored);
            let report = finish(
                &world,
                can_log_in,
                &Rotation {
                    wanted,
                    force,
                    ..rotation(target, "")
                },
            )
            .unwrap();
            assert_eq!(report.outcome, outcome, "case {number}, {target}");
            assert_eq!(
                report.version_id.as_deref() == Some("first"),
                outcome != Outcome::Rotated
            );
            let (sends, now_stored) = {
                let world = world.lock();
                (world.sends, world.stored(CURRENT).unwrap())
            };
            match outcome {
                Outcome::Unchanged => assert_eq!((sends, now_stored.as_str()), (0, stored)),
                _ => assert_in_step(&world, &now_stored),
            }
        }
    }
}

#[test]
fn the_strongest_evidence_at_hand_is_reported() {
    let [instance, _, group, _] = targets();
    for (target, can_log_in, has_events, evidence) in [
        (&instance, true, true, Evidence::Login),
        (&instance, false, true, Evidence::Event),
        (&instance, false, false, Evidence::Status),
        (&group, true, false, Evidence::Login),
        (&group, false, false, Evidence::Status),
    ] {
        let world = World::new(2, OLD);
        world.lock().has_events = has_events;
        assert_eq!(
            finish(&world, can_log_in, &rotation(target, NEW))
                .unwrap()
                .evidence,
            evidence
        );
    }
}

#[test]
fn a_run_killed_before_or_after_any_call_is_finished_by_the_next() {
    for target in &targets() {
        for (can_log_in, next) in [(false, NEW), (true, NEW), (false, OTHER), (true, OTHER)] {
            // Each life is one step longer than the one before.
            let mut kills = 0;
            let mut survivals_in_a_row = 0;
            for life in 0..MAX_LIFE {
                let world = World::new(life as u64, OLD);
                let doomed = Process {
                    life: Mutex::new(life),
                    ..process(&world, can_log_in)
                };
                if let Some(result) = run(doomed, &rotation(target, NEW), nothing_is_lost(target)) {
                    result.unwrap();
                    survivals_in_a_row += 1;
                } else {
                    kills += 1;
                    survivals_in_a_row = 0;
                }
                let successor = process(&world, can_log_in);
                run(successor, &rotation(target, next), nothing_is_lost(target))
                    .unwrap()
                    .unwrap();
                assert_in_step(&world, next);
            }
            // The shortest rotation makes ten calls, and can die before and after each.
            assert!(kills >= 20, "{target}: only {kills} runs were killed");
            assert!(
                survivals_in_a_row >= 50,
                "{target}: the last kill points may lie past MAX_LIFE"
            );
        }
    }
}

#[test]
fn two_racing_runs_leave_server_and_secret_in_step() {
    for (seed, target) in (0..1000).flat_map(|seed| targets().map(|target| (seed, target))) {
        let world = World::new(seed, OLD);
        let mut random = fastrand::Rng::with_seed(seed);
        world.lock().has_events = random.bool();
        if random.bool() {
            let start = START + Duration::from_secs(random.u64(..90));
            let length = Duration::from_secs(random.u64(..300));
            world.lock().outage = Some(Outage {
                apis: random.choice(outages::FAILING_APIS).unwrap(),
                during: start..start + length,
            });
        }
        let racers = [NEW, OTHER].map(|password| {
            let life = Mutex::new(if random.u8(..3) == 0 {
                random.usize(..120)
            } else {
                usize::MAX
            });
            let process = Process {
                life,
                loses_replies: random.u8(..8) == 0,
                ..process(&world, random.bool())
            };
            let after = Duration::from_millis(
                random
                    .choice([500, 5000, 60_000])
                    .map_or(0, |most| random.u64(..most)),
            );
            Box::pin(rotate(process, rotation(&target, password), after)) as _
        });
        let results = run_all(&world, racers.into(), nothing_is_lost(&target));
        let winners: Vec<_> = [NEW, OTHER]
            .into_iter()
            .zip(&results)
            .filter(|(_, result)| matches!(result, Some(Ok(_))))
            .collect();

        world.lock().outage = None;
        let tidy = Rotation {
            wanted: Wanted::Nothing,
            ..rotation(&target, "")
        };
        run(process(&world, false), &tidy, nothing_is_lost(&target))
            .unwrap()
            .unwrap_or_else(|error| panic!("seed {seed}, {target}: {error:#}"));
        let stored = world.lock().stored(CURRENT).unwrap();
        for (password, _) in winners {
            let was_current = world.lock().promoted.iter().any(|held| held == password);
            assert!(was_current, "seed {seed}, {target}: {password}");
        }
        assert_in_step(&world, &stored);
    }
}

#[test]
fn a_late_rejection_keeps_the_old_password() {
    for (can_log_in, has_events) in [(false, true), (true, true), (true, false)] {
        let world = World::new(3, OLD);
        world.lock().rejects = Some(NEW);
        world.lock().has_events = has_events;
        let error = finish(&world, can_log_in, &rotation(&targets()[0], NEW)).unwrap_err();
        assert!(
            format!("{error:#}").contains("The old password still holds"),
            "{error:#}"
        );
        assert_in_step(&world, OLD);
    }
}

#[test]
fn a_send_that_arrives_after_its_lease_is_found_by_a_login_and_repaired_by_force() {
    let world = World::new(4, OLD);
    let target = &targets()[0];
    let straggler = Process {
        send_delay: Duration::from_mins(15),
        ..process(&world, false)
    };
    let runs = [
        rotate(straggler, rotation(target, NEW), Duration::ZERO),
        rotate(
            process(&world, false),
            rotation(target, OTHER),
            Duration::from_secs(30),
        ),
    ];
    run_all(&world, runs.map(|run| Box::pin(run) as _).into(), |_| {});
    world.lock().pass(Duration::from_hours(1));
    assert_eq!(world.lock().stored(CURRENT).unwrap(), OTHER);
    assert_eq!(world.lock().passwords, [NEW]);

    let drift = finish(&world, true, &rotation(target, OTHER)).unwrap_err();
    assert!(
        drift
            .summary()
            .contains("refuses the password that the secret holds")
    );
    let repair = finish(
        &world,
        true,
        &Rotation {
            force: true,
            ..rotation(target, OTHER)
        },
    )
    .unwrap();
    assert_eq!(
        (repair.outcome, repair.evidence),
        (Outcome::Resent, Evidence::Login)
    );
    assert_in_step(&world, OTHER);
}
