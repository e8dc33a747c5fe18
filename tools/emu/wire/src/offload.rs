// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Checksums and TCP segmentation of IPoIB and Ethernet frames.
//!
//! `etherparse` reads the IP headers and adds up the checksums. Fields are written here by offset,
//! because its header slices are read-only, and writing a parsed header back would also clear any
//! reserved bits. Its TCP parser is not used, since it refuses a header with a wrong data offset.

use std::ops::Range;

use etherparse::checksum::Sum16BitWords;
use etherparse::{
    EtherType, IpNumber, Ipv4Header, Ipv4HeaderSlice, Ipv6Header, Ipv6HeaderSlice, TcpHeader,
    UdpHeader,
};

use crate::frame;

const IPOIB_HEADER_SIZE: usize = 4;
// Offsets in an IP header.
const IPV4_LENGTH: usize = 2;
const IPV4_ID: usize = 4;
const IPV4_CHECKSUM: usize = 10;
const IPV6_LENGTH: usize = 4;
const TCP_FIN_AND_PSH: u8 = 0x09;
const TCP_CWR: u8 = 0x80;

/// What comes before the IP packet in a frame.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    /// IPoIB's own header. The frame is the payload of one datagram.
    Ipoib,
    /// An Ethernet header and any VLAN tags. Padding may follow the packet.
    Ethernet,
}

/// What [`inspect`] finds in a received frame.
#[derive(Clone, Copy, Default)]
pub struct IpReport {
    pub ipv4: bool,
    pub ipv6: bool,
    pub options: bool,
    pub ipv6_extensions: bool,
    pub fragment: bool,
    pub tcp: bool,
    pub udp: bool,
    pub header_ok: bool,
    /// The IP header is right, and so is the TCP or UDP checksum.
    pub all_ok: bool,
    /// The one's-complement sum of the IP payload and its pseudo-header. For IPv6, the protocol is
    /// part of the sum only if it is TCP or UDP.
    pub sum: u16,
}

/// What steering looks at in an IP packet.
pub struct Flow<'a> {
    pub ipv4: bool,
    pub fragment: bool,
    /// The source, and then the destination.
    pub addresses: &'a [u8],
    /// Likewise, in a TCP segment that is not a fragment.
    pub tcp_ports: Option<[u16; 2]>,
    pub udp_ports: Option<[u16; 2]>,
}

/// Positions in a frame, all of which lie inside it.
struct Headers {
    ipv4: bool,
    fragment: bool,
    protocol: IpNumber,
    ip: usize,
    addresses: Range<usize>,
    transport: usize,
    /// Where the IP packet ends.
    end: usize,
}

fn get16(frame: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([frame[at], frame[at + 1]])
}

fn put16(frame: &mut [u8], at: usize, value: u16) {
    frame[at..at + 2].copy_from_slice(&value.to_be_bytes());
}

/// The Internet checksum, which is 0 for data that includes a correct one.
fn checksum(parts: &[&[u8]]) -> u16 {
    let sum = parts
        .iter()
        .fold(Sum16BitWords::new(), |sum, part| sum.add_slice(part));
    // The sum is of words in the host's byte order.
    u16::from_be(sum.ones_complement())
}

impl Headers {
    /// Leaves out an Ethernet frame's padding.
    fn find(frame: &[u8], framing: Framing) -> Option<Self> {
        let mut headers = Self::find_unpadded(frame, framing)?;
        if framing == Framing::Ethernet {
            let (at, length) = headers.length_field();
            let padding = length.saturating_sub(get16(frame, at).into());
            headers.end = headers.transport.max(headers.end - padding);
        }
        Some(headers)
    }

    /// Takes the packet to reach to the end of the frame, whatever length its header gives.
    fn find_unpadded(frame: &[u8], framing: Framing) -> Option<Self> {
        let (ether_type, ip) = match framing {
            Framing::Ipoib => (
                EtherType(u16::from_be_bytes(*frame.first_chunk()?)),
                IPOIB_HEADER_SIZE,
            ),
            Framing::Ethernet => frame::payload_of(frame)?,
        };
        let (packet, end) = (frame.get(ip..)?, frame.len());
        match ether_type {
            EtherType::IPV4 => Ipv4HeaderSlice::from_slice(packet).ok().map(|header| Self {
                ipv4: true,
                fragment: header.is_fragmenting_payload(),
                protocol: header.protocol(),
                ip,
                addresses: ip + 12..ip + Ipv4Header::MIN_LEN,
                transport: ip + header.slice().len(),
                end,
            }),
            EtherType::IPV6 => Ipv6HeaderSlice::from_slice(packet).ok().map(|header| Self {
                ipv4: false,
                fragment: false,
                protocol: header.next_header(),
                ip,
                addresses: ip + 8..ip + Ipv6Header::LEN,
                transport: ip + Ipv6Header::LEN,
                end,
            }),
            _ => None,
        }
    }

    /// Where the IP header gives a length, and what that should be.
    fn length_field(&self) -> (usize, usize) {
        match self.ipv4 {
            true => (self.ip + IPV4_LENGTH, self.end - self.ip),
            false => (self.ip + IPV6_LENGTH, self.end - self.transport),
        }
    }

    /// Where the TCP or UDP checksum is, in a packet that is whole.
    fn transport_checksum_at(&self) -> Option<usize> {
        let (size, offset) = match self.protocol {
            IpNumber::TCP => (TcpHeader::MIN_LEN, 16),
            IpNumber::UDP => (UdpHeader::LEN, 6),
            _ => return None,
        };
        (!self.fragment && self.transport + size <= self.end).then_some(self.transport + offset)
    }

    fn transport_checksum(&self, frame: &[u8]) -> u16 {
        let segment = &frame[self.transport..self.end];
        let counts_protocol = self.ipv4 || self.transport_checksum_at().is_some();
        let length = (segment.len() as u16).to_be_bytes();
        checksum(&[
            &frame[self.addresses.clone()],
            &[0, self.protocol.0 * u8::from(counts_protocol)],
            &length,
            segment,
        ])
    }
}

/// Fills in the checksums that are asked for. Anything but IP is left as it is.
pub fn fill_checksums(frame: &mut [u8], framing: Framing, ip: bool, transport: bool) {
    let Some(headers) = Headers::find(frame, framing) else {
        return;
    };
    if ip && headers.ipv4 {
        put16(frame, headers.ip + IPV4_CHECKSUM, 0);
        let sum = checksum(&[&frame[headers.ip..headers.transport]]);
        put16(frame, headers.ip + IPV4_CHECKSUM, sum);
    }
    if let Some(at) = headers.transport_checksum_at().filter(|_| transport) {
        put16(frame, at, 0);
        let sum = match headers.transport_checksum(frame) {
            // In UDP, zero means that there is no checksum.
            0 if headers.protocol == IpNumber::UDP => u16::MAX,
            sum => sum,
        };
        put16(frame, at, sum);
    }
}

pub fn inspect(frame: &[u8], framing: Framing) -> IpReport {
    let Some(headers) = Headers::find(frame, framing) else {
        return IpReport::default();
    };
    let (at, length) = headers.length_field();
    let header_ok = usize::from(get16(frame, at)) == length
        && (!headers.ipv4 || checksum(&[&frame[headers.ip..headers.transport]]) == 0);
    let whole = headers.transport_checksum_at().is_some();
    let sum = !headers.transport_checksum(frame);
    IpReport {
        ipv4: headers.ipv4,
        ipv6: !headers.ipv4,
        options: headers.transport > headers.addresses.end,
        ipv6_extensions: !headers.ipv4 && headers.protocol.is_ipv6_ext_header_value(),
        fragment: headers.fragment,
        tcp: whole && headers.protocol == IpNumber::TCP,
        udp: whole && headers.protocol == IpNumber::UDP,
        header_ok,
        all_ok: header_ok && whole && sum == u16::MAX,
        sum,
    }
}

/// The addresses and ports of an Ethernet frame, if it holds an IP packet.
pub fn flow(frame: &[u8]) -> Option<Flow<'_>> {
    let headers = Headers::find(frame, Framing::Ethernet)?;
    let ports = headers.transport_checksum_at();
    let ports = ports.map(|_| [0, 2].map(|at| get16(frame, headers.transport + at)));
    Some(Flow {
        ipv4: headers.ipv4,
        fragment: headers.fragment,
        tcp_ports: ports.filter(|_| headers.protocol == IpNumber::TCP),
        udp_ports: ports.filter(|_| headers.protocol == IpNumber::UDP),
        addresses: &frame[headers.addresses],
    })
}

/// The place of one TCP segment in a large send.
pub struct TcpSegment {
    pub index: usize,
    /// Where the segment's data starts in the data of the whole send.
    pub offset: usize,
    pub is_last: bool,
}

/// Adapts the headers of a large send to one of its frames. Returns `None` unless they are TCP's.
pub fn adapt_headers(frame: &mut [u8], framing: Framing, segment: &TcpSegment) -> Option<()> {
    let headers = Headers::find_unpadded(frame, framing);
    let headers = headers.filter(|headers| headers.protocol == IpNumber::TCP)?;
    headers.transport_checksum_at()?;
    let (at, length) = headers.length_field();
    put16(frame, at, length as u16);
    if headers.ipv4 {
        let id = get16(frame, headers.ip + IPV4_ID).wrapping_add(segment.index as u16);
        put16(frame, headers.ip + IPV4_ID, id);
    }

    let tcp = &mut frame[headers.transport..];
    let sequence = u32::from_be_bytes(tcp[4..8].try_into().ok()?);
    tcp[4..8].copy_from_slice(&sequence.wrapping_add(segment.offset as u32).to_be_bytes());
    if segment.index > 0 {
        tcp[13] &= !TCP_CWR;
    }
    if !segment.is_last {
        tcp[13] &= !TCP_FIN_AND_PSH;
    }
    Some(())
}
