// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Serves the calls that a guest can make as well as the host: commands, and changes to the fabric.

use crate::guest::Guests;
use crate::{emulator, BadOption, Job};
use anyhow::{anyhow, bail, Context, Result};
use mlxrs_lab_agent::{receive, send, Call, Control, Event, Input, Stream};
use std::ffi::OsString;
use std::io::BufReader;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::mpsc::Receiver;
use std::sync::Weak;
use std::thread;
use std::time::Duration;

/// The exit statuses of a call that is refused, and of one that the lab fails at.
const BAD_USAGE: u8 = 2;
pub const LAB_FAILED: u8 = 125;

const CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// Does not keep its lab alive.
#[derive(Clone)]
pub(crate) struct Service {
    pub guests: Weak<Guests>,
    /// The run directory, if an emulator listens there.
    pub run: Option<PathBuf>,
}

/// A client that waits for its answer.
pub(crate) struct Caller(pub UnixStream);

impl Caller {
    /// Does nothing if the client has gone.
    pub fn say(&self, stream: Stream, text: &str) {
        let _ = send(&self.0, &Event::Output(stream, text.into()));
    }

    pub fn finish(self, outcome: Result<u8>) {
        let status = outcome.unwrap_or_else(|error| {
            self.say(Stream::Stderr, &format!("lab: {error:#}\n"));
            if error.is::<BadOption>() {
                BAD_USAGE
            } else {
                LAB_FAILED
            }
        });
        let _ = send(&self.0, &Event::Exit(status));
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

impl Service {
    /// Serves the guests' calls until the lab ends.
    pub fn serve_guests(self, clients: Receiver<UnixStream>) {
        thread::spawn(move || {
            for client in clients {
                let (service, caller) = (self.clone(), Caller(client));
                thread::spawn(move || {
                    let outcome = receive(&caller.0).map_err(Into::into);
                    let outcome = outcome.and_then(|call| service.answer(&caller, call));
                    caller.finish(outcome);
                });
            }
        });
    }

    pub fn answer(&self, caller: &Caller, call: Call) -> Result<u8> {
        match call {
            Call::Exec(guest, command, input) => self.exec(caller, guest.into(), command, input),
            Call::Fabric(words) => {
                caller.say(Stream::Stdout, &self.fabric(&words)?);
                Ok(0)
            }
            Call::Status | Call::Reload | Call::Down => bail!("only the host can ask for that"),
        }
    }

    pub fn fabric(&self, words: &[OsString]) -> Result<String> {
        let missing = || BadOption(anyhow!("this lab has no emulated fabric"));
        emulator::command(self.run.as_ref().ok_or_else(missing)?, words)
    }

    fn exec(
        &self,
        caller: &Caller,
        guest: usize,
        command: Vec<OsString>,
        input: Input,
    ) -> Result<u8> {
        let guests = self.guests.upgrade().context("the lab has ended")?;
        let count = guests.agents.len();
        if guest >= count {
            return Err(
                BadOption(anyhow!("there is no guest {guest}: the lab has {count}")).into(),
            );
        }
        let job = Job::start(guests.clone(), guest, command, input)?;
        let (control, mut controls) = (job.control(), BufReader::new(caller.0.try_clone()?));
        thread::spawn(move || {
            while let Ok(message) = receive(&mut controls) {
                control.send(message);
            }
            control.send(Control::Kill);
        });
        loop {
            match job.next_event(CHECK_INTERVAL)? {
                Some(Event::Exit(status)) => return Ok(status),
                Some(event) => send(&caller.0, &event)?,
                None if guests.agents[guest].is_ready() => {}
                None => bail!("guest {guest} has ended"),
            }
        }
    }
}
