// SPDX-License-Identifier: GPL-2.0

//! The rings of kernel queues: coherent memory that the adapter can reach and `queue` can use.

use crate::{
    address::RingAddress,
    hca::Hca,
    mpt::{
        Extent,
        Region, //
    },
    mtt::table::MttRange,
    pd::Pd, //
};
use hca::wqe::UNIT;
use kernel::{
    page::{
        PAGE_SHIFT,
        PAGE_SIZE, //
    },
    prelude::*,
    sync::Arc, //
};
use queue::{
    cqe::{
        Entries,
        ENTRY_UNITS, //
    },
    layout::WqLayout,
    memory::{
        Ring,
        Slot, //
    },
    wq::WorkQueue,
    wqe::Access, //
};
use support::{
    barrier,
    dma, //
};

/// The page shift of rings, which are made of host pages.
// CAST: A page shift is below 64.
pub(crate) const RING_PAGE_SHIFT: u8 = PAGE_SHIFT as u8;

/// A slot in coherent memory.
#[derive(Clone, Copy)]
pub struct DmaSlot<'a>(pub &'a [dma::Unit]);

impl Slot for DmaSlot<'_> {
    #[inline(always)]
    fn units(self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    fn read(self, unit: usize, word: usize) -> u32 {
        self.0
            .get(unit)
            .map_or(0, |unit| unit.words()[word % 4].get())
    }

    #[inline(always)]
    fn write(self, unit: usize, word: usize, value: u32) {
        if let Some(unit) = self.0.get(unit) {
            unit.words()[word % 4].set(value);
        }
    }

    #[inline(always)]
    fn write_front(self, unit: usize, words: [u32; 2]) {
        if let Some(unit) = self.0.get(unit) {
            unit.set_front(words);
        }
    }

    #[inline(always)]
    fn write_back(self, unit: usize, words: [u32; 2]) {
        if let Some(unit) = self.0.get(unit) {
            unit.set_back(words);
        }
    }

    #[inline(always)]
    fn dma_rmb() {
        barrier::dma_rmb();
    }

    #[inline(always)]
    fn dma_wmb() {
        barrier::dma_wmb();
    }

    #[inline(always)]
    fn dma_release() {
        barrier::dma_release();
    }
}

/// A ring whose slots have at least `N` units, so that accesses to those need no check.
pub struct DmaRing<const N: usize>(dma::Slots<N>);

impl<const N: usize> DmaRing<N> {
    /// Finds the slots in `pages`, which the caller maps.
    pub(crate) fn new(pages: &Arc<dma::Pages>, placement: dma::Placement) -> Result<Self> {
        dma::Slots::new(pages, placement).map(Self)
    }
}

impl<const N: usize> Ring for DmaRing<N> {
    type Slot<'a> = DmaSlot<'a>;

    #[inline(always)]
    fn count(&self) -> u32 {
        self.0.count()
    }

    #[inline(always)]
    fn slot(&self, counter: u32) -> DmaSlot<'_> {
        DmaSlot(self.0.get(counter))
    }
}

/// Finds the slots of a work queue in `pages`.
pub fn work_queue<const N: usize>(
    pages: &Arc<dma::Pages>,
    layout: WqLayout,
) -> Result<WorkQueue<DmaRing<N>>> {
    let stride = 1 << layout.log_stride;
    let (first, units) = match layout.slots {
        0 => (0, N),
        _ => (layout.offset as usize, stride / UNIT),
    };
    let placement = dma::Placement {
        first,
        stride,
        units,
        count: layout.slots.max(1),
    };
    Ok(WorkQueue {
        layout,
        ring: DmaRing::new(pages, placement)?,
    })
}

/// The ring of a kernel CQ or an EQ.
pub struct EntryRing {
    /// The mapping, which is dropped before the memory.
    pub map: RingMap,
    entries: dma::Entries<ENTRY_UNITS>,
}

impl Ring for EntryRing {
    type Slot<'a> = DmaSlot<'a>;

    #[inline(always)]
    fn count(&self) -> u32 {
        self.entries.count()
    }

    #[inline(always)]
    fn slot(&self, counter: u32) -> DmaSlot<'_> {
        DmaSlot(self.entries.get(counter))
    }
}

/// Allocates `count` slots of `slot_size` bytes, both powers of two, ready for the adapter to fill.
pub fn entries<P: ring::Protocol>(
    hca: &Hca,
    count: u32,
    slot_size: u32,
) -> Result<Entries<EntryRing>> {
    let pages = dma::Pages::new(hca.function(), count as usize * slot_size as usize)?;
    let mut entries = Entries(EntryRing {
        entries: dma::Entries::new(&pages, count, slot_size)?,
        map: RingMap::new(hca, &pages, None)?,
    });
    ring::Consumer::<P, _>::prepare(&mut entries);
    Ok(entries)
}

/// What lets the adapter reach a kernel ring. Dropping it may sleep.
pub enum RingMap {
    /// The context names the ring's MTT entries.
    Mtt(MttRange),
    /// The context names a region that starts at address zero.
    Region(KBox<Region<()>>),
}

impl RingMap {
    /// Makes `pages` reachable. The ring of a CQ or an EQ has no `pd`.
    pub fn new(hca: &Hca, pages: &dma::Pages, pd: Option<&Pd>) -> Result<Self> {
        let mtt = hca.tables.mtt.write(pages.addresses())?;
        let Some(ring_pd) = &hca.ring_pd else {
            return Ok(Self::Mtt(mtt));
        };
        let extent = Extent {
            start: 0,
            length: (pages.addresses().len() * PAGE_SIZE) as u64,
            page_shift: RING_PAGE_SHIFT,
            mtt: Some(mtt),
            memory: (),
        };
        let access = Access {
            local_write: true,
            ..Access::default()
        };
        let region = Region::new(hca, pd.unwrap_or(ring_pd), access, extent)?;
        Ok(Self::Region(KBox::new(region, GFP_KERNEL)?))
    }

    /// How a context names the ring.
    pub fn address(&self) -> RingAddress {
        match self {
            Self::Mtt(mtt) => RingAddress {
                mtt: mtt.address(),
                ..RingAddress::default()
            },
            Self::Region(region) => region.as_ring(),
        }
    }
}
