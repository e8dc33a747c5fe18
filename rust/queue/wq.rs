// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What send queues, receive queues and SRQs have in common.

use crate::{layout::WqLayout, memory::Ring};

/// The memory of a work queue.
pub struct WorkQueue<R> {
    /// Where the slots lie, for WQEs and doorbells that name one by its address.
    pub layout: WqLayout,
    /// The slots. A queue whose layout has none still has one here, which is never used.
    pub ring: R,
}

impl<R: Ring> WorkQueue<R> {
    /// The slot for `counter`.
    #[inline(always)]
    pub fn slot(&self, counter: u32) -> R::Slot<'_> {
        self.ring.slot(counter)
    }
}

/// The means by which a QP or SRQ announces its requests.
pub struct Doorbells<U, D> {
    /// The page of doorbells.
    pub uar: U,
    /// The doorbell records.
    pub records: D,
    /// The QPN or SRQN.
    pub number: u32,
}

/// Requests that have been written, and that the next doorbell will announce.
pub struct Batch<T> {
    /// The counter of the first request.
    pub(crate) start: u32,
    pub(crate) count: u32,
    /// What the doorbell says about the first request.
    pub(crate) first: T,
}

impl<T: Default> Batch<T> {
    /// An empty batch for a queue whose next request has the counter `head`.
    #[inline(always)]
    pub fn new(head: u32) -> Self {
        Self {
            start: head,
            count: 0,
            first: T::default(),
        }
    }

    /// Adds a request, and returns whether the batch has reached `limit`, if there is one.
    #[inline(always)]
    pub(crate) fn push(&mut self, request: T, limit: Option<u32>) -> bool {
        if self.count == 0 {
            // Only the first request of a chain comes here.
            crate::error::cold_path();
            self.first = request;
        }
        self.count = self.count.wrapping_add(1);
        Some(self.count) == limit
    }

    /// The counter after the last request.
    #[inline(always)]
    pub(crate) fn end(&self) -> u32 {
        self.start.wrapping_add(self.count)
    }

    /// Empties a batch that has been announced.
    #[inline(always)]
    pub(crate) fn restart(&mut self) {
        (self.start, self.count) = (self.end(), 0);
    }
}
