// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Checksums and TCP segmentation of IPoIB frames.
//!
//! A frame is the payload of one datagram: IPoIB's own header, then an IP packet.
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

/// Where the IP header starts in a frame.
const IP: usize = 4;
const IPV4_LENGTH: usize = IP + 2;
const IPV4_ID: usize = IP + 4;
const IPV4_CHECKSUM: usize = IP + 10;
const IPV6_LENGTH: usize = IP + 4;
const TCP_FIN_AND_PSH: u8 = 0x09;
const TCP_CWR: u8 = 0x80;

/// What [`inspect`] finds in a received frame.
#[derive(Clone, Copy, Default)]
pub struct IpReport {
    pub ipv4: bool,
    pub ipv6: bool,
    pub options: bool,
    pub fragment: bool,
    pub tcp: bool,
    pub udp: bool,
    pub header_ok: bool,
    /// The IP header is right, and so is the TCP or UDP checksum.
    pub all_ok: bool,
}

/// Positions in a frame, all of which lie inside it.
struct Headers {
    ipv4: bool,
    fragment: bool,
    protocol: IpNumber,
    addresses: Range<usize>,
    transport: usize,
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
    fn find(frame: &[u8]) -> Option<Self> {
        let ip = frame.get(IP..)?;
        match EtherType(get16(frame, 0)) {
            EtherType::IPV4 => Ipv4HeaderSlice::from_slice(ip).ok().map(|header| Self {
                ipv4: true,
                fragment: header.is_fragmenting_payload(),
                protocol: header.protocol(),
                addresses: IP + 12..IP + Ipv4Header::MIN_LEN,
                transport: IP + header.slice().len(),
            }),
            EtherType::IPV6 => Ipv6HeaderSlice::from_slice(ip).ok().map(|header| Self {
                ipv4: false,
                fragment: false,
                protocol: header.next_header(),
                addresses: IP + 8..IP + Ipv6Header::LEN,
                transport: IP + Ipv6Header::LEN,
            }),
            _ => None,
        }
    }

    /// Where the IP header gives a length, and what that should be.
    fn length_field(&self, frame: &[u8]) -> (usize, u16) {
        match self.ipv4 {
            true => (IPV4_LENGTH, (frame.len() - IP) as u16),
            false => (IPV6_LENGTH, (frame.len() - self.transport) as u16),
        }
    }

    /// Where the TCP or UDP checksum is, in a packet that is whole.
    fn transport_checksum_at(&self, frame: &[u8]) -> Option<usize> {
        let (size, offset) = match self.protocol {
            IpNumber::TCP => (TcpHeader::MIN_LEN, 16),
            IpNumber::UDP => (UdpHeader::LEN, 6),
            _ => return None,
        };
        (!self.fragment && self.transport + size <= frame.len()).then_some(self.transport + offset)
    }

    fn transport_checksum(&self, frame: &[u8]) -> u16 {
        let segment = &frame[self.transport..];
        let length = (segment.len() as u16).to_be_bytes();
        checksum(&[
            &frame[self.addresses.clone()],
            &[0, self.protocol.0],
            &length,
            segment,
        ])
    }
}

/// Fills in the checksums that are asked for. Anything but IP is left as it is.
pub fn fill_checksums(frame: &mut [u8], ip: bool, transport: bool) {
    let Some(headers) = Headers::find(frame) else {
        return;
    };
    if ip && headers.ipv4 {
        put16(frame, IPV4_CHECKSUM, 0);
        let sum = checksum(&[&frame[IP..headers.transport]]);
        put16(frame, IPV4_CHECKSUM, sum);
    }
    if let Some(at) = headers.transport_checksum_at(frame).filter(|_| transport) {
        put16(frame, at, 0);
        let sum = match headers.transport_checksum(frame) {
            // In UDP, zero means that there is no checksum.
            0 if headers.protocol == IpNumber::UDP => u16::MAX,
            sum => sum,
        };
        put16(frame, at, sum);
    }
}

pub fn inspect(frame: &[u8]) -> IpReport {
    let Some(headers) = Headers::find(frame) else {
        return IpReport::default();
    };
    let (at, length) = headers.length_field(frame);
    let header_ok = get16(frame, at) == length
        && (!headers.ipv4 || checksum(&[&frame[IP..headers.transport]]) == 0);
    let whole = headers.transport_checksum_at(frame).is_some();
    IpReport {
        ipv4: headers.ipv4,
        ipv6: !headers.ipv4,
        options: headers.transport > headers.addresses.end,
        fragment: headers.fragment,
        tcp: whole && headers.protocol == IpNumber::TCP,
        udp: whole && headers.protocol == IpNumber::UDP,
        header_ok,
        all_ok: header_ok && whole && headers.transport_checksum(frame) == 0,
    }
}

/// The place of one TCP segment in a large send.
pub struct TcpSegment {
    pub index: usize,
    /// Where the segment's data starts in the data of the whole send.
    pub offset: usize,
    pub is_last: bool,
}

/// Adapts the headers of a large send to one of its frames. Returns `None` unless they are TCP's.
pub fn adapt_headers(frame: &mut [u8], segment: &TcpSegment) -> Option<()> {
    let headers = Headers::find(frame).filter(|headers| headers.protocol == IpNumber::TCP)?;
    headers.transport_checksum_at(frame)?;
    let (at, length) = headers.length_field(frame);
    put16(frame, at, length);
    if headers.ipv4 {
        let id = get16(frame, IPV4_ID).wrapping_add(segment.index as u16);
        put16(frame, IPV4_ID, id);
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
