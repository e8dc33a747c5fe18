// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the adapter keeps about its Ethernet ports, and how it picks the QPs for a frame.
//!
//! Only ConnectX has such ports, so this module uses that chip's layouts as they are.

mod buffer;
mod port;
mod qp;
mod roce;
mod rss;
mod rules;
mod statistics;
mod steering;

pub(crate) use self::buffer::Arrival;
pub use self::buffer::{Route, Transmission};
pub(crate) use self::port::{EthernetPort, EthernetPorts};
pub(crate) use self::qp::EthernetQp;
pub(crate) use self::roce::{RocePath, RoceSender, RoceSettings};
pub(crate) use self::rss::spread;
pub(crate) use self::rules::{Rule, Spec};
pub(crate) use self::steering::Steering;
