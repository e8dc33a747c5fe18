// SPDX-License-Identifier: GPL-2.0

//! A limit on how often something is logged.

use kernel::{
    sync::atomic::{
        Atomic,
        Relaxed, //
    },
    time::{
        Delta,
        Instant,
        Monotonic, //
    }, //
};

const BURST: u32 = 10;
const INTERVAL: Delta = Delta::from_secs(5);

/// Allows about ten events in each five seconds. It takes no lock, and works in any context.
pub struct RateLimit {
    start: Instant<Monotonic>,
    interval: Atomic<i64>,
    count: Atomic<u32>,
}

impl RateLimit {
    /// Creates a limit that has allowed nothing yet.
    pub fn new() -> Self {
        Self {
            start: Instant::now(),
            interval: Atomic::new(0),
            count: Atomic::new(0),
        }
    }

    /// Counts an event, and returns whether it is within the limit.
    pub fn allow(&self) -> bool {
        let interval = self.start.elapsed().as_nanos() / INTERVAL.as_nanos();
        if self.interval.xchg(interval, Relaxed) != interval {
            self.count.store(0, Relaxed);
        }
        self.count.fetch_add(1, Relaxed) < BURST
    }
}

impl Default for RateLimit {
    fn default() -> Self {
        Self::new()
    }
}
