// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How a RoCE packet is addressed, besides its GRH.

use etherparse::{Ipv4Header, Ipv6Header, UdpHeader};
use hca::packet::Grh;

use crate::frame::VlanTag;

/// The ports in the UDP header of RoCE v2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Udp {
    pub source: u16,
    pub destination: u16,
}

/// What lies between the Ethernet header and the BTH.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encapsulation {
    /// RoCE v1.
    Grh,
    /// With the IP header's identification.
    Ipv4(Udp, u16),
    Ipv6(Udp),
}

impl Encapsulation {
    /// Only RoCE v2 has these.
    pub fn udp(self) -> Option<Udp> {
        match self {
            Self::Grh => None,
            Self::Ipv4(udp, _) | Self::Ipv6(udp) => Some(udp),
        }
    }

    /// The bytes of its headers.
    pub(crate) fn size(self) -> usize {
        match self {
            Self::Grh => Grh::SIZE,
            Self::Ipv4(..) => Ipv4Header::MIN_LEN + UdpHeader::LEN,
            Self::Ipv6(_) => Ipv6Header::LEN + UdpHeader::LEN,
        }
    }
}

/// What takes the place of the LRH on an Ethernet link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub destination: u64,
    pub source: u64,
    pub tag: Option<VlanTag>,
    pub encapsulation: Encapsulation,
}
