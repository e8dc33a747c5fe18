// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Flows, which are wholly the kernel's.

use crate::error::check;
use crate::object::{self, create, verb, Blank};
use crate::sys::*;
use std::ffi::c_int;
use std::ptr;

pub unsafe extern "C" fn create_flow(qp: *mut ibv_qp, attr: *mut ibv_flow_attr) -> *mut ibv_flow {
    create(|| {
        let flow = Blank::new()?;
        // SAFETY: By the verbs contract.
        check(unsafe { ibv_cmd_create_flow(qp, flow.verbs(), attr, ptr::null_mut(), 0) })?;
        Ok(flow.finish(()))
    })
}

pub unsafe extern "C" fn destroy_flow(flow: *mut ibv_flow) -> c_int {
    // SAFETY: By the verbs contract.
    verb(|| unsafe { object::destroy_after::<_, ()>(flow, ibv_cmd_destroy_flow) })
}
