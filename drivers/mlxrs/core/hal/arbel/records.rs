// SPDX-License-Identifier: GPL-2.0

//! The kernel's doorbell records on Arbel.
//!
//! The adapter finds a record by its index in a table that belongs to the UAR. After it has had to
//! drop a doorbell it scans the table from the start, so the records behind doorbells are packed
//! there, and all others at the end.

use crate::{
    cmd::Cmd,
    icm::memory::{
        self,
        Purpose, //
    },
    undo::Undo, //
};
use hca::{
    infinihost::{
        Record,
        RecordKind, //
    },
    PAGE_SIZE, //
};
use kernel::{
    bitmap::BitmapVec,
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};
use support::dma;

const RECORDS_PER_PAGE: usize = PAGE_SIZE / Record::SIZE;

const RECORDS_PER_LINE: usize = 64 / Record::SIZE;

/// The place of the record with that `ordinal`. Each cache line of a page gets one before any gets
/// two, or CPUs that have no queue in common would take a line from each other.
fn spread(ordinal: usize) -> usize {
    const LINES: usize = RECORDS_PER_PAGE / RECORDS_PER_LINE;
    let within = ordinal % RECORDS_PER_PAGE;
    ordinal - within + within % LINES * RECORDS_PER_LINE + within / LINES
}

struct Page {
    _unmap: Undo,
    memory: Arc<dma::Buffer>,
}

/// One end of the table. Its records are counted from that end, and its pages are never unmapped.
struct End {
    taken: BitmapVec,
    pages: KVec<Page>,
}

#[pin_data]
pub(super) struct RecordTable {
    /// The start of the table, then its end.
    #[pin]
    ends: Mutex<[End; 2]>,
    address: u64,
    pages: usize,
    cmd: Arc<Cmd>,
}

impl RecordTable {
    /// Manages the `size` bytes at `address` in the ICM.
    pub(super) fn new(cmd: &Arc<Cmd>, address: u64, size: usize) -> Result<Arc<Self>> {
        let end = || -> Result<End> {
            Ok(End {
                taken: BitmapVec::new(size / Record::SIZE, GFP_KERNEL)?,
                pages: KVec::new(),
            })
        };
        let ends = [end()?, end()?];
        let table = pin_init!(Self {
            ends <- new_mutex!(ends),
            address,
            pages: size / PAGE_SIZE,
            cmd: cmd.clone(),
        });
        Arc::pin_init(table, GFP_KERNEL)
    }

    /// Takes a record for `queue`, with its counter at zero.
    pub(super) fn alloc(self: &Arc<Self>, kind: RecordKind, queue: u32) -> Result<RecordEntry> {
        let from_end = !matches!(kind, RecordKind::CQ_ARM | RecordKind::SEND_QUEUE);
        let mut ends = self.ends.lock();
        let pages_used = ends.iter().map(|end| end.pages.len()).sum::<usize>();
        let end = &mut ends[usize::from(from_end)];

        let ordinal = end.taken.next_zero_bit(0).ok_or(ENOMEM)?;
        let index = match from_end {
            true => self.pages * RECORDS_PER_PAGE - 1 - spread(ordinal),
            false => spread(ordinal),
        };
        if ordinal / RECORDS_PER_PAGE == end.pages.len() {
            // An unused page has to separate the two ends.
            if pages_used + 1 >= self.pages {
                return Err(ENOMEM);
            }
            end.pages
                .push(self.map(index / RECORDS_PER_PAGE)?, GFP_KERNEL)?;
        }
        let page = end.pages.get(ordinal / RECORDS_PER_PAGE).ok_or(EINVAL)?;
        let memory = dma::Pair::new(&page.memory, index % RECORDS_PER_PAGE).ok_or(EINVAL)?;
        end.taken.set_bit(ordinal);

        let record = RecordEntry {
            memory,
            index,
            ordinal,
            from_end,
            table: self.clone(),
        };
        let [counter, owner] = *Record::zeroed().with_kind(kind).with_queue(queue).words();
        record.memory.set(dma::join(counter, owner));
        Ok(record)
    }

    fn map(&self, page: usize) -> Result<Page> {
        let memory = dma::Buffer::new(self.cmd.function(), PAGE_SIZE, GFP_KERNEL)?;
        let memory = Arc::new(memory, GFP_KERNEL)?;
        let purpose = Purpose::Icm(self.address + (page * PAGE_SIZE) as u64);
        let extent = core::iter::once((memory.address(), PAGE_SIZE));
        Ok(Page {
            _unmap: memory::map(&self.cmd, purpose, extent)?,
            memory,
        })
    }
}

pub(super) struct RecordEntry {
    pub(super) memory: dma::Pair,
    index: usize,
    ordinal: usize,
    from_end: bool,
    table: Arc<RecordTable>,
}

impl RecordEntry {
    pub(super) fn index(&self) -> u64 {
        self.index as u64
    }
}

impl Drop for RecordEntry {
    fn drop(&mut self) {
        self.memory.set(0);
        let mut ends = self.table.ends.lock();
        ends[usize::from(self.from_end)]
            .taken
            .clear_bit(self.ordinal);
    }
}
