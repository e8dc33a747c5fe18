// SPDX-License-Identifier: GPL-2.0 OR MIT

//! RDMA through RDS. The sender lends a region for each request; the echo reads a message from
//! one, and writes it to the next.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::net::{SocketAddr, UdpSocket};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use anyhow::{bail, ensure, Context, Result};
use socket2::{Domain, MaybeUninitSlice, MsgHdr, MsgHdrMut, SockAddr, SockRef, Socket, Type};

use crate::datagram::{self, PROBE};
use crate::message::{Messages, LONGEST};

// From <linux/socket.h> and <linux/rds.h>.
const AF_RDS: i32 = 21;
const SOCK_SEQPACKET: i32 = 5;
const SOL_RDS: u64 = 276;
const CMSG_RDMA_ARGS: u64 = 1;
const CMSG_RDMA_DEST: u64 = 2;
const CMSG_RDMA_MAP: u64 = 3;
const RDMA_READWRITE: u64 = 1;
const RDMA_FENCE: u64 = 2;
const RDMA_INVALIDATE: u64 = 4;
const RDMA_USE_ONCE: u64 = 8;

/// A request is one of these bytes and a length.
const READ: u8 = b'r';
const WRITE: u8 = b'w';

pub fn socket() -> io::Result<Socket> {
    Socket::new(Domain::from(AF_RDS), Type::from(SOCK_SEQPACKET), None)
}

/// Memory that the adapter changes behind the compiler's back. Never freed, since the adapter may
/// be using it still when an error ends the program.
fn region() -> &'static [AtomicU8] {
    Vec::leak((0..LONGEST).map(|_| AtomicU8::new(0)).collect())
}

fn address<T>(items: &[T]) -> u64 {
    items.as_ptr().expose_provenance() as u64
}

/// A `cmsghdr` and its fields, as laid out on x86-64.
fn control(kind: u64, fields: &[u64]) -> Vec<u8> {
    let header = [8 * (2 + fields.len() as u64), (kind << 32) | SOL_RDS];
    let words = header.iter().chain(fields);
    words.flat_map(|word| word.to_le_bytes()).collect()
}

fn send_with(socket: &Socket, peer: &SockAddr, payload: &[u8], control: &[u8]) -> Result<()> {
    let buffers = [IoSlice::new(payload)];
    let header = MsgHdr::new().with_addr(peer).with_buffers(&buffers);
    let sent = socket.sendmsg(&header.with_control(control), 0);
    sent.map(drop).context("sendmsg")
}

/// Returns the sender, the payload and the control data.
fn receive_with(socket: &Socket) -> Result<(SockAddr, Vec<u8>, Vec<u8>)> {
    let [mut payload, mut control] = [[MaybeUninit::new(0); 64]; 2];
    let mut peer = SocketAddr::from(([0; 4], 0)).into();
    let mut buffers = [MaybeUninitSlice::new(&mut payload)];
    let header = MsgHdrMut::new().with_addr(&mut peer);
    let mut header = header.with_buffers(&mut buffers).with_control(&mut control);
    let lengths = (socket.recvmsg(&mut header, 0)?, header.control_len());
    let [payload, control] = [&payload[..lengths.0], &control[..lengths.1]].map(|bytes| {
        // SAFETY: Both buffers began as zeroes, and only the kernel has written to them since.
        bytes.iter().map(|it| unsafe { it.assume_init() }).collect()
    });
    Ok((peer, payload, control))
}

pub fn echo(socket: Socket) -> Result<()> {
    let region = region();
    loop {
        let (peer, request, lent) = receive_with(&socket)?;
        let (flags, length) = match request[..] {
            // The fence holds the answer back until the data is here.
            [READ, a, b, c, d] => (RDMA_FENCE, u32::from_le_bytes([a, b, c, d])),
            [WRITE, a, b, c, d] => (RDMA_READWRITE, u32::from_le_bytes([a, b, c, d])),
            _ if request == PROBE => {
                socket.send_to(PROBE, &peer)?;
                continue;
            }
            _ => bail!("unknown request {request:?}"),
        };
        ensure!(length <= LONGEST, "a request is for {length} bytes");
        let cookie = lent.strip_prefix(&control(CMSG_RDMA_DEST, &[0])[..16]);
        let cookie = u64::from_le_bytes(cookie.context("a request lends no region")?.try_into()?);
        let local = [address(region), length.into()];
        let arguments = [cookie, 0, length.into(), address(&local), 1, flags, 0];
        let transfer = control(CMSG_RDMA_ARGS, &arguments);
        send_with(&socket, &peer, &request, &transfer)?;
    }
}

pub fn send(socket: Socket, remote: SocketAddr, messages: &Messages) -> Result<()> {
    let socket = UdpSocket::from(socket);
    datagram::probe(&socket, remote)?;
    let lend = |number, operation, region: &[AtomicU8]| {
        let request = [&[operation][..], &(region.len() as u32).to_le_bytes()].concat();
        let flags = RDMA_READWRITE | RDMA_USE_ONCE | RDMA_INVALIDATE;
        let map = control(
            CMSG_RDMA_MAP,
            &[address(region), region.len() as u64, 0, flags],
        );
        send_with(&SockRef::from(&socket), &remote.into(), &request, &map)?;
        let answered = datagram::receive(&socket, number, &mut [0; 8])? == request;
        ensure!(answered, "message {number} got a wrong answer");
        Ok(())
    };
    let (source, sink) = (region(), region());
    messages.numbers().try_for_each(|number| {
        let content = messages.content(number);
        let (source, sink) = (&source[..content.len()], &sink[..content.len()]);
        std::iter::zip(source, content).for_each(|(cell, byte)| cell.store(byte, Relaxed));
        lend(number, READ, source)?;
        lend(number, WRITE, sink)?;
        let echo: Vec<_> = sink.iter().map(|cell| cell.load(Relaxed)).collect();
        messages.check(number, &echo)
    })
}
