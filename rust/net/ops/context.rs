// SPDX-License-Identifier: GPL-2.0

//! Finding the driver from within a callback.

use crate::{
    bindings,
    device::Device,
    rtnl::Rtnl, //
};
use kernel::{
    error::from_result,
    prelude::*, //
};

/// Makes a callback for a table, if the driver has written the method behind it.
macro_rules! optional {
    ($is_written:expr, $callback:expr) => {
        if $is_written {
            Some($callback)
        } else {
            None
        }
    };
}
pub(super) use optional;

/// # Safety
///
/// The caller is a callback of `dev`, which belongs to a `Registration<T>`.
pub(super) unsafe fn driver<'a, T>(dev: *mut bindings::net_device) -> &'a T {
    // SAFETY: The registration has stored the pointer, and keeps the driver while callbacks run.
    unsafe { &*(*Device::private(dev)).driver.cast() }
}

/// # Safety
///
/// As for [`driver`], and the RTNL is held. It is for each callback that may sleep, since no device
/// here asks for the instance lock in its place.
pub(super) unsafe fn locked<T, R>(
    dev: *mut bindings::net_device,
    f: impl FnOnce(&T, &Rtnl) -> R,
) -> R {
    // SAFETY: By the safety requirements.
    let (driver, rtnl) = unsafe { (driver(dev), Rtnl::assume_held()) };
    f(driver, &rtnl)
}

/// The same, for a callback that returns zero or an errno.
///
/// # Safety
///
/// As for [`locked`].
pub(super) unsafe fn try_locked<T>(
    dev: *mut bindings::net_device,
    f: impl FnOnce(&T, &Rtnl) -> Result,
) -> c_int {
    // SAFETY: By the safety requirements.
    from_result(|| unsafe { locked(dev, f) }.map(|()| 0))
}
