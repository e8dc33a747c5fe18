// SPDX-License-Identifier: GPL-2.0

//! Memory that the adapter knows by a key: that of a verbs region, or of an InfiniHost ring.

use super::{
    entry::Entry,
    Pd, //
};
use crate::{
    abi::User,
    chip::Chip,
    hardware::Hardware,
    log2,
    mtt::PageList, //
};
use hca::memory::{
    Mpt,
    MptState, //
};
use kernel::prelude::*;
use rdma::{
    mr::{
        Access,
        AccessFlag,
        UserRegion, //
    },
    umem::Umem, //
};

/// The addresses that a region covers, and the pages behind them.
#[derive(Default)]
pub(crate) struct Extent {
    pub(crate) start: u64,
    pub(crate) length: u64,
    pub(crate) page_shift: u8,
    /// Without a list, the addresses are bus addresses.
    pub(crate) list: Option<PageList>,
    pub(crate) pinned: Option<Umem>,
}

impl Extent {
    /// Pins a process's memory, and lists it in the largest pages that will do.
    pub(super) fn pin<C: Chip>(
        hardware: &Hardware<C>,
        user: &User<'_, C>,
        range: UserRegion,
        access: Access,
    ) -> Result<Self> {
        if range.iova.checked_add(range.length).is_none() {
            return Err(EINVAL);
        }
        let pin = |access| user.pin(range.start, range.length, access);
        // A re-registration may allow writing later, when the process may no longer have these
        // pages mapped. So memory that can be pinned for writing is, from the start.
        let mut pinned = match C::REREGISTERS && !access.is_writable() {
            true => pin(access | AccessFlag::LocalWrite).or_else(|_| pin(access)),
            false => pin(access),
        }?;
        let page_size = pinned.best_block_size(C::region_page_sizes(range.length), range.iova)?;
        Ok(Self {
            start: range.iova,
            length: range.length,
            page_shift: log2(page_size.try_into()?),
            list: Some(hardware.tables.mtt.list(pinned.blocks(page_size)?)?),
            pinned: Some(pinned),
        })
    }

    /// Completes `mpt` as a region of this extent.
    fn describe<C: Chip>(&self, mpt: Mpt, pd: &Pd) -> Mpt {
        let mpt = mpt
            .with_memory_io(true)
            .with_region(true)
            .with_physical(self.list.is_none())
            .with_pd(pd.number())
            .with_start(self.start)
            .with_length(self.length)
            .with_mtt_address(self.list.as_ref().map_or(0, PageList::address));
        C::amend_mpt(mpt, self.page_shift)
    }
}

/// The start of the entry of a region that allows `access`.
///
/// The extent alone says where a region starts, so [`AccessFlag::ZeroBased`] adds nothing.
fn granting<C: Chip>(hardware: &Hardware<C>, access: Access) -> Mpt {
    Mpt::zeroed()
        .with_state(MptState::SOFTWARE)
        .with_local_read(true)
        .with_local_write(access.contains(AccessFlag::LocalWrite))
        .with_remote_read(access.contains(AccessFlag::RemoteRead))
        .with_remote_write(access.contains(AccessFlag::RemoteWrite))
        .with_atomic(access.contains(AccessFlag::RemoteAtomic))
        .with_bind(access.contains(AccessFlag::MwBind) && hardware.has_any_windows())
}

/// The PD whose windows can be bound to a region, if any.
fn bindable_in(pd: &Pd, access: Access) -> Option<&Pd> {
    access.contains(AccessFlag::MwBind).then_some(pd)
}

/// The fields are in the order of teardown.
pub(crate) struct Region {
    entry: Entry,
    pub(crate) key: u32,
    pub(crate) pd: Pd,
    pub(crate) access: Access,
    pub(crate) extent: Extent,
}

impl Region {
    pub(crate) fn new<C: Chip>(
        hardware: &Hardware<C>,
        pd: &Pd,
        access: Access,
        extent: Extent,
    ) -> Result<Self> {
        Self::register(hardware, pd, access, granting(hardware, access), extent)
    }

    /// A region that reaches nothing until a work request fills `list`.
    pub(super) fn fast<C: Chip>(hardware: &Hardware<C>, pd: &Pd, list: PageList) -> Result<Self> {
        let mpt = Mpt::zeroed()
            .with_state(MptState::FREE)
            .with_fast_registration(true)
            .with_remote_access(true)
            .with_mtt_entries(list.capacity());
        let extent = Extent {
            list: Some(list),
            ..Extent::default()
        };
        Self::register(hardware, pd, Access::empty(), mpt, extent)
    }

    fn register<C: Chip>(
        hardware: &Hardware<C>,
        pd: &Pd,
        access: Access,
        mpt: Mpt,
        extent: Extent,
    ) -> Result<Self> {
        let entry = Entry::new(hardware, extent.describe::<C>(mpt, pd))?;
        Ok(Self {
            key: entry.key(hardware),
            entry,
            pd: pd.clone(),
            access,
            extent,
        })
    }

    /// Gives the region other attributes, and other memory if there is an `extent`.
    ///
    /// # Errors
    ///
    /// - `EACCES` if `access` allows writing to memory that is pinned only for reading.
    /// - `EBUSY` while a window is bound to the region.
    ///
    /// After these the region is as it was.
    pub(super) fn change<C: Chip>(
        &mut self,
        hardware: &Hardware<C>,
        pd: Pd,
        access: Access,
        extent: Option<Extent>,
    ) -> Result {
        let next = extent.as_ref().unwrap_or(&self.extent);
        if access.is_writable() && !next.pinned.as_ref().is_some_and(Umem::is_writable) {
            return Err(EACCES);
        }
        let mpt = next.describe::<C>(granting(hardware, access), &pd);
        self.entry
            .replace(hardware, bindable_in(&self.pd, self.access), mpt)?;
        self.pd = pd;
        self.access = access;
        if let Some(extent) = extent {
            self.extent = extent;
        }
        Ok(())
    }

    /// Ends the adapter's access. `EBUSY` while a window is bound to the region.
    pub(super) fn withdraw(&mut self) -> Result {
        self.entry.take_back(bindable_in(&self.pd, self.access))
    }
}
