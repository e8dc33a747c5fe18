// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Refusing libmlx4's direct verbs, which would take our objects for that library's own.
//!
//! A program that is linked to libmlx4 never loads this library. One that loads libmlx4 later, through
//! a plug-in, finds these functions first.

use crate::error::EOPNOTSUPP;
use crate::object::{create, verb};
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

#[no_mangle]
extern "C" fn mlx4dv_init_obj(_objects: *mut c_void, _types: u64) -> c_int {
    verb(|| Err(EOPNOTSUPP))
}

#[no_mangle]
extern "C" fn mlx4dv_query_device(_context: *mut c_void, _attr: *mut c_void) -> c_int {
    verb(|| Err(EOPNOTSUPP))
}

#[no_mangle]
extern "C" fn mlx4dv_set_context_attr(
    _context: *mut c_void,
    _type: c_int,
    _attr: *mut c_void,
) -> c_int {
    verb(|| Err(EOPNOTSUPP))
}

#[no_mangle]
extern "C" fn mlx4dv_create_qp(
    _context: *mut c_void,
    _attr: *mut c_void,
    _mlx4: *mut c_void,
) -> *mut c_void {
    create(|| Err(EOPNOTSUPP))
}

/// Puts these functions in the process's global scope, and says whether that worked.
pub fn interpose() -> bool {
    let (mut info, flags) = (
        MaybeUninit::uninit(),
        libc::RTLD_NOW | libc::RTLD_NOLOAD | libc::RTLD_GLOBAL,
    );
    // SAFETY: `dladdr` fills `info` if it succeeds, and opening a loaded library runs none of it.
    unsafe {
        libc::dladdr(interpose as *const c_void, info.as_mut_ptr()) != 0
            && !libc::dlopen(info.assume_init().dli_fname, flags).is_null()
    }
}
