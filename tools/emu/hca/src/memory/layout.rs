// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Where INIT_HCA has put the context tables.

use std::ops::Range;

/// What a table holds. Violations show these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ObjectKind {
    Qp,
    Srq,
    Cq,
    Eq,
    Mpt,
    /// An entry of the multicast group table (MCG).
    Group,
}

/// One context table. An object may have entries in several, as a QP has in the QPC and cMPT.
#[derive(Clone, Copy, Debug)]
pub(crate) struct IcmTable {
    pub(crate) kind: ObjectKind,
    pub(crate) base: u64,
    pub(crate) entry_size: u64,
    pub(crate) log_entries: u8,
}

impl IcmTable {
    pub(crate) fn range(&self) -> Range<u64> {
        self.base
            ..self
                .base
                .saturating_add(self.entry_size << self.log_entries)
    }

    pub(crate) fn index(&self, number: u32) -> u32 {
        number & ((1 << self.log_entries) - 1)
    }

    pub(crate) fn address(&self, number: u32) -> u64 {
        self.base + u64::from(self.index(number)) * self.entry_size
    }

    /// The entries that overlap `range`.
    pub(crate) fn entries_in(&self, range: &Range<u64>) -> Range<u32> {
        let own = self.range();
        let offset = |address: u64| address.clamp(own.start, own.end) - own.start;
        (offset(range.start) / self.entry_size) as u32
            ..offset(range.end).div_ceil(self.entry_size) as u32
    }
}

/// All the tables that INIT_HCA has laid out.
#[derive(Default)]
pub(crate) struct IcmLayout {
    pub(crate) tables: Vec<IcmTable>,
    /// The tables that hold no object's context, each with its name and its smallest extent.
    pub(crate) others: Vec<(&'static str, Range<u64>)>,
    /// The ICM address that the MTT addresses in contexts are relative to.
    pub(crate) mtt_origin: u64,
    /// The ICM addresses of the MTT entries that firmware keeps.
    pub(crate) reserved_mtts: Range<u64>,
}

impl IcmLayout {
    pub(crate) fn add_other(&mut self, name: &'static str, base: u64, size: u64) {
        self.others.push((name, base..base.saturating_add(size)));
    }

    pub(crate) fn of(&self, kind: ObjectKind) -> impl Iterator<Item = &IcmTable> {
        self.tables.iter().filter(move |table| table.kind == kind)
    }

    /// Log2 of the objects of a kind that there is room for.
    pub(crate) fn log_entries(&self, kind: ObjectKind) -> u8 {
        self.of(kind).next().map_or(0, |table| table.log_entries)
    }
}
