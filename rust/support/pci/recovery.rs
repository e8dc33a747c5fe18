// SPDX-License-Identifier: GPL-2.0

//! The callbacks of bus error recovery, and of resets that others ask for.

use super::driver::{
    with_data,
    Driver, //
};
use core::marker::PhantomData;
use kernel::bindings;

pub(super) struct Handlers<T>(PhantomData<T>);

impl<T: Driver> Handlers<T> {
    pub(super) const TABLE: &'static bindings::pci_error_handlers = &bindings::pci_error_handlers {
        error_detected: Some(Self::error_detected),
        mmio_enabled: None,
        slot_reset: Some(Self::slot_reset),
        resume: Some(Self::reset_done),
        reset_prepare: Some(Self::reset_prepare),
        reset_done: Some(Self::reset_done),
        cor_error_detected: None,
    };

    /// # Safety
    ///
    /// As for [`with_data`].
    unsafe extern "C" fn error_detected(
        device: *mut bindings::pci_dev,
        state: bindings::pci_channel_state_t,
    ) -> bindings::pci_ers_result_t {
        // SAFETY: By the safety requirements.
        unsafe { with_data::<T, _>(device, T::before_reset) };
        if state == bindings::pci_channel_io_perm_failure {
            bindings::pci_ers_result_PCI_ERS_RESULT_DISCONNECT
        } else {
            bindings::pci_ers_result_PCI_ERS_RESULT_NEED_RESET
        }
    }

    /// # Safety
    ///
    /// `device` is valid.
    unsafe extern "C" fn slot_reset(device: *mut bindings::pci_dev) -> bindings::pci_ers_result_t {
        // SAFETY: By the safety requirements.
        unsafe { bindings::pci_restore_state(device) };
        bindings::pci_ers_result_PCI_ERS_RESULT_RECOVERED
    }

    /// # Safety
    ///
    /// As for [`with_data`].
    unsafe extern "C" fn reset_prepare(device: *mut bindings::pci_dev) {
        // SAFETY: By the safety requirements.
        unsafe { with_data::<T, _>(device, T::before_reset) }
    }

    /// # Safety
    ///
    /// As for [`with_data`].
    unsafe extern "C" fn reset_done(device: *mut bindings::pci_dev) {
        // SAFETY: By the safety requirements.
        unsafe { with_data::<T, _>(device, T::after_reset) }
    }
}
