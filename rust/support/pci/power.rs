// SPDX-License-Identifier: GPL-2.0

//! The callbacks of system sleep and hibernation.
//!
//! The PCI core saves the function's configuration, and changes its power state.

use super::driver::{
    with_data,
    Driver, //
};
use core::marker::PhantomData;
use kernel::{
    bindings,
    container_of,
    error::from_result,
    prelude::*, //
};

pub(super) struct Operations<T>(PhantomData<T>);

impl<T: Driver> Operations<T> {
    pub(super) const TABLE: &'static bindings::dev_pm_ops = &bindings::dev_pm_ops {
        suspend: Some(Self::suspend),
        freeze: Some(Self::suspend),
        poweroff: Some(Self::suspend),
        resume: Some(Self::resume),
        thaw: Some(Self::resume),
        restore: Some(Self::resume),
        ..pin_init::zeroed()
    };

    /// # Safety
    ///
    /// `device` is part of a PCI device that meets the requirements of [`with_data`].
    unsafe extern "C" fn suspend(device: *mut bindings::device) -> c_int {
        // SAFETY: By the safety requirements.
        let result =
            unsafe { with_data::<T, _>(container_of!(device, bindings::pci_dev, dev), T::suspend) };
        from_result(|| result.map(|()| 0))
    }

    /// # Safety
    ///
    /// As for [`Self::suspend`].
    unsafe extern "C" fn resume(device: *mut bindings::device) -> c_int {
        // SAFETY: By the safety requirements.
        unsafe {
            with_data::<T, _>(
                container_of!(device, bindings::pci_dev, dev),
                T::after_reset,
            )
        };
        0
    }
}
