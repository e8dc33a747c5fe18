// SPDX-License-Identifier: GPL-2.0

//! A packet on its way from the stack to the device.

use super::in_flight::{
    InFlight,
    Mapping,
    Packet, //
};
use crate::{
    bindings,
    hint::cold_path,
    skb::{
        self,
        VlanProtocol, //
    }, //
};
use core::{
    mem::ManuallyDrop,
    slice, //
};
use kernel::{
    dma::DmaAddress,
    prelude::*,
    sync::barrier::{
        smp_mb,
        Full, //
    }, //
};

/// The most pieces that a packet can be in.
pub const MAX_SEGMENTS: u32 = bindings::SKB_MAX_FRAGS + 1;

/// What the helpers return for a mapping that failed.
const MAPPING_ERROR: DmaAddress = !0;

/// The room that a queue keeps, in slots.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// The most that one packet takes. It is at least 1.
    pub(super) max_span: u16,
    /// What must be free for the queue to take a packet. It is at least `max_span`.
    pub(super) needed: u32,
}

/// How a device is to cut a TCP packet up.
#[derive(Clone, Copy)]
pub struct Segmentation<'a> {
    /// The headers to repeat in each frame, up to the end of TCP's.
    pub headers: &'a [u8],
    /// The payload of each frame.
    pub segment_size: u16,
}

/// A packet that the stack wants sent. Dropping it discards it, and counts it as dropped.
///
/// # Invariants
///
/// It owns a reference to `skb`. For `'a` the current thread holds the transmit lock of `ring`,
/// and so is its producer. `ring` has the room that `limits` says is needed, and only this value
/// can use that up. `is_full` is the producer's note that the next packet may find too little.
pub struct Outgoing<'a> {
    pub(super) skb: *mut bindings::sk_buff,
    pub(super) ring: &'a InFlight,
    pub(super) is_full: &'a mut bool,
    pub(super) limits: Limits,
}

impl<'a> Outgoing<'a> {
    #[inline(always)]
    fn shared_info(&self) -> *mut bindings::skb_shared_info {
        // SAFETY: By the invariant the packet is valid.
        unsafe { skb::shared_info(self.skb) }
    }

    #[inline(always)]
    fn head_length(&self) -> u32 {
        // SAFETY: By the invariant the packet is valid.
        unsafe { (*self.skb).len.wrapping_sub((*self.skb).data_len) }
    }

    /// The packet's length in bytes.
    #[inline(always)]
    pub fn length(&self) -> u32 {
        // SAFETY: By the invariant the packet is valid.
        unsafe { (*self.skb).len }
    }

    /// The counter of the first slot that it will take.
    #[inline(always)]
    pub fn counter(&self) -> u32 {
        self.ring.head.slots.get()
    }

    /// Whether it is in one piece, and is to be sent as one frame.
    #[inline(always)]
    pub fn is_simple(&self) -> bool {
        // SAFETY: By the invariant the packet is valid.
        unsafe { (*self.skb).data_len == 0 && (*self.shared_info()).gso_size == 0 }
    }

    /// Its first piece, which is all of a packet that [is simple](Self::is_simple).
    #[inline(always)]
    pub fn head(&self) -> &[u8] {
        // SAFETY: By the invariant the packet is valid, so its head has that many bytes. Nothing
        // changes those of a packet that a driver has been given.
        unsafe { slice::from_raw_parts((*self.skb).data, self.head_length() as usize) }
    }

    /// Whether the device is to fill its TCP or UDP checksum in.
    #[inline(always)]
    pub fn needs_checksum(&self) -> bool {
        // SAFETY: By the invariant the packet is valid, and nothing changes those fields.
        u32::from(unsafe { &*skb::headers(self.skb) }.ip_summed()) == bindings::CHECKSUM_PARTIAL
    }

    /// The tag that the device is to insert.
    #[inline(always)]
    pub fn vlan_tag(&self) -> Option<(VlanProtocol, u16)> {
        // SAFETY: By the invariant the packet is valid. Both members of the union are integers.
        let (all, parts) = unsafe {
            let vlan = &(*skb::headers(self.skb)).__bindgen_anon_2;
            (vlan.vlan_all, vlan.__bindgen_anon_1)
        };
        (all != 0).then(|| (VlanProtocol::from_raw(parts.vlan_proto), parts.vlan_tci))
    }

    /// Adds zeroes until it has `length` bytes.
    #[cold]
    pub fn pad(self, length: u32) -> Result<Self> {
        // SAFETY: By the invariant the packet is ours. After a failure it still is.
        kernel::error::to_result(unsafe { bindings::__skb_put_padto(self.skb, length, false) })?;
        Ok(self)
    }

    /// Maps none of it, for a device that does no DMA or has been given a copy.
    #[inline(always)]
    pub fn map_nothing(self) -> Mapped<'a> {
        Mapped::new(self)
    }

    /// Maps a packet that [is simple](Self::is_simple). Of any other it would map only the head.
    #[inline(always)]
    pub fn map_simple(self) -> Result<(Mapped<'a>, (DmaAddress, u32))> {
        let mut mapped = Mapped::new(self);
        mapped.map_head(0)?;
        let segment = (mapped.packet.head_address, mapped.packet.head_length);
        Ok((mapped, segment))
    }

    /// Maps the packet, apart from the headers of a [`Segmentation`].
    ///
    /// # Errors
    ///
    /// `ENOMEM` if a mapping fails, and `EINVAL` if those headers are not in the packet's head.
    #[inline(always)]
    pub fn map(self) -> Result<Mapped<'a>> {
        let info = self.shared_info();
        let mut mapped = Mapped::new(self);
        // SAFETY: By the invariant the packet is valid.
        let (is_gso, frames, fragments) =
            unsafe { ((*info).gso_size != 0, (*info).gso_segs, (*info).nr_frags) };
        if is_gso {
            let skb = mapped.outgoing.skb;
            // SAFETY: By the invariant the packet is valid. A driver can only offer TSO.
            let length = unsafe { bindings::skb_tcp_all_headers_checked(skb) } as u32;
            if length > mapped.outgoing.head_length() {
                return Err(EINVAL);
            }
            // INVARIANT: Checked above.
            mapped.header_length = length;
            let repeats = u32::from(frames.saturating_sub(1)).wrapping_mul(length);
            mapped.packet.bytes = mapped.packet.bytes.wrapping_add(repeats);
            mapped.packet.frames = frames.max(1);
        }
        mapped.map_head(mapped.header_length)?;

        let ring = mapped.outgoing.ring;
        let first = ring.head.fragments.get();
        for index in 0..usize::from(fragments) {
            // SAFETY: The packet has that many fragments, and by the invariant the ring has entries
            // for them, which are the producer's.
            unsafe {
                let fragment = (&raw const (*info).frags)
                    .cast::<bindings::skb_frag>()
                    .add(index);
                // Some devices take a length of zero for a very large one.
                let length @ 1.. = (*fragment).len else {
                    continue;
                };
                let address = bindings::skb_frag_map_to_device(ring.dma, fragment);
                if address == MAPPING_ERROR {
                    return Err(ENOMEM);
                }
                let entry = ring.fragment(first.wrapping_add(mapped.packet.fragments.into()));
                entry.write(Mapping { address, length });
            }
            // INVARIANT: The entry has been written.
            mapped.packet.fragments = mapped.packet.fragments.wrapping_add(1);
        }
        Ok(mapped)
    }
}

impl Drop for Outgoing<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: By the invariant the reference is ours to give up, and the device is valid.
        unsafe {
            bindings::dev_core_stats_tx_dropped_inc(self.ring.device.as_raw());
            bindings::dev_kfree_skb_any(self.skb);
        }
    }
}

/// A packet that the device can reach. Dropping it unmaps and discards it.
///
/// # Invariants
///
/// It owns the mappings that `packet` describes, whose fragments start at the ring's head.
/// The packet's head has at least `header_length` bytes.
pub struct Mapped<'a> {
    outgoing: Outgoing<'a>,
    packet: Packet,
    header_length: u32,
}

/// What the driver must know to hand the device a packet that is in its queue.
#[must_use]
pub struct Committed {
    /// No other packet is about to follow, so the device must be told now.
    pub ends_batch: bool,
    /// The device had nothing else to send.
    pub was_idle: bool,
}

impl<'a> Mapped<'a> {
    #[inline(always)]
    fn new(outgoing: Outgoing<'a>) -> Self {
        // INVARIANT: There are no mappings.
        Self {
            packet: Packet {
                skb: outgoing.skb,
                head_address: 0,
                head_length: 0,
                bytes: outgoing.length(),
                frames: 1,
                span: 1,
                fragments: 0,
                wants_timestamp: false,
            },
            header_length: 0,
            outgoing,
        }
    }

    /// Maps what the head has after its first `skip` bytes.
    #[inline(always)]
    fn map_head(&mut self, skip: u32) -> Result {
        let length @ 1.. = self.outgoing.head_length().saturating_sub(skip) else {
            return Ok(());
        };
        // SAFETY: The range is in the head of a valid packet, and the parent is bound.
        let address = unsafe {
            let data = (*self.outgoing.skb).data.add(skip as usize);
            bindings::dma_map_to_device(self.outgoing.ring.dma, data.cast(), length as usize)
        };
        if address == MAPPING_ERROR {
            cold_path();
            return Err(ENOMEM);
        }
        // INVARIANT: It has just been mapped.
        (self.packet.head_address, self.packet.head_length) = (address, length);
        Ok(())
    }

    /// How the device is to cut it up, if at all.
    #[inline(always)]
    pub fn segmentation(&self) -> Option<Segmentation<'_>> {
        // SAFETY: By the invariants the packet is valid, and its head has that many bytes.
        (self.header_length != 0).then(|| unsafe {
            let data = (*self.outgoing.skb).data;
            Segmentation {
                headers: slice::from_raw_parts(data, self.header_length as usize),
                segment_size: (*self.outgoing.shared_info()).gso_size,
            }
        })
    }

    /// How many [`Self::segments`] there are.
    #[inline(always)]
    pub fn segment_count(&self) -> u32 {
        u32::from(self.packet.fragments) + u32::from(self.packet.head_length != 0)
    }

    /// The bus address and length of each piece that is mapped. None is empty.
    #[inline(always)]
    pub fn segments(&self) -> impl Iterator<Item = (DmaAddress, u32)> + '_ {
        let (packet, ring) = (&self.packet, self.outgoing.ring);
        let first = ring.head.fragments.get();
        let fragments = (0..packet.fragments).map(move |index| {
            // SAFETY: By the invariant the entry has been written, and is ours.
            let mapping = unsafe { *ring.fragment(first.wrapping_add(index.into())) };
            (mapping.address, mapping.length)
        });
        let head = (packet.head_length != 0).then_some((packet.head_address, packet.head_length));
        Iterator::chain(head.into_iter(), fragments)
    }

    /// Puts the packet in the queue, where it takes `span` slots. Only then may the device have it.
    ///
    /// If the device `can_stamp` it and its sender asks for that, its completion gives the time.
    #[inline(always)]
    pub fn commit(self, span: u16, can_stamp: bool) -> Committed {
        let mut this = ManuallyDrop::new(self);
        let (ring, limits, mut packet) = (this.outgoing.ring, this.outgoing.limits, this.packet);
        packet.span = span.min(limits.max_span).max(1);
        // SAFETY: By the invariants the packet is valid, and a driver may change these flags.
        unsafe {
            let flags = &raw mut (*this.outgoing.shared_info()).tx_flags;
            if *flags != 0 {
                cold_path();
                // CAST: The flags fit the field.
                if can_stamp && *flags & bindings::SKBTX_HW_TSTAMP_NOBPF as u8 != 0 {
                    *flags |= bindings::SKBTX_IN_PROGRESS as u8;
                    packet.wants_timestamp = true;
                }
                bindings::skb_tx_timestamp(packet.skb);
            }
        }

        let counter = ring.head.slots.get();
        // SAFETY: By the invariants the slot is free and ours, and the transmit lock is held.
        let mut ends_batch = unsafe {
            ring.packet(counter).write(packet);
            bindings::netdev_tx_sent_in_batch(ring.txq, packet.bytes)
        };
        let was_idle = ring.tail.slots.get() == counter;
        if packet.fragments != 0 {
            let fragments = &ring.head.fragments;
            fragments.release(fragments.get().wrapping_add(packet.fragments.into()));
        }
        // INVARIANT: The packet and its mappings are now the ring's, which had room for them.
        ring.head
            .slots
            .release(counter.wrapping_add(packet.span.into()));

        if !ring.has_room(limits.needed) {
            *this.outgoing.is_full = true;
            ends_batch = true;
            stop(ring, limits.needed);
        }
        Committed {
            ends_batch,
            was_idle,
        }
    }
}

impl Drop for Mapped<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let (ring, packet) = (self.outgoing.ring, self.packet);
        // SAFETY: By the invariant the mappings are ours.
        unsafe { ring.unmap(&packet, ring.head.fragments.get()) };
    }
}

/// Stops the queue of `ring`, unless its consumer has made room meanwhile.
#[cold]
pub(super) fn stop(ring: &InFlight, needed: u32) {
    // SAFETY: By the invariant of `InFlight` the queue is valid.
    unsafe { bindings::netif_tx_stop_queue(ring.txq) };
    // The consumer moves the tail and then looks at the queue, so one of the two sees the other.
    smp_mb(Full);
    if ring.has_room(needed) {
        // SAFETY: As above.
        unsafe { bindings::netif_tx_start_queue(ring.txq) };
    }
}
