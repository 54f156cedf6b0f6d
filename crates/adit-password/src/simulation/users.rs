//! Rotations by SQL: every kill point, races, lost replies, and accounts that lock.

use std::time::Duration;

use adit_core::Effect;
use parking_lot::Mutex;

use super::database::{Account, RIGHTS};
use super::world::{Api, OLD, Outage, Process, START, World, run_all};
use super::{MAX_LIFE, NEW, OTHER, finish, process, rotate, rotation, run, targets};
use crate::store::{CURRENT, PENDING, STAGED};
use crate::{DEFAULT_PLACEHOLDER, Outcome, Rotation, Strategy, Subject, Wanted};

/// The user that the world's secret starts with.
const FIRST: &str = "master";

/// A strategy on a kind of server.
#[derive(Clone, Copy, Debug)]
pub struct Way {
    strategy: Strategy,
    has_second_passwords: bool,
    has_admin: bool,
}

pub const ONE_PASSWORD: Way = Way {
    strategy: Strategy::SingleUser,
    has_second_passwords: false,
    has_admin: false,
};
const TWO_PASSWORDS: Way = Way {
    has_second_passwords: true,
    ..ONE_PASSWORD
};
const TWO_USERS: Way = Way {
    strategy: Strategy::AlternatingUsers,
    ..ONE_PASSWORD.with_admin()
};
pub const WAYS: [Way; 5] = [
    ONE_PASSWORD,
    ONE_PASSWORD.with_admin(),
    TWO_PASSWORDS,
    TWO_PASSWORDS.with_admin(),
    TWO_USERS,
];

impl Way {
    const fn with_admin(self) -> Self {
        Self {
            has_admin: true,
            ..self
        }
    }

    /// Returns a world whose server has the password [`OLD`], and whose secret has `stored`.
    pub fn world(self, seed: u64, stored: &str) -> Mutex<World> {
        let mut world = World::new(seed, stored);
        let accounts = &mut world.get_mut().accounts;
        accounts.has_second_passwords = self.has_second_passwords;
        let account = Account {
            passwords: vec![OLD.to_owned()],
            rights: RIGHTS,
            wrong_logins: 0,
        };
        accounts.users.insert(FIRST.to_owned(), account);
        world
    }

    pub fn rotation(self, password: &str) -> Rotation {
        Rotation {
            subject: Subject::User {
                strategy: self.strategy,
                admin_secret_id: self.has_admin.then(|| "admin".to_owned()),
            },
            ..rotation(&targets()[0], password)
        }
    }

    fn finishing(self) -> Rotation {
        Rotation {
            wanted: Wanted::Nothing,
            ..self.rotation("")
        }
    }

    /// At every moment the secret holds a login that works, and with an overlap that is the current one.
    fn nothing_is_lost(self) -> impl Fn(&World) {
        let has_overlap = self.has_second_passwords || self.strategy == Strategy::AlternatingUsers;
        let labels = if has_overlap {
            &[CURRENT][..]
        } else {
            &[CURRENT, PENDING]
        };
        move |world| {
            let mut logins = labels.iter().filter_map(|label| world.labelled(label));
            assert!(
                logins.any(|login| world.accounts.admits(&login)),
                "{self:?}"
            );
        }
    }
}

/// The secret is released, and its user has its password and no other.
#[track_caller]
pub fn assert_in_step(world: &Mutex<World>, password: &str) {
    let world = world.lock();
    let current = world.labelled(CURRENT).unwrap();
    assert_eq!(
        (current.password(), world.stored(PENDING)),
        (Some(password), None)
    );
    assert!(world.accounts.admits(&current));
    assert_eq!(
        world.accounts.users[current.username().unwrap()].passwords,
        [password]
    );
}

#[test]
fn an_undisturbed_rotation_tries_no_wrong_password_and_leaves_no_label() {
    for way in WAYS {
        let world = way.world(1, OLD);
        for (password, turn) in [(NEW, "master_clone"), (OTHER, FIRST), (NEW, "master_clone")] {
            let report = run(
                process(&world, true),
                &way.rotation(password),
                way.nothing_is_lost(),
            );
            let report = report.unwrap().unwrap();
            let user = if way.strategy == Strategy::AlternatingUsers {
                turn
            } else {
                FIRST
            };
            assert_eq!(
                (report.outcome, report.username.as_deref()),
                (Outcome::Rotated, Some(user))
            );
            assert_in_step(&world, password);
        }
        let again = finish(&world, true, &way.rotation(NEW)).unwrap();
        assert_eq!(again.outcome, Outcome::Unchanged);
        let world = world.lock();
        assert_eq!(
            (world.accounts.most_wrong_logins, world.stored(STAGED)),
            (0, None)
        );
    }
}

#[test]
fn a_run_killed_before_or_after_any_call_or_statement_is_finished_by_the_next() {
    for way in WAYS {
        for next in [NEW, OTHER] {
            let mut kills = 0;
            let mut survivals_in_a_row = 0;
            for life in 0..MAX_LIFE / 2 {
                let world = way.world(life as u64, OLD);
                let doomed = Process {
                    life: Mutex::new(life),
                    ..process(&world, true)
                };
                if let Some(result) = run(doomed, &way.rotation(NEW), way.nothing_is_lost()) {
                    result.unwrap();
                    survivals_in_a_row += 1;
                } else {
                    kills += 1;
                    survivals_in_a_row = 0;
                }
                run(
                    process(&world, true),
                    &way.rotation(next),
                    way.nothing_is_lost(),
                )
                .unwrap()
                .unwrap_or_else(|error| panic!("{way:?}, life {life}: {error:#}"));
                assert_in_step(&world, next);
                assert!(
                    world.lock().accounts.most_wrong_logins <= 1,
                    "{way:?}, life {life}"
                );
            }
            assert!(kills >= 28, "{way:?}: only {kills} runs were killed");
            assert!(
                survivals_in_a_row >= 30,
                "{way:?}: the last kill points may lie further on"
            );
        }
    }
}

#[test]
fn a_first_password_survives_a_kill_at_any_point() {
    for way in WAYS.into_iter().filter(|way| way.has_admin) {
        for life in 0..50 {
            let world = way.world(life as u64, DEFAULT_PLACEHOLDER);
            let doomed = Process {
                life: Mutex::new(life),
                ..process(&world, true)
            };
            run(doomed, &way.rotation(NEW), |_| {});
            let report = finish(&world, true, &way.rotation(NEW)).unwrap();
            assert_eq!(report.username.as_deref(), Some(FIRST));
            assert_in_step(&world, NEW);
        }
    }
}

#[test]
fn two_racing_runs_leave_server_and_secret_in_step() {
    for (seed, way) in (0..1000).flat_map(|seed| WAYS.map(|way| (seed, way))) {
        let world = way.world(seed, OLD);
        let mut random = fastrand::Rng::with_seed(seed);
        if random.u8(..4) == 0 {
            let start = START + Duration::from_secs(random.u64(..20));
            world.lock().outage = Some(Outage {
                apis: &[Api::Secrets],
                during: start..start + Duration::from_secs(random.u64(..300)),
            });
        }
        let is_undisturbed = world.lock().outage.is_none();
        let racers = [NEW, OTHER].map(|password| {
            let life = if random.u8(..3) == 0 {
                random.usize(..70)
            } else {
                usize::MAX
            };
            let process = Process {
                life: Mutex::new(life),
                loses_replies: random.u8(..8) == 0,
                ..process(&world, true)
            };
            let latest_start = random.choice([500, 5000, 60_000]).unwrap();
            let after = Duration::from_millis(random.u64(..latest_start));
            Box::pin(rotate(process, way.rotation(password), after)) as _
        });
        let results = run_all(&world, racers.into(), way.nothing_is_lost());

        world.lock().outage = None;
        run(
            process(&world, true),
            &way.finishing(),
            way.nothing_is_lost(),
        )
        .unwrap()
        .unwrap_or_else(|error| panic!("seed {seed}, {way:?}: {error:#}"));
        for (password, result) in [NEW, OTHER].into_iter().zip(results) {
            let was_current = world.lock().promoted.iter().any(|held| held == password);
            match result {
                Some(Ok(_)) => assert!(was_current, "seed {seed}, {way:?}: {password}"),
                Some(Err(error)) => assert!(!is_undisturbed, "seed {seed}, {way:?}: {error:#}"),
                None => {}
            }
        }
        let stored = world.lock().stored(CURRENT).unwrap();
        assert_in_step(&world, &stored);
        let wrong_logins = world.lock().accounts.most_wrong_logins;
        assert!(wrong_logins <= 2, "seed {seed}, {way:?}: {wrong_logins}");
    }
}

#[test]
fn a_run_whose_statements_go_unanswered_finishes_its_own_rotation() {
    for (seed, way) in (0..40).flat_map(|seed| WAYS.map(|way| (seed, way))) {
        let world = way.world(seed, OLD);
        let unlucky = Process {
            loses_replies: true,
            ..process(&world, true)
        };
        let generate = Rotation {
            wanted: Wanted::Generated {
                unless_younger_than: Duration::ZERO,
            },
            timeout: Duration::from_hours(1),
            ..way.rotation("")
        };
        let report = run(unlucky, &generate, way.nothing_is_lost()).unwrap();
        assert_eq!(report.unwrap().outcome, Outcome::Rotated);
        let promoted = world.lock().promoted.clone();
        assert_eq!(promoted.len(), 1, "seed {seed}, {way:?}");
        assert_in_step(&world, &promoted[0]);
        assert!(world.lock().accounts.most_wrong_logins <= 1);
    }
}

#[test]
fn a_password_that_the_server_lacks_is_tried_once_and_repaired_by_an_admin() {
    let world = ONE_PASSWORD.world(1, OTHER);
    let error = finish(&world, true, &ONE_PASSWORD.rotation(NEW)).unwrap_err();
    assert_eq!(error.effect(), Effect::None);
    assert!(error.hints()[0].contains("--admin-secret"), "{error:#}");
    assert_eq!(world.lock().accounts.most_wrong_logins, 1);
    assert_eq!(world.lock().versions.len(), 1);

    let force = Rotation {
        force: true,
        ..TWO_USERS.rotation(OTHER)
    };
    let report = finish(&world, true, &force).unwrap();
    assert_eq!(
        (report.outcome, report.username.as_deref()),
        (Outcome::Resent, Some(FIRST))
    );
    assert_in_step(&world, OTHER);
}

#[test]
fn clients_are_not_moved_to_a_clone_that_cannot_log_in() {
    let world = TWO_USERS.world(1, OLD);
    world.lock().accounts.unreachable_user = Some("master_clone");
    let error = finish(&world, true, &TWO_USERS.rotation(NEW)).unwrap_err();
    assert_eq!(error.effect(), Effect::Started, "{error:#}");
    assert_in_step(&world, OLD);
}

#[test]
fn a_user_keeps_its_password_for_the_grace_time_after_leaving_the_secret() {
    let world = TWO_USERS.world(1, OLD);
    let with_grace = |password| Rotation {
        grace: Duration::from_mins(10),
        ..TWO_USERS.rotation(password)
    };
    finish(&world, true, &with_grace(NEW)).unwrap();
    assert!(world.lock().now < START + Duration::from_mins(1));
    let check = |world: &World| {
        let is_due = world.now >= START + Duration::from_mins(10);
        assert!(is_due || world.accounts.users[FIRST].passwords == [OLD]);
    };
    run(process(&world, true), &with_grace(OTHER), check)
        .unwrap()
        .unwrap();
    assert_in_step(&world, OTHER);
}

#[test]
fn a_rotation_by_sql_is_never_finished_through_the_api_nor_the_reverse() {
    let by_api = rotation(&targets()[0], NEW);
    let by_sql = ONE_PASSWORD.rotation(NEW);
    for (first, second) in [(&by_api, &by_sql), (&by_sql, &by_api)] {
        let claimed = (0..).map(|life| {
            let world = ONE_PASSWORD.world(1, OLD);
            let doomed = Process {
                life: Mutex::new(life),
                ..process(&world, true)
            };
            run(doomed, first, |_| {});
            world
        });
        let world = claimed
            .into_iter()
            .find(|world| world.lock().stored(PENDING).is_some())
            .unwrap();
        world.lock().pass(Duration::from_hours(1));
        let error = finish(&world, true, second).unwrap_err();
        assert!(error.summary().contains("another kind"), "{error:#}");
        assert_eq!(world.lock().sends, 0);
        assert_eq!(world.lock().accounts.users[FIRST].passwords, [OLD]);
    }
}
