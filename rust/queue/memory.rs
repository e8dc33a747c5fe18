// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The memory and registers that a queue shares with the adapter.
//!
//! Each access must reach memory, once and in program order. An access that is out of range is
//! dropped or reads as zero.

/// The memory of one WQE, CQE or EQE.
pub trait Slot: Copy {
    /// The slot's length in units.
    fn units(self) -> usize;

    /// The bytes from the ring's first slot to this one, if they were worked out to find it.
    ///
    /// That saves five instructions in each send on InfiniHost.
    #[inline(always)]
    fn offset(self) -> Option<u32> {
        None
    }

    /// Reads one of the four words of a unit.
    fn read(self, unit: usize, word: usize) -> u32;

    /// Writes one of the four words of a unit.
    fn write(self, unit: usize, word: usize, value: u32);

    /// Writes the first two words of a unit.
    fn write_front(self, unit: usize, words: [u32; 2]);

    /// Writes the last two words of a unit.
    fn write_back(self, unit: usize, words: [u32; 2]);

    /// Writes a whole unit.
    #[inline(always)]
    fn write_unit(self, unit: usize, [a, b, c, d]: [u32; 4]) {
        self.write_back(unit, [c, d]);
        self.write_front(unit, [a, b]);
    }

    /// Orders earlier reads of shared memory before later reads.
    fn dma_rmb();

    /// Orders earlier writes to shared memory before later writes.
    fn dma_wmb();

    /// Orders earlier reads and writes of shared memory before later writes.
    fn dma_release();
}

/// A ring of equal slots.
pub trait Ring {
    /// One of its slots.
    type Slot<'a>: Slot
    where
        Self: 'a;

    /// The number of slots, a power of two.
    fn count(&self) -> u32;

    /// The slot that the low bits of `counter` select.
    fn slot(&self, counter: u32) -> Self::Slot<'_>;
}

/// A page of doorbells. A doorbell reaches the adapter after all earlier writes to shared memory.
pub trait Uar {
    /// Rings the 32-bit doorbell at `offset`.
    fn ring32(&self, offset: usize, doorbell: &[u32; 1]);

    /// Rings the 64-bit doorbell at `offset`, in one access.
    fn ring64(&self, offset: usize, doorbell: &[u32; 2]);
}

/// Selects one of a queue's doorbell records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record {
    /// Holds a CQ's consumer counter, or the count of receives posted.
    Counter,
    /// Repeats the last doorbell of a CQ or a send queue, on chips that keep this separately.
    Doorbell,
}

/// The doorbell records of one queue, of two words each. A chip need not have both, or either.
pub trait Records {
    /// Reads the first word of [`Record::Counter`].
    fn counter(&self) -> u32;

    /// Writes one word of a record.
    fn write(&self, record: Record, word: usize, value: u32);

    /// Writes both words of a record in one access.
    fn write_both(&self, record: Record, words: [u32; 2]);
}

/// The records of a chip that has none.
impl Records for () {
    fn counter(&self) -> u32 {
        0
    }

    fn write(&self, _record: Record, _word: usize, _value: u32) {}

    fn write_both(&self, _record: Record, _words: [u32; 2]) {}
}
