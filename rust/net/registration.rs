// SPDX-License-Identifier: GPL-2.0

//! Making an interface known to the kernel.

use crate::{
    bindings,
    device::{
        Device,
        Private, //
    },
    driver::Driver,
    ethtool,
    interface::Interface,
    ops,
    rtnl::Rtnl,
    rx, //
};
use core::ptr;
use kernel::{
    error::to_result,
    prelude::*,
    sync::Arc, //
};

/// A registered interface. Dropping it closes and unregisters the interface, and waits until no
/// callback runs. It takes the RTNL, as does creating it.
///
/// # Invariants
///
/// The device is registered, and its private area points to `driver` and the interface's queues.
pub struct Registration<T: Driver> {
    interface: Arc<Interface<T::Rx, T::Tx>>,
    driver: Arc<T>,
}

impl<T: Driver + ethtool::Operations> Registration<T> {
    /// Registers `interface`, which can be done once. `driver` may be called before this returns.
    pub fn new(interface: Arc<Interface<T::Rx, T::Tx>>, driver: Arc<T>) -> Result<Self> {
        interface.claim()?;
        let (raw, queues) = (interface.as_raw(), interface.tx_queues());
        let stat_ops = ops::queue_stats::Callbacks::<T>::TABLE;
        // SAFETY: The device is valid and not yet registered, and the claim makes these fields ours.
        // The tables are static, and the result keeps the rest until the device is unregistered.
        to_result(unsafe {
            Device::private(raw).write(Private {
                driver: Arc::as_ptr(&driver).cast(),
                tx_queues: (queues.as_ptr().cast(), queues.len()),
                statistics: 0,
                rss_table: 0,
                tests: &[],
            });
            (*raw).netdev_ops = ops::netdev::Callbacks::<T>::TABLE;
            (*raw).ethtool_ops = ops::ethtool::Callbacks::<T>::TABLE;
            (*raw).stat_ops = stat_ops.map_or(ptr::null(), ptr::from_ref);
            if T::HAS_SET_PROGRAM {
                (*raw).xdp_metadata_ops = rx::METADATA_OPS;
                (*raw).xdp_features =
                    bindings::NETDEV_XDP_ACT_BASIC | bindings::NETDEV_XDP_ACT_REDIRECT;
            }
            bindings::register_netdev(raw)
        })?;
        // INVARIANT: Done above.
        Ok(Self { interface, driver })
    }
}

impl<T: Driver> Registration<T> {
    /// The driver's data.
    pub fn driver(&self) -> &Arc<T> {
        &self.driver
    }

    /// The interface in the driver model, by which other subsystems can be told of it.
    pub fn device(&self) -> &kernel::device::Device {
        // SAFETY: By the invariant the interface is registered, so its `struct device` is valid and
        // has a reference, for as long as `self` is borrowed.
        unsafe {
            kernel::device::Device::from_raw((&raw mut (*self.interface.as_raw()).dev).cast())
        }
    }
}

impl<T: Driver> Drop for Registration<T> {
    fn drop(&mut self) {
        // SAFETY: By the invariant it is registered.
        unsafe { bindings::unregister_netdev(self.interface.as_raw()) };
        // The driver should have stopped the queues, but nothing may depend on that.
        Rtnl::with(|rtnl| {
            for queue in self.interface.tx_queues() {
                queue.stop(rtnl);
            }
            for queue in self.interface.rx_queues() {
                queue.stop(rtnl);
            }
        });
    }
}
