// SPDX-License-Identifier: GPL-2.0

//! This crate's part of a device.

use super::{
    handle::DeviceHandle,
    info::DeviceInfo, //
};
use crate::{
    bindings,
    census::Census,
    layout::{
        self,
        Kind,
        ObjectTypes, //
    },
    mad::{
        gate::ReplyGate,
        trap::TrapAgents, //
    }, //
};
use kernel::{
    device::Device,
    prelude::*,
    str::CString,
    sync::{
        aref::ARef,
        Arc, //
    }, //
};

/// Calls `resize_kernel_cq` of the provider that a CQ belongs to.
pub(crate) type ResizeFn = unsafe fn(*mut bindings::ib_cq, u32) -> Result;

/// The part of a device that does not depend on the provider's type.
#[pin_data]
pub(crate) struct Common {
    pub(crate) parent: ARef<Device>,
    pub(crate) resize_kernel_cq: Option<ResizeFn>,
    pub(crate) census: Arc<Census>,
    pub(crate) handle: DeviceHandle,
    pub(crate) identity: Identity,
    pub(crate) device_counters: CounterNames,
    pub(crate) port_counters: CounterNames,
    pub(crate) has_local_dma_lkey: bool,
    pub(crate) replies: ReplyGate,
    #[pin]
    pub(crate) traps: TrapAgents,
}

impl Common {
    /// Borrows the common part of one of this crate's devices.
    ///
    /// # Safety
    ///
    /// `device` heads a [`layout::Object`] that is initialised for `'a`.
    pub(crate) unsafe fn of<'a>(device: *mut bindings::ib_device) -> &'a Self {
        // SAFETY: By the safety requirements.
        unsafe { &*layout::private_ptr(device) }
    }
}

impl Kind for bindings::ib_device {
    type Private = Common;
    type Data<T: ObjectTypes> = T;

    #[inline]
    unsafe fn device(this: *mut Self) -> *mut bindings::ib_device {
        this
    }
}

/// The strings that sysfs shows of a device.
pub(crate) struct Identity {
    pub(crate) fw_ver: CString,
    pub(crate) hw_rev: CString,
    pub(crate) hca_type: CString,
    pub(crate) board_id: CString,
}

impl Identity {
    pub(crate) fn new(info: &DeviceInfo<'_>) -> Result<Self> {
        Ok(Self {
            fw_ver: info.fw_ver.try_into()?,
            hw_rev: CString::try_from_fmt(fmt!("{:x}", info.hw_rev))?,
            hca_type: info.hca_type.try_into()?,
            board_id: info.board_id.try_into()?,
        })
    }
}

/// The names of one set of counters, in the form that `ib_core` points to while it has the device.
pub(crate) struct CounterNames(KVec<bindings::rdma_stat_desc>);

impl CounterNames {
    pub(crate) fn new(names: &[&'static CStr]) -> Result<Self> {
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

    /// Allocates an `rdma_hw_stats` for the counters, which the caller frees. Null on failure.
    pub(crate) fn allocate(&self) -> *mut bindings::rdma_hw_stats {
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
