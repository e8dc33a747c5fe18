// SPDX-License-Identifier: GPL-2.0

//! The send queue through which a receive ring sends frames back for XDP.
//!
//! It raises no interrupts. The receive ring's poll frees what has been sent.

use super::context::Context;
use kernel::prelude::*;
use mlxrs_core::ethernet::{
    cq::Cq,
    qp::{
        Role,
        SendQp, //
    }, //
};
use net::{
    xdp::Frame,
    Waker, //
};
use queue::ethernet::{
    cq::Fault,
    send::{
        Offloads,
        MIN_FRAME,
        SPARE_BLOCKS, //
    }, //
};

/// The fields are in the order of teardown.
pub(super) struct Forwarder {
    qp: SendQp,
    cq: Cq,
    /// The frame of each block. A WQE has one block and one CQE, so the CQ's counter is the tail.
    frames: KVVec<Option<Frame>>,
    head: u32,
    /// The head at the last doorbell.
    announced: u32,
}

impl Forwarder {
    #[inline(never)]
    pub(super) fn new(context: &Context<'_>, index: usize, waker: Waker) -> Result<KBox<Self>> {
        let blocks = context.config.ring_sizes.tx;
        let mut frames = KVVec::with_capacity(blocks as usize, GFP_KERNEL | __GFP_NOWARN)?;
        for _ in 0..blocks {
            frames.push_within_capacity(None)?;
        }
        let cq = context.cq(index, blocks, false, waker)?;
        let (qp, _) = SendQp::new(context.qpns, (Role::Forward, index), blocks, &cq)?;
        let forwarder = Self {
            qp,
            cq,
            frames,
            head: 0,
            announced: 0,
        };
        Ok(KBox::new(forwarder, GFP_KERNEL)?)
    }

    /// Posts `frame`. Returns `false` if there is no room, or the adapter would not take it.
    #[inline(always)]
    pub(super) fn send(&mut self, frame: Frame) -> bool {
        let (used, segment) = (self.head.wrapping_sub(self.cq.counter()), frame.segment());
        let blocks = self.qp.ring.count();
        let has_room = used.wrapping_add(SPARE_BLOCKS.into()) < blocks;
        let place = self
            .frames
            .get_mut((self.head & blocks.wrapping_sub(1)) as usize);
        let Some(place) = place.filter(|_| has_room && segment.1 >= MIN_FRAME) else {
            return false;
        };
        *place = Some(frame);
        let ring = &self.qp.ring;
        ring.post(ring.build_simple(self.head, segment), Offloads::default());
        self.head = self.head.wrapping_add(1);
        true
    }

    /// Tells the adapter of what has been posted.
    #[inline(always)]
    pub(super) fn flush(&mut self) {
        if core::mem::replace(&mut self.announced, self.head) != self.head {
            self.qp.doorbell.ring();
        }
    }

    #[inline(always)]
    pub(super) fn is_idle(&self) -> bool {
        self.head == self.cq.counter()
    }

    /// Frees the frames that have been sent, and calls `bad_cqe` for each that has not.
    #[inline(never)]
    pub(super) fn reap(&mut self, bad_cqe: impl Fn(Fault)) {
        let (start, mask) = (self.cq.counter(), self.qp.ring.count().wrapping_sub(1));
        let mut tail = start;
        while let Some(cqe) = self.cq.get(tail).filter(|_| tail != self.head) {
            let (wqe, outcome) = (cqe.wqe(), cqe.check(true));
            if (wqe ^ tail) & mask != 0 || outcome == Err(Fault::Garbled) {
                // The adapter may still have the frames, so they stay until the ring is replaced.
                bad_cqe(Fault::Garbled);
                break;
            }
            outcome.unwrap_or_else(&bad_cqe);
            if let Some(frame) = self.frames.get_mut((tail & mask) as usize) {
                *frame = None;
            }
            tail = tail.wrapping_add(1);
        }
        self.cq.report(tail);
        self.qp.ring.stamp(start, tail);
    }
}
