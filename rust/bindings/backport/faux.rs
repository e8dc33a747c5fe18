// SPDX-License-Identifier: GPL-2.0

//! Faux devices that are known to be bound.

use kernel::{
    device,
    faux,
    prelude::*, //
};

/// A faux device that is bound.
pub struct Device(faux::Registration);

impl AsRef<device::Device<device::Bound>> for Device {
    fn as_ref(&self) -> &device::Device<device::Bound> {
        // SAFETY: `faux_device_create()` fails unless the device has been bound, and the faux
        // driver has no file by which to unbind it.
        unsafe { self.0.as_ref().as_bound() }
    }
}

/// See [`faux::Registration`].
pub struct Registration(Device);

impl Registration {
    /// Creates a device, which is bound until the result is dropped.
    pub fn new(name: &CStr, parent: Option<&device::Device>) -> Result<Self> {
        Ok(Self(Device(faux::Registration::new(name, parent)?)))
    }
}

impl AsRef<Device> for Registration {
    fn as_ref(&self) -> &Device {
        &self.0
    }
}
