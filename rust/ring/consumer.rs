// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The reading side of a ring that the device fills.

use crate::Protocol;
use core::marker::PhantomData;

/// The memory of one ring.
///
/// Methods take counters, and reduce them modulo [`Slots::count`] themselves.
pub trait Slots {
    /// A copy of one entry.
    type Entry;

    /// The number of slots, a power of two.
    fn count(&self) -> u32;

    /// Reads a slot's tag. Every later read of any ring must be ordered after it.
    fn tag(&self, counter: u32) -> u8;

    /// Writes a slot's tag. Every earlier read of the slot must be ordered before it.
    fn set_tag(&mut self, counter: u32, tag: u8);

    /// Reads an entry.
    fn load(&self, counter: u32) -> Self::Entry;

    /// Writes an entry, with `tag` in place of its own.
    fn store(&mut self, counter: u32, entry: Self::Entry, tag: u8);
}

/// What the device has not yet been told about the consumer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// The counter of the next entry to be read.
    pub counter: u32,
    /// How many slots were freed since the last report. Never zero.
    pub freed: u32,
}

/// A position in a ring that the device fills.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Consumer<P, S> {
    pub(crate) slots: S,
    pub(crate) counter: u32,
    pub(crate) reported: u32,
    protocol: PhantomData<fn() -> P>,
}

impl<P: Protocol, S: Slots> Consumer<P, S> {
    /// Starts reading `slots` at `counter`. They must have been through [`Consumer::prepare`].
    pub fn new(slots: S, counter: u32) -> Self {
        Self {
            slots,
            counter,
            reported: counter,
            protocol: PhantomData,
        }
    }

    /// Makes zeroed memory ready to be given to the device.
    pub fn prepare(slots: &mut S) {
        if let Some(released) = P::RELEASED {
            for counter in 0..slots.count() {
                slots.set_tag(counter, released);
            }
        }
    }

    /// The ring being read.
    #[inline(always)]
    pub fn slots(&self) -> &S {
        &self.slots
    }

    /// The counter of the next entry to be read.
    #[inline(always)]
    pub fn counter(&self) -> u32 {
        self.counter
    }

    /// The next entry's counter, if the device has written it.
    #[inline(always)]
    pub fn peek(&self) -> Option<u32> {
        self.ready_tag(self.counter).map(|_| self.counter)
    }

    /// Steps past the entry that was just peeked at.
    #[inline(always)]
    pub fn consume(&mut self) {
        if let Some(released) = P::RELEASED {
            self.slots.set_tag(self.counter, released);
        }
        self.step_past_released();
    }

    /// The same, if the caller has given the slot any [`Protocol::RELEASED`] tag itself.
    ///
    /// That spares one who holds the slot from finding it again, which takes nine instructions.
    #[inline(always)]
    pub fn step_past_released(&mut self) {
        self.counter = self.counter.wrapping_add(1);
    }

    /// Returns what the caller must now tell the device, if anything.
    #[inline(always)]
    #[must_use]
    pub fn take_progress(&mut self) -> Option<Progress> {
        let freed = self.counter.wrapping_sub(self.reported);
        self.reported = self.counter;
        (freed != 0).then_some(Progress {
            counter: self.counter,
            freed,
        })
    }

    #[inline(always)]
    pub(crate) fn ready_tag(&self, counter: u32) -> Option<u8> {
        let tag = self.slots.tag(counter);
        P::is_ready(tag, counter, self.slots.count()).then_some(tag)
    }

    /// Whether the slot for `counter` holds a completion, as opposed to nothing or the marker.
    #[inline(always)]
    pub(crate) fn holds_completion(&self, counter: u32) -> bool {
        self.ready_tag(counter)
            .is_some_and(|tag| !P::is_marker(tag))
    }

    /// How far `counter` lies ahead of the consumer.
    pub(crate) fn distance(&self, counter: u32) -> u32 {
        counter.wrapping_sub(self.counter)
    }
}
