// SPDX-License-Identifier: GPL-2.0

//! A region of a process's pages, or of all bus addresses.

use kernel::prelude::*;
use mlxrs_core::{
    hca::Hca,
    mpt::{
        self,
        Extent, //
    },
    pd::Pd, //
};
use rdma::{
    mr::{
        Access,
        AccessFlag, //
    },
    umem::Umem, //
};

pub(crate) struct Region {
    pub(crate) mpt: mpt::Region<Option<Umem>>,
    pub(crate) access: Access,
}

impl Region {
    pub(crate) fn new(
        hca: &Hca,
        pd: &Pd,
        access: Access,
        extent: Extent<Option<Umem>>,
    ) -> Result<Self> {
        let mpt = mpt::Region::new(hca, pd, rights(access), extent)?;
        Ok(Self { mpt, access })
    }
}

/// The part of `access` that the adapter enforces. An extent alone says where a region starts, so
/// [`AccessFlag::ZeroBased`] adds nothing.
#[inline(always)]
pub(crate) fn rights(access: Access) -> queue::wqe::Access {
    queue::wqe::Access {
        local_write: access.contains(AccessFlag::LocalWrite),
        remote_read: access.contains(AccessFlag::RemoteRead),
        remote_write: access.contains(AccessFlag::RemoteWrite),
        remote_atomic: access.contains(AccessFlag::RemoteAtomic),
        bind: access.contains(AccessFlag::MwBind),
    }
}
