// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What RoCE adds to QP contexts and to datagram segments, and the GID table of an Ethernet port.

use super::contexts::{Path, QpContext};
use crate::wqe::DatagramSegment;

/// Entries in the GID table of an Ethernet port.
pub const GID_TABLE_ENTRIES: usize = 128;

layout! {
    /// The path of a QP on an Ethernet port. Its source path bits are an index in the MAC table.
    pub struct RocePath[0x2c] {
        /// It spans the whole path, so set it first.
        path, with_path: Path = 0x00;
        /// Packets get the VLAN that [`Self::vlan_index`] names.
        tagged, with_tagged: bool = 0x00[30];
        priority, with_priority: u8 = 0x20[29:27];
        vlan_index, with_vlan_index: u8 = 0x20[22:16];
        /// QP1 sets it, as its frames come with a source MAC of their own.
        keeps_source_mac, with_keeps_source_mac: bool = 0x20[15];
        /// Packets get [`Self::priority`].
        forces_priority, with_forces_priority: bool = 0x20[14];
        /// It goes with [`Self::tagged`].
        forces_vlan, with_forces_vlan: bool = 0x20[11];
        destination_mac, with_destination_mac: u64 = 0x24[47:0];
    }

    /// The context of a QP on an Ethernet port.
    pub struct RoceContext[0x100] {
        /// It spans the whole context, so set it first.
        qp, with_qp: QpContext = 0x00;
        /// Of a connected QP, from INIT2RTR on. A datagram has the version of its source GID.
        version, with_version: RoceVersion = 0x08[7:6];
        /// From RTR2RTS on.
        udp_source_port, with_udp_source_port: u16 = 0x80[31:16];
    }

    /// The destination of a datagram on an Ethernet port.
    pub struct RoceDatagramSegment[0x30] {
        /// It spans the whole segment, so set it first.
        datagram, with_datagram: DatagramSegment = 0x00;
        /// The packet gets [`Self::vlan_tag`].
        tagged, with_tagged: bool = 0x00[29];
        vlan_tag, with_vlan_tag: u16 = 0x28[31:16];
        destination_mac, with_destination_mac: u64 = 0x28[47:0];
    }

    /// One of the [`GID_TABLE_ENTRIES`] in the input of SET_PORT for
    /// [`GID_TABLE`](super::PortSetting::GID_TABLE), which is for RoCE v1 alone.
    pub struct GidEntry[0x10] {
        /// All zeros in an unused entry.
        gid, with_gid: [u8; 16] = 0x00;
    }

    /// The same for [`ROCE_ADDRESSES`](super::PortSetting::ROCE_ADDRESSES).
    pub struct RoceAddress[0x20] {
        gid, with_gid: [u8; 16] = 0x00;
        /// RoCE v2: the address is not the IPv4 one in the last four bytes.
        is_ipv6, with_is_ipv6: bool = 0x18[8];
        version, with_version: RoceVersion = 0x18[7:0];
    }
}

codes! {
    /// What precedes the BTH in a frame.
    pub struct RoceVersion(u8) {
        /// A GRH.
        V1 = 0,
        /// IP and UDP.
        V2 = 2,
    }
}
