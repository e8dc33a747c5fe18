// SPDX-License-Identifier: GPL-2.0

//! What the networking core asks of a driver.

use crate::{
    address::{
        MacAddress,
        RxMode, //
    },
    extack::Extack,
    features::Features,
    rtnl::Rtnl,
    rx,
    skb::VlanProtocol,
    stats::{
        LinkStats,
        RxQueueStats,
        Traffic, //
    },
    tx,
    xdp::Program, //
};
use kernel::{
    error::VTABLE_DEFAULT_ERROR,
    prelude::*, //
};

/// Which packets a device stamps with the time of its clock.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Timestamping {
    /// All that it receives.
    pub rx: bool,
    /// Those that it sends, if their sender asks.
    pub tx: bool,
}

/// The driver of one interface. See `struct net_device_ops`.
///
/// A method with a default body is optional, and the core is only told of those that are written.
/// One that changes a setting may be called while the interface is closed. If it fails, the
/// setting stays as it was.
#[vtable]
pub trait Driver: Send + Sync + Sized + 'static {
    /// The rings of its receive queues.
    type Rx: rx::Ring;
    /// The rings of its transmit queues.
    type Tx: tx::Ring;

    /// Starts the queues.
    fn open(&self, rtnl: &Rtnl) -> Result;

    /// Stops the queues.
    fn stop(&self, rtnl: &Rtnl);

    /// Reads the counters. Must not sleep.
    fn stats(&self) -> LinkStats;

    /// Reads the counters of receive queue `index`, which it keeps while it is not in use.
    fn rx_queue_stats(&self, _index: usize) -> RxQueueStats {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// The same for a transmit queue. Write both or neither.
    fn tx_queue_stats(&self, _index: usize) -> Traffic {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// What identifies the physical port, which interfaces of several functions may share.
    fn port_id(&self) -> Option<u64> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Hears that transmit queue `index` has been stopped for too long. Must not sleep.
    fn tx_timeout(&self, _index: u32) {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Changes the MTU, to one within [`DeviceInfo::mtu`](crate::DeviceInfo::mtu).
    fn set_mtu(&self, _rtnl: &Rtnl, _mtu: u32) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Changes the interface's address, to a valid one.
    fn set_address(&self, _rtnl: &Rtnl, _address: MacAddress) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Changes what an open interface listens to. After an error it is called again later.
    fn set_rx_mode(&self, _rtnl: &Rtnl, _mode: RxMode<'_>) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Starts or stops listening to a VLAN.
    fn set_vlan(&self, _rtnl: &Rtnl, _protocol: VlanProtocol, _id: u16, _wanted: bool) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Turns offloads on and off.
    fn set_features(&self, _rtnl: &Rtnl, _features: Features) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Attaches, replaces or detaches the XDP program, for which any verdict must work.
    fn set_program(&self, _rtnl: &Rtnl, _program: Option<Program>, _extack: Extack<'_>) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Says which packets get hardware timestamps.
    fn timestamping(&self, _rtnl: &Rtnl) -> Result<Timestamping> {
        build_error!(VTABLE_DEFAULT_ERROR)
    }

    /// Changes that.
    fn set_timestamping(&self, _rtnl: &Rtnl, _wanted: Timestamping) -> Result {
        build_error!(VTABLE_DEFAULT_ERROR)
    }
}
