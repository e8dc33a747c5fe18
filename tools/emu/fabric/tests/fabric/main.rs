// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests of the emulator on the host, through its registers and memory alone.
//!
//! `host` is just enough of a driver and a subnet manager for that. Whether the emulator is true to
//! the hardware is for Linux's C drivers to judge, in the lab.

mod cards;
mod completions;
mod diagnostics;
mod ethernet_flow;
mod ethernet_offload;
mod ethernet_ports;
mod ethernet_steering;
mod faults;
mod firmware;
mod garbage;
mod growth;
mod host;
mod keys;
mod migration;
mod offload;
mod packets;
mod queue_crate;
mod quirks;
mod roce;
mod secure_host;
mod session;
mod sizing;
mod subnet;
mod switches;
mod transport;
