// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `socket-check`: sends messages to an echo, and compares every byte that comes back.

mod datagram;
mod message;
mod rds;
mod stream;

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result};
use clap::{Args, Parser, ValueEnum};
use socket2::{Domain, Socket, Type};

use message::Messages;

const PORT: u16 = 18700;
/// Room for all messages in flight, with what the kernel adds to each fragment.
const DATAGRAM_BUFFER: usize = 2 << 20;

#[derive(Clone, Copy, ValueEnum)]
enum Protocol {
    Tcp,
    Udp,
    /// RDS messages.
    Rds,
    /// RDS, with the data moved by RDMA reads and writes.
    RdsRdma,
}

#[derive(Args)]
struct Endpoint {
    protocol: Protocol,
    /// This end's address.
    local: IpAddr,
    /// The index of the interface for multicast.
    #[arg(long, default_value_t = 0)]
    interface: u32,
}

/// Sends messages to an echo, and compares every byte that comes back.
#[derive(Parser)]
enum Command {
    /// Returns all that arrives, until it is killed.
    Echo {
        #[command(flatten)]
        endpoint: Endpoint,
        /// Listens to this multicast group instead.
        #[arg(long)]
        group: Option<IpAddr>,
    },
    /// Fails if a message is lost, repeated, reordered or changed. Prints `bytes COUNT`.
    Send {
        #[command(flatten)]
        endpoint: Endpoint,
        /// The echo's address or group.
        remote: IpAddr,
        #[command(flatten)]
        messages: Messages,
    },
}

impl Endpoint {
    fn bind(&self, address: SocketAddr) -> Result<Socket> {
        let socket = match self.protocol {
            Protocol::Tcp => Socket::new(Domain::for_address(address), Type::STREAM, None),
            Protocol::Udp => Socket::new(Domain::for_address(address), Type::DGRAM, None),
            Protocol::Rds | Protocol::RdsRdma => rds::socket(),
        };
        let socket = socket.context("cannot make a socket")?;
        socket.set_reuse_address(true)?;
        if !matches!(self.protocol, Protocol::Tcp) {
            socket.set_recv_buffer_size(DATAGRAM_BUFFER)?;
            socket.set_send_buffer_size(DATAGRAM_BUFFER)?;
        }
        let bound = socket.bind(&address.into());
        bound.with_context(|| format!("cannot bind to {address}"))?;
        Ok(socket)
    }

    fn echo(&self, group: Option<IpAddr>) -> Result<()> {
        let socket = self.bind(SocketAddr::new(group.unwrap_or(self.local), PORT))?;
        match (group, self.local) {
            (None, _) => {}
            (Some(IpAddr::V4(group)), IpAddr::V4(local)) => {
                socket.join_multicast_v4(&group, &local)?
            }
            (Some(IpAddr::V6(group)), IpAddr::V6(_)) => {
                socket.join_multicast_v6(&group, self.interface)?
            }
            _ => anyhow::bail!("the group and the address are of different IP versions"),
        }
        match self.protocol {
            Protocol::Tcp => stream::echo(socket),
            Protocol::Udp | Protocol::Rds => datagram::echo(&socket.into()),
            Protocol::RdsRdma => rds::echo(socket),
        }
    }

    fn send(&self, remote: SocketAddr, messages: &Messages) -> Result<()> {
        let socket = self.bind(SocketAddr::new(self.local, 0))?;
        if remote.ip().is_multicast() {
            match self.local {
                IpAddr::V4(local) => socket.set_multicast_if_v4(&local)?,
                IpAddr::V6(_) => socket.set_multicast_if_v6(self.interface)?,
            }
        }
        match self.protocol {
            Protocol::Tcp => stream::send(socket, remote, messages),
            Protocol::Udp | Protocol::Rds => datagram::send(&socket.into(), remote, messages),
            Protocol::RdsRdma => rds::send(socket, remote, messages),
        }
    }
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Echo { endpoint, group } => endpoint.echo(group),
        Command::Send {
            endpoint,
            remote,
            messages,
        } => {
            endpoint.send(SocketAddr::new(remote, PORT), &messages)?;
            println!("bytes {}", messages.bytes());
            Ok(())
        }
    }
}
