// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reading the CQEs of frames.

use super::send::Tag;
use crate::{
    cq::CqFormat,
    cqe,
    memory::{Records, Ring, Slot, Uar},
    ConnectX,
};
use core::cell::Cell;
use hca::{
    connectx::{Cqe, CqeOpcode},
    wqe::Syndrome,
};
use ring::{Progress, Protocol};

/// The reading side of a CQ.
pub struct Cq<R, U, D> {
    ring: R,
    counter: Cell<u32>,
    uar: U,
    records: D,
    template: [u32; 2],
}

impl<R: Ring, U: Uar, D: Records> Cq<R, U, D> {
    /// Starts reading CQ `cqn`.
    pub fn new(ring: R, uar: U, records: D, cqn: u32) -> Self {
        Self {
            ring,
            counter: Cell::new(0),
            uar,
            records,
            template: ConnectX::doorbell_template(cqn),
        }
    }

    /// How many CQEs have been taken.
    #[inline(always)]
    pub fn counter(&self) -> u32 {
        self.counter.get()
    }

    /// The CQE at `counter`, if the adapter has written it. It stays valid until it is reported.
    #[inline(always)]
    pub fn get(&self, counter: u32) -> Option<Completion<R::Slot<'_>>> {
        let slot = self.ring.slot(counter);
        let last = slot.read(1, 3);
        let [.., tag] = last.to_ne_bytes();
        let is_ready = ring::ConnectX::is_ready(tag, counter, self.ring.count());
        R::Slot::dma_rmb();
        is_ready.then_some(Completion { slot, last })
    }

    /// The CQE at `counter`, if the adapter has written it and it tells of a success.
    ///
    /// That takes one comparison: with the owner and the direction cleared if they are right, the
    /// tag is an opcode, and those of successes lie below that of an error.
    #[inline(always)]
    fn success(&self, counter: u32, is_send: bool) -> Option<Completion<R::Slot<'_>>> {
        let slot = self.ring.slot(counter);
        let last = slot.read(1, 3);
        let fields = |owner, is_send, opcode| {
            let cqe = Cqe::zeroed().with_owner(owner).with_is_send(is_send);
            let [.., last] = *cqe.with_opcode(opcode).words();
            last
        };
        let expected = fields(counter & self.ring.count() != 0, is_send, CqeOpcode(0));
        let difference = (last ^ expected) & fields(true, true, CqeOpcode(u8::MAX));
        R::Slot::dma_rmb();
        (difference < fields(false, false, CqeOpcode::ERROR)).then_some(Completion { slot, last })
    }

    /// The CQE at `counter`, if it is there and says that a frame was sent.
    #[inline(always)]
    pub fn sent(&self, counter: u32) -> Option<Completion<R::Slot<'_>>> {
        self.success(counter, true)
    }

    /// The frame at `counter`, if its CQE is there and says that it is whole.
    #[inline(always)]
    pub fn received(&self, counter: u32) -> Option<Frame<R::Slot<'_>>> {
        let cqe = self.success(counter, false)?;
        let status = cqe.read(0b11 << 4);
        (!status.bad_fcs()).then_some(Frame { cqe, status })
    }

    /// How many CQEs are waiting, up to `most`.
    pub fn waiting(&self, most: u32) -> u32 {
        let is_missing = |&ahead: &u32| self.get(self.counter().wrapping_add(ahead)).is_none();
        (0..most).find(is_missing).unwrap_or(most)
    }

    /// Takes the CQEs before `counter`, and gives their slots back to the adapter.
    #[inline(always)]
    pub fn report(&self, counter: u32) {
        let freed = counter.wrapping_sub(self.counter.replace(counter));
        R::Slot::dma_release();
        let progress = Progress { counter, freed };
        ConnectX::report(&self.uar, &self.records, self.template, progress);
    }

    /// Asks for an event. `sequence` is one more than the completion events so far.
    #[inline(always)]
    pub fn arm(&self, sequence: u8) {
        ConnectX::arm(&self.uar, &self.records, self.template, sequence, false);
    }
}

/// Why a CQE does not stand for a frame that was sent or received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The WQE has failed, which stops its QP for good.
    Failed(Syndrome),
    /// The frame was damaged on the wire.
    BadFcs,
    /// The CQE is of the other direction than its queue.
    Garbled,
}

/// A CQE. Each word is only read if it is asked for.
#[derive(Clone, Copy)]
pub struct Completion<S> {
    slot: S,
    /// The last word, which has been read already.
    last: u32,
}

impl<S: Slot> Completion<S> {
    #[inline(always)]
    fn read(&self, words: u8) -> Cqe {
        let [a, b, c, d, e, f, g, _] = cqe::read(self.slot, words);
        Cqe::from_words([a, b, c, d, e, f, g, self.last])
    }

    /// What is wrong with it, if it is from a send queue or else from a receive queue.
    pub fn check(&self, is_send: bool) -> Result<(), Fault> {
        let cqe = self.read(0b101 << 4);
        match cqe.opcode() {
            CqeOpcode::ERROR => Err(Fault::Failed(cqe.syndrome())),
            CqeOpcode(code) if code > CqeOpcode::ERROR.0 || cqe.is_send() != is_send => {
                Err(Fault::Garbled)
            }
            _ if !is_send && cqe.bad_fcs() => Err(Fault::BadFcs),
            _ => Ok(()),
        }
    }

    /// The low bits of the counter of a send's WQE.
    #[inline(always)]
    pub fn wqe(&self) -> u32 {
        self.read(1 << 6).wqe_index().into()
    }

    /// The low bits of the clock, in a CQ with timestamps.
    #[inline(always)]
    pub fn timestamp(&self) -> u64 {
        self.read(1 << 3).timestamp()
    }
}

/// What the adapter says of a frame that it has received.
pub struct Frame<S> {
    /// Its CQE.
    pub cqe: Completion<S>,
    /// The words with the flags and the length.
    status: Cqe,
}

impl<S: Slot> Frame<S> {
    /// Its length in bytes. Nothing has checked that.
    #[inline(always)]
    pub fn length(&self) -> u32 {
        self.status.length()
    }

    /// Whether it holds IPv4, and whether IPv6.
    pub fn networks(&self) -> (bool, bool) {
        (
            self.status.ipv4() | self.status.ipv4_fragment(),
            self.status.ipv6(),
        )
    }

    /// Whether it holds TCP, and whether UDP.
    #[inline(always)]
    pub fn transports(&self) -> (bool, bool) {
        (self.status.tcp(), self.status.udp())
    }

    /// Whether it holds either, and all its checksums are right.
    #[inline(always)]
    pub fn is_verified(&self) -> bool {
        let (tcp, udp) = self.transports();
        (tcp | udp) && self.status.ip_ok() && self.cqe.read(1 << 6).checksum() == u16::MAX
    }

    /// The hash that has chosen its queue.
    #[inline(always)]
    pub fn hash(&self) -> u32 {
        self.cqe.read(1 << 1).rss_hash()
    }

    /// The tag that it came with. Timestamps take the tag's place.
    #[inline(always)]
    pub fn tag(&self) -> Option<Tag> {
        let flags = self.cqe.read(1);
        (flags.has_cvlan() | flags.has_svlan()).then(|| Tag {
            is_service: !flags.has_cvlan(),
            control: self.cqe.read(1 << 3).vlan_tag(),
        })
    }
}
