// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Counts of what a driver asks of the adapter, which benchmarks read in configuration space.

use std::num::Wrapping;
use std::ops::Range;

/// Where the counts are, as little-endian words in the order of [`Activity`]'s fields.
pub const ACTIVITY: Range<usize> = 0x40..0x4c;

/// Each count wraps around, and outlives resets.
#[derive(Default)]
pub(crate) struct Activity {
    pub(crate) commands: Wrapping<u32>,
    /// Writes to any register but the HCR.
    pub(crate) doorbells: Wrapping<u32>,
    /// Reads of any BAR.
    pub(crate) reads: Wrapping<u32>,
}

impl Activity {
    pub(super) fn bytes(&self) -> impl Iterator<Item = u8> {
        let counts = [self.commands, self.doorbells, self.reads];
        counts.into_iter().flat_map(|count| count.0.to_le_bytes())
    }
}
