// SPDX-License-Identifier: GPL-2.0

//! Handing out IDs, together with the ICM that each one needs.

use super::bitmap::{
    Bits,
    Grant,
    IdBitmap, //
};
use crate::icm::table::IcmTable;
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

impl Bits for BitmapVec {
    fn next_clear(&self, start: usize) -> Option<usize> {
        self.next_zero_bit(start)
    }

    fn next_set(&self, start: usize) -> Option<usize> {
        self.next_bit(start)
    }

    fn put(&mut self, index: usize, value: bool) {
        match value {
            true => self.set_bit(index),
            false => self.clear_bit(index),
        }
    }
}

/// The IDs of one kind of object.
#[pin_data]
pub struct IdAllocator {
    #[pin]
    bitmap: Mutex<IdBitmap<BitmapVec>>,
    capacity: u32,
    /// The tables in which each object has an entry.
    tables: KVec<IcmTable>,
}

impl IdAllocator {
    pub(crate) fn new(range: Range<u32>, tables: KVec<IcmTable>) -> Result<Arc<Self>> {
        let capacity = range.end.saturating_sub(range.start);
        let bitmap = IdBitmap::new(BitmapVec::new(range.len(), GFP_KERNEL)?, range);
        let allocator = pin_init!(Self {
            bitmap <- new_mutex!(bitmap),
            capacity,
            tables,
        });
        Arc::pin_init(allocator, GFP_KERNEL)
    }

    /// How many objects can exist at once.
    pub fn capacity(&self) -> u32 {
        self.capacity
    }

    pub(crate) fn used(&self) -> u32 {
        self.bitmap.lock().used()
    }

    pub(crate) fn held_chunks(&self) -> usize {
        self.tables.iter().map(IcmTable::held_chunks).sum()
    }

    /// Takes an ID, and maps its contexts.
    pub fn alloc(self: &Arc<Self>) -> Result<Id> {
        self.alloc_range(1)
    }

    /// Takes `count` adjacent IDs, of which the first is a multiple of `count`.
    pub fn alloc_range(self: &Arc<Self>, count: u16) -> Result<Id> {
        self.take(count, 0)
    }

    /// Takes an ID that has none of the bits in `avoided`.
    pub fn alloc_avoiding(self: &Arc<Self>, avoided: u32) -> Result<Id> {
        self.take(1, avoided)
    }

    fn take(self: &Arc<Self>, count: u16, avoided: u32) -> Result<Id> {
        let grant = self.bitmap.lock().take_avoiding(count.into(), avoided);
        let mut id = Id {
            grant: grant.ok_or(ENOMEM)?,
            count,
            tables_held: 0,
            allocator: self.clone(),
        };
        for table in &self.tables {
            table.hold(id.entries())?;
            id.tables_held += 1;
        }
        Ok(id)
    }
}

/// An ID that is in use, or the first of a range. Dropping it may sleep.
pub struct Id {
    grant: Grant,
    count: u16,
    tables_held: u8,
    allocator: Arc<IdAllocator>,
}

impl Id {
    /// The ID, as an index into its tables.
    #[inline]
    pub fn get(&self) -> u32 {
        self.grant.id
    }

    /// The ID as peers see it. See [`Grant::name`].
    pub fn name(&self) -> u32 {
        self.grant.name
    }

    /// All the IDs of a range.
    pub(crate) fn entries(&self) -> Range<u32> {
        self.get()..self.get() + u32::from(self.count)
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        for table in self.allocator.tables.iter().take(self.tables_held.into()) {
            table.release(self.entries());
        }
        self.allocator.bitmap.lock().free(self.entries());
    }
}
