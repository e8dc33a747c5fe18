// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tavor, and Arbel with firmware that behaves like it.
//!
//! It has no doorbell records. It follows a chain of WQEs until a link has no size.

use crate::{
    cq::CqFormat,
    cqe::Entry,
    infinihost::{chain, layout},
    layout::{QpFormat, QpLayout, QpParams, Transport, WqLayout, WqLimits},
    memory::{Records, Ring, Slot, Uar},
    receive::ReceiveFormat,
    segment::{self, HeaderWords, SgList},
    send::{Packet, SendFormat},
    srq::SrqFormat,
    wq::{Batch, Doorbells, WorkQueue},
    wqe::Wqe,
    Result,
};
use hca::{
    infinihost::{
        self as wire, CqCommand, Cqe, Link, ReceiveDoorbell, TavorCqDoorbell, TavorSendDoorbell,
    },
    registers::CQ_DOORBELL,
    wqe::{SendFlags, Syndrome},
};
use ring::Progress;

/// The queue formats of Tavor.
pub enum Tavor {}

impl QpFormat for Tavor {
    fn qp_layout(limits: &WqLimits, params: &QpParams) -> Result<QpLayout> {
        layout::own(limits, params)
    }
}

impl SendFormat for Tavor {
    const READS_AHEAD: bool = false;
    const SENDS_PER_DOORBELL: Option<u32> = None;

    fn reset_sq(_wq: &WorkQueue<impl Ring>, _records: &impl Records) {}

    fn standing_flags(transport: Transport) -> SendFlags {
        chain::standing_flags(transport)
    }

    fn header_segments(packet: &Packet<'_>) -> HeaderWords {
        chain::header_segments(packet)
    }

    #[inline(always)]
    fn hand_over<S: Slot>(
        wq: &WorkQueue<impl Ring>,
        slot: S,
        counter: u32,
        wqe: &Wqe,
        starts_batch: bool,
    ) {
        // The new WQE ends the chain.
        slot.write_front(0, [0; 2]);
        chain::link_send(wq, slot, counter, wqe, starts_batch);
    }

    #[inline(always)]
    fn ring_sq(
        _wq: &WorkQueue<impl Ring>,
        doorbells: &Doorbells<impl Uar, impl Records>,
        batch: &Batch<Wqe>,
    ) {
        let doorbell = TavorSendDoorbell::zeroed()
            .with_address(batch.first.address >> wire::LINK_SHIFT)
            .with_fence(batch.first.fence)
            .with_opcode(batch.first.opcode)
            .with_qpn(doorbells.number)
            .with_size(batch.first.size);
        doorbells.uar.ring64(wire::SEND_DOORBELL, doorbell.words());
    }
}

/// The size in units of a receive WQE with that many data `segments`.
#[inline(always)]
fn receive_size(segments: usize) -> u8 {
    // CAST: A WQE has at most 63 units.
    (segments as u8).wrapping_add(1)
}

/// The second word of a link to a receive WQE of `size` units.
#[inline(always)]
fn link_size(size: u8) -> u32 {
    Link::zeroed().with_doorbell(true).with_size(size).words()[1]
}

#[inline(always)]
fn ring_receives(
    doorbells: &Doorbells<impl Uar, impl Records>,
    address: u32,
    size: u8,
    count: u32,
) {
    let doorbell = ReceiveDoorbell::zeroed()
        .with_address(address)
        .with_size(size)
        .with_queue(doorbells.number)
        // CAST: The largest count, 256, is given as 0.
        .with_count(count as u8);
    doorbells
        .uar
        .ring64(wire::RECEIVE_DOORBELL, doorbell.words());
}

impl ReceiveFormat for Tavor {
    const RECEIVES_PER_DOORBELL: Option<u32> = Some(wire::MAX_RECEIVES_PER_DOORBELL as u32);

    fn reset_rq(wq: &WorkQueue<impl Ring>, _records: &impl Records) {
        for counter in 0..wq.layout.slots {
            wq.slot(counter)
                .write_front(0, chain::receive_link(&wq.layout, counter + 1));
        }
    }

    #[inline(always)]
    fn put_receive<R: Ring>(wq: &WorkQueue<R>, counter: u32, sges: impl SgList) -> usize {
        let (slot, previous) = (wq.slot(counter), wq.slot(counter.wrapping_sub(1)));
        let segments = segment::scatter(slot, 1, sges);
        slot.write(0, 1, link_size(0));
        R::Slot::dma_wmb();
        previous.write(0, 1, link_size(receive_size(segments)));
        segments
    }

    #[inline(always)]
    fn ring_rq(
        wq: &WorkQueue<impl Ring>,
        doorbells: &Doorbells<impl Uar, impl Records>,
        batch: &Batch<usize>,
    ) {
        let address = chain::link_address(&wq.layout, batch.start);
        ring_receives(doorbells, address, receive_size(batch.first), batch.count);
    }
}

impl SrqFormat for Tavor {
    const MIN_SRQ_STRIDE: u32 = chain::MIN_STRIDE;
    const ROUNDS_SRQS: bool = false;
    const CHAINS_SRQ_WQES: bool = true;

    #[inline(always)]
    fn link(slot: impl Slot, layout: &WqLayout, next: u32) {
        slot.write(0, 0, chain::receive_link(layout, next)[0]);
    }

    #[inline(always)]
    fn chain<S: Slot>(slot: S, previous: S) {
        slot.write(0, 1, 0);
        S::dma_wmb();
        previous.write(0, 1, link_size(0));
    }

    #[inline(always)]
    fn ring_srq(
        doorbells: &Doorbells<impl Uar, impl Records>,
        address: u32,
        count: u32,
        _total: u16,
    ) {
        ring_receives(doorbells, address >> wire::LINK_SHIFT, 0, count);
    }
}

impl CqFormat for Tavor {
    type Protocol = ring::Tavor;
    type Cqe = Cqe;

    const HAS_ARM_SEQUENCE: bool = false;
    const VERIFIES_CHECKSUMS: bool = false;

    /// The whole doorbell that arms the CQ for the next completion.
    fn doorbell_template(cqn: u32) -> [u32; 2] {
        let arm = TavorCqDoorbell::zeroed().with_command(CqCommand::ARM_NEXT);
        *arm.with_cqn(cqn).with_parameter(u32::MAX).words()
    }

    #[inline(always)]
    fn report(uar: &impl Uar, _records: &impl Records, template: [u32; 2], progress: Progress) {
        let doorbell = TavorCqDoorbell::from_words(template)
            .with_command(CqCommand::ADVANCE)
            .with_parameter(progress.freed.wrapping_sub(1));
        uar.ring64(CQ_DOORBELL, doorbell.words());
    }

    #[inline(always)]
    fn arm(
        uar: &impl Uar,
        _records: &impl Records,
        template: [u32; 2],
        _sequence: u8,
        solicited_only: bool,
    ) {
        let mut doorbell = TavorCqDoorbell::from_words(template);
        if solicited_only {
            doorbell = doorbell.with_command(CqCommand::ARM_SOLICITED);
        }
        uar.ring64(CQ_DOORBELL, doorbell.words());
    }

    /// An error CQE also flushes the rest of its doorbell's chain, and the chains of as many further
    /// doorbells as it counts.
    fn next_in_chain(error: &Entry, wq: &WorkQueue<impl Ring>, counter: u32) -> Option<Entry> {
        let cqe = Cqe::from_words(*error);
        let link = Link::from_words([0, wq.slot(counter).read(0, 1)]);
        if link.size() == 0 {
            return None;
        }
        let flushed = cqe
            .with_doorbell_count(cqe.doorbell_count().checked_sub(link.doorbell().into())?)
            .with_syndrome(Syndrome::FLUSHED)
            .with_wqe(wq.layout.address(counter.wrapping_add(1)));
        Some(*flushed.words())
    }
}
