// SPDX-License-Identifier: GPL-2.0

//! Posting work requests to an InfiniHost.
//!
//! A doorbell describes the first request of a batch, and each request's header the one after it.

use super::{
    qp::HEADER_STRIDE,
    Generation,
    Hca,
    InfiniHost, //
};
use crate::{
    mtt::PageList,
    qp::{
        wqe,
        Geometry,
        Posting,
        Queues,
        Request,
        Transport,
        WorkQueue,
        SEND_UNITS, //
    },
    srq::{
        Batch,
        KernelSrq,
        Setup,
        SharedQueues, //
    }, //
};
use hca::{
    infinihost::{
        Link,
        LINK_SHIFT, //
    },
    wqe::{
        DataSegment,
        DatagramSegment,
        SendFlags,
        SendOpcode, //
    }, //
};
use kernel::error::Result;
use rdma::wr::Sge;
use support::{
    barrier::dma_wmb,
    dma::Unit, //
};

/// The position of the slot for `counter`, as links and doorbells give it.
#[inline(always)]
pub(in crate::chip) fn ring_offset(geometry: &Geometry, counter: u32) -> u32 {
    geometry.address(counter) >> LINK_SHIFT
}

/// A link to the receive slot for `counter`, on a queue that the adapter walks by its links.
#[inline(always)]
pub(in crate::chip) fn link_to(geometry: &Geometry, counter: u32) -> Link {
    Link::zeroed()
        .with_address(ring_offset(geometry, counter))
        .with_opcode(SendOpcode(1))
}

impl<G: Generation> Posting for InfiniHost<G> {
    const READS_AHEAD: bool = false;

    const SENDS_PER_DOORBELL: u32 = G::SENDS_PER_DOORBELL;
    const RECEIVES_PER_DOORBELL: u32 = G::RECEIVES_PER_DOORBELL;

    fn clear_queues(queues: &Queues<Self>) {
        G::clear_queues(queues);
    }

    fn standing_flags(transport: Transport) -> SendFlags {
        SendFlags::zeroed().with_bit_0(!transport.is_special())
    }

    #[inline(always)]
    fn datagram_segment(to: &G::Destination, qpn: u32, qkey: u32) -> [u32; DatagramSegment::WORDS] {
        G::datagram_segment(to, qpn, qkey)
    }

    fn header_segments(
        queues: &Queues<Self>,
        counter: u32,
        headers: &[u32],
        add: &mut dyn FnMut(&[u32]),
    ) {
        let send = &queues.send.geometry;
        let first = (send.offset + send.size()).next_multiple_of(HEADER_STRIDE);
        let offset = (first + (counter & send.mask()) * HEADER_STRIDE) as usize;
        wqe::put(queues.pages.units(offset), headers, false);
        let segment = DataSegment::zeroed()
            // CAST: The headers are shorter than their stride.
            .with_length(size_of_val(headers) as u32)
            .with_key(queues.local_key)
            .with_address(queues.pages.address(offset).unwrap_or(0));
        add(segment.words());
    }

    #[inline(always)]
    fn hand_over(
        send: &WorkQueue<SEND_UNITS>,
        counter: u32,
        first: &Unit,
        request: &Request,
        starts_batch: bool,
    ) {
        if !G::MEM_FREE {
            // Tavor stops at the end of the chain, and Arbel after as many as it was told of.
            first.set_front([0; 2]);
        }
        first.set_back(*request.flags.words());
        let link = Link::zeroed()
            .with_address(ring_offset(&send.geometry, counter))
            .with_opcode(request.opcode)
            .with_doorbell(G::MEM_FREE || starts_batch)
            .with_fence(request.fence)
            .with_size(request.size);
        let [address, size, ..] = send.header(counter.wrapping_sub(1)).words();
        address.set(link.words()[0]);
        dma_wmb();
        size.set(link.words()[1]);
    }

    #[inline(always)]
    fn ring_send(queues: &Queues<Self>, counter: u32, count: u32, first: &Request) {
        G::ring_send(queues, counter, count, first);
    }

    #[inline(always)]
    fn put_receive(receive: &WorkQueue<1>, counter: u32, slot: &[Unit], sges: &[Sge]) -> usize {
        let entries = wqe::scatter(slot, 1, sges);
        if let Some(header) = slot.first() {
            G::chain_receive(header, receive.header(counter.wrapping_sub(1)), entries);
        }
        entries
    }

    #[inline(always)]
    fn ring_receive(queues: &Queues<Self>, counter: u32, count: u32, first_sges: usize) {
        G::ring_receive(queues, counter, count, first_sges);
    }
}

impl<G: Generation> SharedQueues for InfiniHost<G> {
    type SrqContext = G::SrqContext;

    const MIN_SRQ_STRIDE: u32 = 1 << LINK_SHIFT;
    const ROUNDS_USER_SRQS: bool = G::MEM_FREE;
    const CHAINS_REQUESTS: bool = !G::MEM_FREE;

    fn srq_context(_hardware: &Hca<G>, setup: &Setup<'_, Self>) -> G::SrqContext {
        G::srq_context(setup)
    }

    fn srq_limit(context: &G::SrqContext) -> u16 {
        G::srq_limit(context)
    }

    #[inline(always)]
    fn link_slots(header: &Unit, geometry: &Geometry, next: u32) {
        header.words()[0].set(link_to(geometry, next).words()[0]);
    }

    #[inline(always)]
    fn chain_request(header: &Unit, previous: &Unit) {
        G::chain_request(header, previous);
    }

    #[inline(always)]
    fn ring_srq(srq: &KernelSrq<Self>, batch: &Batch) {
        G::ring_srq(srq, batch);
    }

    fn grows_srqs(_hardware: &Hca<G>) -> bool {
        !G::MEM_FREE
    }

    fn grow_srq(
        hardware: &Hca<G>,
        srq: &KernelSrq<Self>,
        geometry: &Geometry,
        list: &PageList,
    ) -> Result {
        G::grow_srq(hardware, &srq.map, geometry.size(), list)
    }
}
