// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues.

use crate::{
    abi::{
        self,
        UserQueue, //
    },
    chip::Chip,
    firmware::{
        Command,
        Undo, //
    },
    hardware::Hardware,
    log2,
    numbers::Number,
    qp::{
        wqe::{
            Unit,
            Writer, //
        },
        Geometry, //
    },
    records::{
        DoorbellRecords,
        Doorbells,
        Queue, //
    },
    registry::Listing,
    verbs::Verbs, //
};
use hca::{
    command::Opcode,
    wqe::UNIT,
    Layout, //
};
use kernel::{
    prelude::*,
    sync::{
        new_spinlock_irq,
        Arc,
        SpinLockIrq, //
    }, //
};
use rdma::{
    srq::{
        SrqAttr,
        SrqChange,
        SrqHandle,
        SrqInit, //
    },
    wr::RecvWrs, //
};
use ring::shared::{
    FreeList,
    Slot, //
};
use support::{
    barrier::dma_wmb,
    dma, //
};

/// What goes into the context of a new SRQ.
pub(crate) struct Setup<'a, C: DoorbellRecords> {
    pub(crate) srqn: u32,
    pub(crate) pd: u32,
    pub(crate) geometry: Geometry,
    pub(crate) map: &'a C::RingMap,
    pub(crate) doorbells: Doorbells,
    /// The EQ of asynchronous events.
    pub(crate) eqn: u8,
}

/// Requests that have been written, and not yet announced.
pub(crate) struct Batch {
    pub(crate) first_slot: u32,
    pub(crate) count: u32,
    /// The requests ever posted, these included.
    pub(crate) total: u16,
}

/// How a chip's SRQs work. On all of them a request is one unit of header, and a scatter list.
pub(crate) trait SharedQueues: DoorbellRecords {
    type SrqContext: Layout;

    const MIN_SRQ_STRIDE: u32;

    /// Whether the library rounds the size of its SRQs up to a power of two.
    const ROUNDS_USER_SRQS: bool;

    fn srq_context(hardware: &Hardware<Self>, setup: &Setup<'_, Self>) -> Self::SrqContext;

    fn srq_limit(context: &Self::SrqContext) -> u16;

    /// Makes slot `next` follow the one whose header is `header`.
    fn link_slots(header: &Unit, geometry: &Geometry, next: u32);

    /// Completes the header of a new request, given that of the one posted before it.
    #[inline]
    fn chain_request(_header: &Unit, _previous: &Unit) {}

    fn ring_srq(hardware: &Hardware<Self>, srq: &KernelSrq<Self>, batch: &Batch)
    where
        Self: Chip;
}

struct Locked {
    free: FreeList,
    slots: KVVec<Slot>,
    last_posted: u32,
    total: u16,
}

/// The part of a kernel SRQ that posting and polling use.
#[pin_data]
pub(crate) struct KernelSrq<C: Chip> {
    #[pin]
    locked: SpinLockIrq<Locked>,
    pub(crate) srqn: u32,
    pub(crate) geometry: Geometry,
    pub(crate) records: C::Records,
    /// How the adapter reaches `pages`, and so dropped before them.
    map: C::RingMap,
    pages: dma::Pages,
}

#[inline(always)]
fn link<C: Chip>(pages: &dma::Pages, geometry: &Geometry, from: u32, to: u32) {
    if let Some(header) = geometry.slot(pages, from).first() {
        C::link_slots(header, geometry, to);
    }
}

impl<C: Chip> KernelSrq<C> {
    fn new(
        hardware: &Hardware<C>,
        init: &SrqInit<'_, Verbs<C>>,
        srqn: u32,
        geometry: Geometry,
    ) -> Result<Arc<Self>> {
        let pages = dma::Pages::new(hardware.function(), geometry.size() as usize)?;
        let mut slots = KVVec::from_elem(Slot::Free(0), geometry.slots as usize, GFP_KERNEL)?;
        let locked = Locked {
            free: FreeList::new(&mut slots, |from, to| {
                link::<C>(&pages, &geometry, from, to)
            }),
            slots,
            last_posted: geometry.mask(),
            total: 0,
        };
        let srq = try_pin_init!(Self {
            locked <- new_spinlock_irq!(locked),
            srqn,
            geometry,
            records: C::records(hardware, Queue::Srq, *srqn)?,
            pages,
            map: C::map_ring(hardware, pages, Some(init.pd))?,
        });
        Arc::pin_init(srq, GFP_KERNEL)
    }

    #[inline]
    pub(crate) fn post(&self, hardware: &Hardware<C>, wrs: &mut RecvWrs<'_>) -> Result {
        let mut guard = self.locked.lock();
        let locked = &mut *guard;
        let mut batch = Batch {
            first_slot: 0,
            count: 0,
            total: locked.total,
        };
        let ring = |batch: &mut Batch| {
            dma_wmb();
            C::ring_srq(hardware, self, batch);
            batch.count = 0;
        };

        let result = wrs.try_for_each(|wr| {
            if wr.sges.len() > self.geometry.max_sge as usize {
                return Err(EINVAL);
            }
            let index = locked
                .free
                .post(&mut locked.slots, wr.wr_id)
                .ok_or(ENOMEM)?;
            let slot = self.geometry.slot(&self.pages, index);
            Writer::scatter(slot, 1, wr.sges);
            let previous = self.geometry.slot(&self.pages, locked.last_posted);
            if let (Some(header), Some(previous)) = (slot.first(), previous.first()) {
                C::chain_request(header, previous);
            }
            locked.last_posted = index;

            if batch.count == 0 {
                batch.first_slot = index;
            }
            batch.count = batch.count.wrapping_add(1);
            batch.total = batch.total.wrapping_add(1);
            if batch.count == C::RECEIVES_PER_DOORBELL {
                ring(&mut batch);
            }
            Ok(())
        });
        if batch.count != 0 {
            ring(&mut batch);
        }
        locked.total = batch.total;
        result
    }

    /// Frees the slot at the `position` that a completion gives, and returns its request's ID.
    #[inline]
    pub(crate) fn complete(&self, position: u32) -> Option<u64> {
        let index = C::slot_index(position, &self.geometry);
        let mut guard = self.locked.lock();
        let Locked { free, slots, .. } = &mut *guard;
        free.complete(slots, index, |from, to| {
            link::<C>(&self.pages, &self.geometry, from, to)
        })
    }
}

enum Owner<C: Chip> {
    Kernel(Arc<KernelSrq<C>>),
    User(UserQueue<C>),
}

/// An SRQ as a verbs object. The fields are in the order of teardown.
pub(crate) struct Srq<C: Chip> {
    _lent: Undo,
    owner: Owner<C>,
    geometry: Geometry,
    _listing: Listing<SrqHandle>,
    number: Number,
}

fn geometry<C: Chip>(hardware: &Hardware<C>, wanted: &SrqAttr, is_user: bool) -> Result<Geometry> {
    let limits = hardware.limits();
    if wanted.max_wr > limits.max_srq_wr || wanted.max_sge > limits.max_srq_sge {
        return Err(EINVAL);
    }
    // The last slot of the free list is never posted.
    let mut slots = wanted.max_wr + 1;
    if C::ROUNDS_USER_SRQS || !is_user {
        slots = slots.next_power_of_two();
    }
    let stride = ((1 + wanted.max_sge) * UNIT as u32).next_power_of_two();
    Ok(Geometry {
        offset: 0,
        slots,
        log_stride: log2(stride.max(C::MIN_SRQ_STRIDE)),
        capacity: slots - 1,
        max_sge: wanted.max_sge,
    })
}

impl<C: Chip> Srq<C> {
    pub(crate) fn new(verbs: &Verbs<C>, init: &mut SrqInit<'_, Verbs<C>>) -> Result<Self> {
        let hardware = &*verbs.hardware;
        if init.xrc.is_some() {
            return Err(EOPNOTSUPP);
        }
        let geometry = geometry(hardware, &init.attr, init.user.is_some())?;
        let number = hardware.tables.srqs.take()?;
        let srqn = number.get();
        let handle = Arc::new(init.handle.clone(), GFP_KERNEL)?;
        let listing = verbs.listeners.srqs.insert(srqn, handle)?;

        let owner = match init.user {
            Some(user) => Owner::User(C::user_srq(
                hardware,
                user,
                init.pd,
                geometry.size().into(),
            )?),
            None => Owner::Kernel(KernelSrq::new(hardware, init, srqn, geometry)?),
        };
        let (map, doorbells) = match &owner {
            Owner::User(queue) => (&queue.map, queue.records.doorbells),
            Owner::Kernel(srq) => (&srq.map, hardware.kernel_doorbells(&srq.records)),
        };
        let setup = Setup {
            srqn,
            pd: init.pd.number(),
            geometry,
            map,
            doorbells,
            eqn: verbs.eqs.asynchronous,
        };
        let context = C::srq_context(hardware, &setup);
        let srq = Self {
            _lent: hardware.lend([Opcode::SW2HW_SRQ, Opcode::HW2SW_SRQ], srqn, &context)?,
            owner,
            geometry,
            _listing: listing,
            number,
        };

        if let Some(user) = init.user {
            abi::respond_with_number(user.udata, srqn)?;
        }
        init.attr.max_wr = geometry.capacity;
        init.srq_num = srqn;
        Ok(srq)
    }

    pub(crate) fn number(&self) -> u32 {
        self.number.get()
    }

    #[inline]
    pub(crate) fn kernel(&self) -> Result<&Arc<KernelSrq<C>>> {
        match &self.owner {
            Owner::Kernel(srq) => Ok(srq),
            Owner::User(_) => Err(EINVAL),
        }
    }

    pub(crate) fn modify(&self, hardware: &Hardware<C>, change: &SrqChange) -> Result {
        if change.max_wr.is_some()
            || change
                .limit
                .is_some_and(|limit| limit > self.geometry.capacity)
        {
            return Err(EINVAL);
        }
        if let Some(limit) = change.limit {
            let arm = Command::on(Opcode::ARM_SRQ, self.number()).with_parameter(limit.into());
            hardware.firmware.run(arm)?;
        }
        Ok(())
    }

    pub(crate) fn query(&self, hardware: &Hardware<C>) -> Result<SrqAttr> {
        let context = hardware
            .firmware
            .query(Command::on(Opcode::QUERY_SRQ, self.number()))?;
        Ok(SrqAttr {
            max_wr: self.geometry.capacity,
            max_sge: self.geometry.max_sge,
            limit: C::srq_limit(&context).into(),
        })
    }
}
