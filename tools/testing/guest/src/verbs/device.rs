// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Device contexts and protection domains.

use std::{ffi::CStr, os::fd::BorrowedFd, path::PathBuf, ptr, sync::Arc, time::Duration};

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
    pub fn attributes(&self) -> sys::ibv_ah_attr {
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

/// An asynchronous event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub kind: sys::ibv_event_type,
    /// The QP's number, if it is an event of a QP.
    pub qp: Option<u32>,
    /// The port's number, if it is an event of a port.
    pub port: Option<u8>,
}

pub struct Device(pub(super) Handle<sys::ibv_context>);

impl Device {
    /// Opens a new context on the first device.
    pub fn open() -> Result<Arc<Self>> {
        let wanted = std::env::var_os("VERBS_CHECK_DEVICE");
        // SAFETY: The count is optional.
        let list = Handle::new(unsafe { sys::ibv_get_device_list(ptr::null_mut()) })?;
        let is_wanted = |device: *mut sys::ibv_device| {
            // SAFETY: The device is a member of a live list, and its name ends in a NUL.
            let name = || unsafe { std::ffi::CStr::from_ptr(sys::ibv_get_device_name(device)) };
            wanted
                .as_ref()
                .is_none_or(|wanted| wanted.as_encoded_bytes() == name().to_bytes())
        };
        // SAFETY: The list ends in a null, beyond which the search does not go.
        let mut devices = (0..).map(|index| unsafe { *list.0.add(index) });
        let first = devices
            .find(|&device| device.is_null() || is_wanted(device))
            .unwrap_or(ptr::null_mut());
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

    pub fn name(&self) -> String {
        // SAFETY: An open context keeps its device, whose name is a C string.
        let name = unsafe { CStr::from_ptr(sys::ibv_get_device_name((*self.0 .0).device)) };
        name.to_string_lossy().into_owned()
    }

    /// The path of the library whose functions poll the device's CQs.
    pub fn provider(&self) -> Result<String> {
        let mut info = std::mem::MaybeUninit::uninit();
        // SAFETY: The context is live. `dladdr` fills `info` if it succeeds, and the name is a C string.
        unsafe {
            let poll = (*self.0 .0).ops.poll_cq.ok_or(Errno::EOPNOTSUPP)?;
            match nix::libc::dladdr(poll as *const _, info.as_mut_ptr()) {
                0 => Err(Errno::ENOENT),
                _ => Ok(CStr::from_ptr(info.assume_init().dli_fname)
                    .to_string_lossy()
                    .into_owned()),
            }
        }
    }

    /// The device's directory in sysfs.
    pub fn directory(&self) -> PathBuf {
        PathBuf::from("/sys/class/infiniband").join(self.name())
    }

    pub fn query(&self) -> Result<sys::ibv_device_attr_ex> {
        let mut attr = sys::ibv_device_attr_ex::default();
        // SAFETY: The context is live, the input is optional, and `attr` is writable.
        check(unsafe { sys::ibv_query_device_ex(self.0 .0, ptr::null(), &mut attr) })?;
        Ok(attr)
    }

    pub fn max_cqe(&self) -> Result<u32> {
        Ok(self.query()?.orig_attr.max_cqe.unsigned_abs())
    }

    pub fn capability_flags(&self) -> Result<u32> {
        Ok(self.query()?.orig_attr.device_cap_flags)
    }

    pub fn completion_vectors(&self) -> u32 {
        // SAFETY: The context is live.
        unsafe { (*self.0 .0).num_comp_vectors }.unsigned_abs()
    }

    /// Reads the clock that stamps completions.
    pub fn clock(&self) -> Result<u64> {
        let mut values = sys::ibv_values_ex {
            comp_mask: sys::IBV_VALUES_MASK_RAW_CLOCK,
            ..Default::default()
        };
        // SAFETY: The context is live and `values` is writable.
        check(unsafe { sys::ibv_query_rt_values_ex(self.0 .0, &mut values) })?;
        Ok(values.raw_clock.tv_nsec as u64)
    }

    pub fn port(&self, port: u8) -> Result<sys::ibv_port_attr> {
        let mut attr = sys::ibv_port_attr::default();
        // SAFETY: The context is live, and the function fills a prefix of `ibv_port_attr`.
        check(unsafe { sys::ibv_query_port(self.0 .0, port, (&raw mut attr).cast()) })?;
        Ok(attr)
    }

    pub fn gid(&self, port: u8, index: u8) -> Result<[u8; 16]> {
        let mut gid = sys::ibv_gid::default();
        // SAFETY: The context is live and `gid` is writable.
        check(unsafe { sys::ibv_query_gid(self.0 .0, port, index.into(), &mut gid) })?;
        // SAFETY: Each member of the union is 16 bytes of integers.
        Ok(unsafe { gid.raw })
    }

    pub fn pkey(&self, port: u8, index: u16) -> Result<u16> {
        let mut pkey = 0;
        // SAFETY: The context is live and `pkey` is writable.
        check(unsafe { sys::ibv_query_pkey(self.0 .0, port, index.into(), &mut pkey) })?;
        Ok(u16::from_be(pkey))
    }

    /// `ENETDOWN` unless the port is ACTIVE. An Ethernet port is known by its first GID.
    fn address_of(&self, port: u8) -> Result<Address> {
        let attr = self.port(port)?;
        if attr.state != sys::IBV_PORT_ACTIVE {
            return Err(Errno::ENETDOWN);
        }
        let is_ethernet = u32::from(attr.link_layer) == sys::IBV_LINK_LAYER_ETHERNET;
        let gid = is_ethernet.then(|| self.gid(port, 0)).transpose()?;
        Ok(Address { lid: attr.lid, gid })
    }

    /// A path from port `from` to port `to`, or `ENETDOWN` unless that is ACTIVE.
    pub fn path(&self, from: u8, to: u8) -> Result<sys::ibv_ah_attr> {
        Ok(sys::ibv_ah_attr {
            port_num: from,
            ..self.address_of(to)?.attributes()
        })
    }

    /// The port's own address, or `ENETDOWN` unless it is ACTIVE.
    pub fn address(&self) -> Result<Address> {
        self.address_of(PORT)
    }

    /// Takes the next asynchronous event.
    pub fn next_event(&self, timeout: Duration) -> Result<Option<Event>> {
        // SAFETY: The context is live, and keeps the descriptor open.
        let fd = unsafe { BorrowedFd::borrow_raw((*self.0 .0).async_fd) };
        if !readable(fd, timeout)? {
            return Ok(None);
        }
        let mut event = sys::ibv_async_event::default();
        // SAFETY: The context is live and `event` is writable.
        check(unsafe { sys::ibv_get_async_event(self.0 .0, &mut event) })?;
        let kind = event.event_type;
        let of_qp = matches!(
            kind,
            sys::IBV_EVENT_QP_FATAL
                ..=sys::IBV_EVENT_PATH_MIG_ERR | sys::IBV_EVENT_QP_LAST_WQE_REACHED
        );
        let of_port = matches!(
            kind,
            sys::IBV_EVENT_PORT_ACTIVE
                ..=sys::IBV_EVENT_SM_CHANGE
                    | sys::IBV_EVENT_CLIENT_REREGISTER
                    | sys::IBV_EVENT_GID_CHANGE
        );
        // SAFETY: The type says which member is set, and the event's object cannot be destroyed
        // before the acknowledgement.
        unsafe {
            let qp = of_qp.then(|| (*event.element.qp).qp_num);
            let port = if of_port {
                Some(event.element.port_num as u8)
            } else {
                None
            };
            sys::ibv_ack_async_event(&mut event);
            Ok(Some(Event { kind, qp, port }))
        }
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
    /// What a parent domain is made of.
    pub(super) parts: Option<(Arc<Pd>, super::extended::Td)>,
    pub device: Arc<Device>,
}

impl Pd {
    pub fn new(device: &Arc<Device>) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            // SAFETY: The context is live.
            handle: Handle::new(unsafe { sys::ibv_alloc_pd(device.0 .0) })?,
            parts: None,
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
