//! What a test wants to be true of the account after every write.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::{Account, Call};

type Check = Box<dyn Fn(&Account) -> Result<(), String> + Send + Sync>;

/// Made by [`Sim::keep_checking`](crate::Sim::keep_checking). The checking ends when this is dropped.
#[must_use = "nothing fails unless `assert_held` is called"]
pub struct Invariant(Arc<Watch>);

struct Watch {
    check: Check,
    /// One for each write.
    results: Mutex<Vec<Result<(), String>>>,
}

impl Invariant {
    /// Fails if it was broken after some write, or if there has been no write to check.
    #[track_caller]
    pub fn assert_held(self) {
        assert!(!self.0.results.lock().is_empty(), "there was no write to check");
        let breaches = self.breaches();
        assert!(breaches.is_empty(), "the invariant was broken:\n{}", breaches.join("\n"));
    }

    pub fn breaches(&self) -> Vec<String> {
        self.0.results.lock().iter().filter_map(|result| result.clone().err()).collect()
    }
}

#[derive(Default)]
pub(crate) struct Invariants(Vec<Weak<Watch>>);

impl Invariants {
    pub fn add(&mut self, check: Check) -> Invariant {
        let watch = Arc::new(Watch { check, results: Mutex::default() });
        self.0.push(Arc::downgrade(&watch));
        Invariant(watch)
    }

    pub fn check_after(&self, call: &Call, account: &Account) {
        for watch in self.0.iter().filter_map(Weak::upgrade) {
            watch.results.lock().push((watch.check)(account).map_err(|breach| format!("after {call}: {breach}")));
        }
    }
}
