// SPDX-License-Identifier: GPL-2.0 OR MIT

//! InfiniBand's transport in Ethernet frames: after a GRH in RoCE v1, and in UDP in RoCE v2.
//!
//! Whatever the version, a burst has a GRH. An IPv4 address stands in it as an IPv4-mapped one.

use std::net::Ipv4Addr;

use etherparse::{
    EtherType, Ethernet2Header, IpNumber, Ipv4Header, Ipv4HeaderSlice, UdpHeader, UdpHeaderSlice,
};
use hca::connectx::mac_to_bytes;
use hca::packet::{self, Bth, Grh, ICRC_SIZE};

use crate::burst::Burst;
use crate::envelope::{Encapsulation, Envelope, Udp};
use crate::frame::{self, Frame};
use crate::icrc;

const ROCE_V1: EtherType = EtherType(0x8915);

/// Why a frame gave no packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RoceError {
    /// It is other traffic.
    NotRoce,
    Malformed,
    BadIcrc,
}

fn ipv4_header(grh: &Grh, identification: u16, length: usize) -> Vec<u8> {
    let last_four = |[.., a, b, c, d]: [u8; 16]| [a, b, c, d];
    let mut header = Ipv4Header {
        dscp: (grh.traffic_class() >> 2).try_into().unwrap_or_default(),
        ecn: (grh.traffic_class() & 3).try_into().unwrap_or_default(),
        total_len: (Ipv4Header::MIN_LEN + length) as u16,
        identification,
        dont_fragment: true,
        time_to_live: grh.hop_limit(),
        protocol: IpNumber::UDP,
        source: last_four(grh.sgid()),
        destination: last_four(grh.dgid()),
        ..Ipv4Header::default()
    };
    header.header_checksum = header.calc_header_checksum();
    header.to_bytes().to_vec()
}

/// The GRH or the IP header that is followed by `length` bytes.
fn network_header(encapsulation: Encapsulation, grh: Grh, length: usize) -> Vec<u8> {
    let next = match encapsulation {
        Encapsulation::Grh => packet::GRH_NEXT_IS_BTH,
        Encapsulation::Ipv6(_) => IpNumber::UDP.0,
        Encapsulation::Ipv4(_, identification) => return ipv4_header(&grh, identification, length),
    };
    let grh = grh.with_next_header(next);
    grh.with_payload_length(length as u16).to_bytes().into()
}

fn grh_of_ipv4(header: &Ipv4HeaderSlice) -> Option<Grh> {
    let mapped = |address: Ipv4Addr| address.to_ipv6_mapped().octets();
    let grh = Grh::zeroed()
        .with_version(packet::GRH_VERSION)
        .with_traffic_class((header.dcp().value() << 2) | header.ecn().value())
        .with_payload_length(header.payload_len().ok()?)
        .with_next_header(header.protocol().0)
        .with_hop_limit(header.ttl())
        .with_sgid(mapped(header.source_addr()))
        .with_dgid(mapped(header.destination_addr()));
    let is_whole = header.options().is_empty() && !header.is_fragmenting_payload();
    let is_intact = header.to_header().calc_header_checksum() == header.header_checksum();
    (is_whole && is_intact).then_some(grh)
}

/// Reads the headers before the BTH, and says how many bytes the GRH or the IP header has.
fn decode_route(
    ether_type: EtherType,
    bytes: &[u8],
    udp_port: Option<u16>,
) -> Option<(Encapsulation, Grh, usize)> {
    let udp = |grh: &Grh, start| {
        let header = UdpHeaderSlice::from_slice(bytes.get(start..)?).ok()?;
        let udp = Udp {
            source: header.source_port(),
            destination: header.destination_port(),
        };
        (grh.next_header() == IpNumber::UDP.0 && Some(udp.destination) == udp_port).then_some(udp)
    };
    if ether_type == EtherType::IPV4 {
        let header = Ipv4HeaderSlice::from_slice(bytes).ok()?;
        let (grh, size) = (grh_of_ipv4(&header)?, Ipv4Header::MIN_LEN);
        let encapsulation = Encapsulation::Ipv4(udp(&grh, size)?, header.identification());
        return Some((encapsulation, grh, size));
    }
    let grh = Grh::from_bytes(bytes.first_chunk()?);
    let encapsulation = match ether_type {
        _ if grh.version() != packet::GRH_VERSION => return None,
        EtherType::IPV6 => Encapsulation::Ipv6(udp(&grh, Grh::SIZE)?),
        ROCE_V1 if grh.next_header() == packet::GRH_NEXT_IS_BTH => Encapsulation::Grh,
        _ => return None,
    };
    Some((encapsulation, grh, Grh::SIZE))
}

/// The packet in a frame, with whether its ICRC is right.
fn decode(frame: &Frame, udp_port: Option<u16>) -> Result<(Burst, bool), RoceError> {
    use RoceError::{Malformed, NotRoce};

    let (ether_type, start) = frame::payload_of(frame.bytes()).ok_or(NotRoce)?;
    let bytes = &frame.bytes()[start..];
    let (encapsulation, grh, size) = decode_route(ether_type, bytes, udp_port).ok_or(NotRoce)?;
    let bth = encapsulation.size();
    let whole = bytes.get(..size + usize::from(grh.payload_length()));
    let (covered, found) = whole
        .and_then(<[u8]>::split_last_chunk::<ICRC_SIZE>)
        .filter(|(covered, _)| covered.len() >= bth + Bth::SIZE && covered.len() % 4 == 0)
        .ok_or(Malformed)?;
    let burst = Burst {
        grh: Some(grh),
        envelope: Some(Envelope {
            destination: frame.destination(),
            source: frame.source(),
            tag: frame.tag(),
            encapsulation,
        }),
        ..Burst::from_transport_bytes(&covered[bth..]).ok_or(Malformed)?
    };
    Ok((burst, icrc::of_routed(covered, encapsulation) == *found))
}

impl Burst {
    /// The packet in a frame that has come in. Without a `udp_port`, RoCE v2 is other traffic.
    pub fn from_frame(frame: &Frame, udp_port: Option<u16>) -> Result<Self, RoceError> {
        let (burst, is_intact) = decode(frame, udp_port)?;
        is_intact.then_some(burst).ok_or(RoceError::BadIcrc)
    }

    /// The same for a frame that only has room for its ICRC.
    pub fn from_unsealed_frame(frame: &Frame, udp_port: Option<u16>) -> Result<Self, RoceError> {
        decode(frame, udp_port).map(|(burst, _)| burst)
    }

    /// Encodes a burst of one packet, if it is for an Ethernet link.
    pub fn frame(&self, with_wrong_icrc: bool) -> Option<Frame> {
        let (envelope, transport) = (self.envelope?, self.transport_bytes());
        let (encapsulation, mut length) = (envelope.encapsulation, transport.len() + ICRC_SIZE);
        let udp = encapsulation.udp().map(|ports| {
            length += UdpHeader::LEN;
            UdpHeader {
                source_port: ports.source,
                destination_port: ports.destination,
                length: length as u16,
                checksum: 0,
            }
        });
        let link = Ethernet2Header {
            destination: mac_to_bytes(envelope.destination),
            source: mac_to_bytes(envelope.source),
            ether_type: match encapsulation {
                Encapsulation::Grh => ROCE_V1,
                Encapsulation::Ipv4(..) => EtherType::IPV4,
                Encapsulation::Ipv6(_) => EtherType::IPV6,
            },
        };
        let mut bytes = Vec::from(link.to_bytes());
        bytes.extend(network_header(encapsulation, self.grh?, length));
        bytes.extend(udp.iter().flat_map(UdpHeader::to_bytes));
        bytes.extend(transport);
        let icrc = icrc::of_routed(&bytes[Ethernet2Header::LEN..], encapsulation);
        bytes.extend(icrc.map(|byte| byte ^ u8::from(with_wrong_icrc)));
        Some(Frame::new(bytes, envelope.tag))
    }

    /// What precedes a datagram in its receiver's buffer. An IPv4 header fills the end of it.
    pub fn received_grh(&self) -> Option<Grh> {
        let grh = self.grh?;
        let Some(Encapsulation::Ipv4(_, identification)) = self.envelope.map(|it| it.encapsulation)
        else {
            return Some(grh);
        };
        let header = ipv4_header(&grh, identification, grh.payload_length().into());
        let mut bytes = [0; Grh::SIZE];
        bytes[Grh::SIZE - header.len()..].copy_from_slice(&header);
        Some(Grh::from_bytes(&bytes))
    }
}
