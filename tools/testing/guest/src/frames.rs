// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Fixtures for raw packet QPs. Frames leave by the second port, and cross the switch to the first.

use std::cell::Cell;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{bail, ensure, Context, Result};
use etherparse::PacketBuilder;

use crate::pattern::pattern;
use crate::rig::{self, expect_success, OTHER_PORT, QUIET};
use crate::verbs::{sys, Completion, Cq, Mr, Operation, Pd, Qp, QpAttr, QpSpec, Sge, Spec, PORT};

pub type Mac = [u8; 6];

/// The source of the cases' frames, by which they are told from what the interfaces send.
pub const SENDER: Mac = [2, 0, 0, 0, 0, 0x51];
pub const RECEIVER: Mac = [2, 0, 0, 0, 0, 0x52];
pub const STRANGER: Mac = [2, 0, 0, 0, 0, 0x53];
pub const GROUP: Mac = [3, 0, 0, 0, 0, 0x54];
/// The type that IEEE 802 keeps for experiments.
pub const EXPERIMENT: u16 = 0x88b5;

const BUFFER: usize = 2048;
pub const DEPTH: u32 = 16;

/// A frame of `len` bytes that is not IP.
pub fn frame(to: Mac, len: usize) -> Vec<u8> {
    let header = [&to[..], &SENDER, &EXPERIMENT.to_be_bytes()].concat();
    [&header[..], &pattern(len as u64, len - header.len())].concat()
}

pub fn tagged(tag: u16, mut frame: Vec<u8>) -> Vec<u8> {
    frame.splice(12..12, [[0x81, 0], tag.to_be_bytes()].concat());
    frame
}

#[derive(Clone, Copy)]
pub enum Protocol {
    Tcp,
    Udp,
}

/// A packet for [`RECEIVER`] with right checksums, which needs no padding.
pub fn packet(protocol: Protocol, from: &str, to: &str) -> Result<Vec<u8>> {
    let link = PacketBuilder::ethernet2(SENDER, RECEIVER);
    let (from, to): (SocketAddr, SocketAddr) = (from.parse()?, to.parse()?);
    let ip = match (from, to) {
        (SocketAddr::V4(a), SocketAddr::V4(b)) => link.ipv4(a.ip().octets(), b.ip().octets(), 64),
        (SocketAddr::V6(a), SocketAddr::V6(b)) => link.ipv6(a.ip().octets(), b.ip().octets(), 64),
        _ => bail!("{from} and {to} differ in their IP version"),
    };
    let (mut frame, data) = (Vec::new(), pattern(from.port().into(), 51));
    match protocol {
        Protocol::Tcp => ip
            .tcp(from.port(), to.port(), 1, 512)
            .write(&mut frame, &data)?,
        Protocol::Udp => ip.udp(from.port(), to.port()).write(&mut frame, &data)?,
    }
    Ok(frame)
}

/// Matches the frames for `dst_mac`.
pub fn to(dst_mac: Mac) -> Spec {
    Spec::Ethernet(sys::ibv_flow_eth_filter {
        dst_mac,
        ..Default::default()
    })
}

/// Moves a raw packet QP from RESET through `states`.
pub fn start(qp: &Qp, port_num: u8, states: &[sys::ibv_qp_state]) -> crate::verbs::Result<()> {
    let attr = QpAttr {
        port_num,
        ..Default::default()
    };
    qp.advance(states, attr)
}

type Post = Box<dyn Fn(u64, Sge) -> crate::verbs::Result<()>>;

/// The buffers of a receive queue of any kind, which it keeps posted.
pub struct Inbox {
    post: Post,
    pub cq: Arc<Cq>,
    buffers: Mr,
    depth: u64,
    taken: Cell<u64>,
}

impl Inbox {
    pub fn new(pd: &Arc<Pd>, cq: &Arc<Cq>, depth: u32, post: Post) -> Result<Self> {
        let inbox = Self {
            post,
            cq: cq.clone(),
            buffers: Mr::new(pd, depth as usize * BUFFER)?,
            depth: depth.into(),
            taken: Cell::new(0),
        };
        (0..inbox.depth).try_for_each(|id| inbox.post(id))?;
        Ok(inbox)
    }

    fn start_of(&self, id: u64) -> usize {
        (id % self.depth) as usize * BUFFER
    }

    fn post(&self, id: u64) -> Result<()> {
        let start = self.start_of(id);
        Ok((self.post)(id, self.buffers.local(start..start + BUFFER))?)
    }

    /// The next of the cases' frames, if one has come.
    fn poll(&self) -> Result<Option<(Completion, Vec<u8>)>> {
        while let [wc] = self.cq.poll(1)?[..] {
            let id = self.taken.replace(self.taken.get() + 1);
            let is_next =
                (wc.wr_id, wc.status, wc.opcode) == (id, sys::IBV_WC_SUCCESS, sys::IBV_WC_RECV);
            ensure!(is_next, "expected receive {id}, got {wc:?}");
            let frame = self
                .buffers
                .read(self.start_of(id)..self.start_of(id) + wc.len);
            self.post(id + self.depth)?;
            if frame.get(6..11) == SENDER.get(..5) {
                return Ok(Some((wc, frame)));
            }
        }
        Ok(None)
    }

    pub fn take(&self) -> Result<(Completion, Vec<u8>)> {
        let mut found = None;
        rig::await_until("a frame", || {
            found = self.poll()?;
            Ok(found.is_some())
        })?;
        found.context("no frame")
    }

    pub fn expect(&self, frame: &[u8]) -> Result<Completion> {
        let (wc, found) = self.take()?;
        ensure!(found == frame, "expected {frame:02x?}, got {found:02x?}");
        Ok(wc)
    }

    /// Checks that the queue flushes every buffer.
    pub fn expect_flush(&self) -> Result<()> {
        let mut ids = self.taken.get()..self.taken.get() + self.depth;
        ids.try_for_each(|id| rig::expect(&self.cq, id, sys::IBV_WC_WR_FLUSH_ERR).map(drop))
    }
}

/// Checks that no more frames come to any of `inboxes`.
pub fn expect_no_more(inboxes: &[&Inbox]) -> Result<()> {
    std::thread::sleep(QUIET);
    for (index, inbox) in inboxes.iter().enumerate() {
        let stray = inbox.poll()?;
        ensure!(stray.is_none(), "queue {index} also got {stray:02x?}");
    }
    Ok(())
}

/// A raw packet QP that is ready to send and to receive.
pub struct Endpoint {
    pub inbox: Inbox,
    pub qp: Arc<Qp>,
    pub send_cq: Arc<Cq>,
    outbox: Mr,
}

impl Endpoint {
    pub const MAX_INLINE: usize = 200;

    pub fn receiver(pd: &Arc<Pd>) -> Result<Self> {
        Self::new(&rig::spec(pd, DEPTH, DEPTH)?, PORT, 0)
    }

    pub fn sender(pd: &Arc<Pd>) -> Result<Self> {
        Self::new(&rig::spec(pd, DEPTH, DEPTH)?, OTHER_PORT, 0)
    }

    pub fn new(spec: &QpSpec, port: u8, flags: sys::ibv_qp_create_flags) -> Result<Self> {
        let cap = sys::ibv_qp_cap {
            max_inline_data: Self::MAX_INLINE as u32,
            max_recv_sge: 1,
            ..spec.sizes()
        };
        let qp = Arc::new(Qp::with(spec, sys::IBV_QPT_RAW_PACKET, cap, flags)?);
        start(&qp, port, &Qp::START)?;
        let (own, srq) = (qp.clone(), spec.srq.clone());
        let post = move |id, sge| match &srq {
            Some(srq) => srq.receive(id, &[sge]),
            None => own.receive(id, &[sge]),
        };
        Ok(Self {
            inbox: Inbox::new(&spec.pd, &spec.recv_cq, spec.depth, Box::new(post))?,
            qp,
            send_cq: spec.send_cq.clone(),
            outbox: Mr::new(&spec.pd, BUFFER)?,
        })
    }

    pub fn send(&self, frame: &[u8]) -> Result<()> {
        self.send_as(Operation::Send, frame)
    }

    /// The header and the payload are entries of their own.
    pub fn send_as(&self, operation: Operation<'_>, frame: &[u8]) -> Result<()> {
        self.outbox.write(0, frame);
        let sges = [0..14, 14..frame.len()].map(|part| self.outbox.local(part));
        self.qp.post(1, operation, &sges)?;
        expect_success(&self.send_cq, 1, sys::IBV_WC_SEND).map(drop)
    }

    pub fn send_inline(&self, frame: &[u8]) -> Result<()> {
        self.qp.post_inline(2, Operation::Send, frame)?;
        expect_success(&self.send_cq, 2, sys::IBV_WC_SEND).map(drop)
    }

    /// Sends `frame`, and expects it at `inbox`.
    pub fn pass(&self, frame: &[u8], inbox: &Inbox) -> Result<Completion> {
        self.send(frame)?;
        inbox.expect(frame)
    }
}

pub fn with_fcs(mut frame: Vec<u8>) -> Vec<u8> {
    let fcs = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC).checksum(&frame);
    frame.extend(fcs.to_le_bytes());
    frame
}
