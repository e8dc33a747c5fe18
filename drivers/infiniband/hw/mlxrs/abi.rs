// SPDX-License-Identifier: GPL-2.0

//! What the driver exchanges with the stock user libraries.
//!
//! A library allocates the rings and doorbell records of its queues, and uses them without the kernel.

pub(crate) mod mlx4;
pub(crate) mod mthca;

use crate::{
    context::{
        Caller,
        Context,
        RecordPin, //
    },
    region::Region, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use mlxrs_core::{
    address::{
        DoorbellAddress,
        RingAddress, //
    },
    hca::Hca,
    mtt::table::MttRange,
    pd::Pd, //
};
use queue::layout::{
    QpLayout,
    QpParams, //
};
use rdma::{
    device::DriverId,
    umem::Umem,
    user::{
        Mmap,
        Udata, //
    }, //
};

/// A ring in a process's memory, held for the adapter.
pub(crate) enum UserRing {
    /// The driver has pinned it, and written its MTT entries.
    Pinned { mtt: MttRange, _umem: Umem },
    /// The library has registered it.
    Registered(Arc<Region>),
}

impl UserRing {
    pub(crate) fn address(&self) -> RingAddress {
        match self {
            Self::Pinned { mtt, .. } => RingAddress {
                mtt: mtt.address(),
                ..RingAddress::default()
            },
            Self::Registered(region) => region.mpt.as_ring(),
        }
    }
}

/// A process's ring and doorbell records of one queue, held for the adapter.
pub(crate) struct UserQueue {
    pub(crate) ring: UserRing,
    pub(crate) records: [Option<RecordPin>; 2],
}

/// The same, with the value by which the queue's context names its doorbells.
pub(crate) type Described = (UserQueue, DoorbellAddress);

/// How a library describes its queues. Everything that is read from a caller is untrusted.
pub(crate) trait UserAbi {
    const DRIVER_ID: DriverId;
    /// Whether the library must be chosen by PCI ID, because that selects code in it.
    const MATCH_BY_PCI_ID: bool;

    fn version(hca: &Hca) -> u32;

    /// Answers the creation of a context.
    fn describe_context(hca: &Hca, udata: Udata<'_>) -> Result;

    /// Answers the driver's part of an extended device query.
    fn describe_device(hca: &Hca, udata: Udata<'_>) -> Result;

    fn mmap(hca: &Hca, context: &Context, request: Mmap<'_>) -> Result;

    /// Holds a new CQ's ring of `size` bytes, and its records.
    ///
    /// `buffer` replaces the ring in the library's request. `EOPNOTSUPP` if the chip cannot use it.
    fn cq(hca: &Hca, caller: &dyn Caller, buffer: Option<Umem>, size: u64) -> Result<Described>;

    /// Holds the ring of `size` bytes that is to replace `current`.
    fn resized_cq(
        hca: &Hca,
        caller: &dyn Caller,
        size: u64,
        current: &UserRing,
    ) -> Result<UserRing>;

    /// Works a new QP's layout out as the library has, and holds its ring and records.
    fn qp(
        hca: &Hca,
        caller: &dyn Caller,
        pd: &Pd,
        params: &QpParams,
    ) -> Result<(QpLayout, Described)>;

    /// Holds a new SRQ's ring of `size` bytes, and its record.
    fn srq(hca: &Hca, caller: &dyn Caller, pd: &Pd, size: u64) -> Result<Described>;
}

/// The answer when the kernel posts to or polls a queue that only its library can use.
#[cold]
#[inline]
pub(crate) fn refuse_user_queue<T>() -> Result<T> {
    Err(EINVAL)
}

/// Tells the library the number of its new PD, CQ or SRQ. Both libraries want it the same way.
pub(crate) fn respond_with_number(udata: Udata<'_>, number: u32) -> Result {
    udata.respond(&[number, 0])
}
