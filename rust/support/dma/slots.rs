// SPDX-License-Identifier: GPL-2.0

//! A ring of equal slots in [`Pages`], each reached by its counter with no test on the way.

use super::memory::{
    Pages,
    Unit, //
};
use core::{
    hint,
    ptr::NonNull,
    slice, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// Where the slots of a ring lie in its pages.
#[derive(Clone, Copy)]
pub struct Placement {
    /// The offset of the first slot, in bytes.
    pub first: usize,
    /// The distance between two, in bytes.
    pub stride: usize,
    /// The length of each, in units.
    pub units: usize,
    /// How many there are, a power of two.
    pub count: u32,
}

/// Slots of at least `N` units.
///
/// # Invariants
///
/// `table` has `mask + 1` entries. Each points to `units` units of `_pages`, and `units >= N`.
pub struct Slots<const N: usize> {
    table: KVVec<NonNull<Unit>>,
    mask: u32,
    units: usize,
    _pages: Arc<Pages>,
}

// SAFETY: The pointers stand for shared references to `Unit`s, which are `Sync`.
unsafe impl<const N: usize> Send for Slots<N> {}

// SAFETY: As above.
unsafe impl<const N: usize> Sync for Slots<N> {}

impl<const N: usize> Slots<N> {
    /// Finds each slot in `pages`. May sleep.
    ///
    /// # Errors
    ///
    /// `EINVAL` unless each has at least `N` units and lies within one page. `ENOMEM`.
    pub fn new(pages: &Arc<Pages>, at: Placement) -> Result<Self> {
        if !at.count.is_power_of_two() || at.units < N {
            return Err(EINVAL);
        }
        let mut table = KVVec::with_capacity(at.count as usize, GFP_KERNEL | __GFP_NOWARN)?;
        for index in 0..at.count as usize {
            let offset = at.first.saturating_add(index.saturating_mul(at.stride));
            let units = pages.units(offset).get(..at.units).ok_or(EINVAL)?;
            table.push_within_capacity(NonNull::from(units).cast())?;
        }
        // INVARIANT: Each has just been checked.
        Ok(Self {
            table,
            mask: at.count - 1,
            units: at.units,
            _pages: pages.clone(),
        })
    }

    /// The number of slots.
    #[inline(always)]
    pub fn count(&self) -> u32 {
        self.mask.wrapping_add(1)
    }

    /// The slot that the low bits of `counter` select. The compiler knows that it has `N` units.
    #[inline(always)]
    pub fn get(&self, counter: u32) -> &[Unit] {
        // SAFETY: By the invariant the index is in the table, and its entry points to that many
        // units, which last as long as `self`.
        unsafe {
            let start = self.table.get_unchecked((counter & self.mask) as usize);
            hint::assert_unchecked(self.units >= N);
            slice::from_raw_parts(start.as_ptr(), self.units)
        }
    }
}
