// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Counting the outstanding requests of a work queue.
//!
//! The poster owns the head and the poller the tail, so they share no lock.

use crate::barrier;
use crate::error::{Errno, Result, EINVAL, ENOMEM};
use crate::lock::{Lock, Threads};
use crate::slots::Ids;
use queue::layout::WqLayout;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

#[derive(Default)]
pub struct Poster {
    /// The counter of the next request.
    pub head: u32,
}

pub struct Requests {
    pub poster: Lock<Poster>,
    ids: Ids,
    /// The counter of the oldest request that has not completed.
    tail: AtomicU32,
    capacity: u32,
    /// The most outstanding requests. It is zero while the QP's state forbids posting.
    limit: AtomicU32,
}

impl Requests {
    pub fn new(layout: &WqLayout, threads: Threads) -> Result<Self> {
        Ok(Self {
            poster: Lock::new(Poster::default(), threads),
            ids: Ids::new(layout.slots)?,
            tail: AtomicU32::new(0),
            capacity: layout.capacity,
            limit: AtomicU32::new(0),
        })
    }

    pub fn allow_posting(&self, allowed: bool) {
        self.limit
            .store(if allowed { self.capacity } else { 0 }, Relaxed);
    }

    /// Forgets all requests. No CQ may hold a CQE of theirs.
    pub fn clear(&self) {
        *self.poster.lock() = Poster::default();
        self.tail.store(0, Relaxed);
    }

    /// Whether a request fits after `waiting` others that have not been posted yet.
    #[inline(always)]
    pub fn has_room(&self, poster: &Poster, waiting: u32) -> bool {
        let (tail, limit) = (self.tail.load(Acquire), self.limit.load(Relaxed));
        let outstanding = poster.head.wrapping_sub(tail);
        outstanding.wrapping_add(waiting) < limit
    }

    /// Why there is no room.
    #[cold]
    pub fn refusal(&self) -> Errno {
        if self.limit.load(Relaxed) == 0 {
            EINVAL
        } else {
            ENOMEM
        }
    }

    /// Counts the request at the head, which is `counter`. Do this before the adapter may have it.
    #[inline(always)]
    pub fn push(&self, poster: &mut Poster, counter: u32, id: u64) {
        poster.head = counter.wrapping_add(1);
        self.name(counter, id);
    }

    /// Gives the free slot for `counter` its `wr_id`.
    #[inline(always)]
    pub fn name(&self, counter: u32, id: u64) {
        self.ids.at(counter).store(id, Relaxed);
    }

    /// Frees the slots up to and including that of `index`, or else the oldest. Returns its `wr_id`.
    #[inline(always)]
    pub fn complete(&self, index: Option<u32>) -> u64 {
        // The ID is read after the CQE that shows it to have been written.
        barrier::dma();
        let (tail, mask) = (self.tail.load(Relaxed), self.ids.mask());
        let index = index.unwrap_or(tail);
        let id = self.ids.at(index).load(Relaxed);
        let skipped = index.wrapping_sub(tail) & mask;
        self.tail
            .store(tail.wrapping_add(skipped).wrapping_add(1), Release);
        id
    }
}
