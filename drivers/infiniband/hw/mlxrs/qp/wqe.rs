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

/// Writes a list of buffers after the first `skipped` of `units`.
#[inline(always)]
pub(crate) fn gather(units: &[Unit], skipped: usize, sges: &[Sge], reads_ahead: bool) {
    if let (Some(unit), [sge]) = (units.get(skipped), sges) {
        return put_unit(unit, data_segment(sge), reads_ahead);
    }
    rarely();
    let mut rest = sges;
    while let [earlier @ .., sge] = rest {
        if let Some(unit) = units.get(skipped.wrapping_add(earlier.len())) {
            put_unit(unit, data_segment(sge), reads_ahead);
        }
        rest = earlier;
    }
}

/// The same for a receive request, whose list must be ended unless it fills `units`.
#[inline(always)]
pub(crate) fn scatter(units: &[Unit], skipped: usize, sges: &[Sge]) {
    if let Some(end) = units.get(skipped.wrapping_add(sges.len())) {
        end.set(*DataSegment::zeroed().with_key(END_OF_LIST_KEY).words());
    }
    gather(units, skipped, sges, false);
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
