// SPDX-License-Identifier: GPL-2.0

//! Pinned user memory.
//!
//! C header: [`include/rdma/ib_umem.h`](srctree/include/rdma/ib_umem.h)

use crate::{
    bindings,
    census::Census,
    device::common::Common, //
};
use core::{
    marker::PhantomData,
    ptr::NonNull, //
};
use kernel::{
    error::from_err_ptr,
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc, //
};

/// User memory that is pinned and mapped for DMA, from [`User::pin`].
///
/// Dropping it unmaps and unpins the pages, and may sleep.
///
/// # Invariants
///
/// This owns `raw`, which is pinned and mapped. `census` is that of its device and counts it, which
/// keeps the device allocated and its parent bound. Its `iova` and `address` have the same offset
/// in a page.
///
/// [`User::pin`]: crate::user::User::pin
pub struct Umem {
    raw: NonNull<bindings::ib_umem>,
    census: Arc<Census>,
}

// SAFETY: A umem holds the address space that it came from, so any task may release it.
unsafe impl Send for Umem {}

// SAFETY: The methods that take `&self` only read.
unsafe impl Sync for Umem {}

impl Umem {
    /// Takes over the result of one of the `ib_umem_get` functions, which may be null.
    ///
    /// # Safety
    ///
    /// `device` is one of this crate's and registered, and `raw` has just been made for it.
    pub(crate) unsafe fn from_raw(
        device: *mut bindings::ib_device,
        raw: *mut bindings::ib_umem,
    ) -> Result<Option<Self>> {
        let Some(raw) = NonNull::new(from_err_ptr(raw)?) else {
            return Ok(None);
        };
        // SAFETY: The device is initialised, and the umem is ours. A dma-buf has no `iova` yet.
        let census = unsafe {
            (*raw.as_ptr()).iova = (*raw.as_ptr()).address as u64;
            Common::of(device).census.clone()
        };
        census.umems.inc();
        // INVARIANT: The umem has just been counted, and given its `iova`.
        Ok(Some(Self { raw, census }))
    }

    fn as_raw(&self) -> &bindings::ib_umem {
        // SAFETY: This owns the umem, and only `&mut self` methods change it.
        unsafe { self.raw.as_ref() }
    }

    /// Returns the address of the first byte in the process, or its offset in a DMA buffer.
    pub fn address(&self) -> u64 {
        self.as_raw().address as u64
    }

    /// Returns the length in bytes.
    pub fn length(&self) -> u64 {
        self.as_raw().length as u64
    }

    /// Returns whether the pages were pinned for writing.
    pub fn is_writable(&self) -> bool {
        self.as_raw().writable() != 0
    }

    /// Returns the offset of the first byte in the first of [`Self::blocks`].
    pub fn offset(&self, block_size: usize) -> u64 {
        self.as_raw().iova & (block_size as u64).wrapping_sub(1)
    }

    /// Returns the DMA address of the first byte.
    ///
    /// As the `iova`, it allows the largest blocks on a device that takes any offset in a block.
    pub fn dma_address(&self) -> u64 {
        let raw = self.as_raw();
        // SAFETY: The table is mapped and, as the length is not zero, has a first entry.
        let page: u64 = unsafe { bindings::sg_dma_address(raw.sgt_append.sgt.sgl) };
        page.wrapping_add((raw.address % PAGE_SIZE) as u64)
    }

    /// Records that the device knows the first byte as `iova`, and returns the largest block size
    /// in `sizes`, a mask of powers of two, by which it can then translate the memory.
    ///
    /// # Errors
    ///
    /// `EINVAL` if none will do, or `iova` has another offset in a page than the memory has.
    pub fn best_block_size(&mut self, sizes: usize, iova: u64) -> Result<usize> {
        // The number of pages to unaccount on release is computed from `iova`.
        let misplaced = (iova ^ self.address()) % PAGE_SIZE as u64 != 0;
        let end = iova.checked_add(self.length());
        if misplaced
            || end
                .and_then(|end| end.checked_add(PAGE_SIZE as u64))
                .is_none()
        {
            return Err(EINVAL);
        }
        // Skip the search if there are too many DMA segments for any block larger than a page.
        let larger = (sizes & !(2 * PAGE_SIZE - 1)).trailing_zeros();
        let most_blocks = self.length().checked_shr(larger).unwrap_or(0) + 2;
        if sizes & PAGE_SIZE != 0 && u64::from(self.as_raw().sgt_append.sgt.nents) > most_blocks {
            // SAFETY: This owns the umem, and is borrowed exclusively.
            // INVARIANT: The offset of the new `iova` has been checked.
            unsafe { (*self.raw.as_ptr()).iova = iova };
            return Ok(PAGE_SIZE);
        }
        // SAFETY: This owns the umem, and is borrowed exclusively.
        // INVARIANT: The offset of the new `iova` has been checked.
        match unsafe { bindings::ib_umem_find_best_pgsz(self.raw.as_ptr(), sizes, iova) } {
            0 => Err(EINVAL),
            size => Ok(size),
        }
    }

    /// Returns the DMA address of each block of the memory.
    ///
    /// `block_size` is [`PAGE_SIZE`] or from [`Self::best_block_size`]. With a larger one, the
    /// blocks cover other memory.
    ///
    /// # Errors
    ///
    /// `EINVAL` if `block_size` is not a power of two.
    pub fn blocks(&self, block_size: usize) -> Result<Blocks<'_>> {
        if !block_size.is_power_of_two() {
            return Err(EINVAL);
        }
        let mut raw = bindings::ib_block_iter::default();
        // SAFETY: The umem is valid, and is only read.
        unsafe {
            bindings::__rdma_umem_block_iter_start(&raw mut raw, self.raw.as_ptr(), block_size)
        };
        // INVARIANT: The iterator has just been started.
        Ok(Blocks {
            raw,
            mask: !(block_size as u64).wrapping_sub(1),
            _umem: PhantomData,
        })
    }
}

impl Drop for Umem {
    fn drop(&mut self) {
        // SAFETY: This owns the umem, and by the invariant its devices are still there.
        unsafe { bindings::ib_umem_release(self.raw.as_ptr()) };
        self.census.umems.dec();
    }
}

/// The DMA addresses of the blocks of a [`Umem`].
///
/// # Invariants
///
/// `raw` was started on a umem that lives for `'a`.
pub struct Blocks<'a> {
    raw: bindings::ib_block_iter,
    mask: u64,
    _umem: PhantomData<&'a Umem>,
}

impl Iterator for Blocks<'_> {
    type Item = u64;

    #[inline]
    fn next(&mut self) -> Option<u64> {
        self.raw.__sg_numblocks = self.raw.__sg_numblocks.checked_sub(1)?;
        // SAFETY: By the invariant, the scatterlist is valid.
        let more = unsafe { bindings::__rdma_block_iter_next(&raw mut self.raw) };
        more.then_some(self.raw.__dma_addr & self.mask)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.raw.__sg_numblocks, Some(self.raw.__sg_numblocks))
    }
}

impl ExactSizeIterator for Blocks<'_> {}
