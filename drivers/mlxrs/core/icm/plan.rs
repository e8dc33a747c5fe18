// SPDX-License-Identifier: GPL-2.0

//! Where each table lies in the ICM.

use core::ops::{
    Index,
    IndexMut,
    Range, //
};
use hca::PAGE_SIZE;
use queue::{
    layout::log2,
    Error,
    Result, //
};

/// The unit in which tables are mapped, and the largest allocation made for the adapter.
pub const CHUNK_SIZE: u64 = 256 << 10;

/// A table in the ICM. No chip has them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// QP contexts.
    Qp,
    /// The alternate path of each QP.
    AltPath,
    /// More state for each QP.
    Aux,
    /// What each QP needs to answer reads and atomics.
    Rdmarc,
    /// SRQ contexts.
    Srq,
    /// CQ contexts.
    Cq,
    /// EQ contexts.
    Eq,
    /// The memory protection table: regions and windows.
    Mpt,
    /// The memory translation table: their pages.
    Mtt,
    /// Multicast groups.
    Mcg,
    /// Firmware's own protection entry for each ring. It is made of the four parts that follow.
    Cmpt,
    /// The part of the cMPT for QPs.
    QpCmpt,
    /// The part of the cMPT for SRQs.
    SrqCmpt,
    /// The part of the cMPT for CQs.
    CqCmpt,
    /// The part of the cMPT for EQs.
    EqCmpt,
    /// Firmware's own state for each UAR.
    UarScratch,
    /// The contexts of reliable datagrams.
    Eec,
    /// More state for each of those.
    ExtendedEec,
    /// The doorbell records of each UAR.
    UarContext,
}

/// The place of one table. A table that the chip lacks is empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct Area {
    /// Its address in the ICM.
    pub base: u64,
    /// The bytes in an entry.
    pub entry_size: u32,
    /// The number of entries.
    pub count: u32,
}

impl Area {
    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.offset(self.count)
    }

    /// The position of an entry within the table.
    pub fn offset(&self, index: u32) -> u64 {
        u64::from(self.entry_size) * u64::from(index)
    }

    /// The chunks of the table that `entries` touch.
    pub fn chunks(&self, entries: Range<u32>) -> Range<u64> {
        self.offset(entries.start) / CHUNK_SIZE..self.offset(entries.end).div_ceil(CHUNK_SIZE)
    }

    pub(crate) fn log_count(&self) -> u8 {
        log2(self.count)
    }
}

/// The places of all tables.
#[derive(Default)]
pub struct Plan {
    areas: [Area; Kind::UarContext as usize + 1],
    /// The bytes that they take together.
    pub size: u64,
}

impl Plan {
    /// Asks for a table of `count` entries.
    pub fn request(&mut self, kind: Kind, entry_size: impl Into<u32>, count: u32) {
        self[kind] = Area {
            base: 0,
            entry_size: entry_size.into(),
            count,
        };
    }

    /// Fails with an entry size that is not credible, for a table that every chip has.
    pub fn validate(&self) -> core::result::Result<(), u32> {
        let mut sizes = [Kind::Qp, Kind::Cq, Kind::Eq, Kind::Mpt]
            .map(|kind| self[kind].entry_size)
            .into_iter();
        sizes
            .find(|size| !size.is_power_of_two() || *size > PAGE_SIZE as u32)
            .map_or(Ok(()), Err)
    }

    /// Gives each table that was asked for a place in `space`.
    ///
    /// The adapter needs each table aligned to its size. Largest first, that leaves no gaps.
    pub fn place(&mut self, space: Range<u64>) -> Result {
        let mut unplaced = self
            .areas
            .each_mut()
            .map(|area| Some(area).filter(|area| area.size() != 0));
        let size_of = |area: &&mut Option<&mut Area>| area.as_ref().map(|area| area.size());
        let mut next = space.start;
        while let Some(area) = unplaced
            .iter_mut()
            .max_by_key(size_of)
            .and_then(Option::take)
        {
            area.base = next;
            next = area
                .size()
                .max(PAGE_SIZE as u64)
                .checked_next_power_of_two()
                .and_then(|size| next.checked_add(size))
                .filter(|&end| end <= space.end)
                .ok_or(Error::Full)?;
        }
        self.size = next - space.start;
        Ok(())
    }
}

impl Index<Kind> for Plan {
    type Output = Area;

    fn index(&self, kind: Kind) -> &Area {
        // PANIC: There is an area for each kind.
        &self.areas[kind as usize]
    }
}

impl IndexMut<Kind> for Plan {
    fn index_mut(&mut self, kind: Kind) -> &mut Area {
        // PANIC: There is an area for each kind.
        &mut self.areas[kind as usize]
    }
}
