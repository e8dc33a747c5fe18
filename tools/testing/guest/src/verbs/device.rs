// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Device contexts and protection domains.

use std::{os::fd::BorrowedFd, ptr, sync::Arc, time::Duration};

use nix::errno::Errno;

use super::{check, destroyed, readable, sys, Handle, Result, PORT};

/// Where a port is on the fabric.
#[derive(Clone, Copy)]
pub struct Address {
    pub lid: u16,
    /// Present if packets carry a global route header.
    pub gid: Option<[u8; 16]>,
}

impl Address {
    pub(super) fn attributes(&self) -> sys::ibv_ah_attr {
        let mut attr = sys::ibv_ah_attr {
            dlid: self.lid,
            port_num: PORT,
            ..Default::default()
        };
        if let Some(raw) = self.gid {
            attr.is_global = 1;
            attr.grh.dgid = sys::ibv_gid { raw };
            attr.grh.hop_limit = 1;
        }
        attr
    }
}

pub struct Device(pub(super) Handle<sys::ibv_context>);

impl Device {
    /// Opens a new context on the first device.
    pub fn open() -> Result<Arc<Self>> {
        // SAFETY: The count is optional.
        let list = Handle::new(unsafe { sys::ibv_get_device_list(ptr::null_mut()) })?;
        // SAFETY: The list has at least its terminating null.
        let first = unsafe { *list.0 };
        let context = if first.is_null() {
            Err(Errno::ENODEV)
        } else {
            // SAFETY: `first` is a member of a live list.
            Handle::new(unsafe { sys::ibv_open_device(first) })
        };
        // SAFETY: The list is not used again, and an open context outlives it.
        unsafe { sys::ibv_free_device_list(list.0) };
        Ok(Arc::new(Self(context?)))
    }

    pub(super) fn ops(&self) -> &sys::ibv_context_ops {
        // SAFETY: The context is live, and its operations do not change once it is open.
        unsafe { &(*self.0 .0).ops }
    }

    fn query(&self) -> Result<sys::ibv_device_attr> {
        let mut attr = sys::ibv_device_attr::default();
        // SAFETY: The context is live and `attr` is writable.
        check(unsafe { sys::ibv_query_device(self.0 .0, &mut attr) })?;
        Ok(attr)
    }

    pub fn max_cqe(&self) -> Result<u32> {
        Ok(self.query()?.max_cqe.unsigned_abs())
    }

    pub fn capability_flags(&self) -> Result<u32> {
        Ok(self.query()?.device_cap_flags)
    }

    /// The port's own address, or `ENETDOWN` unless it is ACTIVE.
    pub fn address(&self) -> Result<Address> {
        let mut attr = sys::ibv_port_attr::default();
        // SAFETY: The context is live, and the function fills a prefix of `ibv_port_attr`.
        check(unsafe { sys::ibv_query_port(self.0 .0, PORT, (&raw mut attr).cast()) })?;
        if attr.state != sys::IBV_PORT_ACTIVE {
            return Err(Errno::ENETDOWN);
        }
        Ok(Address {
            lid: attr.lid,
            gid: None,
        })
    }

    /// Takes the next asynchronous event, and returns its type.
    pub fn next_event(&self, timeout: Duration) -> Result<Option<sys::ibv_event_type>> {
        // SAFETY: The context is live, and keeps the descriptor open.
        let fd = unsafe { BorrowedFd::borrow_raw((*self.0 .0).async_fd) };
        if !readable(fd, timeout)? {
            return Ok(None);
        }
        let mut event = sys::ibv_async_event::default();
        // SAFETY: The context is live and `event` is writable.
        check(unsafe { sys::ibv_get_async_event(self.0 .0, &mut event) })?;
        // SAFETY: The event's object cannot be destroyed before this acknowledgement.
        unsafe { sys::ibv_ack_async_event(&mut event) };
        Ok(Some(event.event_type))
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: Every child holds an `Arc`, so none is left.
        destroyed("context", unsafe { sys::ibv_close_device(self.0 .0) });
    }
}

pub struct Pd {
    pub(super) handle: Handle<sys::ibv_pd>,
    pub device: Arc<Device>,
}

impl Pd {
    pub fn new(device: &Arc<Device>) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            // SAFETY: The context is live.
            handle: Handle::new(unsafe { sys::ibv_alloc_pd(device.0 .0) })?,
            device: device.clone(),
        }))
    }
}

impl Drop for Pd {
    fn drop(&mut self) {
        // SAFETY: Every child holds an `Arc`, so none is left.
        destroyed("PD", unsafe { sys::ibv_dealloc_pd(self.handle.0) });
    }
}
