// SPDX-License-Identifier: GPL-2.0

//! The memory of a kernel ring that the adapter fills: an EQ, or a CQ.

use crate::{
    chip::Chip,
    hardware::Hardware, //
};
use kernel::prelude::*;
use ring::{
    Consumer,
    Slots, //
};
use support::{
    barrier::{
        dma_release,
        dma_rmb, //
    },
    dma::{
        self,
        Word, //
    }, //
};

const ENTRY_WORDS: usize = 8;

/// The bytes of an entry that carry anything. In a larger slot they come last.
pub(crate) const ENTRY_SIZE: u32 = 4 * ENTRY_WORDS as u32;

/// An EQE or CQE, in wire order. Its last byte is its tag.
pub(crate) type Entry = [u32; ENTRY_WORDS];

pub(crate) struct Entries<C: Chip> {
    /// How the adapter reaches `pages`, and so dropped before them.
    pub(crate) map: C::RingMap,
    pages: dma::Pages,
    mask: u32,
    slot_size: u32,
}

impl<C: Chip> Entries<C> {
    /// Allocates `count` slots of `slot_size` bytes, both powers of two, ready for the adapter.
    pub(crate) fn new(hardware: &Hardware<C>, count: u32, slot_size: u32) -> Result<Self> {
        let pages = dma::Pages::new(hardware.function(), count as usize * slot_size as usize)?;
        let mut entries = Self {
            map: C::map_ring(hardware, &pages, None)?,
            pages,
            mask: count - 1,
            slot_size,
        };
        Consumer::<C::Protocol, Self>::prepare(&mut entries);
        Ok(entries)
    }

    /// The entry at `counter`. There always is one.
    #[inline(always)]
    pub(crate) fn words(&self, counter: u32) -> Option<&[Word; ENTRY_WORDS]> {
        let end = ((counter & self.mask) as usize + 1).wrapping_mul(self.slot_size as usize);
        self.pages
            .groups(end.wrapping_sub(ENTRY_SIZE as usize))
            .first()
    }
}

impl<C: Chip> Slots for Entries<C> {
    type Entry = Entry;

    #[inline(always)]
    fn count(&self) -> u32 {
        self.mask.wrapping_add(1)
    }

    #[inline(always)]
    fn tag(&self, counter: u32) -> u8 {
        let [.., tag] = self
            .words(counter)
            .map_or(0, |[.., last]| last.get())
            .to_ne_bytes();
        dma_rmb();
        tag
    }

    #[inline(always)]
    fn set_tag(&mut self, counter: u32, tag: u8) {
        if let Some([.., last]) = self.words(counter) {
            dma_release();
            last.set(u32::from(tag).to_be());
        }
    }

    #[inline(always)]
    fn load(&self, counter: u32) -> Entry {
        let mut entry = Entry::default();
        if let Some(words) = self.words(counter) {
            dma::load(words, &mut entry);
        }
        entry
    }

    fn store(&mut self, counter: u32, mut entry: Entry, tag: u8) {
        let [.., last] = &mut entry;
        *last = *last & !0xff_u32.to_be() | u32::from(tag).to_be();
        if let Some(words) = self.words(counter) {
            dma::store(words, &entry);
        }
    }
}
