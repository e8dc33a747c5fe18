// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Index, ownership and resize state machines for rings shared with an adapter.
//!
//! Nothing here touches hardware, takes a lock or allocates. Memory is reached through [`Slots`],
//! so the code that the driver runs in the kernel is the code that is tested on the host.
//!
//! Positions are *counters*: free-running, wrapping `u32`s whose low bits select a slot.

#![cfg_attr(not(MODULE), no_std)]
#![forbid(unsafe_code)]

mod completion;
mod consumer;
mod protocol;
pub mod shared;
pub mod table;

pub use completion::{
    Carry,
    CompletionRing,
    Look,
    Refusal,
    Report,
    Switcher,
    Verdict, //
};
pub use consumer::{
    Consumer,
    Progress,
    Slots, //
};
pub use protocol::{
    Arbel,
    ConnectX,
    OwnerFlag,
    Protocol,
    Tavor, //
};
