// SPDX-License-Identifier: GPL-2.0

//! Memory regions.

use crate::{
    context::{
        Caller,
        RegionListing, //
    },
    region::{
        rights,
        Region, //
    }, //
};
use hca::memory::Mtt;
use kernel::{
    prelude::*,
    sync::Arc, //
};
use mlxrs_core::{
    hca::Hca,
    mpt::{
        self,
        Extent, //
    },
    mtt::table::in_memory,
    pd::Pd, //
};
use queue::layout::log2;
use rdma::{
    mr::{
        Access,
        AccessFlag,
        Keys,
        Mapped,
        MrChange,
        SgPages,
        UserRegion, //
    },
    umem::Umem,
    Provider, //
};
use support::dma;

/// A memory region as a verbs object. Its parts are boxed, since allocations come in powers of two.
pub(crate) enum Mr {
    Alone(KBox<Region>),
    /// Queues may name the region as their ring, and then keep it registered.
    WithQueues {
        _listing: RegionListing,
        region: Arc<Region>,
    },
    /// The buffer holds the pages for the next registration, which the adapter reads from there.
    Fast(KBox<mpt::Region<dma::Buffer>>),
}

/// Pins a process's memory, and writes its MTT entries in the largest pages that will do.
fn pin(
    hca: &Hca,
    caller: &dyn Caller,
    range: UserRegion,
    access: Access,
) -> Result<Extent<Option<Umem>>> {
    if range.iova.checked_add(range.length).is_none() {
        return Err(EINVAL);
    }
    let pin = |access| caller.pin(range.start, range.length, access);
    // A re-registration may allow writing later, when the process may no longer have these pages
    // mapped. So memory that can be pinned for writing is pinned so from the start.
    let mut umem = match hca.caps.features.reregistration && !access.is_writable() {
        true => pin(access | AccessFlag::LocalWrite).or_else(|_| pin(access)),
        false => pin(access),
    }?;
    let page_size = umem.best_block_size(hca.model.mpt.page_sizes(range.length), range.iova)?;
    Ok(Extent {
        start: range.iova,
        length: range.length,
        page_shift: log2(page_size.try_into()?),
        mtt: Some(hca.tables.mtt.write(umem.blocks(page_size)?)?),
        memory: Some(umem),
    })
}

impl Mr {
    /// A region of all bus addresses.
    pub(crate) fn dma(hca: &Hca, pd: &Pd, access: Access) -> Result<Self> {
        let extent = Extent {
            length: u64::MAX,
            page_shift: hca::PAGE_SHIFT,
            ..Extent::default()
        };
        let region = Region::new(hca, pd, access, extent)?;
        Ok(Self::Alone(KBox::new(region, GFP_KERNEL)?))
    }

    pub(crate) fn user(
        hca: &Hca,
        pd: &Pd,
        range: UserRegion,
        access: Access,
        caller: &dyn Caller,
    ) -> Result<Self> {
        let region = Region::new(hca, pd, access, pin(hca, caller, range, access)?)?;
        // A queue keeps its ring's region registered, which must not prolong a peer's access.
        let remote = AccessFlag::RemoteRead | AccessFlag::RemoteWrite | AccessFlag::RemoteAtomic;
        if !hca.caps.features.rings_are_regions || range.iova != 0 || access.contains_any(remote) {
            return Ok(Self::Alone(KBox::new(region, GFP_KERNEL)?));
        }
        let region = Arc::new(region, GFP_KERNEL)?;
        Ok(Self::WithQueues {
            _listing: caller.context().list_region(&region)?,
            region,
        })
    }

    /// A region that a work request will point at up to `max_pages` pages.
    pub(crate) fn fast(hca: &Hca, pd: &Pd, max_pages: u32) -> Result<Self> {
        if !(1..=hca.caps.features.fast_register_pages).contains(&max_pages) {
            return Err(EINVAL);
        }
        let pages = max_pages as usize;
        let page_list = dma::Buffer::new(hca.function(), pages * Mtt::SIZE, GFP_KERNEL)?;
        let region = mpt::Region::for_fast_registration(hca, pd, pages, page_list)?;
        Ok(Self::Fast(KBox::new(region, GFP_KERNEL)?))
    }

    /// Re-registers a user region under its present keys.
    ///
    /// # Errors
    ///
    /// New memory is pinned before the old is let go, so a bad request leaves the region as it was.
    ///
    /// - `EACCES` if the access allows writing to memory that is pinned only for reading.
    /// - `EBUSY` while a window is bound to the region.
    pub(crate) fn change(
        &mut self,
        hca: &Hca,
        change: &MrChange<'_, impl Provider<Pd = Pd>>,
        caller: &dyn Caller,
    ) -> Result {
        let Self::Alone(region) = self else {
            return Err(EOPNOTSUPP);
        };
        let pd = change.pd.unwrap_or(&region.mpt.pd).clone();
        let access = change.access.unwrap_or(region.access);
        let extent = change
            .region
            .map(|range| pin(hca, caller, range, access))
            .transpose()?;
        let umem = &extent.as_ref().unwrap_or(&region.mpt.extent).memory;
        if access.is_writable() && !umem.as_ref().is_some_and(Umem::is_writable) {
            return Err(EACCES);
        }
        region.mpt.change(hca, pd, rights(access), extent)?;
        region.access = access;
        Ok(())
    }

    /// Ends the adapter's access, unless a queue needs it. `EBUSY` while a window is bound.
    pub(crate) fn hw2sw(&mut self) -> Result {
        match self {
            Self::Alone(region) => region.mpt.hw2sw(),
            Self::Fast(region) => region.hw2sw(),
            Self::WithQueues { .. } => Ok(()),
        }
    }

    pub(crate) fn keys(&self) -> Keys {
        let key = match self {
            Self::Alone(region) => region.mpt.key,
            Self::Fast(region) => region.key,
            Self::WithQueues { region, .. } => region.mpt.key,
        };
        Keys {
            lkey: key,
            rkey: key,
        }
    }

    /// The pages for the next fast registration.
    #[inline]
    pub(crate) fn page_list(&self) -> Result<&dma::Buffer> {
        match self {
            Self::Fast(region) => Ok(&region.extent.memory),
            _ => Err(EINVAL),
        }
    }

    #[inline]
    pub(crate) fn set_pages(&self, pages: SgPages<'_>) -> Result<Mapped> {
        let mut entries = self.page_list()?.pairs().iter();
        pages.for_each(|address| {
            entries
                .next()
                .ok_or(ENOMEM)?
                .set(in_memory(Mtt::new(address)));
            Ok(())
        })
    }
}
