// SPDX-License-Identifier: GPL-2.0

//! Freeing the packets that a device has sent.

use super::in_flight::InFlight;
use crate::{
    bindings,
    hint::cold_path,
    stats::Traffic, //
};
use kernel::prelude::*;

/// The packets of a queue, as one poll sees them.
///
/// # Invariants
///
/// For `'a` the current thread is the consumer of `ring`, in a poll with `budget`. The packets
/// from `tail` to `head` are in flight, with their fragments from `fragment` on. Those from the
/// ring's own tail up to `tail` have been freed, and [`Self::finish`] will tell the ring.
/// `needs_unmap` was found out after the packets before `head` were mapped.
pub struct Completions<'a> {
    ring: &'a InFlight,
    head: u32,
    tail: u32,
    fragment: u32,
    needs_unmap: bool,
    budget: c_int,
    frames: u32,
    bytes: u32,
}

impl<'a> Completions<'a> {
    /// # Safety
    ///
    /// The caller is the consumer of `ring`, in a poll with `budget`, and calls [`Self::finish`].
    #[inline(always)]
    pub(super) unsafe fn new(ring: &'a InFlight, budget: c_int) -> Self {
        let tail = ring.tail.slots.get();
        // INVARIANT: It knows of no packet yet.
        let mut this = Self {
            ring,
            head: tail,
            tail,
            fragment: ring.tail.fragments.get(),
            needs_unmap: true,
            budget,
            frames: 0,
            bytes: 0,
        };
        this.catch_up();
        this
    }

    /// Takes note of the packets that have been committed by now.
    #[inline(always)]
    fn catch_up(&mut self) {
        self.head = self.ring.head.slots.acquire();
        // SAFETY: By the invariant of `InFlight` the device is valid.
        self.needs_unmap = unsafe { bindings::dma_unmap_is_needed(self.ring.dma) };
    }

    /// The counter of the oldest slot that is in use. Those before it are the driver's to prepare
    /// for their next use, until the poll returns.
    #[inline(always)]
    pub fn tail(&self) -> u32 {
        self.tail
    }

    /// What has been freed in this poll.
    #[inline(always)]
    pub fn traffic(&self) -> Traffic {
        Traffic {
            packets: self.frames.into(),
            bytes: self.bytes.into(),
        }
    }

    /// Frees the packets up to the one in the slot that the low bits of `counter` select.
    ///
    /// `timestamp` gives the time at which they were sent, in nanoseconds of the device's clock.
    /// It returns `false`, and does nothing, if that slot is not in use.
    #[inline(always)]
    pub fn free_through(&mut self, counter: u32, timestamp: impl Fn() -> Option<i64>) -> bool {
        let (ring, start) = (self.ring, self.tail);
        let distance = counter.wrapping_sub(start) & ring.mask;
        if distance >= self.head.wrapping_sub(start) {
            cold_path();
            self.catch_up();
            if distance >= self.head.wrapping_sub(start) {
                return false;
            }
        }
        loop {
            // SAFETY: `tail` is before `head`, so by the invariants there is a packet, which is
            // ours along with its mappings. Without `needs_unmap` those hold no resource.
            unsafe {
                let packet = &*ring.packet(self.tail);
                if self.needs_unmap {
                    ring.unmap(packet, self.fragment);
                }
                if packet.wants_timestamp {
                    cold_path();
                    if let Some(nanoseconds) = timestamp() {
                        let mut stamps = bindings::skb_shared_hwtstamps::default();
                        stamps.__bindgen_anon_1.hwtstamp = nanoseconds;
                        bindings::skb_tstamp_tx(packet.skb, &mut stamps);
                    }
                }
                // INVARIANT: The next packet follows this one.
                self.tail = self.tail.wrapping_add(packet.span.into());
                self.fragment = self.fragment.wrapping_add(packet.fragments.into());
                self.frames = self.frames.wrapping_add(packet.frames.into());
                self.bytes = self.bytes.wrapping_add(packet.bytes);
                bindings::napi_consume_skb(packet.skb, self.budget);
            }
            if self.tail.wrapping_sub(start) > distance {
                return true;
            }
        }
    }

    /// Gives the producer the slots that have been freed. Returns whether it has stopped its queue.
    #[inline(always)]
    pub(super) fn finish(self) -> bool {
        let ring = self.ring;
        if self.frames == 0 {
            return false;
        }
        ring.tail.fragments.release(self.fragment);
        ring.tail.slots.release(self.tail);
        // SAFETY: The queue is valid, only its consumer calls this, and those bytes were queued.
        unsafe { bindings::netdev_txq_completed_mb(ring.txq, self.frames, self.bytes) }
    }
}
