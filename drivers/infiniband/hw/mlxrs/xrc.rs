// SPDX-License-Identifier: GPL-2.0

//! XRC domains.
//!
//! A target QP belongs to a domain and to no process. Each message names an SRQ of that domain,
//! whose PD and CQ it then uses. The QP's context must still name a PD and CQs of its own, so the
//! domain has a PD with no region, and a CQ that is never armed or polled and stays empty.

use crate::device::Device;
use kernel::prelude::*;
use mlxrs_core::{
    hal::blocks::CqParams,
    id::allocator::Id,
    pd::Pd,
    records::{
        self,
        QueueHal,
        QueueKind, //
    },
    rings::{
        self,
        EntryRing, //
    },
    undo::HwOwned, //
};
use queue::{
    cq::CqFormat,
    cqe::Entries, //
};

pub(crate) struct Xrcd<Q: QueueHal> {
    cq: HwOwned<(Entries<EntryRing>, Q::Records, Id)>,
    pub(crate) pd: Pd,
    id: Id,
}

impl<Q: QueueHal> Xrcd<Q> {
    pub(crate) fn new(device: &Device<Q>) -> Result<Self> {
        let (hca, tables) = (&*device.hca, &device.hca.tables);
        let (id, pd, cqn) = (tables.xrcds.alloc()?, Pd::new(tables)?, tables.cqs.alloc()?);
        let slots = hca.limits().cq_slots(1)?;
        let entries =
            rings::entries::<<Q::Format as CqFormat>::Protocol>(hca, slots, hca.caps.cqe_size())?;
        let (_, records, doorbells) =
            records::alloc(hca, &device.queues, QueueKind::Cq, cqn.get())?;
        let params = CqParams {
            cqn: cqn.get(),
            ring: entries.0.map.address(),
            slots,
            doorbells,
            eqn: *device.eqs.completion.first().ok_or(EINVAL)?,
            error_eqn: device.eqs.asynchronous,
            timestamps: false,
        };
        let cq = mlxrs_core::cq::create(hca, &params, (entries, records, cqn))?;
        Ok(Self { cq, pd, id })
    }

    pub(crate) fn number(&self) -> u16 {
        // CAST: The limits allow 2^16 domains at most.
        self.id.get() as u16
    }

    pub(crate) fn cqn(&self) -> u32 {
        self.cq.2.get()
    }
}
