// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Context memory: which host pages back it, and which tables lie where.
//!
//! Only MPTs, MTTs and Arbel's doorbell records are really kept there, since drivers reach into
//! those. Other contexts are private, but their memory must be mapped all the same.

use std::{collections::BTreeMap, ops::Range};

use crate::violation::Checked;

/// Bounds the memory that a guest can make the map take.
const MAX_MAPPINGS: usize = 1 << 19;

#[derive(Clone, Copy)]
struct Mapping {
    bus_address: u64,
    length: u64,
}

/// The map from context addresses to bus addresses. Callers keep addresses far below 2^64.
#[derive(Default)]
pub(crate) struct Icm(BTreeMap<u64, Mapping>);

impl Icm {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The last mapping that overlaps `range`.
    fn overlap(&self, range: &Range<u64>) -> Option<(u64, Mapping)> {
        let (&start, &mapping) = self.0.range(..range.end).next_back()?;
        (start + mapping.length > range.start).then_some((start, mapping))
    }

    /// A mapping may be repeated. With `may_move` it may get another bus address in that way.
    pub(crate) fn map(&mut self, range: Range<u64>, bus_address: u64, may_move: bool) -> Checked {
        let repeats = |old: &&mut Mapping| {
            old.length == range.end - range.start && (may_move || old.bus_address == bus_address)
        };
        if let Some(old) = self.0.get_mut(&range.start).filter(repeats) {
            old.bus_address = bus_address;
            return Ok(());
        }
        require!(
            self.overlap(&range).is_none(),
            BadParameter,
            "ICM {range:#x?} is mapped already"
        );
        require!(
            self.0.len() < MAX_MAPPINGS,
            BadParameter,
            "too many ICM mappings"
        );
        self.0.insert(
            range.start,
            Mapping {
                bus_address,
                length: range.end - range.start,
            },
        );
        Ok(())
    }

    /// Unmaps whatever lies in `range`: drivers name whole chunks where they mapped less.
    pub(crate) fn unmap(&mut self, range: Range<u64>) {
        while let Some((start, mapping)) = self.overlap(&range).filter(|_| !range.is_empty()) {
            self.0.remove(&start);
            if start < range.start {
                self.0.insert(
                    start,
                    Mapping {
                        length: range.start - start,
                        ..mapping
                    },
                );
            }
            let cut = range.end - start;
            if cut < mapping.length {
                let tail = Mapping {
                    bus_address: mapping.bus_address + cut,
                    length: mapping.length - cut,
                };
                self.0.insert(range.end, tail);
            }
        }
    }

    /// The bus address of `address`, and how many bytes are contiguous from there.
    pub(crate) fn lookup(&self, address: u64) -> Option<(u64, u64)> {
        let (&start, mapping) = self.0.range(..=address).next_back()?;
        let offset = address - start;
        (offset < mapping.length).then(|| (mapping.bus_address + offset, mapping.length - offset))
    }
}

/// What a table holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Qp,
    Srq,
    Cq,
    Eq,
    Mpt,
    Group,
}

/// One table. An object may have entries in several.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Area {
    pub(crate) kind: Kind,
    pub(crate) base: u64,
    pub(crate) entry_size: u64,
    pub(crate) log_entries: u8,
}

impl Area {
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

/// What INIT_HCA laid out.
#[derive(Default)]
pub(crate) struct Tables {
    pub(crate) areas: Vec<Area>,
    /// The other tables, each with its name and the least memory that it takes.
    pub(crate) others: Vec<(&'static str, Range<u64>)>,
    /// What MTT addresses are relative to.
    pub(crate) mtt_origin: u64,
    /// The context addresses of the MTT entries that firmware keeps.
    pub(crate) reserved_mtts: Range<u64>,
}

impl Tables {
    pub(crate) fn add_other(&mut self, name: &'static str, base: u64, size: u64) {
        self.others.push((name, base..base.saturating_add(size)));
    }

    pub(crate) fn of(&self, kind: Kind) -> impl Iterator<Item = &Area> {
        self.areas.iter().filter(move |area| area.kind == kind)
    }

    /// Log2 of the objects of a kind that there is room for.
    pub(crate) fn log_entries(&self, kind: Kind) -> u8 {
        self.of(kind).next().map_or(0, |area| area.log_entries)
    }
}
