// SPDX-License-Identifier: GPL-2.0

//! Protection domains and XRC domains.

use crate::{
    bindings,
    device::{
        Common,
        DeviceInfo,
        Feature, //
    },
    object::{
        self,
        errno, //
    },
    user::User,
    Provider, //
};
use kernel::prelude::*;

pub(crate) fn install<T: Provider>(ops: &mut bindings::ib_device_ops, info: &DeviceInfo<'_>) {
    ops.size_ib_pd = object::size::<T, bindings::ib_pd>();
    ops.alloc_pd = Some(alloc_pd::<T>);
    ops.dealloc_pd = Some(object::destroy::<T, _, _>);

    if T::HAS_ALLOC_XRCD && info.supports(Feature::Xrc) {
        ops.size_ib_xrcd = object::size::<T, bindings::ib_xrcd>();
        ops.alloc_xrcd = Some(alloc_xrcd::<T>);
        ops.dealloc_xrcd = Some(object::destroy::<T, _, _>);
    }
}

/// Calls [`Provider::alloc_pd`].
///
/// # Safety
///
/// The [callback contract](crate::object#callback-contract) holds.
unsafe extern "C" fn alloc_pd<T: Provider>(
    pd: *mut bindings::ib_pd,
    udata: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: The device is initialised, and `udata` is null or this system call's.
        let (provider, user) = unsafe { (object::provider::<T, _>(pd), User::from_raw(udata)?) };
        // SAFETY: The device is initialised, and this is the verb that creates the PD.
        let (common, module) = unsafe {
            (
                Common::of((*pd).device),
                object::owner(&raw const (*pd).res),
            )
        };
        let owner = module
            .map(|name| common.census.list_owner(name))
            .transpose()?;
        let data = provider.alloc_pd(user);
        // SAFETY: The PD is being created, and `ib_core` destroys it before freeing it.
        unsafe { object::init::<T, _>(pd, owner, data) }
    })
}

/// Calls [`Provider::alloc_xrcd`].
///
/// # Safety
///
/// The [callback contract](crate::object#callback-contract) holds.
unsafe extern "C" fn alloc_xrcd<T: Provider>(
    xrcd: *mut bindings::ib_xrcd,
    _: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The device is initialised.
    let data = unsafe { object::provider::<T, _>(xrcd) }.alloc_xrcd();
    // SAFETY: The domain is being created, and `ib_core` destroys it before freeing it.
    errno(|| unsafe { object::init::<T, _>(xrcd, (), data) })
}
