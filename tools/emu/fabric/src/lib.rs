// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An InfiniBand and Ethernet fabric in software: Mellanox adapters as PCI functions, switches, and cables.
//!
//! [`Fabric`] is the whole model. It has no thread or clock of its own, so a test drives it
//! directly, and `mlxrs-emu` attaches it to QEMU.

#![forbid(unsafe_code)]

mod fabric;
mod forwarding;
mod link;
mod network;
mod node;
mod outlet;
mod switch;
mod traps;

pub use adapter::{
    Bus, Config, Function, IrqTrigger, Rule, Violation, Window, ACTIVITY, FAULT_CONSOLE,
    OPTIONS_HELP, PAUSE_LIMIT,
};
pub use fabric::Fabric;
pub use link::{Impairment, LinkState, LinkStatus, Tap};
pub use outlet::Notifier;
pub use wire::Frame;
