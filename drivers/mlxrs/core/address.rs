// SPDX-License-Identifier: GPL-2.0

//! The values by which a queue's context names its ring and its doorbells.

/// Names the memory of a ring. Each chip uses the fields that it needs.
#[derive(Clone, Copy, Debug, Default)]
pub struct RingAddress {
    /// Where its entries start in the MTT.
    pub mtt: u64,
    /// The key of the region that holds it, if rings are regions.
    pub key: u32,
    /// That region's PD.
    pub pd: u32,
}

/// Names the doorbells of a queue.
#[derive(Clone, Copy, Debug, Default)]
pub struct DoorbellAddress {
    /// The index of its UAR, in host pages.
    pub uar: u32,
    /// The bus address or index of each doorbell record, in the order of [`queue::memory::Record`].
    pub records: [u64; 2],
}
