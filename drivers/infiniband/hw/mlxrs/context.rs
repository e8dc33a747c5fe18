// SPDX-License-Identifier: GPL-2.0

//! User contexts: a page of doorbells, and what the context's queues may refer to.

use crate::region::Region;
use hca::registers::UAR_BAR;
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNodeReservation, //
    },
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};
use mlxrs_core::{
    ethernet::wq::WqTable,
    hca::Hca,
    id::allocator::Id,
    undo::Undo, //
};
use rdma::{
    mr::{
        Access,
        AccessFlag, //
    },
    umem::Umem,
    user::{
        Caching,
        Mmap,
        Udata,
        User, //
    },
    Provider, //
};

/// The unit in which doorbell records are pinned.
pub(crate) const RECORD_PAGE: u64 = hca::PAGE_SIZE as u64;

struct RecordPage {
    /// Set if the page is mapped into the ICM. It then stays until the context goes, since the
    /// adapter may scan across it.
    unmap: Option<Undo>,
    memory: Umem,
    pins: usize,
}

type RecordPages = Mutex<RBTree<u64, RecordPage>>;
type Regions = Mutex<RBTree<u32, Arc<Region>>>;

pub(crate) struct Context {
    record_pages: Arc<RecordPages>,
    /// The regions that could be rings, by key.
    regions: Arc<Regions>,
    /// Only a device that can have receive work queues has this.
    wqs: Option<Arc<WqTable>>,
    // Last, so that the next owner of the UAR does not find this one's records.
    uar: Id,
}

impl Context {
    pub(crate) fn new(hca: &Hca) -> Result<Self> {
        Ok(Self {
            record_pages: Arc::pin_init(new_mutex!(RBTree::new()), GFP_KERNEL)?,
            regions: Arc::pin_init(new_mutex!(RBTree::new()), GFP_KERNEL)?,
            wqs: hca.caps.has_roce().then(WqTable::new).transpose()?,
            uar: hca.tables.uars.alloc()?,
        })
    }

    pub(crate) fn uar(&self) -> u32 {
        self.uar.get()
    }

    pub(crate) fn wqs(&self) -> Result<&Arc<WqTable>> {
        self.wqs.as_ref().ok_or(EOPNOTSUPP)
    }

    /// Maps the context's page in the array of pages that starts at `first_page` of the UAR BAR.
    pub(crate) fn map_page(&self, request: Mmap<'_>, first_page: u32, caching: Caching) -> Result {
        let offset = (u64::from(first_page) + u64::from(self.uar())) * PAGE_SIZE as u64;
        request.map_bar(UAR_BAR.into(), offset, PAGE_SIZE, caching)
    }

    /// Lets the context's queues name `region` as their ring, until the result is dropped.
    pub(crate) fn list_region(&self, region: &Arc<Region>) -> Result<RegionListing> {
        let key = region.mpt.key;
        self.regions
            .lock()
            .try_create_and_insert(key, region.clone(), GFP_KERNEL)?;
        Ok(RegionListing {
            regions: self.regions.clone(),
            key,
        })
    }

    pub(crate) fn region(&self, key: u32) -> Option<Arc<Region>> {
        self.regions.lock().get(&key).cloned()
    }
}

/// The process behind a verb.
pub(crate) trait Caller {
    fn context(&self) -> &Context;

    fn udata(&self) -> Udata<'_>;

    fn pin(&self, address: u64, length: u64, access: Access) -> Result<Umem>;
}

impl<P: Provider<Context = Context>> Caller for User<'_, P> {
    fn context(&self) -> &Context {
        self.context
    }

    fn udata(&self) -> Udata<'_> {
        self.udata
    }

    fn pin(&self, address: u64, length: u64, access: Access) -> Result<Umem> {
        User::pin(self, address, length, access)
    }
}

pub(crate) struct RegionListing {
    regions: Arc<Regions>,
    key: u32,
}

impl Drop for RegionListing {
    fn drop(&mut self) {
        let _region = self.regions.lock().remove(&self.key);
    }
}

/// Keeps a page of a process's doorbell records pinned. Queues share pages, and are charged once.
pub(crate) struct RecordPin {
    pages: Arc<RecordPages>,
    name: u64,
    pub(crate) bus_address: u64,
}

impl RecordPin {
    /// Pins the page at `address`, which the context knows as `name`.
    ///
    /// If the page is new, `map` is given its bus address. `EINVAL` if `name` is another page's.
    pub(crate) fn new(
        caller: &dyn Caller,
        name: u64,
        address: u64,
        map: impl FnOnce(u64) -> Result<Option<Undo>>,
    ) -> Result<Self> {
        if address % RECORD_PAGE != 0 {
            return Err(EINVAL);
        }
        let mut pages = caller.context().record_pages.lock();
        if pages.get(&name).is_none() {
            let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
            let memory = caller.pin(address, RECORD_PAGE, AccessFlag::LocalWrite.into())?;
            let page = RecordPage {
                unmap: map(memory.dma_address())?,
                memory,
                pins: 0,
            };
            pages.insert(node.into_node(name, page));
        }

        let page = pages.get_mut(&name);
        let page = page
            .filter(|page| page.memory.address() == address)
            .ok_or(EINVAL)?;
        page.pins += 1;
        Ok(Self {
            pages: caller.context().record_pages.clone(),
            name,
            bus_address: page.memory.dma_address(),
        })
    }
}

impl Drop for RecordPin {
    fn drop(&mut self) {
        let mut pages = self.pages.lock();
        if let Some(page) = pages.get_mut(&self.name) {
            page.pins -= 1;
            if page.pins == 0 && page.unmap.is_none() {
                pages.remove(&self.name);
            }
        }
    }
}
