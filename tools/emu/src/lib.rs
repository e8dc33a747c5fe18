// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An InfiniBand fabric in software: Mellanox adapters as PCI functions, joined by one switch.
//!
//! [`Fabric`] is the whole model. It has no thread or clock of its own, so tests drive it directly;
//! [`server`] attaches it to QEMU. Inside, a register access reaches a chip's front end (`chip`),
//! which decodes it for the parts that all chips share: `firmware`, `adapter` and `transport`.
//! Messages then cross the `subnet`.

#![forbid(unsafe_code)]

#[macro_use]
mod violation;

mod adapter;
mod bus;
pub mod capture;
mod chip;
mod config;
mod fabric;
mod firmware;
mod injection;
mod memory_files;
mod pci;
pub mod server;
mod subnet;
mod trace;
mod transport;

pub use adapter::ACTIVITY;
pub use bus::Bus;
pub use config::{Config, OPTIONS_HELP};
pub use fabric::{Fabric, Tap};
pub use injection::FAULT_CONSOLE;
pub use pci::{Function, Signal};
pub use violation::{Rule, Violation};
