// SPDX-License-Identifier: GPL-2.0

//! The memory translation table, which lists the pages of every region and ring.

use crate::{
    firmware::{
        Command,
        Firmware, //
    },
    icm::{
        Region,
        Table, //
    }, //
};
use core::{
    iter,
    ops::Range, //
};
use hca::{
    command::Opcode,
    memory::{
        Mtt as Entry,
        WriteMtt, //
    }, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    }, //
};
use support::{
    barrier::dma_wmb,
    dma,
    pci::{
        Function,
        Registers, //
    },
    Ranges, //
};

/// A list of pages starts at a multiple of this many entries.
pub(crate) const SEGMENT_ENTRIES: u32 = 8;

/// Where the table is, and so how it is written.
pub(crate) enum Place {
    Icm(Table),
    /// In the card's own memory, through a BAR.
    Card(Registers),
    /// Likewise, but only a command can reach it.
    Hidden,
}

impl Place {
    pub(crate) fn on_card(function: &Function, bar: u8, region: Region) -> Result<Self> {
        // The card knows its memory by bus addresses, and a BAR is aligned to its size.
        let offset = region.base.checked_rem(function.resource_len(bar.into())?);
        let (offset, size) = (offset.ok_or(ENODEV)?.try_into()?, region.size().try_into()?);
        Registers::map(function, bar.into(), offset, size).map(Self::Card)
    }

    fn table(&self) -> Option<&Table> {
        match self {
            Self::Icm(table) => Some(table),
            _ => None,
        }
    }
}

/// The value that lies in memory as `entry` does.
#[inline(always)]
pub(crate) fn in_memory(entry: Entry) -> u64 {
    let [first, second] = *entry.words();
    dma::join(first, second)
}

#[pin_data]
pub(crate) struct Mtt {
    #[pin]
    taken: Ranges,
    segments: Range<usize>,
    /// The entries in all lists.
    used: Atomic<u32>,
    place: Place,
    /// What contexts add to an offset into the table.
    origin: u64,
    firmware: Arc<Firmware>,
}

impl Mtt {
    pub(crate) fn new(
        firmware: &Arc<Firmware>,
        region: Region,
        reserved: u32,
        place: Place,
        origin: u64,
    ) -> Result<Arc<Self>> {
        let segments = reserved.div_ceil(SEGMENT_ENTRIES)..region.count / SEGMENT_ENTRIES;
        let mtt = pin_init!(Self {
            taken <- Ranges::new(),
            segments: segments.start as usize..segments.end as usize,
            used: Atomic::new(0),
            place,
            origin,
            firmware: firmware.clone(),
        });
        Arc::pin_init(mtt, GFP_KERNEL)
    }

    pub(crate) fn used(&self) -> u32 {
        self.used.load(Relaxed)
    }

    pub(crate) fn held_chunks(&self) -> usize {
        self.place.table().map_or(0, Table::held_chunks)
    }

    /// Reserves room for a list of `count` pages.
    pub(crate) fn reserve(self: &Arc<Self>, count: usize) -> Result<PageList> {
        let segments = count.div_ceil(SEGMENT_ENTRIES as usize);
        let first = self.taken.take(segments, self.segments.clone())?;

        // CAST: The segments lie in the table, whose entries are counted in a `u32`.
        let entry = |segment: usize| segment as u32 * SEGMENT_ENTRIES;
        let entries = entry(first)..entry(first + segments);
        self.used.add(entries.end - entries.start, Relaxed);
        let mut list = PageList {
            entries,
            is_held: false,
            mtt: self.clone(),
        };
        if let Some(table) = self.place.table() {
            table.hold(list.entries.clone())?;
            list.is_held = true;
        }
        Ok(list)
    }

    /// Makes a list of the pages at `addresses`.
    pub(crate) fn list(
        self: &Arc<Self>,
        addresses: impl ExactSizeIterator<Item = u64>,
    ) -> Result<PageList> {
        let list = self.reserve(addresses.len())?;
        // What an earlier owner left in the last segment must not stay reachable.
        let mut addresses = addresses.fuse();
        let entries = iter::repeat_with(|| addresses.next().map_or(Entry::zeroed(), Entry::new));
        match &self.place {
            Place::Icm(table) => {
                let values = entries.map(in_memory);
                table.fill(list.entries.clone(), values);
                dma_wmb();
            }
            Place::Card(memory) => {
                for (index, entry) in list.entries.clone().zip(entries) {
                    let (offset, value) = (index as usize * Entry::SIZE, in_memory(entry));
                    self.firmware
                        .while_running(|| memory.write64(offset, u64::from_be(value)))
                        .ok_or(EIO)?;
                }
            }
            Place::Hidden => self.write_by_command(list.entries.clone(), entries)?,
        }
        Ok(list)
    }

    fn write_by_command(
        &self,
        mut range: Range<u32>,
        mut entries: impl Iterator<Item = Entry>,
    ) -> Result {
        // Firmware wants an even count. Both a segment and a full mailbox have one.
        while !range.is_empty() {
            let mut session = self.firmware.session();
            let header = WriteMtt::zeroed().with_mtt_address(self.address(range.start));
            session.append(header.words());
            let mut count = 0;
            while session.has_room::<Entry>() && range.next().is_some() {
                session.append(entries.next().unwrap_or_default().words());
                count += 1;
            }
            session.execute(Command::on(Opcode::WRITE_MTT, count))?;
        }
        Ok(())
    }

    fn address(&self, entry: u32) -> u64 {
        self.origin + u64::from(entry) * Entry::SIZE as u64
    }
}

/// A range of the table. Dropping it may sleep.
pub(crate) struct PageList {
    entries: Range<u32>,
    /// Whether it keeps its part of a table in ICM mapped.
    is_held: bool,
    mtt: Arc<Mtt>,
}

impl PageList {
    /// How a context refers to the list.
    pub(crate) fn address(&self) -> u64 {
        self.mtt.address(self.entries.start)
    }

    /// How many pages it has room for.
    pub(crate) fn capacity(&self) -> u32 {
        self.entries.end - self.entries.start
    }
}

impl Drop for PageList {
    fn drop(&mut self) {
        if let Some(table) = self.mtt.place.table().filter(|_| self.is_held) {
            table.release(self.entries.clone());
        }
        self.mtt.used.fetch_sub(self.capacity(), Relaxed);
        let first = self.entries.start / SEGMENT_ENTRIES;
        self.mtt.taken.put(first as usize);
    }
}
