// SPDX-License-Identifier: GPL-2.0

//! The buffers of a receive ring.
//!
//! A buffer only leaves its slot once there is another to take its place. So a ring is always full,
//! and when memory is short it loses packets but cannot stall.

use super::{
    incoming::Incoming,
    pool::{
        Buffer,
        Pool, //
    },
    queue::{
        Poll,
        Queue,
        Ring, //
    }, //
};
use crate::{
    bindings,
    hint::{
        cold_path,
        prefetch, //
    },
    rtnl::Rtnl,
    skb::HEADER_SIZE,
    xdp::{
        Frame,
        Program, //
    }, //
};
use core::{
    marker::PhantomData,
    mem, //
};
use kernel::{
    dma::DmaAddress,
    prelude::*, //
};

/// The sizes that buffers come in.
const SMALL: u32 = 2048;
const LARGE: u32 = 4096;

/// How frames lie in buffers. Each buffer has room to become the head of a socket buffer.
///
/// # Invariants
///
/// `headroom + capacity + SKB_TAILROOM == size`, and `count` is from 1 to `SKB_MAX_FRAGS`.
/// With `xdp`, `count` is 1 and the headroom is that which XDP needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct BufferLayout {
    size: u32,
    headroom: u32,
    capacity: u32,
    count: u32,
    max_frame: u32,
    xdp: bool,
}

impl BufferLayout {
    /// Lays out frames of up to `max_frame` bytes. `ERANGE` if they are too long, as they are for
    /// `xdp` unless they fit one buffer.
    pub fn new(max_frame: u32, xdp: bool) -> Result<Self> {
        let headroom = match xdp {
            true => bindings::SKB_XDP_HEADROOM,
            // SAFETY: It returns a constant.
            false => unsafe { bindings::skb_default_headroom() },
        };
        let capacity_of = |size: u32| size.saturating_sub(headroom + bindings::SKB_TAILROOM);
        let size = match max_frame <= capacity_of(SMALL) {
            true => SMALL,
            false => LARGE,
        };
        let count = max_frame.div_ceil(capacity_of(size).max(1));
        let most = if xdp { 1 } else { bindings::SKB_MAX_FRAGS };
        if max_frame < HEADER_SIZE || capacity_of(size) < HEADER_SIZE || count > most {
            return Err(ERANGE);
        }
        // INVARIANT: Checked above.
        Ok(Self {
            size,
            headroom,
            capacity: capacity_of(size),
            count,
            max_frame,
            xdp,
        })
    }

    /// The buffers in each slot.
    pub fn buffers(&self) -> u32 {
        self.count
    }

    /// The bytes that the device may write to each.
    pub fn capacity(&self) -> u32 {
        self.capacity
    }
}

/// A ring of slots, each with the buffers for one frame. Dropping it may sleep.
///
/// A slot is named by a counter, whose low bits select it.
///
/// # Invariants
///
/// It owns each buffer in `table`, which is from `pool` and has `layout.size` bytes. Once it has
/// been created there are `(mask + 1) * layout.count`. There is no `program` without `layout.xdp`.
pub struct Buffers {
    table: KVVec<Buffer>,
    mask: u32,
    layout: BufferLayout,
    /// What `skb_record_rx_queue()` stores for this queue.
    queue_mapping: u16,
    program: Option<Program>,
    pool: Pool,
}

// SAFETY: The buffers are plain memory, which any thread may give back.
unsafe impl Send for Buffers {}

impl Buffers {
    /// Allocates and maps the buffers of `slots` slots, a power of two, for use by `queue`.
    pub fn new<R: Ring>(
        rtnl: &Rtnl,
        queue: &Queue<R>,
        slots: u32,
        layout: BufferLayout,
    ) -> Result<Self> {
        if !slots.is_power_of_two() {
            return Err(EINVAL);
        }
        let count = slots.checked_mul(layout.count).ok_or(EINVAL)? as usize;
        let place = (&queue.device, &queue.napi, queue.index);
        let mut buffers = Self {
            table: KVVec::with_capacity(count, GFP_KERNEL | __GFP_NOWARN)?,
            mask: slots - 1,
            layout,
            queue_mapping: queue.index.wrapping_add(1),
            program: None,
            pool: Pool::new(rtnl, place, (count, layout.size), layout.xdp)?,
        };
        for _ in 0..count {
            // SAFETY: No buffer has left the ring.
            let buffer = unsafe { buffers.pool.alloc(bindings::GFP_RX_FILL) }.ok_or(ENOMEM)?;
            // INVARIANT: It is from the pool, and the table has room for all.
            buffers.table.push_within_capacity(buffer)?;
        }
        Ok(buffers)
    }

    /// The bus addresses to give the device for the buffers of slot `counter`.
    pub fn addresses(&self, counter: u32) -> impl Iterator<Item = DmaAddress> + '_ {
        let slot = self.table.iter().skip(self.first_of(counter));
        slot.take(self.layout.count as usize)
            .map(|&buffer| self.data_address(buffer))
    }

    /// Has `program` run from now on, if the buffers were laid out for XDP.
    pub fn set_program(&mut self, program: Option<Program>) {
        // INVARIANT: Checked here.
        self.program = program.filter(|_| self.layout.xdp);
    }

    /// Starts taking frames. It gives `None` to the poll of another queue than the buffers'.
    #[inline(always)]
    pub fn receiver<'a>(&'a mut self, poll: &'a Poll) -> Option<Receiver<'a>> {
        if poll.napi != self.pool.napi.as_raw() {
            return None;
        }
        // INVARIANT: Checked above.
        Some(Receiver {
            // SAFETY: The pool is valid.
            needs_sync: unsafe { bindings::page_pool_needs_sync(self.pool.raw) },
            buffers: self,
            poll,
        })
    }

    #[inline(always)]
    fn first_of(&self, counter: u32) -> usize {
        (counter & self.mask).wrapping_mul(self.layout.count) as usize
    }

    #[inline(always)]
    fn data_address(&self, buffer: Buffer) -> DmaAddress {
        buffer.address.wrapping_add(self.layout.headroom.into())
    }
}

impl Drop for Buffers {
    fn drop(&mut self) {
        for buffer in &self.table {
            // SAFETY: By the invariant it is ours, and the table is not used again.
            unsafe { buffer.free() };
        }
    }
}

/// What has become of a frame that an XDP program has seen.
pub enum Verdict<'a> {
    /// It is for the stack.
    Pass(Incoming<'a>),
    /// It is to be sent back.
    Transmit(Frame),
    /// It has gone to another device, a CPU or a socket.
    Redirected,
    /// The program has dropped it.
    Dropped,
    /// The program has failed, or its frame could not be redirected.
    Aborted,
}

/// Takes the frames of one poll out of their [`Buffers`].
///
/// The methods call `repost` for each buffer that they replace, with its place in its slot and the
/// address of the new one. Whatever they return, the slot is then ready for the device again.
///
/// # Errors
///
/// `EMSGSIZE` if a frame is shorter than its header or longer than the layout allows. `ENOMEM`.
///
/// # Invariants
///
/// `poll` is that of the instance of the buffers' pool.
pub struct Receiver<'a> {
    buffers: &'a mut Buffers,
    poll: &'a Poll,
    needs_sync: bool,
}

impl<'a> Receiver<'a> {
    /// Whether frames should go to [`Self::run_program`].
    #[inline(always)]
    pub fn has_program(&self) -> bool {
        self.buffers.program.is_some()
    }

    /// Makes a packet of the `length` bytes in slot `counter`.
    #[inline(always)]
    pub fn take(
        &mut self,
        counter: u32,
        length: u32,
        mut repost: impl FnMut(u32, DmaAddress),
    ) -> Result<Incoming<'a>> {
        self.check(length)?;
        let (first, layout) = (self.buffers.first_of(counter), &self.buffers.layout);
        let (headroom, in_head) = (layout.headroom, length.min(layout.capacity));
        // SAFETY: `first` is the index of a slot's first buffer.
        let buffer = unsafe { self.exchange(first, |address| repost(0, address)) }?;
        self.sync_for_cpu(buffer, in_head);
        prefetch(buffer.start.as_ptr().wrapping_add(headroom as usize));
        // SAFETY: The buffer has left the table, and `in_head` is from a header to its capacity.
        let packet = unsafe { self.build(buffer, headroom, in_head) }?;
        if in_head != length {
            // SAFETY: `first` is as above, and the length has been checked.
            unsafe { self.append(&packet, first, length, &mut repost) }?;
        }
        Ok(packet)
    }

    /// Shows the XDP program the `length` bytes in slot `counter`. `ENOENT` if there is none.
    #[inline(always)]
    pub fn run_program(
        &mut self,
        counter: u32,
        length: u32,
        repost: impl FnOnce(u32, DmaAddress),
    ) -> Result<Verdict<'a>> {
        self.check(length)?;
        let buffers = &*self.buffers;
        let program = buffers.program.as_ref().ok_or(ENOENT)?.as_raw();
        let index = (counter & buffers.mask) as usize;
        // SAFETY: By the invariants, with a program each slot has one buffer.
        let buffer = *unsafe { buffers.table.get_unchecked(index) };
        self.sync_for_cpu(buffer, length);
        let start = buffer.start.as_ptr();
        let data = start.wrapping_add(buffers.layout.headroom as usize);
        let mut xdp = bindings::xdp_buff {
            data: data.cast(),
            data_end: data.wrapping_add(length as usize).cast(),
            data_meta: data.cast(),
            data_hard_start: start.cast(),
            rxq: buffers.pool.info.get(),
            txq: core::ptr::null_mut(),
            __bindgen_anon_1: bindings::xdp_buff__bindgen_ty_1 {
                __bindgen_anon_1: bindings::xdp_buff__bindgen_ty_1__bindgen_ty_1 {
                    frame_sz: buffers.layout.size,
                    flags: 0,
                },
            },
        };
        // SAFETY: This is a poll. The buffer is ours, has the room that XDP needs on both sides,
        // and holds the frame, whose length has been checked.
        let action = unsafe { bindings::bpf_prog_run_xdp(program, &mut xdp) };
        if action == bindings::xdp_action_XDP_DROP {
            self.reuse(buffer);
            return Ok(Verdict::Dropped);
        }
        // SAFETY: The index is in the table, and `program` has just run on that buffer.
        unsafe { self.act(action, (program, &mut xdp), index, repost) }
    }

    /// Tells the tracepoint that a [`Verdict::Transmit`] could not be carried out.
    #[cold]
    pub fn report_unsent(&self) {
        if let Some(program) = &self.buffers.program {
            let (dev, action) = (
                self.buffers.pool.device.as_raw(),
                bindings::xdp_action_XDP_TX,
            );
            // SAFETY: Both pointers are valid.
            unsafe { bindings::trace_xdp_exception(dev, program.as_raw(), action) };
        }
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
    fn sync_for_cpu(&self, buffer: Buffer, length: u32) {
        if self.needs_sync {
            cold_path();
            let (pool, address) = (self.buffers.pool.raw, self.buffers.data_address(buffer));
            // SAFETY: The pool has mapped the buffer, and no caller passes more than its capacity.
            unsafe { bindings::page_pool_sync_for_cpu(pool, address, length) };
        }
    }

    /// Gives the device a buffer that the CPU may have written to.
    #[inline(always)]
    fn reuse(&self, buffer: Buffer) {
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
    unsafe fn exchange(&mut self, index: usize, repost: impl FnOnce(DmaAddress)) -> Result<Buffer> {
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
    unsafe fn build(&self, buffer: Buffer, offset: u32, length: u32) -> Result<Incoming<'a>> {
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
    /// `first` is the index of a slot's first buffer, and `length` has passed [`Self::check`].
    /// `packet` has no fragments.
    #[inline(never)]
    unsafe fn append(
        &mut self,
        packet: &Incoming<'_>,
        first: usize,
        length: u32,
        repost: &mut impl FnMut(u32, DmaAddress),
    ) -> Result {
        let layout = self.buffers.layout;
        for place in 1..length.div_ceil(layout.capacity) {
            let part = (length - place * layout.capacity).min(layout.capacity);
            let index = first + place as usize;
            // SAFETY: A frame of a checked length ends within its slot.
            let buffer = unsafe { self.exchange(index, |address| repost(place, address)) }?;
            self.sync_for_cpu(buffer, part);
            let data = buffer.start.as_ptr().wrapping_add(layout.headroom as usize);
            // SAFETY: The buffer is ours to give, and the packet recycles pages of pools. A slot
            // has no more buffers than a packet can have fragments. The cast is of a capacity.
            unsafe {
                bindings::skb_add_rx_frag_va(packet.skb, data.cast(), part as c_int, layout.size);
            }
        }
        Ok(())
    }

    /// Carries out any `action` but a drop.
    ///
    /// # Safety
    ///
    /// `index` is in the table, and `program` has just returned `action` for that buffer as `xdp`.
    #[inline(never)]
    unsafe fn act(
        &mut self,
        action: u32,
        (program, xdp): (*mut bindings::bpf_prog, &mut bindings::xdp_buff),
        index: usize,
        repost: impl FnOnce(u32, DmaAddress),
    ) -> Result<Verdict<'a>> {
        use bindings::{
            xdp_action_XDP_ABORTED as ABORTED,
            xdp_action_XDP_PASS as PASS,
            xdp_action_XDP_REDIRECT as REDIRECT,
            xdp_action_XDP_TX as TX, //
        };
        let dev = self.buffers.pool.device.as_raw();
        // SAFETY: By the safety requirements.
        let buffer = *unsafe { self.buffers.table.get_unchecked(index) };
        if !matches!(action, PASS | TX | REDIRECT) {
            // SAFETY: Both pointers are valid.
            unsafe {
                if action != ABORTED {
                    bindings::bpf_warn_invalid_xdp_action(dev, program, action);
                }
                bindings::trace_xdp_exception(dev, program, action);
            }
            self.reuse(buffer);
            return Ok(Verdict::Aborted);
        }
        // SAFETY: By the safety requirements.
        unsafe { self.exchange(index, |address| repost(0, address)) }
            .inspect_err(|_| self.reuse(buffer))?;

        // CAST: BPF's helpers keep these pointers in order, and within the buffer.
        let distance = |from: *mut c_void, to: *mut c_void| (to.addr() - from.addr()) as u32;
        let offset = distance(xdp.data_hard_start, xdp.data);
        let length = distance(xdp.data, xdp.data_end);
        match action {
            PASS => {
                // SAFETY: The buffer has left the table. BPF's helpers leave a frame its header,
                // and keep it out of the tailroom.
                let packet = unsafe { self.build(buffer, offset, length) }?;
                if let metadata @ 1.. = distance(xdp.data_meta, xdp.data) {
                    // SAFETY: The packet is ours, and that many bytes precede its data. BPF's
                    // helpers keep the length within a byte.
                    unsafe { bindings::skb_metadata_set(packet.skb, metadata as u8) };
                }
                Ok(Verdict::Pass(packet))
            }
            TX => {
                self.reuse(buffer);
                // INVARIANT: The buffer has left the table.
                Ok(Verdict::Transmit(Frame {
                    buffer: buffer.start,
                    segment: (buffer.address + DmaAddress::from(offset), length),
                }))
            }
            // SAFETY: This is the poll that ran the program. On success the callee owns the
            // buffer, which has left the table, and the poll flushes before it ends.
            _ if unsafe { bindings::xdp_do_redirect(dev, xdp, program) } == 0 => {
                self.poll.has_redirected.set(true);
                Ok(Verdict::Redirected)
            }
            _ => {
                // SAFETY: The buffer is still ours.
                unsafe { buffer.free() };
                Ok(Verdict::Aborted)
            }
        }
    }
}
