// SPDX-License-Identifier: GPL-2.0

//! Ports and their attributes.

use crate::bindings;
use kernel::prelude::*;

/// A global identifier, in network byte order.
pub type Gid = [u8; 16];

pub(crate) fn gid_bytes(gid: bindings::ib_gid) -> Gid {
    // SAFETY: Each member of the union is 16 bytes of integers.
    unsafe { gid.raw }
}

/// What a port is cabled to.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[repr(u32)]
pub enum LinkLayer {
    /// An InfiniBand fabric.
    InfiniBand = bindings::rdma_link_layer::IB_LINK_LAYER_INFINIBAND.0,
    /// An Ethernet network.
    Ethernet = bindings::rdma_link_layer::IB_LINK_LAYER_ETHERNET.0,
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
    /// An Ethernet port with RoCE v1. It has QP1, one P_Key, and a
    /// [network interface](crate::Provider::interface).
    Roce {
        /// The length of the GID table, which `ib_core` [fills](crate::Provider::add_gid).
        gids: u16,
        /// Whether it has RoCE v2 too.
        v2: bool,
    },
    /// A port that only keeps its number. No client uses it.
    ///
    /// Both of its tables have one entry, as libibumad gives up on a device with an empty table.
    Unused,
}

/// The state of a port. Values are coded as in the PortInfo attribute, except where noted.
///
/// The two states and the active MTU of a RoCE port are its interface's, whatever is given here.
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
pub(crate) unsafe fn validate(device: *mut bindings::ib_device, port: u32) -> Result<u8> {
    // SAFETY: The device is valid, and the field never changes.
    if port == 0 || port > unsafe { (*device).phys_port_cnt } {
        return Err(EINVAL);
    }
    Ok(port.try_into()?)
}

/// Borrows `ib_core`'s copy of a port's immutable attributes, or returns `EINVAL`.
///
/// # Safety
///
/// `device` is valid for `'a`, and `ib_core` has set up its ports.
pub(crate) unsafe fn immutable<'a>(
    device: *mut bindings::ib_device,
    port: u32,
) -> Result<&'a bindings::ib_port_immutable> {
    // SAFETY: The array is indexed by port number, and this part of it never changes.
    unsafe { Ok(&(*(*device).port_data.add(validate(device, port)?.into())).immutable) }
}

/// Whether `port` is one of the device's, and has RoCE.
///
/// # Safety
///
/// `device` is valid, and `ib_core` has set up its ports.
pub(crate) unsafe fn is_roce(device: *mut bindings::ib_device, port: u32) -> bool {
    // SAFETY: By the safety requirements.
    let port = unsafe { immutable(device, port) };
    port.is_ok_and(|port| port.core_cap_flags & bindings::RDMA_CORE_CAP_PROT_ROCE != 0)
}
