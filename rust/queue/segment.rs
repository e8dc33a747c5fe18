// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Writing the segments of a WQE into its slot. What does not fit is dropped.
//!
//! An adapter that reads ahead in a send queue trusts 64 bytes as soon as their first word is no
//! longer a stamp. So the units of a send WQE are written last to first, each one's first word last.

use crate::{error::cold_path, memory::Slot};
use hca::{
    packet::{Bth, Deth, Grh, UdpHeader},
    wqe::{DataSegment, END_OF_LIST_KEY},
};

/// The most units that the size field of a WQE can say.
pub const MAX_WQE_UNITS: usize = 63;

/// A scatter/gather entry.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sge {
    /// The address, in the region that `lkey` names.
    pub address: u64,
    /// The length in bytes.
    pub length: u32,
    /// The key of a local region.
    pub lkey: u32,
}

impl Sge {
    #[inline(always)]
    pub(crate) fn segment(self) -> [u32; 4] {
        *DataSegment::zeroed()
            .with_length(self.length)
            .with_key(self.lkey)
            .with_address(self.address)
            .words()
    }
}

/// The scatter/gather list of a work request, wherever the caller keeps it.
pub trait SgList: Copy {
    /// The entries in order.
    fn entries(self) -> impl DoubleEndedIterator<Item = Sge> + ExactSizeIterator;
}

impl SgList for &[Sge] {
    #[inline(always)]
    fn entries(self) -> impl DoubleEndedIterator<Item = Sge> + ExactSizeIterator {
        self.iter().copied()
    }
}

impl SgList for Sge {
    #[inline(always)]
    fn entries(self) -> impl DoubleEndedIterator<Item = Sge> + ExactSizeIterator {
        core::iter::once(self)
    }
}

/// Room for the longest packet headers, which have a VLAN tag and IPv6, and for two inline segment
/// headers among them.
const MAX_HEADER_WORDS: usize = 5 + Grh::WORDS + UdpHeader::WORDS + Bth::WORDS + Deth::WORDS + 2;

/// The packet headers of a request on QP0 or QP1, or the segments that carry them.
#[derive(Default)]
pub struct HeaderWords {
    words: [u32; MAX_HEADER_WORDS],
    len: usize,
}

impl HeaderWords {
    /// Appends `words`.
    pub fn push(&mut self, words: &[u32]) {
        for (place, word) in self.words.iter_mut().skip(self.len).zip(words) {
            *place = *word;
            self.len += 1;
        }
    }

    /// All words so far.
    pub fn words(&self) -> &[u32] {
        self.words.get(..self.len).unwrap_or_default()
    }
}

/// Writes a unit. If the adapter `reads_ahead`, its first word goes after all earlier writes.
#[inline(always)]
fn put_unit<S: Slot>(slot: S, unit: usize, [a, b, c, d]: [u32; 4], reads_ahead: bool) {
    slot.write_back(unit, [c, d]);
    if reads_ahead {
        S::dma_wmb();
    }
    slot.write_front(unit, [a, b]);
}

/// Writes `words` from unit `first` on, padded with zeros to a whole number of units.
#[inline(always)]
pub fn put(slot: impl Slot, first: usize, words: &[u32], reads_ahead: bool) {
    for index in (0..words.len().div_ceil(4)).rev() {
        let word = |within: usize| words.get(4 * index + within).copied().unwrap_or(0);
        let unit = [word(0), word(1), word(2), word(3)];
        put_unit(slot, first.wrapping_add(index), unit, reads_ahead);
    }
}

/// The entries that get a segment. To the adapter a length of zero would mean 2 GiB.
#[inline(always)]
fn nonempty(sges: impl SgList) -> impl DoubleEndedIterator<Item = Sge> {
    sges.entries().filter(|sge| sge.length != 0)
}

/// The entry of a list that has exactly one, as most do, unless it is empty.
#[inline(always)]
pub fn only_entry(sges: impl SgList) -> Option<Sge> {
    let mut entries = sges.entries();
    let is_single = entries.len() == 1;
    entries.next().filter(|sge| is_single && sge.length != 0)
}

/// How many units a list takes.
#[inline(always)]
pub(crate) fn list_units(sges: impl SgList) -> usize {
    nonempty(sges).count()
}

/// Writes a gather list from unit `first` on, and returns its size in units.
#[inline(always)]
pub(crate) fn gather(slot: impl Slot, first: usize, sges: impl SgList, reads_ahead: bool) -> usize {
    if let Some(only) = only_entry(sges) {
        put_unit(slot, first, only.segment(), reads_ahead);
        return 1;
    }
    cold_path();
    let size = list_units(sges);
    let mut unit = first.wrapping_add(size);
    for sge in nonempty(sges).rev() {
        unit = unit.wrapping_sub(1);
        put_unit(slot, unit, sge.segment(), reads_ahead);
    }
    size
}

/// Writes a scatter list from unit `first` on, and returns its size in units. A list that does not
/// fill the slot is ended by a segment with a special key.
#[inline(always)]
pub(crate) fn scatter(slot: impl Slot, first: usize, sges: impl SgList) -> usize {
    let Some(only) = only_entry(sges) else {
        return scatter_any(slot, first, sges);
    };
    slot.write_unit(first, only.segment());
    end_list(slot, first.wrapping_add(1));
    1
}

#[inline(always)]
fn end_list(slot: impl Slot, unit: usize) {
    let last = DataSegment::zeroed().with_key(END_OF_LIST_KEY);
    slot.write_unit(unit, *last.words());
}

#[cold]
#[inline(never)]
fn scatter_any(slot: impl Slot, first: usize, sges: impl SgList) -> usize {
    let mut unit = first;
    for sge in nonempty(sges) {
        slot.write_unit(unit, sge.segment());
        unit = unit.wrapping_add(1);
    }
    end_list(slot, unit);
    unit.wrapping_sub(first)
}
