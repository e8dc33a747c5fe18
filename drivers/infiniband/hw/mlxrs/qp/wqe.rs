// SPDX-License-Identifier: GPL-2.0

//! Writing the segments of a work request into its slot. What does not fit is dropped.
//!
//! ConnectX reads ahead in a send queue, and trusts 64 bytes once their first word is no longer a
//! stamp. So the units of a send request are written last to first, and each one's first word last.

use hca::{
    qp::AddressVector,
    wqe::{
        DataSegment,
        DatagramSegment,
        END_OF_LIST_KEY, //
    }, //
};
use rdma::wr::Sge;
use support::{
    barrier::dma_wmb,
    dma::Unit,
    rarely, //
};

/// The most that the size field of a request can say.
pub(crate) const MAX_UNITS: usize = 63;

/// Writes a unit, and if the adapter `reads_ahead` its first word after all that came before.
#[inline(always)]
fn put_unit(unit: &Unit, [a, b, c, d]: [u32; 4], reads_ahead: bool) {
    unit.set_back([c, d]);
    if reads_ahead {
        dma_wmb();
    }
    unit.set_front([a, b]);
}

/// Writes words that are in wire order, padded with zeros to a whole number of units.
#[inline(always)]
pub(crate) fn put(units: &[Unit], words: &[u32], reads_ahead: bool) {
    for (unit, chunk) in units.iter().zip(words.chunks(4)).rev() {
        let word = |index: usize| chunk.get(index).copied().unwrap_or(0);
        put_unit(unit, [word(0), word(1), word(2), word(3)], reads_ahead);
    }
}

#[inline(always)]
fn data_segment(sge: &Sge) -> [u32; 4] {
    let segment = DataSegment::zeroed()
        .with_length(sge.length)
        .with_key(sge.lkey)
        .with_address(sge.addr);
    *segment.words()
}

/// The buffers that get a segment. To the adapter a length of zero would mean 2 GiB.
#[inline(always)]
fn nonempty(sges: &[Sge]) -> impl DoubleEndedIterator<Item = &Sge> {
    sges.iter().filter(|sge| sge.length != 0)
}

/// How many units a list of buffers takes.
#[inline(always)]
pub(crate) fn list_size(sges: &[Sge]) -> usize {
    nonempty(sges).count()
}

/// Writes a list of buffers after the first `skipped` of `units`, and returns its size.
#[inline(always)]
pub(crate) fn gather(units: &[Unit], skipped: usize, sges: &[Sge], reads_ahead: bool) -> usize {
    if let (Some(unit), [sge @ Sge { length: 1.., .. }]) = (units.get(skipped), sges) {
        put_unit(unit, data_segment(sge), reads_ahead);
        return 1;
    }
    rarely();
    let size = list_size(sges);
    let mut index = skipped.wrapping_add(size);
    for sge in nonempty(sges).rev() {
        index = index.wrapping_sub(1);
        if let Some(unit) = units.get(index) {
            put_unit(unit, data_segment(sge), reads_ahead);
        }
    }
    size
}

/// The same for a receive request, whose list must be ended unless it fills `units`.
#[inline(always)]
pub(crate) fn scatter(units: &[Unit], skipped: usize, sges: &[Sge]) -> usize {
    let mut index = skipped;
    for sge in nonempty(sges) {
        if let Some(unit) = units.get(index) {
            unit.set(data_segment(sge));
        }
        index = index.wrapping_add(1);
    }
    if let Some(end) = units.get(index) {
        end.set(*DataSegment::zeroed().with_key(END_OF_LIST_KEY).words());
    }
    index.wrapping_sub(skipped)
}

/// The destination of a datagram, on chips that take a copy of its address.
#[inline(always)]
pub(crate) fn datagram_segment(
    to: &AddressVector,
    qpn: u32,
    qkey: u32,
) -> [u32; DatagramSegment::WORDS] {
    *DatagramSegment::zeroed()
        .with_address(*to)
        .with_qpn(qpn)
        .with_qkey(qkey)
        .words()
}
