// SPDX-License-Identifier: GPL-2.0

//! The callbacks of protection domains and XRC domains.

use super::prelude::*;

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn alloc_pd<T: Provider>(
    pd: *mut bindings::ib_pd,
    udata: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: The device is initialised, and `udata` is null or this system call's.
        let (provider, user) = unsafe { (object::provider::<T, _>(pd), User::from_raw(udata)?) };
        // SAFETY: The device is initialised.
        let census = &unsafe { Common::of((*pd).device) }.census;
        // SAFETY: This is the verb that creates the PD.
        let module = unsafe { object::owner(&raw const (*pd).res) };
        let owner = module.map(|name| census.list_owner(name)).transpose()?;
        let data = provider.alloc_pd(user);
        // SAFETY: The PD is being created, and `ib_core` destroys it before freeing it.
        unsafe { object::init::<T, _>(pd, owner, data) }
    })
}

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn alloc_xrcd<T: Provider>(
    xrcd: *mut bindings::ib_xrcd,
    _: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The device is initialised.
    let data = unsafe { object::provider::<T, _>(xrcd) }.alloc_xrcd();
    // SAFETY: The domain is being created, and `ib_core` destroys it before freeing it.
    errno(|| unsafe { object::init::<T, _>(xrcd, (), data) })
}
