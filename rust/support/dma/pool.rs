// SPDX-License-Identifier: GPL-2.0

//! Small blocks of coherent memory.
//!
//! C header: [`include/linux/dmapool.h`](srctree/include/linux/dmapool.h)

use super::memory::{
    Word,
    WORD_SIZE, //
};
use crate::pci::Function;
use core::ptr::{
    self,
    NonNull, //
};
use kernel::{
    bindings,
    dma::DmaAddress,
    prelude::*,
    sync::{
        Arc,
        ArcBorrow, //
    }, //
};

/// A source of blocks of `N` words, each aligned to its size.
///
/// # Invariants
///
/// `raw` is a valid `struct dma_pool` of such blocks, which this value owns.
pub struct Pool<const N: usize> {
    raw: NonNull<bindings::dma_pool>,
    _function: Function,
}

// SAFETY: A `struct dma_pool` is not tied to a thread.
unsafe impl<const N: usize> Send for Pool<N> {}

// SAFETY: A `struct dma_pool` has its own lock.
unsafe impl<const N: usize> Sync for Pool<N> {}

impl<const N: usize> Pool<N> {
    /// Creates an empty pool. Dropping the last reference to it may sleep.
    pub fn new(function: &Function, name: &CStr) -> Result<Arc<Self>> {
        const_assert!(N.is_power_of_two());
        let size = N * WORD_SIZE;
        // CAST: `Device` is a transparent wrapper of an `Opaque<bindings::device>`.
        let device = ptr::from_ref(function.as_ref()).cast_mut().cast();
        // SAFETY: The device is valid and stays bound through `_function`. The name is copied.
        let raw = unsafe {
            bindings::dma_pool_create_node(
                name.as_char_ptr(),
                device,
                size,
                size,
                0,
                bindings::NUMA_NO_NODE,
            )
        };
        // INVARIANT: It was just created.
        let pool = Self {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            _function: function.clone(),
        };
        Ok(Arc::new(pool, GFP_KERNEL)?)
    }

    /// Allocates a zeroed block, without sleeping unless `may_sleep` is set.
    pub fn alloc(self: ArcBorrow<'_, Self>, may_sleep: bool) -> Result<Block<N>> {
        let flags = if may_sleep {
            bindings::GFP_KERNEL
        } else {
            bindings::GFP_ATOMIC
        };
        let mut address = 0;
        // SAFETY: The pool is valid by the type invariant, and `address` is valid for writes.
        let words = unsafe {
            bindings::dma_pool_alloc(
                self.raw.as_ptr(),
                flags | bindings::__GFP_ZERO,
                &mut address,
            )
        };
        // INVARIANT: It was just allocated, and zeroed.
        Ok(Block {
            words: NonNull::new(words.cast()).ok_or(ENOMEM)?,
            address,
            pool: self.into(),
        })
    }
}

impl<const N: usize> Drop for Pool<N> {
    fn drop(&mut self) {
        // SAFETY: The pool is valid, and has no blocks left as each holds a reference to it.
        unsafe { bindings::dma_pool_destroy(self.raw.as_ptr()) }
    }
}

/// A block from a [`Pool`]. It may be dropped in atomic context, if the pool has another owner.
///
/// # Invariants
///
/// `words` and `address` are those of an initialised block of `pool`, which this value owns.
pub struct Block<const N: usize> {
    words: NonNull<[Word; N]>,
    address: DmaAddress,
    pool: Arc<Pool<N>>,
}

// SAFETY: A block may be used and freed from any thread.
unsafe impl<const N: usize> Send for Block<N> {}

// SAFETY: A shared block only gives out `Word`s, which are `Sync`.
unsafe impl<const N: usize> Sync for Block<N> {}

impl<const N: usize> Block<N> {
    /// The address that the device uses.
    #[inline]
    pub fn address(&self) -> DmaAddress {
        self.address
    }

    /// The memory.
    #[inline]
    pub fn words(&self) -> &[Word; N] {
        // SAFETY: The block is valid and initialised, by the type invariant.
        unsafe { self.words.as_ref() }
    }
}

impl<const N: usize> Drop for Block<N> {
    fn drop(&mut self) {
        let (pool, words) = (self.pool.raw.as_ptr(), self.words.as_ptr().cast());
        // SAFETY: The block belongs to that pool, by the type invariant, and is not used again.
        unsafe { bindings::dma_pool_free(pool, words, self.address) }
    }
}
