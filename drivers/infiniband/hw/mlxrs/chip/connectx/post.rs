// SPDX-License-Identifier: GPL-2.0

//! Posting work requests to a ConnectX.
//!
//! The adapter reads ahead in a send queue. A request is its own once the owner bit in its first
//! word matches the lap, and each further 64 bytes of it are trusted once their first word is no
//! longer a stamp. Receive queues have no doorbell, only a counter in host memory.

use super::{
    ring_pages,
    ConnectX,
    RECORD_WORDS, //
};
use crate::{
    firmware::Command,
    hardware::Hardware,
    log2,
    mtt::PageList,
    parameters,
    qp::{
        wqe,
        Geometry,
        Posting,
        Queues,
        Request,
        Transport,
        WorkQueue,
        SEND_UNITS, //
    },
    srq::{
        Batch,
        KernelSrq,
        Setup,
        SharedQueues, //
    }, //
};
use hca::{
    command::Opcode,
    connectx::{
        ControlSegment,
        ReceiveRecord,
        SendDoorbell,
        SrqContext,
        SrqLinkSegment,
        PREFETCH_SIZE,
        SEND_DOORBELL,
        STAMP, //
    },
    qp::{
        AddressVector,
        LOG_STRIDE_BASE, //
    },
    wqe::{
        DatagramSegment,
        InlineSegment,
        SendFlags,
        UNIT, //
    }, //
};
use kernel::error::Result;
use rdma::wr::Sge;
use support::{
    barrier::dma_wmb,
    dma::{
        self,
        Unit, //
    }, //
};

const BLOCK_UNITS: usize = PREFETCH_SIZE / UNIT;

/// Marks the blocks of `slot` after the first, up to unit `used`, as holding nothing.
#[inline(always)]
fn stamp(slot: &[Unit], used: usize) {
    let mut unit = BLOCK_UNITS;
    while let Some(first) = slot.get(unit).filter(|_| unit < used) {
        first.words()[0].set(STAMP);
        unit = unit.wrapping_add(BLOCK_UNITS);
    }
}

#[inline(always)]
fn set_receive_counter(record: &dma::Block<RECORD_WORDS>, counter: u16) {
    dma::store(
        record.words(),
        ReceiveRecord::zeroed().with_counter(counter).words(),
    );
}

impl Posting for ConnectX {
    const READS_AHEAD: bool = true;
    const SENDS_PER_DOORBELL: u32 = u32::MAX;
    const RECEIVES_PER_DOORBELL: u32 = u32::MAX;

    fn clear_queues(queues: &Queues<Self>) {
        for counter in 0..queues.send.geometry.slots {
            let slot = queues.send.slot(counter);
            slot.head[0].set(*ControlSegment::zeroed().with_owner(true).words());
            stamp(slot.units, slot.units.len());
        }
        set_receive_counter(&queues.records, 0);
    }

    fn standing_flags(_transport: Transport) -> SendFlags {
        SendFlags::zeroed()
    }

    #[inline(always)]
    fn datagram_segment(to: &AddressVector, qpn: u32, qkey: u32) -> [u32; DatagramSegment::WORDS] {
        wqe::datagram_segment(to, qpn, qkey)
    }

    fn header_segments(
        _queues: &Queues<Self>,
        _counter: u32,
        headers: &[u32],
        add: &mut dyn FnMut(&[u32]),
    ) {
        // Inline data may not cross into the next block, which starts with a header of its own.
        const FIRST_ROOM: usize = (PREFETCH_SIZE - ControlSegment::SIZE - InlineSegment::SIZE) / 4;
        for piece in headers.chunks(FIRST_ROOM) {
            // CAST: A piece has at most `FIRST_ROOM` words.
            let header = InlineSegment::zeroed()
                .with_is_inline(true)
                .with_length(size_of_val(piece) as u16);
            add(header.words());
            add(piece);
        }
    }

    #[inline(always)]
    fn hand_over(
        send: &WorkQueue<SEND_UNITS>,
        counter: u32,
        first: &Unit,
        request: &Request,
        _starts_batch: bool,
    ) {
        let geometry = &send.geometry;
        let [ownership, size, flags @ ..] = *ControlSegment::zeroed()
            .with_owner(counter & geometry.slots != 0)
            .with_big_lso_header(request.big_headers)
            .with_opcode(request.opcode)
            .with_fence(request.fence)
            .with_size(request.size)
            .with_flags(request.flags.with_event(request.flags.signaled()))
            .words();
        first.set_back(flags);
        first.words()[1].set(size);
        dma_wmb();
        first.words()[0].set(ownership);

        // This brings one more slot within the adapter's reach. Its last request has completed.
        let ahead = send.slot(counter.wrapping_sub(geometry.capacity));
        let control = ControlSegment::from_words([0, ahead.head[0].words()[1].get(), 0, 0]);
        stamp(ahead.units, control.size().into());
    }

    #[inline(always)]
    fn ring_send(queues: &Queues<Self>, _counter: u32, _count: u32, _first: &Request) {
        let [doorbell] = *SendDoorbell::zeroed().with_qpn(queues.qpn).words();
        queues
            .firmware
            .doorbells
            .ring32(SEND_DOORBELL, u32::from_be(doorbell));
    }

    #[inline(always)]
    fn put_receive(_receive: &WorkQueue<1>, _counter: u32, slot: &[Unit], sges: &[Sge]) -> usize {
        wqe::scatter(slot, 0, sges)
    }

    #[inline(always)]
    fn ring_receive(queues: &Queues<Self>, counter: u32, count: u32, _first_sges: usize) {
        // CAST: The record has the low 16 bits.
        set_receive_counter(&queues.records, counter.wrapping_add(count) as u16);
    }
}

impl SharedQueues for ConnectX {
    type SrqContext = SrqContext;

    const MIN_SRQ_STRIDE: u32 = 32;
    const ROUNDS_USER_SRQS: bool = true;

    fn srq_context(_hardware: &Hardware<Self>, setup: &Setup<'_, Self>) -> SrqContext {
        SrqContext::zeroed()
            .with_log_size(log2(setup.geometry.slots))
            .with_srqn(setup.srqn)
            .with_log_stride(setup.geometry.log_stride - LOG_STRIDE_BASE)
            .with_xrcd(setup.xrc.map_or(0, |xrc| xrc.domain))
            .with_cqn(setup.xrc.map_or(0, |xrc| xrc.cqn))
            .with_pages(setup.map.pages())
            .with_pd(setup.pd)
            .with_record(setup.doorbells.records[0])
    }

    fn srq_limit(context: &SrqContext) -> u16 {
        context.limit()
    }

    #[inline(always)]
    fn link_slots(header: &Unit, _geometry: &Geometry, next: u32) {
        // CAST: An SRQ has at most 2^15 slots.
        header.words()[0].set(SrqLinkSegment::zeroed().with_next(next as u16).words()[0]);
    }

    #[inline(always)]
    fn ring_srq(srq: &KernelSrq<Self>, batch: &Batch) {
        set_receive_counter(&srq.records, batch.total);
    }

    fn grows_srqs(hardware: &Hardware<Self>) -> bool {
        hardware.about.caps.resize_srq() && parameters::srq_resize.value()
    }

    fn grow_srq(
        hardware: &Hardware<Self>,
        srq: &KernelSrq<Self>,
        geometry: &Geometry,
        list: &PageList,
    ) -> Result {
        let context = SrqContext::zeroed()
            .with_log_size(log2(geometry.slots))
            .with_log_stride(geometry.log_stride - LOG_STRIDE_BASE)
            .with_pages(ring_pages(list));
        hardware
            .firmware
            .send(Command::on(Opcode::RESIZE_SRQ, srq.srqn), &context)?;
        Ok(())
    }
}
