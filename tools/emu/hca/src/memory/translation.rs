// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Address translation and protection: from keys and ICM addresses to memory.

use std::sync::Arc;

use hca::memory::{Mpt, MptState, Mtt};
use hca::Layout;
use rustc_hash::FxHashSet;
use vm_memory::MmapRegion;
use wire::Buffer;

use super::access::{Access, AccessError, Accessor};
use super::bus::{Bus, Direction};
use super::icm::Icm;
use super::layout::{IcmLayout, ObjectKind};
use crate::violation::Checked;

/// Log2 of the smallest page that an MTT may have, which bounds the work of one translation.
pub(crate) const MIN_PAGE_SHIFT: u32 = 9;

/// How many MTT entries are fetched at once. Finding them costs more than reading them.
const MTT_BATCH: usize = 32;

/// What differs between the chips in address translation.
#[derive(Clone, Copy)]
pub(crate) struct MemoryHal {
    /// Turns an L_Key or R_Key into the form that an MPT entry holds, whose low bits are its index.
    pub(crate) key_to_index: fn(u32) -> u32,
    /// Log2 of the size of a region's pages.
    pub(crate) page_shift: fn(&Mpt) -> u32,
    /// The bus address and the size of the card's DDR memory, if software can use any.
    pub(crate) ddr: Option<(u64, u64)>,
}

pub(crate) struct Memory {
    pub(crate) bus: Bus,
    pub(crate) icm: Icm,
    pub(crate) layout: IcmLayout,
    hal: MemoryHal,
    /// The MPT entries that firmware has written. Any other holds what its page held before.
    pub(super) written_mpts: FxHashSet<u32>,
    /// The entries that HW2SW_MPT has returned. Software may edit one and revive it by SYNC_TPT.
    pub(super) released_mpts: FxHashSet<u32>,
    reserved_lkey: Option<u32>,
    ddr: Option<Arc<MmapRegion>>,
}

impl Memory {
    pub(crate) fn new(hal: MemoryHal) -> anyhow::Result<Self> {
        let ddr = hal
            .ddr
            .map(|(_, size)| MmapRegion::new(size as usize).map(Arc::new));
        Ok(Self {
            bus: Bus::default(),
            icm: Icm::default(),
            layout: IcmLayout::default(),
            hal,
            written_mpts: FxHashSet::default(),
            released_mpts: FxHashSet::default(),
            reserved_lkey: None,
            ddr: ddr.transpose()?,
        })
    }

    pub(crate) fn configure(&mut self, layout: IcmLayout, reserved_lkey: Option<u32>) {
        self.layout = layout;
        self.reserved_lkey = reserved_lkey;
        self.written_mpts = FxHashSet::default();
        self.released_mpts = FxHashSet::default();
    }

    /// Part of the card's DDR. The caller has checked the range.
    pub(crate) fn ddr(&self, offset: usize, length: usize) -> Buffer {
        let mut buffer = Buffer::default();
        self.ddr
            .iter()
            .for_each(|ddr| buffer.push(ddr, offset, length));
        buffer
    }

    /// Adds a range to `buffer` if it lies in the card's DDR.
    fn resolve_ddr(&self, address: u64, length: u64, buffer: &mut Buffer) -> Option<()> {
        let (start, size) = self.hal.ddr?;
        let offset = offset_in(address, length, start, size)?;
        buffer.push(self.ddr.as_ref()?, offset as usize, length as usize);
        Some(())
    }

    fn resolve(
        &self,
        address: u64,
        length: u64,
        direction: Direction,
        buffer: &mut Buffer,
    ) -> Checked {
        match self.resolve_ddr(address, length, buffer) {
            Some(()) => Ok(()),
            None => self.bus.resolve(address, length, direction, buffer),
        }
    }

    /// A range of ICM, or of DDR on a card that keeps its contexts there.
    pub(crate) fn icm_buffer(
        &self,
        mut address: u64,
        length: usize,
        direction: Direction,
    ) -> Checked<Buffer> {
        let mut buffer = Buffer::default();
        self.resolve_ddr(address, length as u64, &mut buffer);
        while buffer.len() < length {
            let Some((bus_address, contiguous)) = self.icm.lookup(address) else {
                return Err(violation!(UnmappedContext, "context address {address:#x}"));
            };
            let part = contiguous.min((length - buffer.len()) as u64);
            self.bus
                .resolve(bus_address, part, direction, &mut buffer)?;
            address += part;
        }
        Ok(buffer)
    }

    /// Checks that every context of an object has memory.
    pub(crate) fn check_contexts(&self, kind: ObjectKind, number: u32) -> Checked {
        self.layout.of(kind).try_for_each(|table| {
            self.icm_buffer(
                table.address(number),
                table.entry_size as usize,
                Direction::Write,
            )
            .map(drop)
        })
    }

    /// Checks that the memory of an object's contexts holds only zeros.
    pub(crate) fn check_cleared(&self, kind: ObjectKind, number: u32) -> Checked {
        for table in self.layout.of(kind) {
            let address = table.address(number);
            let context = self.icm_buffer(address, table.entry_size as usize, Direction::Read)?;
            require!(
                context.to_vec().iter().all(|&byte| byte == 0),
                BadParameter,
                "the ICM at {address:#x} was not cleared"
            );
        }
        Ok(())
    }

    /// `count` MTT entries, starting `skip` entries after `mtt_address`.
    pub(crate) fn mtt(
        &self,
        mtt_address: u64,
        skip: u64,
        count: usize,
        direction: Direction,
    ) -> Checked<Buffer> {
        let offset = mtt_address.wrapping_add(skip.wrapping_mul(Mtt::SIZE as u64));
        let address = self.layout.mtt_origin.wrapping_add(offset);
        require!(
            !self.layout.reserved_mtts.contains(&address),
            ObjectState,
            "the MTT entry at {offset:#x} is reserved"
        );
        self.icm_buffer(address, count * Mtt::SIZE, direction)
    }

    /// Adds `length` bytes to `buffer`, from `offset` bytes into the pages of an MTT.
    pub(super) fn resolve_pages(
        &self,
        (mtt_address, page_shift): (u64, u32),
        mut offset: u64,
        mut length: u64,
        direction: Direction,
        buffer: &mut Buffer,
    ) -> Checked {
        require!(
            (MIN_PAGE_SHIFT..64).contains(&page_shift),
            BadParameter,
            "pages of 2^{page_shift} bytes"
        );
        let page_size = 1 << page_shift;
        let mut entries = [0; MTT_BATCH * Mtt::SIZE];
        while length > 0 {
            let first = offset >> page_shift;
            let pages = (offset % page_size)
                .saturating_add(length)
                .div_ceil(page_size);
            let count = pages.min(MTT_BATCH as u64) as usize;
            let entries = &mut entries[..count * Mtt::SIZE];
            self.mtt(mtt_address, first, count, Direction::Read)?
                .read(0, entries);
            for (page, entry) in (first..).zip(entries.chunks_exact(Mtt::SIZE).map(Mtt::read_from))
            {
                require!(
                    entry.present(),
                    MissingPage,
                    "entry {page} of the MTT at {mtt_address:#x}"
                );
                let inside = offset % page_size;
                let part = length.min(page_size - inside);
                self.resolve(
                    entry.address().wrapping_add(inside),
                    part,
                    direction,
                    buffer,
                )?;
                offset = offset.wrapping_add(part);
                length -= part;
            }
        }
        Ok(())
    }

    pub(crate) fn key_to_index(&self, key: u32) -> u32 {
        (self.hal.key_to_index)(key)
    }

    /// The MPT entry that the low bits of `number` select, with its memory, if the adapter owns it.
    pub(crate) fn owned_mpt(&self, number: u32) -> Checked<Option<(Mpt, Buffer)>> {
        let table = self.layout.of(ObjectKind::Mpt).next();
        let Some(table) = table.filter(|table| self.written_mpts.contains(&table.index(number)))
        else {
            return Ok(None);
        };
        let slot = self.icm_buffer(table.address(number), Mpt::SIZE, Direction::Write)?;
        let mpt: Mpt = slot.load();
        Ok((mpt.state() != MptState::SOFTWARE).then_some((mpt, slot)))
    }

    /// The valid MPT entry that has exactly this key, given as [`Self::key_to_index`] returns it.
    pub(super) fn valid_mpt(&self, key: u32) -> Result<(Mpt, Buffer), AccessError> {
        let found = self.owned_mpt(key)?;
        found
            .filter(|(mpt, _)| mpt.state() == MptState::VALID && mpt.key() == key)
            .ok_or(AccessError::Denied)
    }

    /// Adds a range of a region or window to `buffer`.
    pub(crate) fn translate(
        &self,
        who: Accessor,
        access: Access,
        key: u32,
        (mut address, length): (u64, u64),
        buffer: &mut Buffer,
    ) -> Result<(), AccessError> {
        let direction = access.direction();
        if length == 0 {
            return Ok(());
        }
        if who.privileged && access.is_local() && self.reserved_lkey == Some(key) {
            return Ok(self.resolve(address, length, direction, buffer)?);
        }

        let (mut mpt, _) = self.valid_mpt(self.key_to_index(key))?;
        if mpt.pd() != who.pd || !access.is_granted(&mpt) {
            return Err(AccessError::Denied);
        }
        if !mpt.region() {
            if mpt.bound_to_qp() && mpt.qpn() != who.qpn {
                return Err(AccessError::Denied);
            }
            // A bound window keeps its address within the region in place of an MTT address.
            address = mpt
                .mtt_address()
                .wrapping_add(offset_in_mpt(address, length, &mpt)?);
            mpt = self.valid_mpt(mpt.parent_key())?.0;
        }

        let offset = offset_in_mpt(address, length, &mpt)?;
        if mpt.physical() {
            return Ok(self.resolve(address, length, direction, buffer)?);
        }
        Ok(self.resolve_region(&mpt, (offset, length), direction, buffer)?)
    }

    /// Adds `length` bytes to `buffer`, from `offset` bytes into a region that has an MTT.
    pub(crate) fn resolve_region(
        &self,
        mpt: &Mpt,
        (offset, length): (u64, u64),
        direction: Direction,
        buffer: &mut Buffer,
    ) -> Checked {
        let page_shift = (self.hal.page_shift)(mpt);
        let first_byte = mpt.start() % (1 << page_shift.min(63));
        let pages = (mpt.mtt_address(), page_shift);
        self.resolve_pages(
            pages,
            offset.wrapping_add(first_byte),
            length,
            direction,
            buffer,
        )
    }
}

/// Where a range starts within another that must hold all of it.
fn offset_in(address: u64, length: u64, start: u64, size: u64) -> Option<u64> {
    let offset = address.checked_sub(start)?;
    (length <= size.checked_sub(offset)?).then_some(offset)
}

pub(super) fn offset_in_mpt(address: u64, length: u64, mpt: &Mpt) -> Result<u64, AccessError> {
    offset_in(address, length, mpt.start(), mpt.length()).ok_or(AccessError::Denied)
}
