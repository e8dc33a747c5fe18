// SPDX-License-Identifier: GPL-2.0

//! An allocator of index ranges that threads can share.

use core::ops::Range;
use kernel::{
    maple_tree::MapleTreeAlloc,
    prelude::*, //
};

/// Hands out ranges of indices, lowest first.
#[pin_data]
pub struct Ranges {
    #[pin]
    tree: MapleTreeAlloc<()>,
}

// SAFETY: The tree owns only its nodes, which any thread may free.
unsafe impl Send for Ranges {}

// SAFETY: Every operation used here takes the tree's own lock.
unsafe impl Sync for Ranges {}

impl Ranges {
    /// Creates an allocator in which every index is free.
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            tree <- MapleTreeAlloc::new(),
        })
    }

    /// Takes `len` adjacent indices out of `within`, and returns the first. May sleep.
    pub fn take(&self, len: usize, within: Range<usize>) -> Result<usize> {
        if len == 0 {
            return Err(EINVAL);
        }
        self.tree
            .alloc_range(len, (), within, GFP_KERNEL)
            .map_err(|_| ENOMEM)
    }

    /// Frees the range that starts at `first`. May sleep.
    pub fn put(&self, first: usize) {
        self.tree.erase(first);
    }
}
