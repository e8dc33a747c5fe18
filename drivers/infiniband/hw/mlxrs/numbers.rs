// SPDX-License-Identifier: GPL-2.0

//! The numbers that name objects, and the context memory that each needs.

use crate::icm::Table;
use core::ops::Range;
use kernel::{
    bitmap::BitmapVec,
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};

struct Taken {
    bits: BitmapVec,
    /// Where the next search starts. Numbers are used in rotation, so that a late packet, event
    /// or key is unlikely to meet a new object under an old name.
    next: usize,
    /// How often that search has started again from the first number.
    laps: u32,
    count: u32,
}

/// The bits of a [`Number::name`]. In QP numbers and in Sinai's keys the next one has a meaning.
const NAME_MASK: u32 = (1 << 23) - 1;

/// The numbers of one kind of object.
#[pin_data]
pub(crate) struct Numbers {
    #[pin]
    taken: Mutex<Taken>,
    range: Range<u32>,
    /// The tables in which each object has an entry.
    tables: KVec<Table>,
}

impl Numbers {
    /// Creates a source of the numbers in `range`.
    pub(crate) fn new(range: Range<u32>, tables: KVec<Table>) -> Result<Arc<Self>> {
        let taken = Taken {
            bits: BitmapVec::new(range.len(), GFP_KERNEL)?,
            next: 0,
            laps: 0,
            count: 0,
        };
        let numbers = pin_init!(Self {
            taken <- new_mutex!(taken),
            range,
            tables,
        });
        Arc::pin_init(numbers, GFP_KERNEL)
    }

    /// How many objects can exist at once.
    pub(crate) fn capacity(&self) -> u32 {
        self.range.end.saturating_sub(self.range.start)
    }

    pub(crate) fn used(&self) -> u32 {
        self.taken.lock().count
    }

    pub(crate) fn held_chunks(&self) -> usize {
        self.tables.iter().map(Table::held_chunks).sum()
    }

    /// Takes a number, and maps its contexts.
    pub(crate) fn take(self: &Arc<Self>) -> Result<Number> {
        let mut taken = self.taken.lock();
        let search = |from: usize| {
            let in_range = from < taken.bits.len();
            in_range.then(|| taken.bits.next_zero_bit(from)).flatten()
        };
        let bit = search(taken.next).or_else(|| search(0)).ok_or(ENOMEM)?;
        taken.bits.set_bit(bit);
        let laps = taken.laps.wrapping_add((bit < taken.next).into());
        (taken.next, taken.laps) = (bit + 1, laps);
        taken.count += 1;
        drop(taken);

        // CAST: There is one bit for each number in a range of `u32`.
        let value = self.range.start + bit as u32;
        let mut number = Number {
            value,
            name: value | laps.wrapping_mul(self.range.end.next_power_of_two()) & NAME_MASK,
            tables_held: 0,
            source: self.clone(),
        };
        for table in &self.tables {
            table.hold(number.entry())?;
            number.tables_held += 1;
        }
        Ok(number)
    }
}

/// A number that is in use. Dropping it may sleep.
pub(crate) struct Number {
    value: u32,
    name: u32,
    tables_held: u8,
    source: Arc<Numbers>,
}

impl Number {
    #[inline]
    pub(crate) fn get(&self) -> u32 {
        self.value
    }

    /// The number, with other upper bits than its last owner had. A peer's stale key or late packet
    /// then misses even in a table so full that numbers come round at once.
    pub(crate) fn name(&self) -> u32 {
        self.name
    }

    fn entry(&self) -> Range<u32> {
        self.value..self.value + 1
    }
}

impl Drop for Number {
    fn drop(&mut self) {
        let source = &self.source;
        for table in source.tables.iter().take(self.tables_held.into()) {
            table.release(self.entry());
        }
        let bit = self.value - source.range.start;
        let mut taken = source.taken.lock();
        taken.bits.clear_bit(bit as usize);
        taken.count -= 1;
    }
}
