// SPDX-License-Identifier: GPL-2.0

//! Choosing free IDs.
//!
//! They are used in rotation, so that a late packet, event or key is unlikely to meet a new object
//! under an old name. The `kernel` crate's `IdPool` has neither that nor aligned ranges.

use core::ops::Range;

/// The bits of a [`Grant::name`]. In QPNs and in some chips' keys the next bit has a meaning.
const NAME_MASK: u32 = (1 << 23) - 1;

/// The memory of a bitmap. Each index is less than its length.
pub trait Bits {
    /// The first clear bit from `start` on.
    fn next_clear(&self, start: usize) -> Option<usize>;

    /// The first set bit from `start` on.
    fn next_set(&self, start: usize) -> Option<usize>;

    /// Sets or clears a bit.
    fn put(&mut self, index: usize, value: bool);
}

/// The first of some IDs that have been taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    /// The ID, which is an index into its tables.
    pub id: u32,
    /// The ID with other upper bits than its last owner had. A peer's stale key or late packet then
    /// misses, even in a table so full that IDs come round at once.
    pub name: u32,
}

/// Records which IDs of a range are in use.
pub struct IdBitmap<B> {
    bits: B,
    range: Range<u32>,
    /// The ID at which the next search starts.
    next: u32,
    /// How often a search has started again from the first ID.
    laps: u32,
    used: u32,
}

impl<B: Bits> IdBitmap<B> {
    /// Manages `range`. `bits` has a clear bit for each of its IDs.
    pub fn new(bits: B, range: Range<u32>) -> Self {
        Self {
            bits,
            next: range.start,
            range,
            laps: 0,
            used: 0,
        }
    }

    /// How many IDs are in use.
    pub fn used(&self) -> u32 {
        self.used
    }

    /// Takes `count` adjacent IDs, of which the first is a multiple of `count`.
    pub fn take(&mut self, count: u32) -> Option<Grant> {
        self.take_avoiding(count, 0)
    }

    /// The same, where the first must also have none of the bits in `avoided`.
    pub fn take_avoiding(&mut self, count: u32, avoided: u32) -> Option<Grant> {
        let id = self
            .search(self.next, count, avoided)
            .or_else(|| self.search(self.range.start, count, avoided))?;
        self.laps = self.laps.wrapping_add((id < self.next).into());
        self.next = id + count;
        self.used += count;
        self.mark(id..id + count, true);
        let upper = self.laps.wrapping_mul(self.range.end.next_power_of_two());
        Some(Grant {
            id,
            name: id | (upper & NAME_MASK),
        })
    }

    /// Frees what one call of [`Self::take`] has given.
    pub fn free(&mut self, ids: Range<u32>) {
        self.used -= ids.end - ids.start;
        self.mark(ids, false);
    }

    fn index(&self, id: u32) -> usize {
        (id - self.range.start) as usize
    }

    fn mark(&mut self, ids: Range<u32>, taken: bool) {
        for id in ids {
            self.bits.put(self.index(id), taken);
        }
    }

    fn search(&self, mut from: u32, count: u32, avoided: u32) -> Option<u32> {
        // CAST: There is one bit for each ID in a range of `u32`.
        let id_at = |index: usize| self.range.start + index as u32;
        while from < self.range.end {
            let free = id_at(self.bits.next_clear(self.index(from))?);
            let first = free.checked_next_multiple_of(count)?;
            let end = first
                .checked_add(count)
                .filter(|&end| end <= self.range.end)?;
            // A single ID is known to be free, and the next set bit may be far away.
            let taken = (count > 1)
                .then(|| self.bits.next_set(self.index(first)))
                .flatten();
            match taken.map(id_at) {
                Some(taken) if taken < end => from = taken + 1,
                _ if first & avoided != 0 => from = first + 1,
                _ => return Some(first),
            }
        }
        None
    }
}
