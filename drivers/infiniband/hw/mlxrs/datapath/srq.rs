// SPDX-License-Identifier: GPL-2.0

//! Posting to a kernel SRQ, completing its requests, and adding slots while it is in use.

use super::sges::SrqChain;
use crate::device::Device;
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};
use mlxrs_core::{
    address::{
        DoorbellAddress,
        RingAddress, //
    },
    hca::Hca,
    mtt::table::MttRange,
    pd::Pd,
    records::{
        self,
        KernelUar,
        QueueHal,
        QueueKind, //
    },
    rings::{
        self,
        DmaRing,
        RingMap, //
    },
    srq, //
};
use queue::{
    cq::CqFormat,
    cqe::Cqe,
    layout::WqLayout,
    srq::{
        Srq,
        MIN_SRQ_UNITS, //
    },
    wq::Doorbells, //
};
use rdma::{
    wq::SharedRequest,
    wr::RecvWrs, //
};
use support::{
    dma,
    new_irq_lock,
    IrqLock, //
};

/// The request in each slot, or else its place in the free list.
type SlotStates = KVVec<ring::shared::Slot<SharedRequest>>;

fn unused_slots(count: u32) -> Result<SlotStates> {
    let mut slots = KVVec::with_capacity(count as usize, GFP_KERNEL)?;
    for _ in 0..count {
        slots.push_within_capacity(ring::shared::Slot::Free(0))?;
    }
    Ok(slots)
}

/// The ring as the adapter knows it. It has more slots than the free list if a growth failed late.
struct Mapping {
    slots: u32,
    /// The MTT entries of a ring that has grown.
    _mtt: Option<MttRange>,
    pages: Arc<dma::Pages>,
}

/// The part of a kernel SRQ that posting and polling use. The fields are in the order of teardown.
#[pin_data]
pub(crate) struct KernelSrq<Q: QueueHal> {
    doorbells: Doorbells<KernelUar, Q::Records>,
    /// How the adapter reaches the ring as it was created.
    pub(crate) map: RingMap,
    /// Its lock also serialises growth.
    #[pin]
    mapping: Mutex<Mapping>,
    #[pin]
    ring: IrqLock<Srq<Q::Format, DmaRing<MIN_SRQ_UNITS>, SlotStates>>,
}

impl<Q: QueueHal> KernelSrq<Q> {
    pub(crate) fn new(
        device: &Device<Q>,
        pd: &Pd,
        srqn: u32,
        layout: WqLayout,
    ) -> Result<(Arc<Self>, DoorbellAddress)> {
        let hca = &*device.hca;
        let pages = dma::Pages::new(hca.function(), layout.size() as usize)?;
        let ring = Srq::new(
            rings::work_queue(&pages, layout)?,
            unused_slots(layout.slots)?,
        );
        let (uar, records, address) = records::alloc(hca, &device.queues, QueueKind::Srq, srqn)?;
        let mapping = Mapping {
            slots: layout.slots,
            _mtt: None,
            pages: pages.clone(),
        };
        let map = RingMap::new(hca, &pages, Some(pd))?;
        let srq = pin_init!(Self {
            doorbells: Doorbells { uar, records, number: srqn },
            map,
            mapping <- new_mutex!(mapping),
            ring <- new_irq_lock!(ring),
        });
        Ok((Arc::pin_init(srq, GFP_KERNEL)?, address))
    }

    pub(crate) fn layout(&self) -> WqLayout {
        self.ring.with(|ring| *ring.layout())
    }

    #[inline(always)]
    pub(crate) fn post(&self, wrs: &mut RecvWrs<'_>) -> Result {
        self.ring.with(
            #[inline(always)]
            |ring| Ok(ring.post(&mut SrqChain(wrs), &self.doorbells)?),
        )
    }

    /// Frees the slot at the `position` that a CQE gives, and returns its request.
    #[inline(never)]
    pub(super) fn complete(&self, position: u32) -> Option<SharedRequest> {
        self.ring.with(|ring| {
            ring.complete(<Q::Format as CqFormat>::Cqe::slot_index(
                position,
                ring.layout(),
            ))
        })
    }

    /// Makes the SRQ hold at least `max_wr` requests, and arms it if there is a `limit`.
    ///
    /// The larger ring starts with the pages of the smaller one. So no WQE moves, and the old and
    /// the new MTT entries agree for every slot in use, whenever the adapter changes over. The new
    /// slots join the free list last, once nothing can fail.
    ///
    /// # Errors
    ///
    /// After any of these the SRQ is as it was.
    ///
    /// - Those of [`srq::plan_growth`].
    /// - `ENOMEM`.
    /// - `EIO`: the SRQ or the adapter has failed.
    pub(crate) fn grow(&self, hca: &Hca, max_wr: u32, limit: Option<u32>) -> Result {
        let mut mapping = self.mapping.lock();
        let (srqn, old) = (self.doorbells.number, self.layout());
        let new = srq::plan_growth(hca, &old, max_wr, limit)?;
        let slots = new.slots;

        let states = unused_slots(slots)?;
        if slots > mapping.slots {
            let pages = mapping.pages.extended(new.size() as usize)?;
            let mtt = hca.tables.mtt.write(pages.addresses())?;
            let ring = RingAddress {
                mtt: mtt.address(),
                ..self.map.address()
            };
            srq::grow(hca, srqn, &new, ring)?;
            *mapping = Mapping {
                slots,
                _mtt: Some(mtt),
                pages,
            };
        }
        let wq = rings::work_queue(&mapping.pages, new)?;
        if let Some(limit) = limit {
            srq::arm(hca, srqn, limit)?;
        }
        let _freed_without_the_lock = self.ring.with(|ring| ring.grow(wq, states));
        Ok(())
    }
}
