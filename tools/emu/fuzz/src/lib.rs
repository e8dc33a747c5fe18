// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Lets the fuzzer patch one kind of write in a good session.

#[allow(dead_code, unused_imports)]
#[path = "../../fabric/tests/fabric/host/mod.rs"]
mod host;
#[allow(dead_code, unused_imports)]
#[path = "../../fabric/tests/fabric/offload.rs"]
mod offload;
#[path = "../../fabric/tests/fabric/patches.rs"]
pub mod patches;
#[path = "../../fabric/tests/fabric/session.rs"]
mod session;
