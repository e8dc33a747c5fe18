// SPDX-License-Identifier: GPL-2.0 OR MIT

//! libibverbs' public and private interface, and the kernel's ABI.

#![allow(clippy::all, clippy::restriction, dead_code, nonstandard_style)]
#![allow(unsafe_op_in_unsafe_fn)]

include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
