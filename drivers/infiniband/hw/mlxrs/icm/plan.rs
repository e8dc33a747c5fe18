// SPDX-License-Identifier: GPL-2.0

//! Where each table lies in context memory.

use core::ops::{
    Index,
    Range, //
};
use hca::PAGE_SIZE;
use kernel::prelude::*;

/// A table in context memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Qp,
    AlternatePath,
    /// ConnectX: more state for each QP.
    Auxiliary,
    /// What each QP needs to answer reads and atomics.
    Responder,
    Srq,
    Cq,
    Eq,
    Mpt,
    Mtt,
    /// Multicast groups.
    Group,
    /// ConnectX: the translation of each queue's ring.
    Cmpt,
    /// InfiniHost: firmware's own state for each UAR.
    UarScratch,
    /// Arbel: the contexts of reliable datagrams.
    EndToEnd,
    /// Arbel: more state for each of those.
    ExtendedEndToEnd,
    /// Arbel: the doorbell records of each UAR.
    UarContext,
}

impl Kind {
    /// Whether entries of `size` bytes are credible. Only some tables are optional.
    pub(crate) fn can_have(self, size: u32) -> bool {
        match self {
            Self::Qp | Self::Cq | Self::Eq | Self::Mpt => {
                size.is_power_of_two() && size <= PAGE_SIZE as u32
            }
            _ => true,
        }
    }
}

const KINDS: usize = Kind::UarContext as usize + 1;

/// The place of one table. A table that the chip lacks is empty.
#[derive(Clone, Copy, Default)]
pub(crate) struct Region {
    pub(crate) base: u64,
    pub(crate) entry_size: u32,
    pub(crate) count: u32,
}

impl Region {
    pub(crate) fn size(&self) -> u64 {
        self.offset(self.count)
    }

    /// The position of an entry within the table.
    pub(crate) fn offset(&self, index: u32) -> u64 {
        u64::from(self.entry_size) * u64::from(index)
    }

    pub(crate) fn log_count(&self) -> u8 {
        crate::log2(self.count)
    }
}

/// The places of all tables.
pub(crate) struct Plan {
    regions: [Region; KINDS],
    /// The bytes that they take together.
    pub(crate) size: u64,
}

impl Plan {
    /// Lays `tables`, each a kind, an entry size and a count, out in `space`.
    ///
    /// The adapter needs each table aligned to its size. Largest first, that leaves no gaps.
    pub(crate) fn new(tables: &[(Kind, u32, u32)], space: Range<u64>) -> Result<Self> {
        let mut regions = [Region::default(); KINDS];
        for &(kind, entry_size, count) in tables {
            regions[kind as usize] = Region {
                base: 0,
                entry_size,
                count,
            };
        }

        let mut unplaced = regions
            .each_mut()
            .map(|region| Some(region).filter(|region| region.size() != 0));
        let size_of =
            |region: &&mut Option<&mut Region>| region.as_ref().map(|region| region.size());
        let mut next = space.start;
        while let Some(region) = unplaced
            .iter_mut()
            .max_by_key(size_of)
            .and_then(Option::take)
        {
            region.base = next;
            next = region
                .size()
                .max(PAGE_SIZE as u64)
                .checked_next_power_of_two()
                .and_then(|size| next.checked_add(size))
                .filter(|&end| end <= space.end)
                .ok_or(ENOMEM)?;
        }
        Ok(Self {
            regions,
            size: next - space.start,
        })
    }
}

impl Index<Kind> for Plan {
    type Output = Region;

    fn index(&self, kind: Kind) -> &Region {
        // PANIC: There is a region for each kind.
        &self.regions[kind as usize]
    }
}
