// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory regions and memory windows.

use super::device::Device;
use crate::error::check;
use crate::object::{self, create, verb, Blank};
use crate::sys::*;
use std::ffi::{c_int, c_void};

pub unsafe extern "C" fn reg_mr(
    pd: *mut ibv_pd,
    address: *mut c_void,
    length: usize,
    iova: u64,
    access: c_int,
) -> *mut ibv_mr {
    #[derive(Default)]
    #[repr(C)]
    struct Request(ibv_reg_mr, mthca_reg_mr);

    // SAFETY: By the verbs contract, and no size is above that of the structure before it.
    create(|| unsafe {
        let mr = Blank::<verbs_mr, ()>::new()?;
        let (mut request, mut response) = (Request::default(), ib_uverbs_reg_mr_resp::default());
        let size = match Device::of((*pd).context).model().registers_rings() {
            true => size_of_val(&request),
            false => size_of_val(&request.0),
        };
        let (place, room) = ((&raw mut request).cast(), size_of_val(&response));
        check(ibv_cmd_reg_mr(
            pd,
            address,
            length,
            iova,
            access,
            mr.verbs(),
            place,
            size,
            &mut response,
            room,
        ))?;
        Ok(mr.finish(()).cast())
    })
}

pub unsafe extern "C" fn rereg_mr(
    mr: *mut verbs_mr,
    flags: c_int,
    pd: *mut ibv_pd,
    address: *mut c_void,
    length: usize,
    access: c_int,
) -> c_int {
    let (mut request, mut response) = Default::default();
    // SAFETY: By the verbs contract, and each size is that of the structure before it.
    unsafe {
        ibv_cmd_rereg_mr(
            mr,
            flags as u32,
            address,
            length,
            address.addr() as u64,
            access,
            pd,
            &mut request,
            size_of::<ibv_rereg_mr>(),
            &mut response,
            size_of::<ib_uverbs_rereg_mr_resp>(),
        )
    }
}

pub unsafe extern "C" fn dereg_mr(mr: *mut verbs_mr) -> c_int {
    // SAFETY: By the verbs contract.
    verb(|| unsafe { object::destroy_after::<_, ()>(mr, ibv_cmd_dereg_mr) })
}

pub unsafe extern "C" fn alloc_mw(pd: *mut ibv_pd, kind: ibv_mw_type) -> *mut ibv_mw {
    create(|| {
        let mw = Blank::new()?;
        let (mut request, mut response) = Default::default();
        let (size, room) = (
            size_of::<ibv_alloc_mw>(),
            size_of::<ib_uverbs_alloc_mw_resp>(),
        );
        // SAFETY: By the verbs contract, and each size is that of the structure before it.
        check(unsafe {
            ibv_cmd_alloc_mw(
                pd,
                kind,
                mw.verbs(),
                &mut request,
                size,
                &mut response,
                room,
            )
        })?;
        Ok(mw.finish(()))
    })
}

pub unsafe extern "C" fn dealloc_mw(mw: *mut ibv_mw) -> c_int {
    // SAFETY: By the verbs contract.
    verb(|| unsafe { object::destroy_after::<_, ()>(mw, ibv_cmd_dealloc_mw) })
}
