// SPDX-License-Identifier: GPL-2.0

//! The CQ of an Ethernet queue.

use super::adapter::Adapter;
use crate::{
    client::CqEvents,
    events::{
        CqListener,
        EthernetCqListener, //
    },
    hal::{
        blocks::CqParams,
        connectx::datapath::QueueRecord, //
    },
    id::allocator::Id,
    records::{
        self,
        KernelUar,
        QueueKind, //
    },
    registry::Listing,
    rings::{
        self,
        EntryRing, //
    },
    undo::Undo, //
};
use core::ops::Deref;
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// The reading side of a [`Cq`].
pub type Reader = queue::ethernet::cq::Cq<EntryRing, KernelUar, QueueRecord>;

/// A CQ that the adapter owns. The fields are in the order of teardown.
pub struct Cq {
    _hw2sw: Undo,
    _listing: Listing<EthernetCqListener>,
    listener: Arc<EthernetCqListener>,
    reader: Reader,
    cqn: Id,
    _adapter: Arc<Adapter>,
}

impl Cq {
    /// Creates the CQ of queue `index`, with `slots` slots, a power of two.
    #[inline(never)]
    pub fn new(
        adapter: &Arc<Adapter>,
        index: usize,
        slots: u32,
        timestamps: bool,
        handler: KBox<dyn CqEvents>,
    ) -> Result<Self> {
        let (hca, vector) = (&adapter.hca, adapter.vector(index));
        let cqn = hca.tables.cqs.alloc()?;
        let entries = rings::entries::<ring::ConnectX>(hca, slots, hca.caps.cqe_size())?;
        let (uar, record, doorbells) =
            records::alloc(hca, &adapter.records, QueueKind::Cq, cqn.get())?;
        let eqn = *adapter.eqs.completion.get(vector).ok_or(EINVAL)?;
        let listener = Arc::new(CqListener::new(handler, eqn), GFP_KERNEL)?;
        let registry = adapter.listeners.cqs.get(vector).ok_or(EINVAL)?;
        let listing = registry.insert(cqn.get(), listener.clone())?;
        let params = CqParams {
            cqn: cqn.get(),
            ring: entries.0.map.address(),
            slots,
            doorbells,
            eqn,
            error_eqn: adapter.eqs.asynchronous,
            timestamps,
        };
        Ok(Self {
            _hw2sw: hca.model.cq.sw2hw(&hca.cmd, &params)?,
            _listing: listing,
            listener,
            reader: Reader::new(entries.0, uar, record, cqn.get()),
            cqn,
            _adapter: adapter.clone(),
        })
    }

    /// Its CQN.
    pub fn number(&self) -> u32 {
        self.cqn.get()
    }

    /// Asks for an event, which comes at once if there are CQEs beyond the last report.
    #[inline(always)]
    pub fn arm(&self) {
        // CAST: The adapter only compares the low bits.
        self.reader.arm(self.listener.arm_sequence() as u8);
    }
}

impl Deref for Cq {
    type Target = Reader;

    #[inline(always)]
    fn deref(&self) -> &Reader {
        &self.reader
    }
}
