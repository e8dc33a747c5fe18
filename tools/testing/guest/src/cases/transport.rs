// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Operations that succeed, with their data checked.

use std::ops::Range;

use anyhow::{ensure, Result};
use nix::errno::Errno;

use crate::pattern::pattern;
use crate::rig::{self, expect_empty, expect_success, Link, QUIET};
use crate::socket::{Socket, QKEY};
use crate::verbs::{sys, Address, Ah, Mr, Operation, Qp, QpSpec, Sge, Srq};

const REGION: usize = 64 << 10;
/// Unaligned pieces that cross pages and packets, out of address order.
const PIECES: [Range<usize>; 3] = [40_001..49_000, 3..4, 4090..24_000];
const TOTAL: usize = 8999 + 1 + 19_910;
const WHOLE: Range<usize> = 1234..1234 + TOTAL;

fn sges(mr: &Mr, pieces: &[Range<usize>]) -> Vec<Sge> {
    pieces.iter().map(|piece| mr.local(piece.clone())).collect()
}

/// The contents of a zeroed region after `data` is spread over `pieces`.
fn image(pieces: &[Range<usize>], mut data: &[u8]) -> Vec<u8> {
    let mut image = vec![0; REGION];
    for piece in pieces {
        let (head, rest) = data.split_at(piece.len().min(data.len()));
        image[piece.start..][..head.len()].copy_from_slice(head);
        data = rest;
    }
    image
}

/// A source region with a message in `pieces`, and an empty target.
struct Transfer {
    link: Link,
    source: Mr,
    target: Mr,
    data: Vec<u8>,
}

impl Transfer {
    fn new(pieces: &[Range<usize>]) -> Result<Self> {
        let pd = rig::open()?;
        let data = pattern(1, TOTAL);
        let source = Mr::new(&pd, REGION)?;
        source.write(0, &image(pieces, &data));
        Ok(Self {
            link: Link::new(&pd)?,
            source,
            target: Mr::new(&pd, REGION)?,
            data,
        })
    }

    /// Checks that the message is in `pieces` of the target, and that no other byte changed.
    fn expect_in(&self, pieces: &[Range<usize>]) -> Result<()> {
        let (got, wanted) = (self.target.read(0..REGION), image(pieces, &self.data));
        let wrong = got.iter().zip(&wanted).position(|(a, b)| a != b);
        ensure!(wrong.is_none(), "the target differs at byte {wrong:?}");
        Ok(())
    }
}

pub fn send_scatter_gather() -> Result<()> {
    let scatter = [7..5000, 60_000..60_001, 9000..50_000];
    let t = Transfer::new(&PIECES)?;
    t.link.responder.receive(1, &sges(&t.target, &scatter))?;
    let gather = sges(&t.source, &PIECES);
    t.link.requester.post(2, Operation::Send, &gather)?;
    expect_success(&t.link.send_cq, 2, sys::IBV_WC_SEND)?;
    let wc = expect_success(&t.link.recv_cq, 1, sys::IBV_WC_RECV)?;
    ensure!(wc.len == TOTAL && wc.immediate.is_none(), "got {wc:?}");
    t.expect_in(&scatter)
}

pub fn rdma_write() -> Result<()> {
    let t = Transfer::new(&PIECES)?;
    let write = Operation::Write(t.target.remote(WHOLE));
    t.link.requester.post(1, write, &sges(&t.source, &PIECES))?;
    expect_success(&t.link.send_cq, 1, sys::IBV_WC_RDMA_WRITE)?;
    expect_empty(&t.link.recv_cq)?;
    t.expect_in(&[WHOLE])
}

pub fn rdma_read() -> Result<()> {
    let t = Transfer::new(&[WHOLE])?;
    let read = Operation::Read(t.source.remote(WHOLE));
    t.link.requester.post(1, read, &sges(&t.target, &PIECES))?;
    let wc = expect_success(&t.link.send_cq, 1, sys::IBV_WC_RDMA_READ)?;
    ensure!(wc.len == TOTAL, "got {wc:?}");
    t.expect_in(&PIECES)
}

pub fn immediate() -> Result<()> {
    let t = Transfer::new(&PIECES)?;
    t.link.responder.receive(1, &[])?;
    t.link.responder.receive(2, &[])?;
    let write = Operation::WriteWithImmediate(t.target.remote(WHOLE), 0x0102_0304);
    t.link.requester.post(3, write, &sges(&t.source, &PIECES))?;
    let send = Operation::SendWithImmediate(0xa1b2_c3d4);
    t.link.requester.post(4, send, &[])?;

    let wc = expect_success(&t.link.recv_cq, 1, sys::IBV_WC_RECV_RDMA_WITH_IMM)?;
    ensure!(
        (wc.immediate, wc.len) == (Some(0x0102_0304), TOTAL),
        "{wc:?}"
    );
    let wc = expect_success(&t.link.recv_cq, 2, sys::IBV_WC_RECV)?;
    ensure!((wc.immediate, wc.len) == (Some(0xa1b2_c3d4), 0), "{wc:?}");
    expect_success(&t.link.send_cq, 3, sys::IBV_WC_RDMA_WRITE)?;
    expect_success(&t.link.send_cq, 4, sys::IBV_WC_SEND)?;
    t.expect_in(&[WHOLE])
}

pub fn datagram() -> Result<()> {
    let pd = rig::open()?;
    let here = pd.device.address()?;
    let ah = Ah::new(&pd, here)?;
    let (sender, receiver) = (Socket::new(&pd)?, Socket::new(&pd)?);
    // The wrong Q_Key is dropped, so the receive goes to the datagram after it.
    sender.send(1, &ah, receiver.qp.number(), QKEY + 1)?;
    sender.send(2, &ah, receiver.qp.number(), QKEY)?;
    receiver.expect(2, &sender, here.lid, None)
}

const GID: [u8; 16] = [0xff, 0x12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 3, 4];
const LID: u16 = 0xc0f0;
const ALL_QPS: u32 = 0xff_ffff;

pub fn multicast() -> Result<()> {
    let pd = rig::open()?;
    let lid = pd.device.address()?.lid;
    let gid = Some(GID);
    let ah = Ah::new(&pd, Address { lid: LID, gid })?;
    let (sender, leaver, stayer) = (Socket::new(&pd)?, Socket::new(&pd)?, Socket::new(&pd)?);

    leaver.qp.attach(GID, LID)?;
    stayer.qp.attach(GID, LID)?;
    sender.send(1, &ah, ALL_QPS, QKEY)?;
    leaver.expect(1, &sender, lid, gid)?;
    stayer.expect(1, &sender, lid, gid)?;

    leaver.qp.detach(GID, LID)?;
    sender.send(2, &ah, ALL_QPS, QKEY)?;
    stayer.expect(2, &sender, lid, gid)?;

    stayer.qp.detach(GID, LID)?;
    sender.send(3, &ah, ALL_QPS, QKEY)?;
    std::thread::sleep(QUIET);
    [sender, leaver, stayer]
        .iter()
        .try_for_each(|socket| expect_empty(&socket.recv_cq))
}

pub fn multicast_loopback_blocked() -> Result<()> {
    let pd = rig::open()?;
    let (lid, gid) = (pd.device.address()?.lid, Some(GID));
    let ah = Ah::new(&pd, Address { lid: LID, gid })?;
    let blocked = Socket::with(&pd, sys::IBV_QP_CREATE_BLOCK_SELF_MCAST_LB, |_| ())?;
    let plain = Socket::new(&pd)?;
    let members = [&blocked, &plain];
    members
        .iter()
        .try_for_each(|socket| socket.qp.attach(GID, LID))?;

    // Had the first come back to its sender, that would take it for the second.
    blocked.send(1, &ah, ALL_QPS, QKEY)?;
    plain.expect(1, &blocked, lid, gid)?;
    plain.send(2, &ah, ALL_QPS, QKEY)?;
    members.iter().try_for_each(|socket| {
        socket.expect(2, &plain, lid, gid)?;
        Ok(socket.qp.detach(GID, LID)?)
    })
}

/// Enough groups that some share a hash bucket, left in another order than they were joined in.
pub fn multicast_collisions() -> Result<()> {
    const GROUPS: u64 = 300;
    let gid_of = |group: u64| {
        let scattered = group.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (u128::from_be_bytes(GID) ^ u128::from(scattered)).to_be_bytes()
    };
    let pd = rig::open()?;
    let lid = pd.device.address()?.lid;
    let (sender, member) = (Socket::new(&pd)?, Socket::new(&pd)?);

    (0..GROUPS).try_for_each(|group| member.qp.attach(gid_of(group), LID))?;
    for group in (0..GROUPS).map(|turn| turn * 7 % GROUPS) {
        let gid = Some(gid_of(group));
        let ah = Ah::new(&pd, Address { lid: LID, gid })?;
        sender.send(group, &ah, ALL_QPS, QKEY)?;
        member.expect(group, &sender, lid, gid)?;
        member.qp.detach(gid_of(group), LID)?;
        // Should this one arrive, the next round gets the wrong datagram.
        sender.send(GROUPS, &ah, ALL_QPS, QKEY)?;
    }
    std::thread::sleep(QUIET);
    expect_empty(&member.recv_cq)
}

/// ib_core counts one GID under two LIDs as two attachments, and destroys no QP that has one left.
pub fn multicast_attached_twice() -> Result<()> {
    let pd = rig::open()?;
    let (lid, gid) = (pd.device.address()?.lid, Some(GID));
    let ah = Ah::new(&pd, Address { lid: LID, gid })?;
    let (sender, member) = (Socket::new(&pd)?, Socket::new(&pd)?);

    member.qp.attach(GID, LID)?;
    member.qp.attach(GID, LID + 1)?;
    member.qp.detach(GID, LID + 1)?;
    sender.send(1, &ah, ALL_QPS, QKEY)?;
    member.expect(1, &sender, lid, gid)?;
    Ok(member.qp.detach(GID, LID)?)
}

/// ib_core would refuse to detach the QP once it has left RESET, and so could never destroy it.
pub fn multicast_wrong_lid() -> Result<()> {
    let pd = rig::open()?;
    let qp = Qp::new(&rig::spec(&pd, 1, 1)?, sys::IBV_QPT_UD)?;
    for _ in ["in RESET", "in INIT"] {
        for lid in [0, 1, 0xbfff, 0xffff] {
            let outcome = qp.attach(GID, lid);
            ensure!(outcome == Err(Errno::EINVAL), "LID {lid:#x}: {outcome:?}");
        }
        for lid in [0xc000, 0xfffe] {
            qp.attach(GID, lid)?;
            qp.detach(GID, lid)?;
        }
        qp.advance(&[sys::IBV_QPS_INIT], Qp::settings(pd.device.address()?))?;
    }
    Ok(())
}

pub fn shared_receive_queue() -> Result<()> {
    const DEPTH: u64 = 7;
    const LEN: usize = 100;
    let pd = rig::open()?;
    let srq = Srq::new(&pd, DEPTH as u32)?;
    let spec = QpSpec {
        srq: Some(srq.clone()),
        ..rig::spec(&pd, 8, 8)?
    };
    let links = [Link::with(&spec, 0)?, Link::with(&spec, 0)?];
    let (source, target) = (Mr::new(&pd, LEN)?, Mr::new(&pd, DEPTH as usize * LEN)?);
    let slot = |number: u64| {
        let start = (number % DEPTH) as usize * LEN;
        start..start + LEN
    };

    for number in 0..DEPTH {
        srq.receive(number, &[target.local(slot(number))])?;
    }
    // Several laps, so that every entry is freed and linked in again.
    for number in 0..5 * DEPTH {
        let link = &links[usize::from(number % 3 == 0)];
        source.write(0, &pattern(number, LEN));
        link.requester
            .post(number, Operation::Send, &[source.local(0..LEN)])?;
        expect_success(&spec.send_cq, number, sys::IBV_WC_SEND)?;
        let wc = expect_success(&spec.recv_cq, number, sys::IBV_WC_RECV)?;
        ensure!((wc.qp, wc.len) == (link.responder.number(), LEN), "{wc:?}");
        let data = target.read(slot(number));
        ensure!(data == pattern(number, LEN), "message {number} is corrupt");
        srq.receive(number + DEPTH, &[target.local(slot(number))])?;
    }
    Ok(())
}
