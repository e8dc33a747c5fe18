// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Allocating a context's doorbell records.
//!
//! Arbel finds a record by its index in a table. After it has had to drop a doorbell it scans the
//! table from the start, so the records behind doorbells are packed there, and all others at the end.

use crate::buffer::Buffer;
use crate::chip::Model;
use crate::error::{ensure, Result, ENOMEM};
use crate::lock::wait_for;
use crate::slots::{self, Pair};
use hca::infinihost::{Record, RecordKind};
use hca::PAGE_SIZE;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

/// ConnectX takes any address, so no two queues need share a cache line.
const CACHE_LINE: usize = 64;

#[derive(Clone, Copy)]
pub enum Queue {
    Cq,
    Qp,
    Srq,
}

/// One end of the table. Its records are counted from that end.
#[derive(Default)]
struct End {
    pages: Vec<Arc<Buffer>>,
    used: usize,
    freed: BTreeSet<usize>,
}

pub struct RecordTable {
    model: Model,
    /// The size of Arbel's table.
    pages: usize,
    ends: Mutex<[End; 2]>,
    /// Stands in for each record that the chip lacks.
    unused: Pair,
}

/// One record, as the kernel is told of it.
pub struct Lease {
    pub page: u64,
    pub offset: u64,
    pub index: u32,
    kind: RecordKind,
    pair: Pair,
    ordinal: usize,
    table: Arc<RecordTable>,
}

/// The leases of a queue's counter record and doorbell record.
pub type Records = slots::Records<[Option<Lease>; 2]>;

fn end_for(ends: &mut [End; 2], kind: RecordKind) -> (&mut End, bool) {
    match (kind, ends) {
        (RecordKind::CQ_ARM | RecordKind::SEND_QUEUE, [start, _]) => (start, false),
        (_, [_, end]) => (end, true),
    }
}

impl RecordTable {
    /// `size` is that of Arbel's table in bytes.
    pub fn new(model: Model, size: u32) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            model,
            pages: size as usize / PAGE_SIZE,
            ends: Mutex::default(),
            unused: Pair::new(&Arc::new(Buffer::new(PAGE_SIZE)?), 0)?,
        }))
    }

    pub fn alloc(self: &Arc<Self>, queue: Queue) -> Result<Records> {
        let (counter, doorbell) = match queue {
            Queue::Cq => (RecordKind::CQ_CONSUMER, Some(RecordKind::CQ_ARM)),
            Queue::Qp => (RecordKind::RECEIVE_QUEUE, Some(RecordKind::SEND_QUEUE)),
            Queue::Srq => (RecordKind::SRQ, None),
        };
        let lease = |kind: Option<_>| kind.map(|kind| self.lease(kind)).transpose();
        let counter = lease(Some(counter).filter(|_| self.model != Model::Tavor))?;
        let doorbell = lease(doorbell.filter(|_| self.model == Model::Arbel))?;
        let pair = |lease: &Option<Lease>| lease.as_ref().map_or(&self.unused, |l| &l.pair).clone();
        Ok(Records {
            counter: pair(&counter),
            doorbell: pair(&doorbell),
            lease: [counter, doorbell],
        })
    }

    fn lease(self: &Arc<Self>, kind: RecordKind) -> Result<Lease> {
        let is_table = self.model == Model::Arbel;
        let stride = if is_table { Record::SIZE } else { CACHE_LINE };
        let per_page = PAGE_SIZE / stride;
        let mut ends = wait_for(&self.ends);
        let pages_used: usize = ends.iter().map(|end| end.pages.len()).sum();
        let (end, is_far) = end_for(&mut ends, kind);

        let ordinal = end.freed.first().copied().unwrap_or(end.used);
        if ordinal / per_page == end.pages.len() {
            // An unused page has to separate the two ends.
            ensure(!is_table || pages_used + 1 < self.pages, ENOMEM)?;
            end.pages.push(Arc::new(Buffer::new(PAGE_SIZE)?));
        }
        let index = match is_table && is_far {
            true => self.pages * per_page - 1 - ordinal,
            false => ordinal,
        };
        let page = end.pages.get(ordinal / per_page).ok_or(ENOMEM)?;
        let offset = index % per_page * stride;
        let pair = Pair::new(page, offset)?;
        if end.freed.pop_first().is_none() {
            end.used += 1;
        }
        Ok(Lease {
            page: page.address(),
            offset: offset as u64,
            index: index as u32,
            kind,
            pair,
            ordinal,
            table: self.clone(),
        })
    }
}

impl Records {
    /// Tells Arbel whose records these are, once the kernel has numbered the queue.
    pub fn assign(&self, number: u32) {
        for lease in self.lease.iter().flatten() {
            if lease.table.model == Model::Arbel {
                let record = Record::zeroed().with_kind(lease.kind).with_queue(number);
                lease.pair.set(*record.words());
            }
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.pair.set([0; 2]);
        let mut ends = wait_for(&self.table.ends);
        end_for(&mut ends, self.kind).0.freed.insert(self.ordinal);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn indices(records: &Records) -> [Option<u32>; 2] {
        records
            .lease
            .each_ref()
            .map(|lease| Some(lease.as_ref()?.index))
    }

    #[test]
    fn arbel_packs_both_ends_and_keeps_a_page_between_them() -> Result {
        let table = RecordTable::new(Model::Arbel, 3 * PAGE_SIZE as u32)?;
        let all = (0..512).map(|_| table.alloc(Queue::Cq));
        let mut all = all.collect::<Result<Vec<_>>>()?;
        for (ordinal, records) in (0..).zip(&all) {
            assert_eq!(indices(records), [Some(1535 - ordinal), Some(ordinal)]);
        }
        assert_eq!(table.alloc(Queue::Srq).err(), Some(ENOMEM));
        drop([all.remove(300), all.remove(7)]);
        assert_eq!(indices(&table.alloc(Queue::Qp)?), [Some(1528), Some(7)]);
        Ok(())
    }
}
