// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Makes a [`Call`] on a lab, from the host or from a guest, and prints what comes back.

use crate::protocol::{receive, send, Call, Control, Event, Input, Stream};
use crate::terminal::{self, Forwarding};
use anyhow::{Context, Result};
use std::ffi::OsString;
use std::io::{self, BufReader, ErrorKind, IsTerminal, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

/// What a shell reports for a program that wrote to a closed pipe.
const BROKEN_PIPE: u8 = 128 + 13;

/// Runs `command` with this process's input, and on a terminal if it has one.
pub fn exec(guest: u16, command: Vec<OsString>) -> Call {
    let input = match terminal::input() {
        // A terminal would put carriage returns into output that is being captured.
        Input::Terminal(_) if !io::stdout().is_terminal() => Input::Empty,
        input => input,
    };
    Call::Exec(guest, terminal::with_term(input, command), input)
}

/// Returns the exit status.
pub fn call(lab: UnixStream, call: &Call) -> Result<u8> {
    send(&lab, call).context("the lab has ended")?;
    let input = match call {
        Call::Exec(_, _, input) => *input,
        _ => Input::Empty,
    };
    let writer = Arc::new(Mutex::new(lab.try_clone()?));
    // A failure shows below.
    let control = move |it| drop(send(&*writer.lock().unwrap(), &it));
    control(Control::Pace);
    let forwarding = Forwarding::start(input, control.clone())?;
    let mut events = BufReader::new(lab);
    loop {
        match receive(&mut events).ok().context("the lab has ended")? {
            Event::Output(stream, bytes) => match print(stream, &bytes) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(BROKEN_PIPE),
                result => {
                    result.context("cannot print the command's output")?;
                    control(Control::OutputTaken);
                }
            },
            Event::InputTaken => forwarding.taken(),
            Event::Exit(status) => return Ok(status),
        }
    }
}

/// Prints a guest's output at once.
pub fn print(stream: Stream, bytes: &[u8]) -> io::Result<()> {
    match stream {
        Stream::Stdout => {
            let mut stdout = io::stdout().lock();
            stdout.write_all(bytes).and_then(|()| stdout.flush())
        }
        Stream::Stderr => io::stderr().write_all(bytes),
    }
}
