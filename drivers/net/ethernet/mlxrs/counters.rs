// SPDX-License-Identifier: GPL-2.0

//! What a port counts. The counts outlast its rings, and its adapter.

use kernel::{
    prelude::*,
    sync::Arc, //
};
use mlxrs_core::ethernet::statistics::{
    Counter,
    Counts, //
};
use net::stats::Traffic;
use support::Volatile;

/// A count that has one writer at a time.
#[derive(Default)]
pub(crate) struct Count(Volatile<u64>);

impl Count {
    #[inline(always)]
    pub(crate) fn add(&self, more: u64) {
        self.0.set(self.0.get().wrapping_add(more));
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.get()
    }
}

#[derive(Default)]
pub(crate) struct TrafficCount {
    packets: Count,
    bytes: Count,
}

impl TrafficCount {
    #[inline(always)]
    pub(crate) fn add(&self, more: Traffic) {
        self.packets.add(more.packets);
        self.bytes.add(more.bytes);
    }

    pub(crate) fn get(&self) -> Traffic {
        Traffic {
            packets: self.packets.get(),
            bytes: self.bytes.get(),
        }
    }
}

/// The counts of a receive queue, which its poll writes.
#[derive(Default)]
pub(crate) struct RxCounters {
    /// Good frames, including those that XDP has taken.
    pub(crate) traffic: TrafficCount,
    pub(crate) checksum_good: Count,
    pub(crate) no_memory: Count,
    pub(crate) bad_length: Count,
    pub(crate) bad_cqe: Count,
    pub(crate) xdp_drop: Count,
    pub(crate) xdp_aborted: Count,
    pub(crate) xdp_redirect: Count,
    pub(crate) xdp_tx: Count,
    pub(crate) xdp_tx_full: Count,
}

/// The counts of a transmit queue that its poll writes.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct CompletionCounters {
    pub(crate) traffic: TrafficCount,
    pub(crate) bad_cqe: Count,
}

/// The counts of a transmit queue. The sender writes those that are not `completed`.
#[derive(Default)]
pub(crate) struct TxCounters {
    pub(crate) completed: CompletionCounters,
    pub(crate) tso: Count,
    pub(crate) xmit_more: Count,
    pub(crate) blueflame: Count,
}

/// The counts of one port.
pub(crate) struct Counters {
    pub(crate) rx: KVec<Arc<RxCounters>>,
    pub(crate) tx: KVec<Arc<TxCounters>>,
    /// The watchdog writes this.
    pub(crate) tx_timeouts: Count,
    /// The holder of the port's lock writes the rest.
    pub(crate) restarts: Count,
    port: [Count; Counter::ALL.len()],
}

fn for_each_queue<T: Default>(queues: u32) -> Result<KVec<Arc<T>>> {
    let mut all = KVec::with_capacity(queues as usize, GFP_KERNEL)?;
    for _ in 0..queues {
        all.push_within_capacity(Arc::new(T::default(), GFP_KERNEL)?)?;
    }
    Ok(all)
}

impl Counters {
    pub(crate) fn new(queues: u32) -> Result<Self> {
        Ok(Self {
            rx: for_each_queue(queues)?,
            tx: for_each_queue(queues)?,
            tx_timeouts: Count::default(),
            restarts: Count::default(),
            port: Default::default(),
        })
    }

    /// Adds what the adapter has counted.
    pub(crate) fn add_sample(&self, sample: Counts) {
        for (count, more) in self.port.iter().zip(sample) {
            count.add(more);
        }
    }

    /// The sum of some of the adapter's counters.
    pub(crate) fn of_port(&self, counters: &[Counter]) -> u64 {
        sum(counters
            .iter()
            .filter_map(|&counter| self.port.get(counter as usize)))
    }

    /// The sum of one count over all receive queues.
    pub(crate) fn of_rx(&self, count: fn(&RxCounters) -> &Count) -> u64 {
        sum(self.rx.iter().map(|queue| count(queue)))
    }

    /// The sum of one count over all transmit queues.
    pub(crate) fn of_tx(&self, count: fn(&TxCounters) -> &Count) -> u64 {
        sum(self.tx.iter().map(|queue| count(queue)))
    }
}

fn sum<'a>(counts: impl Iterator<Item = &'a Count>) -> u64 {
    counts.map(Count::get).fold(0, u64::wrapping_add)
}
