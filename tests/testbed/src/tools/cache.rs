//! A folder of installed tools that several processes may fill at once, and that an interruption cannot spoil.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{program_in, progress};

/// Written last. An entry without it is what an interrupted installation left.
const COMPLETE: &str = ".complete";

pub struct Cache(PathBuf);

impl Cache {
    pub fn of_user() -> Result<Self> {
        let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let base = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")));
        Ok(Self(base.context("set HOME or XDG_CACHE_HOME, for the tools' cache")?.join("aws-cloud-controller-manager")))
    }

    /// The folder that holds `programs`. If need be, `install` is first asked to put them in `bin` under a new prefix.
    pub fn get(&self, entry: &str, programs: &[&str], install: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let prefix = self.0.join(entry);
        let bin = prefix.join("bin");
        let has_programs = || programs.iter().try_for_each(|name| program_in(&bin, name).map(drop));
        let is_complete = || prefix.join(COMPLETE).exists() && has_programs().is_ok();
        if is_complete() {
            return Ok(bin);
        }

        fs::create_dir_all(&self.0).with_context(|| format!("cannot make {}", self.0.display()))?;
        let turn = File::create(self.0.join(format!("{entry}.lock")))?;
        if turn.try_lock().is_err() {
            progress(&format!("waiting for another process to install {entry}"));
            turn.lock()?;
        }
        if !is_complete() {
            progress(&format!("installing {} into {} (first run only)", programs.join(" and "), prefix.display()));
            if prefix.exists() {
                fs::remove_dir_all(&prefix)?;
            }
            install(&prefix)?;
            has_programs()?;
            File::create(prefix.join(COMPLETE))?;
        }
        Ok(bin)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use anyhow::bail;

    use super::*;

    fn put(prefix: &Path, text: &str) -> Result<()> {
        fs::create_dir_all(prefix.join("bin"))?;
        Ok(fs::write(prefix.join("bin/tool"), text)?)
    }

    #[test]
    fn concurrent_users_install_once() {
        let folder = tempfile::tempdir().unwrap();
        let (cache, installations) = (Cache(folder.path().into()), AtomicUsize::new(0));
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    let bin = cache.get("entry", &["tool"], |prefix| {
                        installations.fetch_add(1, Ordering::Relaxed);
                        put(prefix, "whole")
                    });
                    assert_eq!(fs::read_to_string(bin.unwrap().join("tool")).unwrap(), "whole");
                });
            }
        });
        assert_eq!(installations.into_inner(), 1);
    }

    #[test]
    fn an_interrupted_or_damaged_entry_is_installed_afresh() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache(folder.path().into());
        let interrupted = cache.get("entry", &["tool"], |prefix| {
            put(prefix, "half")?;
            bail!("interrupted")
        });
        assert!(interrupted.is_err());

        for text in ["whole", "again"] {
            let tool = cache.get("entry", &["tool"], |prefix| put(prefix, text)).unwrap().join("tool");
            assert_eq!(fs::read_to_string(&tool).unwrap(), text);
            fs::remove_file(tool).unwrap();
        }
    }
}
