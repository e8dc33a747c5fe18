// SPDX-License-Identifier: GPL-2.0

//! Doorbells and doorbell records: how software tells the adapter about a queue.

use crate::{
    address::DoorbellAddress,
    cmd::Cmd,
    hca::Hca,
    icm::{
        memory::{
            self,
            Purpose, //
        },
        plan::Kind, //
    },
    undo::Undo, //
};
use core::ops::Deref;
use hca::PAGE_SIZE;
use kernel::{
    prelude::*,
    sync::Arc, //
};
use queue::{
    cq::CqFormat,
    layout::QpFormat,
    memory::{
        Records,
        Uar, //
    },
    send::SendFormat,
    srq::SrqFormat, //
};
use support::dma;

/// A kind of queue that has doorbell records.
#[derive(Clone, Copy)]
pub enum QueueKind {
    /// A CQ.
    Cq,
    /// A QP.
    Qp,
    /// An SRQ.
    Srq,
}

/// What kernel queues need of a chip. It is dispatched statically, because it is the data path.
pub trait QueueHal: Sized + Send + Sync + 'static {
    /// The formats of its WQEs, CQEs and doorbells.
    type Format: QpFormat + SendFormat + SrqFormat + CqFormat;
    /// The doorbell records of one queue.
    type Records: Records + Send + Sync;

    /// Creates the allocator of the kernel's doorbell records.
    fn new(hca: &Hca) -> Result<Self>;

    /// Allocates the records of queue `number`, with their counters at zero, and names them as
    /// [`DoorbellAddress::records`] does.
    fn alloc_records(&self, kind: QueueKind, number: u32) -> Result<(Self::Records, [u64; 2])>;
}

/// The kernel's page of doorbells. Writes to it are dropped once the adapter has been stopped.
pub struct KernelUar(Arc<Cmd>);

impl Deref for KernelUar {
    type Target = Cmd;

    #[inline(always)]
    fn deref(&self) -> &Cmd {
        &self.0
    }
}

impl Uar for KernelUar {
    #[inline(always)]
    fn ring32(&self, offset: usize, &[word]: &[u32; 1]) {
        self.0.doorbells.ring32(offset, u32::from_be(word));
    }

    #[inline(always)]
    fn ring64(&self, offset: usize, &[high, low]: &[u32; 2]) {
        self.0
            .doorbells
            .ring64(offset, u64::from_be(dma::join(high, low)));
    }
}

impl KernelUar {
    pub(crate) fn new(hca: &Hca) -> Self {
        Self(hca.cmd.clone())
    }
}

/// Gets the doorbells of kernel queue `number`, and the value by which its context names them.
pub fn alloc<H: QueueHal>(
    hca: &Hca,
    hal: &H,
    kind: QueueKind,
    number: u32,
) -> Result<(KernelUar, H::Records, DoorbellAddress)> {
    let (records, names) = hal.alloc_records(kind, number)?;
    let address = DoorbellAddress {
        uar: hca.kernel_uar(),
        records: names,
    };
    Ok((KernelUar::new(hca), records, address))
}

/// Where page `page` of the doorbell records of `uar` lies, on a chip that has them in the ICM.
pub(crate) fn uar_context_page(hca: &Hca, uar: u32, page: u64) -> u64 {
    let area = &hca.caps.plan[Kind::UarContext];
    area.base + area.offset(uar) + page * PAGE_SIZE as u64
}

/// Makes the memory at `bus_address` page `page` of the doorbell records of `uar`, until the result
/// is dropped. The page must lie within the features' `uar_context_size`.
pub fn map_user_page(hca: &Hca, uar: u32, page: u64, bus_address: u64) -> Result<Undo> {
    let purpose = Purpose::Icm(uar_context_page(hca, uar, page));
    memory::map(
        &hca.cmd,
        purpose,
        core::iter::once((bus_address, PAGE_SIZE)),
    )
}
