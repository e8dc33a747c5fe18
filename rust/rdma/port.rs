// SPDX-License-Identifier: GPL-2.0

//! Ports and their attributes.

use crate::{
    bindings,
    macros::c_enum,
    object::{
        self,
        errno, //
    },
    Provider, //
};
use kernel::prelude::*;

/// A global identifier, in network byte order.
pub type Gid = [u8; 16];

pub(crate) fn gid_bytes(gid: bindings::ib_gid) -> Gid {
    // SAFETY: Each member of the union is 16 bytes of integers.
    unsafe { gid.raw }
}

c_enum! {
    /// What a port is cabled to.
    pub enum LinkLayer {
        /// An InfiniBand fabric.
        InfiniBand = IB_LINK_LAYER_INFINIBAND,
        /// An Ethernet network.
        Ethernet = IB_LINK_LAYER_ETHERNET,
    }
}

c_enum! {
    /// The logical state of a port, numbered as in the PortInfo attribute.
    #[derive(Default)]
    pub enum PortState {
        /// Not known.
        Nop = IB_PORT_NOP,
        /// There is no link.
        #[default]
        Down = IB_PORT_DOWN,
        /// The link carries only subnet management.
        Init = IB_PORT_INIT,
        /// The port is configured, and receives data.
        Armed = IB_PORT_ARMED,
        /// The port sends and receives data.
        Active = IB_PORT_ACTIVE,
        /// The port was active, and is recovering from an error.
        ActiveDefer = IB_PORT_ACTIVE_DEFER,
    }
}

c_enum! {
    /// The largest payload of a packet, numbered as in the PortInfo attribute.
    #[derive(Default, Ord, PartialOrd)]
    pub enum Mtu {
        /// 256 bytes.
        #[default]
        Bytes256 = IB_MTU_256,
        /// 512 bytes.
        Bytes512 = IB_MTU_512,
        /// 1024 bytes.
        Bytes1024 = IB_MTU_1024,
        /// 2048 bytes.
        Bytes2048 = IB_MTU_2048,
        /// 4096 bytes.
        Bytes4096 = IB_MTU_4096,
    }
}

/// What never changes about a port.
#[derive(Clone, Copy, Debug)]
pub enum PortImmutable {
    /// An InfiniBand port, with QP0, QP1 and tables of these lengths.
    InfiniBand {
        /// The length of the GID table.
        gids: u16,
        /// The length of the P_Key table.
        pkeys: u16,
    },
    /// A port that only keeps its number. No client uses it.
    ///
    /// Both of its tables have one entry, as libibumad gives up on a device with an empty table.
    Unused,
}

/// The state of a port. Values are coded as in the PortInfo attribute, except where noted.
#[derive(Clone, Copy, Debug, Default)]
pub struct PortAttr {
    /// The logical state.
    pub state: PortState,
    /// The physical state.
    pub phys_state: u8,
    /// The largest MTU that the port supports.
    pub max_mtu: Mtu,
    /// The MTU in use.
    pub active_mtu: Mtu,
    /// The capability mask.
    pub cap_mask: u32,
    /// The second capability mask.
    pub cap_mask2: u16,
    /// The longest message, in bytes.
    pub max_msg_size: u32,
    /// The number of P_Key violations.
    pub pkey_violations: u16,
    /// The number of Q_Key violations.
    pub qkey_violations: u16,
    /// The base LID.
    pub lid: u16,
    /// The number of path bits in a LID.
    pub lmc: u8,
    /// The subnet manager's LID.
    pub sm_lid: u16,
    /// The service level on which to reach the subnet manager.
    pub sm_sl: u8,
    /// The virtual lanes that the port supports.
    pub max_vl_num: u8,
    /// The subnet's propagation delay.
    pub subnet_timeout: u8,
    /// The kind of initialisation that the subnet manager performed.
    pub init_type_reply: u8,
    /// The link's width.
    pub active_width: u8,
    /// The speed of a lane: 1, 2 and 4 for SDR to QDR, then 8 for FDR10, 16 for FDR, 32 for EDR.
    pub active_speed: u16,
}

/// The attributes of a port to change.
#[derive(Clone, Copy, Debug)]
pub struct PortChange {
    /// The bits to set in the capability mask.
    pub set_caps: u32,
    /// The bits to clear in the capability mask.
    pub clear_caps: u32,
    /// Whether to reset [`PortAttr::qkey_violations`].
    pub reset_qkey_violations: bool,
    /// Whether to shut the port down.
    pub shutdown: bool,
    /// The kind of initialisation to ask the subnet manager for.
    pub init_type: Option<u8>,
}

/// Returns `port` if the device has it, and `EINVAL` otherwise.
///
/// # Safety
///
/// `device` is valid.
pub(crate) unsafe fn checked(device: *mut bindings::ib_device, port: u32) -> Result<u8> {
    // SAFETY: The device is valid, and the field never changes.
    if port == 0 || port > unsafe { (*device).phys_port_cnt } {
        return Err(EINVAL);
    }
    Ok(port.try_into()?)
}

/// Borrows what [`Provider::port_immutable`] said of a port, or returns `EINVAL`.
///
/// # Safety
///
/// `device` is valid for `'a`, and `ib_core` has set up its ports.
pub(crate) unsafe fn immutable<'a>(
    device: *mut bindings::ib_device,
    port: u32,
) -> Result<&'a bindings::ib_port_immutable> {
    // SAFETY: The array is indexed by port number, and this part of it never changes.
    unsafe { Ok(&(*(*device).port_data.add(checked(device, port)?.into())).immutable) }
}

pub(crate) fn install<T: Provider>(ops: &mut bindings::ib_device_ops) {
    ops.get_port_immutable = Some(get_port_immutable::<T>);
    ops.get_link_layer = Some(get_link_layer::<T>);
    ops.query_port = Some(query_port::<T>);
    ops.query_gid = Some(query_gid::<T>);
    ops.query_pkey = Some(query_pkey::<T>);
    if T::HAS_MODIFY_PORT {
        ops.modify_port = Some(modify_port::<T>);
    }
}

/// Borrows a device's provider, and checks a port number.
///
/// # Safety
///
/// `device` heads an [`object::Object`] of `T` that is initialised for `'a`.
pub(crate) unsafe fn resolve<'a, T: Provider>(
    device: *mut bindings::ib_device,
    port: u32,
) -> Result<(&'a T, u8)> {
    // SAFETY: By the safety requirements.
    unsafe { Ok((object::provider(device), checked(device, port)?)) }
}

/// Calls [`Provider::port_immutable`].
///
/// # Safety
///
/// The [callback contract](crate::object#callback-contract) holds.
unsafe extern "C" fn get_port_immutable<T: Provider>(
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

/// Calls [`Provider::link_layer`].
///
/// # Safety
///
/// The [callback contract](crate::object#callback-contract) holds.
unsafe extern "C" fn get_link_layer<T: Provider>(
    device: *mut bindings::ib_device,
    port: u32,
) -> bindings::rdma_link_layer {
    // SAFETY: The device is initialised.
    match unsafe { resolve::<T>(device, port) } {
        Ok((provider, port)) => provider.link_layer(port) as u32,
        Err(_) => bindings::IB_LINK_LAYER_UNSPECIFIED,
    }
}

/// Calls [`Provider::query_port`].
///
/// # Safety
///
/// The [callback contract](crate::object#callback-contract) holds.
unsafe extern "C" fn query_port<T: Provider>(
    device: *mut bindings::ib_device,
    port: u32,
    out: *mut bindings::ib_port_attr,
) -> c_int {
    errno(|| {
        // SAFETY: The device is initialised, and its ports are set up before any is queried.
        let ((provider, port), immutable) =
            unsafe { (resolve::<T>(device, port)?, immutable(device, port)?) };
        let attr = provider.query_port(port)?;
        let attr = bindings::ib_port_attr {
            state: attr.state as u32,
            phys_state: attr.phys_state,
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
            lmc: attr.lmc,
            sm_lid: attr.sm_lid.into(),
            sm_sl: attr.sm_sl,
            max_vl_num: attr.max_vl_num,
            subnet_timeout: attr.subnet_timeout,
            init_type_reply: attr.init_type_reply,
            active_width: attr.active_width,
            active_speed: attr.active_speed,
            ..Default::default()
        };
        // SAFETY: `out` is the output.
        unsafe { out.write(attr) };
        Ok(())
    })
}

/// Calls [`Provider::modify_port`].
///
/// # Safety
///
/// The [callback contract](crate::object#callback-contract) holds.
unsafe extern "C" fn modify_port<T: Provider>(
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

/// Calls [`Provider::query_gid`].
///
/// # Safety
///
/// The [callback contract](crate::object#callback-contract) holds.
unsafe extern "C" fn query_gid<T: Provider>(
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

/// Calls [`Provider::query_pkey`].
///
/// # Safety
///
/// The [callback contract](crate::object#callback-contract) holds.
unsafe extern "C" fn query_pkey<T: Provider>(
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
