// SPDX-License-Identifier: GPL-2.0

//! The buffers of a receive ring.
//!
//! A buffer only leaves its slot once there is another to take its place. So a ring is always full,
//! and when memory is short it loses packets but cannot stall.

use super::{
    pool::{
        Buffer,
        Pool, //
    },
    queue::{
        Queue,
        Ring, //
    }, //
};
use crate::{
    bindings,
    rtnl::Rtnl,
    skb::HEADER_SIZE,
    xdp::Program, //
};
use kernel::{
    dma::DmaAddress,
    prelude::*, //
};

/// The sizes that buffers come in.
const SMALL: u32 = 2048;
const LARGE: u32 = 4096;

fn headroom(xdp: bool) -> u32 {
    match xdp {
        true => bindings::SKB_XDP_HEADROOM,
        // SAFETY: It returns a constant.
        false => unsafe { bindings::skb_default_headroom() },
    }
}

fn capacity(size: u32, headroom: u32) -> u32 {
    size.saturating_sub(headroom + bindings::SKB_TAILROOM)
}

/// How frames lie in buffers. Each buffer has room to become the head of a socket buffer.
///
/// # Invariants
///
/// `headroom + capacity + SKB_TAILROOM == size`, and `count` is from 1 to `SKB_MAX_FRAGS`.
/// With `xdp`, `count` is 1 and the headroom is that which XDP needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct BufferLayout {
    pub(super) size: u32,
    pub(super) headroom: u32,
    pub(super) capacity: u32,
    pub(super) count: u32,
    pub(super) max_frame: u32,
    xdp: bool,
}

impl BufferLayout {
    /// Lays out frames of up to `max_frame` bytes. `ERANGE` if they are too long, as they are for
    /// `xdp` unless they fit one buffer.
    pub fn new(max_frame: u32, xdp: bool) -> Result<Self> {
        let headroom = headroom(xdp);
        let capacity_of = |size| capacity(size, headroom);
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

    /// The longest frame that fits so many `buffers`, without XDP.
    pub fn longest_frame(buffers: u32) -> u32 {
        capacity(LARGE, headroom(false)) * buffers.min(bindings::SKB_MAX_FRAGS)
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
    pub(super) table: KVVec<Buffer>,
    pub(super) mask: u32,
    pub(super) layout: BufferLayout,
    /// What `skb_record_rx_queue()` stores for this queue.
    pub(super) queue_mapping: u16,
    pub(super) program: Option<Program>,
    pub(super) pool: Pool,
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

    #[inline(always)]
    pub(super) fn first_of(&self, counter: u32) -> usize {
        (counter & self.mask).wrapping_mul(self.layout.count) as usize
    }

    #[inline(always)]
    pub(super) fn data_address(&self, buffer: Buffer) -> DmaAddress {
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
