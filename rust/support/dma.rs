// SPDX-License-Identifier: GPL-2.0

//! Coherent memory that a device and several CPUs use at once.
//!
//! It is seen as [`Word`]s, which are only accessed with volatile reads and writes. Their bytes are
//! never swapped. All of it starts zeroed, and keeps its [`Function`] bound.

mod pool;

pub use pool::{
    Block,
    Pool, //
};

use crate::{
    pci::Function,
    Shared, //
};
use core::{
    mem,
    slice, //
};
use kernel::{
    alloc::Flags,
    dma::{
        Coherent,
        DmaAddress, //
    },
    page::PAGE_SIZE,
    prelude::*, //
};

/// Four bytes of coherent memory.
pub type Word = Shared<u32>;

const WORD_SIZE: usize = size_of::<Word>();
const PAGE_WORDS: usize = PAGE_SIZE / WORD_SIZE;

/// Copies `values` to the start of `words`, as far as both reach.
#[inline(always)]
pub fn store(words: &[Word], values: &[u32]) {
    for (word, value) in words.iter().zip(values) {
        word.set(*value);
    }
}

/// Copies the start of `words` to `values`, as far as both reach.
#[inline(always)]
pub fn load(words: &[Word], values: &mut [u32]) {
    for (word, value) in words.iter().zip(values) {
        *value = word.get();
    }
}

/// Memory that is contiguous on the bus, and aligned to its size rounded up to a power of two.
pub struct Buffer {
    memory: Coherent<[u64]>,
    _function: Function,
}

impl Buffer {
    /// Allocates `size` bytes, rounded up to a multiple of 8.
    pub fn new(function: &Function, size: usize, flags: Flags) -> Result<Self> {
        Ok(Self {
            memory: Coherent::zeroed_slice(function.as_ref(), size.div_ceil(8), flags)?,
            _function: function.clone(),
        })
    }

    /// The address that the device uses.
    #[inline]
    pub fn address(&self) -> DmaAddress {
        self.memory.dma_address()
    }

    /// The size in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.memory.size()
    }

    /// The memory in 64-bit units, for values that the device must not see half written.
    #[inline]
    pub fn pairs(&self) -> &[Shared<u64>] {
        // SAFETY: The memory is valid and initialised while `self` lives, `Shared<u64>` is a
        // transparent `UnsafeCell<u64>`, and no other kind of reference to it is ever made.
        unsafe { slice::from_raw_parts(self.memory.as_ptr().cast(), self.memory.len()) }
    }

    /// The memory.
    #[inline]
    pub fn words(&self) -> &[Word] {
        // SAFETY: As in `pairs`. The kernel's memory model permits accesses of mixed sizes.
        unsafe { slice::from_raw_parts(self.memory.as_ptr().cast(), self.size() / WORD_SIZE) }
    }
}

type Page = Coherent<[u32; PAGE_WORDS]>;

/// Pages that are yet to be added to a [`Pages`].
pub struct Extension {
    /// Has room for the pages that are to come before these.
    pages: KVVec<Page>,
    function: Function,
}

impl Extension {
    /// Allocates what memory of `from` bytes lacks to have `to` bytes. May sleep.
    pub fn new(function: &Function, from: usize, to: usize) -> Result<Self> {
        let total = to.div_ceil(PAGE_SIZE);
        let count = total.checked_sub(from.div_ceil(PAGE_SIZE)).ok_or(EINVAL)?;
        // The size may be a user's choice, so running out is an answer and not an emergency.
        let flags = GFP_KERNEL | __GFP_NOWARN;
        let mut pages = KVVec::with_capacity(total, flags)?;
        for _ in 0..count {
            pages.push(Coherent::zeroed(function.as_ref(), flags)?, flags)?;
        }
        Ok(Self {
            pages,
            function: function.clone(),
        })
    }

    /// The address that the device uses for each page, in order.
    pub fn addresses(&self) -> impl ExactSizeIterator<Item = DmaAddress> + '_ {
        self.pages.iter().map(Coherent::dma_address)
    }
}

/// Memory made of separate pages, so that a large ring can be had on a fragmented machine.
pub struct Pages {
    pages: KVVec<Page>,
    function: Function,
}

impl Pages {
    /// Allocates `size` bytes, rounded up to whole pages. May sleep.
    pub fn new(function: &Function, size: usize) -> Result<Self> {
        let Extension { pages, function } = Extension::new(function, 0, size)?;
        Ok(Self { pages, function })
    }

    /// Moves the pages of `extension` to the end. This neither allocates nor frees, so it may be
    /// done under a spinlock.
    ///
    /// Nothing happens if `extension` was made for another function or for less memory.
    pub fn extend(&mut self, extension: &mut Extension) {
        let (list, count) = (&mut extension.pages, self.pages.len());
        if extension.function != self.function || list.capacity() - list.len() < count {
            return;
        }
        for page in self.pages.drain_all() {
            // The room was checked above.
            let _ = list.push_within_capacity(page);
        }
        list.rotate_right(count);
        mem::swap(&mut self.pages, list);
    }

    /// The address that the device uses for each page, in order.
    pub fn addresses(&self) -> impl ExactSizeIterator<Item = DmaAddress> + '_ {
        self.pages.iter().map(Coherent::dma_address)
    }

    /// The address that the device uses for the byte at `offset`.
    #[inline]
    pub fn address(&self, offset: usize) -> Option<DmaAddress> {
        let page = self.pages.get(offset / PAGE_SIZE)?;
        Some(page.dma_address() | (offset % PAGE_SIZE) as DmaAddress)
    }

    /// The memory from `offset`, rounded down to a multiple of `N` words, to the end of its page.
    ///
    /// The result is empty if `offset` is out of range.
    #[inline(always)]
    pub fn groups<const N: usize>(&self, offset: usize) -> &[[Word; N]] {
        const_assert!(N.is_power_of_two() && N <= PAGE_WORDS);
        let Some(page) = self.pages.get(offset / PAGE_SIZE) else {
            return &[];
        };
        // SAFETY: The page is valid and initialised while `self` lives, and holds exactly that many
        // groups. `Word` is a transparent `UnsafeCell<u32>`, and no other kind of reference to the
        // page is ever made.
        let groups = unsafe { slice::from_raw_parts(page.as_ptr().cast(), PAGE_WORDS / N) };
        groups
            .get(offset % PAGE_SIZE / (N * WORD_SIZE)..)
            .unwrap_or_default()
    }
}
