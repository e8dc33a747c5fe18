// SPDX-License-Identifier: GPL-2.0

//! Doorbell records: the counters in host memory through which software talks to a queue.

use crate::{
    hardware::Hardware,
    mr::Memory, //
};
use kernel::prelude::*;

#[derive(Clone, Copy)]
pub(crate) enum Queue {
    Cq,
    Qp,
    Srq,
}

/// How a context names a queue's records: by bus address, by index or not at all.
///
/// The first is for the consumer or receive counter, and the second for the arm or send doorbell.
pub(crate) type RecordNames = [u64; 2];

/// Where the doorbells of a queue come from.
#[derive(Clone, Copy)]
pub(crate) struct Doorbells {
    /// In host pages.
    pub(crate) uar: u32,
    pub(crate) records: RecordNames,
}

/// How a chip keeps the records of kernel queues.
pub(crate) trait DoorbellRecords: Memory {
    type Records: Send + Sync;

    /// Allocates the records of queue `number`, with their counters at zero.
    fn records(hardware: &Hardware<Self>, queue: Queue, number: u32) -> Result<Self::Records>;

    fn record_names(records: &Self::Records) -> RecordNames;
}

impl<C: crate::chip::Chip> Hardware<C> {
    pub(crate) fn kernel_doorbells(&self, records: &C::Records) -> Doorbells {
        Doorbells {
            uar: self.kernel_uar(),
            records: C::record_names(records),
        }
    }
}
