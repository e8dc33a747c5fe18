// SPDX-License-Identifier: GPL-2.0

//! The rules of `ethtool -N`.

use crate::{
    address::MacAddress,
    bindings, //
};
use kernel::prelude::*;

/// The headers that a rule looks at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FlowKind {
    /// Only Ethernet's.
    Ethernet,
    /// IPv4's too.
    Ipv4,
    /// IPv4's and TCP's.
    TcpV4,
    /// IPv4's and UDP's.
    UdpV4,
}

/// The fields that a rule can compare, in the CPU's byte order.
#[derive(Clone, Copy, Default)]
pub struct FlowFields {
    /// The Ethernet destination.
    pub destination_mac: MacAddress,
    /// The Ethernet source.
    pub source_mac: MacAddress,
    /// The EtherType.
    pub ether_type: u16,
    /// The VLAN tag.
    pub vlan_tag: u16,
    /// The IPv4 destination.
    pub destination_ip: u32,
    /// The IPv4 source.
    pub source_ip: u32,
    /// The destination port.
    pub destination_port: u16,
    /// The source port.
    pub source_port: u16,
}

/// A rule that sends some packets to a queue, or drops them.
#[derive(Clone, Copy)]
pub struct FlowRule {
    /// Its place among the rules. The lowest that matches counts.
    pub location: u32,
    /// The receive queue, which may not exist, or `None` to drop.
    pub queue: Option<u32>,
    /// The headers.
    pub kind: FlowKind,
    /// What their fields must be.
    pub value: FlowFields,
    /// Which bits of those count.
    pub mask: FlowFields,
    /// The rule as the user gave it, and will get it back.
    pub(crate) raw: bindings::ethtool_rx_flow_spec,
}

impl FlowRule {
    /// `EINVAL` if the rule compares something that is not in [`FlowFields`].
    pub(crate) fn from_raw(raw: &bindings::ethtool_rx_flow_spec) -> Result<Self> {
        let kind = match raw.flow_type & !(bindings::FLOW_EXT | bindings::FLOW_MAC_EXT) {
            bindings::ETHER_FLOW => FlowKind::Ethernet,
            bindings::IPV4_USER_FLOW => FlowKind::Ipv4,
            bindings::TCP_V4_FLOW => FlowKind::TcpV4,
            bindings::UDP_V4_FLOW => FlowKind::UdpV4,
            _ => return Err(EINVAL),
        };
        let (value, _) = FlowFields::from_raw(raw.flow_type, kind, &raw.h_u, &raw.h_ext);
        let (mask, has_more) = FlowFields::from_raw(raw.flow_type, kind, &raw.m_u, &raw.m_ext);
        if has_more {
            return Err(EINVAL);
        }
        Ok(Self {
            location: raw.location,
            queue: match raw.ring_cookie {
                u64::MAX => None,
                queue => Some(queue.try_into()?),
            },
            kind,
            value,
            mask,
            raw: *raw,
        })
    }
}

impl FlowFields {
    /// Also returns whether any other field is set.
    fn from_raw(
        flow_type: u32,
        kind: FlowKind,
        headers: &bindings::ethtool_flow_union,
        extension: &bindings::ethtool_flow_ext,
    ) -> (Self, bool) {
        let mut fields = Self::default();
        // SAFETY: Each member is made of integers, and the user has given the whole union.
        let (ethernet, ip, transport) = unsafe {
            (
                headers.ether_spec,
                headers.usr_ip4_spec,
                headers.tcp_ip4_spec,
            )
        };
        let mut has_more = match kind {
            FlowKind::Ethernet => {
                fields.destination_mac = MacAddress(ethernet.h_dest);
                fields.source_mac = MacAddress(ethernet.h_source);
                fields.ether_type = u16::from_be(ethernet.h_proto);
                false
            }
            FlowKind::Ipv4 => ip.l4_4_bytes != 0 || ip.tos != 0 || ip.proto != 0,
            FlowKind::TcpV4 | FlowKind::UdpV4 => {
                fields.destination_port = u16::from_be(transport.pdst);
                fields.source_port = u16::from_be(transport.psrc);
                transport.tos != 0
            }
        };
        if kind != FlowKind::Ethernet {
            // The addresses come first in each member that has them.
            fields.destination_ip = u32::from_be(ip.ip4dst);
            fields.source_ip = u32::from_be(ip.ip4src);
        }
        if flow_type & bindings::FLOW_MAC_EXT != 0 {
            fields.destination_mac = MacAddress(extension.h_dest);
        }
        if flow_type & bindings::FLOW_EXT != 0 {
            fields.vlan_tag = u16::from_be(extension.vlan_tci);
            has_more |= extension.vlan_etype != 0 || extension.data != [0; 2];
        }
        (fields, has_more)
    }
}
