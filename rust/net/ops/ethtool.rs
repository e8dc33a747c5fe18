// SPDX-License-Identifier: GPL-2.0

//! `struct ethtool_ops`.

use super::context::{
    driver,
    locked,
    optional,
    try_locked, //
};
use crate::{
    bindings::{
        self,
        net_device,
        netlink_ext_ack, //
    },
    device::Device,
    ethtool::{
        write_string,
        Coalescing,
        FlowRule,
        HashFunction,
        LinkModes,
        LinkSettings,
        Moderation,
        Operations,
        Pause,
        PerDirection,
        RateScale,
        Report,
        Rss,
        RssChange, //
    },
    extack::Extack,
    rtnl::Rtnl, //
};
use core::{
    marker::PhantomData,
    mem,
    slice, //
};
use kernel::prelude::*;

/// The speed of a link that has none.
const UNKNOWN_SPEED: u32 = u32::MAX;

/// Views an array that C may have left out.
///
/// # Safety
///
/// `start` is null, or points to `length` initialised values that are the caller's for `'a`.
unsafe fn array<'a, E>(start: *mut E, length: usize) -> Option<&'a mut [E]> {
    // SAFETY: By the safety requirements.
    (!start.is_null()).then(|| unsafe { slice::from_raw_parts_mut(start, length) })
}

/// Each function is only called by the networking core, as the callback that [`Self::TABLE`] makes
/// it, for the device of a `Registration<T>`. So what its other arguments point to is initialised
/// and its own, and unless it is `get_drvinfo` or `get_ts_info` it has the RTNL. That is what their
/// safety requirements refer to.
pub(crate) struct Callbacks<T>(PhantomData<T>);

impl<T: Operations> Callbacks<T> {
    pub(crate) const TABLE: &'static bindings::ethtool_ops = &bindings::ethtool_ops {
        supported_coalesce_params: bindings::COALESCE_FIXED | bindings::COALESCE_BY_RATE,
        get_link: Some(bindings::ethtool_op_get_link),
        get_drvinfo: Some(Self::get_drvinfo),
        get_sset_count: Some(Self::get_sset_count),
        get_strings: Some(Self::get_strings),
        get_ethtool_stats: optional!(T::HAS_STATISTICS, Self::get_ethtool_stats),
        self_test: optional!(T::HAS_SELF_TEST, Self::self_test),
        get_link_ksettings: optional!(T::HAS_LINK_SETTINGS, Self::get_link_ksettings),
        set_link_ksettings: optional!(T::HAS_SET_LINK_SETTINGS, Self::set_link_ksettings),
        get_ringparam: optional!(T::HAS_RING_SIZES, Self::get_ringparam),
        set_ringparam: optional!(T::HAS_SET_RING_SIZES, Self::set_ringparam),
        get_channels: optional!(T::HAS_QUEUE_COUNTS, Self::get_channels),
        set_channels: optional!(T::HAS_SET_QUEUE_COUNTS, Self::set_channels),
        get_rx_ring_count: optional!(T::HAS_QUEUE_COUNTS, Self::get_rx_ring_count),
        get_coalesce: optional!(T::HAS_COALESCING, Self::get_coalesce),
        set_coalesce: optional!(T::HAS_SET_COALESCING, Self::set_coalesce),
        get_pauseparam: optional!(T::HAS_PAUSE, Self::get_pauseparam),
        set_pauseparam: optional!(T::HAS_SET_PAUSE, Self::set_pauseparam),
        get_pause_stats: optional!(T::HAS_PAUSE_FRAMES, Self::get_pause_stats),
        get_rxfh_key_size: optional!(T::HAS_RSS, Self::get_rxfh_key_size),
        get_rxfh_indir_size: optional!(T::HAS_RSS_TABLE_SIZE, Self::get_rxfh_indir_size),
        get_rxfh: optional!(T::HAS_RSS, Self::get_rxfh),
        set_rxfh: optional!(T::HAS_SET_RSS, Self::set_rxfh),
        get_rxfh_fields: optional!(T::HAS_HASHED_FIELDS, Self::get_rxfh_fields),
        get_rxnfc: optional!(T::HAS_FLOW_RULE, Self::get_rxnfc),
        set_rxnfc: optional!(T::HAS_SET_FLOW_RULE, Self::set_rxnfc),
        get_ts_info: Some(Self::get_ts_info),
        get_module_info: optional!(T::HAS_MODULE_KIND, Self::get_module_info),
        get_module_eeprom: optional!(T::HAS_READ_MODULE, Self::get_module_eeprom),
        // SAFETY: The other fields are integers, and pointers that may be null.
        ..unsafe { mem::zeroed() }
    };

    /// Runs the driver's list of statistics, and returns its length.
    fn report(driver: &T, rtnl: &Rtnl, names: &mut [[u8; 32]], values: &mut [u64]) -> usize {
        let mut report = Report {
            names,
            values,
            count: 0,
        };
        if T::HAS_STATISTICS {
            driver.statistics(rtnl, &mut report);
        }
        report.count
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn get_drvinfo(dev: *mut net_device, info: *mut bindings::ethtool_drvinfo) {
        // SAFETY: By the safety requirements. A `Device` has a parent, which outlasts it. The
        // name of this module is a C string that never changes.
        unsafe {
            let info = &mut *info;
            let module = (&raw const kernel::bindings::__this_module.name).cast();
            write_string(&mut info.driver, fmt!("{}", CStr::from_char_ptr(module)));
            let parent: *const kernel::bindings::device = (&raw const (*dev).dev).cast();
            let parent =
                kernel::device::Device::<kernel::device::Normal>::from_raw((*parent).parent);
            write_string(&mut info.bus_info, fmt!("{}", parent.name()));
            if T::HAS_FIRMWARE_VERSION {
                if let Ok(version) = driver::<T>(dev).firmware_version() {
                    write_string(&mut info.fw_version, fmt!("{}", &*version));
                }
            }
        }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn get_sset_count(dev: *mut net_device, set: c_int) -> c_int {
        // SAFETY: By the safety requirements.
        unsafe {
            let private = Device::private(dev);
            let length = match set.unsigned_abs() {
                bindings::ethtool_stringset_ETH_SS_STATS if T::HAS_STATISTICS => {
                    let count = locked(dev, |it, rtnl| Self::report(it, rtnl, &mut [], &mut []));
                    (*private).statistics = count;
                    count
                }
                bindings::ethtool_stringset_ETH_SS_TEST if T::HAS_TESTS => {
                    (*private).tests = driver::<T>(dev).tests();
                    let tests = (*private).tests;
                    tests.len()
                }
                _ => return EOPNOTSUPP.to_errno(),
            };
            length.try_into().unwrap_or(EOPNOTSUPP.to_errno())
        }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn get_strings(dev: *mut net_device, set: u32, names: *mut u8) {
        // SAFETY: By the safety requirements. The core has just asked for the set's length, under
        // the same hold of the RTNL, and has zeroed that many names.
        unsafe {
            let tests = (*Device::private(dev)).tests;
            let length = match set {
                bindings::ethtool_stringset_ETH_SS_STATS => (*Device::private(dev)).statistics,
                bindings::ethtool_stringset_ETH_SS_TEST => tests.len(),
                _ => return,
            };
            let names = array(names.cast::<[u8; 32]>(), length).unwrap_or_default();
            if set == bindings::ethtool_stringset_ETH_SS_STATS {
                locked(dev, |it, rtnl| Self::report(it, rtnl, names, &mut []));
            } else {
                for (place, name) in names.iter_mut().zip(tests) {
                    write_string(place, fmt!("{}", name));
                }
            }
        }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn get_ethtool_stats(
        dev: *mut net_device,
        _stats: *mut bindings::ethtool_stats,
        values: *mut u64,
    ) {
        // SAFETY: As in `get_strings`.
        unsafe {
            let values = array(values, (*Device::private(dev)).statistics).unwrap_or_default();
            locked(dev, |it, rtnl| Self::report(it, rtnl, &mut [], values));
        }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn self_test(
        dev: *mut net_device,
        test: *mut bindings::ethtool_test,
        results: *mut u64,
    ) {
        // SAFETY: By the safety requirements. There is a zeroed result for each test that the core
        // has just been told of.
        unsafe {
            let tests = (*Device::private(dev)).tests;
            let results = array(results, tests.len()).unwrap_or_default();
            for (index, result) in results.iter_mut().enumerate() {
                let failed = locked(dev, |it: &T, rtnl| it.self_test(rtnl, index)).is_err();
                *result = failed.into();
                if failed {
                    (*test).flags |= bindings::ethtool_test_flags_ETH_TEST_FL_FAILED;
                }
            }
        }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn get_link_ksettings(
        dev: *mut net_device,
        out: *mut bindings::ethtool_link_ksettings,
    ) -> c_int {
        // SAFETY: By the safety requirements.
        unsafe {
            let (base, modes) = (&mut (*out).base, &mut (*out).link_modes);
            try_locked(dev, |driver: &T, rtnl| {
                let link = driver.link_settings(rtnl)?;
                base.speed = link.speed.unwrap_or(UNKNOWN_SPEED);
                base.duplex = link
                    .speed
                    .map_or(bindings::DUPLEX_UNKNOWN, |_| bindings::DUPLEX_FULL)
                    .try_into()?;
                (base.port, base.autoneg) = (link.connector as u8, link.autoneg.into());
                modes.supported[0] = u64::from(link.supported).try_into()?;
                modes.advertising[0] = u64::from(link.advertised).try_into()?;
                modes.lp_advertising[0] = u64::from(link.partner).try_into()?;
                Ok(())
            })
        }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn set_link_ksettings(
        dev: *mut net_device,
        wanted: *const bindings::ethtool_link_ksettings,
    ) -> c_int {
        // SAFETY: By the safety requirements.
        unsafe {
            let (base, modes) = (&(*wanted).base, &(*wanted).link_modes);
            if u32::from(base.duplex) == bindings::DUPLEX_HALF {
                return EINVAL.to_errno();
            }
            let wanted = LinkSettings {
                speed: Some(base.speed).filter(|&speed| speed != UNKNOWN_SPEED && speed != 0),
                autoneg: base.autoneg != 0,
                advertised: LinkModes::from_raw(modes.advertising[0] as u64),
                ..LinkSettings::default()
            };
            try_locked(dev, |it: &T, rtnl| it.set_link_settings(rtnl, &wanted))
        }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn get_ringparam(
        dev: *mut net_device,
        out: *mut bindings::ethtool_ringparam,
        _kernel: *mut bindings::kernel_ethtool_ringparam,
        _extack: *mut netlink_ext_ack,
    ) {
        // SAFETY: By the safety requirements.
        unsafe {
            let ([now, most], out) = (locked(dev, T::ring_sizes), &mut *out);
            (out.rx_pending, out.tx_pending) = (now.rx, now.tx);
            (out.rx_max_pending, out.tx_max_pending) = (most.rx, most.tx);
        }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn set_ringparam(
        dev: *mut net_device,
        wanted: *mut bindings::ethtool_ringparam,
        _kernel: *mut bindings::kernel_ethtool_ringparam,
        _extack: *mut netlink_ext_ack,
    ) -> c_int {
        // SAFETY: By the safety requirements.
        unsafe {
            let (rx, tx) = ((*wanted).rx_pending, (*wanted).tx_pending);
            try_locked(dev, |it: &T, rtnl| {
                it.set_ring_sizes(rtnl, PerDirection { rx, tx })
            })
        }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn get_channels(dev: *mut net_device, out: *mut bindings::ethtool_channels) {
        // SAFETY: By the safety requirements.
        unsafe {
            let ([now, most], out) = (locked(dev, T::queue_counts), &mut *out);
            (out.rx_count, out.tx_count) = (now.rx, now.tx);
            (out.max_rx, out.max_tx) = (most.rx, most.tx);
        }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn set_channels(
        dev: *mut net_device,
        wanted: *mut bindings::ethtool_channels,
    ) -> c_int {
        // SAFETY: By the safety requirements.
        unsafe {
            let (rx, tx) = ((*wanted).rx_count, (*wanted).tx_count);
            try_locked(dev, |it: &T, rtnl| {
                it.set_queue_counts(rtnl, PerDirection { rx, tx })
            })
        }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn get_rx_ring_count(dev: *mut net_device) -> u32 {
        // SAFETY: By the safety requirements.
        unsafe { locked(dev, T::queue_counts)[0].rx }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn get_coalesce(
        dev: *mut net_device,
        out: *mut bindings::ethtool_coalesce,
        _kernel: *mut bindings::kernel_ethtool_coalesce,
        _extack: *mut netlink_ext_ack,
    ) -> c_int {
        // SAFETY: By the safety requirements.
        unsafe {
            let (now, out) = (locked(dev, T::coalescing), &mut *out);
            (out.rx_coalesce_usecs, out.rx_max_coalesced_frames) = (now.rx.usecs, now.rx.frames);
            (out.tx_coalesce_usecs, out.tx_max_coalesced_frames) = (now.tx.usecs, now.tx.frames);
            (out.pkt_rate_low, out.rx_coalesce_usecs_low) = (now.low.rate, now.low.usecs);
            (out.pkt_rate_high, out.rx_coalesce_usecs_high) = (now.high.rate, now.high.usecs);
            out.use_adaptive_rx_coalesce = now.adaptive_rx.into();
            out.rate_sample_interval = now.sample_interval;
            0
        }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn set_coalesce(
        dev: *mut net_device,
        raw: *mut bindings::ethtool_coalesce,
        _kernel: *mut bindings::kernel_ethtool_coalesce,
        _extack: *mut netlink_ext_ack,
    ) -> c_int {
        // SAFETY: By the safety requirements.
        unsafe {
            let raw = &*raw;
            let moderation = |usecs, frames| Moderation { usecs, frames };
            let scale = |rate, usecs| RateScale { rate, usecs };
            let wanted = Coalescing {
                rx: moderation(raw.rx_coalesce_usecs, raw.rx_max_coalesced_frames),
                tx: moderation(raw.tx_coalesce_usecs, raw.tx_max_coalesced_frames),
                adaptive_rx: raw.use_adaptive_rx_coalesce != 0,
                low: scale(raw.pkt_rate_low, raw.rx_coalesce_usecs_low),
                high: scale(raw.pkt_rate_high, raw.rx_coalesce_usecs_high),
                sample_interval: raw.rate_sample_interval,
            };
            try_locked(dev, |it: &T, rtnl| it.set_coalescing(rtnl, wanted))
        }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn get_pauseparam(
        dev: *mut net_device,
        out: *mut bindings::ethtool_pauseparam,
    ) {
        // SAFETY: By the safety requirements.
        unsafe {
            let now = locked(dev, T::pause);
            ((*out).rx_pause, (*out).tx_pause) = (now.rx.into(), now.tx.into());
        }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn set_pauseparam(
        dev: *mut net_device,
        raw: *mut bindings::ethtool_pauseparam,
    ) -> c_int {
        // SAFETY: By the safety requirements.
        unsafe {
            if (*raw).autoneg != 0 {
                return EINVAL.to_errno();
            }
            let (rx, tx) = ((*raw).rx_pause != 0, (*raw).tx_pause != 0);
            try_locked(dev, |it: &T, rtnl| it.set_pause(rtnl, Pause { rx, tx }))
        }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn get_pause_stats(
        dev: *mut net_device,
        out: *mut bindings::ethtool_pause_stats,
    ) {
        // SAFETY: By the safety requirements. Both members of the union are the same integers.
        unsafe {
            if let Some(frames) = locked(dev, T::pause_frames) {
                let out = &mut (*out).__bindgen_anon_1.stats;
                (out.rx_pause_frames, out.tx_pause_frames) = (frames.rx, frames.tx);
            }
        }
    }

    extern "C" fn get_rxfh_key_size(_dev: *mut net_device) -> u32 {
        T::RSS_KEY_SIZE
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn get_rxfh_indir_size(dev: *mut net_device) -> u32 {
        // SAFETY: By the safety requirements.
        unsafe {
            let size = locked(dev, T::rss_table_size);
            (*Device::private(dev)).rss_table = size as usize;
            size
        }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn get_rxfh(
        dev: *mut net_device,
        raw: *mut bindings::ethtool_rxfh_param,
    ) -> c_int {
        // SAFETY: By the safety requirements. The request gives the key's length, but not always
        // the table's, for which the core has just asked under the same hold of the RTNL.
        unsafe {
            let raw = &mut *raw;
            let report = Rss {
                table: array(raw.indir, (*Device::private(dev)).rss_table).unwrap_or_default(),
                key: array(raw.key, raw.key_size as usize).unwrap_or_default(),
            };
            raw.hfunc = locked(dev, |it: &T, rtnl| it.rss(rtnl, report)) as u8;
            0
        }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn set_rxfh(
        dev: *mut net_device,
        raw: *mut bindings::ethtool_rxfh_param,
        extack: *mut netlink_ext_ack,
    ) -> c_int {
        // SAFETY: By the safety requirements. The request gives the lengths of its arrays.
        unsafe {
            let (raw, extack) = (&*raw, Extack::from_raw(extack));
            let known = [HashFunction::Toeplitz, HashFunction::Xor];
            let change = RssChange {
                table: array(raw.indir, raw.indir_size as usize).map(|table| &*table),
                key: array(raw.key, raw.key_size as usize).map(|key| &*key),
                function: known.into_iter().find(|&known| known as u8 == raw.hfunc),
            };
            if raw.hfunc != 0 && change.function.is_none() {
                return EOPNOTSUPP.to_errno();
            }
            try_locked(dev, |it: &T, rtnl| it.set_rss(rtnl, change, extack))
        }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn get_rxfh_fields(
        dev: *mut net_device,
        raw: *mut bindings::ethtool_rxfh_fields,
    ) -> c_int {
        // SAFETY: By the safety requirements.
        unsafe {
            let hashed = locked(dev, T::hashed_fields);
            let has_ports = match (*raw).flow_type {
                bindings::TCP_V4_FLOW | bindings::TCP_V6_FLOW => hashed.tcp_ports,
                bindings::UDP_V4_FLOW | bindings::UDP_V6_FLOW => hashed.udp_ports,
                bindings::ETHER_FLOW => return EINVAL.to_errno(),
                _ => false,
            };
            let ports = bindings::RXH_L4_B_0_1 | bindings::RXH_L4_B_2_3;
            (*raw).data =
                bindings::RXH_IP_SRC | bindings::RXH_IP_DST | if has_ports { ports } else { 0 };
            0
        }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn get_rxnfc(
        dev: *mut net_device,
        raw: *mut bindings::ethtool_rxnfc,
        locations: *mut u32,
    ) -> c_int {
        // SAFETY: By the safety requirements. A request for all rules says how many zeroed
        // locations it has.
        unsafe {
            let raw = &mut *raw;
            try_locked(dev, |driver: &T, rtnl| {
                let capacity = driver.flow_rule_capacity(rtnl)?;
                let used =
                    (0..capacity).filter(|&location| driver.flow_rule(rtnl, location).is_some());
                let mut count = 0;
                match raw.cmd {
                    bindings::ETHTOOL_GRXCLSRULE => {
                        raw.fs = driver.flow_rule(rtnl, raw.fs.location).ok_or(ENOENT)?.raw;
                        return Ok(());
                    }
                    bindings::ETHTOOL_GRXCLSRLCNT => count = used.count(),
                    bindings::ETHTOOL_GRXCLSRLALL => {
                        let room = array(locations, raw.__bindgen_anon_1.rule_cnt as usize)
                            .unwrap_or_default();
                        for location in used {
                            *room.get_mut(count).ok_or(EMSGSIZE)? = location;
                            count += 1;
                        }
                    }
                    _ => return Err(EOPNOTSUPP),
                }
                (raw.__bindgen_anon_1.rule_cnt, raw.data) = (count.try_into()?, capacity.into());
                Ok(())
            })
        }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn set_rxnfc(
        dev: *mut net_device,
        raw: *mut bindings::ethtool_rxnfc,
    ) -> c_int {
        // SAFETY: By the safety requirements.
        unsafe {
            let raw = &*raw;
            try_locked(dev, |driver: &T, rtnl| {
                let rule = match raw.cmd {
                    bindings::ETHTOOL_SRXCLSRLINS => Some(FlowRule::from_raw(&raw.fs)?),
                    bindings::ETHTOOL_SRXCLSRLDEL => None,
                    _ => return Err(EOPNOTSUPP),
                };
                if raw.fs.location >= driver.flow_rule_capacity(rtnl)? {
                    return Err(EINVAL);
                }
                driver.set_flow_rule(rtnl, raw.fs.location, rule)
            })
        }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn get_ts_info(
        dev: *mut net_device,
        out: *mut bindings::kernel_ethtool_ts_info,
    ) -> c_int {
        // SAFETY: By the safety requirements.
        unsafe {
            let out = &mut *out;
            out.so_timestamping = bindings::SOF_TIMESTAMPING_TX_SOFTWARE;
            let index = if T::HAS_CLOCK_INDEX {
                driver::<T>(dev).clock_index()
            } else {
                None
            };
            if let Some(Ok(index)) = index.map(c_int::try_from) {
                out.phc_index = index;
                out.so_timestamping |= bindings::SOF_TIMESTAMPING_TX_HARDWARE
                    | bindings::SOF_TIMESTAMPING_RX_HARDWARE
                    | bindings::SOF_TIMESTAMPING_RAW_HARDWARE;
                out.tx_types = 1 << bindings::hwtstamp_tx_types_HWTSTAMP_TX_OFF
                    | 1 << bindings::hwtstamp_tx_types_HWTSTAMP_TX_ON;
                out.rx_filters = 1 << bindings::hwtstamp_rx_filters_HWTSTAMP_FILTER_NONE
                    | 1 << bindings::hwtstamp_rx_filters_HWTSTAMP_FILTER_ALL;
            }
            0
        }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn get_module_info(
        dev: *mut net_device,
        out: *mut bindings::ethtool_modinfo,
    ) -> c_int {
        // SAFETY: By the safety requirements.
        unsafe {
            try_locked(dev, |driver: &T, rtnl| {
                ((*out).type_, (*out).eeprom_len) = driver.module_kind(rtnl)?.to_raw();
                Ok(())
            })
        }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn get_module_eeprom(
        dev: *mut net_device,
        range: *mut bindings::ethtool_eeprom,
        data: *mut u8,
    ) -> c_int {
        // SAFETY: By the safety requirements. `data` has room for the range, but may not be
        // initialised.
        unsafe {
            let (offset, length) = ((*range).offset, (*range).len as usize);
            data.write_bytes(0, length);
            let data = array(data, length).unwrap_or_default();
            try_locked(dev, |it: &T, rtnl| it.read_module(rtnl, offset, data))
        }
    }
}
