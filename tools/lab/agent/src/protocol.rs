// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The messages between the lab and the agent in each guest.
//!
//! They travel over a virtio serial port, so they depend on no network.

use rustix::time::{clock_gettime, ClockId};
use serde::{de::DeserializeOwned, Deserialize, Serialize};
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::time::Duration;

/// Numbers a command within its guest.
pub type JobId = u64;

/// Numbers a wait at a barrier, or a connection to the lab, within its guest.
pub type Ticket = u64;

/// Above any command line that Linux accepts.
const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// The size of a terminal, in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

/// What a command's standard input is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Input {
    Empty,
    Pipe,
    /// A terminal, which takes both output streams too.
    Terminal(WindowSize),
}

/// One of a command's output streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// What happens to a command.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    Output(Stream, Vec<u8>),
    /// The command has read one [`Control::Write`], or has room for it.
    InputTaken,
    /// The status as a shell reports it. It follows all that the command itself wrote, but
    /// its background processes may write more.
    Exit(u8),
}

/// What the lab does to a running command.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Control {
    Write(Vec<u8>),
    CloseInput,
    Resize(WindowSize),
    /// From now on, its output waits for [`Control::OutputTaken`], as it would for a pipe's reader.
    Pace,
    /// One [`Event::Output`] has been printed.
    OutputTaken,
    /// Kills its process group.
    Kill,
}

/// The first message on a connection to a lab. [`Control`]s may follow, and [`Event`]s come back.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Call {
    /// Runs a command in the guest with this number.
    Exec(u16, Vec<OsString>, Input),
    /// Passes a command to the emulator.
    Fabric(Vec<OsString>),
    Status,
    Reload,
    Down,
}

/// From the lab to the agent.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    Spawn(JobId, Vec<OsString>, Input),
    Control(JobId, Control),
    /// Ends a wait at a barrier, or says why it can never end.
    Release(Ticket, Result<(), String>),
    /// Writes a line to the kernel log.
    Log(String),
    /// Asks for a [`Report::Time`].
    Time,
    /// For the connection of a [`Report::Open`].
    Data(Ticket, Vec<u8>),
}

/// From the agent to the lab.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Report {
    Ready,
    Job(JobId, Event),
    Arrive(Ticket, String),
    /// The process that waited at a barrier has gone.
    Leave(Ticket),
    /// The guest's [`raw_time`].
    Time(Duration),
    /// A program has connected, to make a [`Call`].
    Open(Ticket),
    Data(Ticket, Vec<u8>),
}

/// Reads this machine's monotonic clock, without the corrections of NTP.
pub fn raw_time() -> Duration {
    let time = clock_gettime(ClockId::MonotonicRaw);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Writes one message, preceded by its length.
pub fn send(mut writer: impl Write, message: &impl Serialize) -> io::Result<()> {
    let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
    let length = checked_length(body.len())? as u32;
    writer.write_all(&[&length.to_le_bytes(), body.as_slice()].concat())
}

/// Reads one message that [`send`] wrote.
pub fn receive<T: DeserializeOwned>(mut reader: impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    reader.read_exact(&mut length)?;
    let mut body = vec![0; checked_length(u32::from_le_bytes(length) as usize)?];
    reader.read_exact(&mut body)?;
    postcard::from_bytes(&body).map_err(io::Error::other)
}

fn checked_length(length: usize) -> io::Result<usize> {
    if length > MAX_MESSAGE_BYTES {
        return Err(io::Error::other(format!(
            "a message of {length} bytes is too long"
        )));
    }
    Ok(length)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::ffi::OsStringExt;

    #[test]
    fn arguments_survive_as_bytes() {
        let arguments = vec!["a b".into(), "".into(), OsString::from_vec(vec![0xff, 10])];
        let messages = [
            Request::Spawn(7, arguments, Input::Empty),
            Request::Control(7, Control::Kill),
        ];
        let mut wire = Vec::new();
        for message in &messages {
            send(&mut wire, message).unwrap();
        }
        let mut reader = wire.as_slice();
        for message in messages {
            assert_eq!(receive::<Request>(&mut reader).unwrap(), message);
        }
        assert!(reader.is_empty());
    }

    #[test]
    fn an_absurd_length_is_refused() {
        let error = receive::<Report>([0xff; 8].as_slice()).unwrap_err();
        assert!(error.to_string().contains("too long"), "{error}");
    }
}
