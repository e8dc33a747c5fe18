// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which host pages back the ICM.
//!
//! Only the MPT, the MTT and doorbell records are really kept in ICM, since drivers reach into
//! those. The emulator keeps other contexts to itself, but their ICM must be mapped all the same.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::violation::Checked;

/// Bounds the memory that a guest can make the map take.
const MAX_MAPPINGS: usize = 1 << 19;

#[derive(Clone, Copy)]
struct Mapping {
    bus_address: u64,
    length: u64,
}

/// The map from ICM addresses to bus addresses. Callers keep addresses far below 2^64.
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

    /// Maps `range`, which must be free or repeat a mapping exactly. With `may_move`, a repeated
    /// mapping may have another bus address.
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
