// SPDX-License-Identifier: GPL-2.0

//! `struct net_device_ops`.

use super::context::{
    driver,
    locked,
    optional,
    try_locked, //
};
use crate::{
    address::{
        Addresses,
        MacAddress,
        RxMode, //
    },
    bindings::{
        self,
        net_device, //
    },
    device::Device,
    driver::{
        Driver,
        Timestamping, //
    },
    extack::Extack,
    features::Features,
    hint::cold_path,
    skb::VlanProtocol,
    tx,
    xdp::Program, //
};
use core::{
    marker::PhantomData,
    mem,
    slice, //
};
use kernel::prelude::*;

/// Each function is only called by the networking core, as the callback that [`Self::TABLE`] makes
/// it, for the device of a `Registration<T>`. That is what their safety requirements refer to.
pub(crate) struct Callbacks<T>(PhantomData<T>);

impl<T: Driver> Callbacks<T> {
    pub(crate) const TABLE: &'static bindings::net_device_ops = &bindings::net_device_ops {
        ndo_open: Some(Self::open),
        ndo_stop: Some(Self::stop),
        ndo_start_xmit: Some(Self::start_xmit),
        ndo_get_stats64: Some(Self::get_stats64),
        ndo_validate_addr: Some(bindings::eth_validate_addr),
        ndo_get_phys_port_id: optional!(T::HAS_PORT_ID, Self::get_phys_port_id),
        ndo_tx_timeout: optional!(T::HAS_TX_TIMEOUT, Self::tx_timeout),
        ndo_change_mtu: optional!(T::HAS_SET_MTU, Self::change_mtu),
        ndo_set_mac_address: optional!(T::HAS_SET_ADDRESS, Self::set_mac_address),
        ndo_set_rx_mode_async: optional!(T::HAS_SET_RX_MODE, Self::set_rx_mode),
        ndo_vlan_rx_add_vid: optional!(T::HAS_SET_VLAN, Self::set_vlan::<true>),
        ndo_vlan_rx_kill_vid: optional!(T::HAS_SET_VLAN, Self::set_vlan::<false>),
        ndo_set_features: optional!(T::HAS_SET_FEATURES, Self::set_features),
        ndo_bpf: optional!(T::HAS_SET_PROGRAM, Self::bpf),
        ndo_hwtstamp_get: optional!(T::HAS_TIMESTAMPING, Self::hwtstamp_get),
        ndo_hwtstamp_set: optional!(T::HAS_SET_TIMESTAMPING, Self::hwtstamp_set),
        // SAFETY: The other fields are pointers that may be null.
        ..unsafe { mem::zeroed() }
    };

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn open(dev: *mut net_device) -> c_int {
        // SAFETY: This callback has the RTNL.
        unsafe { try_locked(dev, T::open) }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn stop(dev: *mut net_device) -> c_int {
        // SAFETY: This callback has the RTNL.
        unsafe { locked(dev, T::stop) };
        0
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn start_xmit(
        skb: *mut bindings::sk_buff,
        dev: *mut net_device,
    ) -> bindings::netdev_tx_t {
        // SAFETY: The registration has stored its interface's table. The core holds the transmit
        // lock of the queue that the packet names, and hands the packet over.
        unsafe {
            let (start, count) = (*Device::private(dev)).tx_queues;
            let queues = slice::from_raw_parts(start.cast::<Pin<KBox<tx::Queue<T::Tx>>>>(), count);
            let Some(queue) = queues.get(usize::from((*skb).queue_mapping)) else {
                cold_path();
                bindings::dev_kfree_skb_any(skb);
                return bindings::netdev_tx::NETDEV_TX_OK;
            };
            queue.transmit(skb)
        }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn get_stats64(dev: *mut net_device, out: *mut bindings::rtnl_link_stats64) {
        // SAFETY: This is a callback, and `out` is ours to fill.
        let (stats, out) = unsafe { (driver::<T>(dev).stats(), &mut *out) };
        (out.rx_packets, out.rx_bytes) = (stats.rx.packets, stats.rx.bytes);
        (out.tx_packets, out.tx_bytes) = (stats.tx.packets, stats.tx.bytes);
        (out.rx_errors, out.tx_errors) = (stats.rx_errors, stats.tx_errors);
        (out.rx_dropped, out.tx_dropped) = (stats.rx_dropped, stats.tx_dropped);
        out.multicast = stats.multicast;
        out.rx_length_errors = stats.rx_length_errors;
        out.rx_crc_errors = stats.rx_crc_errors;
        out.rx_missed_errors = stats.rx_missed_errors;
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn get_phys_port_id(
        dev: *mut net_device,
        out: *mut bindings::netdev_phys_item_id,
    ) -> c_int {
        // SAFETY: This is a callback.
        let Some(id) = unsafe { driver::<T>(dev) }.port_id() else {
            return EOPNOTSUPP.to_errno();
        };
        // SAFETY: `out` is ours to fill, and has room for 32 bytes.
        unsafe {
            (&raw mut (*out).id)
                .cast::<[u8; 8]>()
                .write(id.to_be_bytes());
            (*out).id_len = 8;
        }
        0
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn tx_timeout(dev: *mut net_device, queue: c_uint) {
        // SAFETY: This is a callback.
        unsafe { driver::<T>(dev) }.tx_timeout(queue);
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn change_mtu(dev: *mut net_device, mtu: c_int) -> c_int {
        // SAFETY: This callback has the RTNL, and is the one to write the MTU.
        unsafe {
            try_locked(dev, |driver: &T, rtnl| {
                let mtu = mtu.try_into()?;
                driver.set_mtu(rtnl, mtu)?;
                (&raw mut (*dev).mtu).write_volatile(mtu);
                Ok(())
            })
        }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn set_mac_address(dev: *mut net_device, socket: *mut c_void) -> c_int {
        // SAFETY: This callback has the RTNL. It is given a socket address with as many bytes after
        // the family as the device's addresses have.
        unsafe {
            let address = MacAddress(*socket.byte_add(size_of::<u16>()).cast());
            try_locked(dev, |driver: &T, rtnl| {
                if !address.is_valid() {
                    return Err(EADDRNOTAVAIL);
                }
                driver.set_address(rtnl, address)?;
                bindings::dev_addr_mod(dev, 0, address.0.as_ptr().cast(), address.0.len());
                Ok(())
            })
        }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn set_rx_mode(
        dev: *mut net_device,
        unicast: *mut bindings::netdev_hw_addr_list,
        multicast: *mut bindings::netdev_hw_addr_list,
    ) -> c_int {
        // SAFETY: This callback has the RTNL, which guards the flags. The lists are its own copies.
        unsafe {
            let mode = RxMode {
                promiscuous: (*dev).flags & bindings::IFF_PROMISC != 0,
                all_multicast: (*dev).flags & bindings::IFF_ALLMULTI != 0,
                unicast: Addresses::from_raw(unicast),
                multicast: Addresses::from_raw(multicast),
            };
            try_locked(dev, |driver: &T, rtnl| driver.set_rx_mode(rtnl, mode))
        }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn set_vlan<const WANTED: bool>(
        dev: *mut net_device,
        protocol: u16,
        id: u16,
    ) -> c_int {
        let protocol = VlanProtocol::from_raw(protocol);
        // SAFETY: These callbacks have the RTNL.
        unsafe { try_locked(dev, |it: &T, rtnl| it.set_vlan(rtnl, protocol, id, WANTED)) }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn set_features(dev: *mut net_device, features: u64) -> c_int {
        let features = Features::from_raw(features);
        // SAFETY: This callback has the RTNL.
        unsafe { try_locked(dev, |driver: &T, rtnl| driver.set_features(rtnl, features)) }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn bpf(dev: *mut net_device, request: *mut bindings::netdev_bpf) -> c_int {
        // SAFETY: This callback has the RTNL for the one command that it takes, which selects the
        // member of the union. If it succeeds, it owns a reference to the program.
        unsafe {
            if (*request).command != bindings::XDP_SETUP_PROG {
                return EINVAL.to_errno();
            }
            let setup = (*request).__bindgen_anon_1.__bindgen_anon_1;
            let (program, extack) = (Program::get(setup.prog), Extack::from_raw(setup.extack));
            let status = try_locked(dev, |it: &T, rtnl| it.set_program(rtnl, program, extack));
            if status == 0 && !setup.prog.is_null() {
                bindings::bpf_prog_put(setup.prog);
            }
            status
        }
    }

    fn encode(timestamping: Timestamping, config: &mut bindings::kernel_hwtstamp_config) {
        // CAST: The constants are small.
        config.tx_type = match timestamping.tx {
            true => bindings::hwtstamp_tx_types_HWTSTAMP_TX_ON,
            false => bindings::hwtstamp_tx_types_HWTSTAMP_TX_OFF,
        } as c_int;
        config.rx_filter = match timestamping.rx {
            true => bindings::hwtstamp_rx_filters_HWTSTAMP_FILTER_ALL,
            false => bindings::hwtstamp_rx_filters_HWTSTAMP_FILTER_NONE,
        } as c_int;
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn hwtstamp_get(
        dev: *mut net_device,
        config: *mut bindings::kernel_hwtstamp_config,
    ) -> c_int {
        // SAFETY: This callback has the RTNL, and `config` is ours to fill.
        unsafe {
            try_locked(dev, |driver: &T, rtnl| {
                Self::encode(driver.timestamping(rtnl)?, &mut *config);
                Ok(())
            })
        }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn hwtstamp_set(
        dev: *mut net_device,
        config: *mut bindings::kernel_hwtstamp_config,
        _extack: *mut bindings::netlink_ext_ack,
    ) -> c_int {
        // SAFETY: `config` is ours to read and amend.
        let config = unsafe { &mut *config };
        let set = |driver: &T, rtnl: &_| {
            let wanted = Timestamping {
                // A device may stamp more packets than it was asked to.
                rx: config.rx_filter != 0,
                tx: match config.tx_type.try_into()? {
                    bindings::hwtstamp_tx_types_HWTSTAMP_TX_OFF => false,
                    bindings::hwtstamp_tx_types_HWTSTAMP_TX_ON => true,
                    _ => return Err(ERANGE),
                },
            };
            driver.set_timestamping(rtnl, wanted)?;
            Self::encode(wanted, config);
            Ok(())
        };
        // SAFETY: This callback has the RTNL.
        unsafe { try_locked(dev, set) }
    }
}
