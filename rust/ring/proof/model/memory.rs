// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The memory of the rings, which knows where each pending completion is.
//!
//! A resize always changes the size, so a size names a ring: that of `n` slots has cells `n..2n`.

use super::Violation;

pub const LARGEST_RING: u32 = 16;
const CELLS: usize = 2 * LARGEST_RING as usize;

/// A completion is known by its place among the pending ones, from 0 for the oldest. States that
/// differ only in how many completions came before are then equal.
pub type Rank = u8;
const NOTHING: Rank = Rank::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Memory {
    tags: [u8; CELLS],
    ranks: [Rank; CELLS],
    /// The sum of the sizes of the rings that may be touched.
    mapped: u32,
    /// How many ranks are in use.
    pub pending: Rank,
}

impl Memory {
    pub fn new() -> Self {
        Self {
            tags: [0; CELLS],
            ranks: [NOTHING; CELLS],
            mapped: 0,
            pending: 0,
        }
    }

    /// Makes a zeroed ring available.
    pub fn map(&mut self, ring: u32) {
        self.mapped |= ring;
    }

    /// Forgets a ring's contents. Any later access is a violation.
    pub fn unmap(&mut self, ring: u32) {
        let cells = ring as usize..2 * ring as usize;
        Violation::Lost.unless(self.ranks[cells.clone()].iter().all(|&r| r == NOTHING));
        self.tags[cells].fill(0);
        self.mapped &= !ring;
    }

    fn cell(&self, ring: u32, counter: u32) -> usize {
        Violation::UseAfterFree.unless(self.mapped & ring != 0);
        (ring | counter & (ring - 1)) as usize
    }

    pub fn tag(&self, ring: u32, counter: u32) -> u8 {
        self.tags[self.cell(ring, counter)]
    }

    pub fn set_tag(&mut self, ring: u32, counter: u32, tag: u8) {
        self.tags[self.cell(ring, counter)] = tag;
    }

    pub fn rank(&self, ring: u32, counter: u32) -> Option<Rank> {
        Some(self.ranks[self.cell(ring, counter)]).filter(|&rank| rank != NOTHING)
    }

    /// A write by the device that is not a completion.
    pub fn overwrite(&mut self, ring: u32, counter: u32, tag: u8) {
        Violation::Lost.unless(self.rank(ring, counter).is_none());
        self.set_tag(ring, counter, tag);
    }

    /// A new completion from the device.
    pub fn append(&mut self, ring: u32, counter: u32, tag: u8) {
        self.overwrite(ring, counter, tag);
        self.ranks[self.cell(ring, counter)] = self.pending;
        self.pending += 1;
    }

    /// A copy by software. The original is wiped, so that reading it again is caught.
    pub fn relocate(&mut self, rank: Rank, ring: u32, counter: u32, tag: u8) {
        self.wipe(rank);
        self.overwrite(ring, counter, tag);
        self.ranks[self.cell(ring, counter)] = rank;
    }

    /// Takes a delivered or discarded completion out of its slot.
    pub fn wipe(&mut self, rank: Rank) {
        self.ranks = self.ranks.map(|r| if r == rank { NOTHING } else { r });
    }

    /// Closes the gaps that the wiped ranks in the bit set `gone` have left.
    pub fn renumber(&mut self, gone: u64) {
        if gone != 0 {
            for rank in self.ranks.iter_mut().filter(|rank| **rank != NOTHING) {
                *rank -= (gone & ((1 << *rank) - 1)).count_ones() as Rank;
            }
            self.pending -= gone.count_ones() as Rank;
        }
    }
}
