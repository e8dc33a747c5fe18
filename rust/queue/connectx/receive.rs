// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The receive queues and SRQs of a ConnectX. They have no doorbell, only a doorbell record.

use super::ConnectX;
use crate::{
    layout::WqLayout,
    memory::{Record, Records, Ring, Slot, Uar},
    receive::ReceiveFormat,
    segment::{self, SgList},
    srq::SrqFormat,
    wq::{Batch, Doorbells, WorkQueue},
};
use hca::connectx::{ReceiveRecord, SrqLinkSegment};

#[inline(always)]
fn set_counter(records: &impl Records, counter: u16) {
    let [word] = *ReceiveRecord::zeroed().with_counter(counter).words();
    records.write(Record::Counter, 0, word);
}

impl ReceiveFormat for ConnectX {
    const RECEIVES_PER_DOORBELL: Option<u32> = None;

    fn reset_rq(_wq: &WorkQueue<impl Ring>, records: &impl Records) {
        set_counter(records, 0);
    }

    #[inline(always)]
    fn put_receive<R: Ring>(wq: &WorkQueue<R>, counter: u32, sges: impl SgList) -> usize {
        segment::scatter(wq.slot(counter), 0, sges)
    }

    #[inline(always)]
    fn ring_rq(
        _wq: &WorkQueue<impl Ring>,
        doorbells: &Doorbells<impl Uar, impl Records>,
        batch: &Batch<usize>,
    ) {
        // CAST: The record has the low 16 bits.
        set_counter(&doorbells.records, batch.end() as u16);
    }
}

impl SrqFormat for ConnectX {
    const MIN_SRQ_STRIDE: u32 = 32;
    const ROUNDS_SRQS: bool = true;

    #[inline(always)]
    fn link(slot: impl Slot, _layout: &WqLayout, next: u32) {
        // CAST: An SRQ has at most 2^15 slots.
        slot.write(
            0,
            0,
            SrqLinkSegment::zeroed().with_next(next as u16).words()[0],
        );
    }

    #[inline(always)]
    fn ring_srq(
        doorbells: &Doorbells<impl Uar, impl Records>,
        _address: u32,
        _count: u32,
        total: u16,
    ) {
        set_counter(&doorbells.records, total);
    }
}
