// SPDX-License-Identifier: GPL-2.0

//! A device's own counters, which appear in sysfs as `hw_counters` and in `rdma statistic`.

use super::{
    Common,
    DeviceInfo, //
};
use crate::{
    bindings,
    object,
    port,
    Provider, //
};
use core::slice;
use kernel::prelude::*;

/// The names of one set of counters, in the form that `ib_core` points to while it has the device.
pub(super) struct Names(KVec<bindings::rdma_stat_desc>);

impl Names {
    pub(super) fn new(names: &[&'static CStr]) -> Result<Self> {
        let mut descriptions = KVec::with_capacity(names.len(), GFP_KERNEL)?;
        for name in names {
            let description = bindings::rdma_stat_desc {
                name: name.as_char_ptr(),
                ..Default::default()
            };
            descriptions.push(description, GFP_KERNEL)?;
        }
        Ok(Self(descriptions))
    }

    /// Returns room for the values, which the caller frees, or null.
    fn allocate(&self) -> *mut bindings::rdma_hw_stats {
        let Ok(count) = self.0.len().try_into() else {
            return core::ptr::null_mut();
        };
        // SAFETY: The function only stores the pointer, which is to that many descriptions.
        unsafe {
            bindings::rdma_alloc_hw_stats_struct(
                self.0.as_ptr(),
                count,
                bindings::RDMA_HW_STATS_DEFAULT_LIFESPAN as c_ulong,
            )
        }
    }
}

pub(super) fn install<T: Provider>(ops: &mut bindings::ib_device_ops, info: &DeviceInfo<'_>) {
    if !T::HAS_READ_COUNTERS {
        return;
    }
    ops.get_hw_stats = Some(get_hw_stats::<T>);
    if !info.device_counters.is_empty() {
        ops.alloc_hw_device_stats = Some(alloc_hw_device_stats);
    }
    if !info.port_counters.is_empty() {
        ops.alloc_hw_port_stats = Some(alloc_hw_port_stats);
    }
}

/// # Safety
///
/// The [callback contract](crate::object#callback-contract) holds.
unsafe extern "C" fn alloc_hw_device_stats(
    device: *mut bindings::ib_device,
) -> *mut bindings::rdma_hw_stats {
    // SAFETY: The device is initialised. The names last until it has been unregistered, after
    // which `ib_core` frees the result without reading them.
    unsafe { Common::of(device) }.device_counters.allocate()
}

/// # Safety
///
/// The [callback contract](crate::object#callback-contract) holds.
unsafe extern "C" fn alloc_hw_port_stats(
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
/// The [callback contract](crate::object#callback-contract) holds.
unsafe extern "C" fn get_hw_stats<T: Provider>(
    device: *mut bindings::ib_device,
    stats: *mut bindings::rdma_hw_stats,
    port: u32,
    _index: c_int,
) -> c_int {
    let body = || -> Result<c_int> {
        // SAFETY: The device is initialised. `stats` is from `Names::allocate`, so it ends in that
        // many zeroed or earlier values. The caller holds its lock, or has yet to publish it.
        let (provider, port, count, values) = unsafe {
            let count = (*stats).num_counters;
            let first = (&raw mut (*stats).value).cast::<u64>();
            (
                object::provider::<T, _>(device),
                (port != 0).then(|| port::checked(device, port)),
                count,
                slice::from_raw_parts_mut(first, count.try_into()?),
            )
        };
        provider.read_counters(port.transpose()?, values)?;
        Ok(count)
    };
    body().unwrap_or_else(Error::to_errno)
}
