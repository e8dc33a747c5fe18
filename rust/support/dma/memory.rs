// SPDX-License-Identifier: GPL-2.0

//! Buffers and pages of coherent memory, and the words in them.

use crate::{
    pci::Function,
    Volatile, //
};
use core::{
    ops::Deref,
    ptr::NonNull,
    slice, //
};
use kernel::{
    alloc::Flags,
    dma::{
        Coherent,
        DmaAddress, //
    },
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc, //
};

/// Four bytes of coherent memory.
pub type Word = Volatile<u32>;

pub(super) const WORD_SIZE: usize = size_of::<Word>();

/// Sixteen aligned bytes of coherent memory.
#[repr(C, align(16))]
pub struct Unit([Volatile<u64>; 2]);

/// The value that lies in memory as `first` followed by `second`.
#[inline(always)]
pub fn join(first: u32, second: u32) -> u64 {
    let (first, second) = (u64::from(first), u64::from(second));
    match cfg!(target_endian = "little") {
        true => second << 32 | first,
        false => first << 32 | second,
    }
}

impl Unit {
    /// The four words, in address order.
    #[inline(always)]
    pub fn words(&self) -> [&Word; 4] {
        let ([a, b], [c, d]) = (self.0[0].halves(), self.0[1].halves());
        [a, b, c, d]
    }

    /// Writes the first two words in one access.
    #[inline(always)]
    pub fn set_front(&self, [a, b]: [u32; 2]) {
        self.0[0].set(join(a, b));
    }

    /// Writes the last two words in one access.
    #[inline(always)]
    pub fn set_back(&self, [c, d]: [u32; 2]) {
        self.0[1].set(join(c, d));
    }
}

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
    pub fn pairs(&self) -> &[Volatile<u64>] {
        // SAFETY: The memory is valid and initialised while `self` lives, `Volatile<u64>` is a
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

/// Eight bytes of a [`Buffer`], reached without an index.
///
/// # Invariants
///
/// `pair` points into `_buffer`.
#[derive(Clone)]
pub struct Pair {
    pair: NonNull<Volatile<u64>>,
    _buffer: Arc<Buffer>,
}

// SAFETY: The pointer stands for a shared reference to a `Volatile<u64>`, which is `Sync`.
unsafe impl Send for Pair {}

// SAFETY: As above.
unsafe impl Sync for Pair {}

impl Pair {
    /// Picks one of [`Buffer::pairs`].
    pub fn new(buffer: &Arc<Buffer>, index: usize) -> Option<Self> {
        // INVARIANT: It is from that buffer.
        Some(Self {
            pair: buffer.pairs().get(index)?.into(),
            _buffer: buffer.clone(),
        })
    }
}

impl Deref for Pair {
    type Target = Volatile<u64>;

    #[inline(always)]
    fn deref(&self) -> &Volatile<u64> {
        // SAFETY: By the invariant it lasts as long as `self`.
        unsafe { self.pair.as_ref() }
    }
}

const PAGE_UNITS: usize = PAGE_SIZE / size_of::<Unit>();

type Page = Coherent<[u64; PAGE_SIZE / 8]>;

/// Memory made of separate pages, so that a large ring can be had on a fragmented machine.
pub struct Pages {
    /// What this extends. It has the first `inherited` pages.
    earlier: Option<Arc<Pages>>,
    inherited: usize,
    own: KVVec<Page>,
    function: Function,
}

impl Pages {
    /// Allocates `size` bytes, rounded up to whole pages. May sleep.
    pub fn new(function: &Function, size: usize) -> Result<Arc<Self>> {
        Self::after(None, function, size)
    }

    /// Makes memory of at least `size` bytes that starts with these very pages. May sleep.
    pub fn extended(self: &Arc<Self>, size: usize) -> Result<Arc<Self>> {
        Self::after(Some(self.clone()), &self.function, size)
    }

    fn after(earlier: Option<Arc<Self>>, function: &Function, size: usize) -> Result<Arc<Self>> {
        let inherited = earlier.as_ref().map_or(0, |earlier| earlier.count());
        let count = size.div_ceil(PAGE_SIZE).saturating_sub(inherited);
        // The size may be a user's choice, so running out is an answer and not an emergency.
        let flags = GFP_KERNEL | __GFP_NOWARN;
        let mut own = KVVec::with_capacity(count, flags)?;
        for _ in 0..count {
            own.push(Coherent::zeroed(function.as_ref(), flags)?, flags)?;
        }
        let pages = Self {
            earlier,
            inherited,
            own,
            function: function.clone(),
        };
        Ok(Arc::new(pages, flags)?)
    }

    fn count(&self) -> usize {
        self.inherited + self.own.len()
    }

    #[inline]
    fn page(&self, index: usize) -> Option<&Page> {
        let mut pages = self;
        while index < pages.inherited {
            pages = pages.earlier.as_ref()?;
        }
        pages.own.get(index - pages.inherited)
    }

    /// The address that the device uses for each page, in order.
    pub fn addresses(&self) -> impl ExactSizeIterator<Item = DmaAddress> + '_ {
        (0..self.count()).map(|index| self.page(index).map_or(0, Page::dma_address))
    }

    /// The address that the device uses for the byte at `offset`.
    #[inline]
    pub fn address(&self, offset: usize) -> Option<DmaAddress> {
        Some(self.page(offset / PAGE_SIZE)?.dma_address() | (offset % PAGE_SIZE) as DmaAddress)
    }

    /// The memory from `offset`, rounded down to a unit, to the end of its page.
    ///
    /// The result is empty if `offset` is out of range.
    #[inline]
    pub fn units(&self, offset: usize) -> &[Unit] {
        let Some(page) = self.page(offset / PAGE_SIZE) else {
            return &[];
        };
        // SAFETY: The page is valid, aligned and initialised while `self` lives, and holds exactly
        // that many units. These consist of `UnsafeCell`s of integers, and no other kind of
        // reference to the page is ever made.
        let units = unsafe { slice::from_raw_parts(page.as_ptr().cast(), PAGE_UNITS) };
        units
            .get(offset % PAGE_SIZE / size_of::<Unit>()..)
            .unwrap_or_default()
    }
}
