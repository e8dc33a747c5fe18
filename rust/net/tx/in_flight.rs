// SPDX-License-Identifier: GPL-2.0

//! The packets that a device has been given, and their DMA mappings.

use crate::{
    bindings,
    device::Device, //
};
use core::{
    cell::UnsafeCell,
    sync::atomic::{
        compiler_fence,
        Ordering, //
    }, //
};
use kernel::{
    dma::DmaAddress,
    prelude::*,
    sync::{
        barrier::{
            smp_mb,
            Full, //
        },
        Arc, //
    }, //
};

/// A counter that one CPU writes and another reads. The accesses of [`kernel::sync::atomic`] are
/// calls into C unless the kernel inlines its helpers.
#[derive(Default)]
pub(super) struct Counter(UnsafeCell<u32>);

impl Counter {
    /// x86 only ever lets a read overtake a write, which neither acquire nor release forbids.
    #[inline(always)]
    fn fence(order: Ordering) {
        match cfg!(CONFIG_X86_64) {
            true => compiler_fence(order),
            false => smp_mb(Full),
        }
    }

    /// The same as `READ_ONCE()`.
    #[inline(always)]
    pub(super) fn get(&self) -> u32 {
        // SAFETY: The pointer is valid, and all accesses are volatile.
        unsafe { self.0.get().read_volatile() }
    }

    /// The same as `smp_load_acquire()`.
    #[inline(always)]
    pub(super) fn acquire(&self) -> u32 {
        let value = self.get();
        Self::fence(Ordering::Acquire);
        value
    }

    /// The same as `smp_store_release()`.
    #[inline(always)]
    pub(super) fn release(&self, value: u32) {
        Self::fence(Ordering::Release);
        // SAFETY: The pointer is valid, and all accesses are volatile.
        unsafe { self.0.get().write_volatile(value) }
    }
}

/// How far one side has come. It has a cache line to itself.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct Position {
    pub(super) slots: Counter,
    pub(super) fragments: Counter,
}

/// A streaming mapping towards the device.
#[derive(Clone, Copy)]
pub(super) struct Mapping {
    pub(super) address: DmaAddress,
    pub(super) length: u32,
}

/// What is kept of a packet, at its first slot.
#[derive(Clone, Copy)]
pub(super) struct Packet {
    pub(super) skb: *mut bindings::sk_buff,
    /// The mapping of its head, unless `head_length` is zero.
    pub(super) head_address: DmaAddress,
    pub(super) head_length: u32,
    /// What it amounts to on the wire.
    pub(super) bytes: u32,
    pub(super) frames: u16,
    /// How many slots it takes.
    pub(super) span: u16,
    /// How many entries of [`InFlight::fragments`] it has.
    pub(super) fragments: u8,
    pub(super) wants_timestamp: bool,
}

/// A queue of packets with one producer and one consumer, which share no lock.
///
/// # Invariants
///
/// Both tables have room for `mask + 1` entries. From `tail.slots` to `head.slots`, `packets` holds
/// a chain of packets, each `span` after the last, which the queue owns. From `tail.fragments` to
/// `head.fragments`, `fragments` holds their mappings in order. Neither range is longer than its
/// table. Only the consumer uses those entries and writes `tail`, and only the producer uses the
/// rest and writes `head`. `txq` is a queue of `device`, and `dma` is its parent.
pub(super) struct InFlight {
    pub(super) head: Position,
    pub(super) tail: Position,
    packets: KVVec<UnsafeCell<Packet>>,
    fragments: KVVec<UnsafeCell<Mapping>>,
    pub(super) mask: u32,
    pub(super) txq: *mut bindings::netdev_queue,
    pub(super) dma: *mut bindings::device,
    pub(super) device: Arc<Device>,
}

// SAFETY: Any thread may unmap and free a packet.
unsafe impl Send for InFlight {}

// SAFETY: By the invariant, each entry has one user at a time.
unsafe impl Sync for InFlight {}

impl InFlight {
    /// # Safety
    ///
    /// `txq` is a queue of `device`.
    pub(super) unsafe fn new(
        device: &Arc<Device>,
        txq: *mut bindings::netdev_queue,
        slots: u32,
    ) -> Result<Self> {
        if !slots.is_power_of_two() {
            return Err(EINVAL);
        }
        let flags = GFP_KERNEL | __GFP_NOWARN;
        // INVARIANT: Both ranges are empty. The tables' lengths stay zero, since an entry is only
        // valid while it is in its range.
        Ok(Self {
            head: Position::default(),
            tail: Position::default(),
            packets: KVVec::with_capacity(slots as usize, flags)?,
            fragments: KVVec::with_capacity(slots as usize, flags)?,
            mask: slots - 1,
            txq,
            dma: device.parent(),
            device: device.clone(),
        })
    }

    /// The entry of slot `counter`, which is valid for writes.
    #[inline(always)]
    pub(super) fn packet(&self, counter: u32) -> *mut Packet {
        let index = (counter & self.mask) as usize;
        UnsafeCell::raw_get(self.packets.as_ptr().wrapping_add(index))
    }

    /// The entry of fragment `counter`, which is valid for writes.
    #[inline(always)]
    pub(super) fn fragment(&self, counter: u32) -> *mut Mapping {
        let index = (counter & self.mask) as usize;
        UnsafeCell::raw_get(self.fragments.as_ptr().wrapping_add(index))
    }

    /// Whether `slots` slots are free, and entries for the fragments of any packet.
    #[inline(always)]
    pub(super) fn has_room(&self, slots: u32) -> bool {
        let used = |head: &Counter, tail: &Counter| head.get().wrapping_sub(tail.acquire());
        let fits = |used: u32, more: u32| used.wrapping_add(more) <= self.mask;
        let (head, tail) = (&self.head, &self.tail);
        fits(used(&head.slots, &tail.slots), slots)
            && fits(
                used(&head.fragments, &tail.fragments),
                bindings::SKB_MAX_FRAGS,
            )
    }

    pub(super) fn is_empty(&self) -> bool {
        self.head.slots.get() == self.tail.slots.get()
    }

    /// Undoes the mappings of `packet`, whose fragments start at entry `first`.
    ///
    /// # Safety
    ///
    /// The caller owns those mappings and entries, and does not use them again.
    #[inline(never)]
    pub(super) unsafe fn unmap(&self, packet: &Packet, first: u32) {
        // SAFETY: By the safety requirements and the invariant.
        unsafe {
            if let length @ 1.. = packet.head_length as usize {
                bindings::dma_unmap_to_device(self.dma, packet.head_address, length);
            }
            for index in 0..packet.fragments {
                let Mapping { address, length } = *self.fragment(first.wrapping_add(index.into()));
                bindings::dma_unmap_to_device(self.dma, address, length as usize);
            }
        }
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        let (mut slot, mut fragment) = (self.tail.slots.get(), self.tail.fragments.get());
        while slot != self.head.slots.get() {
            // SAFETY: By the invariant there is a packet at `slot`, which is ours.
            unsafe {
                let packet = *self.packet(slot);
                self.unmap(&packet, fragment);
                bindings::dev_kfree_skb_any(packet.skb);
                slot = slot.wrapping_add(packet.span.into());
                fragment = fragment.wrapping_add(packet.fragments.into());
            }
        }
    }
}
