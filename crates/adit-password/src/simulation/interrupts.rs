//! Ctrl-C at every moment of a rotation.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::select;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::users::{ONE_PASSWORD, WAYS};
use super::world::{OLD, World, run_all};
use super::{NEW, finish, process, rotate_until, rotation, targets};
use crate::Rotation;
use crate::interrupt::{Interrupt, Stake};
use crate::store::{CURRENT, Clock, PENDING};

/// Interrupts a rotation after `delay`, and drops it as soon as nothing is at stake.
fn interrupt_after(world: &Mutex<World>, rotation: &Rotation, delay: Duration) {
    let token = CancellationToken::new();
    let interrupt = Interrupt::new(token.clone());
    let process = process(world, false);
    let task = async {
        let user = async {
            process.sleep(delay).await;
            token.cancel();
            while interrupt.stake() != Stake::Nothing {
                process.sleep(Duration::from_millis(50)).await;
            }
        };
        let rotating = Box::pin(rotate_until(&process, rotation, &interrupt));
        select(pin!(user), rotating).await;
    };
    run_all(world, vec![Box::pin(task)], |_| {})[0].unwrap();
}

#[test]
fn an_interrupt_leaves_no_lease_to_wait_for_and_no_login_broken() {
    let by_api = (ONE_PASSWORD, rotation(&targets()[0], NEW));
    let by_sql = WAYS.map(|way| (way, way.rotation(NEW)));
    for (way, rotation) in by_sql.into_iter().chain([by_api]) {
        let mut outcomes = Vec::new();
        for tenths in 0..150 {
            let world = way.world(tenths, OLD);
            interrupt_after(&world, &rotation, Duration::from_millis(tenths * 100));
            let mut state = world.lock();
            let current = state.labelled(CURRENT).unwrap();
            let stored = state.stored(CURRENT).unwrap();
            assert!(
                state
                    .stored(PENDING)
                    .is_none_or(|pending| pending == stored)
            );
            state.pass(Duration::from_secs(1));
            let is_by_api = state.sends > 0;
            assert!(if is_by_api {
                state.passwords == [stored.clone()]
            } else {
                state.accounts.admits(&current)
            });
            outcomes.push(stored);

            let start = state.now;
            drop(state);
            finish(&world, false, &rotation).unwrap();
            assert!(
                world.lock().now < start + Duration::from_secs(100),
                "{way:?}, {tenths}"
            );
        }
        assert_eq!([&outcomes[0], &outcomes[149]], [OLD, NEW]);
    }
}
