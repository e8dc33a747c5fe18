// SPDX-License-Identifier: GPL-2.0

//! The callbacks of a device as a whole.

use super::prelude::*;
use crate::device::attr::DeviceChange;

/// Connects the handle, after the caches are filled and before any client is added.
///
/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn enable_driver(device: *mut bindings::ib_device) -> c_int {
    // SAFETY: The device is initialised and has its caches. `Registered::drop` stops the events,
    // flushes them and releases the handle before freeing it.
    unsafe { Common::of(device).handle.connect(device) };
    0
}

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn query_device<T: Provider>(
    device: *mut bindings::ib_device,
    out: *mut bindings::ib_device_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: The device is initialised.
        let (provider, common) = unsafe { (object::provider::<T, _>(device), Common::of(device)) };
        // SAFETY: `udata` is null or this system call's.
        let udata = unsafe { Udata::from_raw(udata) };
        let mut attr = provider.query_device(udata)?.to_raw();
        if common.has_local_dma_lkey {
            attr.kernel_cap_flags |= u64::from(bindings::IBK_LOCAL_DMA_LKEY);
        }
        // SAFETY: `out` is the output.
        unsafe { out.write(attr) };
        Ok(())
    })
}

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn modify_device<T: Provider>(
    device: *mut bindings::ib_device,
    mask: c_int,
    attr: *mut bindings::ib_device_modify,
) -> c_int {
    const GUID: u32 = bindings::IB_DEVICE_MODIFY_SYS_IMAGE_GUID;
    const DESC: u32 = bindings::IB_DEVICE_MODIFY_NODE_DESC;

    errno(|| {
        let mask = mask as u32;
        if mask & !(GUID | DESC) != 0 {
            return Err(EOPNOTSUPP);
        }
        // SAFETY: The device is initialised, and so are the fields that the mask names.
        let (provider, change) = unsafe {
            let change = DeviceChange {
                sys_image_guid: (mask & GUID != 0).then(|| (*attr).sys_image_guid),
                node_desc: (mask & DESC != 0).then(|| &(*attr).node_desc),
            };
            (object::provider::<T, _>(device), change)
        };
        provider.modify_device(&change)?;
        if let Some(node_desc) = change.node_desc {
            // SAFETY: The device is valid. No Rust code reads the field, and `ib_core` reads it
            // without a lock and within its length, so at worst it sees a mixture of two texts.
            unsafe { (&raw mut (*device).node_desc).write_volatile(*node_desc) };
        }
        Ok(())
    })
}
