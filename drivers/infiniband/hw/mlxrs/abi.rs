// SPDX-License-Identifier: GPL-2.0

//! What the driver exchanges with the stock user-space libraries.
//!
//! A library allocates the rings and records of its queues, and uses them without the kernel.

use crate::{
    chip::Chip,
    context::{
        Context,
        RecordPin, //
    },
    hardware::Hardware,
    mr::{
        Memory,
        Pd, //
    },
    qp::{
        Shape,
        Wanted, //
    },
    records::Doorbells,
    verbs::Verbs, //
};
use kernel::prelude::*;
use rdma::{
    device::DriverId,
    umem::Umem,
    user::{
        Mmap,
        Udata, //
    }, //
};

/// The process behind a verb.
pub(crate) type User<'a, C> = rdma::user::User<'a, Verbs<C>>;

/// A process's records of one queue, held for the adapter.
pub(crate) struct UserRecords {
    pub(crate) doorbells: Doorbells,
    pub(crate) _pins: [Option<RecordPin>; 2],
}

/// A process's ring and records of one queue, held for the adapter.
pub(crate) struct UserQueue<C: Memory> {
    pub(crate) map: C::RingMap,
    pub(crate) records: UserRecords,
}

/// How a chip's library describes its queues. Everything read from `user` is untrusted.
pub(crate) trait UserAbi: Memory {
    const DRIVER_ID: DriverId;

    /// Whether the library must be chosen by PCI ID, because that selects code in it.
    const MATCH_BY_PCI_ID: bool;

    /// Whether the library names its rings by the keys of regions.
    const RINGS_ARE_REGIONS: bool;

    fn abi_version(hardware: &Hardware<Self>) -> u32;

    fn describe_context(hardware: &Hardware<Self>, udata: Udata<'_>) -> Result;

    /// Answers the chip's part of an extended device query.
    fn describe_device(hardware: &Hardware<Self>, udata: Udata<'_>) -> Result;

    fn mmap(hardware: &Hardware<Self>, context: &Context, request: Mmap<'_>) -> Result;

    /// Holds a new CQ's ring of `size` bytes, and its records.
    ///
    /// `buffer` replaces the ring in the library's request. `EOPNOTSUPP` if the chip cannot use it.
    fn user_cq(
        hardware: &Hardware<Self>,
        user: User<'_, Self>,
        buffer: Option<Umem>,
        size: u64,
    ) -> Result<UserQueue<Self>>
    where
        Self: Chip;

    /// Holds the ring of `size` bytes that is to replace `current`.
    fn resized_user_cq(
        hardware: &Hardware<Self>,
        user: User<'_, Self>,
        size: u64,
        current: &Self::RingMap,
    ) -> Result<Self::RingMap>
    where
        Self: Chip;

    /// Works a new QP's layout out as the library has, and holds its rings and records.
    fn user_qp(
        hardware: &Hardware<Self>,
        user: User<'_, Self>,
        pd: &Pd,
        wanted: &Wanted,
    ) -> Result<(Shape, UserQueue<Self>)>
    where
        Self: Chip;

    /// Holds a new SRQ's ring of `size` bytes, and its record.
    fn user_srq(
        hardware: &Hardware<Self>,
        user: User<'_, Self>,
        pd: &Pd,
        size: u64,
    ) -> Result<UserQueue<Self>>
    where
        Self: Chip;
}

/// The answer to the kernel's use of a queue that only its library can use.
#[cold]
#[inline]
pub(crate) fn refuse_user_queue<T>() -> Result<T> {
    Err(EINVAL)
}

/// Tells the library the number of its new PD, CQ or SRQ. Both libraries want it the same way.
pub(crate) fn respond_with_number(udata: Udata<'_>, number: u32) -> Result {
    udata.respond(&[number, 0])
}
