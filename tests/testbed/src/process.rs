//! Child processes and scratch folders that end with this process, however it ends.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError, mpsc};
use std::{io, thread};

use anyhow::{Context, Result};
use tempfile::TempDir;

/// Locks `mutex` even after a panic, so that one failed test does not fail the others.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts a child that Linux kills when this process dies. It gets a process group of its own, so that Ctrl-C reaches
/// only us and we choose the order of the shutdown.
pub(crate) fn spawn(mut command: Command) -> io::Result<Child> {
    type Job = (Command, mpsc::Sender<io::Result<Child>>);
    // The death signal follows the thread that forked, and a test's thread ends with the test.
    static PARENT_THREAD: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
        let (sender, jobs) = mpsc::channel::<Job>();
        thread::spawn(move || {
            for (mut command, reply) in jobs {
                let _ = reply.send(command.spawn());
            }
        });
        sender
    });

    command.stdin(Stdio::null()).process_group(0);
    #[cfg(target_os = "linux")]
    {
        let parent = std::process::id();
        // SAFETY: both calls are async-signal-safe, and the closure neither allocates nor locks.
        unsafe {
            command.pre_exec(move || {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                if libc::getppid() as u32 == parent { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
            });
        }
    }
    let (reply, child) = mpsc::channel();
    PARENT_THREAD.send((command, reply)).map_err(io::Error::other)?;
    child.recv().map_err(io::Error::other)?
}

/// A new folder, removed when dropped or else when this process ends.
pub fn scratch_folder(prefix: &str) -> Result<TempDir> {
    static ROOT: LazyLock<io::Result<(PathBuf, Child)>> = LazyLock::new(|| {
        let root = tempfile::Builder::new().prefix("aws-ccm-testbed-").tempdir()?.keep();
        // `read` returns when the kernel closes our end of the pipe. The second try outlasts a child's last write.
        let janitor = Command::new("sh")
            .args(["-c", r#"trap '' HUP INT TERM; read -r _; rm -rf "$1"; sleep 1; rm -rf "$1""#, "janitor"])
            .arg(&root)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        Ok((root, janitor))
    });
    let (root, _) = ROOT.as_ref().context("cannot make a temporary folder; check TMPDIR")?;
    Ok(tempfile::Builder::new().prefix(prefix).tempdir_in(root)?)
}

/// A TCP port on loopback that was free a moment ago.
pub fn free_port() -> u16 {
    let address = std::net::TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr());
    address.expect("loopback has a free port").port()
}

/// A running program whose output goes to a file. Dropping it kills the program.
pub(crate) struct Process {
    child: Mutex<Child>,
    log: PathBuf,
}

impl Process {
    pub fn start(mut command: Command, log: PathBuf) -> Result<Self> {
        let program = PathBuf::from(command.get_program());
        let file = File::create(&log)?;
        command.stdout(file.try_clone()?).stderr(file);
        let child = spawn(command).with_context(|| format!("cannot start {}", program.display()))?;
        Ok(Self { child: Mutex::new(child), log })
    }

    /// Runs `command` in place of a program that has ended, and goes on with its log.
    pub fn start_again(&self, mut command: Command) -> Result<()> {
        let file = File::options().append(true).open(&self.log)?;
        command.stdout(file.try_clone()?).stderr(file);
        *lock(&self.child) = spawn(command)?;
        Ok(())
    }

    pub fn id(&self) -> u32 {
        lock(&self.child).id()
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        lock(&self.child).try_wait().expect("a child can be waited for")
    }

    pub fn signal(&self, signal: i32) {
        let mut child = lock(&self.child);
        // Once a child is reaped, its ID may be somebody else's.
        if let Ok(None) = child.try_wait() {
            // SAFETY: `kill` takes no pointers.
            unsafe { libc::kill(child.id() as libc::pid_t, signal) };
        }
    }

    pub fn kill(&self) {
        let mut child = lock(&self.child);
        let _ = child.kill();
        let _ = child.wait();
    }

    pub fn log_path(&self) -> &Path {
        &self.log
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn log_tail(&self, lines: usize) -> String {
        last(self.log().lines(), lines)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The last `count` items, one to an indented line.
pub(crate) fn last(items: impl IntoIterator<Item = impl ToString>, count: usize) -> String {
    let items: Vec<_> = items.into_iter().collect();
    items[items.len().saturating_sub(count)..].iter().map(|item| format!("    {}\n", item.to_string())).collect()
}
