// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a test holds of the regions and queues that it has created.

use hca::{
    connectx as cx,
    wqe::{DataSegment, RemoteSegment},
    PAGE_SIZE,
};

/// Registered memory that starts at address 0. Its pages lie in RAM in reverse order.
#[derive(Clone, Copy)]
pub struct Region {
    pub key: u32,
    pub mtt: u64,
    pub(super) last_page: u64,
}

impl Region {
    pub(super) fn address(&self, offset: usize) -> u64 {
        self.last_page - (offset & !(PAGE_SIZE - 1)) as u64 + (offset % PAGE_SIZE) as u64
    }

    pub fn pages(&self) -> cx::RingPages {
        cx::RingPages::zeroed().with_mtt_offset(self.mtt)
    }

    pub fn local(&self, address: u64, length: u32) -> DataSegment {
        DataSegment::zeroed()
            .with_key(self.key)
            .with_address(address)
            .with_length(length)
    }

    pub fn remote(&self, address: u64) -> RemoteSegment {
        RemoteSegment::zeroed()
            .with_key(self.key)
            .with_address(address)
    }
}

pub struct Cq {
    pub number: u32,
    pub ring: Region,
    pub log_size: u8,
    pub consumed: u32,
    pub(super) stride: usize,
    pub(super) record: DoorbellRecord,
}

pub struct Qp {
    pub number: u32,
    pub cq: Cq,
    /// Whether the next requests have the fence bit.
    pub fenced: bool,
    pub(super) ring: Region,
    pub(super) send_record: DoorbellRecord,
    pub(super) receive_record: DoorbellRecord,
    pub(super) sent: u32,
    pub(super) received: u32,
}

pub struct Srq {
    pub number: u32,
    pub ring: Region,
    pub slots: u32,
    pub(super) record: DoorbellRecord,
    pub(super) posted: u32,
}

#[derive(Clone, Copy)]
pub(super) struct DoorbellRecord {
    pub(super) index: u32,
    pub(super) address: u64,
}
