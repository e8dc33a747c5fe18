// SPDX-License-Identifier: GPL-2.0

//! Ethernet ports, which only ConnectX has: their commands, their steering and their queues.
//!
//! A MAC address is a 48-bit number here, with its first byte at the top.

pub mod adapter;
mod addresses;
pub mod cq;
pub mod flow;
pub mod loopback;
pub mod phy;
pub mod port;
pub mod qp;
pub mod roce;
pub mod statistics;
pub mod steering;
pub mod uar;
pub mod wq;
