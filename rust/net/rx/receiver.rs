// SPDX-License-Identifier: GPL-2.0

//! Making packets of the frames in a ring's buffers.

use super::{
    buffers::Buffers,
    incoming::Incoming,
    pool::Buffer,
    queue::Poll, //
};
use crate::{
    bindings,
    hint::{
        cold_path,
        prefetch, //
    },
    skb::HEADER_SIZE, //
};
use core::{
    marker::PhantomData,
    mem, //
};
use kernel::{
    dma::DmaAddress,
    prelude::*, //
};

/// Takes the frames of one poll out of their [`Buffers`].
///
/// It calls `repost` for each buffer that it replaces, with its place in its slot and the address of
/// the new one. Whatever the result, the slot is then ready for the device again.
///
/// # Errors
///
/// `EMSGSIZE` if a frame is shorter than its header or longer than the layout allows. `ENOMEM`.
///
/// # Invariants
///
/// `poll` is that of the instance of the buffers' pool.
pub struct Receiver<'a> {
    pub(super) buffers: &'a mut Buffers,
    pub(super) poll: &'a Poll,
    needs_sync: bool,
}

impl<'a> Receiver<'a> {
    /// Starts taking frames. It gives `None` to the poll of another queue than the buffers'.
    #[inline(always)]
    pub fn new(buffers: &'a mut Buffers, poll: &'a Poll) -> Option<Self> {
        if poll.napi != buffers.pool.napi.as_raw() {
            return None;
        }
        // INVARIANT: Checked above.
        Some(Self {
            // SAFETY: The pool is valid.
            needs_sync: unsafe { bindings::page_pool_needs_sync(buffers.pool.raw) },
            buffers,
            poll,
        })
    }

    /// Makes a packet of the `length` bytes in slot `counter`.
    #[inline(always)]
    pub fn take(
        &mut self,
        counter: u32,
        length: u32,
        repost: impl Fn(u32, DmaAddress) + Copy,
    ) -> Result<Incoming<'a>> {
        self.check(length)?;
        let (first, layout) = (self.buffers.first_of(counter), &self.buffers.layout);
        let (headroom, in_head) = (layout.headroom, length.min(layout.capacity));
        // SAFETY: `first` is the index of a slot's first buffer.
        let buffer = unsafe { self.exchange(first, |address| repost(0, address)) }?;
        self.sync_for_cpu(&buffer, in_head);
        prefetch(buffer.start.as_ptr().wrapping_add(headroom as usize));
        // SAFETY: The buffer has left the table, and `in_head` is from a header to its capacity.
        let packet = unsafe { self.build(buffer, headroom, in_head) }?;
        if in_head != length {
            cold_path();
            // SAFETY: `first` is as above.
            unsafe { self.append(packet.skb, first, length, repost) }?;
        }
        Ok(packet)
    }

    #[inline(always)]
    fn check(&self, length: u32) -> Result {
        if length < HEADER_SIZE || length > self.buffers.layout.max_frame {
            cold_path();
            return Err(EMSGSIZE);
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn sync_for_cpu(&self, buffer: &Buffer, length: u32) {
        if self.needs_sync {
            cold_path();
            let (pool, address) = (self.buffers.pool.raw, self.buffers.data_address(*buffer));
            // SAFETY: The pool has mapped the buffer, and no caller passes more than its capacity.
            unsafe { bindings::page_pool_sync_for_cpu(pool, address, length) };
        }
    }

    /// Gives the device a buffer that the CPU may have written to.
    #[inline(always)]
    pub(super) fn reuse(&self, buffer: &Buffer) {
        if self.needs_sync {
            cold_path();
            let pool = &self.buffers.pool;
            // SAFETY: The pool has mapped the buffer, which has that size.
            unsafe { bindings::page_pool_sync_for_device(pool.raw, buffer.address, pool.size) };
        }
    }

    /// Puts a new buffer at `index`, and returns the old one, which the caller then owns.
    ///
    /// # Safety
    ///
    /// `index` is in the table.
    #[inline(always)]
    pub(super) unsafe fn exchange(
        &mut self,
        index: usize,
        repost: impl FnOnce(DmaAddress),
    ) -> Result<Buffer> {
        // SAFETY: By the invariant this is the pool's poll.
        let Some(new) = (unsafe { self.buffers.pool.alloc(bindings::GFP_RX_REFILL) }) else {
            cold_path();
            return Err(ENOMEM);
        };
        // SAFETY: By the safety requirements.
        let old = mem::replace(unsafe { self.buffers.table.get_unchecked_mut(index) }, new);
        repost(self.buffers.data_address(new));
        Ok(old)
    }

    /// Makes `buffer` the head of a packet, or else frees it.
    ///
    /// # Safety
    ///
    /// The caller owns `buffer`, which is from the pool. The `length` bytes from `offset` on are at
    /// least a header, and end before its tailroom.
    #[inline(always)]
    pub(super) unsafe fn build(
        &self,
        buffer: Buffer,
        offset: u32,
        length: u32,
    ) -> Result<Incoming<'a>> {
        let start = buffer.start.as_ptr();
        // SAFETY: This is a poll, and the buffer is ours and has that size.
        let skb = unsafe { bindings::napi_build_skb(start.cast(), self.buffers.layout.size) };
        if skb.is_null() {
            cold_path();
            // SAFETY: It is still ours.
            unsafe { buffer.free() };
            return Err(ENOMEM);
        }
        // SAFETY: The socket buffer is new and empty, and by the safety requirements the frame lies
        // within its head. This is `skb_reserve()`, `skb_put()` and `skb_mark_for_recycle()`.
        unsafe {
            (*skb).data = start.add(offset as usize);
            (*skb).tail = offset.wrapping_add(length);
            (*skb).len = length;
            (*skb).queue_mapping = self.buffers.queue_mapping;
            (*skb).set_pp_recycle(1);
        }
        // INVARIANT: By the safety requirements, and the invariant of `Poll`.
        Ok(Incoming {
            skb,
            napi: self.poll.napi,
            _poll: PhantomData,
        })
    }

    /// Adds the part of a frame that is not in its first buffer.
    ///
    /// # Safety
    ///
    /// `first` is the index of a slot's first buffer.
    /// `skb` is from [`Self::build`], and has no fragments.
    #[inline(never)]
    unsafe fn append(
        &mut self,
        skb: *mut bindings::sk_buff,
        first: usize,
        length: u32,
        repost: impl Fn(u32, DmaAddress),
    ) -> Result {
        let layout = self.buffers.layout;
        for place in 1..layout.count {
            let part @ 1.. = length
                .saturating_sub(place * layout.capacity)
                .min(layout.capacity)
            else {
                break;
            };
            let index = first + place as usize;
            // SAFETY: The index is within the slot.
            let buffer = unsafe { self.exchange(index, |address| repost(place, address)) }?;
            self.sync_for_cpu(&buffer, part);
            let data = buffer.start.as_ptr().wrapping_add(layout.headroom as usize);
            // SAFETY: The buffer is ours to give, and the packet recycles pages of pools. A slot
            // has no more buffers than a packet can have fragments. The cast is of a capacity.
            unsafe {
                bindings::skb_add_rx_frag_va(skb, data.cast(), part as c_int, layout.size);
            }
        }
        Ok(())
    }
}
