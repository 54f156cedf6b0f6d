//! A mutex that one panic does not put out of use.

use std::sync::{Mutex, MutexGuard, PoisonError};

pub trait Locked<T> {
    /// Clean-up must still work after another task has panicked.
    fn locked(&self) -> MutexGuard<'_, T>;
}

impl<T> Locked<T> for Mutex<T> {
    fn locked(&self) -> MutexGuard<'_, T> {
        self.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
