// SPDX-License-Identifier: GPL-2.0

//! A device's own counters, which appear in sysfs as `hw_counters` and in `rdma statistic`.

use super::prelude::*;
use crate::port;
use core::slice;

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn alloc_hw_device_stats(
    device: *mut bindings::ib_device,
) -> *mut bindings::rdma_hw_stats {
    // SAFETY: The device is initialised. The names last until it has been unregistered, after
    // which `ib_core` frees the result without reading them.
    unsafe { Common::of(device) }.device_counters.allocate()
}

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn alloc_hw_port_stats(
    device: *mut bindings::ib_device,
    _port: u32,
) -> *mut bindings::rdma_hw_stats {
    // SAFETY: As in `alloc_hw_device_stats`.
    unsafe { Common::of(device) }.port_counters.allocate()
}

/// Calls [`Provider::read_counters`], and returns the number of counters.
///
/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn get_hw_stats<T: Provider>(
    device: *mut bindings::ib_device,
    stats: *mut bindings::rdma_hw_stats,
    port: u32,
    _index: c_int,
) -> c_int {
    let body = || -> Result<c_int> {
        // SAFETY: The device is initialised. `stats` is from `CounterNames::allocate`, so it ends
        // in `count` initialised values. The caller holds its lock, or has yet to publish it.
        let (provider, port, count, values) = unsafe {
            let count = (*stats).num_counters;
            let first = (&raw mut (*stats).value).cast::<u64>();
            (
                object::provider::<T, _>(device),
                (port != 0).then(|| port::validate(device, port)),
                count,
                slice::from_raw_parts_mut(first, count.try_into()?),
            )
        };
        provider.read_counters(port.transpose()?, values)?;
        Ok(count)
    };
    body().unwrap_or_else(Error::to_errno)
}
