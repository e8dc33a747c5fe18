// SPDX-License-Identifier: GPL-2.0

//! What the driver exchanges with the user libraries: the stock ones, and our own provider.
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
    page::{
        PAGE_SHIFT,
        PAGE_SIZE, //
    },
    prelude::*,
    sync::Arc, //
};
use mlxrs_core::{
    address::{
        DoorbellAddress,
        RingAddress, //
    },
    hca::Hca,
    mpt::{
        self,
        Extent, //
    },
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
    Pinned(Extent<Umem>),
    /// The library has registered it.
    Registered(Arc<Region>),
    /// The driver has pinned it and made it a region, which no other object can come to share.
    Private(KBox<mpt::Region<Umem>>),
}

/// Writes the MTT entries of the first `size` bytes of `umem`, which must start a page.
fn translate(hca: &Hca, umem: Umem, size: u64) -> Result<Extent<Umem>> {
    if umem.offset(PAGE_SIZE) != 0 || umem.length() < size {
        return Err(EINVAL);
    }
    let pages = usize::try_from(size)?.div_ceil(PAGE_SIZE);
    let mtt = hca.tables.mtt.write(umem.blocks(PAGE_SIZE)?.take(pages))?;
    Ok(Extent {
        start: 0,
        length: size,
        page_shift: PAGE_SHIFT.try_into()?,
        mtt: Some(mtt),
        memory: umem,
    })
}

fn with_mtt(address: RingAddress, extent: &Extent<Umem>) -> RingAddress {
    RingAddress {
        mtt: extent.mtt.as_ref().map_or(0, MttRange::address),
        ..address
    }
}

impl UserRing {
    fn pinned(hca: &Hca, umem: Umem, size: u64) -> Result<Self> {
        translate(hca, umem, size).map(Self::Pinned)
    }

    fn private(hca: &Hca, pd: &Pd, umem: Umem, size: u64) -> Result<Self> {
        let region = mpt::Region::new(hca, pd, Default::default(), translate(hca, umem, size)?)?;
        Ok(Self::Private(KBox::new(region, GFP_KERNEL)?))
    }

    pub(crate) fn address(&self) -> RingAddress {
        match self {
            Self::Pinned(extent) => with_mtt(RingAddress::default(), extent),
            Self::Registered(region) => region.mpt.as_ring(),
            Self::Private(region) => region.as_ring(),
        }
    }

    /// Gives the ring the first `size` bytes of `umem`, if `command` has the adapter change over.
    ///
    /// `EINVAL` for a ring that the library has registered, as other queues may be using that region.
    pub(crate) fn remap(
        &mut self,
        hca: &Hca,
        (umem, size): (Umem, u64),
        command: impl FnOnce(RingAddress) -> Result,
    ) -> Result {
        let address = self.address();
        let current = match self {
            Self::Pinned(extent) => extent,
            Self::Registered(_) => return Err(EINVAL),
            Self::Private(region) => &mut region.extent,
        };
        let next = translate(hca, umem, size)?;
        command(with_mtt(address, &next))?;
        *current = next;
        Ok(())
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

/// What our own provider reads after the stock answer to the creation of a context.
fn extension(hca: &Hca) -> [u32; 2] {
    let srq_growth = u32::from(hca.caps.features.srq_growth) * hca::abi::SRQ_GROWTH;
    [hca::abi::SIGNATURE, srq_growth]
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
