// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One emulated Mellanox adapter: a PCI function on one side, and its ports on the other.
//!
//! An [`Adapter`] has no thread or clock, and knows no other node. Its owner passes in register
//! accesses and the time, and carries its packets.
//!
//! No module imports from a row above its own:
//!
//! | Modules | Job |
//! |---|---|
//! | `adapter` | The public interface: BARs, configuration space, ports and resets |
//! | `chip` | Each family's registers, formats and own commands |
//! | `firmware` | The HCR, and the commands that the chips share |
//! | `transport` | QPs: from WQEs to packets or frames, and from those to completions |
//! | `completion`, `management` | CQEs and their events; MADs and their events |
//! | `device` | The state that all QPs share |
//! | `ethernet` | Ethernet ports, and the steering of frames and multicast datagrams |
//! | `ports`, `queue`, `memory`, `pci`, `monitor` | The parts of that state |
//! | `config`, `injection`, `trace`, `violation` | Options, faults and reports |
//!
//! Only `chip`, `ethernet` and the tables in `config` name a chip. Where the chips differ, the
//! module that needs the difference declares a HAL, which `chip` fills in.

#![forbid(unsafe_code)]

#[macro_use]
mod violation;

mod adapter;
mod chip;
mod completion;
mod config;
mod device;
mod ethernet;
mod firmware;
mod injection;
mod management;
mod memory;
mod monitor;
mod pci;
mod ports;
mod queue;
mod trace;
mod transport;

pub use adapter::{Adapter, ACTIVITY};
pub use config::{Config, OPTIONS_HELP};
pub use ethernet::{Route, Transmission};
pub use injection::FAULT_CONSOLE;
pub use memory::{Bus, Window};
pub use pci::{Function, IrqTrigger};
pub use transport::frame_receiver::PAUSE_LIMIT;
pub use violation::{Rule, Violation};
