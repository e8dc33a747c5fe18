// SPDX-License-Identifier: GPL-2.0

//! The callbacks of user contexts.

use super::prelude::*;
use crate::user::Mmap;

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn alloc_ucontext<T: Provider>(
    context: *mut bindings::ib_ucontext,
    udata: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: The device is initialised, and `udata` is this system call's.
        let (provider, udata) =
            unsafe { (object::provider::<T, _>(context), Udata::from_raw(udata)) };
        let data = provider.alloc_context(udata.ok_or(EINVAL)?);
        // SAFETY: The context is being created, and `ib_core` destroys it before freeing it.
        unsafe { object::init::<T, _>(context, (), data) }
    })
}

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn dealloc_ucontext<T: Provider>(context: *mut bindings::ib_ucontext) {
    // SAFETY: The context is being destroyed.
    unsafe { object::finish::<T, _>(context) };
}

/// Does nothing, but without it `ib_core` will not take a device from processes that have it open.
pub(super) extern "C" fn disassociate_ucontext(_: *mut bindings::ib_ucontext) {}

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn mmap<T: Provider>(
    context: *mut bindings::ib_ucontext,
    vma: *mut bindings::vm_area_struct,
) -> c_int {
    // SAFETY: The context is initialised.
    let (provider, data) = unsafe { object::borrow::<T, _>(context) };
    // SAFETY: These are this call's arguments.
    errno(|| unsafe { Mmap::serve(context, vma, |request| provider.mmap(data, request)) })
}
