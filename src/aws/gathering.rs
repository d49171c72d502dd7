//! Lets readers that come at about the same time share one call.
//!
//! It is no cache: whoever asks is answered by a call that begins after they asked.

use std::collections::BTreeSet;
use std::future::Future;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::AwsError;
use crate::rate::RateLimit;

/// A lone reader finds a token and goes at once. In a rush, readers gather while the next is awaited.
const CALLS_PER_SECOND: f64 = 5.0;
const BURST: u32 = 3;

pub struct Gathering<T> {
    open: Mutex<Arc<Call<T>>>,
    pace: RateLimit,
}

struct Call<T> {
    keys: Mutex<BTreeSet<String>>,
    answer: OnceCell<Result<Vec<T>, AwsError>>,
}

impl<T> Default for Gathering<T> {
    fn default() -> Self {
        Self { open: Mutex::default(), pace: RateLimit::new(CALLS_PER_SECOND, BURST) }
    }
}

impl<T> Default for Call<T> {
    fn default() -> Self {
        Self { keys: Mutex::default(), answer: OnceCell::new() }
    }
}

impl<T: Clone> Gathering<T> {
    /// What `ask` gives for `keys`. Every reader must pass the same `ask`; `answers` tells whether an item is a key's.
    pub async fn read<F: Future<Output = Result<Vec<T>, AwsError>>>(
        &self,
        keys: &[impl AsRef<str>],
        ask: impl Fn(Vec<String>) -> F,
        answers: impl Fn(&T, &str) -> bool,
    ) -> Result<Vec<T>, AwsError> {
        let keys: BTreeSet<_> = keys.iter().map(|key| key.as_ref().to_owned()).collect();
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let call = self.join(&keys);
        // If the reader that makes the call is dropped, another takes over.
        let answer = call.answer.get_or_init(|| async {
            self.pace.take().await;
            self.close(&call);
            let all = call.keys.lock().iter().cloned().collect();
            ask(all).await
        });
        match answer.await {
            Ok(all) => Ok(all.iter().filter(|item| keys.iter().any(|key| answers(item, key))).cloned().collect()),
            // One unknown key fails a whole call, and says nothing of the others.
            Err(error) if !error.is_throttled() && *call.keys.lock() != keys => ask(keys.into_iter().collect()).await,
            Err(error) => Err(error.clone()),
        }
    }

    fn join(&self, keys: &BTreeSet<String>) -> Arc<Call<T>> {
        let open = self.open.lock();
        open.keys.lock().extend(keys.iter().cloned());
        open.clone()
    }

    fn close(&self, call: &Arc<Call<T>>) {
        let mut open = self.open.lock();
        if Arc::ptr_eq(&open, call) {
            *open = Arc::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use futures::future::join_all;

    use super::*;

    /// Knows every key but `gone`.
    #[derive(Default)]
    struct Api {
        gathering: Gathering<String>,
        calls: Mutex<Vec<String>>,
    }

    impl Api {
        fn in_a_rush() -> Self {
            let api = Self::default();
            while api.gathering.pace.try_take() {}
            api
        }

        async fn read(&self, key: &str) -> Result<Vec<String>, AwsError> {
            let ask = |keys: Vec<String>| async move {
                self.calls.lock().push(keys.join(" "));
                tokio::task::yield_now().await;
                if keys.iter().any(|key| key == "gone") { Err(AwsError::not_shown("gone")) } else { Ok(keys) }
            };
            self.gathering.read(&[key], ask, |item, key| item == key).await
        }
    }

    fn only(key: &str) -> Result<Vec<String>, AwsError> {
        Ok(vec![key.into()])
    }

    #[tokio::test]
    async fn readers_in_a_rush_share_a_call_and_each_gets_its_own() {
        let api = Api::in_a_rush();
        assert_eq!(join_all(["a", "b", "a"].map(|key| api.read(key))).await, ["a", "b", "a"].map(only));
        assert_eq!(*api.calls.lock(), ["a b"]);
    }

    #[tokio::test]
    async fn no_reader_joins_a_call_that_has_begun() {
        let api = Api::default();
        assert_eq!(join_all(["a", "a"].map(|key| api.read(key))).await, ["a", "a"].map(only));
        assert_eq!(*api.calls.lock(), ["a", "a"]);
    }

    #[tokio::test]
    async fn an_unknown_key_fails_only_its_own_reader() {
        let api = Api::in_a_rush();
        let answers = join_all(["a", "gone"].map(|key| api.read(key))).await;
        assert_eq!(answers, [only("a"), Err(AwsError::not_shown("gone"))]);
    }

    #[tokio::test]
    async fn a_dropped_reader_holds_up_no_other() {
        let api = Api::in_a_rush();
        assert_eq!(api.read("a").now_or_never(), None);
        assert_eq!(api.read("b").await, only("b"));
    }
}
