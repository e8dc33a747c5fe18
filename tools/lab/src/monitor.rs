// SPDX-License-Identifier: GPL-2.0 OR MIT

//! QEMU's monitor, through which a guest is saved, resumed and given its adapters.

use crate::process::{Health, STEP_TIMEOUT};
use crate::run_dir::SCRATCH;
use anyhow::{ensure, Context, Result};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

/// Relative to the run directory, as a socket's path must be short.
pub(crate) fn socket(guest: &str) -> String {
    format!("{SCRATCH}/{}.qmp", guest.replace('/', "-"))
}

pub(crate) struct Monitor {
    stream: BufReader<UnixStream>,
    health: Health,
}

impl Monitor {
    pub fn connect(run: &Path, guest: &str, health: &Health) -> Result<Self> {
        let mut stream = None;
        health.poll_until(STEP_TIMEOUT, || {
            stream = crate::socket::inside(run, &socket(guest), UnixStream::connect).ok();
            Ok(stream.is_some())
        })?;
        let stream = stream.context("QEMU's monitor does not listen")?;
        stream.set_read_timeout(Some(STEP_TIMEOUT))?;
        let mut monitor = Self {
            stream: BufReader::new(stream),
            health: health.clone(),
        };
        monitor.execute("qmp_capabilities", "{}").map(|_| monitor)
    }

    /// `arguments` and the result are JSON.
    pub fn execute(&mut self, command: &str, arguments: &str) -> Result<String> {
        let request = format!(r#"{{"execute":"{command}","arguments":{arguments}}}"#);
        let sent = self.stream.get_mut().write_all(request.as_bytes());
        let mut lines = (&mut self.stream).lines().map_while(Result::ok);
        // The other lines are the greeting, and events.
        let is_answer =
            |line: &String| line.starts_with(r#"{"return""#) || line.starts_with(r#"{"error""#);
        let Some(answer) = sent.ok().and_then(|()| lines.find(is_answer)) else {
            // QEMU is ending, and its last words say why.
            self.health.poll_until(STEP_TIMEOUT, || Ok(false))?;
            anyhow::bail!("QEMU does not answer {command}");
        };
        ensure!(answer.starts_with(r#"{"return""#), "{command}: {answer}");
        Ok(answer)
    }

    /// Waits until the guest has been saved, or loaded.
    pub fn await_migration(&mut self) -> Result<()> {
        let completed = self.health.clone().poll_until(STEP_TIMEOUT, || {
            let state = self.execute("query-migrate", "{}")?;
            ensure!(!state.contains(r#""status": "failed""#), "{state}");
            Ok(state.contains(r#""status": "completed""#))
        });
        completed?.context("QEMU does not finish with the snapshot")
    }
}
