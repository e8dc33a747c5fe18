// SPDX-License-Identifier: GPL-2.0

//! A table in the ICM, of which only the parts in use are backed by memory.

use super::{
    memory::{
        affordable,
        IcmMemory,
        Purpose, //
    },
    plan::{
        Area,
        CHUNK_SIZE, //
    }, //
};
use crate::cmd::Cmd;
use core::ops::Range;
use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNodeReservation, //
    },
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};

struct Chunk {
    memory: IcmMemory,
    holds: u32,
}

struct Chunks {
    mapped: RBTree<u64, Chunk>,
    /// The last chunk to fall out of use. It stays mapped, so that an object which is created and
    /// destroyed over and over does not cost two commands and an allocation each time.
    idle: Option<u64>,
}

pub(crate) struct IcmTable {
    chunks: Pin<KBox<Mutex<Chunks>>>,
    area: Area,
    cmd: Arc<Cmd>,
}

impl IcmTable {
    /// Creates a table whose first `reserved` entries are mapped for as long as it exists.
    pub(crate) fn new(cmd: &Arc<Cmd>, area: Area, reserved: u32) -> Result<Self> {
        if reserved > area.count {
            dev_err!(
                cmd.function(),
                "firmware keeps {} entries of {}\n",
                reserved,
                area.count
            );
            return Err(ENODEV);
        }
        let chunks = Chunks {
            mapped: RBTree::new(),
            idle: None,
        };
        let table = Self {
            chunks: KBox::pin_init(new_mutex!(chunks), GFP_KERNEL)?,
            area,
            cmd: cmd.clone(),
        };
        affordable(cmd, area.offset(reserved))?;
        table.hold(0..reserved)?;
        Ok(table)
    }

    /// Keeps `entries` mapped until [`Self::release`] is called with the same range.
    pub(crate) fn hold(&self, entries: Range<u32>) -> Result {
        if entries.end > self.area.count {
            return Err(EINVAL);
        }
        let wanted = self.area.chunks(entries);
        let mut chunks = self.chunks.lock();
        for index in wanted.clone() {
            if let Err(error) = self.hold_chunk(&mut chunks, index) {
                chunks.release(wanted.start..index);
                return Err(error);
            }
        }
        Ok(())
    }

    pub(crate) fn release(&self, entries: Range<u32>) {
        self.chunks.lock().release(self.area.chunks(entries));
    }

    /// How many chunks have an entry that is held.
    pub(crate) fn held_chunks(&self) -> usize {
        let chunks = self.chunks.lock();
        chunks.mapped.values().filter(|c| c.holds != 0).count()
    }

    /// Stores `values` in held `entries` of 8 bytes each, until either runs out.
    #[inline]
    pub(crate) fn fill(&self, entries: Range<u32>, mut values: impl Iterator<Item = u64>) {
        let mut offset = self.area.offset(entries.start);
        let mut left = entries.len();
        for index in self.area.chunks(entries) {
            // The lock is taken anew for each chunk, so that a huge region does not hold up all others.
            let chunks = self.chunks.lock();
            let Some(chunk) = chunks.mapped.get(&index) else {
                return;
            };
            // CAST: The remainder is less than a chunk.
            for pairs in chunk.memory.pairs_from((offset % CHUNK_SIZE) as usize) {
                for pair in pairs.get(..left).unwrap_or(pairs) {
                    pair.set(values.next().unwrap_or(0));
                }
                left = left.saturating_sub(pairs.len());
            }
            offset = 0;
        }
    }

    fn hold_chunk(&self, chunks: &mut Chunks, index: u64) -> Result {
        if let Some(chunk) = chunks.mapped.get_mut(&index) {
            chunk.holds = chunk.holds.checked_add(1).ok_or(ENOMEM)?;
            chunks.idle.take_if(|idle| *idle == index);
            return Ok(());
        }

        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let offset = index * CHUNK_SIZE;
        let size = self.area.size().saturating_sub(offset).min(CHUNK_SIZE);
        let purpose = Purpose::Icm(self.area.base + offset);
        let memory = IcmMemory::new(&self.cmd, purpose, size.try_into()?)?;
        chunks
            .mapped
            .insert(node.into_node(index, Chunk { memory, holds: 1 }));
        Ok(())
    }
}

impl Chunks {
    fn release(&mut self, indices: Range<u64>) {
        for index in indices {
            let Some(chunk) = self.mapped.get_mut(&index) else {
                continue;
            };
            chunk.holds = chunk.holds.saturating_sub(1);
            if chunk.holds == 0 {
                if let Some(previous) = self.idle.replace(index) {
                    self.mapped.remove(&previous);
                }
            }
        }
    }
}
