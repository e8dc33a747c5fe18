// SPDX-License-Identifier: GPL-2.0

//! Safe abstractions for writing the driver of an Ethernet adapter.
//!
//! C header: [`include/linux/netdevice.h`](srctree/include/linux/netdevice.h)
//!
//! A driver allocates an [`Interface`], which is a `net_device` with its queues. It implements
//! [`Driver`] and [`ethtool::Operations`] for its own data, and hands both to a [`Registration`].
//! When the interface is opened, it starts each queue by giving it a ring: an [`rx::Ring`] or a
//! [`tx::Ring`]. A ring can be exchanged for another while traffic flows.
//!
//! # Who holds which lock
//!
//! | A function that is given | Runs under |
//! |---|---|
//! | [`&Rtnl`](Rtnl) | The RTNL, and may sleep |
//! | `&mut` [`tx::Ring::Sender`] | The transmit lock of its queue |
//! | `&mut` [`tx::Ring::Completer`], or a `&mut` [`rx::Ring`] | The lock of its queue's NAPI poll |
//!
//! # Who owns a packet
//!
//! A driver never holds a bare `sk_buff`. A packet to send is a [`tx::Outgoing`], which is either
//! dropped or committed to its queue. The queue then keeps it mapped until the driver names its
//! slot as done. Receive buffers belong to an [`rx::Buffers`], which replaces one before it lets it
//! leave as an [`rx::Incoming`] packet or an [`xdp::Frame`].
//!
//! # What a driver is trusted with
//!
//! As with any driver that programs DMA, it must stop the device from using a ring's memory when
//! that ring is dropped, and say truly which slots the device has finished with. Lengths and slot
//! numbers may come straight from the device, since all are checked here.
//!
//! # Examples
//!
//! `samples/netdev.rs` is a whole driver.

// Imports run one way, through these layers from the top down:
//
// 1. `registration` makes a device known to the kernel.
// 2. `ops` has the C callbacks, which call the driver.
// 3. `driver`, `ethtool` and `ptp` are the traits that a driver implements.
// 4. `interface` joins a device to its queues, which are in `rx` and `tx`.
// 5. `napi`, `device` and the rest are what those are built from.

use net_bindings as bindings;

pub mod address;
mod device;
pub mod devlink;
mod driver;
pub mod ethtool;
mod extack;
mod features;
mod hint;
mod interface;
mod napi;
mod ops;
pub mod ptp;
mod registration;
mod rtnl;
pub mod rx;
mod skb;
pub mod stats;
mod tap;
pub mod tx;
pub mod xdp;

pub use device::{
    Device,
    DeviceInfo, //
};
pub use driver::{
    Driver,
    Timestamping, //
};
pub use extack::Extack;
pub use features::{
    Feature,
    Features, //
};
pub use interface::Interface;
pub use napi::Waker;
pub use registration::Registration;
pub use rtnl::Rtnl;
pub use skb::VlanProtocol;
