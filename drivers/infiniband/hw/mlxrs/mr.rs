// SPDX-License-Identifier: GPL-2.0

//! Protection domains and memory regions.

use crate::{
    abi::User,
    chip::Chip,
    context::RegionListing,
    firmware::{
        Command,
        Undo, //
    },
    hardware::{
        Hardware,
        Tables, //
    },
    mtt::PageList,
    numbers::Number, //
};
use hca::{
    command::{
        modifier::NO_OUTPUT,
        Opcode, //
    },
    connectx::MAX_FAST_REGISTER_PAGES,
    memory::{
        Mpt,
        MptState,
        Mtt, //
    }, //
};
use kernel::{
    page::PAGE_SHIFT,
    prelude::*,
    sync::Arc, //
};
use rdma::{
    mr::{
        Access,
        AccessFlag,
        Keys,
        Mapped,
        SgPages,
        UserRegion, //
    },
    umem::Umem, //
};
use support::dma;

/// How a chip reaches host memory.
pub(crate) trait Memory: Sized + 'static {
    /// Who owns the slots of its EQs and CQs.
    type Protocol: ring::Protocol;

    /// What lets the adapter reach a ring. Dropping it may sleep.
    type RingMap: Send + Sync + Unpin;

    /// The page sizes to use for regions, as a mask.
    const REGION_PAGE_SIZES: usize;

    /// Makes a kernel ring reachable. One that has no `pd` is an EQ's or a CQ's.
    fn map_ring(
        hardware: &Hardware<Self>,
        pages: &dma::Pages,
        pd: Option<&Pd>,
    ) -> Result<Self::RingMap>;

    /// The key of MPT entry `index`: as the entry holds it, and as requests give it.
    fn keys(hardware: &Hardware<Self>, index: u32) -> (u32, u32);

    /// Completes a region's entry. One for fast registration has no page size yet.
    fn amend_mpt(mpt: Mpt, page_shift: u8) -> Mpt;

    fn has_fast_registration(hardware: &Hardware<Self>) -> bool;

    /// A key for all bus addresses in any kernel PD, if the adapter has one.
    fn reserved_lkey(hardware: &Hardware<Self>) -> Option<u32>;
}

/// A protection domain. Regions share it, as one can outlive its verbs object.
#[derive(Clone)]
pub(crate) struct Pd(Arc<Number>);

impl Pd {
    pub(crate) fn new(tables: &Tables) -> Result<Self> {
        Ok(Self(Arc::new(tables.pds.take()?, GFP_KERNEL)?))
    }

    pub(crate) fn number(&self) -> u32 {
        self.0.get()
    }
}

/// Memory that the adapter knows by a key.
pub(crate) struct Region {
    _lent: Undo,
    pub(crate) key: u32,
    pub(crate) pd: Pd,
    pub(crate) length: u64,
    pub(crate) writable: bool,
    _list: Option<PageList>,
    _pinned: Option<Umem>,
    _number: Number,
}

/// The addresses that a region covers, and the pages behind them.
pub(crate) struct Extent {
    pub(crate) start: u64,
    pub(crate) length: u64,
    pub(crate) page_shift: u8,
    /// Without a list, the addresses are bus addresses.
    pub(crate) list: Option<PageList>,
    pub(crate) pinned: Option<Umem>,
}

impl Region {
    pub(crate) fn new<C: Chip>(
        hardware: &Hardware<C>,
        pd: &Pd,
        access: Access,
        extent: Extent,
    ) -> Result<Arc<Self>> {
        if access.contains(AccessFlag::ZeroBased) {
            return Err(EOPNOTSUPP);
        }
        let mpt = Mpt::zeroed()
            .with_state(MptState::SOFTWARE)
            .with_local_read(true)
            .with_local_write(access.contains(AccessFlag::LocalWrite))
            .with_remote_read(access.contains(AccessFlag::RemoteRead))
            .with_remote_write(access.contains(AccessFlag::RemoteWrite))
            .with_atomic(access.contains(AccessFlag::RemoteAtomic));
        Self::register(hardware, pd, mpt, extent)
    }

    fn register<C: Chip>(
        hardware: &Hardware<C>,
        pd: &Pd,
        mpt: Mpt,
        extent: Extent,
    ) -> Result<Arc<Self>> {
        let number = hardware.tables.mpts.take()?;
        let (table_key, key) = C::keys(hardware, number.get());
        let mpt = mpt
            .with_memory_io(true)
            .with_region(true)
            .with_physical(extent.list.is_none())
            .with_key(table_key)
            .with_pd(pd.number())
            .with_start(extent.start)
            .with_length(extent.length)
            .with_mtt_address(extent.list.as_ref().map_or(0, PageList::address));

        let firmware = &hardware.firmware;
        let mpt = C::amend_mpt(mpt, extent.page_shift);
        firmware.send(Command::on(Opcode::SW2HW_MPT, number.get()), &mpt)?;
        let take_back = Command::on(Opcode::HW2SW_MPT, number.get()).with_modifier(NO_OUTPUT);
        let region = Self {
            _lent: Undo::new(firmware, take_back),
            key,
            pd: pd.clone(),
            length: extent.length,
            writable: mpt.local_write(),
            _list: extent.list,
            _pinned: extent.pinned,
            _number: number,
        };
        Ok(Arc::new(region, GFP_KERNEL)?)
    }
}

/// A memory region as a verbs object.
pub(crate) struct Mr {
    _listing: Option<RegionListing>,
    region: Arc<Region>,
    /// The pages for the next fast registration, which the adapter reads from here.
    page_list: Option<dma::Buffer>,
}

impl Mr {
    fn plain(region: Arc<Region>) -> Self {
        Self {
            _listing: None,
            region,
            page_list: None,
        }
    }

    /// A region of all bus addresses.
    pub(crate) fn dma<C: Chip>(hardware: &Hardware<C>, pd: &Pd, access: Access) -> Result<Self> {
        let extent = Extent {
            start: 0,
            length: u64::MAX,
            page_shift: hca::PAGE_SHIFT,
            list: None,
            pinned: None,
        };
        Region::new(hardware, pd, access, extent).map(Self::plain)
    }

    pub(crate) fn user<C: Chip>(
        hardware: &Hardware<C>,
        pd: &Pd,
        range: UserRegion,
        access: Access,
        user: User<'_, C>,
    ) -> Result<Self> {
        if range.iova.checked_add(range.length).is_none() {
            return Err(EINVAL);
        }
        let mut pinned = user.pin(range.start, range.length, access)?;
        let page_size = pinned.best_block_size(C::REGION_PAGE_SIZES, range.iova)?;
        let pages = pinned.blocks(page_size)?;
        let extent = Extent {
            start: range.iova,
            length: range.length,
            page_shift: crate::log2(page_size.try_into()?),
            list: Some(hardware.tables.mtt.list(pages)?),
            pinned: Some(pinned),
        };
        let region = Region::new(hardware, pd, access, extent)?;

        // A queue keeps its ring's region registered. That must not prolong a peer's access.
        let remote = AccessFlag::RemoteRead | AccessFlag::RemoteWrite | AccessFlag::RemoteAtomic;
        let may_be_ring = C::RINGS_ARE_REGIONS && range.iova == 0 && !access.contains_any(remote);
        Ok(Self {
            _listing: may_be_ring
                .then(|| user.context.list_region(&region))
                .transpose()?,
            region,
            page_list: None,
        })
    }

    /// A region that a work request will point at up to `max_pages` pages.
    pub(crate) fn fast<C: Chip>(hardware: &Hardware<C>, pd: &Pd, max_pages: u32) -> Result<Self> {
        let max_pages = max_pages as usize;
        if !(1..=MAX_FAST_REGISTER_PAGES).contains(&max_pages) {
            return Err(EINVAL);
        }
        let page_list = dma::Buffer::new(hardware.function(), max_pages * Mtt::SIZE, GFP_KERNEL)?;
        let list = hardware.tables.mtt.reserve(max_pages)?;
        let mpt = Mpt::zeroed()
            .with_state(MptState::FREE)
            .with_fast_registration(true)
            .with_remote_access(true)
            .with_mtt_entries(list.capacity());
        let extent = Extent {
            start: 0,
            length: 0,
            page_shift: 0,
            list: Some(list),
            pinned: None,
        };
        Ok(Self {
            _listing: None,
            region: Region::register(hardware, pd, mpt, extent)?,
            page_list: Some(page_list),
        })
    }

    pub(crate) fn keys(&self) -> Keys {
        Keys {
            lkey: self.region.key,
            rkey: self.region.key,
        }
    }

    /// The bus address of the pages for the next fast registration.
    #[inline]
    pub(crate) fn page_list(&self) -> Result<u64> {
        self.page_list
            .as_ref()
            .map(dma::Buffer::address)
            .ok_or(EINVAL)
    }

    pub(crate) fn set_pages(&self, pages: SgPages<'_>) -> Result<Mapped> {
        let mut entries = self.page_list.as_ref().ok_or(EINVAL)?.pairs().iter();
        pages.for_each(|address| {
            let entry = u64::from_ne_bytes(Mtt::new(address).to_bytes());
            entries.next().ok_or(ENOMEM)?.set(entry);
            Ok(())
        })
    }
}

/// The page shift of kernel rings.
// CAST: A page shift is below 64.
pub(crate) const RING_PAGE_SHIFT: u8 = PAGE_SHIFT as u8;
