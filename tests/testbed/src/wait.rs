//! Waiting for conditions, never for fixed times.

use std::fmt::Display;
use std::time::{Duration, Instant};

/// How long a condition may take: a minute, or `TESTBED_PATIENCE` seconds.
pub(crate) fn patience() -> Duration {
    let seconds = std::env::var("TESTBED_PATIENCE").map(|text| text.parse().expect("TESTBED_PATIENCE is in seconds"));
    Duration::from_secs(seconds.unwrap_or(60))
}

/// What a check may return. An `Err` says what was seen instead, and is shown on a time-out.
pub trait Outcome {
    type Value;

    fn reached(self) -> Result<Self::Value, String>;
}

impl Outcome for bool {
    type Value = ();

    fn reached(self) -> Result<(), String> {
        self.then_some(()).reached()
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;

    fn reached(self) -> Result<T, String> {
        self.ok_or_else(String::new)
    }
}

impl<T, E: Display> Outcome for Result<T, E> {
    type Value = T;

    fn reached(self) -> Result<T, String> {
        self.map_err(|seen| format!("\n  last seen: {seen}"))
    }
}

/// An outcome that is reached when the two are equal, and shows both when they never are.
pub fn equal<A, B>(seen: A, wanted: B) -> Result<(), String>
where
    A: PartialEq<B> + std::fmt::Debug,
    B: std::fmt::Debug,
{
    if seen == wanted { Ok(()) } else { Err(format!("{seen:?}\n     wanted: {wanted:?}")) }
}

/// Repeats `check` until it is reached, `hopeless` gives a reason to stop, or patience runs out.
pub(crate) async fn until<O: Outcome>(
    mut check: impl AsyncFnMut() -> O,
    hopeless: impl Fn() -> Option<String>,
) -> Result<O::Value, String> {
    let (started, mut pause) = (Instant::now(), Duration::from_millis(10));
    loop {
        // Asked first, so that the check still sees whatever a process did just before it ended.
        let obstacle = hopeless();
        match (check().await.reached(), obstacle) {
            (Ok(value), _) => return Ok(value),
            (Err(seen), Some(obstacle)) => return Err(format!("{obstacle}{seen}")),
            (Err(seen), None) if started.elapsed() > patience() => {
                return Err(format!("not within {:?}{seen}", patience()));
            }
            (Err(_), None) => tokio::time::sleep(pause).await,
        }
        pause = Duration::from_millis(200).min(pause * 3 / 2);
    }
}
