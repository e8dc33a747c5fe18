// SPDX-License-Identifier: GPL-2.0

//! `struct netdev_stat_ops`.

use super::context::driver;
use crate::{
    bindings::{
        self,
        net_device,
        netdev_queue_stats_rx,
        netdev_queue_stats_tx, //
    },
    driver::Driver,
    stats::Traffic, //
};
use core::{
    marker::PhantomData,
    ops::Range, //
};
use kernel::prelude::*;

/// Each function is only called by the networking core, as the callback that [`Self::TABLE`] makes
/// it, for the device of a `Registration<T>`. That is what their safety requirements refer to.
pub(crate) struct Callbacks<T>(PhantomData<T>);

impl<T: Driver> Callbacks<T> {
    pub(crate) const TABLE: Option<&'static bindings::netdev_stat_ops> =
        match T::HAS_RX_QUEUE_STATS && T::HAS_TX_QUEUE_STATS {
            true => Some(&bindings::netdev_stat_ops {
                get_queue_stats_rx: Some(Self::rx),
                get_queue_stats_tx: Some(Self::tx),
                get_base_stats: Some(Self::base),
            }),
            false => None,
        };

    fn sum_rx(driver: &T, queues: Range<u32>, out: &mut netdev_queue_stats_rx) {
        let each = queues.map(|index| driver.rx_queue_stats(index as usize));
        let sum: Traffic = each.clone().map(|stats| stats.traffic).sum();
        (out.packets, out.bytes) = (sum.packets, sum.bytes);
        out.alloc_fail = each.fold(0, |sum, stats| stats.alloc_fail.wrapping_add(sum));
    }

    fn sum_tx(driver: &T, queues: Range<u32>, out: &mut netdev_queue_stats_tx) {
        let sum: Traffic = queues
            .map(|index| driver.tx_queue_stats(index as usize))
            .sum();
        (out.packets, out.bytes) = (sum.packets, sum.bytes);
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn rx(dev: *mut net_device, index: c_int, out: *mut netdev_queue_stats_rx) {
        let index = index.unsigned_abs();
        // SAFETY: This is a callback, and `out` is ours to fill.
        unsafe { Self::sum_rx(driver(dev), index..index + 1, &mut *out) }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn tx(dev: *mut net_device, index: c_int, out: *mut netdev_queue_stats_tx) {
        let index = index.unsigned_abs();
        // SAFETY: This is a callback, and `out` is ours to fill.
        unsafe { Self::sum_tx(driver(dev), index..index + 1, &mut *out) }
    }

    /// Adds up the queues that are not in use.
    ///
    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn base(
        dev: *mut net_device,
        rx: *mut netdev_queue_stats_rx,
        tx: *mut netdev_queue_stats_tx,
    ) {
        // SAFETY: This callback has the RTNL, which guards the counts. The rest is ours to fill.
        unsafe {
            let unused_rx = (*dev).real_num_rx_queues..(*dev).num_rx_queues;
            let unused_tx = (*dev).real_num_tx_queues..(*dev).num_tx_queues;
            Self::sum_rx(driver(dev), unused_rx, &mut *rx);
            Self::sum_tx(driver(dev), unused_tx, &mut *tx);
        }
    }
}
