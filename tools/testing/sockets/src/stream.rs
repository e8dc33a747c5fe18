// SPDX-License-Identifier: GPL-2.0 OR MIT

//! TCP.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;

use anyhow::{Context, Result};
use socket2::Socket;

use crate::message::{Messages, PATIENCE};

pub fn echo(socket: Socket) -> Result<()> {
    socket.listen(1)?;
    for stream in TcpListener::from(socket).incoming() {
        let stream = stream?;
        io::copy(&mut &stream, &mut &stream)?;
    }
    Ok(())
}

pub fn send(socket: Socket, remote: SocketAddr, messages: &Messages) -> Result<()> {
    let connected = socket.connect(&remote.into());
    connected.with_context(|| format!("cannot connect to {remote}"))?;
    let mut stream = &TcpStream::from(socket);
    stream.set_read_timeout(Some(PATIENCE))?;
    thread::scope(|scope| {
        // If writing fails, so does reading.
        scope.spawn(move || {
            let write = |number| stream.write_all(&messages.content(number));
            messages.numbers().try_for_each(write)
        });
        let outcome = messages.numbers().try_for_each(|number| {
            let mut echo = vec![0; messages.length(number)];
            let read = stream.read_exact(&mut echo);
            read.with_context(|| format!("no echo of message {number}"))?;
            messages.check(number, &echo)
        });
        // Frees the writer. It fails only if the connection is gone already.
        let _ = stream.shutdown(Shutdown::Both);
        outcome
    })
}
