// SPDX-License-Identifier: GPL-2.0

//! The callbacks that address a port.

use super::prelude::*;
use crate::{
    mad::{
        Grh,
        Mad,
        MadRequest,
        MadSource, //
    },
    port::{
        immutable,
        is_roce,
        validate,
        PortChange,
        PortImmutable, //
    },
    roce::RoceGid, //
};

/// Borrows a device's provider, and checks a port number.
///
/// # Safety
///
/// `device` heads an `Object` of `T` that is initialised for `'a`.
pub(super) unsafe fn resolve<'a, T: Provider>(
    device: *mut bindings::ib_device,
    port: u32,
) -> Result<(&'a T, u8)> {
    // SAFETY: By the safety requirements.
    unsafe { Ok((object::provider(device), validate(device, port)?)) }
}

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn get_port_immutable<T: Provider>(
    device: *mut bindings::ib_device,
    port: u32,
    out: *mut bindings::ib_port_immutable,
) -> c_int {
    errno(|| {
        // SAFETY: The device is initialised.
        let (provider, port) = unsafe { resolve::<T>(device, port) }?;
        let immutable = match provider.port_immutable(port)? {
            PortImmutable::InfiniBand { gids, pkeys } => bindings::ib_port_immutable {
                pkey_tbl_len: pkeys.into(),
                gid_tbl_len: gids.into(),
                core_cap_flags: bindings::RDMA_CORE_PORT_IBA_IB,
                max_mad_size: bindings::IB_MGMT_MAD_SIZE,
            },
            PortImmutable::Roce { gids, v2 } => bindings::ib_port_immutable {
                pkey_tbl_len: 1,
                gid_tbl_len: gids.into(),
                core_cap_flags: bindings::RDMA_CORE_PORT_IBA_ROCE
                    | if v2 {
                        bindings::RDMA_CORE_PORT_IBA_ROCE_UDP_ENCAP
                    } else {
                        0
                    },
                max_mad_size: bindings::IB_MGMT_MAD_SIZE,
            },
            PortImmutable::Unused => bindings::ib_port_immutable {
                pkey_tbl_len: 1,
                gid_tbl_len: 1,
                ..Default::default()
            },
        };
        // SAFETY: `out` is the output.
        unsafe { out.write(immutable) };
        Ok(())
    })
}

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn get_link_layer<T: Provider>(
    device: *mut bindings::ib_device,
    port: u32,
) -> bindings::rdma_link_layer {
    // SAFETY: The device is initialised.
    match unsafe { resolve::<T>(device, port) } {
        Ok((provider, port)) => bindings::rdma_link_layer(provider.link_layer(port) as u32),
        Err(_) => bindings::rdma_link_layer::IB_LINK_LAYER_UNSPECIFIED,
    }
}

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn query_port<T: Provider>(
    device: *mut bindings::ib_device,
    port: u32,
    out: *mut bindings::ib_port_attr,
) -> c_int {
    errno(|| {
        // SAFETY: The device is initialised, and its ports are set up before any is queried.
        let ((provider, port), immutable) =
            unsafe { (resolve::<T>(device, port)?, immutable(device, port)?) };
        let attr = provider.query_port(port)?;
        let mut raw = bindings::ib_port_attr {
            state: attr.state as u32,
            max_mtu: attr.max_mtu as u32,
            active_mtu: attr.active_mtu as u32,
            // `ib_core` fills a table of the immutable length with this many entries, so the
            // provider has no say in them here.
            gid_tbl_len: immutable.gid_tbl_len,
            pkey_tbl_len: immutable.pkey_tbl_len.try_into()?,
            port_cap_flags: attr.cap_mask,
            port_cap_flags2: attr.cap_mask2,
            max_msg_sz: attr.max_msg_size,
            bad_pkey_cntr: attr.pkey_violations.into(),
            qkey_viol_cntr: attr.qkey_violations.into(),
            lid: attr.lid.into(),
            sm_lid: attr.sm_lid.into(),
            ..Default::default()
        };
        copy_fields!(attr => raw:
            phys_state, lmc, sm_sl, max_vl_num, subnet_timeout, init_type_reply, active_width,
            active_speed,
        );
        // SAFETY: The device has its ports, and `out` is the output.
        unsafe {
            if is_roce(device, port.into()) {
                bindings::ib_query_interface(device, port.into(), &raw mut raw);
            }
            out.write(raw);
        }
        Ok(())
    })
}

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn add_gid<T: Provider>(
    attr: *const bindings::ib_gid_attr,
    _context: *mut *mut c_void,
) -> c_int {
    errno(|| {
        // SAFETY: The entry is valid, and is for a RoCE port of an initialised device.
        let ((provider, port), entry) = unsafe {
            (
                resolve::<T>((*attr).device, (*attr).port_num)?,
                RoceGid::from_raw(attr)?,
            )
        };
        provider.add_gid(port, &entry)
    })
}

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn del_gid<T: Provider>(
    attr: *const bindings::ib_gid_attr,
    _context: *mut *mut c_void,
) -> c_int {
    errno(|| {
        // SAFETY: The entry is valid, and its device is initialised until unregistration has
        // emptied the table.
        let ((provider, port), index) = unsafe {
            (
                resolve::<T>((*attr).device, (*attr).port_num)?,
                (*attr).index,
            )
        };
        provider.del_gid(port, index);
        Ok(())
    })
}

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn modify_port<T: Provider>(
    device: *mut bindings::ib_device,
    port: u32,
    mask: c_int,
    attr: *mut bindings::ib_port_modify,
) -> c_int {
    errno(|| {
        let has = |flag: u32| mask as u32 & flag != 0;
        if has(bindings::IB_PORT_OPA_MASK_CHG) {
            return Err(EOPNOTSUPP);
        }
        // SAFETY: The device is initialised, as are both masks and any field that `mask` names.
        let ((provider, port), change) = unsafe {
            let change = PortChange {
                set_caps: (*attr).set_port_cap_mask,
                clear_caps: (*attr).clr_port_cap_mask,
                reset_qkey_violations: has(bindings::IB_PORT_RESET_QKEY_CNTR),
                shutdown: has(bindings::IB_PORT_SHUTDOWN),
                init_type: has(bindings::IB_PORT_INIT_TYPE).then(|| (*attr).init_type),
            };
            (resolve::<T>(device, port)?, change)
        };
        provider.modify_port(port, &change)
    })
}

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn query_gid<T: Provider>(
    device: *mut bindings::ib_device,
    port: u32,
    index: c_int,
    out: *mut bindings::ib_gid,
) -> c_int {
    errno(|| {
        // SAFETY: The device is initialised, and its ports are set up before any is queried.
        let ((provider, port), immutable) =
            unsafe { (resolve::<T>(device, port)?, immutable(device, port)?) };
        if index >= immutable.gid_tbl_len {
            return Err(EINVAL);
        }
        let raw = provider.query_gid(port, index.try_into()?)?;
        // SAFETY: `out` is the output.
        unsafe { out.write(bindings::ib_gid { raw }) };
        Ok(())
    })
}

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn query_pkey<T: Provider>(
    device: *mut bindings::ib_device,
    port: u32,
    index: u16,
    out: *mut u16,
) -> c_int {
    errno(|| {
        // SAFETY: The device is initialised, and its ports are set up before any is queried.
        let ((provider, port), immutable) =
            unsafe { (resolve::<T>(device, port)?, immutable(device, port)?) };
        if c_int::from(index) >= immutable.pkey_tbl_len {
            return Err(EINVAL);
        }
        let pkey = provider.query_pkey(port, index)?;
        // SAFETY: `out` is the output.
        unsafe { out.write(pkey) };
        Ok(())
    })
}

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn process_mad<T: Provider>(
    device: *mut bindings::ib_device,
    flags: c_int,
    port: u32,
    wc: *const bindings::ib_wc,
    grh: *const bindings::ib_grh,
    mad: *const bindings::ib_mad,
    reply: *mut bindings::ib_mad,
    _reply_size: *mut usize,
    _reply_pkey_index: *mut u16,
) -> c_int {
    let body = || {
        // SAFETY: The device is initialised. `wc` is null or a whole completion of a live MAD QP,
        // and `grh` is null or a header, which was received if the completion says so. No port has
        // a MAD size but 256, and `ib_core` zeroes the reply, which is a separate buffer.
        let (provider, request, reply) = unsafe {
            let (provider, port) = resolve::<T>(device, port)?;
            // After a failure `ib_mad` still passes a MAD to its consumer, but answers none itself.
            if wc
                .as_ref()
                .is_some_and(|wc| !Common::of(device).replies.admits(wc))
            {
                return Err(ENODEV);
            }
            let source = wc.as_ref().map(|wc| MadSource {
                qp_num: (*wc.qp).qp_num,
                src_qp: wc.src_qp,
                // CAST: Only OPA has longer LIDs.
                slid: wc.slid as u16,
                sl: wc.sl,
                dlid_path_bits: wc.dlid_path_bits,
                pkey_index: wc.pkey_index,
                grh: match wc.wc_flags as u32 & bindings::IB_WC_GRH {
                    0 => None,
                    _ => grh.cast::<Grh>().as_ref(),
                },
            });
            let request = MadRequest {
                port,
                mad: &*mad.cast(),
                source,
                ignore_mkey: flags as u32 & bindings::IB_MAD_IGNORE_MKEY != 0,
                ignore_bkey: flags as u32 & bindings::IB_MAD_IGNORE_BKEY != 0,
                traps: &Common::of(device).traps,
            };
            (provider, request, &mut *reply.cast::<Mad>())
        };
        provider.process_mad(&request, reply)
    };
    body().map_or(bindings::IB_MAD_RESULT_FAILURE, |outcome| outcome as u32) as c_int
}
