// SPDX-License-Identifier: GPL-2.0

//! Holding interrupts back, by a delay that can follow the packet rate.

use crate::{
    counters::Counters,
    rings::RingSet, //
};
use kernel::{
    prelude::*,
    time::{
        Instant,
        Monotonic, //
    }, //
};
use mlxrs_core::{
    cq,
    hca::Hca, //
};
use net::{
    ethtool::{
        Coalescing,
        Moderation,
        RateScale, //
    },
    stats::Traffic, //
};

/// The same as `mlx4_en` has, so that a host that was tuned for it behaves alike.
pub(crate) const DEFAULT: Coalescing = Coalescing {
    rx: Moderation {
        usecs: 16,
        frames: 44,
    },
    tx: Moderation {
        usecs: 16,
        frames: 16,
    },
    adaptive_rx: true,
    low: RateScale {
        rate: 400_000,
        usecs: 0,
    },
    high: RateScale {
        rate: 450_000,
        usecs: 128,
    },
    sample_interval: 0,
};

/// Packets that are no longer than this on average are taken for traffic that wants low latency.
const SMALL_PACKET: u64 = 256;

/// The shortest time over which a rate is measured, in milliseconds.
const MIN_SAMPLE: u64 = 200;

/// `ERANGE` unless each value fits a CQ's context.
pub(crate) fn validate(settings: &Coalescing) -> Result {
    let Coalescing {
        rx, tx, low, high, ..
    } = settings;
    let values = [
        rx.usecs, rx.frames, tx.usecs, tx.frames, low.usecs, high.usecs,
    ];
    let fits = values.iter().all(|&value| value <= u16::MAX.into());
    fits.then_some(()).ok_or(ERANGE)
}

/// The delay for a queue that has received `traffic` in `millis` milliseconds.
fn delay_for(Coalescing { low, high, .. }: &Coalescing, traffic: Traffic, millis: u64) -> u32 {
    let rate = traffic.packets.saturating_mul(1000) / millis.max(1);
    let rate = u32::try_from(rate).unwrap_or(u32::MAX);
    if rate <= low.rate || traffic.bytes <= traffic.packets.saturating_mul(SMALL_PACKET) {
        return low.usecs;
    }
    if rate >= high.rate {
        return high.usecs;
    }
    let (above, below) = (u64::from(rate - low.rate), u64::from(high.rate - rate));
    let weighted = above * u64::from(high.usecs) + below * u64::from(low.usecs);
    // CAST: It lies between the two delays.
    weighted.checked_div(above + below).unwrap_or(0) as u32
}

fn moderate(hca: &Hca, cqn: u32, frames: u32, usecs: u32) -> Result {
    cq::moderate(hca, cqn, frames.try_into()?, usecs.try_into()?)
}

/// The moderation of one set of rings.
pub(crate) struct Moderator {
    /// For each receive queue: its delay, and its count at `sampled`.
    queues: KVec<(u32, Traffic)>,
    sampled: Instant<Monotonic>,
}

impl Moderator {
    /// Gives each CQ of `rings` its moderation.
    pub(crate) fn new(
        hca: &Hca,
        rings: &RingSet,
        settings: &Coalescing,
        counters: &Counters,
    ) -> Result<Self> {
        let usecs = match settings.adaptive_rx {
            true => settings.low.usecs,
            false => settings.rx.usecs,
        };
        let mut queues = KVec::with_capacity(rings.rx_cqns.len(), GFP_KERNEL)?;
        for (&cqn, counters) in rings.rx_cqns.iter().zip(&counters.rx) {
            moderate(hca, cqn, settings.rx.frames, usecs)?;
            queues.push_within_capacity((usecs, counters.traffic.get()))?;
        }
        for &cqn in &rings.tx_cqns {
            moderate(hca, cqn, settings.tx.frames, settings.tx.usecs)?;
        }
        Ok(Self {
            queues,
            sampled: Instant::now(),
        })
    }

    /// Suits each receive queue's delay to its traffic, if that is wanted and due.
    pub(crate) fn adapt(
        &mut self,
        hca: &Hca,
        rings: &RingSet,
        settings: &Coalescing,
        counters: &Counters,
    ) {
        let millis = self.sampled.elapsed().as_millis().unsigned_abs();
        let interval = MIN_SAMPLE.max(1000 * u64::from(settings.sample_interval));
        if !settings.adaptive_rx || millis < interval {
            return;
        }
        self.sampled = Instant::now();
        let queues = self.queues.iter_mut().zip(&counters.rx);
        for (((usecs, last), counters), &cqn) in queues.zip(&rings.rx_cqns) {
            let now = counters.traffic.get();
            let traffic = Traffic {
                packets: now.packets.wrapping_sub(last.packets),
                bytes: now.bytes.wrapping_sub(last.bytes),
            };
            *last = now;
            let wanted = delay_for(settings, traffic, millis);
            if wanted != *usecs && moderate(hca, cqn, settings.rx.frames, wanted).is_ok() {
                *usecs = wanted;
            }
        }
    }
}
