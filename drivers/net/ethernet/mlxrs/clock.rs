// SPDX-License-Identifier: GPL-2.0

//! The time of a card, which both its ports stamp packets with.
//!
//! The adapter's counter can be neither set nor steered, so the time is worked out from it. While
//! there is no adapter to read, the system's monotonic clock carries the time on.

use hca::connectx::TIMESTAMP_MASK;
use kernel::{
    prelude::*,
    sync::Arc,
    time::{
        Instant,
        Monotonic, //
    }, //
};
use mlxrs_core::clock::ClockRegister;
use net::ptp;
use support::{
    new_irq_lock,
    system,
    IrqLock, //
};

/// The bits below the point, in a period or a time.
const FRACTION_BITS: u32 = 32;

/// Turns counts into times.
struct Scale {
    register: Option<ClockRegister>,
    /// The count at `time`, unless the register could not be read then.
    count: Option<u64>,
    /// In nanoseconds, with a fraction.
    time: i128,
    /// When that was.
    instant: Instant<Monotonic>,
    khz: u64,
    scaled_ppm: i64,
    /// The nanoseconds of one count, with a fraction. It follows from the last two.
    period: i64,
}

impl Scale {
    /// The time of `count`, which is less than half a lap from the last reading. That is days.
    fn at(&self, count: u64) -> Option<i128> {
        let unused = TIMESTAMP_MASK.leading_zeros();
        // CAST: This extends the sign of the difference.
        let counts = (count.wrapping_sub(self.count?) << unused) as i64 >> unused;
        let elapsed = i128::from(counts).wrapping_mul(self.period.into());
        Some(self.time.wrapping_add(elapsed))
    }

    /// Brings `time` up to now.
    fn advance(&mut self) {
        let (count, now) = (
            self.register.as_ref().and_then(ClockRegister::read),
            Instant::now(),
        );
        let estimate = self
            .time
            .wrapping_add(widen((now - self.instant).as_nanos()));
        self.time = count.and_then(|count| self.at(count)).unwrap_or(estimate);
        (self.count, self.instant) = (count, now);
    }

    fn set_rate(&mut self, khz: u64, scaled_ppm: i64) {
        // CAST: The dividend has 52 bits.
        let nominal = (1_000_000u64 << FRACTION_BITS)
            .checked_div(khz)
            .unwrap_or(0) as i64;
        // The kernel has no 128-bit division. The product fits once it is divided by 2^16.
        let change = (i128::from(nominal).wrapping_mul(scaled_ppm.into()) >> 16) as i64;
        self.period = nominal.wrapping_add(change / 1_000_000);
        (self.khz, self.scaled_ppm) = (khz, scaled_ppm);
    }
}

fn widen(nanoseconds: i64) -> i128 {
    i128::from(nanoseconds) << FRACTION_BITS
}

fn narrow(time: i128) -> i64 {
    // CAST: A time that a user has pushed out of range wraps.
    (time >> FRACTION_BITS) as i64
}

#[pin_data]
pub(crate) struct Clock {
    #[pin]
    scale: IrqLock<Scale>,
}

impl Clock {
    /// Starts at the time of day.
    pub(crate) fn new() -> Result<Arc<Self>> {
        let scale = Scale {
            register: None,
            count: None,
            time: widen(system::wall_clock()),
            instant: Instant::now(),
            khz: 0,
            scaled_ppm: 0,
            period: 0,
        };
        Arc::pin_init(
            pin_init!(Self { scale <- new_irq_lock!(scale) }),
            GFP_KERNEL,
        )
    }

    fn now<R>(&self, f: impl FnOnce(&mut Scale) -> R) -> R {
        self.scale.with(|scale| {
            scale.advance();
            f(scale)
        })
    }

    /// Goes on from the present time with another adapter's counter, or with none.
    pub(crate) fn set_register(&self, register: Option<ClockRegister>) {
        let old = self.now(|scale| {
            scale.count = None;
            core::mem::replace(&mut scale.register, register)
        });
        drop(old);
    }

    /// Reads the counter, which must be done in each half lap, and takes its present frequency.
    pub(crate) fn refresh(&self, khz: u64) {
        self.now(|scale| scale.set_rate(khz, scale.scaled_ppm));
    }

    /// The time of a CQE's timestamp, in nanoseconds.
    #[inline(never)]
    pub(crate) fn time_of(&self, count: u64) -> Option<i64> {
        self.scale.with(|scale| scale.at(count)).map(narrow)
    }
}

#[vtable]
impl ptp::Clock for Clock {
    const MAX_ADJUSTMENT: i32 = 100_000_000;

    fn time(&self) -> i64 {
        self.now(|scale| narrow(scale.time))
    }

    fn set_time(&self, time: i64) {
        self.now(|scale| scale.time = widen(time));
    }

    fn adjust_time(&self, delta: i64) {
        self.now(|scale| scale.time = scale.time.wrapping_add(widen(delta)));
    }

    fn adjust_frequency(&self, scaled_ppm: i64) {
        self.now(|scale| scale.set_rate(scale.khz, scaled_ppm));
    }
}
