// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Rings and doorbell records in a [`Buffer`], as `queue` reaches them.

use crate::barrier;
use crate::buffer::Buffer;
use crate::error::{ensure, filled, Result, EINVAL};
use hca::wqe::UNIT;
use queue::inline::ByteSlot;
use queue::layout::WqLayout;
use queue::memory::{self, Record};
use queue::wq::WorkQueue;
use std::sync::atomic::AtomicU64;
use std::sync::Arc;

/// The integer that lies in memory as these words do.
#[inline(always)]
pub fn join([first, second]: [u32; 2]) -> u64 {
    u64::from(first) | (u64::from(second) << 32)
}

/// A slot of at least `MIN` units, which therefore need no test of their bounds.
///
/// # Invariants
///
/// `start` is aligned to a unit, and has `units` units that are mapped during `'a`.
#[derive(Clone, Copy)]
pub struct Slot<'a, const MIN: usize> {
    start: *mut [u32; 4],
    units: &'a usize,
    offset: u32,
}

/// Memory for a trial run, which keeps only the first units of what is written.
#[derive(Default)]
#[repr(align(16))]
pub struct Scratch([[u32; 4]; 4]);

impl Scratch {
    pub fn slot(&mut self) -> Slot<'_, 4> {
        // INVARIANT: The array is aligned, and borrowed.
        Slot {
            start: self.0.as_mut_ptr(),
            units: &4,
            offset: 0,
        }
    }
}

impl<const MIN: usize> Slot<'_, MIN> {
    #[inline(always)]
    fn word(self, unit: usize, word: usize) -> Option<*mut u32> {
        let is_inside = unit < MIN || unit < *self.units;
        is_inside.then(|| {
            self.start
                .wrapping_add(unit)
                .cast::<u32>()
                .wrapping_add(word % 4)
        })
    }

    /// Reads the 64 bytes with this index, or gives zeros if the slot does not have them.
    #[inline(always)]
    pub fn block(self, index: usize) -> [u64; 8] {
        if index >= *self.units / 4 {
            return [0; 8];
        }
        let start = self.start.wrapping_add(4 * index).cast::<u64>();
        // SAFETY: Those four units are in the slot.
        std::array::from_fn(|pair| unsafe { start.add(pair).read_volatile() })
    }

    #[inline(always)]
    fn write_pair(self, unit: usize, word: usize, words: [u32; 2]) {
        if let Some(place) = self.word(unit, word) {
            // SAFETY: It is one half of a unit in the slot.
            unsafe { place.cast::<u64>().write_volatile(join(words)) };
        }
    }
}

impl<const MIN: usize> memory::Slot for Slot<'_, MIN> {
    #[inline(always)]
    fn units(self) -> usize {
        *self.units
    }

    #[inline(always)]
    fn offset(self) -> Option<u32> {
        Some(self.offset)
    }

    #[inline(always)]
    fn read(self, unit: usize, word: usize) -> u32 {
        let place = self.word(unit, word);
        // SAFETY: The word is in the slot.
        place.map_or(0, |place| unsafe { place.read_volatile() })
    }

    #[inline(always)]
    fn write(self, unit: usize, word: usize, value: u32) {
        if let Some(place) = self.word(unit, word) {
            // SAFETY: The word is in the slot.
            unsafe { place.write_volatile(value) };
        }
    }

    #[inline(always)]
    fn write_front(self, unit: usize, words: [u32; 2]) {
        self.write_pair(unit, 0, words);
    }

    #[inline(always)]
    fn write_back(self, unit: usize, words: [u32; 2]) {
        self.write_pair(unit, 2, words);
    }

    #[inline(always)]
    fn dma_rmb() {
        barrier::between_volatiles();
    }

    #[inline(always)]
    fn dma_wmb() {
        barrier::dma();
    }

    #[inline(always)]
    fn dma_release() {
        barrier::between_volatiles();
    }
}

impl<const MIN: usize> ByteSlot for Slot<'_, MIN> {
    #[inline(always)]
    fn copy(self, offset: usize, bytes: &[u8]) {
        if offset.saturating_add(bytes.len()) <= *self.units * UNIT {
            let place = self.start.cast::<u8>().wrapping_add(offset);
            // SAFETY: The range is in the slot, to which no reference is ever made.
            unsafe { place.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        }
    }
}

/// Equal slots of at least `MIN` units.
///
/// # Invariants
///
/// For each index up to `mask`, `buffer` has `units` aligned units at `start + index * stride`.
pub struct Ring<const MIN: usize> {
    start: *mut u8,
    mask: u32,
    stride: u32,
    units: usize,
    buffer: Arc<Buffer>,
}

// SAFETY: `start` points into `buffer`, and is only used for volatile accesses and copies.
unsafe impl<const MIN: usize> Send for Ring<MIN> {}
// SAFETY: As above.
unsafe impl<const MIN: usize> Sync for Ring<MIN> {}

impl<const MIN: usize> Ring<MIN> {
    /// The last `used` bytes of each of `count` slots, which lie `stride` bytes apart from `offset`.
    pub fn new(
        buffer: Arc<Buffer>,
        offset: u32,
        count: u32,
        stride: u32,
        used: u32,
    ) -> Result<Self> {
        let end = u64::from(offset) + u64::from(count) * u64::from(stride);
        let is_sound = count.is_power_of_two()
            && end <= buffer.len().min(u32::MAX as usize) as u64
            && (MIN * UNIT..=stride as usize).contains(&(used as usize))
            && (offset | stride | used) as usize % UNIT == 0;
        ensure(is_sound, EINVAL)?;
        // INVARIANT: By that test, and because a buffer starts a page and never shrinks.
        Ok(Self {
            start: buffer
                .as_ptr()
                .wrapping_add((offset + stride - used) as usize),
            mask: count - 1,
            stride,
            units: used as usize / UNIT,
            buffer,
        })
    }

    pub fn buffer(&self) -> &Arc<Buffer> {
        &self.buffer
    }

    pub fn work_queue(buffer: &Arc<Buffer>, layout: WqLayout) -> Result<WorkQueue<Self>> {
        let (offset, count, stride) = match layout.slots {
            0 => (0, 1, (MIN * UNIT) as u32),
            slots => (layout.offset, slots, 1 << layout.log_stride),
        };
        let ring = Self::new(buffer.clone(), offset, count, stride, stride)?;
        Ok(WorkQueue { layout, ring })
    }
}

impl<const MIN: usize> memory::Ring for Ring<MIN> {
    type Slot<'a> = Slot<'a, MIN>;

    #[inline(always)]
    fn count(&self) -> u32 {
        self.mask.wrapping_add(1)
    }

    #[inline(always)]
    fn slot(&self, counter: u32) -> Slot<'_, MIN> {
        let offset = (counter & self.mask).wrapping_mul(self.stride);
        // INVARIANT: By the ring's.
        Slot {
            start: self.start.wrapping_add(offset as usize).cast(),
            units: &self.units,
            offset,
        }
    }
}

/// The `wr_id` of the request in each slot of a ring.
///
/// # Invariants
///
/// `ids` has `mask + 1` elements.
pub struct Ids {
    ids: Box<[AtomicU64]>,
    mask: u32,
}

impl Ids {
    pub fn new(slots: u32) -> Result<Self> {
        let count = slots.next_power_of_two();
        Ok(Self {
            ids: filled(count as usize, AtomicU64::default)?.into(),
            mask: count - 1,
        })
    }

    #[inline(always)]
    pub fn mask(&self) -> u32 {
        self.mask
    }

    #[inline(always)]
    pub fn at(&self, counter: u32) -> &AtomicU64 {
        // SAFETY: By the invariant.
        unsafe { self.ids.get_unchecked((counter & self.mask) as usize) }
    }
}

/// Two words in a buffer, for a doorbell record or a part of an address vector.
///
/// # Invariants
///
/// `place` is aligned, and in the buffer.
#[derive(Clone)]
pub struct Pair {
    place: *mut [u32; 2],
    _buffer: Arc<Buffer>,
}

// SAFETY: `place` points into the buffer, and is only used for volatile accesses.
unsafe impl Send for Pair {}
// SAFETY: As above.
unsafe impl Sync for Pair {}

impl Pair {
    pub fn new(buffer: &Arc<Buffer>, offset: usize) -> Result<Self> {
        ensure(
            offset % size_of::<u64>() == 0 && offset < buffer.len(),
            EINVAL,
        )?;
        // INVARIANT: By that test, and because a buffer consists of whole pages.
        Ok(Self {
            place: buffer.as_ptr().wrapping_add(offset).cast(),
            _buffer: buffer.clone(),
        })
    }

    #[inline(always)]
    pub fn set(&self, words: [u32; 2]) {
        // SAFETY: By the invariant.
        unsafe { self.place.cast::<u64>().write_volatile(join(words)) };
    }

    #[inline(always)]
    fn word(&self, word: usize) -> *mut u32 {
        self.place.cast::<u32>().wrapping_add(word % 2)
    }
}

/// A queue's doorbell records, and a `T` that keeps them the queue's own.
pub struct Records<T> {
    pub counter: Pair,
    pub doorbell: Pair,
    pub lease: T,
}

impl<T> Records<T> {
    #[inline(always)]
    fn get(&self, record: Record) -> &Pair {
        match record {
            Record::Counter => &self.counter,
            Record::Doorbell => &self.doorbell,
        }
    }
}

impl<T> memory::Records for Records<T> {
    #[inline(always)]
    fn counter(&self) -> u32 {
        // SAFETY: By the pair's invariant.
        unsafe { self.counter.word(0).read_volatile() }
    }

    #[inline(always)]
    fn write(&self, record: Record, word: usize, value: u32) {
        // SAFETY: By the pair's invariant.
        unsafe { self.get(record).word(word).write_volatile(value) };
    }

    #[inline(always)]
    fn write_both(&self, record: Record, words: [u32; 2]) {
        self.get(record).set(words);
    }
}
