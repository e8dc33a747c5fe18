// SPDX-License-Identifier: GPL-2.0

//! A `net_device`, from its allocation until it is freed.

use crate::{
    address::MacAddress,
    bindings,
    devlink,
    features::{
        Feature,
        Features, //
    },
    rtnl::Rtnl, //
};
use core::{
    ops::RangeInclusive,
    ptr::{
        self,
        NonNull, //
    }, //
};
use kernel::{
    device::{
        self,
        Bound, //
    },
    error::to_result,
    prelude::*,
    sync::{
        rcu,
        Arc, //
    },
    time::{
        msecs_to_jiffies,
        Delta, //
    }, //
};

/// What never changes about an interface, and what it starts with.
pub struct DeviceInfo {
    /// Its permanent address.
    pub address: MacAddress,
    /// Which of its parent's ports it is, counted from 0. udev makes that part of its name.
    pub port: u16,
    /// The port as devlink knows it.
    pub devlink_port: Option<devlink::Port>,
    /// The MTUs that it can have.
    pub mtu: RangeInclusive<u32>,
    /// The most receive queues that it can have.
    pub max_rx_queues: u16,
    /// The most transmit queues that it can have.
    pub max_tx_queues: u16,
    /// The offloads that the user can turn off and on.
    pub optional_features: Features,
    /// The offloads that are always on.
    pub fixed_features: Features,
    /// The offloads that also work for packets with a VLAN tag.
    pub vlan_features: Features,
    /// The most bytes in a packet that the device cuts into segments.
    pub max_tso_size: u32,
    /// The device can listen to further unicast addresses without being promiscuous.
    pub filters_unicast: bool,
    /// How long a transmit queue may stay stopped before the driver is told.
    pub tx_timeout: Delta,
}

impl DeviceInfo {
    /// The offloads that start on, which are all but loopback.
    pub fn initial_features(&self) -> Features {
        (self.optional_features | self.fixed_features) & !Feature::Loopback
    }
}

/// What the C callbacks find behind a `net_device`. It is filled in before registration.
pub(crate) struct Private {
    /// The driver's data.
    pub(crate) driver: *const (),
    /// The table of transmit queues, and its length.
    pub(crate) tx_queues: (*const (), usize),
    /// How many statistics `ethtool` was last told of. The RTNL guards it.
    pub(crate) statistics: usize,
    /// The same for the length of the RSS table.
    pub(crate) rss_table: usize,
    /// The same for the self-tests.
    pub(crate) tests: &'static [&'static str],
}

/// An Ethernet `net_device`. Dropping the last reference may sleep.
///
/// # Invariants
///
/// `raw` is from `alloc_etherdev_mqs()`, with room for a [`Private`], and is not registered when
/// this is dropped. Its parent is `parent`, which `_binding` keeps bound.
pub struct Device {
    raw: NonNull<bindings::net_device>,
    parent: NonNull<bindings::device>,
    _devlink_port: Option<devlink::Port>,
    _binding: KBox<dyn Send + Sync>,
}

// SAFETY: A `net_device` may be freed by any thread.
unsafe impl Send for Device {}

// SAFETY: Each method either takes an `Rtnl`, or calls what any thread may call.
unsafe impl Sync for Device {}

impl Device {
    pub(crate) fn new<P>(parent: P, info: DeviceInfo) -> Result<Arc<Self>>
    where
        P: AsRef<device::Device<Bound>> + Send + Sync + 'static,
    {
        if !info.address.is_valid() {
            return Err(EADDRNOTAVAIL);
        }
        // The box is not touched again until it is dropped, so this borrow of it lasts till then.
        let binding = KBox::new(parent, GFP_KERNEL)?;
        let parent: NonNull<bindings::device> = NonNull::from((*binding).as_ref()).cast();
        let timeout = msecs_to_jiffies(info.tx_timeout.as_millis().try_into()?).try_into()?;
        let (size, tx, rx) = (size_of::<Private>(), info.max_tx_queues, info.max_rx_queues);
        // SAFETY: It checks its arguments.
        let raw = unsafe { bindings::alloc_etherdev_mqs(size.try_into()?, tx.into(), rx.into()) };
        let features = info.initial_features();
        let devlink_port = info.devlink_port.as_ref().map(devlink::Port::as_raw);
        // INVARIANT: The parent is set below, and only a `Registration` registers the device.
        let device = Self {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            parent,
            _devlink_port: info.devlink_port,
            _binding: binding,
        };

        let MacAddress(address) = &info.address;
        // SAFETY: The device is valid, and nothing else knows of it yet. `device::Device` is
        // transparent over `struct device`.
        unsafe {
            bindings::netdev_set_parent(raw, parent.as_ptr());
            bindings::dev_addr_mod(raw, 0, address.as_ptr().cast(), address.len());
            bindings::netif_set_tso_max_size(raw, info.max_tso_size);
            bindings::netif_carrier_off(raw);
            if info.filters_unicast {
                bindings::netdev_add_priv_flags(raw, bindings::IFF_UNICAST_FLT);
            }
            (*raw).dev_port = info.port;
            (*raw).devlink_port = devlink_port.unwrap_or(ptr::null_mut());
            ((*raw).min_mtu, (*raw).max_mtu) = (*info.mtu.start(), *info.mtu.end());
            (*raw).mtu = (*raw).mtu.min(*info.mtu.end());
            (*raw).hw_features = info.optional_features.into();
            (*raw).features = features.into();
            (*raw).vlan_features = info.vlan_features.into();
            (*raw).watchdog_timeo = timeout;
        }
        Ok(Arc::new(device, GFP_KERNEL)?)
    }

    #[inline(always)]
    pub(crate) fn as_raw(&self) -> *mut bindings::net_device {
        self.raw.as_ptr()
    }

    /// The device that does the DMA. It stays bound for as long as `self` exists.
    pub(crate) fn parent(&self) -> *mut bindings::device {
        self.parent.as_ptr()
    }

    /// # Safety
    ///
    /// `raw` belongs to a [`Device`].
    #[inline(always)]
    pub(crate) unsafe fn private(raw: *mut bindings::net_device) -> *mut Private {
        // SAFETY: By the safety requirements and the invariant.
        unsafe { (&raw mut (*raw).priv_).cast() }
    }

    fn registration_state(&self) -> u32 {
        // SAFETY: The device is valid, and the field is written as by `WRITE_ONCE()`.
        unsafe { ptr::read_volatile(&raw const (*self.as_raw()).reg_state) }.into()
    }

    /// `ENODEV` unless the device is registered, which it then stays while the RTNL is held.
    pub(crate) fn ensure_registered(&self, _rtnl: &Rtnl) -> Result {
        match self.registration_state() {
            bindings::NETREG_REGISTERED => Ok(()),
            _ => Err(ENODEV),
        }
    }

    /// Its MTU.
    pub fn mtu(&self) -> u32 {
        // SAFETY: The device is valid, and the field is written as by `WRITE_ONCE()`.
        unsafe { ptr::read_volatile(&raw const (*self.as_raw()).mtu) }
    }

    /// Says whether the link is up. It starts down, and no longer changes after unregistration.
    pub fn set_carrier(&self, up: bool) {
        let _holds_off_unregistration = rcu::read_lock();
        // SAFETY: The device is valid. A change may leave the link watch with a reference to it.
        // Unregistration waits for those, a grace period after it has changed the state.
        unsafe {
            match self.registration_state() {
                bindings::NETREG_UNINITIALIZED | bindings::NETREG_REGISTERED => match up {
                    true => bindings::netif_carrier_on(self.as_raw()),
                    false => bindings::netif_carrier_off(self.as_raw()),
                },
                _ => {}
            }
        }
    }

    /// Whether the link was last said to be up.
    pub fn has_carrier(&self) -> bool {
        // SAFETY: The device is valid.
        unsafe { bindings::netif_carrier_ok(self.as_raw()) }
    }

    /// Says how many queues are in use. After an error, both counts are as they were.
    pub fn set_queue_counts(&self, _rtnl: &Rtnl, rx: u16, tx: u16) -> Result {
        // SAFETY: The device is valid, the RTNL is held, and the callee checks the counts.
        to_result(unsafe {
            bindings::netif_set_real_num_queues(self.as_raw(), tx.into(), rx.into())
        })
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: By the invariant it is allocated, and not registered.
        unsafe { bindings::free_netdev(self.as_raw()) }
    }
}
