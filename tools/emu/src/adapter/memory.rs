// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Address translation and protection: from keys, rings and context addresses to memory.

use std::sync::Arc;

use hca::{
    infinihost::{self, RecordKind},
    memory::{key_to_index, Mpt, MptState, Mtt},
    PAGE_SHIFT,
};
use rustc_hash::FxHashSet;
use vm_memory::MmapRegion;

use super::{Icm, Kind, Tables};
use crate::{
    bus::{Buffer, Direction},
    chip::Family,
    violation::Checked,
    Bus, Violation,
};

/// Where Tavor's own memory appears among bus addresses: above any guest's RAM.
pub(crate) const DDR_START: u64 = 0xf_fe00_0000_0000;
pub(crate) const DDR_SIZE: u64 = 128 << 20;
/// The least page of a fast registration, which bounds the work of one translation.
pub(super) const MIN_PAGE_SHIFT: u32 = 9;

/// Why memory is out of reach.
#[derive(Debug)]
pub(crate) enum Fault {
    /// A key, PD, right or bound forbids it, as a verbs user may bring about.
    Denied,
    Violation(Violation),
}

impl From<Violation> for Fault {
    fn from(violation: Violation) -> Self {
        Self::Violation(violation)
    }
}

impl Fault {
    /// For a ring that only the driver can have got wrong.
    pub(crate) fn blame(self, ring: &Ring) -> Violation {
        match self {
            Self::Denied => violation!(BadRing, "the key does not cover {ring:x?}"),
            Self::Violation(violation) => violation,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    LocalRead,
    LocalWrite,
    RemoteRead,
    RemoteWrite,
    Atomic,
}

impl Access {
    fn direction(self) -> Direction {
        match self {
            Self::LocalRead | Self::RemoteRead => Direction::Read,
            _ => Direction::Write,
        }
    }

    fn is_local(self) -> bool {
        matches!(self, Self::LocalRead | Self::LocalWrite)
    }

    fn is_granted(self, mpt: &Mpt) -> bool {
        match self {
            Self::LocalRead => mpt.region() && mpt.local_read(),
            Self::LocalWrite => mpt.region() && mpt.local_write(),
            Self::RemoteRead => mpt.remote_read(),
            Self::RemoteWrite => mpt.remote_write(),
            Self::Atomic => mpt.atomic(),
        }
    }
}

/// On whose behalf a key is used.
#[derive(Clone, Copy, Default)]
pub(crate) struct Requester {
    pub(crate) pd: u32,
    pub(crate) qpn: u32,
    /// It may use the reserved L_Key.
    pub(crate) privileged: bool,
}

/// The memory of a queue.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Ring {
    /// ConnectX: `start` bytes into a list of pages.
    Pages {
        mtt_address: u64,
        page_shift: u32,
        start: u64,
    },
    /// InfiniHost: an address in a region.
    Region { key: u32, pd: u32, start: u64 },
}

/// A ring of completions or events.
#[derive(Clone, Copy)]
pub(crate) struct Slots {
    pub(crate) ring: Ring,
    pub(crate) log_count: u8,
    /// Of a slot, whose last 32 bytes are the entry.
    pub(crate) stride: usize,
}

/// A counter that software keeps in host memory.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Record {
    Bus(u64),
    /// Arbel: it lies in context memory, and says whose it is.
    Tagged {
        address: u64,
        kind: RecordKind,
        queue: u32,
    },
}

pub(crate) struct Memory {
    pub(crate) bus: Bus,
    pub(crate) icm: Icm,
    pub(crate) tables: Tables,
    pub(super) family: Family,
    /// The MPT entries that firmware has written. Any other holds what its page held before.
    pub(super) written_mpts: FxHashSet<u32>,
    /// Those that it has handed back. Software may edit one in place and return it by SYNC_TPT.
    pub(super) released_mpts: FxHashSet<u32>,
    reserved_lkey: Option<u32>,
    ddr: Option<Arc<MmapRegion>>,
}

impl Memory {
    pub(super) fn new(family: Family) -> anyhow::Result<Self> {
        let ddr =
            (family == Family::Tavor).then(|| MmapRegion::new(DDR_SIZE as usize).map(Arc::new));
        Ok(Self {
            bus: Bus::default(),
            icm: Icm::default(),
            tables: Tables::default(),
            family,
            written_mpts: FxHashSet::default(),
            released_mpts: FxHashSet::default(),
            reserved_lkey: None,
            ddr: ddr.transpose()?,
        })
    }

    pub(crate) fn configure(&mut self, tables: Tables, reserved_lkey: Option<u32>) {
        self.tables = tables;
        self.reserved_lkey = reserved_lkey;
        self.written_mpts = FxHashSet::default();
        self.released_mpts = FxHashSet::default();
    }

    /// Part of the card's own memory. The caller has checked the range.
    pub(super) fn ddr(&self, offset: usize, length: usize) -> Buffer {
        let mut buffer = Buffer::default();
        self.ddr
            .iter()
            .for_each(|ddr| buffer.push(ddr, offset, length));
        buffer
    }

    /// Adds a range to `buffer` if it lies in the card's own memory.
    fn resolve_ddr(&self, address: u64, length: u64, buffer: &mut Buffer) -> Option<()> {
        let offset = offset_in(address, length, DDR_START, DDR_SIZE)?;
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

    /// A range of context memory.
    pub(crate) fn context(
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
    pub(crate) fn check_contexts(&self, kind: Kind, number: u32) -> Checked {
        self.tables.of(kind).try_for_each(|area| {
            self.context(
                area.address(number),
                area.entry_size as usize,
                Direction::Write,
            )
            .map(drop)
        })
    }

    /// Checks that the memory of an object's contexts holds only zeros.
    pub(crate) fn check_cleared(&self, kind: Kind, number: u32) -> Checked {
        for area in self.tables.of(kind) {
            let address = area.address(number);
            let context = self.context(address, area.entry_size as usize, Direction::Read)?;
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
        let address = self.tables.mtt_origin.wrapping_add(offset);
        require!(
            !self.tables.reserved_mtts.contains(&address),
            ObjectState,
            "the MTT entry at {offset:#x} is reserved"
        );
        self.context(address, count * Mtt::SIZE, direction)
    }

    /// Adds `length` bytes to `buffer`, from `offset` bytes into a list of pages.
    fn resolve_pages(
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
        while length > 0 {
            let (page, inside) = (offset >> page_shift, offset % page_size);
            let entry: Mtt = self.mtt(mtt_address, page, 1, Direction::Read)?.load();
            require!(
                entry.present(),
                MissingPage,
                "entry {page} of the MTT at {mtt_address:#x}"
            );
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
        Ok(())
    }

    pub(super) fn table_form(&self, key: u32) -> u32 {
        if self.family == Family::Tavor {
            key
        } else {
            key_to_index(key)
        }
    }

    /// The entry in the slot of `number`, with its memory, if the adapter owns it.
    pub(crate) fn owned_mpt(&self, number: u32) -> Checked<Option<(Mpt, Buffer)>> {
        let area = self.tables.of(Kind::Mpt).next();
        let Some(area) = area.filter(|area| self.written_mpts.contains(&area.index(number))) else {
            return Ok(None);
        };
        let slot = self.context(area.address(number), Mpt::SIZE, Direction::Write)?;
        let mpt: Mpt = slot.load();
        Ok((mpt.state() != MptState::SOFTWARE).then_some((mpt, slot)))
    }

    /// The valid entry that has exactly this key, given in its table form.
    pub(super) fn valid_mpt(&self, key: u32) -> Result<(Mpt, Buffer), Fault> {
        let found = self.owned_mpt(key)?;
        found
            .filter(|(mpt, _)| mpt.state() == MptState::VALID && mpt.key() == key)
            .ok_or(Fault::Denied)
    }

    /// Adds a range of a region or window to `buffer`.
    pub(crate) fn translate(
        &self,
        who: Requester,
        access: Access,
        key: u32,
        (mut address, length): (u64, u64),
        buffer: &mut Buffer,
    ) -> Result<(), Fault> {
        let direction = access.direction();
        if length == 0 {
            return Ok(());
        }
        if who.privileged && access.is_local() && self.reserved_lkey == Some(key) {
            return Ok(self.resolve(address, length, direction, buffer)?);
        }

        let (mut mpt, _) = self.valid_mpt(self.table_form(key))?;
        if mpt.pd() != who.pd || !access.is_granted(&mpt) {
            return Err(Fault::Denied);
        }
        if !mpt.region() {
            if mpt.bound_to_qp() && mpt.qpn() != who.qpn {
                return Err(Fault::Denied);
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

    /// Adds `length` bytes to `buffer`, from `offset` bytes into a region that has pages.
    pub(crate) fn resolve_region(
        &self,
        mpt: &Mpt,
        (offset, length): (u64, u64),
        direction: Direction,
        buffer: &mut Buffer,
    ) -> Checked {
        let page_shift = match self.family {
            Family::ConnectX => mpt.page_shift(),
            _ => u32::from(mpt.log_page_size() + PAGE_SHIFT),
        };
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

    pub(crate) fn ring(
        &self,
        ring: &Ring,
        offset: u64,
        length: usize,
        direction: Direction,
    ) -> Result<Buffer, Fault> {
        let mut buffer = Buffer::default();
        match *ring {
            Ring::Pages {
                mtt_address,
                page_shift,
                start,
            } => self.resolve_pages(
                (mtt_address, page_shift),
                start + offset,
                length as u64,
                direction,
                &mut buffer,
            )?,
            Ring::Region { key, pd, start } => {
                let access = if direction == Direction::Read {
                    Access::LocalRead
                } else {
                    Access::LocalWrite
                };
                let range = (start.wrapping_add(offset), length as u64);
                self.translate(
                    Requester {
                        pd,
                        ..Requester::default()
                    },
                    access,
                    key,
                    range,
                    &mut buffer,
                )?
            }
        }
        Ok(buffer)
    }

    pub(crate) fn record(&self, record: Record) -> Checked<u32> {
        let memory = match record {
            Record::Bus(address) => self.bus.buffer(address, 4, Direction::Read)?,
            Record::Tagged {
                address,
                kind,
                queue,
            } => {
                let memory = self.context(address, infinihost::Record::SIZE, Direction::Read)?;
                let tag: infinihost::Record = memory.load();
                require!(
                    (tag.kind(), tag.queue()) == (kind, queue),
                    BadDoorbell,
                    "the {kind} record of queue {queue:#x} holds {tag:x?}"
                );
                memory
            }
        };
        // Alone, so that the guest's store is seen whole.
        let mut counter = [0; 4];
        memory.read(0, &mut counter);
        std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
        Ok(u32::from_be_bytes(counter))
    }
}

/// Where a range starts within another that must hold all of it.
fn offset_in(address: u64, length: u64, start: u64, size: u64) -> Option<u64> {
    let offset = address.checked_sub(start)?;
    (length <= size.checked_sub(offset)?).then_some(offset)
}

pub(super) fn offset_in_mpt(address: u64, length: u64, mpt: &Mpt) -> Result<u64, Fault> {
    offset_in(address, length, mpt.start(), mpt.length()).ok_or(Fault::Denied)
}

impl Slots {
    const ENTRY_SIZE: usize = 32;
    /// The byte at the end of a slot, with its owner bit set.
    const OWNER: u8 = 0x80;

    pub(crate) fn count(&self) -> u32 {
        1 << self.log_count
    }

    /// Finds the entry for the producer's `counter`, and the owner bit that hands it to software.
    pub(super) fn claim(&self, memory: &Memory, counter: u32) -> Result<(Buffer, bool), Fault> {
        let slot = counter % self.count();
        let offset = (slot as usize + 1) * self.stride - Self::ENTRY_SIZE;
        let entry = memory.ring(
            &self.ring,
            offset as u64,
            Self::ENTRY_SIZE,
            Direction::Write,
        )?;
        if memory.family == Family::ConnectX {
            return Ok((entry, counter & self.count() != 0));
        }
        let mut last = [0];
        entry.read(Self::ENTRY_SIZE - 1, &mut last);
        require!(
            last[0] & Self::OWNER != 0,
            BadRing,
            "software owns slot {slot} of {:x?}",
            self.ring
        );
        Ok((entry, false))
    }

    /// Overwrites a new EQ, as cards do. InfiniHost's owner bytes stay as software has set them.
    pub(crate) fn scribble(&self, memory: &Memory) -> Checked {
        const FILLER: u8 = 0xee;
        let ring = self.whole(memory)?;
        let mut bytes = ring.to_vec();
        // The filler has the owner bit set, so a ConnectX slot still reads as empty.
        let length = self.stride - usize::from(memory.family != Family::ConnectX);
        for slot in bytes.chunks_mut(self.stride) {
            slot[..length].fill(FILLER);
        }
        ring.write(0, &bytes);
        Ok(())
    }

    fn whole(&self, memory: &Memory) -> Checked<Buffer> {
        let length = self.stride << self.log_count;
        let ring = memory.ring(&self.ring, 0, length, Direction::Write);
        ring.map_err(|fault| fault.blame(&self.ring))
    }

    /// Takes over a ring whose next entry has the counter `first`.
    ///
    /// ConnectX marks each slot as empty for the lap in which it will next be written. On
    /// InfiniHost that is software's job.
    pub(crate) fn adopt(&self, memory: &Memory, first: u32) -> Checked {
        let ring = self.whole(memory)?;
        if memory.family != Family::ConnectX {
            return Ok(());
        }
        let mut start = 0;
        for slice in ring.slices(0) {
            let end = start + slice.len();
            for slot in start / self.stride..end / self.stride {
                let counter = first.wrapping_add((slot as u32).wrapping_sub(first) % self.count());
                let empty = if counter & self.count() == 0 {
                    Self::OWNER
                } else {
                    0
                };
                if let Ok(last) = slice.offset((slot + 1) * self.stride - 1 - start) {
                    last.copy_from(&[empty]);
                }
            }
            start = end;
        }
        Ok(())
    }
}
