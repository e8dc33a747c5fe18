// SPDX-License-Identifier: GPL-2.0

//! Configuration space, with errors reported and capabilities found.

use core::ptr;
use kernel::{
    bindings,
    pci,
    prelude::*, //
};

/// A capability in the standard list.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Capability {
    /// PCI-X.
    PciX = bindings::PCI_CAP_ID_PCIX,
    /// PCI Express.
    Express = bindings::PCI_CAP_ID_EXP,
}

/// The first 256 bytes of a device's configuration space.
#[derive(Clone, Copy)]
pub struct Config<'a>(&'a pci::Device);

pub(super) fn as_raw(device: &pci::Device) -> *mut bindings::pci_dev {
    // CAST: `pci::Device` is a transparent wrapper of an `Opaque<pci_dev>`.
    ptr::from_ref(device).cast_mut().cast()
}

fn check(status: c_int) -> Result {
    // These are PCIBIOS codes, not errnos.
    if status == 0 {
        Ok(())
    } else {
        Err(EIO)
    }
}

impl<'a> Config<'a> {
    pub(super) fn new(device: &'a pci::Device) -> Self {
        Self(device)
    }

    /// Reads the dword at `offset`.
    pub fn read32(self, offset: u8) -> Result<u32> {
        let mut value = 0;
        // SAFETY: The device and `value` are valid. The callee checks the alignment.
        check(unsafe {
            bindings::pci_read_config_dword(as_raw(self.0), offset.into(), &mut value)
        })?;
        Ok(value)
    }

    /// Writes the dword at `offset`.
    pub fn write32(self, offset: u8, value: u32) -> Result {
        // SAFETY: The device is valid. The callee checks the alignment.
        check(unsafe { bindings::pci_write_config_dword(as_raw(self.0), offset.into(), value) })
    }

    /// Writes the word at `offset`.
    pub fn write16(self, offset: u8, value: u16) -> Result {
        // SAFETY: The device is valid. The callee checks the alignment.
        check(unsafe { bindings::pci_write_config_word(as_raw(self.0), offset.into(), value) })
    }

    /// The offset of a capability, if the device has it.
    pub fn find(self, capability: Capability) -> Option<u8> {
        // SAFETY: The device is valid.
        let offset = unsafe { bindings::pci_find_capability(as_raw(self.0), capability as c_int) };
        (offset != 0).then_some(offset)
    }
}
