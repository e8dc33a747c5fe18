// SPDX-License-Identifier: GPL-2.0

//! The InfiniHost chips.
//!
//! A ring is a memory region that starts at address zero, and contexts name it by its key.

#[cfg(MODULE)]
mod boot;
#[cfg(MODULE)]
pub(super) mod objects;
#[cfg(MODULE)]
mod port;
mod qp;

/// The hardware blocks of an InfiniHost.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InfiniHost {
    /// Its tables are in memory on the card, and it has no doorbell records.
    Tavor,
    /// It is mem-free: its tables are in the ICM, and its queues have doorbell records.
    Arbel,
    /// An Arbel whose memory keys follow a pattern that makes their lookup faster.
    Sinai,
}

impl InfiniHost {
    fn is_mem_free(self) -> bool {
        self != Self::Tavor
    }
}
