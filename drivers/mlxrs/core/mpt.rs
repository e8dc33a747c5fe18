// SPDX-License-Identifier: GPL-2.0

//! Memory regions and memory windows, each of which is an entry of the MPT.

use crate::{
    address::RingAddress,
    cmd::Command,
    hca::Hca,
    id::allocator::Id,
    mtt::table::MttRange,
    pd::Pd,
    undo::Undo, //
};
use hca::{
    command::{
        modifier::NO_OUTPUT,
        Opcode,
        Status, //
    },
    memory::{
        Mpt,
        MptState, //
    }, //
};
use kernel::prelude::*;
use queue::wqe::Access;

/// An MPT entry. Declare it before the memory and the PD that it names.
struct MptEntry {
    /// Present while the hardware owns the entry.
    hw2sw: Option<Undo>,
    id: Id,
}

impl MptEntry {
    /// Gives the adapter a new entry, which is `mpt` but for its key.
    fn new(hca: &Hca, mpt: Mpt) -> Result<Self> {
        let mut entry = Self {
            hw2sw: None,
            id: hca.tables.mpts.alloc()?,
        };
        entry.sw2hw(hca, mpt)?;
        Ok(entry)
    }

    /// The key as work requests give it.
    fn key(&self, hca: &Hca) -> u32 {
        hca.model.mpt.keys(self.id.name()).1
    }

    fn sw2hw(&mut self, hca: &Hca, mpt: Mpt) -> Result {
        let (index, (table_key, _)) = (self.id.get(), hca.model.mpt.keys(self.id.name()));
        let sw2hw = Command::on(Opcode::SW2HW_MPT, index);
        let hw2sw = Command::on(Opcode::HW2SW_MPT, index).with_modifier(NO_OUTPUT);
        self.hw2sw = Some(Undo::sw2hw(
            &hca.cmd,
            sw2hw,
            &mpt.with_key(table_key),
            hw2sw,
        )?);
        Ok(())
    }
}

/// The addresses that a region covers, and the pages behind them.
#[derive(Default)]
pub struct Extent<M> {
    /// The address by which work requests name the first byte.
    pub start: u64,
    /// The length in bytes.
    pub length: u64,
    /// The logarithm of the size of its pages.
    pub page_shift: u8,
    /// Its pages. Without any, the addresses are bus addresses.
    pub mtt: Option<MttRange>,
    /// What keeps those pages in place.
    pub memory: M,
}

impl<M> Extent<M> {
    /// Completes `mpt` as a region of this extent.
    fn describe(&self, hca: &Hca, mpt: Mpt, pd: &Pd) -> Mpt {
        let mpt = mpt
            .with_memory_io(true)
            .with_region(true)
            .with_physical(self.mtt.is_none())
            .with_pd(pd.number())
            .with_start(self.start)
            .with_length(self.length)
            .with_mtt_address(self.mtt.as_ref().map_or(0, MttRange::address));
        hca.model.mpt.amend(mpt, self.page_shift)
    }
}

/// The start of the MPT entry of a region that allows `access`.
fn granting(hca: &Hca, access: Access) -> Mpt {
    Mpt::zeroed()
        .with_state(MptState::SOFTWARE)
        .with_local_read(true)
        .with_local_write(access.local_write)
        .with_remote_read(access.remote_read)
        .with_remote_write(access.remote_write)
        .with_atomic(access.remote_atomic)
        .with_bind(access.bind && hca.caps.features.has_windows())
}

/// Memory that the adapter knows by a key. The fields are in the order of teardown.
pub struct Region<M> {
    entry: MptEntry,
    bindable: bool,
    /// Its local and remote key.
    pub key: u32,
    /// Its PD.
    pub pd: Pd,
    /// Its memory.
    pub extent: Extent<M>,
}

impl<M> Region<M> {
    /// Registers `extent`.
    pub fn new(hca: &Hca, pd: &Pd, access: Access, extent: Extent<M>) -> Result<Self> {
        Self::register(hca, pd, access.bind, granting(hca, access), extent)
    }

    /// Creates a region that reaches nothing until a work request gives it up to `pages` pages.
    pub fn for_fast_registration(hca: &Hca, pd: &Pd, pages: usize, memory: M) -> Result<Self> {
        let mtt = hca.tables.mtt.reserve(pages)?;
        let mpt = Mpt::zeroed()
            .with_state(MptState::FREE)
            .with_fast_registration(true)
            .with_remote_access(true)
            .with_mtt_entries(mtt.capacity());
        let extent = Extent {
            start: 0,
            length: 0,
            page_shift: 0,
            mtt: Some(mtt),
            memory,
        };
        Self::register(hca, pd, false, mpt, extent)
    }

    fn register(hca: &Hca, pd: &Pd, bindable: bool, mpt: Mpt, extent: Extent<M>) -> Result<Self> {
        let entry = MptEntry::new(hca, extent.describe(hca, mpt, pd))?;
        Ok(Self {
            key: entry.key(hca),
            entry,
            bindable,
            pd: pd.clone(),
            extent,
        })
    }

    /// How a context names the region as its ring.
    pub fn as_ring(&self) -> RingAddress {
        RingAddress {
            mtt: self.extent.mtt.as_ref().map_or(0, MttRange::address),
            key: self.key,
            pd: self.pd.number(),
        }
    }

    /// Gives the region other attributes under the same key, and other memory if there is an `extent`.
    ///
    /// After `EBUSY`, which means that a window is bound to it, the region is as it was. After any
    /// other error its key reaches nothing.
    pub fn change(
        &mut self,
        hca: &Hca,
        pd: Pd,
        access: Access,
        extent: Option<Extent<M>>,
    ) -> Result {
        let next = extent.as_ref().unwrap_or(&self.extent);
        let mpt = next.describe(hca, granting(hca, access), &pd);
        self.hw2sw()?;
        self.entry.sw2hw(hca, mpt)?;
        (self.pd, self.bindable) = (pd, access.bind);
        if let Some(extent) = extent {
            self.extent = extent;
        }
        Ok(())
    }

    /// Makes the key reach nothing. `EBUSY` while a window is bound to the region.
    ///
    /// A process binds windows without the kernel, so only the adapter knows of them. It is not
    /// believed unless the PD has windows, because a region that can never go holds up unbinding.
    pub fn hw2sw(&mut self) -> Result {
        // The lock is held throughout, so that no window is made and bound meanwhile.
        let windows = self.bindable.then(|| self.pd.windows().lock());
        let may_be_bound = windows.as_deref().is_some_and(|&count| count != 0);
        if let Some(hw2sw) = self.entry.hw2sw.as_mut().filter(|_| may_be_bound) {
            hw2sw.run_unless(Status::REG_BOUND)?;
        }
        self.entry.hw2sw = None;
        Ok(())
    }
}

/// Counts a window in its PD.
struct Counted(Pd);

impl Drop for Counted {
    fn drop(&mut self) {
        *self.0.windows().lock() -= 1;
    }
}

/// A memory window. The kernel only creates it: a process binds it by work request.
pub struct Window {
    entry: MptEntry,
    _counted: Counted,
}

impl Window {
    /// Creates a window of type 1 or 2 that is bound to nothing. `EOPNOTSUPP` if there are none.
    pub fn new(hca: &Hca, pd: &Pd, is_type_2: bool) -> Result<Self> {
        let mpt = match is_type_2 {
            // A window of type 1 is always valid, and is unbound by having no bytes.
            false if hca.caps.features.type_1_windows => Mpt::zeroed(),
            true if hca.caps.features.type_2_windows => Mpt::zeroed()
                .with_state(MptState::FREE)
                .with_bound_to_qp(true)
                .with_local_invalidate(true)
                .with_remote_invalidate(true),
            _ => return Err(EOPNOTSUPP),
        };
        *pd.windows().lock() += 1;
        let counted = Counted(pd.clone());
        Ok(Self {
            entry: MptEntry::new(hca, mpt.with_pd(pd.number()))?,
            _counted: counted,
        })
    }

    /// The key that it has until it is first bound.
    pub fn key(&self, hca: &Hca) -> u32 {
        self.entry.key(hca)
    }
}
