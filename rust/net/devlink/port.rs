// SPDX-License-Identifier: GPL-2.0

//! The right to give a port a type.

use super::instance::{
    Devlink,
    Entry, //
};
use crate::bindings;
use core::ptr::{
    self,
    NonNull, //
};
use kernel::{
    device::Device,
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Release, //
        },
        Arc, //
    }, //
};

/// The sole right to give a port a type. An [`Interface`](crate::Interface) that has it makes the
/// port an Ethernet port for as long as it is registered.
///
/// # Invariants
///
/// `entry` is a registered port of `_devlink`, and this holds its claim.
pub struct Port {
    entry: NonNull<Entry>,
    _devlink: Arc<Devlink>,
}

// SAFETY: The pointer stands for a reference into a `Devlink`, which is `Sync`.
unsafe impl Send for Port {}

impl Port {
    /// Takes port `number`. `EBUSY` if it is taken, as it is until its interface has been freed.
    pub fn claim(devlink: &Arc<Devlink>, number: u32) -> Result<Self> {
        let index = (number as usize).wrapping_sub(1);
        let entry = devlink.ports.get(index).ok_or(EINVAL)?;
        if entry.is_claimed.xchg(true, Acquire) {
            return Err(EBUSY);
        }
        // INVARIANT: It was claimed above, which only succeeds for a registered port.
        Ok(Self {
            entry: NonNull::from(&**entry),
            _devlink: devlink.clone(),
        })
    }

    fn entry(&self) -> &Entry {
        // SAFETY: By the invariant it lasts as long as `self`.
        unsafe { self.entry.as_ref() }
    }

    pub(crate) fn as_raw(&self) -> *mut bindings::devlink_port {
        self.entry().raw.get()
    }

    /// Shows it as an InfiniBand port, of the device `rdma` if there is one, until an interface takes it.
    pub fn set_infiniband(self, rdma: Option<&Device>) {
        let raw = rdma.map_or(ptr::null(), ptr::from_ref).cast_mut().cast();
        // SAFETY: By the invariant the port is registered, no interface has it, and this holds its
        // claim. The device is kept, and the last one is only let go once the port no longer names it.
        unsafe {
            bindings::devlink_port_set_infiniband(self.as_raw(), raw);
            *self.entry().rdma.get() = rdma.map(Into::into);
        }
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.entry().is_claimed.store(false, Release);
    }
}
