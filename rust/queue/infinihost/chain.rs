// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The links between the WQEs of an InfiniHost.

use crate::{
    layout::{Transport, WqLayout},
    memory::{Ring, Slot},
    segment::HeaderWords,
    send::Packet,
    wq::WorkQueue,
    wqe::Wqe,
};
use hca::{
    infinihost::{Link, LINK_SHIFT},
    wqe::{SendFlags, SendOpcode},
};

/// The smallest slot, in bytes.
pub(crate) const MIN_STRIDE: u32 = 1 << LINK_SHIFT;

/// The position of the slot for `counter`, as links and doorbells give it.
#[inline(always)]
pub(crate) fn link_address(layout: &WqLayout, counter: u32) -> u32 {
    layout.address(counter) >> LINK_SHIFT
}

/// A link to the receive slot for `counter`, on a queue that the adapter walks by its links.
#[inline(always)]
pub(crate) fn receive_link(layout: &WqLayout, counter: u32) -> [u32; 2] {
    *Link::zeroed()
        .with_address(link_address(layout, counter))
        .with_opcode(SendOpcode(1))
        .words()
}

pub(crate) fn standing_flags(transport: Transport) -> SendFlags {
    SendFlags::zeroed().with_bit_0(!transport.is_special())
}

/// The headers of a packet lie outside the WQE, so one data segment carries them.
pub(crate) fn header_segments(packet: &Packet<'_>) -> HeaderWords {
    let mut segments = HeaderWords::default();
    segments.push(&packet.copy.segment());
    segments
}

/// Writes the flags of the send WQE in `slot`, and links it from the WQE before it.
#[inline(always)]
pub(crate) fn link_send<S: Slot>(
    wq: &WorkQueue<impl Ring>,
    slot: S,
    counter: u32,
    wqe: &Wqe,
    has_doorbell: bool,
) {
    slot.write_back(0, *wqe.flags.words());
    let [address, size] = *Link::zeroed()
        .with_address(wqe.address >> LINK_SHIFT)
        .with_opcode(wqe.opcode)
        .with_doorbell(has_doorbell)
        .with_fence(wqe.fence)
        .with_size(wqe.size)
        .words();
    let previous = wq.slot(counter.wrapping_sub(1));
    previous.write(0, 0, address);
    // The adapter follows a link as soon as it has a size.
    S::dma_wmb();
    previous.write(0, 1, size);
}
