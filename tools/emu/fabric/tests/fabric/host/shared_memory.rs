// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A guest's memory and doorbells, as the driver's `queue` crate wants them.

use std::cell::RefCell;

use hca::{connectx::SendDoorbell, infinihost::TavorSendDoorbell};
use queue::{
    cq::{CqDoorbell, CqFormat},
    cqe::Entries,
    layout::WqLayout,
    memory::{Record, Records, Ring, Slot, Uar},
    wq::{Doorbells, WorkQueue},
};

use super::{
    driver::{Host, UAR},
    objects::{Cq, Qp, Region, Srq},
    queues::{DEPTH, RECEIVE_STRIDE, RQ_START, SEND_STRIDE},
};

#[derive(Clone, Copy)]
pub struct Guest<'a>(pub &'a RefCell<Host>);

/// A ring, or one slot of it.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    guest: Guest<'a>,
    region: Region,
    offset: usize,
    stride: usize,
    count: u32,
}

/// The addresses of a queue's doorbell records.
pub struct GuestRecords<'a>(Guest<'a>, [Option<u64>; 2]);

pub type GuestDoorbells<'a> = Doorbells<Guest<'a>, GuestRecords<'a>>;

impl<'a> Guest<'a> {
    fn work_queue(
        self,
        region: Region,
        offset: usize,
        stride: usize,
        capacity: u32,
    ) -> WorkQueue<Span<'a>> {
        let layout = WqLayout {
            offset: offset as u32,
            slots: DEPTH,
            log_stride: stride.ilog2() as u8,
            capacity,
            max_sge: 3,
        };
        WorkQueue {
            layout,
            ring: Span {
                guest: self,
                region,
                offset,
                stride,
                count: DEPTH,
            },
        }
    }

    fn doorbells(self, number: u32, records: [Option<u64>; 2]) -> GuestDoorbells<'a> {
        Doorbells {
            uar: self,
            records: GuestRecords(self, records),
            number,
        }
    }

    /// The send queue, the receive queue and the doorbells of `qp`.
    pub fn qp(self, qp: &Qp) -> ([WorkQueue<Span<'a>>; 2], GuestDoorbells<'a>) {
        // ConnectX reads 2 KiB ahead, which leaves seven send slots to use.
        let send = self.work_queue(qp.ring, 0, SEND_STRIDE, 7);
        let receive = self.work_queue(qp.ring, RQ_START, RECEIVE_STRIDE, DEPTH);
        let records = [qp.receive_record, qp.send_record].map(|record| Some(record.address));
        ([send, receive], self.doorbells(qp.number, records))
    }

    pub fn srq(self, srq: &Srq) -> (WorkQueue<Span<'a>>, GuestDoorbells<'a>) {
        let queue = self.work_queue(srq.ring, 0, RECEIVE_STRIDE, DEPTH - 1);
        (
            queue,
            self.doorbells(srq.number, [Some(srq.record.address), None]),
        )
    }

    /// A ring of `2^log_size` slots for `cq`.
    pub fn entries(self, cq: &Cq, region: Region, log_size: u8) -> Entries<Span<'a>> {
        Entries(Span {
            guest: self,
            region,
            offset: cq.stride - 32,
            stride: cq.stride,
            count: 1 << log_size,
        })
    }

    pub fn cq_doorbell<F: CqFormat>(self, cq: &Cq) -> CqDoorbell<F, Self, GuestRecords<'a>> {
        let records = GuestRecords(self, [Some(cq.record.address), None]);
        CqDoorbell::new(self, records, cq.number)
    }
}

impl Ring for Span<'_> {
    type Slot<'s>
        = Self
    where
        Self: 's;

    fn count(&self) -> u32 {
        self.count
    }

    fn slot(&self, counter: u32) -> Self {
        Self {
            offset: self.offset + (counter % self.count) as usize * self.stride,
            ..*self
        }
    }
}

impl Slot for Span<'_> {
    fn units(self) -> usize {
        self.stride / 16
    }

    fn read(self, unit: usize, word: usize) -> u32 {
        let address = self.region.address(self.offset + 16 * unit + 4 * word);
        u32::from_ne_bytes(self.guest.0.borrow().peek(address, 4).try_into().unwrap())
    }

    fn write(self, unit: usize, word: usize, value: u32) {
        if unit < self.units() {
            let offset = self.offset + 16 * unit + 4 * word;
            self.guest
                .0
                .borrow()
                .write(&self.region, offset, &value.to_ne_bytes());
        }
    }

    fn write_front(self, unit: usize, words: [u32; 2]) {
        (0..2).for_each(|word| self.write(unit, word, words[word]));
    }

    fn write_back(self, unit: usize, words: [u32; 2]) {
        (0..2).for_each(|word| self.write(unit, 2 + word, words[word]));
    }

    // The adapter runs in this thread, so it sees every access in order.
    fn dma_rmb() {}

    fn dma_wmb() {}

    fn dma_release() {}
}

// The layouts only give the bytes their size.
impl Uar for Guest<'_> {
    fn ring32(&self, offset: usize, doorbell: &[u32; 1]) {
        self.0
            .borrow()
            .ring(UAR, offset, &SendDoorbell::from_words(*doorbell));
    }

    fn ring64(&self, offset: usize, doorbell: &[u32; 2]) {
        self.0
            .borrow()
            .ring(UAR, offset, &TavorSendDoorbell::from_words(*doorbell));
    }
}

impl Records for GuestRecords<'_> {
    fn counter(&self) -> u32 {
        let bytes = self.0 .0.borrow().peek(self.1[0].unwrap(), 4);
        u32::from_ne_bytes(bytes.try_into().unwrap())
    }

    fn write(&self, record: Record, word: usize, value: u32) {
        if let Some(address) = self.1[record as usize] {
            self.0
                 .0
                .borrow()
                .poke(address + 4 * word as u64, &value.to_ne_bytes());
        }
    }

    fn write_both(&self, record: Record, words: [u32; 2]) {
        (0..2).for_each(|word| self.write(record, word, words[word]));
    }
}
