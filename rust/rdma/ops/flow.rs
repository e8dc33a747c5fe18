// SPDX-License-Identifier: GPL-2.0

//! The callbacks of flows.

use super::{
    object::Allocation,
    prelude::*, //
};
use crate::flow::{
    Flow,
    FlowAttr, //
};

layout::impl_kind!(ib_flow => Flow);

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn create_flow<T: Provider>(
    qp: *mut bindings::ib_qp,
    attr: *mut bindings::ib_flow_attr,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_flow {
    let body = || -> Result<_> {
        // SAFETY: These are the verb's arguments. `ib_uverbs` only lets a UD or raw packet QP
        // through, which is never the handle of a shared one, and so is initialised.
        let (device, (provider, data), attr, udata) = unsafe {
            let attr = FlowAttr::from_raw((*qp).device, attr)?;
            let udata = Udata::from_raw(udata).ok_or(EINVAL)?;
            ((*qp).device, object::borrow::<T, _>(qp), attr, udata)
        };
        let flow = Allocation::<T, _>::new(bindings::ib_flow {
            device,
            ..Default::default()
        })?;
        let private = provider.create_flow(data, &attr, udata)?;
        // SAFETY: The QP's device is initialised.
        unsafe { flow.init(private, Ok(())) }
    };
    body().unwrap_or_else(Error::to_ptr)
}

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn destroy_flow<T: Provider>(flow: *mut bindings::ib_flow) -> c_int {
    // SAFETY: The flow is being destroyed, and came from `create_flow`.
    unsafe { Allocation::<T, _>::destroy(flow) };
    0
}
