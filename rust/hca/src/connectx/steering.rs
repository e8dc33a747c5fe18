// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How a received frame finds its QP: B0 entries, device-managed rules and receive-side scaling.

use super::contexts::QpContext;

/// [`Group::protocol`](crate::multicast::Group::protocol) of an InfiniBand group.
pub const PROTOCOL_INFINIBAND: u8 = 0;
/// [`Group::protocol`](crate::multicast::Group::protocol) of an entry with a [`SteeringGid`].
pub const PROTOCOL_ETHERNET: u8 = 1;
/// Bytes in a Toeplitz key.
pub const RSS_KEY_SIZE: usize = 40;
/// The value of [`InitHca::ethernet_rule_addresses`](crate::firmware::InitHca) and of its
/// InfiniBand twin.
pub const RULE_L2_ADDRESSES: u16 = 8;

/// The first [`FlowRule::priority`] of each of the rules' users. The lowest number wins.
pub mod rule_priority {
    /// Flows of the verbs interface.
    pub const VERBS: u16 = 0x1000;
    /// `ethtool -N`.
    pub const ETHTOOL: u16 = 0x2000;
    /// Accelerated receive flow steering.
    pub const RFS: u16 = 0x3000;
    /// An interface's own addresses, and InfiniBand multicast groups.
    pub const NIC: u16 = 0x5000;
}

/// The input modifier of WRITE_MCG with [`DEFAULT_GROUP`](super::modifier::DEFAULT_GROUP).
#[inline]
pub const fn default_group(port: u8, unicast: bool) -> u32 {
    ((port as u32) << 16) | ((unicast as u32) << 1)
}

layout! {
    /// Under B0 steering, what stands for an Ethernet address in the multicast group table.
    pub struct SteeringGid[0x10] {
        port, with_port: u8 = 0x04[23:16];
        unicast, with_unicast: bool = 0x04[1];
        mac, with_mac: u64 = 0x08[47:0];
    }

    /// The start of the input of ATTACH_FLOW. Specifications follow, the outermost header first.
    ///
    /// The input modifier counts the words of the whole. The immediate result is a handle, which
    /// is the immediate input of DETACH_FLOW.
    pub struct FlowRule[0x10] {
        /// See [`rule_priority`].
        priority, with_priority: u16 = 0x00[31:16];
        kind, with_kind: RuleType = 0x00[15:8];
        /// The QP also receives what it sent.
        allow_loopback, with_allow_loopback: bool = 0x00[3];
        /// No other QP may have the same rule.
        exclusive, with_exclusive: bool = 0x00[2];
        /// The rule goes ahead of older rules with its priority.
        last_in_first, with_last_in_first: bool = 0x00[0];
        port, with_port: u8 = 0x04[7:0];
        qpn, with_qpn: u32 = 0x08[23:0];
    }

    /// The start of each specification. In the rest, only the bits that a mask has are compared.
    pub struct SpecHeader[0x04] {
        /// Of the whole specification.
        word_count, with_word_count: u8 = 0x00[31:24];
        kind, with_kind: SpecType = 0x00[15:0];
    }

    /// Matches an Ethernet header.
    pub struct EthernetSpec[0x30] {
        header, with_header: SpecHeader = 0x00;
        destination, with_destination: u64 = 0x08[47:0];
        destination_mask, with_destination_mask: u64 = 0x10[47:0];
        source, with_source: u64 = 0x18[47:0];
        source_mask, with_source_mask: u64 = 0x20[47:0];
        match_ether_type, with_match_ether_type: bool = 0x28[16];
        ether_type, with_ether_type: u16 = 0x28[15:0];
        vlan_tag_mask, with_vlan_tag_mask: u16 = 0x2c[31:16];
        vlan_tag, with_vlan_tag: u16 = 0x2c[15:0];
    }

    /// Matches an InfiniBand datagram.
    pub struct InfinibandSpec[0x30] {
        header, with_header: SpecHeader = 0x00;
        qpn, with_qpn: u32 = 0x08;
        qpn_mask, with_qpn_mask: u32 = 0x0c;
        gid, with_gid: [u8; 16] = 0x10;
        gid_mask, with_gid_mask: [u8; 16] = 0x20;
    }

    /// Matches an IPv4 header.
    pub struct Ipv4Spec[0x18] {
        header, with_header: SpecHeader = 0x00;
        destination, with_destination: u32 = 0x08;
        destination_mask, with_destination_mask: u32 = 0x0c;
        source, with_source: u32 = 0x10;
        source_mask, with_source_mask: u32 = 0x14;
    }

    /// Matches the ports of a TCP or UDP header.
    pub struct TransportSpec[0x18] {
        header, with_header: SpecHeader = 0x00;
        destination, with_destination: u16 = 0x08[15:0];
        destination_mask, with_destination_mask: u16 = 0x0c[15:0];
        source, with_source: u16 = 0x10[15:0];
        source_mask, with_source_mask: u16 = 0x14[15:0];
    }

    /// The context of a QP with [`QpContext::rss`], which has no queues and passes frames on.
    ///
    /// The low bits of a frame's hash are added to a base QPN, which is aligned to their range.
    pub struct RssContext[0x100] {
        /// It spans the whole context: set it first, and get it to fill a mailbox.
        qp, with_qp: QpContext = 0x00;
        log_qps, with_log_qps: u8 = 0x3c[27:24];
        base_qpn, with_base_qpn: u32 = 0x3c[23:0];
        /// For frames that none of the flags below selects.
        default_qpn, with_default_qpn: u32 = 0x40[23:0];
        function, with_function: HashFunction = 0x44[9:8];
        /// Hash the addresses of IPv4 packets.
        ipv4, with_ipv4: bool = 0x44[5];
        /// Hash the ports too.
        tcp_ipv4, with_tcp_ipv4: bool = 0x44[4];
        ipv6, with_ipv6: bool = 0x44[3];
        tcp_ipv6, with_tcp_ipv6: bool = 0x44[2];
        udp_ipv4, with_udp_ipv4: bool = 0x44[1];
        udp_ipv6, with_udp_ipv6: bool = 0x44[0];
        key, with_key: [u8; 40] = 0x48;
        /// The base for datagrams whose ports are hashed.
        udp_base_qpn, with_udp_base_qpn: u32 = 0x70[23:0];
    }
}

impl SpecHeader {
    /// The header of a specification of `kind`, or with no size if the type has no layout here.
    #[inline]
    pub const fn new(kind: SpecType) -> Self {
        let words = match kind {
            SpecType::ETHERNET => EthernetSpec::WORDS,
            SpecType::INFINIBAND => InfinibandSpec::WORDS,
            SpecType::IPV4 => Ipv4Spec::WORDS,
            SpecType::TCP | SpecType::UDP => TransportSpec::WORDS,
            _ => 0,
        };
        Self::zeroed().with_kind(kind).with_word_count(words as u8)
    }
}

codes! {
    /// Which frames a [`FlowRule`] takes. Only a regular rule has specifications.
    pub struct RuleType(u8) {
        REGULAR = 0,
        /// Whatever no regular rule takes.
        ALL_DEFAULT = 1,
        /// The multicast frames that no regular rule takes.
        MULTICAST_DEFAULT = 3,
        /// A copy of each frame that the port receives.
        MIRROR_RECEIVED = 4,
        /// A copy of each frame that it sends.
        MIRROR_SENT = 5,
        /// A copy of each unicast frame that it receives.
        UNICAST_SNIFFER = 6,
        /// Likewise for multicast.
        MULTICAST_SNIFFER = 7,
    }

    /// The header that a specification matches.
    pub struct SpecType(u16) {
        ETHERNET = 0xe001,
        IPV4 = 0xe002,
        IPV6 = 0xe003,
        TCP = 0xe004,
        INFINIBAND = 0xe005,
        UDP = 0xe006,
        VXLAN = 0xe008,
    }

    /// The hash of receive-side scaling.
    pub struct HashFunction(u8) {
        XOR = 0,
        TOEPLITZ = 1,
    }
}
