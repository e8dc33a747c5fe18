// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Mailboxes that set up an Ethernet port: its frame size, pause, address tables and filters.
//!
//! A MAC address is a 48-bit number here, with its first byte at the top.

/// Entries in a port's MAC table.
pub const MAC_TABLE_ENTRIES: usize = 128;
/// Entries in a port's VLAN table.
pub const VLAN_TABLE_ENTRIES: usize = 128;
/// The index in the VLAN table that stands for untagged frames.
pub const NO_VLAN_INDEX: u8 = 0;
/// The index in the VLAN table that stands for tags which the table lacks.
pub const VLAN_MISS_INDEX: u8 = 1;
/// The first index in the VLAN table that may hold a VLAN.
pub const FIRST_VLAN_INDEX: u8 = 2;
/// The broadcast address.
pub const BROADCAST_MAC: u64 = 0xffff_ffff_ffff;
/// In the immediate input of SET_MCAST_FLTR: empty the filter before adding the MAC below this bit.
pub const CLEAR_MULTICAST_FILTER: u64 = 1 << 63;

layout! {
    /// The input of SET_PORT for [`PortSetting::GENERAL`]. Each `change` flag selects one setting.
    pub struct PortGeneral[0x24] {
        change_user_mac, with_change_user_mac: bool = 0x00[14];
        change_user_mtu, with_change_user_mtu: bool = 0x00[13];
        change_ignore_fcs, with_change_ignore_fcs: bool = 0x00[9];
        change_roce_v2, with_change_roce_v2: bool = 0x00[4];
        change_tx_pause, with_change_tx_pause: bool = 0x00[2];
        change_rx_pause, with_change_rx_pause: bool = 0x00[1];
        change_frame_size, with_change_frame_size: bool = 0x00[0];
        /// Take RoCE v2 packets as well as those of v1.
        roce_v2, with_roce_v2: bool = 0x04[29];
        /// Deliver frames whose FCS is wrong.
        ignore_fcs, with_ignore_fcs: bool = 0x04[24];
        /// The longest frame, with its header, VLAN tags and FCS.
        frame_size, with_frame_size: u16 = 0x04[15:0];
        /// Send pause frames when short of receive buffers.
        tx_pause, with_tx_pause: bool = 0x08[31];
        /// The same for each priority, in place of [`Self::tx_pause`].
        tx_pfc, with_tx_pfc: u8 = 0x08[23:16];
        /// Obey pause frames.
        rx_pause, with_rx_pause: bool = 0x0c[31];
        /// The same for each priority, in place of [`Self::rx_pause`].
        rx_pfc, with_rx_pfc: u8 = 0x0c[23:16];
        /// The interface's MTU, for firmware's information.
        user_mtu, with_user_mtu: u16 = 0x18[15:0];
        /// The interface's address, likewise.
        user_mac, with_user_mac: u64 = 0x1c[47:0];
    }

    /// The input of SET_PORT for [`PortSetting::QPN_CALCULATION`], which is all of A0 steering.
    ///
    /// A unicast frame goes to the base QPN plus the index of its address in the MAC table.
    pub struct QpnCalculation[0x1c] {
        base_qpn, with_base_qpn: u32 = 0x00[23:0];
        log_macs, with_log_macs: u8 = 0x04[23:16];
        log_vlans, with_log_vlans: u8 = 0x04[15:8];
        log_priorities, with_log_priorities: u8 = 0x04[7:0];
        /// [`NO_VLAN_INDEX`].
        no_vlan_index, with_no_vlan_index: u8 = 0x0c[23:16];
        /// [`VLAN_MISS_INDEX`].
        vlan_miss_index, with_vlan_miss_index: u8 = 0x0c[7:0];
        /// Unicast frames that miss the MAC table go to [`Self::promiscuous_qpn`].
        promiscuous, with_promiscuous: bool = 0x14[31];
        promiscuous_qpn, with_promiscuous_qpn: u32 = 0x14[23:0];
        multicast_mode, with_multicast_mode: MulticastMode = 0x18[31:30];
        multicast_qpn, with_multicast_qpn: u32 = 0x18[23:0];
    }

    /// One of the [`MAC_TABLE_ENTRIES`] in the input of SET_PORT for [`PortSetting::MAC_TABLE`].
    pub struct MacEntry[0x08] {
        valid, with_valid: bool = 0x00[31];
        mac, with_mac: u64 = 0x00[47:0];
    }

    /// One of the [`VLAN_TABLE_ENTRIES`] in the input of SET_PORT for [`PortSetting::VLAN_TABLE`].
    pub struct VlanEntry[0x04] {
        valid, with_valid: bool = 0x00[31];
        vlan, with_vlan: u16 = 0x00[11:0];
    }

    /// The input of SET_VLAN_FLTR, whose input modifier is the port: a bit for each VLAN to accept.
    pub struct VlanFilter[0x200] {
        /// One big-endian number, whose lowest bit stands for VLAN 0.
        bitmap, with_bitmap: [u8; 512] = 0x00;
    }

    /// The mailbox of CONFIG_DEV.
    pub struct DeviceConfig[0x84] {
        change_roce_v2_port, with_change_roce_v2_port: bool = 0x00[3];
        change_vxlan_port, with_change_vxlan_port: bool = 0x00[0];
        vxlan_port, with_vxlan_port: u16 = 0x10[31:16];
        roce_v2_port, with_roce_v2_port: u16 = 0x14[15:0];
        port_2_checksums, with_port_2_checksums: ChecksumMode = 0x80[6:4];
        port_1_checksums, with_port_1_checksums: ChecksumMode = 0x80[2:0];
    }
}

impl VlanFilter {
    /// The word and the mask in wire order that stand for the VLAN in the low 12 bits of `vlan`.
    const fn position(vlan: u16) -> (usize, u32) {
        let vlan = vlan as usize % (32 * Self::WORDS);
        (Self::WORDS - 1 - vlan / 32, (1u32 << (vlan % 32)).to_be())
    }

    /// Whether frames of `vlan` pass.
    #[inline]
    pub const fn accepts(&self, vlan: u16) -> bool {
        let (word, mask) = Self::position(vlan);
        self.words()[word] & mask != 0
    }

    /// Lets frames of `vlan` pass, or stops them.
    #[inline]
    pub const fn set(&mut self, vlan: u16, accept: bool) {
        let (word, mask) = Self::position(vlan);
        let word = &mut self.words_mut()[word];
        *word = if accept { *word | mask } else { *word & !mask };
    }
}

codes! {
    /// What SET_PORT with [`ETHERNET_PORT`](super::modifier::ETHERNET_PORT) sets.
    pub struct PortSetting(u8) {
        GENERAL = 0x0,
        QPN_CALCULATION = 0x1,
        MAC_TABLE = 0x2,
        VLAN_TABLE = 0x3,
        GID_TABLE = 0x5,
        PRIORITY_TO_CLASS = 0x8,
        SCHEDULER = 0x9,
        VXLAN = 0xb,
        ROCE_ADDRESSES = 0xd,
    }

    /// Where multicast frames go under A0 steering.
    pub struct MulticastMode(u8) {
        /// To the members of their group, if they have one.
        DIRECT_ONLY = 0,
        /// To the members of their group, or else to [`QpnCalculation::multicast_qpn`].
        DIRECT = 1,
        /// To [`QpnCalculation::multicast_qpn`].
        DEFAULT = 2,
    }

    /// What a receive completion says about checksums, beyond "TCP or UDP is right".
    pub struct ChecksumMode(u8) {
        BASIC = 0,
        /// [`Cqe::checksum`](super::Cqe::checksum) holds a sum for other IP packets too.
        ANY_IP = 1,
        /// Likewise, and there is [`Cqe::transport_checksum_ok`](super::Cqe::transport_checksum_ok).
        ANY_IP_AND_FLAG = 2,
        /// There is that flag, and [`Cqe::ip_ok`](super::Cqe::ip_ok) covers any IP packet.
        FLAGS = 3,
    }
}

impl PortSetting {
    /// The input modifier of SET_PORT that makes this setting on `port`.
    #[inline]
    pub const fn input_modifier(self, port: u8) -> u32 {
        (self.bits() << 8) | port as u32
    }
}

/// The number that stands for the address `bytes`.
#[inline]
pub const fn mac_from_bytes([a, b, c, d, e, f]: [u8; 6]) -> u64 {
    u64::from_be_bytes([0, 0, a, b, c, d, e, f])
}

/// The inverse of [`mac_from_bytes`].
#[inline]
pub const fn mac_to_bytes(mac: u64) -> [u8; 6] {
    let [_, _, bytes @ ..] = mac.to_be_bytes();
    bytes
}
