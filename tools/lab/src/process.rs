// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Host processes that cannot outlive the lab.

use crate::tail::last_lines;
use anyhow::{bail, Context, Result};
use rustix::process::{pidfd_open, pidfd_send_signal, Pid, PidfdFlags, Signal};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::sync::{mpsc, Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// The limit on each of the lab's own steps. It only has to tell a hang from a busy host.
pub(crate) const STEP_TIMEOUT: Duration = Duration::from_secs(600);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Remembers the first of a lab's processes to end, after which the lab is useless.
#[derive(Clone, Default)]
pub(crate) struct Health(Arc<OnceLock<String>>);

impl Health {
    pub fn fail(&self, cause: String) {
        self.0.get_or_init(|| cause);
    }

    pub fn check(&self) -> Result<()> {
        match self.0.get() {
            Some(cause) => bail!("{cause}"),
            None => Ok(()),
        }
    }

    /// Returns `None` if `done` stays false for `timeout`.
    pub fn poll_until(
        &self,
        timeout: Duration,
        mut done: impl FnMut() -> Result<bool>,
    ) -> Result<Option<()>> {
        let start = Instant::now();
        while !done()? {
            self.check()?;
            if start.elapsed() > timeout {
                return Ok(None);
            }
            thread::sleep(POLL_INTERVAL);
        }
        Ok(Some(()))
    }
}

/// Describes a process to start.
pub(crate) struct Launch<'a> {
    pub program: &'a OsStr,
    pub arguments: Vec<OsString>,
    pub directory: &'a Path,
    /// Takes standard error.
    pub log: &'a Path,
}

/// Killed when dropped, and by the kernel when the lab dies.
pub(crate) struct Process {
    pub id: u32,
    handle: OwnedFd,
    parent: Option<JoinHandle<()>>,
}

impl Launch<'_> {
    /// Starts the process. `on_exit` gets its status and the end of its log.
    pub fn start(
        self,
        on_exit: impl FnOnce(String) + Send + 'static,
    ) -> Result<(Process, ChildStdin, ChildStdout)> {
        let mut command = Command::new("setpriv");
        command
            .args(["--pdeathsig", "KILL", "--"])
            .arg(self.program)
            .args(self.arguments)
            .current_dir(self.directory)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(self.log)?);

        // The death signal follows the parent thread, so the child gets one of its own.
        let log = self.log.to_owned();
        let (started, start) = mpsc::channel::<io::Result<_>>();
        let parent = thread::spawn(move || {
            let mut child = match command.spawn() {
                Ok(child) => child,
                Err(error) => return drop(started.send(Err(error))),
            };
            let pipes = child.stdin.take().zip(child.stdout.take());
            let handle = pidfd_open(Pid::from_child(&child), PidfdFlags::empty());
            if handle.is_err() {
                let _ = child.kill();
            }
            let _ = started.send(
                handle
                    .map(|handle| (child.id(), handle, pipes))
                    .map_err(Into::into),
            );
            let status = child
                .wait()
                .map_or_else(|e| e.to_string(), |s| s.to_string());
            on_exit(format!("({status}){}", last_lines(&log, 10)));
        });
        let (id, handle, pipes) = start
            .recv()?
            .with_context(|| format!("cannot start {}", self.program.to_string_lossy()))?;
        let process = Process {
            id,
            handle,
            parent: Some(parent),
        };
        let (stdin, stdout) = pipes.context("the process has no pipes")?;
        Ok((process, stdin, stdout))
    }
}

impl Process {
    pub fn kill(&self) {
        // Fails only if the process has already ended.
        let _ = pidfd_send_signal(&self.handle, Signal::KILL);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if let Some(parent) = self.parent.take() {
            let _ = parent.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str, directory: &Path) -> (Process, mpsc::Receiver<String>) {
        let (sender, exits) = mpsc::channel();
        let launch = Launch {
            program: "sh".as_ref(),
            arguments: vec!["-c".into(), script.into()],
            directory,
            log: &directory.join("log"),
        };
        let (process, ..) = launch.start(move |how| sender.send(how).unwrap()).unwrap();
        (process, exits)
    }

    #[test]
    fn an_exit_is_reported_with_its_last_words() {
        let directory = tempfile::tempdir().unwrap();
        let (_process, exits) = shell("echo oh no >&2; exit 3", directory.path());
        let how = exits.recv_timeout(Duration::from_secs(60)).unwrap();
        assert_eq!(how, "(exit status: 3)\n    oh no");
    }

    #[test]
    fn dropping_kills_and_reaps() {
        let directory = tempfile::tempdir().unwrap();
        let (process, exits) = shell("exec sleep 600", directory.path());
        drop(process);
        assert!(exits.try_recv().unwrap().contains("SIGKILL"));
    }
}
