// SPDX-License-Identifier: GPL-2.0

//! Allocating and writing MTT entries.

use super::segments::{
    self,
    SEGMENT_ENTRIES, //
};
use crate::{
    cmd::{
        Cmd,
        Command, //
    },
    icm::{
        plan::Area,
        table::IcmTable, //
    }, //
};
use core::{
    iter,
    ops::Range, //
};
use hca::{
    command::Opcode,
    memory::{
        Mtt,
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

/// The most entries that are written to the card while a reset is held off.
const WRITES_AT_ONCE: usize = 512;

/// Where the table is, and so how it is written.
pub(crate) enum Place {
    Icm(IcmTable),
    /// In the card's own memory, which a BAR shows.
    Card(Registers),
    /// In the card's own memory, which only a command can reach.
    Hidden,
}

impl Place {
    pub(crate) fn on_card(function: &Function, bar: u8, area: Area) -> Result<Self> {
        // The card knows its memory by bus addresses, and a BAR is aligned to its size.
        let offset = area.base.checked_rem(function.resource_len(bar.into())?);
        let (offset, size) = (offset.ok_or(ENODEV)?.try_into()?, area.size().try_into()?);
        Registers::map(function, bar.into(), offset, size).map(Self::Card)
    }

    fn icm(&self) -> Option<&IcmTable> {
        match self {
            Self::Icm(table) => Some(table),
            _ => None,
        }
    }
}

/// The integer that lies in memory as `entry` does.
#[inline(always)]
pub fn in_memory(entry: Mtt) -> u64 {
    let [first, second] = *entry.words();
    dma::join(first, second)
}

/// The MTT of one adapter.
#[pin_data]
pub struct MttTable {
    #[pin]
    taken: Ranges,
    segments: Range<usize>,
    /// How many entries are allocated.
    used: Atomic<u32>,
    place: Place,
    /// What contexts add to an offset into the table.
    origin: u64,
    cmd: Arc<Cmd>,
}

impl MttTable {
    pub(crate) fn new(
        cmd: &Arc<Cmd>,
        entries: Range<u32>,
        place: Place,
        origin: u64,
    ) -> Result<Arc<Self>> {
        let table = pin_init!(Self {
            taken <- Ranges::new(),
            segments: segments::within(entries),
            used: Atomic::new(0),
            place,
            origin,
            cmd: cmd.clone(),
        });
        Arc::pin_init(table, GFP_KERNEL)
    }

    pub(crate) fn used(&self) -> u32 {
        self.used.load(Relaxed)
    }

    pub(crate) fn held_chunks(&self) -> usize {
        self.place.icm().map_or(0, IcmTable::held_chunks)
    }

    /// Allocates entries for `pages` pages, and leaves them as they are.
    pub fn reserve(self: &Arc<Self>, pages: usize) -> Result<MttRange> {
        let count = segments::needed_for(pages);
        let first = self.taken.take(count, self.segments.clone())?;
        let mut range = MttRange {
            entries: segments::entries(first..first + count),
            is_held: false,
            table: self.clone(),
        };
        self.used.add(range.capacity(), Relaxed);
        if let Some(icm) = self.place.icm() {
            icm.hold(range.entries.clone())?;
            range.is_held = true;
        }
        Ok(range)
    }

    /// Allocates entries for the pages at `addresses`, and writes them.
    pub fn write(
        self: &Arc<Self>,
        addresses: impl ExactSizeIterator<Item = u64>,
    ) -> Result<MttRange> {
        let range = self.reserve(addresses.len())?;
        // What an earlier owner left in the last segment must not stay reachable.
        let mut addresses = addresses.fuse();
        let entries = iter::repeat_with(|| addresses.next().map_or(Mtt::zeroed(), Mtt::new));
        match &self.place {
            Place::Icm(icm) => {
                icm.fill(range.entries.clone(), entries.map(in_memory));
                dma_wmb();
            }
            Place::Card(memory) => {
                let mut numbered = range.entries.clone().zip(entries);
                for _ in range.entries.clone().step_by(WRITES_AT_ONCE) {
                    let write = |(index, entry): (u32, Mtt)| {
                        memory.write64(index as usize * Mtt::SIZE, u64::from_be(in_memory(entry)));
                    };
                    let batch = numbered.by_ref().take(WRITES_AT_ONCE);
                    self.cmd
                        .while_running(|_| batch.for_each(write))
                        .ok_or(EIO)?;
                }
            }
            Place::Hidden => self.write_by_command(range.entries.clone(), entries)?,
        }
        Ok(range)
    }

    fn write_by_command(
        &self,
        mut range: Range<u32>,
        mut entries: impl Iterator<Item = Mtt>,
    ) -> Result {
        // Firmware wants an even count. Both a segment and a full mailbox have one.
        while !range.is_empty() {
            let mut session = self.cmd.session();
            let header = WriteMtt::zeroed().with_mtt_address(self.address(range.start));
            session.append(header.words());
            let mut count = 0;
            while session.has_room::<Mtt>() && range.next().is_some() {
                session.append(entries.next().unwrap_or_default().words());
                count += 1;
            }
            session.execute(Command::on(Opcode::WRITE_MTT, count))?;
        }
        Ok(())
    }

    fn address(&self, entry: u32) -> u64 {
        self.origin + u64::from(entry) * Mtt::SIZE as u64
    }
}

/// The MTT entries of one region or ring. Dropping it may sleep.
pub struct MttRange {
    entries: Range<u32>,
    /// Whether it keeps its part of a table in the ICM mapped.
    is_held: bool,
    table: Arc<MttTable>,
}

impl MttRange {
    /// How a context refers to the entries.
    pub fn address(&self) -> u64 {
        self.table.address(self.entries.start)
    }

    pub(crate) fn capacity(&self) -> u32 {
        self.entries.end - self.entries.start
    }
}

impl Drop for MttRange {
    fn drop(&mut self) {
        if let Some(icm) = self.table.place.icm().filter(|_| self.is_held) {
            icm.release(self.entries.clone());
        }
        self.table.used.fetch_sub(self.capacity(), Relaxed);
        self.table
            .taken
            .put((self.entries.start / SEGMENT_ENTRIES) as usize);
    }
}
