// SPDX-License-Identifier: GPL-2.0

//! Writing the segments of a work request into its slot.

use core::marker::PhantomData;
use hca::{
    qp::AddressVector,
    wqe::DatagramSegment,
    Layout, //
};
use support::{
    barrier::dma_wmb,
    dma::{
        self,
        Word, //
    }, //
};

/// The 16 bytes that work requests are measured in.
pub(crate) type Unit = [Word; 4];

/// The most that the size field of a request can say.
pub(crate) const MAX_UNITS: usize = 63;

/// Whether a chip reads ahead in a send queue.
pub(crate) trait Prefetch {
    /// The units that the adapter may fetch together before the request is handed over, or 0.
    ///
    /// It trusts such a block if its first word is not a stamp, so that word is written last.
    const BLOCK_UNITS: usize;
}

/// For queues that the adapter only reads when told to.
pub(crate) enum NoPrefetch {}

impl Prefetch for NoPrefetch {
    const BLOCK_UNITS: usize = 0;
}

/// Appends segments to a work request. What does not fit its slot is dropped.
pub(crate) struct Writer<'a, P> {
    units: &'a [Unit],
    size: usize,
    /// The first word of the block that is being filled.
    withheld: Option<(&'a Word, u32)>,
    prefetch: PhantomData<P>,
}

impl<'a, P: Prefetch> Writer<'a, P> {
    /// Starts after the first `skipped` units of `units`.
    #[inline(always)]
    pub(crate) fn new(units: &'a [Unit], skipped: usize) -> Self {
        Self {
            units,
            size: skipped,
            withheld: None,
            prefetch: PhantomData,
        }
    }

    /// Appends a segment that is a whole number of units.
    #[inline(always)]
    pub(crate) fn put(&mut self, segment: &impl Layout) {
        self.put_words(segment.as_words());
    }

    /// Appends the destination of a datagram, on chips that take a copy of its address.
    #[inline(always)]
    pub(crate) fn put_datagram(&mut self, to: &AddressVector, qpn: u32, qkey: u32) {
        self.put(
            &DatagramSegment::zeroed()
                .with_address(*to)
                .with_qpn(qpn)
                .with_qkey(qkey),
        );
    }

    /// Appends words in wire order, and pads them with zeros to a whole number of units.
    #[inline(always)]
    pub(crate) fn put_words(&mut self, words: &[u32]) {
        for chunk in words.chunks(4) {
            self.put_unit(core::array::from_fn(|i| chunk.get(i).copied().unwrap_or(0)));
        }
    }

    #[inline(always)]
    fn put_unit(&mut self, values: [u32; 4]) {
        let Some(unit @ [first, rest @ ..]) = self.units.get(self.size) else {
            return;
        };
        if self.size.checked_rem(P::BLOCK_UNITS) == Some(0) {
            self.release();
            let [head, tail @ ..] = values;
            self.withheld = Some((first, head));
            dma::store(rest, &tail);
        } else {
            dma::store(unit, &values);
        }
        self.size = self.size.wrapping_add(1);
    }

    #[inline(always)]
    fn release(&mut self) {
        if let Some((word, value)) = self.withheld.take() {
            dma_wmb();
            word.set(value);
        }
    }

    /// Whether `units` more fit the slot, and the size field.
    #[inline(always)]
    pub(crate) fn has_room(&self, units: usize) -> bool {
        self.size.saturating_add(units) <= self.units.len().min(MAX_UNITS)
    }

    /// Returns the size of the request, in units.
    #[inline(always)]
    pub(crate) fn finish(mut self) -> u8 {
        self.release();
        // CAST: No queue allows a request of more than 63 units.
        self.size as u8
    }
}
