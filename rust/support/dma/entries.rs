// SPDX-License-Identifier: GPL-2.0

//! A ring of small entries in [`Pages`], reached through one pointer for each page.
//!
//! That takes three instructions more than [`Slots`](super::Slots), whose table would be a quarter
//! the size of such a ring, and cost a reader one more cache miss for every eight entries.

use super::memory::{
    Pages,
    Unit, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc, //
};

/// Entries of `N` units, each at the end of its slot.
///
/// # Invariants
///
/// `stride` is a power of two from `N` units up to a page, and the ring has `stride * count` bytes,
/// which `byte_mask` is one less than. `origins` has an element for each page of that. The element
/// plus the offset of a slot in that page is the address of the slot's entry in `_pages`.
pub struct Entries<const N: usize> {
    origins: KVVec<*const Unit>,
    stride: u32,
    byte_mask: u32,
    count: u32,
    _pages: Arc<Pages>,
}

// SAFETY: The pointers stand for shared references to `Unit`s, which are `Sync`.
unsafe impl<const N: usize> Send for Entries<N> {}

// SAFETY: As above.
unsafe impl<const N: usize> Sync for Entries<N> {}

impl<const N: usize> Entries<N> {
    /// Finds `count` slots of `stride` bytes in `pages`. May sleep.
    ///
    /// # Errors
    ///
    /// `EINVAL` unless both are powers of two, an entry fits its slot, and all fit `pages`. `ENOMEM`.
    pub fn new(pages: &Arc<Pages>, count: u32, stride: u32) -> Result<Self> {
        const_assert!(N > 0);
        let size = count.checked_mul(stride).ok_or(EINVAL)?;
        let padding = (stride as usize).checked_sub(size_of::<[Unit; N]>());
        let padding = padding.ok_or(EINVAL)?;
        if !size.is_power_of_two() || stride as usize > PAGE_SIZE {
            return Err(EINVAL);
        }
        let starts = (0..size as usize).step_by(PAGE_SIZE);
        let mut origins = KVVec::with_capacity(starts.len(), GFP_KERNEL | __GFP_NOWARN)?;
        for start in starts {
            let page = pages.units(start);
            if size_of_val(page) != PAGE_SIZE {
                return Err(EINVAL);
            }
            let first = page.as_ptr().wrapping_byte_add(padding);
            origins.push_within_capacity(first.wrapping_byte_sub(start))?;
        }
        // INVARIANT: The factors of a power of two are such powers, and each page has been found.
        Ok(Self {
            origins,
            stride,
            byte_mask: size - 1,
            count,
            _pages: pages.clone(),
        })
    }

    /// The number of entries.
    #[inline(always)]
    pub fn count(&self) -> u32 {
        self.count
    }

    /// The entry that the low bits of `counter` select.
    #[inline(always)]
    pub fn get(&self, counter: u32) -> &[Unit; N] {
        let offset = (counter.wrapping_mul(self.stride) & self.byte_mask) as usize;
        // SAFETY: That is the offset of a slot, so by the invariant its page has an origin, and the
        // sum points to `N` units, which last as long as `self`.
        unsafe {
            let origin = self.origins.get_unchecked(offset / PAGE_SIZE);
            &*origin.wrapping_byte_add(offset).cast()
        }
    }
}
