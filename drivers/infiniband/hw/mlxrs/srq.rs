// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues.

mod growth;
mod kernel_srq;

pub(crate) use kernel_srq::{
    Batch,
    KernelSrq, //
};

use crate::{
    abi::{
        self,
        refuse_user_queue,
        UserQueue, //
    },
    chip::Chip,
    debugfs::SrqFiles,
    firmware::{
        Command,
        Undo, //
    },
    hardware::Hardware,
    log2,
    mtt::PageList,
    numbers::Number,
    qp::Geometry,
    records::{
        DoorbellRecords,
        Doorbells, //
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
    sync::Arc, //
};
use rdma::srq::{
    SrqAttr,
    SrqChange,
    SrqHandle,
    SrqInit, //
};
use support::dma::Unit;

/// What an SRQ for XRC has in place of the QPs that use it.
#[derive(Clone, Copy)]
pub(crate) struct Xrc {
    pub(crate) domain: u16,
    pub(crate) cqn: u32,
}

/// What goes into the context of a new SRQ.
pub(crate) struct Setup<'a, C: DoorbellRecords> {
    pub(crate) srqn: u32,
    pub(crate) pd: u32,
    pub(crate) geometry: Geometry,
    pub(crate) map: &'a C::RingMap,
    pub(crate) doorbells: Doorbells,
    /// The EQ of asynchronous events.
    pub(crate) eqn: u8,
    pub(crate) xrc: Option<Xrc>,
}

/// How a chip's SRQs work. On all of them a request is one unit of header, and a scatter list.
pub(crate) trait SharedQueues: DoorbellRecords {
    type SrqContext: Layout;

    const MIN_SRQ_STRIDE: u32;

    /// Whether the library rounds the size of its SRQs up to a power of two.
    const ROUNDS_USER_SRQS: bool;

    /// Whether [`SharedQueues::chain_request`] does anything, and doorbells name an address.
    const CHAINS_REQUESTS: bool = false;

    fn srq_context(hardware: &Hardware<Self>, setup: &Setup<'_, Self>) -> Self::SrqContext;

    fn srq_limit(context: &Self::SrqContext) -> u16;

    /// Makes slot `next` follow the one whose header is `header`.
    fn link_slots(header: &Unit, geometry: &Geometry, next: u32);

    /// Completes the header of a new request, given that of the one posted before it.
    #[inline]
    fn chain_request(_header: &Unit, _previous: &Unit) {}

    fn ring_srq(srq: &KernelSrq<Self>, batch: &Batch)
    where
        Self: Chip;

    fn grows_srqs(hardware: &Hardware<Self>) -> bool;

    /// Tells the adapter that the ring of `srq` now has `geometry`, and is made of `list`.
    fn grow_srq(
        hardware: &Hardware<Self>,
        srq: &KernelSrq<Self>,
        geometry: &Geometry,
        list: &PageList,
    ) -> Result
    where
        Self: Chip;
}

enum Owner<C: Chip> {
    Kernel(Arc<KernelSrq<C>>),
    User(UserQueue<C>, Geometry),
}

/// An SRQ as a verbs object. The fields are in the order of teardown.
pub(crate) struct Srq<C: Chip> {
    files: Option<SrqFiles>,
    _lent: Undo,
    owner: Owner<C>,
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

fn arm<C>(hardware: &Hardware<C>, srqn: u32, limit: Option<u32>) -> Result {
    if let Some(limit) = limit {
        let arm = Command::on(Opcode::ARM_SRQ, srqn).with_parameter(limit.into());
        hardware.firmware.run(arm)?;
    }
    Ok(())
}

impl<C: Chip> Srq<C> {
    pub(crate) fn new(verbs: &Verbs<C>, init: &mut SrqInit<'_, Verbs<C>>) -> Result<Self> {
        let hardware = &*verbs.hardware;
        // Kernel work requests and completions cannot name an SRQ.
        if init.xrc.is_some() && init.user.is_none() {
            return Err(EOPNOTSUPP);
        }
        let geometry = geometry(hardware, &init.attr, init.user.is_some())?;
        let number = hardware.tables.srqs.take()?;
        let srqn = number.get();
        let handle = Arc::new(init.handle.clone(), GFP_KERNEL)?;
        let listing = verbs.listeners.srqs.insert(srqn, handle)?;

        let owner = match init.user {
            Some(user) => {
                let queue = C::user_srq(hardware, user, init.pd, geometry.size().into())?;
                Owner::User(queue, geometry)
            }
            None => Owner::Kernel(KernelSrq::new(hardware, init.pd, srqn, geometry)?),
        };
        let (map, doorbells) = match &owner {
            Owner::User(queue, _) => (&queue.map, queue.records.doorbells),
            Owner::Kernel(srq) => (&srq.map, hardware.kernel_doorbells(&srq.records)),
        };
        let setup = Setup {
            srqn,
            pd: init.pd.number(),
            geometry,
            map,
            doorbells,
            eqn: verbs.eqs.asynchronous,
            xrc: init.xrc.as_ref().map(|xrc| Xrc {
                domain: xrc.xrcd.number(),
                cqn: xrc.cq.number(),
            }),
        };
        let context = C::srq_context(hardware, &setup);
        let mut srq = Self {
            files: None,
            _lent: hardware.lend([Opcode::SW2HW_SRQ, Opcode::HW2SW_SRQ], srqn, &context)?,
            owner,
            _listing: listing,
            number,
        };

        if let Some(user) = init.user {
            abi::respond_with_number(user.udata, srqn)?;
        }
        if let Owner::Kernel(queue) = &srq.owner {
            srq.files = Some(verbs.files.add_srq(&verbs.hardware, queue, init.owner)?);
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
            Owner::User(..) => refuse_user_queue(),
        }
    }

    fn geometry(&self) -> Geometry {
        match &self.owner {
            Owner::Kernel(srq) => srq.geometry(),
            Owner::User(_, geometry) => *geometry,
        }
    }

    pub(crate) fn modify(&self, hardware: &Hardware<C>, change: &SrqChange) -> Result {
        match (change.max_wr, change.limit) {
            // A library owns its SRQ's ring, and has no way to follow.
            (Some(max_wr), limit) => self.kernel()?.grow(hardware, max_wr, limit),
            (None, Some(limit)) if limit > self.geometry().capacity => Err(EINVAL),
            (None, limit) => arm(hardware, self.number(), limit),
        }
    }

    pub(crate) fn query(&self, hardware: &Hardware<C>) -> Result<SrqAttr> {
        let context = hardware
            .firmware
            .query(Command::on(Opcode::QUERY_SRQ, self.number()))?;
        let geometry = self.geometry();
        Ok(SrqAttr {
            max_wr: geometry.capacity,
            max_sge: geometry.max_sge,
            limit: C::srq_limit(&context).into(),
        })
    }
}
