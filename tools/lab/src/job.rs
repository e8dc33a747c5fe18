// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A command that runs in a guest.

use crate::guest::Guests;
use anyhow::Result;
use mlxrs_lab_agent::{Control, Event, Input, JobId, Request, Stream};
use std::ffi::OsString;
use std::fmt;
use std::sync::mpsc::Receiver;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How soon a wait notices that a guest or the emulator has died.
const HEALTH_INTERVAL: Duration = Duration::from_millis(100);

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// As a shell reports it: death by signal n is 128 + n.
    Exited(u8),
    TimedOut,
}

impl Status {
    pub fn success(self) -> bool {
        self == Self::Exited(0)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(status) => write!(formatter, "exited with status {status}"),
            Self::TimedOut => write!(formatter, "timed out"),
        }
    }
}

/// A command's status and what it printed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    pub status: Status,
    pub stdout: String,
    pub stderr: String,
}

/// Acts on a [`Job`] from any thread.
#[derive(Clone)]
pub struct JobControl {
    guests: Arc<Guests>,
    guest: usize,
    id: JobId,
}

impl JobControl {
    /// Does nothing once the command has exited.
    pub fn send(&self, control: Control) {
        self.guests.agents[self.guest].request(Request::Control(self.id, control));
    }
}

/// A command in a guest. Dropping it before it exits kills its process group.
pub struct Job {
    control: JobControl,
    events: Receiver<Event>,
}

impl Job {
    pub(crate) fn start(
        guests: Arc<Guests>,
        guest: usize,
        command: Vec<OsString>,
        input: Input,
    ) -> Result<Self> {
        guests.health.check()?;
        let (id, events) = guests.agents[guest].spawn(command, input)?;
        let control = JobControl { guests, guest, id };
        Ok(Self { control, events })
    }

    pub fn control(&self) -> JobControl {
        self.control.clone()
    }

    /// Returns the next event, or `None` after `timeout`. Fails if a guest or the emulator died.
    pub fn next_event(&self, timeout: Duration) -> Result<Option<Event>> {
        let start = Instant::now();
        loop {
            let left = timeout.saturating_sub(start.elapsed());
            if let Ok(event) = self.events.recv_timeout(left.min(HEALTH_INTERVAL)) {
                return Ok(Some(event));
            }
            self.control.guests.health.check()?;
            if left <= HEALTH_INTERVAL {
                return Ok(None);
            }
        }
    }

    /// Collects the remaining output until the command exits, or kills it after `timeout`.
    /// Fails if a guest or the emulator died.
    pub fn wait(self, timeout: Duration) -> Result<Output> {
        let start = Instant::now();
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let mut take = |event| match event {
            Event::Output(Stream::Stdout, bytes) => {
                stdout.extend(bytes);
                None
            }
            Event::Output(Stream::Stderr, bytes) => {
                stderr.extend(bytes);
                None
            }
            Event::InputTaken => None,
            Event::Exit(status) => Some(Status::Exited(status)),
        };
        let status = loop {
            let Some(left) = timeout.checked_sub(start.elapsed()) else {
                // What has already arrived was in time.
                let arrived: Vec<_> = self.events.try_iter().collect();
                break arrived
                    .into_iter()
                    .find_map(take)
                    .unwrap_or(Status::TimedOut);
            };
            if let Some(status) = self.next_event(left)?.and_then(&mut take) {
                break status;
            }
        };
        Ok(Output {
            status,
            stdout: String::from_utf8_lossy(&stdout).into_owned(),
            stderr: String::from_utf8_lossy(&stderr).into_owned(),
        })
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.control.send(Control::Kill);
    }
}
