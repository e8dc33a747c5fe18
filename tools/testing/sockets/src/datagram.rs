// SPDX-License-Identifier: GPL-2.0 OR MIT

//! UDP and RDS, which have the same system calls.

use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};
use socket2::SockRef;

use crate::message::{Messages, LONGEST, PATIENCE};

/// Shorter than any message.
pub const PROBE: &[u8] = b"?";
/// So few messages are in flight that no queue overflows, and a loss is a fault.
const WINDOW: usize = 8;

/// The standard library's own passes `MSG_NOSIGNAL`, which RDS refuses.
fn send_to(socket: &UdpSocket, message: &[u8], remote: SocketAddr) -> Result<()> {
    let sent = SockRef::from(socket).send_to(message, &remote.into());
    sent.map(drop)
        .with_context(|| format!("cannot send to {remote}"))
}

pub fn echo(socket: &UdpSocket) -> Result<()> {
    let mut buffer = vec![0; LONGEST as usize];
    loop {
        let (length, sender) = socket.recv_from(&mut buffer)?;
        send_to(socket, &buffer[..length], sender)?;
    }
}

/// Waits until the echo is there, and the paths and groups that lead to it.
pub fn probe(socket: &UdpSocket, remote: SocketAddr) -> Result<()> {
    let start = Instant::now();
    socket.set_read_timeout(Some(Duration::from_millis(200)))?;
    loop {
        send_to(socket, PROBE, remote)?;
        if socket.recv(&mut [0; PROBE.len()]).is_ok() {
            return Ok(socket.set_read_timeout(Some(PATIENCE))?);
        }
        ensure!(start.elapsed() < PATIENCE, "{remote} does not answer");
    }
}

/// Receives the answer to message `number`, passing over late answers to probes.
pub fn receive<'a>(socket: &UdpSocket, number: u32, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
    loop {
        let length = socket.recv(buffer);
        let length = length.with_context(|| format!("no echo of message {number}"))?;
        if buffer[..length] != *PROBE {
            return Ok(&buffer[..length]);
        }
    }
}

pub fn send(socket: &UdpSocket, remote: SocketAddr, messages: &Messages) -> Result<()> {
    probe(socket, remote)?;
    let send = |number| send_to(socket, &messages.content(number), remote);
    let mut unsent = messages.numbers();
    unsent.by_ref().take(WINDOW).try_for_each(send)?;
    let mut buffer = vec![0; LONGEST as usize];
    for number in messages.numbers() {
        messages.check(number, receive(socket, number, &mut buffer)?)?;
        unsent.next().map(send).transpose()?;
    }
    Ok(())
}
