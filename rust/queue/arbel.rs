// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The mem-free InfiniHost chips: Arbel in its native mode, and Sinai.
//!
//! Each queue has counters in doorbell records, and the adapter takes as many WQEs as they say.

use crate::{
    cq::CqFormat,
    infinihost::{chain, layout},
    layout::{QpFormat, QpLayout, QpParams, Transport, WqLayout, WqLimits},
    memory::{Record, Records, Ring, Slot, Uar},
    receive::ReceiveFormat,
    segment::{self, HeaderWords, SgList},
    send::{Packet, SendFormat},
    srq::SrqFormat,
    wq::{Batch, Doorbells, WorkQueue},
    wqe::Wqe,
    Result,
};
use hca::{
    infinihost::{self as wire, ArbelCqDoorbell, ArbelSendDoorbell, ArmCommand, Link, RecordKind},
    registers::CQ_DOORBELL,
    wqe::SendFlags,
};
use ring::Progress;

/// The queue formats of Arbel.
pub enum Arbel {}

/// The records of work queues hold these bits of a counter.
const COUNTER_MASK: u32 = 0xffff;

#[inline(always)]
fn set_counter(records: &impl Records, record: Record, counter: u32) {
    records.write(record, 0, counter.to_be());
}

/// Links each slot of `wq` to the next, for WQEs of `size` units.
fn link_in_order(wq: &WorkQueue<impl Ring>, size: u8) {
    for counter in 0..wq.layout.slots {
        let next = chain::link_address(&wq.layout, counter + 1);
        wq.slot(counter).write_front(
            0,
            *Link::zeroed().with_address(next).with_size(size).words(),
        );
    }
}

impl QpFormat for Arbel {
    fn qp_layout(limits: &WqLimits, params: &QpParams) -> Result<QpLayout> {
        layout::own(limits, params)
    }
}

impl SendFormat for Arbel {
    const READS_AHEAD: bool = false;
    const SENDS_PER_DOORBELL: Option<u32> = Some(wire::MAX_SENDS_PER_DOORBELL as u32);

    fn reset_sq(wq: &WorkQueue<impl Ring>, records: &impl Records) {
        link_in_order(wq, 0);
        set_counter(records, Record::Doorbell, 0);
    }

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
        _starts_batch: bool,
    ) {
        chain::link_send(wq, slot, counter, wqe, true);
    }

    #[inline(always)]
    fn ring_sq(
        _wq: &WorkQueue<impl Ring>,
        doorbells: &Doorbells<impl Uar, impl Records>,
        batch: &Batch<Wqe>,
    ) {
        set_counter(
            &doorbells.records,
            Record::Doorbell,
            batch.end() & COUNTER_MASK,
        );
        // CAST: The count is at most `SENDS_PER_DOORBELL`, and the doorbell has 16 bits of counter.
        let doorbell = ArbelSendDoorbell::zeroed()
            .with_count(batch.count as u8)
            .with_counter(batch.start as u16)
            .with_fence(batch.first.fence)
            .with_opcode(batch.first.opcode)
            .with_qpn(doorbells.number)
            .with_size(batch.first.size);
        doorbells.uar.ring64(wire::SEND_DOORBELL, doorbell.words());
    }
}

impl ReceiveFormat for Arbel {
    const RECEIVES_PER_DOORBELL: Option<u32> = None;

    fn reset_rq(wq: &WorkQueue<impl Ring>, records: &impl Records) {
        // A receive WQE always has the full size, and its list ends early at a special key.
        // CAST: A WQE has at most 63 units.
        link_in_order(wq, 1 + wq.layout.max_sge as u8);
        set_counter(records, Record::Counter, 0);
    }

    #[inline(always)]
    fn put_receive<R: Ring>(wq: &WorkQueue<R>, counter: u32, sges: impl SgList) -> usize {
        segment::scatter(wq.slot(counter), 1, sges)
    }

    #[inline(always)]
    fn ring_rq(
        _wq: &WorkQueue<impl Ring>,
        doorbells: &Doorbells<impl Uar, impl Records>,
        batch: &Batch<usize>,
    ) {
        set_counter(
            &doorbells.records,
            Record::Counter,
            batch.end() & COUNTER_MASK,
        );
    }
}

impl SrqFormat for Arbel {
    const MIN_SRQ_STRIDE: u32 = chain::MIN_STRIDE;
    const ROUNDS_SRQS: bool = true;

    #[inline(always)]
    fn link(slot: impl Slot, layout: &WqLayout, next: u32) {
        slot.write(0, 0, chain::receive_link(layout, next)[0]);
    }

    #[inline(always)]
    fn ring_srq(
        doorbells: &Doorbells<impl Uar, impl Records>,
        _address: u32,
        _count: u32,
        total: u16,
    ) {
        set_counter(&doorbells.records, Record::Counter, total.into());
    }
}

impl CqFormat for Arbel {
    type Protocol = ring::Arbel;
    type Cqe = wire::Cqe;

    const HAS_ARM_SEQUENCE: bool = true;
    const VERIFIES_CHECKSUMS: bool = true;

    /// The first word of the doorbell, and the second word of the record that repeats it.
    fn doorbell_template(cqn: u32) -> [u32; 2] {
        let record = wire::Record::zeroed()
            .with_queue(cqn)
            .with_kind(RecordKind::CQ_ARM);
        [
            ArbelCqDoorbell::zeroed().with_cqn(cqn).words()[0],
            record.words()[1],
        ]
    }

    #[inline(always)]
    fn report(_uar: &impl Uar, records: &impl Records, _template: [u32; 2], progress: Progress) {
        set_counter(records, Record::Counter, progress.counter);
    }

    #[inline(always)]
    fn arm(
        uar: &impl Uar,
        records: &impl Records,
        template: [u32; 2],
        sequence: u8,
        solicited_only: bool,
    ) {
        let command = if solicited_only {
            ArmCommand::SOLICITED
        } else {
            ArmCommand::NEXT
        };
        let record = wire::Record::zeroed()
            .with_arm_sequence(sequence)
            .with_arm_command(command);
        let doorbell = ArbelCqDoorbell::zeroed()
            .with_sequence(sequence)
            .with_command(command);
        let counter = records.counter();
        // The record lets the adapter recover a doorbell that it had to drop.
        records.write_both(Record::Doorbell, [counter, template[1] | record.words()[1]]);
        uar.ring64(CQ_DOORBELL, &[template[0] | doorbell.words()[0], counter]);
    }
}
