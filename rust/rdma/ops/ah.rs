// SPDX-License-Identifier: GPL-2.0

//! The callbacks of address handles.

use super::prelude::*;
use crate::ah::{
    AhAttr,
    AhInit, //
};

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn create_ah<T: Provider>(
    ah: *mut bindings::ib_ah,
    attr: *mut bindings::rdma_ah_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: The arguments are valid, and `ib_core` has set the handle's device and PD.
        let (provider, init) = unsafe {
            let (provider, pd) = object::borrow::<T, _>((*ah).pd);
            let init = AhInit {
                pd,
                local_dma_lkey: (*(*ah).pd).local_dma_lkey,
                attr: AhAttr::from_raw((*ah).device, (*attr).ah_attr)?,
                may_sleep: (*attr).flags & bindings::RDMA_CREATE_AH_SLEEPABLE != 0,
                user: User::from_raw(udata)?,
            };
            (provider, init)
        };
        let data = provider.create_ah(&init);
        // SAFETY: The handle is being created, and `ib_core` destroys it before freeing it.
        unsafe { object::init::<T, _>(ah, (), data) }
    })
}

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn query_ah<T: Provider>(
    ah: *mut bindings::ib_ah,
    out: *mut bindings::rdma_ah_attr,
) -> c_int {
    errno(|| {
        // SAFETY: The handle is initialised.
        let (provider, data) = unsafe { object::borrow::<T, _>(ah) };
        let attr = provider.query_ah(data)?;
        // SAFETY: `out` is the output.
        unsafe { out.write(attr.to_raw()) };
        Ok(())
    })
}
