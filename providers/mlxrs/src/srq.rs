// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Posting to an SRQ, completing its requests, and adding slots while it is in use.

use crate::buffer::Buffer;
use crate::chip::Format;
use crate::error::{filled, Errno, Result, EINVAL};
use crate::lock::{wait_for, Lock, Threads};
use crate::records::Records;
use crate::request::{OneSge, RecvWr};
use crate::slots::Ring;
use crate::uar::Uar;
use queue::cqe::Cqe;
use queue::layout::WqLayout;
use queue::segment::SgList;
use queue::srq::{ReceiveChain, Srq, MIN_SRQ_UNITS};
use queue::wq::Doorbells;
use ring::shared::Slot;
use std::sync::{Arc, Mutex};

/// A ring that the kernel has not heard of yet.
pub type Slots<F> = Srq<F, Ring<MIN_SRQ_UNITS>, Vec<Slot<u64>>>;

fn unused(layout: &WqLayout) -> Result<Vec<Slot<u64>>> {
    filled(layout.slots as usize, || Slot::Free(0))
}

pub fn slots<F: Format>(buffer: &Arc<Buffer>, layout: WqLayout) -> Result<Slots<F>> {
    Ok(Srq::new(
        Ring::work_queue(buffer, layout)?,
        unused(&layout)?,
    ))
}

/// The requests that have not been posted, and the most entries that each may have.
struct Chain<'a>(Option<RecvWr<'a>>, u32);

impl ReceiveChain for Chain<'_> {
    type Id = u64;

    #[inline(always)]
    fn first(&self) -> Option<impl SgList> {
        self.0?.sges(self.1)
    }

    #[inline(always)]
    fn pop(&mut self) -> Option<u64> {
        let first = self.0?;
        self.0 = first.next();
        Some(first.id())
    }
}

/// The usual request, which is alone and has one entry.
struct Lone(Option<(u64, OneSge)>);

impl ReceiveChain for Lone {
    type Id = u64;

    #[inline(always)]
    fn first(&self) -> Option<impl SgList> {
        self.0.map(|(_, sge)| sge)
    }

    #[inline(always)]
    fn pop(&mut self) -> Option<u64> {
        self.0.take().map(|(id, _)| id)
    }
}

pub struct SharedQueue<F> {
    slots: Lock<Slots<F>>,
    doorbells: Doorbells<Uar, Records>,
    /// Its lock serialises growth.
    buffer: Mutex<Arc<Buffer>>,
}

impl<F: Format> SharedQueue<F> {
    pub fn new(slots: Slots<F>, buffer: Arc<Buffer>, doorbells: Doorbells<Uar, Records>) -> Self {
        Self {
            // Even in a thread domain: whoever polls one of its CQs frees slots.
            slots: Lock::new(slots, Threads::MANY),
            doorbells,
            buffer: Mutex::new(buffer),
        }
    }

    pub fn number(&self) -> u32 {
        self.doorbells.number
    }

    pub fn layout(&self) -> WqLayout {
        *self.slots.lock().layout()
    }

    /// Posts `wr` if it is the usual request, and otherwise changes nothing.
    #[inline(always)]
    pub fn post_usual(&self, wr: RecvWr<'_>) -> Option<()> {
        let sge = wr.only_sge().filter(|_| wr.next().is_none())?;
        let mut slots = self.slots.try_lock()?;
        slots
            .post(&mut Lone(Some((wr.id(), sge))), &self.doorbells)
            .ok()
    }

    /// Posts a chain. An error comes with the first request that was not posted.
    #[inline(always)]
    pub fn post<'a>(
        &self,
        first: Option<RecvWr<'a>>,
    ) -> std::result::Result<(), (Errno, RecvWr<'a>)> {
        let mut slots = self.slots.lock();
        let mut chain = Chain(first, slots.layout().max_sge);
        let result = slots.post(&mut chain, &self.doorbells);
        match chain.0 {
            None => Ok(()),
            // The chain also ends at a list that is too long.
            Some(bad) => Err((result.err().map_or(EINVAL, Errno::from), bad)),
        }
    }

    /// Frees the slot at the `position` that a CQE gives, and returns its `wr_id`.
    pub fn complete(&self, position: u32) -> Option<u64> {
        let mut slots = self.slots.lock();
        let index = F::Cqe::slot_index(position, slots.layout());
        slots.complete(index)
    }

    /// Makes the SRQ hold from `max_wr` to `most` requests, and returns how many it holds.
    ///
    /// `command` has the kernel map the larger ring, which starts with the same pages. Posting and
    /// polling go on meanwhile. The new slots join the free list last, once nothing can fail.
    pub fn grow(
        &self,
        max_wr: u32,
        most: u32,
        command: impl FnOnce(&Buffer) -> Result,
    ) -> Result<u32> {
        let buffer = wait_for(&self.buffer);
        let new = queue::srq::grown(&self.layout(), max_wr, most)?;
        // The pages stay after a failure, as the adapter may have been given them.
        buffer.extend(new.size() as usize)?;
        let (wq, states) = (Ring::work_queue(&buffer, new)?, unused(&new)?);
        command(&buffer)?;
        let _freed_without_the_lock = self.slots.lock().grow(wq, states);
        Ok(new.capacity)
    }
}
