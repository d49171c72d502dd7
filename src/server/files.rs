//! A value made from files, and made again when they change.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Context;
use parking_lot::Mutex;

const CHECK_GAP: Duration = Duration::from_secs(1);

/// Gets the contents of the files, in their order.
type Parse<T> = fn(&[Vec<u8>]) -> anyhow::Result<T>;

#[derive(Debug)]
pub struct Reloading<T> {
    paths: Vec<PathBuf>,
    parse: Parse<T>,
    state: Mutex<State<T>>,
}

struct State<T> {
    checked: Instant,
    /// What was last read, good or bad, so that each change is logged once. Empty if reading failed.
    contents: Vec<Vec<u8>>,
    value: T,
}

/// Leaves out the contents, which may be a private key.
impl<T> std::fmt::Debug for State<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("State").finish_non_exhaustive()
    }
}

impl<T: Clone> Reloading<T> {
    pub fn new(paths: &[&Path], parse: Parse<T>) -> anyhow::Result<Self> {
        let paths: Vec<_> = paths.iter().map(PathBuf::from).collect();
        let contents = read(&paths)?;
        let value = parse(&contents).with_context(|| format!("in {paths:?}"))?;
        Ok(Self { paths, parse, state: Mutex::new(State { checked: Instant::now(), contents, value }) })
    }

    /// The last good value: files that are replaced one by one do not fit together for a moment.
    pub fn current(&self) -> T {
        let mut state = self.state.lock();
        if state.checked.elapsed() >= CHECK_GAP {
            state.checked = Instant::now();
            let read = read(&self.paths);
            let contents = read.as_deref().unwrap_or_default();
            if contents != state.contents {
                state.contents = contents.into();
                match read.and_then(|contents| (self.parse)(&contents)) {
                    Ok(value) => {
                        state.value = value;
                        tracing::info!("Reloaded {:?}", self.paths);
                    }
                    Err(error) => tracing::warn!("Keeping the earlier contents of {:?}: {error:#}", self.paths),
                }
            }
        }
        state.value.clone()
    }
}

fn read(paths: &[PathBuf]) -> anyhow::Result<Vec<Vec<u8>>> {
    paths.iter().map(|path| std::fs::read(path).with_context(|| format!("cannot read {path:?}"))).collect()
}
