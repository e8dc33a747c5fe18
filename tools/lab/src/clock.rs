// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The rate of a guest's clock.
//!
//! Linux times its TSC against the PIT as it boots, and a busy host can put the result off by a
//! large factor. So the lab tells each guest the frequency, and then checks the guest's clock.

use anyhow::{ensure, Result};
use mlxrs_lab_agent::raw_time;
use std::thread;
use std::time::Duration;

/// With `-icount shift=0`, the TSC counts instructions, and each is a nanosecond.
pub(crate) const ICOUNT_TSC_KHZ: u64 = 1_000_000;

/// A clock fails once its rate is known to be further than this from the host's.
const FAIL_BEYOND: f64 = 0.02;
/// It passes once the rate is known to be this close. The gap lets every clock reach a verdict.
const PASS_WITHIN: f64 = 0.05;

const READING_INTERVAL: Duration = Duration::from_millis(10);

/// Another clock's value, which it had at some time between two of the host's.
#[derive(Clone, Copy)]
struct Reading<T> {
    before: Duration,
    value: T,
    after: Duration,
}

impl<T> Reading<T> {
    fn take(read: impl FnOnce() -> T) -> Self {
        Self {
            before: raw_time(),
            value: read(),
            after: raw_time(),
        }
    }
}

/// Measures the host's TSC, which is also that of a guest under KVM or TCG.
pub(crate) fn host_tsc_khz() -> u64 {
    // The quickest of many readings is one during which this thread was not preempted.
    let sharpest = || {
        let readings = (0..100).map(|_| Reading::take(safe_arch::read_timestamp_counter));
        readings.min_by_key(|it| it.after - it.before).unwrap()
    };
    let first = sharpest();
    thread::sleep(READING_INTERVAL);
    let last = sharpest();
    let ticks = last.value.wrapping_sub(first.value) as f64;
    (ticks / (last.after - first.after).as_secs_f64() / 1000.0).round() as u64
}

/// Fails if the clock that `read` reads runs at another rate than the host's.
///
/// Slow answers only make this take longer: the verdict rests on bounds that hold whatever the delay.
pub(crate) fn check(mut read: impl FnMut() -> Result<Duration>) -> Result<()> {
    judge(|| {
        thread::sleep(READING_INTERVAL);
        let reading = Reading::take(&mut read);
        Ok(Reading {
            before: reading.before,
            value: reading.value?,
            after: reading.after,
        })
    })
}

fn judge(mut next: impl FnMut() -> Result<Reading<Duration>>) -> Result<()> {
    let mut earlier: Vec<Reading<Duration>> = Vec::new();
    let (mut at_least, mut at_most) = (0.0, f64::INFINITY);
    while at_least < 1.0 - PASS_WITHIN || at_most > 1.0 + PASS_WITHIN {
        let new = next()?;
        for old in &earlier {
            let elapsed = new.value.saturating_sub(old.value);
            at_least = f64::max(at_least, elapsed.div_duration_f64(new.after - old.before));
            at_most = f64::min(at_most, elapsed.div_duration_f64(new.before - old.after));
        }
        earlier.push(new);
        ensure!(
            at_least <= 1.0 + FAIL_BEYOND,
            "it runs at least {at_least:.2} times as fast as the host's"
        );
        ensure!(
            at_most >= 1.0 - FAIL_BEYOND,
            "it runs at most {at_most:.2} times as fast as the host's"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Judges a clock of `rate`, whose questions and answers take each of `delays` in turn.
    fn verdict(rate: f64, delays: &[u64]) -> Result<()> {
        let mut delays = delays.iter().cycle().map(|&ms| Duration::from_millis(ms));
        let mut now = Duration::ZERO;
        judge(|| {
            let before = now + READING_INTERVAL;
            let read = before + delays.next().unwrap();
            now = read + delays.next().unwrap();
            assert!(now < Duration::from_secs(600), "no verdict at {rate}");
            Ok(Reading {
                before,
                value: read.mul_f64(rate),
                after: now,
            })
        })
    }

    #[test]
    fn delays_do_not_change_the_verdict() {
        let hosts: [&[u64]; 4] = [&[1], &[900], &[5000, 0, 0, 0, 0], &[0, 700, 3, 1, 2000]];
        for delays in hosts {
            for rate in [0.99, 1.0, 1.01] {
                verdict(rate, delays).unwrap();
            }
            for rate in [0.0, 0.5, 0.94, 1.06, 31.0] {
                let cause = if rate < 1.0 { "at most" } else { "at least" };
                let error = verdict(rate, delays).unwrap_err().to_string();
                assert!(error.contains(cause), "{rate}, {delays:?}: {error}");
            }
        }
    }

    #[test]
    fn the_measured_frequency_makes_a_clock_of_the_tsc() {
        let hz = host_tsc_khz() as f64 * 1000.0;
        let seconds = || safe_arch::read_timestamp_counter() as f64 / hz;
        check(|| Ok(Duration::from_secs_f64(seconds()))).unwrap();
    }
}
