// SPDX-License-Identifier: GPL-2.0

//! Posting to a kernel SRQ, and completing its requests.

use super::growth::Mapping;
use crate::{
    chip::Chip,
    firmware::Firmware,
    hardware::Hardware,
    mr::Pd,
    qp::{
        wqe,
        Geometry, //
    },
    records::Queue, //
};
use core::mem;
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};
use rdma::{
    wq::SharedRequest,
    wr::RecvWrs, //
};
use ring::shared::{
    FreeList,
    Slot, //
};
use support::{
    barrier::dma_wmb,
    dma,
    new_irq_lock,
    rarely,
    IrqLock, //
};

/// Requests that have been written, and not yet announced.
pub(crate) struct Batch {
    /// Where the first of them is in the ring.
    pub(crate) first_address: u32,
    pub(crate) count: u32,
    /// The requests ever posted, these included.
    pub(crate) total: u16,
}

/// A request has a header and room for at least one entry.
pub(super) type Memory = dma::Slots<2>;

pub(super) struct Ring {
    pub(super) geometry: Geometry,
    pub(super) free: FreeList,
    pub(super) slots: KVVec<Slot<SharedRequest>>,
    last_posted: u32,
    total: u16,
    pub(super) memory: Memory,
}

/// The part of a kernel SRQ that posting and polling use. The fields are in the order of teardown.
#[pin_data]
pub(crate) struct KernelSrq<C: Chip> {
    pub(crate) srqn: u32,
    pub(crate) records: C::Records,
    /// How the adapter reaches the ring as it was created.
    pub(crate) map: C::RingMap,
    /// Also serialises growth.
    #[pin]
    pub(super) mapping: Mutex<Mapping>,
    #[pin]
    pub(super) ring: IrqLock<Ring>,
    pub(crate) firmware: Arc<Firmware>,
}

/// Returns what writes a link between two slots.
#[inline(always)]
pub(super) fn linker<'a, C: Chip>(
    memory: &'a Memory,
    geometry: &'a Geometry,
) -> impl Fn(u32, u32) + 'a {
    move |from, to| C::link_slots(&memory.get(from).head[0], geometry, to)
}

/// Software's records of `count` slots that have never been used.
pub(super) fn unused_slots(count: u32) -> Result<KVVec<Slot<SharedRequest>>> {
    let mut slots = KVVec::with_capacity(count as usize, GFP_KERNEL)?;
    for _ in 0..count {
        slots.push_within_capacity(Slot::Free(0))?;
    }
    Ok(slots)
}

impl Ring {
    /// Moves the first of `wrs` into the next free slot.
    #[inline(always)]
    fn put<C: Chip>(&mut self, wrs: &mut RecvWrs<'_>) -> Result {
        let posted = self.free.post(
            &mut self.slots,
            #[inline(always)]
            |index| {
                let slot = self.memory.get(index);
                wqe::scatter(slot.units, 1, wrs.first()?);
                if C::CHAINS_REQUESTS {
                    let previous = self.memory.get(mem::replace(&mut self.last_posted, index));
                    C::chain_request(&slot.head[0], &previous.head[0]);
                }
                wrs.take()
            },
        );
        if posted.is_none() {
            rarely();
            return Err(ENOMEM);
        }
        Ok(())
    }
}

impl<C: Chip> KernelSrq<C> {
    pub(super) fn new(
        hardware: &Hardware<C>,
        pd: &Pd,
        srqn: u32,
        geometry: Geometry,
    ) -> Result<Arc<Self>> {
        let pages = dma::Pages::new(hardware.function(), geometry.size() as usize)?;
        let mut slots = unused_slots(geometry.slots)?;
        let memory = geometry.find_slots(&pages)?;
        let ring = Ring {
            geometry,
            free: FreeList::new(&mut slots, linker::<C>(&memory, &geometry)),
            slots,
            last_posted: geometry.mask(),
            total: 0,
            memory,
        };
        let records = C::records(hardware, Queue::Srq, srqn)?;
        let map = C::map_ring(hardware, &pages, Some(pd))?;
        let srq = pin_init!(Self {
            srqn,
            records,
            map,
            mapping <- new_mutex!(Mapping::new(geometry, pages)),
            ring <- new_irq_lock!(ring),
            firmware: hardware.firmware.clone(),
        });
        Arc::pin_init(srq, GFP_KERNEL)
    }

    pub(crate) fn geometry(&self) -> Geometry {
        self.ring.with(|ring| ring.geometry)
    }

    #[inline(always)]
    pub(crate) fn post(&self, wrs: &mut RecvWrs<'_>) -> Result {
        self.ring.with(
            #[inline(always)]
            |ring| {
                let (mut first, mut count) = (ring.free.next(), 0u32);
                let mut result = Ok(());
                while let Some(sges) = wrs.first() {
                    if sges.len() > ring.geometry.max_sge as usize {
                        rarely();
                        result = Err(EINVAL);
                        break;
                    }
                    if C::RECEIVES_PER_DOORBELL != u32::MAX && count == C::RECEIVES_PER_DOORBELL {
                        rarely();
                        self.announce(ring, first, mem::take(&mut count));
                        first = ring.free.next();
                    }
                    result = ring.put::<C>(wrs);
                    if result.is_err() {
                        break;
                    }
                    count = count.wrapping_add(1);
                }
                if count != 0 {
                    self.announce(ring, first, count);
                }
                result
            },
        )
    }

    #[inline(always)]
    fn announce(&self, ring: &mut Ring, first: u32, count: u32) {
        // CAST: The total wraps.
        ring.total = ring.total.wrapping_add(count as u16);
        let batch = Batch {
            first_address: ring.geometry.address(first),
            count,
            total: ring.total,
        };
        dma_wmb();
        C::ring_srq(self, &batch);
    }

    /// Frees the slot at the `position` that a completion gives, and returns its request.
    #[inline(never)]
    pub(crate) fn complete(&self, position: u32) -> Option<SharedRequest> {
        self.ring.with(|ring| {
            let index = C::slot_index(position, &ring.geometry);
            let link = linker::<C>(&ring.memory, &ring.geometry);
            ring.free.complete(&mut ring.slots, index, link)
        })
    }
}
