// SPDX-License-Identifier: GPL-2.0

//! Posting to a kernel SRQ, and completing its requests.

use super::growth::Mapping;
use crate::{
    chip::Chip,
    hardware::Hardware,
    mr::Pd,
    qp::{
        wqe::Writer,
        Geometry, //
    },
    records::Queue, //
};
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        new_spinlock_irq,
        Arc,
        Mutex,
        SpinLockIrq, //
    }, //
};
use rdma::wr::RecvWrs;
use ring::shared::{
    FreeList,
    Slot, //
};
use support::{
    barrier::dma_wmb,
    dma, //
};

/// Requests that have been written, and not yet announced.
pub(crate) struct Batch {
    /// Where the first of them is in the ring.
    pub(crate) first_address: u32,
    pub(crate) count: u32,
    /// The requests ever posted, these included.
    pub(crate) total: u16,
}

pub(super) struct Ring {
    pub(super) geometry: Geometry,
    pub(super) free: FreeList,
    pub(super) slots: KVVec<Slot>,
    last_posted: u32,
    total: u16,
    pub(super) pages: dma::Pages,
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
    pub(super) ring: SpinLockIrq<Ring>,
}

/// Returns what writes a link between two slots.
#[inline(always)]
pub(super) fn linker<'a, C: Chip>(
    pages: &'a dma::Pages,
    geometry: &'a Geometry,
) -> impl Fn(u32, u32) + 'a {
    move |from, to| {
        if let Some(header) = geometry.slot(pages, from).first() {
            C::link_slots(header, geometry, to);
        }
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
        let mut slots = KVVec::from_elem(Slot::Free(0), geometry.slots as usize, GFP_KERNEL)?;
        let ring = Ring {
            geometry,
            free: FreeList::new(&mut slots, linker::<C>(&pages, &geometry)),
            slots,
            last_posted: geometry.mask(),
            total: 0,
            pages,
        };
        let records = C::records(hardware, Queue::Srq, srqn)?;
        let map = C::map_ring(hardware, &ring.pages, Some(pd))?;
        let srq = pin_init!(Self {
            srqn,
            records,
            map,
            mapping <- new_mutex!(Mapping::new(geometry)),
            ring <- new_spinlock_irq!(ring),
        });
        Arc::pin_init(srq, GFP_KERNEL)
    }

    pub(crate) fn geometry(&self) -> Geometry {
        self.ring.lock().geometry
    }

    #[inline]
    pub(crate) fn post(&self, hardware: &Hardware<C>, wrs: &mut RecvWrs<'_>) -> Result {
        let mut guard = self.ring.lock();
        let ring = &mut *guard;
        let mut batch = Batch {
            first_address: 0,
            count: 0,
            total: ring.total,
        };
        let announce = |batch: &mut Batch| {
            dma_wmb();
            C::ring_srq(hardware, self, batch);
            batch.count = 0;
        };

        let result = wrs.try_for_each(|wr| {
            if wr.sges.len() > ring.geometry.max_sge as usize {
                return Err(EINVAL);
            }
            let index = ring.free.post(&mut ring.slots, wr.wr_id).ok_or(ENOMEM)?;
            let slot = ring.geometry.slot(&ring.pages, index);
            Writer::scatter(slot, 1, wr.sges);
            let previous = ring.geometry.slot(&ring.pages, ring.last_posted);
            if let (Some(header), Some(previous)) = (slot.first(), previous.first()) {
                C::chain_request(header, previous);
            }
            ring.last_posted = index;

            if batch.count == 0 {
                batch.first_address = ring.geometry.address(index);
            }
            batch.count = batch.count.wrapping_add(1);
            batch.total = batch.total.wrapping_add(1);
            if batch.count == C::RECEIVES_PER_DOORBELL {
                announce(&mut batch);
            }
            Ok(())
        });
        if batch.count != 0 {
            announce(&mut batch);
        }
        ring.total = batch.total;
        result
    }

    /// Frees the slot at the `position` that a completion gives, and returns its request's ID.
    #[inline]
    pub(crate) fn complete(&self, position: u32) -> Option<u64> {
        let mut guard = self.ring.lock();
        let ring = &mut *guard;
        let index = C::slot_index(position, &ring.geometry);
        let link = linker::<C>(&ring.pages, &ring.geometry);
        ring.free.complete(&mut ring.slots, index, link)
    }
}
