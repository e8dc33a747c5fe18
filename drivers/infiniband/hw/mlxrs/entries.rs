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

/// Reads the words of an entry whose bits are set in `wanted`, and leaves the others zero.
#[inline(always)]
pub(crate) fn read([front, back]: &[dma::Unit; 2], wanted: u8) -> Entry {
    let ([a, b, c, d], [e, f, g, h]) = (front.words(), back.words());
    let word = |index: u8, word: &Word| {
        if wanted >> index & 1 != 0 {
            word.get()
        } else {
            0
        }
    };
    [
        word(0, a),
        word(1, b),
        word(2, c),
        word(3, d),
        word(4, e),
        word(5, f),
        word(6, g),
        word(7, h),
    ]
}

pub(crate) struct Entries<C: Chip> {
    /// How the adapter reaches `slots`, and so dropped before them.
    pub(crate) map: C::RingMap,
    slots: dma::Slots<2>,
}

impl<C: Chip> Entries<C> {
    /// Allocates `count` slots of `slot_size` bytes, both powers of two, ready for the adapter.
    pub(crate) fn new(hardware: &Hardware<C>, count: u32, slot_size: u32) -> Result<Self> {
        let stride = slot_size as usize;
        let pages = dma::Pages::new(hardware.function(), count as usize * stride)?;
        let placement = dma::Placement {
            first: stride - ENTRY_SIZE as usize,
            stride,
            units: 2,
            count,
        };
        let mut entries = Self {
            slots: dma::Slots::new(&pages, placement)?,
            map: C::map_ring(hardware, &pages, None)?,
        };
        Consumer::<C::Protocol, Self>::prepare(&mut entries);
        Ok(entries)
    }

    /// The memory of an entry, for [`read`].
    #[inline(always)]
    pub(crate) fn words(&self, counter: u32) -> &[dma::Unit; 2] {
        self.slots.get(counter).head
    }

    /// Replaces an entry that is software's, tag and all.
    pub(crate) fn overwrite(&self, counter: u32, [a, b, c, d, e, f, g, h]: Entry) {
        let [front, back] = self.slots.get(counter).head;
        front.set([a, b, c, d]);
        back.set([e, f, g, h]);
    }

    #[inline(always)]
    fn last_word(&self, counter: u32) -> &Word {
        self.slots.get(counter).head[1].words()[3]
    }
}

impl<C: Chip> Slots for Entries<C> {
    type Entry = Entry;

    #[inline(always)]
    fn count(&self) -> u32 {
        self.slots.mask().wrapping_add(1)
    }

    #[inline(always)]
    fn tag(&self, counter: u32) -> u8 {
        let [.., tag] = self.last_word(counter).get().to_ne_bytes();
        dma_rmb();
        tag
    }

    #[inline(always)]
    fn set_tag(&mut self, counter: u32, tag: u8) {
        dma_release();
        self.last_word(counter).set(u32::from(tag).to_be());
    }

    #[inline(always)]
    fn load(&self, counter: u32) -> Entry {
        read(self.words(counter), u8::MAX)
    }

    fn store(&mut self, counter: u32, mut entry: Entry, tag: u8) {
        let [.., last] = &mut entry;
        *last = *last & !0xff_u32.to_be() | u32::from(tag).to_be();
        self.overwrite(counter, entry);
    }
}
