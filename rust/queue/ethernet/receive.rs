// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The WQEs that receive frames.
//!
//! Each is written once. From then on only the addresses of its buffers change.

use crate::memory::{Record, Records, Ring, Slot};
use hca::{
    connectx::ReceiveRecord,
    wqe::{DataSegment, END_OF_LIST_KEY},
};

/// The most buffers in a WQE.
pub const MAX_BUFFERS: u32 = 4;

/// The ring of a receive queue, with its doorbell record.
pub struct ReceiveRing<R, D> {
    ring: R,
    record: D,
}

impl<R: Ring, D: Records> ReceiveRing<R, D> {
    /// Takes a ring in which nothing is posted.
    pub fn new(ring: R, record: D) -> Self {
        Self { ring, record }
    }

    /// The number of WQEs.
    #[inline(always)]
    pub fn count(&self) -> u32 {
        self.ring.count()
    }

    /// Writes the WQE at `counter`, with a buffer of `length` bytes at each of `addresses`.
    pub fn write(&self, counter: u32, key: u32, length: u32, addresses: impl Iterator<Item = u64>) {
        let buffer = DataSegment::zeroed().with_key(key).with_length(length);
        let padding = DataSegment::zeroed().with_key(END_OF_LIST_KEY);
        let segments = addresses
            .map(|address| buffer.with_address(address))
            .chain(core::iter::repeat(padding));
        let slot = self.ring.slot(counter);
        for (unit, segment) in (0..slot.units()).zip(segments) {
            slot.write_unit(unit, *segment.words());
        }
    }

    /// Replaces buffer `place` of the completed WQE at `counter`.
    #[inline(always)]
    pub fn replace(&self, counter: u32, place: u32, address: u64) {
        let [.., high, low] = *DataSegment::zeroed().with_address(address).words();
        self.ring
            .slot(counter)
            .write_back(place as usize, [high, low]);
    }

    /// Gives the adapter every WQE, when `completed` have been completed so far.
    ///
    /// Their CQEs must have been reported, or the CQ could overrun.
    #[inline(always)]
    pub fn post_all(&self, completed: u32) {
        // CAST: The record has the counter's low bits.
        let posted = completed.wrapping_add(self.ring.count()) as u16;
        let [word] = *ReceiveRecord::zeroed().with_counter(posted).words();
        R::Slot::dma_wmb();
        self.record.write(Record::Counter, 0, word);
    }
}
