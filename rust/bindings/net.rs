// SPDX-License-Identifier: GPL-2.0

//! Bindings to the networking core, whose main structures are opaque in [`kernel::bindings`].
//!
//! A name that is not generated here, such as that of a constant, resolves to the kernel's own.
//! Only abstractions may use this crate; a driver may not.

#![allow(
    clippy::all,
    clippy::as_underscore,
    clippy::cast_lossless,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unreachable_pub,
    unsafe_op_in_unsafe_fn
)]

pub use kernel::bindings::*;

use kernel::ffi;

include!(env!("BINDINGS_GENERATED"));
