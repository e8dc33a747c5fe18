// SPDX-License-Identifier: GPL-2.0

//! Protection domains and memory regions.

mod entry;
mod region;
mod window;

pub(crate) use region::{
    Extent,
    Region, //
};
pub(crate) use window::Window;

use crate::{
    abi::User,
    chip::Chip,
    context::RegionListing,
    hardware::{
        Hardware,
        Tables, //
    },
    mtt,
    numbers::Number,
    verbs::Verbs, //
};
use hca::{
    connectx::MAX_FAST_REGISTER_PAGES,
    memory::{
        Mpt,
        Mtt, //
    }, //
};
use kernel::{
    page::PAGE_SHIFT,
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};
use rdma::mr::{
    Access,
    AccessFlag,
    Keys,
    Mapped,
    MrChange,
    MwType,
    SgPages,
    UserRegion, //
};
use support::dma;

/// How a chip reaches host memory.
pub(crate) trait Memory: Sized + 'static {
    /// Who owns the slots of its EQs and CQs.
    type Protocol: ring::Protocol;

    /// What lets the adapter reach a ring. Dropping it may sleep.
    type RingMap: Send + Sync + Unpin;

    /// Whether the library can re-register regions.
    const REREGISTERS: bool;

    /// The page sizes to use for a region of `length` bytes, as a mask.
    fn region_page_sizes(length: u64) -> usize;

    /// Makes a kernel ring reachable. One that has no `pd` is an EQ's or a CQ's.
    fn map_ring(
        hardware: &Hardware<Self>,
        pages: &dma::Pages,
        pd: Option<&Pd>,
    ) -> Result<Self::RingMap>;

    /// The key for an MPT entry's [`Number::name`]: as the entry holds it, and as requests give it.
    fn keys(hardware: &Hardware<Self>, name: u32) -> (u32, u32);

    /// Completes a region's entry. One for fast registration has no page size yet.
    fn amend_mpt(mpt: Mpt, page_shift: u8) -> Mpt;

    fn has_fast_registration(hardware: &Hardware<Self>) -> bool;

    /// A key for all bus addresses in any kernel PD, if the adapter has one.
    fn reserved_lkey(hardware: &Hardware<Self>) -> Option<u32>;

    /// Whether both the adapter and its library have this kind of window.
    fn has_windows(hardware: &Hardware<Self>, kind: MwType) -> bool;
}

impl<C: Chip> Hardware<C> {
    pub(crate) fn has_any_windows(&self) -> bool {
        C::has_windows(self, MwType::Type1) || C::has_windows(self, MwType::Type2)
    }
}

/// A protection domain. Regions share it, as one can outlive its verbs object.
#[derive(Clone)]
pub(crate) struct Pd(Arc<Domain>);

#[pin_data]
struct Domain {
    number: Number,
    /// Only while it has some can one of its regions be bound.
    #[pin]
    windows: Mutex<u32>,
}

impl Pd {
    pub(crate) fn new(tables: &Tables) -> Result<Self> {
        let number = tables.pds.take()?;
        let domain = pin_init!(Domain { number, windows <- new_mutex!(0) });
        Arc::pin_init(domain, GFP_KERNEL).map(Self)
    }

    pub(crate) fn number(&self) -> u32 {
        self.0.number.get()
    }
}

/// A memory region as a verbs object. Its parts are boxed, since allocations come in powers of two.
pub(crate) enum Mr {
    Alone(KBox<Region>),
    /// Queues may name the region as their ring, and then keep it registered.
    WithQueues {
        _listing: RegionListing,
        region: Arc<Region>,
    },
    Fast(KBox<FastRegion>),
}

pub(crate) struct FastRegion {
    region: Region,
    /// The pages for the next registration, which the adapter reads from here.
    page_list: dma::Buffer,
}

impl Mr {
    fn plain(region: Region) -> Result<Self> {
        Ok(Self::Alone(KBox::new(region, GFP_KERNEL)?))
    }

    /// A region of all bus addresses.
    pub(crate) fn dma<C: Chip>(hardware: &Hardware<C>, pd: &Pd, access: Access) -> Result<Self> {
        let extent = Extent {
            length: u64::MAX,
            page_shift: hca::PAGE_SHIFT,
            ..Extent::default()
        };
        Region::new(hardware, pd, access, extent).and_then(Self::plain)
    }

    pub(crate) fn user<C: Chip>(
        hardware: &Hardware<C>,
        pd: &Pd,
        range: UserRegion,
        access: Access,
        user: User<'_, C>,
    ) -> Result<Self> {
        let extent = Extent::pin(hardware, &user, range, access)?;
        let region = Region::new(hardware, pd, access, extent)?;

        // A queue keeps its ring's region registered. That must not prolong a peer's access.
        let remote = AccessFlag::RemoteRead | AccessFlag::RemoteWrite | AccessFlag::RemoteAtomic;
        if !C::RINGS_ARE_REGIONS || range.iova != 0 || access.contains_any(remote) {
            return Self::plain(region);
        }
        let region = Arc::new(region, GFP_KERNEL)?;
        Ok(Self::WithQueues {
            _listing: user.context.list_region(&region)?,
            region,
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
        let region = Region::fast(hardware, pd, list)?;
        Ok(Self::Fast(KBox::new(
            FastRegion { region, page_list },
            GFP_KERNEL,
        )?))
    }

    /// Re-registers a user region under its present keys.
    ///
    /// New memory is pinned before the old is let go, so a bad request leaves the region usable.
    pub(crate) fn change<C: Chip>(
        &mut self,
        hardware: &Hardware<C>,
        change: &MrChange<'_, Verbs<C>>,
        user: User<'_, C>,
    ) -> Result {
        let Self::Alone(region) = self else {
            return Err(EOPNOTSUPP);
        };
        let pd = change.pd.unwrap_or(&region.pd).clone();
        let access = change.access.unwrap_or(region.access);
        let extent = change
            .region
            .map(|range| Extent::pin(hardware, &user, range, access));
        region.change(hardware, pd, access, extent.transpose()?)
    }

    /// Ends the adapter's access, unless a queue needs it. `EBUSY` while a window is bound.
    pub(crate) fn withdraw(&mut self) -> Result {
        match self {
            Self::Alone(region) => region.withdraw(),
            Self::Fast(fast) => fast.region.withdraw(),
            Self::WithQueues { .. } => Ok(()),
        }
    }

    pub(crate) fn keys(&self) -> Keys {
        let key = match self {
            Self::Alone(region) => region.key,
            Self::Fast(fast) => fast.region.key,
            Self::WithQueues { region, .. } => region.key,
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
            Self::Fast(fast) => Ok(&fast.page_list),
            _ => Err(EINVAL),
        }
    }

    pub(crate) fn set_pages(&self, pages: SgPages<'_>) -> Result<Mapped> {
        let mut entries = self.page_list()?.pairs().iter();
        pages.for_each(|address| {
            let entry = mtt::in_memory(Mtt::new(address));
            entries.next().ok_or(ENOMEM)?.set(entry);
            Ok(())
        })
    }
}

/// The page shift of kernel rings.
// CAST: A page shift is below 64.
pub(crate) const RING_PAGE_SHIFT: u8 = PAGE_SHIFT as u8;
