// SPDX-License-Identifier: GPL-2.0

//! A page pool whose pages are cut into buffers of one size.
//!
//! C header: [`include/net/page_pool/helpers.h`](srctree/include/net/page_pool/helpers.h)

use crate::{
    bindings,
    device::Device,
    napi::Napi,
    rtnl::Rtnl, //
};
use core::ptr::NonNull;
use kernel::{
    dma::DmaAddress,
    error::{
        from_err_ptr,
        to_result, //
    },
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc,
    types::Opaque, //
};

/// The most pages that a pool may keep for reuse.
const MAX_KEPT_PAGES: usize = 16384;

/// Where a buffer starts, for the CPU and for the device. It owns nothing.
#[derive(Clone, Copy)]
pub(super) struct Buffer {
    pub(super) start: NonNull<u8>,
    pub(super) address: DmaAddress,
}

impl Buffer {
    /// # Safety
    ///
    /// The caller owns the buffer, and does not use it again.
    #[inline]
    pub(super) unsafe fn free(self) {
        // SAFETY: By the safety requirements.
        unsafe { bindings::page_pool_put_va(self.start.as_ptr().cast()) }
    }
}

/// # Invariants
///
/// `raw` is a pool that maps its pages for the parent of `device`, and that recycles them without
/// a lock while `napi` runs. `info` is zeroed, or registered. `size` divides a page. The pool owns
/// `spares` adjacent buffers, of which `spare` is the first.
pub(super) struct Pool {
    pub(super) raw: *mut bindings::page_pool,
    spare: Buffer,
    spares: u32,
    per_page: u32,
    pub(super) size: u32,
    pub(super) info: KBox<Opaque<bindings::xdp_rxq_info>>,
    pub(super) napi: Arc<Napi>,
    pub(super) device: Arc<Device>,
}

// SAFETY: A page pool is not tied to a thread.
unsafe impl Send for Pool {}

impl Pool {
    /// Creates the pool of a ring with `count` buffers, for receive queue `queue`.
    ///
    /// With `transmits` the device may read the buffers too.
    pub(super) fn new(
        rtnl: &Rtnl,
        (device, napi, queue): (&Arc<Device>, &Arc<Napi>, u16),
        (count, size): (usize, u32),
        transmits: bool,
    ) -> Result<Self> {
        // Unregistration detaches the pools that exist at that time.
        device.ensure_registered(rtnl)?;
        if !size.is_power_of_two() || size as usize > PAGE_SIZE {
            return Err(EINVAL);
        }
        let per_page = PAGE_SIZE / size as usize;
        let pages = count.div_ceil(per_page).min(MAX_KEPT_PAGES).try_into()?;
        let (per_page, dev, queue) = (per_page.try_into()?, device.as_raw(), queue.into());
        let info = KBox::new(Opaque::zeroed(), GFP_KERNEL)?;
        // SAFETY: The device, its parent and the instance outlast the pool's use of them.
        let raw = from_err_ptr(unsafe {
            bindings::page_pool_create_for_queue(dev, napi.as_raw(), queue, pages, transmits)
        })?;
        // INVARIANT: There are no spares.
        let pool = Self {
            raw,
            spare: Buffer {
                start: NonNull::dangling(),
                address: 0,
            },
            spares: 0,
            per_page,
            size,
            info,
            napi: napi.clone(),
            device: device.clone(),
        };
        let (info, model) = (pool.info.get(), bindings::MEM_TYPE_PAGE_POOL);
        // SAFETY: `info` is zeroed and does not move. Dropping `pool` undoes both calls.
        unsafe {
            to_result(bindings::__xdp_rxq_info_reg(info, dev, queue, 0, 0))?;
            to_result(bindings::xdp_rxq_info_reg_mem_model(
                info,
                model,
                raw.cast(),
            ))?;
        }
        Ok(pool)
    }

    /// Takes a buffer, which the device may write to.
    ///
    /// # Safety
    ///
    /// The caller is the poll of the pool's `napi`, or no buffer has left the ring yet. Either way
    /// nothing is being recycled into the pool's lockless cache.
    #[inline(always)]
    pub(super) unsafe fn alloc(&mut self, flags: bindings::gfp_t) -> Option<Buffer> {
        if self.spares == 0 {
            let address = &raw mut self.spare.address;
            // SAFETY: By the invariant and the safety requirements.
            let page =
                unsafe { bindings::page_pool_alloc_parts(self.raw, flags, self.per_page, address) };
            // INVARIANT: The page is that many buffers.
            self.spare.start = NonNull::new(page.cast())?;
            self.spares = self.per_page;
        }
        Some(self.take_spare())
    }

    /// The caller has made sure that there is one.
    #[inline(always)]
    fn take_spare(&mut self) -> Buffer {
        let buffer = self.spare;
        self.spares = self.spares.wrapping_sub(1);
        self.spare = Buffer {
            // SAFETY: The result is in the same page, or just past its end.
            start: unsafe { buffer.start.add(self.size as usize) },
            address: buffer.address.wrapping_add(self.size.into()),
        };
        buffer
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // The instance may go on polling another ring, and would then recycle this pool's pages
        // into the cache that is about to be emptied. `page_pool_destroy()` only allows for an
        // instance that is disabled, so the two are parted first.
        // SAFETY: The pool is valid, and so is the instance that a reader finds in it, whether old
        // or new. Pages are only recycled with softirqs off, which the grace period waits for.
        unsafe {
            bindings::page_pool_leave_napi(self.raw);
            bindings::synchronize_net();
        }
        while self.spares != 0 {
            // SAFETY: By the invariant the pool owned it.
            unsafe { self.take_spare().free() };
        }
        // SAFETY: By the invariant. The pool itself stays until its last page is back.
        unsafe {
            bindings::xdp_rxq_info_unreg(self.info.get());
            bindings::page_pool_destroy(self.raw);
        }
    }
}
