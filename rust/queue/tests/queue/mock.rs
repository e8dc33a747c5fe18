// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Rings, doorbells and doorbell records that log what is done to them.

use queue::{
    inline::ByteSlot,
    layout::{Transport, WqLayout},
    memory::{Record, Records, Ring, Slot, Uar},
    segment::Sge,
    send::{SendFormat, SendQueue},
    wq::{Doorbells, WorkQueue},
};
use std::cell::{Cell, RefCell};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// The slot, and the word in it.
    Read(u32, usize),
    Write(u32, usize),
    Record,
    Doorbell,
    Rmb,
    Wmb,
    Release,
}

thread_local! {
    static LOG: RefCell<Vec<Access>> = const { RefCell::new(Vec::new()) };
}

fn log(access: Access) {
    LOG.with_borrow_mut(|log| log.push(access));
}

/// The accesses that `action` makes.
pub fn accesses(action: impl FnOnce()) -> Vec<Access> {
    LOG.take();
    action();
    LOG.take()
}

pub struct Memory(Vec<Vec<Cell<u32>>>);

impl Memory {
    pub fn new(slots: u32, units: usize) -> Self {
        Self(vec![vec![Cell::new(0); 4 * units]; slots as usize])
    }

    /// The words of a slot from `unit` on.
    pub fn words<const N: usize>(&self, counter: u32, unit: usize) -> [u32; N] {
        std::array::from_fn(|word| self.slot(counter).words[4 * unit + word].get())
    }
}

#[derive(Clone, Copy)]
pub struct MemorySlot<'a> {
    index: u32,
    words: &'a [Cell<u32>],
}

impl Ring for Memory {
    type Slot<'a> = MemorySlot<'a>;

    fn count(&self) -> u32 {
        self.0.len() as u32
    }

    fn slot(&self, counter: u32) -> MemorySlot<'_> {
        let index = counter % self.count();
        MemorySlot {
            index,
            words: &self.0[index as usize],
        }
    }
}

impl ByteSlot for MemorySlot<'_> {
    fn copy(self, offset: usize, bytes: &[u8]) {
        for (at, &byte) in (offset..).zip(bytes) {
            let mut word = self.words[at / 4].get().to_ne_bytes();
            word[at % 4] = byte;
            self.write(0, at / 4, u32::from_ne_bytes(word));
        }
    }
}

impl Slot for MemorySlot<'_> {
    fn units(self) -> usize {
        self.words.len() / 4
    }

    fn read(self, unit: usize, word: usize) -> u32 {
        log(Access::Read(self.index, 4 * unit + word));
        self.words[4 * unit + word].get()
    }

    fn write(self, unit: usize, word: usize, value: u32) {
        if let Some(place) = self.words.get(4 * unit + word) {
            log(Access::Write(self.index, 4 * unit + word));
            place.set(value);
        }
    }

    fn write_front(self, unit: usize, [first, second]: [u32; 2]) {
        self.write(unit, 1, second);
        self.write(unit, 0, first);
    }

    fn write_back(self, unit: usize, [third, fourth]: [u32; 2]) {
        self.write(unit, 3, fourth);
        self.write(unit, 2, third);
    }

    fn dma_rmb() {
        log(Access::Rmb);
    }

    fn dma_wmb() {
        log(Access::Wmb);
    }

    fn dma_release() {
        log(Access::Release);
    }
}

/// Both a page of doorbells and a queue's records.
#[derive(Default)]
pub struct Device {
    pub rung: RefCell<Vec<[u32; 2]>>,
    pub records: [[Cell<u32>; 2]; 2],
}

impl Uar for &Device {
    fn ring32(&self, offset: usize, &[word]: &[u32; 1]) {
        self.ring64(offset, &[word, 0]);
    }

    fn ring64(&self, _offset: usize, doorbell: &[u32; 2]) {
        log(Access::Doorbell);
        self.rung.borrow_mut().push(*doorbell);
    }
}

impl Records for &Device {
    fn counter(&self) -> u32 {
        self.records[Record::Counter as usize][0].get()
    }

    fn write(&self, record: Record, word: usize, value: u32) {
        log(Access::Record);
        self.records[record as usize][word].set(value);
    }

    fn write_both(&self, record: Record, [first, second]: [u32; 2]) {
        self.write(record, 0, first);
        self.write(record, 1, second);
    }
}

pub const QPN: u32 = 0x12_3456;

impl Device {
    pub fn doorbells(&self) -> Doorbells<&Self, &Self> {
        Doorbells {
            uar: self,
            records: self,
            number: QPN,
        }
    }
}

/// A queue of `slots` slots of 256 bytes.
pub fn work_queue(slots: u32) -> WorkQueue<Memory> {
    let layout = WqLayout {
        offset: 0,
        slots,
        log_stride: 8,
        capacity: slots / 2,
        max_sge: 10,
    };
    WorkQueue {
        layout,
        ring: Memory::new(slots, 16),
    }
}

pub fn send_queue<F: SendFormat>(transport: Transport) -> SendQueue<F, Memory> {
    SendQueue::new(work_queue(8), transport, false)
}

/// Entries of these lengths, whose addresses and keys all differ.
pub fn sges(lengths: &[u32]) -> Vec<Sge> {
    let sge = |(index, &length): (u32, _)| Sge {
        address: (u64::from(index) << 40) | 0x88,
        length,
        lkey: 0x700 + index,
    };
    (1..).zip(lengths).map(sge).collect()
}
