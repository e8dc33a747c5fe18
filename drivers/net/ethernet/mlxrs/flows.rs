// SPDX-License-Identifier: GPL-2.0

//! Turning the rules of `ethtool -N` into the adapter's.

use hca::connectx::{
    mac_from_bytes,
    EthernetSpec,
    Ipv4Spec,
    SpecType,
    TransportSpec,
    BROADCAST_MAC, //
};
use kernel::prelude::*;
use mlxrs_core::ethernet::flow::Flow;
use net::ethtool::{
    FlowKind,
    FlowRule, //
};

/// The locations that rules can have.
pub(crate) const CAPACITY: u32 = 256;

/// The bits of a tag that name its VLAN.
const VLAN_MASK: u16 = 0xfff;

/// The Ethernet addresses of IPv4 groups start with this, and end in the group's low 23 bits.
const IPV4_GROUP_PREFIX: u64 = 0x0100_5e00_0000;

/// `EINVAL` unless the adapter can do what `rule` says. It compares a field whole or not at all.
pub(crate) fn validate(FlowRule { kind, mask, .. }: &FlowRule) -> Result {
    let destination = mac_from_bytes(mask.destination_mac.0);
    let is_whole = [
        (destination, BROADCAST_MAC),
        (mac_from_bytes(mask.source_mac.0), 0),
        (mask.ether_type.into(), u16::MAX.into()),
        ((mask.vlan_tag & VLAN_MASK).into(), VLAN_MASK.into()),
        (mask.destination_ip.into(), u32::MAX.into()),
        (mask.source_ip.into(), u32::MAX.into()),
        (mask.destination_port.into(), u16::MAX.into()),
        (mask.source_port.into(), u16::MAX.into()),
    ]
    .iter()
    .all(|&(mask, whole)| mask == 0 || mask == whole);
    let selects = match kind {
        FlowKind::Ethernet => destination != 0,
        FlowKind::Ipv4 => mask.destination_ip | mask.source_ip != 0,
        FlowKind::TcpV4 | FlowKind::UdpV4 => true,
    };
    let is_priority_alone = mask.vlan_tag != 0 && mask.vlan_tag & VLAN_MASK == 0;
    (is_whole && selects && !is_priority_alone)
        .then_some(())
        .ok_or(EINVAL)
}

/// What a valid `rule` matches on a port with `address`. Each of the adapter's rules names a
/// destination, so one that the user has left out is worked out.
pub(crate) fn encode(
    FlowRule {
        kind, value, mask, ..
    }: &FlowRule,
    address: u64,
) -> Flow {
    let ip = value.destination_ip & mask.destination_ip;
    let destination = match mac_from_bytes(mask.destination_mac.0) {
        0 if core::net::Ipv4Addr::from_bits(ip).is_multicast() => {
            IPV4_GROUP_PREFIX | u64::from(ip & 0x7f_ffff)
        }
        0 => address,
        _ => mac_from_bytes(value.destination_mac.0),
    };
    let ports = TransportSpec::zeroed()
        .with_destination(value.destination_port & mask.destination_port)
        .with_destination_mask(mask.destination_port)
        .with_source(value.source_port & mask.source_port)
        .with_source_mask(mask.source_port);
    Flow {
        ethernet: EthernetSpec::zeroed()
            .with_destination(destination)
            .with_destination_mask(BROADCAST_MAC)
            .with_match_ether_type(mask.ether_type != 0)
            .with_ether_type(value.ether_type & mask.ether_type)
            .with_vlan_tag(value.vlan_tag & mask.vlan_tag & VLAN_MASK)
            .with_vlan_tag_mask(mask.vlan_tag & VLAN_MASK),
        ipv4: (*kind != FlowKind::Ethernet).then(|| {
            Ipv4Spec::zeroed()
                .with_destination(ip)
                .with_destination_mask(mask.destination_ip)
                .with_source(value.source_ip & mask.source_ip)
                .with_source_mask(mask.source_ip)
        }),
        transport: match kind {
            FlowKind::TcpV4 => Some((SpecType::TCP, ports)),
            FlowKind::UdpV4 => Some((SpecType::UDP, ports)),
            _ => None,
        },
    }
}
