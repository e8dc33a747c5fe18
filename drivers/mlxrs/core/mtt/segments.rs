// SPDX-License-Identifier: GPL-2.0

//! The MTT is allocated in segments, because a context can only name the start of one.

use core::ops::Range;

/// The entries in a segment.
pub const SEGMENT_ENTRIES: u32 = 8;

/// The segments that lie wholly within `entries`.
pub fn within(entries: Range<u32>) -> Range<usize> {
    entries.start.div_ceil(SEGMENT_ENTRIES) as usize..(entries.end / SEGMENT_ENTRIES) as usize
}

/// How many segments a list of `pages` needs.
pub fn needed_for(pages: usize) -> usize {
    pages.div_ceil(SEGMENT_ENTRIES as usize)
}

/// The entries of `segments`, which lie in the table.
pub fn entries(segments: Range<usize>) -> Range<u32> {
    // CAST: The table's entries are counted in a `u32`.
    segments.start as u32 * SEGMENT_ENTRIES..segments.end as u32 * SEGMENT_ENTRIES
}
